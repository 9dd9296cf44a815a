//! What an operator can do to a ledger from outside a consumer.

use std::sync::Arc;

use super::{AT_ONCE, Ledger, Outcome, Sequences, Standing, State, Turn};
use crate::{
    Order,
    model::{ids::HolderId, time::Micros},
    store::{DeadRow, DeathId},
};

impl Ledger {
    /// Takes back, at no cost, the leases that `chosen` picks by their holder and their start.
    /// Returns how many events they held.
    pub(crate) fn reclaim(
        &mut self,
        turn: &Turn<'_>,
        chosen: impl Fn(HolderId, Micros) -> bool,
    ) -> u64 {
        let picks = |standing: &Standing| match standing.state {
            State::Leased { holder, since, .. } => chosen(holder, since),
            _ => false,
        };
        let taken = self.take(picks, None);
        self.end_all(turn, taken, &Outcome::Release(0))
    }

    /// Sends a leased or waiting event to the dead letters, and says whether it was one.
    pub(crate) fn reject(&mut self, turn: &Turn<'_>, sequence: u64, reason: Arc<str>) -> bool {
        let alive = |standing: &Standing| !matches!(standing.state, State::Dying { .. });
        let taken = self.take(alive, Some(&Sequences::range(sequence..=sequence)));
        self.end_all(turn, taken, &Outcome::Reject(reason)) > 0
    }

    /// Whether a stored dead letter still is one: it has not been redriven or discarded.
    pub(crate) fn is_dead(&self, sequence: u64, death: DeathId) -> bool {
        self.redriven.get(&sequence) != Some(&death) && !self.spent.contains(&(sequence, death))
    }

    /// Opens a dead letter's event again with no attempts spent, and says whether it could. It
    /// cannot while the ledger is full, or while the event is on its way in any case, as after a
    /// seek.
    ///
    /// Load the ledger before listing the dead letters. The swap then proves that nobody redrove
    /// and settled one in between.
    pub(crate) fn redrive(&mut self, dead: &DeadRow) -> bool {
        let (sequence, key) = (dead.record.sequence(), self.key_of(&dead.record));
        let one = Sequences::range(sequence..=sequence);
        // It is listed, so it has been buried, whether or not its consumer lived to say so.
        if self.standing(sequence).is_some() {
            self.buried(dead.death, &one);
        }
        let parked = key.and_then(|key| self.parked.get(&key));
        let coming = sequence >= self.cursor
            || self.standing(sequence).is_some()
            || parked.is_some_and(|parked| parked.first <= sequence);
        if coming || self.room() == 0 || !self.is_dead(sequence, dead.death) {
            return false;
        }
        self.put(Standing::fresh(State::Waiting { until: AT_ONCE }), &one);
        self.redriven.insert(sequence, dead.death);
        if let Some(key) = key.filter(|_| self.order == Order::PerKey) {
            self.keys.insert(self.keys.partition_point(|&(at, _)| at < sequence), (sequence, key));
        }
        true
    }

    /// Marks a dead letter for removal, and says whether it still was one. Going through the ledger
    /// keeps a discard from removing the copy that a redrive depends on.
    pub(crate) fn discard(&mut self, sequence: u64, death: DeathId) -> bool {
        let dead = self.is_dead(sequence, death);
        if dead {
            if self.standing(sequence).is_some() {
                self.buried(death, &Sequences::range(sequence..=sequence));
            }
            self.spent.push((sequence, death));
        }
        dead
    }
}
