//! The cookie that stands for a token in a browser.
//!
//! It is a time, signed with the token's hash. So any replica can check it, it does not give the token
//! away, and it ends when the token is removed. Only the dashboard accepts it.

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use hmac::{Hmac, KeyInit, Mac};
use rheo_core::Timestamp;
use sha2::Sha256;

use crate::{Token, access::Grant};

const COOKIE: &str = "rheo_session";

/// About one shift.
const SECONDS: i64 = 12 * 3600;

fn signer(token: &Token, ends: i64) -> Hmac<Sha256> {
    let key = Hmac::<Sha256>::new_from_slice(&token.hash).expect("HMAC takes a key of any length");
    key.chain_update(format!("{COOKIE} {ends}"))
}

fn value(token: &Token, ends: i64) -> String {
    format!("{ends}.{}", hex::encode(signer(token, ends).finalize().into_bytes()))
}

/// The `Set-Cookie` that begins a session, or with no token, ends it. It names no path, so the browser
/// keeps it to the prefix that the dashboard is under.
pub(super) fn set_cookie(token: Option<&Token>, request: &HeaderMap) -> String {
    let ends = Timestamp::now().as_second() + SECONDS;
    let (value, age) = token.map_or((String::new(), 0), |token| (value(token, ends), SECONDS));
    let is_secure =
        request.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    let secure = if is_secure { "; Secure" } else { "" };
    format!("{COOKIE}={value}; Max-Age={age}; HttpOnly; SameSite=Lax{secure}")
}

/// What the request's session allows, if it has one.
pub(super) fn find(tokens: &[Token], request: &HeaderMap) -> Option<Arc<Grant>> {
    let lines = request.get_all(header::COOKIE).iter();
    let mut cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    cookies.find_map(|cookie| {
        let value = str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE)?.strip_prefix('=')?;
        let (ends, signature) = value.split_once('.')?;
        let ends = ends.parse().ok().filter(|&ends| ends > Timestamp::now().as_second())?;
        let signature = hex::decode(signature).ok()?;
        let token = tokens.iter().find(|it| signer(it, ends).verify_slice(&signature).is_ok())?;
        Some(token.grant.clone())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_with_its_time_or_its_token() {
        let [own, other] = ["the-secret-of-its-own", "the-secret-of-another"]
            .map(|secret| Token::new(secret, []).unwrap());
        let now = Timestamp::now().as_second();
        let prolonged =
            value(&own, now - 1).replace(&(now - 1).to_string(), &(now + 60).to_string());
        for (value, holds) in [
            (value(&own, now + 60), true),
            (value(&own, now - 1), false),
            (value(&other, now + 60), false),
            (prolonged, false),
        ] {
            let line = format!("name=Zoë; {COOKIE}={value}");
            let line = header::HeaderValue::from_bytes(line.as_bytes()).unwrap();
            let request = HeaderMap::from_iter([(header::COOKIE, line)]);
            assert_eq!(find(std::slice::from_ref(&own), &request).is_some(), holds, "{value}");
        }
    }
}
