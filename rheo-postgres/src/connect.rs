//! Opens a connection to the first of a URL's hosts that will do.

use std::{io, sync::Arc, time::Duration};

use sqlx::{
    ConnectOptions, Error, Executor, PgConnection, PgPool, Row,
    postgres::{PgConnectOptions, PgPoolOptions, PgSslMode},
};
use tokio::time::timeout;

use crate::{
    conninfo::{ConnInfo, Session},
    crypto,
};

/// Connects for a log that was made from a URL. Its own [`Pool`](crate::pool::Pool) calls it.
pub(crate) struct Connector {
    pub(crate) info: ConnInfo,
    /// The time for one host. A silent one must leave some of the log's timeout for the others.
    patience: Duration,
    /// The pool behind [`PostgresLog::pool`](crate::PostgresLog::pool). sqlx knows only one host,
    /// so the pool is pointed at whichever Rheo last connected to.
    pub(crate) for_application: PgPool,
}

/// Why a host was no good.
enum Failure {
    /// The next host may be.
    Unsuitable(Error),
    /// It turned the client away, which ends the search.
    Refused(Error),
}

impl Connector {
    pub(crate) fn new(info: ConnInfo, timeout: Duration) -> Self {
        let mut servers = info.servers();
        let tries = u32::try_from(servers.len() * info.sessions.len()).unwrap_or(u32::MAX);
        let share = if tries > 1 { timeout / tries } else { Duration::MAX };
        let patience = info.connect_timeout.map_or(share, |limit| limit.min(share));
        let session = info.sessions.last().copied().unwrap_or(Session::Any);
        let for_application = PgPoolOptions::new()
            .after_connect(move |connection, _| Box::pin(check(connection, session)))
            .connect_lazy_with(servers.swap_remove(0));
        Self { info, patience, for_application }
    }

    /// The settings of the latest connection.
    pub(crate) fn latest(&self) -> Arc<PgConnectOptions> {
        Arc::new(as_rheo(&self.for_application.connect_options()))
    }

    pub(crate) async fn connect(&self) -> sqlx::Result<PgConnection> {
        Ok(self.find_host().await?.0)
    }

    /// A connection, and the place of its host in the URL's list.
    pub(crate) async fn find_host(&self) -> sqlx::Result<(PgConnection, usize)> {
        let mut servers = Vec::from_iter(self.info.servers().into_iter().enumerate());
        if self.info.shuffle {
            fastrand::shuffle(&mut servers);
        }
        let mut failures = Vec::new();
        for &session in self.info.sessions {
            failures.clear();
            for (host, server) in &servers {
                let attempt = timeout(self.patience, self.try_host(server.clone(), session)).await;
                match attempt.unwrap_or_else(|_| Err(silent(self.patience))) {
                    Ok(connection) => return Ok((connection, *host)),
                    Err(Failure::Refused(error)) => return Err(error),
                    Err(Failure::Unsuitable(error)) => failures.push((server, error)),
                }
            }
        }
        Err(summary(failures))
    }

    async fn try_host(
        &self,
        mut server: PgConnectOptions,
        session: Session,
    ) -> Result<PgConnection, Failure> {
        crypto::prepare(&server);
        let mut opened = as_rheo(&server).connect().await;
        if let Some(mode) = opened.as_ref().err().and_then(|error| other_mode(&server, error)) {
            server = server.ssl_mode(mode);
            opened = match as_rheo(&server).connect().await {
                // The first answer says more than a second "not that way either".
                Err(error) if is_about_tls(&error) => opened,
                second => second,
            };
        }
        let mut connection = opened.map_err(|error| match code(&error).as_deref() {
            // It is starting or stopping, or is a standby that takes no queries.
            None | Some("57P03") => Failure::Unsuitable(error),
            Some(_) => Failure::Refused(error),
        })?;
        check(&mut connection, session).await.map_err(Failure::Unsuitable)?;
        self.for_application.set_connect_options(server);
        Ok(connection)
    }
}

/// The settings for a connection of Rheo's own.
fn as_rheo(server: &PgConnectOptions) -> PgConnectOptions {
    let name = server.get_application_name().unwrap_or("rheo");
    server.clone().application_name(name).disable_statement_logging()
}

/// Under `allow` and `prefer`, libpq tries the other way too. sqlx does not.
fn other_mode(server: &PgConnectOptions, error: &Error) -> Option<PgSslMode> {
    match server.get_ssl_mode() {
        PgSslMode::Allow if is_about_tls(error) => Some(PgSslMode::Require),
        PgSslMode::Prefer if is_about_tls(error) => Some(PgSslMode::Disable),
        _ => None,
    }
}

/// Whether the handshake failed, or `pg_hba.conf` has no line for a connection of this kind.
fn is_about_tls(error: &Error) -> bool {
    match error {
        Error::Tls(_) => true,
        Error::Io(error) => error.kind() == io::ErrorKind::InvalidData,
        _ => code(error).as_deref() == Some("28000"),
    }
}

fn code(error: &Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

/// Fails unless the session is of the wanted kind.
async fn check(connection: &mut PgConnection, wanted: Session) -> sqlx::Result<()> {
    const READ_ONLY: &str = "SELECT current_setting('transaction_read_only') = 'on'";
    const STANDBY: &str = "SELECT pg_catalog.pg_is_in_recovery()";
    let (question, answer, fault) = match wanted {
        Session::Any => return Ok(()),
        Session::ReadWrite => (READ_ONLY, false, "read-only"),
        Session::ReadOnly => (READ_ONLY, true, "not read-only"),
        Session::Primary => (STANDBY, false, "a standby"),
        Session::Standby => (STANDBY, true, "not a standby"),
    };
    if connection.fetch_one(question).await?.try_get::<bool, _>(0)? == answer {
        return Ok(());
    }
    Err(io::Error::other(format!("it is {fault}, which target_session_attrs rules out")).into())
}

fn silent(limit: Duration) -> Failure {
    let message = format!("no connection came within {limit:?}");
    Failure::Unsuitable(io::Error::new(io::ErrorKind::TimedOut, message).into())
}

/// One host's error as it is, or several as one that names each host.
fn summary(mut failures: Vec<(&PgConnectOptions, Error)>) -> Error {
    if failures.len() == 1 {
        return failures.remove(0).1;
    }
    let each = failures.iter().map(|(server, error)| {
        let cause = match error {
            Error::Io(error) => error.to_string(),
            other => other.to_string(),
        };
        format!("{}:{}: {cause}", server.get_host(), server.get_port())
    });
    // The kind chooses the remedy that is shown.
    let tls = failures.iter().any(|(_, error)| is_about_tls(error));
    let kind = if tls { io::ErrorKind::InvalidData } else { io::ErrorKind::Other };
    io::Error::new(kind, each.collect::<Vec<_>>().join("; ")).into()
}
