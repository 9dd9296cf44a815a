//! What Rheo's own combinators and drivers need from a consumer that they know only as a stream.

use std::{cell::Cell, pin::pin, sync::Arc};

use super::{AckGuard, Control, mailbox::Mailbox};
use crate::{Error, Position, catalog::Settings, ledger::Outcome, sync::lock};

tokio::task_local! {
    static FAULT: Cell<Option<Error>>;
}

/// Runs `poll`, and returns the fault of any consumer that ended with one inside it.
///
/// A fault cannot be an item, and a consumer may fail before its first delivery. This way it reaches
/// a driver through whatever combinators stand between, even a merge that would go on without it.
pub(crate) fn noting_faults<T>(poll: impl FnOnce() -> T) -> (T, Option<Error>) {
    FAULT.sync_scope(Cell::new(None), || (poll(), FAULT.with(Cell::take)))
}

pub(super) fn note_fault(fault: Option<Error>) {
    if fault.is_some() {
        // No driver may be listening.
        _ = FAULT.try_with(|noted| noted.set(fault));
    }
}

/// Sees a guard's outcome before it is posted, and may change it. It runs under the consumer's lock.
pub(crate) trait OutcomeHook: Send + Sync {
    fn review(&self, position: Position, outcome: Outcome) -> Outcome;
}

/// Stands for a consumer's deliveries in a batch that is still filling. While it lives, the consumer
/// does not end for having caught up; it says that it has [stalled](Self::has_stalled) instead.
pub(crate) struct Linger(Arc<Mailbox>);

impl Linger {
    pub(crate) fn on(guard: &AckGuard) -> Self {
        guard.mailbox.with(|state, _| state.lingering += 1);
        Self(guard.mailbox.clone())
    }

    pub(crate) fn covers(&self, guard: &AckGuard) -> bool {
        Arc::ptr_eq(&self.0, &guard.mailbox)
    }

    /// Whether waiting for more is pointless. The stream's task is woken when it becomes so.
    pub(crate) fn has_stalled(&self) -> bool {
        self.0.with(|state, _| state.stalled)
    }
}

impl Drop for Linger {
    fn drop(&mut self) {
        self.0.with(|state, _| {
            (state.lingering, state.stalled) = (state.lingering - 1, false);
            // The batch is being yielded, so the stream has stopped waiting. It must not end before
            // it is polled again, by when the batch may have been retried or tracked.
            state.waiting = None;
        });
    }
}

impl AckGuard {
    pub(crate) fn control(&self) -> Control {
        Control::new(self.mailbox.clone())
    }
}

impl Control {
    /// The group's settings. They are no older than those that any delivery was claimed under.
    pub(crate) fn settings(&self) -> Option<Arc<Settings>> {
        lock(&self.0.settings).clone()
    }

    /// How many deliveries have been yielded and have no durable verdict yet, or a few more.
    pub(crate) fn unconfirmed(&self) -> usize {
        self.0.with(|state, _| {
            state
                .partitions
                .iter()
                .map(|outstanding| outstanding.out.len() + outstanding.posted.len())
                .sum()
        })
    }

    /// Completes once the stream has nothing more to yield, for an adapter that is not polling it.
    pub(crate) async fn ending(&self) {
        loop {
            let mut changed = pin!(self.0.watchers.notified());
            changed.as_mut().enable();
            if !self.0.with(|state, _| state.is_open()) {
                return;
            }
            changed.await;
        }
    }
}
