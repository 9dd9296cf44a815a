//! SQLite's errors, put in terms that a caller can act on.

use std::path::Path;

use rheo_core::{Error, ErrorKind};
use rusqlite::{ErrorCode, ffi, types::FromSqlError};

use crate::read_only;

/// The result of some work on a connection.
pub(crate) type Outcome<T> = Result<T, Fault>;

/// Why some work on a connection failed.
#[derive(Debug)]
pub(crate) enum Fault {
    /// Rheo said no. The connection and its transaction are sound.
    Refused(Error),
    /// SQLite said no, and may have ended the transaction.
    Sqlite(rusqlite::Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<FromSqlError> for Fault {
    fn from(error: FromSqlError) -> Self {
        let message = "a row of Rheo's tables holds a value of the wrong type; restore a backup";
        Self::Refused(Error::new(ErrorKind::Corrupt, message).with_source(error))
    }
}

impl Fault {
    /// What SQLite says when another connection holds a lock.
    pub(crate) fn busy() -> Self {
        Self::Sqlite(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), None))
    }

    pub(crate) fn is_busy(&self) -> bool {
        match self {
            Self::Refused(error) => error.kind() == ErrorKind::Unavailable,
            Self::Sqlite(error) => is_busy(error),
        }
    }

    /// The error for work on the file at `path` that did not happen.
    pub(crate) fn explain(self, path: &Path) -> Error {
        match self {
            Self::Refused(error) => error,
            Self::Sqlite(error) => {
                let (kind, mut text) = diagnose(&error);
                if kind == ErrorKind::Denied
                    && let Some(suffix) = read_only::obstacle(path)
                {
                    text = format!(
                        "cannot be written, because its {suffix} file is read-only or another \
                         user's; give its -wal and -shm files the database's owner and mode"
                    );
                }
                about(path, kind, &text).with_source(error)
            }
        }
    }
}

/// The error for a `COMMIT` that failed.
///
/// A transaction counts once its last frame is whole in the WAL. If writing failed, it is not. If
/// a later step failed, such as the sync, recovery after a crash may yet find it.
pub(crate) fn failed_commit(error: rusqlite::Error, path: &Path) -> Error {
    let unwritten = matches!(code(&error), Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_WRITE));
    if unwritten || is_busy(&error) {
        return Fault::Sqlite(error).explain(path);
    }
    let text = format!("may or may not hold the write: it {}", diagnose(&error).1);
    about(path, ErrorKind::OutcomeUnknown, &text).with_source(error)
}

/// An error whose message is the database's name and then `text`.
pub(crate) fn about(path: &Path, kind: ErrorKind, text: &str) -> Error {
    Error::new(kind, format!("{} {text}", subject(path)))
}

/// What a message calls the database.
pub(crate) fn subject(path: &Path) -> String {
    format!("the database {path:?}")
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the log is closed")
}

pub(crate) const READ_ONLY: &str =
    "is read-only; give this user the right to write to the file and to its folder";

pub(crate) const NOT_A_DATABASE: &str =
    "is not a SQLite file, or is encrypted; check the path, or give a new one";

fn code(error: &rusqlite::Error) -> Option<i32> {
    error.sqlite_error().map(|error| error.extended_code)
}

fn is_busy(error: &rusqlite::Error) -> bool {
    use ErrorCode::{DatabaseBusy, FileLockingProtocolFailed};
    matches!(error.sqlite_error_code(), Some(DatabaseBusy | FileLockingProtocolFailed))
}

fn diagnose(error: &rusqlite::Error) -> (ErrorKind, String) {
    let (kind, text) = match (error.sqlite_error_code(), code(error)) {
        (_, Some(ffi::SQLITE_BUSY_SNAPSHOT)) => (
            ErrorKind::Unavailable,
            "has changed since this transaction first read it; start again, with BEGIN IMMEDIATE",
        ),
        _ if is_busy(error) => (
            ErrorKind::Unavailable,
            "stayed locked by another connection for longer than the timeout; end the \
             transaction that holds it, or allow more time",
        ),
        (Some(ErrorCode::DiskFull), _) => (
            ErrorKind::Full,
            "cannot grow, because the disk is full; free some space and try again",
        ),
        // This is how a quota or a limit on file size shows.
        (_, Some(ffi::SQLITE_IOERR_WRITE | ffi::SQLITE_IOERR_SHMSIZE)) => (
            ErrorKind::Full,
            "cannot be written: the disk is full or failing, or a quota has been reached; \
             free some space and try again",
        ),
        (Some(ErrorCode::SystemIoFailure), _) => {
            (ErrorKind::Database, "met an I/O error; check the disk, which must be a local one")
        }
        (Some(ErrorCode::NotADatabase), _) => (ErrorKind::Invalid, NOT_A_DATABASE),
        (Some(ErrorCode::DatabaseCorrupt), _) => (
            ErrorKind::Corrupt,
            "is damaged; restore a backup, or salvage it with the sqlite3 shell's .recover",
        ),
        (Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied), _) => {
            (ErrorKind::Denied, READ_ONLY)
        }
        (Some(ErrorCode::CannotOpen), _) => (
            ErrorKind::Denied,
            "cannot be opened; check that this user may read it and write to its folder, and \
             that the process may open more files",
        ),
        _ => return (ErrorKind::Database, format!("refused a statement: {error}")),
    };
    (kind, text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_in_doubt_only_if_it_may_have_been_written() {
        for (code, kind) in [
            (ffi::SQLITE_FULL, ErrorKind::Full),
            (ffi::SQLITE_IOERR_WRITE, ErrorKind::Full),
            (ffi::SQLITE_IOERR_FSYNC, ErrorKind::OutcomeUnknown),
            (ffi::SQLITE_IOERR_SHMSIZE, ErrorKind::OutcomeUnknown),
            (ffi::SQLITE_NOMEM, ErrorKind::OutcomeUnknown),
        ] {
            let error = rusqlite::Error::SqliteFailure(ffi::Error::new(code), None);
            assert_eq!(failed_commit(error, Path::new("a.db")).kind(), kind, "{code}");
        }
    }
}
