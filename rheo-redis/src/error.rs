//! Turns the driver's errors into Rheo's.

use std::{convert::identity, error::Error as _};

use redis::RedisError;
use rheo_core::{Error, ErrorKind, store::StreamRef};

use crate::url::Address;

/// What a command would have done, had it worked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    Write,
}

/// Only a reply that is known to come before a command's first write says that it did not happen.
/// Redis rolls nothing back, so any other failure of a script leaves it in doubt.
pub(crate) fn from_driver(address: &Address, cause: RedisError, effect: Effect) -> Error {
    let detail = cause.detail().unwrap_or_default();
    let is_from_script = detail.contains(" script: ");
    let (kind, what) = match cause.code() {
        // These two are raised by `stream.fail`. Whoever knows the stream rewords them.
        Some("GONE") => (ErrorKind::NotFound, "has no such stream"),
        Some("DIVERGED") => (ErrorKind::Diverged, "has lost data"),
        // It comes as soon as a client connects, so the driver takes it for a failed login.
        _ if detail.starts_with("max number of clients") => (ErrorKind::Unavailable, "is busy"),
        _ if is_denial(&cause) => (ErrorKind::Denied, "refused this user"),
        Some(_) if is_from_script && effect == Effect::Write => {
            (ErrorKind::OutcomeUnknown, "failed within a write")
        }
        Some("OOM") => (ErrorKind::Full, "is out of memory; trim a stream, or raise maxmemory"),
        Some("MISCONF") => (ErrorKind::Full, "cannot write to its disk"),
        Some("WRONGTYPE") => (ErrorKind::Corrupt, "has another program's key under Rheo's prefix"),
        Some(
            "LOADING" | "BUSY" | "TRYAGAIN" | "CLUSTERDOWN" | "MASTERDOWN" | "READONLY"
            | "NOREPLICAS",
        ) => (ErrorKind::Unavailable, "is not ready"),
        Some(_) => (ErrorKind::Database, "refused a command"),
        None if effect == Effect::Write => (ErrorKind::OutcomeUnknown, "did not confirm a write"),
        None => (ErrorKind::Unavailable, "cannot be reached"),
    };
    // The cause is quoted exactly, so that whoever prints an error's sources can leave it out.
    Error::new(kind, format!("Redis at {address} {what} ({cause})")).with_source(cause)
}

/// Adds `remedy` if the user has logged in but lacks a right. Redis does not say on which key.
pub(crate) fn with_rights(error: Error, remedy: impl FnOnce() -> String) -> Error {
    match driver_cause(&error).is_some_and(lacks_a_right) {
        true => error.reworded(error.kind(), format!("{error}; {}", remedy())),
        false => error,
    }
}

/// Whether the next command should go over a new connection, perhaps to another server.
pub(crate) fn spoils_the_connection(cause: &RedisError) -> bool {
    matches!(cause.code(), None | Some("READONLY" | "MASTERDOWN" | "CLUSTERDOWN"))
}

/// Picks from the failures of all the addresses that were tried. A refusal says more than an outage.
pub(crate) fn most_telling(failures: Vec<Error>) -> Error {
    failures.into_iter().min_by_key(Error::is_transient).expect("a URL has at least one address")
}

/// The error for a stream that has lost events or keys.
pub(crate) fn diverged(stream: &StreamRef, evidence: &str) -> Error {
    let message = format!(
        "stream {:?} has lost or changed data: {evidence}. Did Redis lose writes in a crash or a \
         failover, was a backup restored, or was a key changed by hand? Check what was lost; then \
         restart",
        stream.name
    );
    Error::new(ErrorKind::Diverged, message)
}

/// What a script gave as its reason for `error`.
pub(crate) fn evidence(error: &Error) -> &str {
    without_script(driver_cause(error).and_then(RedisError::detail).unwrap_or_default())
}

/// The error of a later step of a write, whose earlier steps stay done.
pub(crate) fn partway(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::OutcomeUnknown => error,
        _ => error.reworded(ErrorKind::OutcomeUnknown, format!("{error}; a part was done")),
    }
}

/// The same for any step. `done` is how much the steps before it have done.
pub(crate) fn in_step(done: usize) -> fn(Error) -> Error {
    if done == 0 { identity } else { partway }
}

pub(crate) fn damaged(what: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("Redis holds {what} that Rheo cannot read"))
}

fn driver_cause(error: &Error) -> Option<&RedisError> {
    error.source()?.downcast_ref()
}

/// A script checks its rights before it writes, so a denial within one leaves nothing in doubt.
fn is_denial(cause: &RedisError) -> bool {
    cause.kind() == redis::ErrorKind::AuthenticationFailed
        || matches!(cause.code(), Some("NOAUTH" | "WRONGPASS" | "DENIED"))
        || lacks_a_right(cause)
}

fn lacks_a_right(cause: &RedisError) -> bool {
    let detail = cause.detail().unwrap_or_default();
    cause.code() == Some("NOPERM")
        || ["ACL failure in script", "The user executing the script"]
            .iter()
            .any(|words| detail.starts_with(words))
}

/// Leaves out the script's hash and line, which Redis adds to the end of what `stream.fail` says.
fn without_script(detail: &str) -> &str {
    detail.split_once("; script: ").map_or(detail, |(said, _)| said)
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    fn kinds(cause: &RedisError) -> [ErrorKind; 2] {
        let address = Address { host: "h".into(), port: 1 };
        [Effect::None, Effect::Write].map(|it| from_driver(&address, cause.clone(), it).kind())
    }

    fn reply(line: &str) -> RedisError {
        let value = redis::parse_redis_value(format!("-{line}\r\n").as_bytes());
        value.unwrap().extract_error().unwrap_err()
    }

    #[test]
    fn a_write_is_in_doubt_unless_the_reply_says_that_it_never_began() {
        use ErrorKind::*;
        for (line, expected) in [
            ("OOM command not allowed when used memory > 'maxmemory'.", [Full, Full]),
            ("TRYAGAIN Multiple keys request during rehashing of slot", [Unavailable, Unavailable]),
            ("READONLY You can't write against a read only replica.", [Unavailable, Unavailable]),
            ("LOADING Redis is loading the dataset in memory", [Unavailable, Unavailable]),
            ("BUSY Redis is busy running a script.", [Unavailable, Unavailable]),
            ("NOREPLICAS Not enough good replicas to write.", [Unavailable, Unavailable]),
            ("NOPERM this user may not run ZADD; script: 8b, on @user_script:4.", [Denied, Denied]),
            ("ERR too many results script: 8b, on @user_script:4.", [Database, OutcomeUnknown]),
            ("OOM command not allowed script: 8b, on @user_script:4.", [Full, OutcomeUnknown]),
        ] {
            assert_eq!(kinds(&reply(line)), expected, "{line}");
        }
        let broken: RedisError = io::Error::from(io::ErrorKind::BrokenPipe).into();
        assert_eq!(kinds(&broken), [Unavailable, OutcomeUnknown]);
    }
}
