//! Puts the source's failures in words, for both kinds of connection.

use std::{fmt, time::Duration};

use rheo_core::{Error, ErrorKind};

/// An error that the server sent. It is the source of the [`Error`] that reports it.
#[derive(Debug)]
pub(crate) struct Refusal {
    /// The SQLSTATE.
    pub(crate) code: String,
    pub(crate) message: String,
}

impl Refusal {
    /// `place` names the server and the database.
    pub(crate) fn at(self, place: &str) -> Error {
        let kind = match (&*self.code, self.code.get(..2).unwrap_or_default()) {
            ("42501", _) | (_, "28") => ErrorKind::Denied,
            ("53100", _) => ErrorKind::Full,
            ("25006" | "25P03" | "55006" | "55P03", _) | (_, "08" | "40" | "53" | "57" | "58") => {
                ErrorKind::Unavailable
            }
            _ => ErrorKind::Database,
        };
        Error::new(kind, format!("{place}: {self}")).with_source(self)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// The SQLSTATE behind `error`, if the source sent one.
pub(crate) fn code(error: &Error) -> Option<&str> {
    Some(&std::error::Error::source(error)?.downcast_ref::<Refusal>()?.code)
}

pub(crate) fn from_driver(place: &str, error: sqlx::Error) -> Error {
    match error.as_database_error() {
        Some(sent) => {
            let code = sent.code().unwrap_or_default().into_owned();
            Refusal { code, message: sent.message().to_owned() }.at(place)
        }
        None => lost(place, error),
    }
}

/// Whether a connection failed because the server did not accept its password, or the lack of one.
pub(crate) fn is_about_password(error: &Error) -> bool {
    let driver = std::error::Error::source(error).and_then(|it| it.downcast_ref::<sqlx::Error>());
    driver.and_then(|it| it.as_database_error()?.code()).as_deref() == Some("28P01")
}

pub(crate) fn lost(place: &str, cause: impl fmt::Display) -> Error {
    let message = format!("{place}: {cause}; check that the server is running and can be reached");
    Error::new(ErrorKind::Unavailable, message)
}

pub(crate) fn silent(place: &str, limit: Duration) -> Error {
    lost(place, format_args!("no answer came within {limit:?}"))
}

/// The source sent something that it should never send.
pub(crate) fn unexpected(what: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("Rheo cannot read what Postgres sent: {what}"))
}
