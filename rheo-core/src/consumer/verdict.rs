//! What a handler can decide.

use std::time::Duration;

use crate::{
    ledger::Outcome,
    model::{limits::clean_reason, time::micros},
};

/// The ways to settle a delivery. Each has a verb of the same name on [`AckGuard`](crate::AckGuard).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Done.
    Ack,
    /// Failed for this reason. Spends an attempt, and comes back after the group's backoff.
    Retry(String),
    /// The same, but comes back after this delay.
    RetryAfter(Duration, String),
    /// Will never work, for this reason. Becomes a dead letter now.
    Reject(String),
    /// Goes back to the group at no cost.
    Release,
    /// Goes back at no cost, and stays away for this long.
    Snooze(Duration),
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Ack => Self::Ack,
            Verdict::Retry(why) => Self::Retry(None, clean_reason(&why).into()),
            Verdict::RetryAfter(delay, why) => {
                Self::Retry(Some(micros(delay)), clean_reason(&why).into())
            }
            Verdict::Reject(why) => Self::Reject(clean_reason(&why).into()),
            Verdict::Release => Self::Release(0),
            Verdict::Snooze(delay) => Self::Release(micros(delay)),
        }
    }
}
