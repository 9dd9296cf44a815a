//! Turns the driver's errors into Rheo's.

use std::{fmt::Display, io, time::Duration};

use mongodb::error::{
    Error as DriverError, ErrorKind as DriverKind, TRANSIENT_TRANSACTION_ERROR, WriteFailure,
};
use rheo_core::{Error, ErrorKind};

const BAD_VALUE: i32 = 2;
pub(crate) const DUPLICATE_KEY: i32 = 11000;
pub(crate) const NAMESPACE_NOT_FOUND: i32 = 26;
pub(crate) const NAMESPACE_EXISTS: i32 = 48;
pub(crate) const MAX_TIME_EXPIRED: i32 = 50;
pub(crate) const WRITE_CONFLICT: i32 = 112;
pub(crate) const API_STRICT: i32 = 323;

/// Server codes for what passes by itself, from MongoDB's `error_codes.yml`.
#[rustfmt::skip]
const PASSING: &[i32] = &[
    // The network between a router and its shards.
    6, 7, 70, 89, 133, 384, 9001,
    // Elections and shutdowns.
    91, 134, 189, 10058, 10107, 11600, 11602, 13435, 13436,
    // Time limits, and operations or cursors that were killed.
    24, 43, MAX_TIME_EXPIRED, 64, 175, 202, 237, 262, 11601,
    // Lost races and aborted transactions.
    46, WRITE_CONFLICT, 117, 225, 239, 246, 251, 267, 272, 276, 290,
    // Data that is moving between shards.
    63, 150, 249, 250, 283, 13388,
    // Overload.
    365, 433, 462,
];

/// What a command does, which decides what its failure leaves behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Nothing: it reads, or writes inside a transaction that will not commit.
    None,
    /// It writes, and may have done so even though it failed.
    Write,
}

impl Effect {
    fn interrupted(self, cause: impl Display) -> Error {
        match self {
            Self::None => Error::new(
                ErrorKind::Unavailable,
                format!("MongoDB is out of reach or busy: {cause}"),
            ),
            Self::Write => Error::new(
                ErrorKind::OutcomeUnknown,
                format!("MongoDB did not confirm a write: {cause}; sending it again is safe"),
            ),
        }
    }
}

/// The error for a failure that the driver reported.
pub(crate) fn from_driver(error: DriverError, effect: Effect) -> Error {
    let translated = match (&*error.kind, server_error(&error)) {
        _ if error.contains_label(TRANSIENT_TRANSACTION_ERROR) => {
            Effect::None.interrupted(&error.kind)
        }
        (_, Some((code, message))) => from_code(code, message, effect),
        (DriverKind::ServerSelection { .. } | DriverKind::DnsResolve { .. }, _) => Error::new(
            ErrorKind::Unavailable,
            "no MongoDB primary answers; check the URL's hosts, replicaSet and directConnection, \
             and that the server is running",
        ),
        (
            DriverKind::Io(_)
            | DriverKind::ConnectionPoolCleared { .. }
            | DriverKind::InvalidResponse { .. }
            // What is left of these two is an unmet write concern.
            | DriverKind::InsertMany(_)
            | DriverKind::Write(_),
            _,
        ) => effect.interrupted(&error.kind),
        (DriverKind::Authentication { .. }, _) => Error::new(
            ErrorKind::Denied,
            "MongoDB refused the credentials; check the URL's user, password and authSource",
        ),
        (DriverKind::Shutdown, _) => {
            Error::new(ErrorKind::Closed, "the MongoDB client has been shut down")
        }
        (DriverKind::InvalidArgument { message, .. }, _) => {
            Error::new(ErrorKind::Invalid, format!("the MongoDB driver refused: {message}"))
        }
        (DriverKind::IncompatibleServer { message, .. }, _) => {
            Error::new(ErrorKind::Unsupported, message.clone())
        }
        (other, _) if effect == Effect::Write => effect.interrupted(other),
        (other, _) => Error::new(ErrorKind::Database, format!("the MongoDB driver failed: {other}")),
    };
    // Made anew, since the original prints the server's whole reply, which can quote a document.
    translated.with_source(DriverError::from(*error.kind))
}

/// The error for a refusal by the server.
pub(crate) fn from_code(code: i32, message: &str, effect: Effect) -> Error {
    let (kind, remedy) = match code {
        _ if PASSING.contains(&code) => return effect.interrupted(message),
        // Atlas has one code for all that it refuses by itself.
        8000 if message.contains("space quota") => {
            (ErrorKind::Full, "raise the cluster's quota, or delete some data")
        }
        // UserWritesBlocked, which is how a managed server guards a disk that is nearly full.
        371 => (ErrorKind::Full, "free some space, or have the server's write block lifted"),
        // CannotCreateIndex. A collection takes 64, and Rheo needs nine.
        67 if message.contains("too many indexes") => {
            (ErrorKind::Invalid, "a stream takes indexes on at most 55 payload fields")
        }
        // Unauthorized, AuthenticationFailed, and Atlas's own code for both.
        13 | 18 | 8000 => {
            (ErrorKind::Denied, "check the credentials, and give the user the readWrite role")
        }
        // QuotaExceeded and OutOfDiskSpace.
        12501 | 14031 => (ErrorKind::Full, "free some space, or trim the stream"),
        // InvalidNamespace and DatabaseDifferCase.
        73 | 13297 => (ErrorKind::Invalid, "check the database's name"),
        // TransactionTooLargeForCache.
        388 => (ErrorKind::Invalid, "split the batch, or send it through an Appender"),
        _ => (ErrorKind::Database, "see the server's log"),
    };
    // An Unauthorized message goes on to quote the whole command.
    let message = message.split(" to execute command").next().unwrap_or(message);
    Error::new(kind, format!("MongoDB refused (code {code}): {message}; {remedy}"))
}

/// The code and message with which the server refused a command, if it did.
pub(crate) fn server_error(error: &DriverError) -> Option<(i32, &str)> {
    match &*error.kind {
        DriverKind::Command(error) => Some((error.code, &error.message)),
        DriverKind::Write(WriteFailure::WriteError(error)) => Some((error.code, &error.message)),
        DriverKind::InsertMany(errors) => {
            errors.write_errors.as_ref()?.first().map(|error| (error.code, &*error.message))
        }
        _ => None,
    }
}

/// Whether the server refused a command with `code`.
pub(crate) fn has_code(error: &DriverError, code: i32) -> bool {
    server_error(error).is_some_and(|(found, _)| found == code)
}

/// Whether a command named an index that the collection lacks, or that is still being built.
pub(crate) fn is_bad_hint(error: &DriverError) -> bool {
    server_error(error)
        .is_some_and(|(code, text)| code == BAD_VALUE && text.contains("hint provided"))
}

/// Whether no answer came in time.
pub(crate) fn is_silence(error: &DriverError) -> bool {
    matches!(&*error.kind, DriverKind::Io(error) if error.kind() == io::ErrorKind::TimedOut)
}

/// The error for a write that a majority has not confirmed. It may yet, or it may be rolled back.
pub(crate) fn unconfirmed(message: &str) -> Error {
    Effect::Write.interrupted(message)
}

/// What stands for the driver's error when it has none to give.
pub(crate) fn silence(waited: Duration) -> DriverError {
    io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {waited:?}")).into()
}

/// The same failure, under the kind that holds for the call as a whole.
pub(crate) fn as_kind(kind: ErrorKind, error: Error) -> Error {
    error.reworded(kind, error.to_string())
}

/// The error for a document that Rheo cannot have written.
pub(crate) fn damaged(cause: impl Display) -> Error {
    let message = format!(
        "a document in Rheo's collections is damaged ({cause}); restore it from a backup, and \
         let only Rheo write there"
    );
    Error::new(ErrorKind::Corrupt, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn atlas_has_one_code_for_a_full_quota_and_a_missing_right() {
        for (message, kind) in [
            ("you are over your space quota, using 513 MB of 512 MB", ErrorKind::Full),
            (
                "user is not allowed to do action [insert] on [quota.rheo_streams]",
                ErrorKind::Denied,
            ),
        ] {
            assert_eq!(from_code(8000, message, Effect::Write).kind(), kind, "{message}");
        }
    }
}
