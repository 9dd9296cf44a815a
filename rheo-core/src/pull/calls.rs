//! The calls that wait for a dispatcher.

use tokio::{
    sync::{mpsc::WeakUnboundedSender, oneshot},
    time::Instant,
};

use super::{Receipt, Received};
use crate::{
    Error, ErrorKind, Result, Settled,
    ledger::{Action, Outcome},
};

#[derive(Debug)]
pub(super) enum Call {
    Receive(Waiter),
    Settle(Request),
}

/// A receive that has no answer yet.
#[derive(Debug)]
pub(super) struct Waiter {
    pub(super) max: usize,
    pub(super) deadline: Instant,
    /// How many snapshots its dispatcher had asked for when it came. It is told that there is nothing
    /// only after a later one.
    pub(super) looks: u64,
    pub(super) answer: oneshot::Sender<Result<Handover>>,
}

/// A settle or an extend that has no answer yet.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) receipts: Vec<Receipt>,
    pub(super) action: Action,
    /// As for a waiter: a receipt is refused only after a later snapshot.
    pub(super) looks: u64,
    /// One for each receipt, as they become known.
    pub(super) answers: Vec<Option<Settled>>,
    /// A swap that carried part of it has an unknown outcome.
    pub(super) in_doubt: bool,
    answer: Option<oneshot::Sender<Result<Vec<Settled>>>>,
}

/// Events on their way to a receiver. If that has gone, dropping this releases them.
#[derive(Debug)]
pub(super) struct Handover {
    pub(super) events: Vec<Received>,
    pub(super) dispatcher: WeakUnboundedSender<Call>,
}

impl Request {
    pub(super) fn new(
        receipts: Vec<Receipt>,
        action: Action,
        answer: Option<oneshot::Sender<Result<Vec<Settled>>>>,
    ) -> Self {
        let answers = vec![None; receipts.len()];
        Self { receipts, action, looks: 0, answers, in_doubt: false, answer }
    }

    /// Hands back events that no receiver has seen.
    pub(super) fn release(events: &[Received]) -> Self {
        let receipts = events.iter().map(Received::receipt).collect();
        Self::new(receipts, Action::End(Outcome::Release(0)), None)
    }

    /// About what it could add to the ledgers' dying events.
    pub(super) fn reason_bytes(&self) -> usize {
        let Action::End(outcome) = &self.action else { return 0 };
        outcome.reason().map_or(0, |reason| reason.len())
    }

    /// Sends the answers if all are known, and says whether they were.
    pub(super) fn finish(&mut self) -> bool {
        let Some(answers) = self.answers.iter().copied().collect() else { return false };
        drop(self.answer.take().map(|answer| answer.send(Ok(answers))));
        true
    }

    pub(super) fn fail(self, error: &Error) {
        let error = match self.in_doubt || self.answers.contains(&Some(Settled::Applied)) {
            true => {
                let message = format!("{error} (some of the receipts may have been applied)");
                error.reworded(ErrorKind::OutcomeUnknown, message)
            }
            false => error.clone().of_a_read(),
        };
        drop(self.answer.map(|answer| answer.send(Err(error))));
    }
}

impl Handover {
    pub(super) fn accept(mut self) -> Vec<Received> {
        std::mem::take(&mut self.events)
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        // With no dispatcher to tell, the leases run out.
        if let Some(dispatcher) = self.dispatcher.upgrade().filter(|_| !self.events.is_empty()) {
            drop(dispatcher.send(Call::Settle(Request::release(&self.events))));
        }
    }
}
