//! How a handler says that it did not succeed.

use std::{
    any::Any,
    fmt::{self, Display, Write},
    iter,
    time::Duration,
};

use crate::{BoxError, Error, ErrorKind, Format, Record, Verdict, model::ERASED_PAYLOAD};

/// Why a handler or a processor did not finish an event, and what is to become of it.
///
/// `?` turns any error into a retry. The constructors give the other answers.
///
/// ```
/// # use rheo_core::prelude::*;
/// fn quantity(text: &str) -> Result<u32, Failure> {
///     let quantity = text.parse().map_err(Failure::reject)?; // No later try would do better.
///     std::fs::metadata(".")?; // This one may.
///     Ok(quantity)
/// }
/// ```
///
/// It is not an [`Error`](std::error::Error) itself, or `?` could not make one from every error.
#[derive(Clone, Debug)]
pub struct Failure(pub(super) Answer);

#[derive(Clone, Debug)]
pub(super) enum Answer {
    /// Never an ack.
    Settle(Verdict),
    Stop(Error),
}

impl Failure {
    /// Spends an attempt. The event comes back after the group's backoff, or becomes a dead letter
    /// if that was its last.
    pub fn retry(why: impl Display) -> Self {
        Self(Answer::Settle(Verdict::Retry(format!("{why:#}"))))
    }

    /// As [`retry`](Self::retry), but the event comes back after `delay`.
    pub fn retry_after(delay: Duration, why: impl Display) -> Self {
        Self(Answer::Settle(Verdict::RetryAfter(delay, format!("{why:#}"))))
    }

    /// Not yet: the event comes back after `delay`, at no cost.
    pub fn snooze(delay: Duration) -> Self {
        Self(Answer::Settle(Verdict::Snooze(delay)))
    }

    /// Skips the event, which becomes a dead letter now.
    pub fn reject(why: impl Display) -> Self {
        Self(Answer::Settle(Verdict::Reject(format!("{why:#}"))))
    }

    /// Halts. The event goes back at no cost, work that has begun is finished, and the driver
    /// returns an error of kind [`Stopped`](ErrorKind::Stopped) with this reason.
    pub fn stop(why: impl Display) -> Self {
        Self(Answer::Stop(Error::new(ErrorKind::Stopped, format!("{why:#}"))))
    }

    /// What it does to the event, or `None` for a [stop](Self::stop).
    pub fn verdict(&self) -> Option<&Verdict> {
        match &self.0 {
            Answer::Settle(verdict) => Some(verdict),
            Answer::Stop(_) => None,
        }
    }

    /// Whether it comes of decoding `record`, which has been erased. No later try would do better,
    /// and no operator could mend it. A failure keeps only the text of its cause.
    pub(super) fn is_for_erased(&self, record: &Record) -> bool {
        record.format() == Format::Erased
            && self.verdict().is_some()
            && self.to_string().contains(ERASED_PAYLOAD)
    }

    /// Its `error.type` in a span. A snooze is no error.
    pub(super) fn label(&self) -> Option<&'static str> {
        match self.verdict() {
            Some(Verdict::Retry(_) | Verdict::RetryAfter(..)) => Some("retry"),
            Some(Verdict::Reject(_)) => Some("reject"),
            Some(_) => None,
            None => Some("stop"),
        }
    }

    pub(super) fn panicked(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        match text.or_else(|| payload.downcast_ref().copied()) {
            Some(text) => Self::retry(format_args!("panicked: {text}")),
            None => Self::retry("panicked"),
        }
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::retry(with_causes(&*error.into()))
    }
}

/// An error's message and those of its sources, since the top one is often only "request failed".
pub(super) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            _ = write!(text, ": {cause}");
        }
    }
    text
}

/// The error that ends a driver whose `part`, a sink or a service, can take no more.
pub(super) fn broken(part: &str, error: impl Into<BoxError>) -> Error {
    match error.into().downcast::<Error>() {
        Ok(error) => *error,
        Err(error) => {
            let message = format!("the {part} failed: {}", with_causes(&*error));
            Error::new(ErrorKind::Stopped, message).with_source(error)
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Answer::Stop(error) => Display::fmt(error, f),
            Answer::Settle(
                Verdict::Retry(why) | Verdict::RetryAfter(_, why) | Verdict::Reject(why),
            ) => f.write_str(why),
            Answer::Settle(_) => f.write_str("put off until later"),
        }
    }
}
