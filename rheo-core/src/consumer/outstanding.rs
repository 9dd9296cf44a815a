//! One partition's events that are out with handlers, and the verdicts that have come back.

use std::collections::{BTreeMap, BTreeSet};

use tokio::{sync::oneshot, time::Instant};

use crate::{
    Record, Result,
    ledger::{Intents, KeyHash, Outcome, Token},
};

/// About what an event with a reason of its own takes in a ledger, beside that reason.
const REASON_OVERHEAD: usize = 32;

/// Names one delivery within its partition.
pub(super) type Ticket = (Token, u64);

/// Tells a guard's owner how its verdict fared.
pub(super) type Confirm = oneshot::Sender<Result<()>>;

/// The [`LeaseState`](super::lease_state::LeaseState) has one for each partition, and is the only
/// writer. That partition's claimer reads it to build a swap.
#[derive(Debug)]
pub(super) struct Outstanding {
    /// When every lease in this partition ends, by the local clock. It counts from before the swap
    /// that renewed them was sent, so it comes before the ledger's deadline.
    pub(super) deadline: Instant,
    pub(super) out: BTreeMap<Ticket, Out>,
    /// Verdicts in the order of posting. They stay until a swap that carries them is applied.
    pub(super) posted: Vec<Posted>,
    /// How many of the first of those must not wait for others to share their swap.
    pub(super) urgent: usize,
    /// How many of the first of those it takes to include all that are not acks.
    pub(super) handed_back: usize,
    /// The records of retries that have been posted, for the claimer to take.
    pub(super) retried: Vec<Record>,
}

#[derive(Debug)]
pub(super) struct Out {
    pub(super) key: Option<KeyHash>,
    pub(super) since: Instant,
    /// Kept for a retry, if it is small. The handler may have let go of its own copy.
    pub(super) record: Option<Record>,
    /// One of Rheo's own drivers holds the guard, so the verdict is sure to come.
    pub(super) tracked: bool,
}

#[derive(Debug)]
pub(super) struct Posted {
    pub(super) ticket: Ticket,
    pub(super) key: Option<KeyHash>,
    pub(super) outcome: Outcome,
    pub(super) at: Instant,
    pub(super) confirm: Option<Confirm>,
}

impl Outstanding {
    pub(super) fn new(deadline: Instant) -> Self {
        let (out, posted, retried) = Default::default();
        Self { deadline, out, posted, urgent: 0, handed_back: 0, retried }
    }

    /// How many of the first verdicts have different reasons of about `bytes` in all.
    pub(super) fn verdicts_within(&self, bytes: usize) -> usize {
        let (mut reasons, mut used) = (BTreeSet::new(), 0);
        let over = self.posted[..self.handed_back].iter().position(|posted| {
            let new = posted.outcome.reason().filter(|reason| reasons.insert(*reason));
            let full = new.is_some() && used >= bytes;
            used += new.map_or(0, |reason| reason.len() + REASON_OVERHEAD);
            full
        });
        over.unwrap_or(self.posted.len())
    }

    /// The first `count` verdicts as sets.
    pub(super) fn intents(&self, count: usize) -> Intents {
        let mut sequences: BTreeMap<_, Vec<u64>> = BTreeMap::new();
        let alike = |a: &Posted, b: &Posted| a.ticket.0 == b.ticket.0 && a.outcome == b.outcome;
        for run in self.posted[..count].chunk_by(alike) {
            let set = sequences.entry((run[0].ticket.0, run[0].outcome.clone())).or_default();
            set.extend(run.iter().map(|posted| posted.ticket.1));
        }
        // Verdicts come in any order, and a set is far quicker to build in ascending order.
        sequences.values_mut().for_each(|set| set.sort_unstable());
        sequences.into_iter().map(|(intent, set)| (intent, set.into_iter().collect())).collect()
    }
}
