//! What becomes of a guard that is dropped with no verdict.
//!
//! If its consumer goes on, the handler gave up, and that is a retry. If its consumer goes too, the
//! program is shutting down, and that costs no attempt. The guard may be dropped before the consumer
//! or after it, so the answer waits a moment for whichever shows first.

use std::{mem, time::Duration};

use tokio::time::Instant;

use super::LeaseState;
use crate::{
    Position,
    consumer::outstanding::Ticket,
    ledger::{Interruption, KeyHash, Outcome},
};

/// The reason that a dropped guard gives. It ends up in dead letters, where the hint is needed.
pub(crate) const DROPPED: &str = "dropped without ack (to skip events, use filter_or_ack)";

/// A guard and a consumer that go within this of each other have gone together.
const TOGETHER: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct Drops {
    /// Guards that have been dropped and have no outcome yet, in that order. They still count as out.
    undecided: Vec<Undecided>,
    /// When the consumer was dropped before its stream had ended.
    consumer_at: Option<Instant>,
}

#[derive(Debug)]
struct Undecided {
    partition: u32,
    ticket: Ticket,
    key: Option<KeyHash>,
    at: Instant,
}

impl LeaseState {
    /// Takes note of a guard that was dropped with no verdict.
    pub(crate) fn guard_dropped(&mut self, partition: u32, ticket: Ticket, now: Instant) {
        if self.drops.consumer_at.is_some_and(|at| now < at + TOGETHER) {
            self.post(partition, ticket, Outcome::Interrupt(Interruption::WithOthers), None, now);
        } else if self.holds(partition, ticket, now) {
            let key = self.outstanding(partition).out[&ticket].key;
            self.wakes.session |= self.drops.undecided.is_empty();
            self.drops.undecided.push(Undecided { partition, ticket, key, at: now });
            if self.confirms_at_once {
                self.retry_dropped(now);
            }
        } else {
            self.void += 1;
        }
    }

    /// Takes note that the consumer was dropped before its stream had ended.
    pub(crate) fn consumer_dropped(&mut self, now: Instant) {
        self.drops.consumer_at = Some(now);
        self.interrupt_dropped(now);
    }

    /// The consumer goes on, so the guards that have been dropped are retries.
    pub(crate) fn retry_dropped(&mut self, now: Instant) {
        for Undecided { partition, ticket, .. } in mem::take(&mut self.drops.undecided) {
            if self.post(partition, ticket, Outcome::Retry(None, DROPPED.into()), None, now) {
                self.wakes.dropped.push(Position::new(partition, ticket.1));
            }
        }
    }

    /// The same, if one of them has the key of `ticket`, whose verdict must not overtake it.
    pub(crate) fn retry_dropped_before(&mut self, partition: u32, ticket: Ticket, now: Instant) {
        if !self.drops.undecided.is_empty()
            && let Some(key) = self.outstanding(partition).out.get(&ticket).and_then(|out| out.key)
            && self
                .drops
                .undecided
                .iter()
                .any(|it| (it.partition, it.key) == (partition, Some(key)))
        {
            self.retry_dropped(now);
        }
    }

    /// The same, once the first has waited long enough. Says when that will be.
    pub(crate) fn retry_dropped_when_due(&mut self, now: Instant) -> Option<Instant> {
        let due = self.drops.undecided.first()?.at + TOGETHER;
        if due <= now {
            self.retry_dropped(now);
        }
        (due > now).then_some(due)
    }

    /// Counts as too late the dropped guards whose leases have ended meanwhile.
    pub(super) fn void_dropped(&mut self) {
        let ended = |it: &mut Undecided| {
            !self.partitions[it.partition as usize].out.contains_key(&it.ticket)
        };
        self.void += self.drops.undecided.extract_if(.., ended).count() as u64;
    }

    /// The consumer is going, so the guards that have been dropped went with it.
    pub(crate) fn interrupt_dropped(&mut self, now: Instant) {
        let undecided = mem::take(&mut self.drops.undecided);
        let how = if undecided.len() == 1 { Interruption::First } else { Interruption::WithOthers };
        for Undecided { partition, ticket, .. } in undecided {
            self.post(partition, ticket, Outcome::Interrupt(how), None, now);
        }
    }
}
