//! Who may do what: tokens, and the checks that keep other sites' pages out.

use std::{collections::BTreeSet, fmt, net::IpAddr, sync::Arc};

use axum::http::{HeaderMap, header, request::Parts, uri::Authority};
use rheo_core::ErrorKind;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{
    capture,
    problem::{Problem, Result, invalid},
};

/// The shortest secret of a token. Nothing slows a caller who guesses, and so many random hex digits
/// are 64 bits.
const SHORTEST_SECRET: usize = 16;

/// Something that a [`Token`] allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Right {
    /// Appending events.
    Append,
    /// Queries, tails, and looking at streams and groups.
    Read,
    /// Receiving and settling, in any group.
    Consume,
    /// Creating, changing and deleting streams and groups, and all that the other rights allow.
    Admin,
}

/// A bearer token, and what it allows. Only a hash of the secret is kept.
#[derive(Clone)]
pub struct Token {
    pub(crate) hash: [u8; 32],
    pub(crate) grant: Arc<Grant>,
}

/// What a caller may do.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    rights: BTreeSet<Right>,
    /// `None` is every stream.
    streams: Option<BTreeSet<String>>,
}

/// The rules of one API.
#[derive(Debug, Default)]
pub(crate) struct Access {
    pub(crate) tokens: Vec<Token>,
    pub(crate) read_only: bool,
    pub(crate) behind_proxy: bool,
}

impl Token {
    /// A token that has `rights` on every stream. Space around `secret` is ignored.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid) if `secret` has fewer than 16 characters, or cannot stand in a
    /// header.
    pub fn new(secret: &str, rights: impl IntoIterator<Item = Right>) -> rheo_core::Result<Self> {
        let secret = secret.trim();
        if secret.len() < SHORTEST_SECRET {
            return Err(invalid(format!(
                "a token of fewer than {SHORTEST_SECRET} characters can be guessed; make one with \
                 `openssl rand -hex 32`"
            )));
        }
        if !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid("a token is one word of ASCII letters, digits and punctuation"));
        }
        let grant = Grant { rights: rights.into_iter().collect(), streams: None };
        Ok(Self { hash: Sha256::digest(secret).into(), grant: Arc::new(grant) })
    }

    /// Limits it to these streams.
    #[must_use]
    pub fn streams(mut self, streams: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Arc::make_mut(&mut self.grant).streams =
            Some(streams.into_iter().map(Into::into).collect());
        self
    }

    pub(crate) fn has_secret_of(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("grant", &self.grant).finish_non_exhaustive()
    }
}

impl Right {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Append => "append",
            Self::Read => "read",
            Self::Consume => "consume",
            Self::Admin => "admin",
        }
    }
}

impl Grant {
    pub(crate) fn none() -> Arc<Self> {
        Arc::new(Self { rights: BTreeSet::new(), streams: Some(BTreeSet::new()) })
    }

    pub(crate) fn has(&self, right: Right) -> bool {
        self.rights.contains(&right) || self.rights.contains(&Right::Admin)
    }

    pub(crate) fn covers(&self, stream: &str) -> bool {
        self.streams.as_ref().is_none_or(|streams| streams.contains(stream))
    }

    pub(crate) fn reads_everything(&self) -> bool {
        self.has(Right::Read) && self.streams.is_none()
    }

    /// The error for a missing stream suggests a similar name, which may be one that this caller must
    /// not learn.
    pub(crate) fn redact(&self, mut problem: Problem) -> Problem {
        if self.streams.is_some()
            && problem.kind == ErrorKind::NotFound
            && let Some(suggestion) = problem.detail.find(" (did you mean ")
        {
            problem.detail.truncate(suggestion);
        }
        problem
    }
}

impl Access {
    /// Checks that a caller with `grant` may use `right` on `stream`.
    pub(crate) fn check(&self, grant: &Grant, right: Right, stream: Option<&str>) -> Result<()> {
        if !grant.has(right) {
            return Err(Problem::forbidden(format!(
                "the token lacks the right {:?}",
                right.name()
            )));
        }
        if let Some(stream) = stream.filter(|stream| !grant.covers(stream)) {
            return Err(Problem::forbidden(format!(
                "the token gives no access to stream {stream:?}"
            )));
        }
        // What is stored there decides which changes a capture reads.
        if right != Right::Read && stream.is_some_and(|it| it.starts_with(capture::OWN_STREAMS)) {
            return Err(Problem::forbidden("only `rheo capture` changes that stream"));
        }
        if right == Right::Read { Ok(()) } else { self.check_writable() }
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.read_only { Err(Problem::forbidden("this server is read-only")) } else { Ok(()) }
    }

    /// What the caller of a route may do.
    pub(crate) fn identify(&self, request: &Parts) -> Result<Arc<Grant>> {
        check_site(request)?;
        self.identify_on_any_site(request)
    }

    /// The same, for a request that another site's page may have caused.
    pub(crate) fn identify_on_any_site(&self, request: &Parts) -> Result<Arc<Grant>> {
        if !self.tokens.is_empty() {
            let given = request.headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
            return match given.and_then(|it| it.split_once(' ')) {
                Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => {
                    Ok(self.find_token(secret)?.grant.clone())
                }
                _ => Err(Problem::unauthorized("send the header `Authorization: Bearer TOKEN`")),
            };
        }
        // A site can point its own name at the loopback address, and is then of the same origin.
        if !self.behind_proxy && host(request).is_some_and(|host| !is_loopback(host)) {
            return Err(Problem::forbidden(
                "with no tokens, this server answers only requests addressed to localhost; \
                 configure tokens, or pass --behind-proxy if a proxy controls access",
            ));
        }
        Ok(Arc::new(Grant { rights: [Right::Admin].into(), streams: None }))
    }

    pub(crate) fn find_token(&self, secret: &str) -> Result<&Token> {
        let hash = Sha256::digest(secret.trim());
        let known = self.tokens.iter().find(|token| token.hash[..].ct_eq(&hash[..]).into());
        known.ok_or_else(|| Problem::unauthorized("the token is not known"))
    }
}

pub(crate) fn check_site(request: &Parts) -> Result<()> {
    match is_from_another_site(&request.headers, host(request)) {
        true => Err(Problem::forbidden("a page on another site may not call this server")),
        false => Ok(()),
    }
}

fn host(request: &Parts) -> Option<&[u8]> {
    let host = request.headers.get(header::HOST).map(|host| host.as_bytes());
    host.or(request.uri.authority().map(|it| it.as_str().as_bytes()))
}

/// A browser says so in `Sec-Fetch-Site`, which holds even where a proxy rewrites `Host`. It sends
/// that only to https and to localhost, so elsewhere `Origin` decides.
fn is_from_another_site(headers: &HeaderMap, host: Option<&[u8]>) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    headers.get(header::ORIGIN).is_some_and(|origin| {
        let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        !origin.zip(host).is_some_and(|((_, own), host)| own.as_bytes().eq_ignore_ascii_case(host))
    })
}

fn is_loopback(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
