//! How a database is connected to.

use std::{sync::Arc, time::Duration};

use rheo_core::{Error, ErrorKind, Result};
use sqlx::PgPool;

use crate::{
    PostgresLog,
    connect::Connector,
    connection::Database,
    conninfo::{ConnInfo, url},
    names::Schema,
    pool::Pool,
    postgres_store::PostgresStore,
    schema,
    shared_pool::SharedPool,
};

/// A third of the default lease, so that a consumer gets past a dead connection while its leases
/// still hold.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A day. Timeouts are multiplied and added to, and must not overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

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
        Ok(schema::script_for(&Schema::new(&self.schema)?))
    }

    /// Connects to the database at `url`. Any number of processes may do so at once.
    ///
    /// The URL means what it means to `psql`, with the same `PG…` variables, password file and
    /// service file behind it. It may also carry [Rheo's own settings](Self::url_settings), which
    /// then win. The log opens up to ten connections as it needs them.
    ///
    /// # Errors
    /// - [`Invalid`](ErrorKind::Invalid): the URL or the schema's name is malformed.
    /// - [`Unavailable`](ErrorKind::Unavailable): the server is out of reach.
    /// - [`Denied`](ErrorKind::Denied): it refused the credentials, or the role lacks a right.
    /// - [`NotFound`](ErrorKind::NotFound): there is no such database, or see
    ///   [`create`](Self::create).
    /// - [`Unsupported`](ErrorKind::Unsupported): the URL asks for a protection that Rheo cannot
    ///   give, the server is older than 13, the database is not UTF-8, or a newer Rheo wrote the
    ///   schema.
    ///
    /// # Cancel safety
    /// The schema may still be set up, all of it or none.
    pub async fn connect(&self, url: impl AsRef<str>) -> Result<PostgresLog> {
        let (options, parameters) = self.clone().parse(url.as_ref())?;
        let connector = Connector::new(ConnInfo::resolve(parameters)?, options.timeout);
        let for_application = connector.for_application.clone();
        options.open(Pool::own(connector), for_application).await
    }

    /// Uses the application's own pool, which may have as few as one connection. Rheo leaves no
    /// setting on its connections, and never closes the pool.
    ///
    /// Handlers may hold all of its connections: Rheo then opens up to three spare ones, so that
    /// leases hold. Those, and the one that [listens](Self::listen), are made with the pool's
    /// options, outside its limit.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect).
    pub async fn with_pool(&self, pool: PgPool) -> Result<PostgresLog> {
        self.open(Pool::Shared(SharedPool::new(pool.clone())), pool).await
    }

    async fn open(&self, pool: Pool, for_application: PgPool) -> Result<PostgresLog> {
        if self.timeout.is_zero() {
            return Err(Error::new(
                ErrorKind::Invalid,
                "the timeout is zero, so every call would time out; give a longer timeout",
            ));
        }
        let db = Database::new(pool, Schema::new(&self.schema)?, self.timeout);
        schema::prepare(&db, self.create).await?;
        Ok(PostgresLog::new(PostgresStore::new(Arc::new(db), self.listen), for_application))
    }

    /// Takes Rheo's own parameters from `url`, and returns the rest.
    pub(crate) fn parse(mut self, url: &str) -> Result<(Self, Vec<(String, String)>)> {
        let mut rest = Vec::new();
        for (name, value) in url::split(url)? {
            match name.as_str() {
                "rheo_schema" => self.schema = value,
                "rheo_listen" => {
                    let wrong = |_| url::malformed("rheo_listen is neither true nor false");
                    self.listen = value.parse().map_err(wrong)?;
                }
                _ if name.starts_with("rheo_") => {
                    let cause = "Rheo's only parameters are rheo_schema and rheo_listen";
                    return Err(url::malformed(cause));
                }
                _ => rest.push((name, value)),
            }
        }
        Ok((self, rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rheo_parameters_are_taken_and_the_rest_passed_on() {
        let url = "postgresql://?rheo_schema=Caf%C3%A9&application_name=a%20b&rheo_listen=false";
        let (options, rest) = Options::new().parse(url).unwrap();
        assert_eq!((options.schema.as_str(), options.listen), ("Café", false));
        assert_eq!(rest, [("application_name".to_owned(), "a b".to_owned())]);
    }

    #[test]
    fn malformed_urls_are_refused_without_their_passwords() {
        for url in [
            "mysql://u:secret@h/d",
            "postgres:secret",
            "postgres://u:secret/x@h/d",
            "postgres://u:1/secret@h/d",
            "postgres://u:1/x?secret@h/d",
            "postgres://u:secret",
            "postgres://u:secret%ff@h/d",
            "postgres://u:secret@h/d?rheo_shema=x",
            "postgres://u:secret@h/d?sslmode=sometimes",
            "postgres://u@h/d?pasword=secret",
        ] {
            let error = refusal(url);
            assert_eq!(error.kind(), ErrorKind::Invalid, "{url}");
            assert!(!format!("{error:?}").contains("secret"), "{error:?}");
        }
    }

    fn refusal(url: &str) -> Error {
        let resolved = Options::new().parse(url).and_then(|(_, rest)| ConnInfo::resolve(rest));
        resolved.map(drop).unwrap_err()
    }
}
