//! An ordinary connection to the source.

use std::{env, time::Duration};

use rheo_core::{Error, ErrorKind, Result};
use rheo_postgres::source::{Endpoint, Source};
use serde::de::DeserializeOwned;
use sqlx::{
    Arguments, AssertSqlSafe, Encode, Executor, PgConnection, Postgres, Row, Type,
    error::BoxDynError, postgres::PgArguments,
};
use tokio::time::timeout;

use crate::{error, protocol::Connection};

const SETTINGS: &str = include_str!("../sql/settings.sql");

/// How long a connection or a call may take, as for a log on Postgres.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A setting that means nothing. A pooler refuses it or drops it, which is how one is noticed before
/// the real settings could reach a connection that the application also uses.
const PROBE: &str = "rheo.direct";

/// A query whose rows have one column of text, and its arguments.
pub(crate) struct Query {
    sql: String,
    arguments: Result<PgArguments, BoxDynError>,
    timeout: Duration,
}

/// One connection, with the settings of `sql/settings.sql`. After a failure that the server did not
/// send, it must not be used again.
pub(crate) struct Session {
    connection: PgConnection,
    endpoint: Endpoint,
    /// The server and the database, for messages.
    pub(crate) place: String,
}

impl Query {
    /// Users' text is always an argument, or else a name that the server has quoted.
    pub(crate) fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), arguments: Ok(PgArguments::default()), timeout: TIMEOUT }
    }

    /// Has each row of `sql` come as a JSON object.
    pub(crate) fn rows(sql: &str) -> Self {
        Self::new(format!("SELECT to_json(found)::text FROM ({sql}) found"))
    }

    pub(crate) fn bind<'q>(mut self, value: impl Encode<'q, Postgres> + Type<Postgres>) -> Self {
        if let Ok(arguments) = &mut self.arguments
            && let Err(error) = arguments.add(value)
        {
            self.arguments = Err(error);
        }
        self
    }

    /// Gives it this much more time than usual.
    pub(crate) fn allow(self, more: Duration) -> Self {
        Self { timeout: TIMEOUT.saturating_add(more), ..self }
    }
}

impl Session {
    pub(crate) async fn open(source: &Source) -> Result<Self> {
        let (connection, endpoint) = match source.connect(PROBE, TIMEOUT).await {
            Err(refusal) if refusal.to_string().contains("startup parameter") => {
                return Err(pooled(source));
            }
            Err(refusal) if error::is_about_password(&refusal) && !has_password(source) => {
                return Err(no_password(source));
            }
            connected => connected?,
        };
        let mut session = Self { connection, endpoint, place: source.to_string() };
        let probe = Query::new("SELECT pg_catalog.current_setting($1, true)").bind(PROBE);
        if session.texts(probe).await? != ["on"] {
            return Err(pooled(source));
        }
        session.run(SETTINGS).await?;
        Ok(session)
    }

    /// A replication connection to the same server.
    pub(crate) async fn replicate(&mut self) -> Result<Connection> {
        Connection::open(&self.endpoint, &self.place).await
    }

    /// Runs statements that take no arguments.
    pub(crate) async fn run(&mut self, script: &str) -> Result<()> {
        let run = self.connection.execute(AssertSqlSafe(script.to_owned()));
        let outcome = timeout(TIMEOUT, run).await;
        let outcome = outcome.map_err(|_| error::silent(&self.place, TIMEOUT))?;
        outcome.map(drop).map_err(|why| error::from_driver(&self.place, why))
    }

    /// The text of each row. A null is `null`.
    pub(crate) async fn texts(&mut self, query: Query) -> Result<Vec<String>> {
        let Query { sql, arguments, timeout: limit } = query;
        let arguments = arguments.map_err(error::unexpected)?;
        let fetch = self.connection.fetch_all(sqlx::query_with(AssertSqlSafe(sql), arguments));
        let rows = timeout(limit, fetch).await.map_err(|_| error::silent(&self.place, limit))?;
        let rows = rows.map_err(|why| error::from_driver(&self.place, why))?;
        let texts = rows.iter().map(|row| {
            let text = row.try_get::<Option<String>, _>(0).map_err(error::unexpected)?;
            Ok(text.unwrap_or_else(|| "null".to_owned()))
        });
        texts.collect()
    }

    /// Each row, read as JSON.
    pub(crate) async fn all<T: DeserializeOwned>(&mut self, query: Query) -> Result<Vec<T>> {
        let texts = self.texts(query).await?;
        texts.iter().map(|json| serde_json::from_str(json).map_err(error::unexpected)).collect()
    }

    /// The only row, read as JSON.
    pub(crate) async fn one<T: DeserializeOwned>(&mut self, query: Query) -> Result<T> {
        self.all(query).await?.pop().ok_or_else(|| error::unexpected("no row"))
    }

    /// Tells the server, which would otherwise log a lost client.
    pub(crate) async fn close(self) {
        timeout(Duration::from_secs(1), sqlx::Connection::close(self.connection)).await.ok();
    }
}

/// The password file is not looked at.
fn has_password(source: &Source) -> bool {
    source.has_secret() || env::var_os("PGPASSWORD").is_some_and(|it| !it.is_empty())
}

fn no_password(source: &Source) -> Error {
    let message = format!(
        "{source}: no password was given, and ~/.pgpass has none that works. Rheo stores no \
         password, so put it in the source's URL (RHEO_SOURCE or --source), in PGPASSWORD or in \
         ~/.pgpass"
    );
    Error::new(ErrorKind::Denied, message)
}

fn pooled(source: &Source) -> Error {
    let message = format!(
        "{source} is behind a pooler, which capture from the WAL cannot use; give the server's own \
         address as --source"
    );
    Error::new(ErrorKind::Unsupported, message)
}
