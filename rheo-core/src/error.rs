//! The one error type.

use std::{fmt, sync::Arc};

/// A result whose error is Rheo's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, boxed.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, in terms that a caller can act on.
///
/// Only [`OutcomeUnknown`](Self::OutcomeUnknown) leaves a write in doubt. Every other kind means
/// that it did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input breaks a rule or a stated limit.
    Invalid,
    /// The stream, group or database does not exist.
    NotFound,
    /// What is stored disagrees with the call: an append's condition failed, or something exists
    /// with other settings.
    Conflict,
    /// The database is out of reach or busy. Trying again later may work.
    Unavailable,
    /// The write may or may not have happened. Sending the same events again is safe.
    OutcomeUnknown,
    /// The database has run out of space.
    Full,
    /// The database refused the credentials, or the role lacks a right.
    Denied,
    /// This deployment cannot do it, or the data was written by a newer Rheo.
    Unsupported,
    /// Stored data is damaged.
    Corrupt,
    /// The log has gone backwards, as after a restore or a failover to a replica that lagged.
    Diverged,
    /// The lease had ended, so the verdict changed nothing.
    LeaseLost,
    /// A handler or processor asked to stop.
    Stopped,
    /// The log or the handle is closed.
    Closed,
    /// Any other refusal by the database. The source has the driver's error.
    Database,
}

/// An error from Rheo: a [kind](Self::kind), a message that names the object and the remedy, and
/// the driver's error as its [source](std::error::Error::source). That can be downcast to
/// `rusqlite::Error`, `sqlx::Error`, `mongodb::error::Error` or `redis::RedisError`.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// Makes an error, as a backend or a test does.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into().into(), source: None }
    }

    /// Attaches the error that caused this one.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.source = Some(source.into().into());
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may work if it is simply tried again.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
    }

    /// Whether a background task should give up. A full disk or an odd refusal can be mended
    /// under a running process; these cannot.
    pub(crate) fn is_fatal(&self) -> bool {
        !self.is_transient() && !matches!(self.kind, ErrorKind::Full | ErrorKind::Database)
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the log is closed")
    }

    /// A read leaves nothing in doubt, whatever tidying the store did along the way.
    pub(crate) fn of_a_read(mut self) -> Self {
        if self.kind == ErrorKind::OutcomeUnknown {
            self.kind = ErrorKind::Unavailable;
        }
        self
    }

    /// The same cause under another kind and message.
    #[must_use]
    pub fn reworded(&self, kind: ErrorKind, message: String) -> Self {
        Self { kind, message: message.into(), source: self.source.clone() }
    }

    /// Puts what was being worked on in front of the message.
    pub(crate) fn about(&self, subject: impl fmt::Display) -> Self {
        self.reworded(self.kind, format!("{subject}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// A derived one would give the `Arc` as the source, which no caller could downcast.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

// `unwrap` and `main` print this form, so it stays on one readable line.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)?;
        self.source.as_ref().map_or(Ok(()), |source| write!(f, " ({source})"))
    }
}
