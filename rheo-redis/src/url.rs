//! Reads a URL. The driver's parser knows neither several hosts nor Sentinel.
//!
//! No error quotes any part of a URL, since a mistyped one can have its password anywhere.

use std::{collections::BTreeMap, fmt};

use percent_encoding::percent_decode_str;
use redis::RedisConnectionInfo;
use rheo_core::{Error, ErrorKind, Result};

const SERVER_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

const PARAMETERS: [&str; 9] = [
    "rheo_prefix",
    "rheo_listen",
    "rheo_accept_weak_durability",
    "rheo_sentinel",
    "rheo_sentinel_user",
    "rheo_sentinel_password",
    "rheo_tls_ca",
    "rheo_tls_cert",
    "rheo_tls_key",
];

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

/// A URL's parts. It has no `Debug`, since it holds passwords.
pub(crate) struct Url {
    pub(crate) has_tls: bool,
    /// One or more: the servers, or else the sentinels.
    pub(crate) addresses: Vec<Address>,
    /// The user and the password.
    pub(crate) login: RedisConnectionInfo,
    pub(crate) database: u32,
    parameters: BTreeMap<&'static str, String>,
}

impl Url {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let (has_tls, rest) = match url.split_once("://") {
            Some(("redis", rest)) => (false, rest),
            Some(("rediss", rest)) => (true, rest),
            _ => return Err(invalid("it starts with neither redis:// nor rediss://")),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let parameters = parameters(query)?;
        if !has_tls && parameters.keys().any(|name| name.starts_with("rheo_tls_")) {
            return Err(invalid("it has settings for TLS, but does not start with rediss://"));
        }
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));

        // As in `redis-cli`, a lone word is the password.
        let (user, password) = credentials.split_once(':').unwrap_or(("", credentials));
        let login = login(&decode(user)?, &decode(password)?);
        let database = match database {
            "" => 0,
            number => number.parse().map_err(|_| invalid("its database is no number"))?,
        };

        let has_sentinel = parameters.contains_key("rheo_sentinel");
        let port = if has_sentinel { SENTINEL_PORT } else { SERVER_PORT };
        let addresses: Option<Vec<_>> = hosts.split(',').map(|it| address(it, port)).collect();
        let addresses = addresses.ok_or_else(|| invalid("a host or a port cannot be read"))?;
        Ok(Self { has_tls, addresses, login, database, parameters })
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    /// How to log in to a sentinel. The servers' password is not sent there.
    pub(crate) fn sentinel_login(&self) -> RedisConnectionInfo {
        let given = |name| self.parameter(name).unwrap_or_default();
        login(given("rheo_sentinel_user"), given("rheo_sentinel_password"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

pub(crate) fn invalid(fault: impl fmt::Display) -> Error {
    let message = format!(
        "the Redis URL is invalid: {fault}; write redis://USER:PASSWORD@HOST:PORT/DATABASE, with \
         any of ? & @ % in a password percent-encoded"
    );
    Error::new(ErrorKind::Invalid, message)
}

fn parameters(query: &str) -> Result<BTreeMap<&'static str, String>> {
    if query.contains('@') {
        return Err(invalid("it has a stray ? or @"));
    }
    let mut found = BTreeMap::new();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (given, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let Some(name) = PARAMETERS.into_iter().find(|&name| name == given) else {
            return Err(invalid(format_args!("its only parameters are {}", PARAMETERS.join(", "))));
        };
        found.insert(name, decode(value)?);
    }
    Ok(found)
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| invalid("a part of it is not UTF-8"))?.into_owned())
}

fn login(user: &str, password: &str) -> RedisConnectionInfo {
    // The driver would otherwise send a command that Rheo's ACL rule does not allow.
    let anonymous = RedisConnectionInfo::default().set_skip_set_lib_name();
    match (user, password) {
        ("", "") => anonymous,
        ("", _) => anonymous.set_password(password),
        _ => anonymous.set_username(user).set_password(password),
    }
}

fn address(text: &str, default_port: u16) -> Option<Address> {
    let (host, port) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let port = if port.is_empty() { default_port } else { port.strip_prefix(':')?.parse().ok()? };
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-._:".contains(it);
    (!host.is_empty() && host.chars().all(is_plain)).then(|| Address { host: host.into(), port })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(url: &Url) -> Vec<String> {
        url.addresses.iter().map(Address::to_string).collect()
    }

    #[test]
    fn a_url_names_servers_a_user_and_a_database() {
        let url = Url::parse("rediss://ann:s%40c/r:t@a,[::1]:7000,b.c:1/3").unwrap();
        assert_eq!(places(&url), ["a:6379", "[::1]:7000", "b.c:1"]);
        let login = (url.login.username(), url.login.password(), url.database);
        assert_eq!((url.has_tls, login), (true, (Some("ann"), Some("s@c/r:t"), 3)));

        for text in ["redis://:secret@h/", "redis://secret@h"] {
            let login = Url::parse(text).unwrap().login;
            assert_eq!((login.username(), login.password()), (None, Some("secret")));
        }
    }

    #[test]
    fn sentinels_have_a_port_and_a_password_of_their_own() {
        let url = Url::parse("redis://:secret@a,b?rheo_sentinel=main").unwrap();
        assert_eq!(places(&url), ["a:26379", "b:26379"]);
        assert_eq!(url.sentinel_login().password(), None);
    }

    #[test]
    fn a_wrong_url_is_refused_without_its_password() {
        for text in [
            "http://ann:secret@h",
            "redis://ann:secret@",
            "redis://ann:secret",
            "redis://ann:secret@h:port",
            "redis://ann:secret@h/zero",
            "redis://ann:1?secret@h",
            "redis://h?rheo_sentinel_password=a&secret",
            "redis://ann:secret@h?rheo_tls_ca=root.pem",
        ] {
            let error = Url::parse(text).map(drop).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{text}");
            assert!(!format!("{error:?}").contains("secret"), "{error:?}");
        }
    }
}
