//! Lets `rheo-wal` reach a server by the same rules as a log. It is no part of the public API.

use std::{fmt, net::IpAddr, path::PathBuf, time::Duration};

use futures::FutureExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rheo_core::Result;
use sqlx::{PgConnection, postgres::PgSslMode};
use tokio::time::timeout;

use crate::{
    Options,
    call::Effect,
    connect::Connector,
    conninfo::ConnInfo,
    error::{self, Fault},
};

/// What a parameter's value cannot hold as it is.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b',').remove(b'/').remove(b':');

/// The parameters that hold a secret.
const SECRETS: [&str; 5] =
    ["password", "sslpassword", "scram_client_key", "scram_server_key", "oauth_client_secret"];

/// A database, as its URL names it. It displays as its hosts and its name, with no secret.
#[derive(Clone)]
pub struct Source {
    parameters: Vec<(String, String)>,
    place: String,
}

/// How a connection reached its server, so that one of another kind can do the same.
pub struct Endpoint {
    /// A name, an address, or the directory of a Unix socket.
    pub host: String,
    /// Whether it is that directory.
    pub is_socket: bool,
    /// Where to connect, if `host` is only for the certificate.
    pub address: Option<IpAddr>,
    /// The port.
    pub port: u16,
    /// The role.
    pub user: String,
    /// Empty if there is none.
    pub password: String,
    /// The database's name.
    pub database: String,
    /// The URL's `options`.
    pub options: Option<String>,
    /// What the server calls the client.
    pub application_name: String,
    /// The mode that worked.
    pub tls: PgSslMode,
    /// Whom to trust.
    pub authorities: Option<Authorities>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// The certificates of the authorities to trust.
#[derive(Debug)]
pub enum Authorities {
    /// In a file.
    File(PathBuf),
    /// As PEM.
    Pem(Vec<u8>),
}

impl Source {
    /// Checks `url`, and connects to nothing.
    pub fn parse(url: &str) -> Result<Self> {
        let (_, parameters) = Options::new().parse(url)?;
        let place = ConnInfo::resolve(parameters.clone())?.to_string();
        Ok(Self { parameters, place })
    }

    /// Whether the URL itself has a secret.
    pub fn has_secret(&self) -> bool {
        self.parameters.iter().any(|(name, _)| SECRETS.contains(&name.as_str()))
    }

    /// A URL that means the same, but for its secrets.
    pub fn url_without_secrets(&self) -> String {
        let open = self.parameters.iter().filter(|(name, _)| !SECRETS.contains(&name.as_str()));
        let pairs =
            open.map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED)));
        format!("postgres:///?{}", Vec::from_iter(pairs).join("&"))
    }

    /// Connects to the first host that will do, within `limit`, and asks it to turn `setting` on.
    pub async fn connect(
        &self,
        setting: &str,
        limit: Duration,
    ) -> Result<(PgConnection, Endpoint)> {
        let info = ConnInfo::resolve(self.parameters.clone())?.with_setting(setting, "on");
        let connector = Connector::new(info, limit);
        let found = timeout(limit, connector.find_host().boxed()).await;
        let found = found.map_err(|_| error::no_connection(&self.to_string(), limit))?;
        let (connection, host) =
            found.map_err(|error| Fault::of(error, Effect::Read).error(&self.to_string()))?;
        Ok((connection, connector.info.endpoint(host, &connector.latest())))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Postgres at {}", self.place)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("host", &self.host).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_without_its_secrets_names_the_same_database() {
        let url = "postgres://a%40b:hunter@h:1,[::1]:2/d?password=hunter&options=-c%20x%3D1%26";
        let source = Source::parse(url).unwrap();
        let open = source.url_without_secrets();
        assert!(source.has_secret() && !format!("{open} {source:?}").contains("hunter"));
        let mut expected = source.parameters.clone();
        expected.retain(|(name, _)| name != "password");
        assert_eq!(Source::parse(&open).unwrap().parameters, expected);
    }
}
