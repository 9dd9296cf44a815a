//! Turns the driver's errors into Rheo's: what is known, the cause and the remedy.

use std::{io, time::Duration};

use rheo_core::{Error, ErrorKind};
use sqlx::postgres::{PgDatabaseError, PgSeverity};

use crate::call::Effect;

const CHECK_SERVER: &str = "check that the server is running and can be reached";
const CHECK_TLS: &str = "check sslmode and sslrootcert in the URL";

/// A call that failed.
pub(crate) struct Fault {
    kind: ErrorKind,
    cause: String,
    remedy: Option<&'static str>,
    spoils_connection: bool,
    source: Option<sqlx::Error>,
}

impl Fault {
    /// `effect` is that of what had been sent: a failure to connect is one of reading.
    pub(crate) fn of(error: sqlx::Error, effect: Effect) -> Self {
        let lost = |remedy| (in_doubt(effect), Some(remedy), true);
        let refusal = error.as_database_error().and_then(|error| error.try_downcast_ref());
        let (kind, remedy, spoils_connection) = match (&error, refusal) {
            (_, Some(refusal)) => classify(refusal, effect),
            (sqlx::Error::Io(error), _) if error.kind() == io::ErrorKind::InvalidData => {
                lost(CHECK_TLS)
            }
            (sqlx::Error::Tls(_), _) => lost(CHECK_TLS),
            (sqlx::Error::PoolTimedOut, _) => {
                lost("check that the server is running, and that the pool is not used up")
            }
            (sqlx::Error::PoolClosed, _) => (ErrorKind::Closed, None, true),
            (sqlx::Error::Configuration(_) | sqlx::Error::Encode(_), _) => {
                (ErrorKind::Invalid, None, true)
            }
            _ => lost(CHECK_SERVER),
        };
        let cause = match (&error, refusal) {
            (_, Some(refusal)) => refusal.message().to_owned(),
            (sqlx::Error::Io(error), _) => error.to_string(),
            _ => error.to_string(),
        };
        Self { kind, cause, remedy, spoils_connection, source: Some(error) }
    }

    pub(crate) fn timeout(limit: Duration, effect: Effect) -> Self {
        Self {
            kind: in_doubt(effect),
            cause: format!("no answer came within {limit:?}"),
            remedy: Some("check the network and the server's load, or raise Options::timeout"),
            spoils_connection: true,
            source: None,
        }
    }

    /// Whether the connection must not be used again.
    pub(crate) fn spoils_connection(&self) -> bool {
        self.spoils_connection
    }

    /// `place` names the server and the database.
    pub(crate) fn error(self, place: &str) -> Error {
        let mut message = format!("{place}: {}", self.cause);
        if self.kind == ErrorKind::OutcomeUnknown {
            message.push_str(", so the write may or may not have happened");
        }
        if let Some(remedy) = self.remedy {
            message = format!("{message}; {remedy}");
        }
        let error = Error::new(self.kind, message);
        match self.source {
            Some(source) => error.with_source(source),
            None => error,
        }
    }
}

pub(crate) fn no_connection(place: &str, limit: Duration) -> Error {
    let message = format!(
        "{place}: no connection came within {limit:?}; {CHECK_SERVER}, and that the pool is not \
         used up"
    );
    Error::new(ErrorKind::Unavailable, message)
}

/// The SQLSTATE behind `error`, if the server sent one.
pub(crate) fn code(error: &Error) -> Option<&str> {
    Some(refusal(error)?.code())
}

fn refusal(error: &Error) -> Option<&PgDatabaseError> {
    let source = std::error::Error::source(error)?.downcast_ref::<sqlx::Error>()?;
    source.as_database_error()?.try_downcast_ref()
}

/// Whether the server's queue of notifications was full. It says so only as the statement ends,
/// outside any routine.
pub(crate) fn refused_notification(error: &Error) -> bool {
    refusal(error).is_some_and(|it| it.code() == "54000" && it.r#where().is_none())
}

/// Whether the server cancelled the statement, as `statement_timeout` does.
pub(crate) fn was_cancelled(error: &Error) -> bool {
    code(error) == Some("57014")
}

fn in_doubt(effect: Effect) -> ErrorKind {
    match effect {
        Effect::Read => ErrorKind::Unavailable,
        Effect::Write => ErrorKind::OutcomeUnknown,
    }
}

/// The kind, the remedy, and whether the connection is spoilt.
///
/// A procedure commits before it answers, so an error that can strike at any moment (a shutdown, a
/// cancel, a lack of memory) may have come after the commit.
fn classify(error: &PgDatabaseError, effect: Effect) -> (ErrorKind, Option<&'static str>, bool) {
    use ErrorKind::{Corrupt, Database, Denied, Full, Invalid, NotFound, Unavailable};

    let ended = matches!(error.severity(), PgSeverity::Fatal | PgSeverity::Panic);
    let code = error.code();
    let (kind, remedy) = match (code, code.get(..2).unwrap_or_default()) {
        (_, "28") => (Denied, Some("check the user, the password and pg_hba.conf")),
        ("42501", _) => {
            (Denied, Some("grant the role that right (for Rheo's own, with grant_access)"))
        }
        ("3D000", _) => (NotFound, Some("create the database, or correct its name in the URL")),
        _ if ended => (in_doubt(effect), None),
        // After a failover, the next connection may lead to the new primary.
        ("25006", _) => return (Unavailable, Some("connect to the primary"), true),
        ("25P02", _) => (Database, Some("roll the transaction back")),
        ("57014", _) => (in_doubt(effect), Some("if that was statement_timeout, raise it")),
        ("40003", _) | (_, "08" | "57") => return (in_doubt(effect), None, true),
        (_, "40") => (Unavailable, None),
        ("55P03", _) => (Unavailable, Some("see pg_locks for the session that holds it")),
        ("53100", _) => (Full, Some("free some space on the server's disk")),
        ("3F000" | "42P01" | "42883" | "42704", _) => {
            (NotFound, Some("if Rheo's schema is missing, set it up with `rheo migrate`"))
        }
        ("XX001" | "XX002", _) => (Corrupt, Some("see the server's log")),
        (_, "53" | "58" | "XX") => return (in_doubt(effect), Some("see the server's log"), true),
        (_, "22") => (Invalid, None),
        _ => (Database, None),
    };
    (kind, remedy, ended)
}
