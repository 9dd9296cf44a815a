//! The signatures of webhooks.
//!
//! The first byte of an input picks the scheme and the signed time, and the second picks which
//! bytes to change. Then comes a line with the layout of the signature's header, in which `$S`
//! stands for the right signature and `$T` for the signed time. The rest is the body.

#[path = "../../rheo-http/src/signature.rs"]
#[allow(unreachable_pub, reason = "it is public in its own package")]
mod signature;

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;
use signature::{Keys, Scheme};

/// Each scheme, with its header as senders lay it out.
const SCHEMES: [(Scheme, &str); 3] =
    [(Scheme::GitHub, "sha256=$S"), (Scheme::Stripe, "t=$T,v1=$S"), (Scheme::Standard, "v1,$S")];
/// How many seconds ago a request was signed.
const AGES: [i64; 3] = [0, 3600, -3600];

const SECRET: &str = "whsec_c2VjcmV0";
/// What the base64 in that secret stands for, which is the key of Standard Webhooks.
const STANDARD_KEY: &str = "secret";
const OTHER_SECRET: &str = "whsec_b3RoZXIx";
const ID: &str = "msg_1";

#[derive(Clone, Debug)]
struct Request {
    scheme: Scheme,
    id: &'static str,
    time: i64,
    body: Vec<u8>,
    signature: String,
}

pub(crate) fn examples() -> Vec<Vec<u8>> {
    let layouts = ["sha256=$S", "t=$T, v0=00, v1=00,v1=$S", "v1a,AA== v1,AA== v1,$S"];
    let example = |choice: u8| {
        let text = format!("{}\n{{\"id\":\"evt_1\"}}", layouts[usize::from(choice % 3)]);
        [vec![choice, 7], text.into_bytes()].concat()
    };
    (0..9).map(example).collect()
}

pub(crate) fn check(bytes: &[u8]) {
    let Some((&[choice, place], rest)) = bytes.split_first_chunk::<2>() else { return };
    let (scheme, usual) = SCHEMES[usize::from(choice % 3)];
    let age = AGES[usize::from(choice / 3 % 3)];
    let mut parts = rest.splitn(2, |&byte| byte == b'\n');
    let layout = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
    let body = parts.next().unwrap_or_default();

    let request = Request::signed(scheme, Timestamp::now().as_second() - age, body);
    let keys = |secrets: &[&str]| Keys::new(scheme, secrets).unwrap();
    let (both, other) = (keys(&[OTHER_SECRET, SECRET]), keys(&[OTHER_SECRET]));
    let is_timely = age == 0 || scheme == Scheme::GitHub;
    assert_eq!(request.is_accepted(&both, usual), is_timely);
    if request.is_accepted(&both, &layout) {
        assert!(is_timely && layout.contains("$S"));
    }
    for layout in [usual, layout.as_str()] {
        assert!(!request.is_accepted(&other, layout));
        for changed in request.changed(usize::from(place)) {
            assert!(!changed.is_accepted(&both, layout), "{changed:?}");
        }
    }
    if scheme == Scheme::Standard {
        let pushed = keys(&[SECRET]).sign(ID, request.time, body);
        assert_eq!(pushed, format!("v1,{}", request.signature));
    }
}

impl Request {
    /// Signs as each sender's documentation says, with none of Rheo's code.
    fn signed(scheme: Scheme, time: i64, body: &[u8]) -> Self {
        let digest = |key: &str, prefix: &str| -> [u8; 32] {
            let key = Hmac::<Sha256>::new_from_slice(key.as_bytes()).unwrap();
            key.chain_update(prefix).chain_update(body).finalize().into_bytes().into()
        };
        let signature = match scheme {
            Scheme::GitHub => hex::encode(digest(SECRET, "")),
            Scheme::Stripe => hex::encode(digest(SECRET, &format!("{time}."))),
            Scheme::Standard => {
                BASE64_STANDARD.encode(digest(STANDARD_KEY, &format!("{ID}.{time}.")))
            }
        };
        Self { scheme, id: ID, time, body: body.to_vec(), signature }
    }

    /// Copies that each differ in one part that the scheme protects.
    fn changed(&self, place: usize) -> Vec<Self> {
        let mut copies = Vec::new();
        let mut add = |change: &dyn Fn(&mut Self)| {
            let mut copy = self.clone();
            change(&mut copy);
            copies.push(copy);
        };
        let at = place % self.signature.len();
        let digit = if self.signature.as_bytes()[at] == b'0' { "1" } else { "0" };
        add(&|copy| copy.signature.replace_range(at..=at, digit));
        add(&|copy| copy.body.push(b'\n'));
        if let Some(at) = place.checked_rem(self.body.len()) {
            add(&|copy| copy.body[at] ^= 1);
            add(&|copy| copy.body.truncate(at));
        }
        if self.scheme != Scheme::GitHub {
            add(&|copy| copy.time += 1);
        }
        if self.scheme == Scheme::Standard {
            add(&|copy| copy.id = "msg_2");
        }
        copies
    }

    fn is_accepted(&self, keys: &Keys, layout: &str) -> bool {
        let text = layout.replace("$T", &self.time.to_string()).replace("$S", &self.signature);
        let Ok(value) = HeaderValue::from_str(&text) else { return false };
        let name = match self.scheme {
            Scheme::GitHub => "x-hub-signature-256",
            Scheme::Stripe => "stripe-signature",
            Scheme::Standard => "webhook-signature",
        };
        let mut headers = HeaderMap::new();
        headers.insert(name, value);
        headers.insert("webhook-id", HeaderValue::from_static(self.id));
        headers.insert("webhook-timestamp", HeaderValue::from(self.time));
        let Err(problem) = keys.verify(&headers, &self.body) else { return true };
        assert_eq!(problem.status, StatusCode::UNAUTHORIZED);
        false
    }
}
