//! What a handler does with an event when no fault strikes. The event's payload says.

use std::time::Duration;

use rheo_core::{Event, Verdict};
use serde::{Deserialize, Serialize};

use super::random::one_in;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Behaviour {
    Succeed,
    /// Fails every attempt.
    Fail,
    /// Is rejected for a long reason of its own, and succeeds if it is redriven.
    Reject,
    /// Is snoozed, or retried, until this long into the run.
    WaitUntil(Duration),
    /// Succeeds after half a lease.
    Slow,
    /// Kills the process that handles it.
    Kill,
}

impl Behaviour {
    pub(super) fn of(event: &Event) -> Self {
        event.decode().unwrap()
    }

    /// The verdict on the event `id`, at `now` into the run.
    pub(super) fn verdict(self, id: &str, redriven: bool, now: Duration) -> Verdict {
        match self {
            Self::Fail => Verdict::Retry("poison".into()),
            Self::Reject if !redriven => Verdict::Reject(format!("{id:-<300}")),
            Self::WaitUntil(then) if now < then && one_in(2) => Verdict::Snooze(then - now),
            Self::WaitUntil(then) if now < then => {
                Verdict::RetryAfter(then - now, format!("{id:-<40}"))
            }
            _ => Verdict::Ack,
        }
    }
}
