//! How a database is connected to.

use std::{sync::Arc, time::Duration};

use rheo_core::{Error, ErrorKind, Result};
use sqlx::{
    ConnectOptions, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use url::Url;

use crate::{
    PostgresLog,
    connection::Database,
    crypto,
    pool::Pool,
    postgres_store::PostgresStore,
    schema::{self, Schema},
};

/// A third of the default lease, so that a consumer gets past a dead connection while its leases
/// still hold.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A day. Timeouts are multiplied and added to, and must not overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// The parameters of a URL that are passed to sqlx. It would log any other, value and all, and a
/// mistyped `password` is a secret too.
const DRIVER_PARAMETERS: [&str; 18] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "ssl-mode",
    "ssl-root-cert",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "statement-cache-capacity",
    "user",
];

/// Settings for connecting to a log.
///
/// ```no_run
/// # async fn example(pool: rheo_postgres::sqlx::PgPool) -> rheo_postgres::Result<()> {
/// let log = rheo_postgres::Options::new().schema("billing_events").with_pool(pool).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    schema: String,
    create: bool,
    timeout: Duration,
    listen: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { schema: "rheo".to_owned(), create: true, timeout: DEFAULT_TIMEOUT, listen: true }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The schema that holds Rheo's tables, functions and views. The default is `rheo`.
    ///
    /// The name is taken as it is, letter case included. It may have up to 63 bytes of letters,
    /// digits, `_` and `-`.
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.schema = name.into();
        self
    }

    /// Whether to set up the schema where it is missing. The default is to. Otherwise connecting
    /// runs no DDL, and fails with [`NotFound`](ErrorKind::NotFound) if there is no schema.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// How long to wait for a connection, and then for the answer to a call, before the connection
    /// is given up. The default is 10 seconds, and more than a day counts as a day. Large writes,
    /// queries that no index narrows, and the building of indexes are given longer.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// Whether consumers keep one more connection to `LISTEN` for other processes' appends. The
    /// default is that they do. Turn it off behind a pooler in transaction mode; they then find
    /// those appends by polling.
    pub fn listen(mut self, listen: bool) -> Self {
        self.listen = listen;
        self
    }

    /// Takes the settings that `url` carries, as [`connect`](Self::connect) does:
    /// `rheo_schema=NAME` and `rheo_listen=false`.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid), if it is not a Postgres URL.
    pub fn url_settings(self, url: impl AsRef<str>) -> Result<Self> {
        Ok(self.parse(url.as_ref())?.0)
    }

    /// The SQL that sets up or upgrades the schema, for those who apply it themselves. It is one
    /// statement, and does nothing to a schema that is up to date.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid), if the [schema](Self::schema) cannot have that name.
    pub fn setup_script(&self) -> Result<String> {
        Ok(Schema::new(&self.schema)?.script())
    }

    /// Connects to the database at `url`. Any number of processes may do so at once.
    ///
    /// The URL is [sqlx's](PgConnectOptions), with `sslmode` and `sslrootcert` for TLS. It may
    /// also carry [Rheo's own settings](Self::url_settings), which then win. The log opens up to
    /// ten connections as it needs them.
    ///
    /// # Errors
    /// - [`Invalid`](ErrorKind::Invalid): the URL or the schema's name is malformed.
    /// - [`Unavailable`](ErrorKind::Unavailable): the server is out of reach.
    /// - [`Denied`](ErrorKind::Denied): it refused the credentials, or the role lacks a right.
    /// - [`NotFound`](ErrorKind::NotFound): there is no such database, or see
    ///   [`create`](Self::create).
    /// - [`Unsupported`](ErrorKind::Unsupported): the server is older than 13, the database is not
    ///   UTF-8, or a newer Rheo wrote the schema.
    ///
    /// # Cancel safety
    /// The schema may still be set up, all of it or none.
    pub async fn connect(&self, url: impl AsRef<str>) -> Result<PostgresLog> {
        let (options, mut server) = self.clone().parse(url.as_ref())?;
        let for_application = PgPoolOptions::new().connect_lazy_with(server.clone());
        if server.get_application_name().is_none() {
            server = server.application_name("rheo");
        }
        options.open(Pool::own(server.disable_statement_logging()), for_application).await
    }

    /// Uses the application's own pool, which may have as few as one connection. Rheo leaves no
    /// setting on its connections, and never closes the pool.
    ///
    /// Leases are renewed through it: if handlers can hold all its connections for as long as a
    /// lease lasts, use [`connect`](Self::connect) instead. The connection that
    /// [listens](Self::listen) is made with the pool's options, outside its limit.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect).
    pub async fn with_pool(&self, pool: PgPool) -> Result<PostgresLog> {
        self.open(Pool::Shared(pool.clone()), pool).await
    }

    async fn open(&self, pool: Pool, for_application: PgPool) -> Result<PostgresLog> {
        if self.timeout.is_zero() {
            return Err(Error::new(
                ErrorKind::Invalid,
                "the timeout is zero, so no call could end",
            ));
        }
        crypto::prepare(&pool.options());
        let db = Database::new(pool, Schema::new(&self.schema)?, self.timeout);
        schema::prepare(&db, self.create).await?;
        Ok(PostgresLog::new(PostgresStore::new(Arc::new(db), self.listen), for_application))
    }

    /// No message here repeats any of the URL's values, since it may hold a password.
    fn parse(mut self, url: &str) -> Result<(Self, PgConnectOptions)> {
        let invalid = |cause: &dyn std::fmt::Display| {
            let message = format!(
                "the Postgres URL is malformed ({cause}); write postgres://USER:PASSWORD@HOST:PORT/\
                 DATABASE, and percent-encode any of @ : / ? # in the password"
            );
            Error::new(ErrorKind::Invalid, message)
        };
        let mut url = Url::parse(url).map_err(|error| invalid(&error))?;
        if !["postgres", "postgresql"].contains(&url.scheme()) || url.cannot_be_a_base() {
            return Err(invalid(&"it does not start with postgres://"));
        } else if url.fragment().is_some() || url.path().contains('@') {
            // The host would be part of the password, and errors name the host.
            return Err(invalid(&"it has a stray # or @"));
        }
        let given: Vec<_> = url.query_pairs().into_owned().collect();
        url.set_query(None);
        for (name, value) in given {
            match name.as_str() {
                "rheo_schema" => self.schema = value,
                "rheo_listen" => {
                    let wrong = |_| invalid(&"rheo_listen is neither true nor false");
                    self.listen = value.parse().map_err(wrong)?;
                }
                _ if name.starts_with("rheo_") => {
                    return Err(invalid(&"Rheo's only parameters are rheo_schema and rheo_listen"));
                }
                _ if name.contains('@') => return Err(invalid(&"it has a stray ? or @")),
                _ if DRIVER_PARAMETERS.contains(&&*name) || name.starts_with("options[") => {
                    url.query_pairs_mut().append_pair(&name, &value);
                }
                _ => tracing::warn!(name, "ignoring a parameter of the Postgres URL"),
            }
        }
        Ok((self, PgConnectOptions::from_url(&url).map_err(|error| invalid(&error))?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rheo_parameters_are_taken_and_the_rest_passed_on() {
        let url =
            "postgresql://u@h:1/d?rheo_schema=Caf%C3%A9&application_name=a%20b&rheo_listen=false";
        let (options, server) = Options::new().parse(url).unwrap();
        assert_eq!((options.schema.as_str(), options.listen), ("Café", false));
        assert_eq!(server.get_application_name(), Some("a b"));
    }

    #[test]
    fn malformed_urls_are_refused_without_their_passwords() {
        for url in [
            "mysql://u:secret@h/d",
            "postgres:secret",
            "postgres://u:secret/x@h/d",
            "postgres://u:1/secret@h/d",
            "postgres://u:1#secret@h/d",
            "postgres://u:1?secret@h/d",
            "postgres://u:secret@h/d?rheo_shema=x",
            "postgres://u:secret@h/d?sslmode=sometimes",
        ] {
            let error = Options::new().parse(url).map(drop).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{url}");
            assert!(!format!("{error:?}").contains("secret"), "{error:?}");
        }
    }
}
