//! The guard: one delivery's right to be settled.

use std::{
    fmt::{self, Display},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use tokio::{sync::oneshot, time::timeout_at};

use super::{
    Verdict,
    hooks::OutcomeHook,
    lease_state::{DROPPED, Phase, lease_lost, unconfirmed},
    mailbox::Mailbox,
    outstanding::{Confirm, Ticket},
};
use crate::{Position, Result, ledger::Outcome};

/// The right to settle one delivery. Each verb consumes it.
///
/// | Exit | Effect |
/// |---|---|
/// | [`ack`](Self::ack) | Settled with the consumer's next write |
/// | [`retry`](Self::retry), [`retry_after`](Self::retry_after) | Spends an attempt |
/// | [`reject`](Self::reject) | A dead letter now |
/// | [`release`](Self::release), [`snooze`](Self::snooze) | Back to the group at no cost |
/// | dropped | A retry, with a warning |
/// | dropped along with its consumer, or during a close | Back to the group at no cost |
/// | dropped in a panic | Goes out again with ever fewer others, and pays only if it panics alone |
///
/// **Dropping is never an ack**, because timeouts, aborts and load shedding all drop. For the same
/// reason `StreamExt::filter` turns what it skips into retries.
///
/// No verb blocks or fails: each hands the verdict to the consumer's task. If the lease has ended,
/// the verdict changes nothing, and is logged and counted in [`ConsumerStatus`](crate::ConsumerStatus). To be
/// told, use [`ack_confirmed`](Self::ack_confirmed). Close the log before the process exits, or
/// the events whose acks are not yet stored are delivered again.
#[must_use = "dropping a guard retries its event; settle it with ack, retry, reject or release"]
pub struct AckGuard {
    pub(super) mailbox: Arc<Mailbox>,
    partition: u32,
    ticket: Ticket,
    /// What `Drop`, the only exit, will post.
    outcome: Option<Outcome>,
    confirm: Option<Confirm>,
    pub(super) hook: Option<Arc<dyn OutcomeHook>>,
}

/// The verbs, for each type that has `settle` and `settle_confirmed`.
macro_rules! verbs {
    () => {
        /// Done: it is never delivered to this group again, once the consumer's next write lands.
        pub fn ack(self) {
            self.settle($crate::Verdict::Ack);
        }

        /// Acks, and returns once that is durable. The ack stands even if the future is dropped.
        ///
        /// # Errors
        /// [`LeaseLost`](crate::ErrorKind::LeaseLost) if the ack changed nothing, and
        /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) if the database gave no answer
        /// before the lease ran out.
        pub fn ack_confirmed(self) -> impl Future<Output = $crate::Result<()>> + Send {
            self.settle_confirmed($crate::Verdict::Ack)
        }

        /// Failed: spends an attempt and comes back after the group's backoff, or becomes a dead
        /// letter with this reason if that was the last attempt.
        pub fn retry(self, why: impl Display) {
            self.settle($crate::Verdict::Retry(format!("{why:#}")));
        }

        /// As [`retry`](Self::retry), but comes back after `delay`.
        pub fn retry_after(self, delay: Duration, why: impl Display) {
            self.settle($crate::Verdict::RetryAfter(delay, format!("{why:#}")));
        }

        /// Will never work: becomes a dead letter now.
        pub fn reject(self, why: impl Display) {
            self.settle($crate::Verdict::Reject(format!("{why:#}")));
        }

        /// Goes back to the group at once, at no cost.
        pub fn release(self) {
            self.settle($crate::Verdict::Release);
        }

        /// Goes back to the group after `delay`, at no cost.
        pub fn snooze(self, delay: Duration) {
            self.settle($crate::Verdict::Snooze(delay));
        }
    };
}
pub(crate) use verbs;

impl AckGuard {
    pub(super) fn new(mailbox: Arc<Mailbox>, partition: u32, ticket: Ticket) -> Self {
        Self { mailbox, partition, ticket, outcome: None, confirm: None, hook: None }
    }

    verbs!();

    /// Settles with a verdict that is only known at run time.
    pub fn settle(mut self, verdict: Verdict) {
        self.outcome = Some(verdict.into());
    }

    /// Settles, and returns once that is durable, as [`ack_confirmed`](Self::ack_confirmed) does.
    pub fn settle_confirmed(mut self, verdict: Verdict) -> impl Future<Output = Result<()>> + Send {
        let (sender, answer) = oneshot::channel();
        let deadline = self.mailbox.with(|state, _| state.outstanding(self.partition).deadline);
        self.confirm = Some(sender);
        self.settle(verdict);
        async move {
            let answer = timeout_at(deadline, answer).await;
            answer.ok().and_then(Result::ok).unwrap_or_else(|| Err(unconfirmed()))
        }
    }

    /// Whether the lease has ended, so that another consumer may have the event.
    pub fn is_lost(&self) -> bool {
        !self.mailbox.with(|state, now| state.holds(self.partition, self.ticket, now))
    }

    /// Completes when the lease ends: it could not be renewed in time, the longest hold is up, or
    /// an operator took the event back. Select on it to give up work that no longer counts.
    ///
    /// The future does not borrow the guard, and also completes once the guard is settled and the
    /// lease next comes up for renewal.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        let (mailbox, partition, ticket) = (self.mailbox.clone(), self.partition, self.ticket);
        async move {
            loop {
                let mut changed = pin!(mailbox.watchers.notified());
                changed.as_mut().enable();
                let deadline = mailbox.with(|state, now| {
                    state
                        .holds(partition, ticket, now)
                        .then(|| state.outstanding(partition).deadline)
                });
                let Some(deadline) = deadline else { return };
                _ = timeout_at(deadline, changed).await;
            }
        }
    }

    /// Promises that a verdict will come without the stream's help, so that a consumer that ends
    /// once it has caught up can wait for it.
    pub(crate) fn track(&self) {
        self.mailbox.with(|state, _| state.track(self.partition, self.ticket));
    }

    pub(crate) fn group(&self) -> &str {
        &self.mailbox.group
    }

    fn position(&self) -> Position {
        Position::new(self.partition, self.ticket.1)
    }
}

impl Drop for AckGuard {
    fn drop(&mut self) {
        let (given, confirm) = (self.outcome.take(), self.confirm.take());
        let too_late = self.mailbox.with(|state, now| {
            let forgotten = || Outcome::Retry(None, DROPPED.into());
            let (outcome, is_verdict) = match given {
                Some(outcome) => (outcome, true),
                None if std::thread::panicking() => (Outcome::Panic, true),
                None if matches!(state.phase, Phase::Closing(_)) => (Outcome::Release(0), true),
                None => (forgotten(), false),
            };
            let outcome = match &self.hook {
                Some(hook) => hook.review(self.position(), outcome),
                None => outcome,
            };
            if !is_verdict && outcome == forgotten() {
                state.guard_dropped(self.partition, self.ticket, now);
                return false;
            }
            let matters = is_verdict && outcome != Outcome::Release(0);
            !state.post(self.partition, self.ticket, outcome, confirm, now) && matters
        });
        if too_late {
            let (stream, group) = (&*self.mailbox.stream, &*self.mailbox.group);
            tracing::warn!(stream, group, position = %self.position(), "{}", lease_lost());
        }
    }
}

impl fmt::Debug for AckGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AckGuard")
            .field("stream", &self.mailbox.stream)
            .field("group", &self.mailbox.group)
            .field("position", &self.position())
            .finish_non_exhaustive()
    }
}
