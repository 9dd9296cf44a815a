//! The signatures of webhooks. Each is an HMAC-SHA256 over the body as it was sent.

use std::fmt;

use axum::http::HeaderMap;
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use hmac::{Hmac, KeyInit, Mac};
use rheo_core::Timestamp;
use serde::Deserialize;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::problem::{Problem, Result, invalid};

/// How far a signed time may be from ours, in seconds. Both Stripe and Standard Webhooks advise it.
const SKEW: u64 = 300;

/// How a sender signs its webhooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Scheme {
    /// GitHub's `X-Hub-Signature-256`.
    GitHub,
    /// Stripe's `Stripe-Signature`.
    Stripe,
    /// Standard Webhooks, under the `webhook-` headers or Svix's `svix-` ones.
    Standard,
}

/// The secrets of one hook or one push. There are several while one replaces another.
#[derive(Clone)]
pub(crate) struct Keys {
    pub(crate) scheme: Scheme,
    keys: Vec<Hmac<Sha256>>,
}

impl Keys {
    pub(crate) fn new(
        scheme: Scheme,
        secrets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> rheo_core::Result<Self> {
        let key = |secret: &str| {
            let bytes = match scheme {
                Scheme::GitHub | Scheme::Stripe => secret.into(),
                Scheme::Standard => BASE64_STANDARD_NO_PAD
                    .decode(secret.trim_start_matches("whsec_").trim_end_matches('='))
                    .map_err(|_| {
                        invalid(
                            "a Standard Webhooks secret is whsec_ and then base64; make one with \
                             `echo whsec_$(openssl rand -base64 32)`",
                        )
                    })?,
            };
            let key = Hmac::new_from_slice(&bytes).ok().filter(|_| !bytes.is_empty());
            key.ok_or_else(|| invalid("a secret is empty"))
        };
        let keys = secrets.into_iter().map(|secret| key(secret.as_ref().trim()));
        let keys: Vec<_> = keys.collect::<rheo_core::Result<_>>()?;
        if keys.is_empty() { Err(invalid("there is no secret")) } else { Ok(Self { scheme, keys }) }
    }

    fn digests(&self, prefix: &str, body: &[u8]) -> impl Iterator<Item = [u8; 32]> {
        self.keys.iter().map(move |key| {
            key.clone().chain_update(prefix).chain_update(body).finalize().into_bytes().into()
        })
    }

    /// The `webhook-signature` of a Standard Webhook.
    pub(crate) fn sign(&self, id: &str, time: i64, body: &[u8]) -> String {
        let signature = |digest| format!("v1,{}", BASE64_STANDARD.encode(digest));
        self.digests(&format!("{id}.{time}."), body).map(signature).collect::<Vec<_>>().join(" ")
    }

    /// Checks that one of the keys signed this request, and lately if its scheme signs a time.
    pub(crate) fn verify(&self, headers: &HeaderMap, body: &[u8]) -> Result<()> {
        let (prefix, time, signatures): (_, _, Vec<_>) = match self.scheme {
            Scheme::GitHub => {
                let signature = required(headers, "x-hub-signature-256")?.strip_prefix("sha256=");
                (String::new(), None, signature.into_iter().flat_map(hex::decode).collect())
            }
            Scheme::Stripe => {
                let parts = required(headers, "stripe-signature")?.split(',').map(str::trim);
                let time = parts.clone().find_map(|part| part.strip_prefix("t=")).unwrap_or("");
                let signatures = parts.filter_map(|part| part.strip_prefix("v1="));
                (format!("{time}."), Some(time), signatures.flat_map(hex::decode).collect())
            }
            Scheme::Standard => {
                let (id, time) = (standard(headers, "id")?, standard(headers, "timestamp")?);
                let signatures = standard(headers, "signature")?.split(' ');
                let signatures = signatures.filter_map(|it| it.strip_prefix("v1,"));
                let signatures = signatures.flat_map(|it| BASE64_STANDARD.decode(it)).collect();
                (format!("{id}.{time}."), Some(time), signatures)
            }
        };
        let is_given = |own: [u8; 32]| signatures.iter().any(|it| own[..].ct_eq(it).into());
        if !self.digests(&prefix, body).any(is_given) {
            return Err(Problem::unauthorized("the signature does not match any secret"));
        }
        let now = Timestamp::now().as_second();
        match time.map(str::parse::<i64>) {
            None => Ok(()),
            Some(Ok(time)) if time.abs_diff(now) <= SKEW => Ok(()),
            Some(_) => {
                Err(Problem::unauthorized("the signed time is not within five minutes of now"))
            }
        }
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").field("scheme", &self.scheme).finish_non_exhaustive()
    }
}

fn required<'a>(headers: &'a HeaderMap, name: &str) -> Result<&'a str> {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.ok_or_else(|| Problem::unauthorized(format!("the header {name} is missing")))
}

/// A header of Standard Webhooks, under either of its names.
pub(crate) fn standard<'a>(headers: &'a HeaderMap, name: &str) -> Result<&'a str> {
    required(headers, &format!("svix-{name}"))
        .or_else(|_| required(headers, &format!("webhook-{name}")))
}
