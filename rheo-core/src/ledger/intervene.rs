//! What an operator can do to a ledger from outside a consumer.

use std::sync::Arc;

use super::{AT_ONCE, Anchor, KeyHash, Ledger, Outcome, Sequences, Stage, Standing, Turn};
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
        let picks = |standing: &Standing| match standing.stage {
            Stage::Leased { holder, since, .. } => chosen(holder, since),
            _ => false,
        };
        let taken = self.take(picks, None);
        self.end_all(turn, taken, &Outcome::Release(0))
    }

    /// Sends a leased or waiting event to the dead letters, and says whether it was one.
    pub(crate) fn reject(&mut self, turn: &Turn<'_>, sequence: u64, reason: Arc<str>) -> bool {
        let alive = |standing: &Standing| !matches!(standing.stage, Stage::Dying { .. });
        let Some((standing, one)) =
            self.take(alive, Some(&Sequences::range(sequence..=sequence))).pop()
        else {
            return false;
        };
        // An attempt counts only if one was under way.
        let attempts = standing.attempts.saturating_add(standing.holder().is_some().into());
        self.put(Standing { attempts, failure: Some(reason), ..standing }.dying(turn), &one);
        true
    }

    /// The first sequence that [`open_through`](Self::open_through) needs to be told of, to reach
    /// an event that has never been handed out. `None` if it has been.
    pub(crate) fn line_to(&self, sequence: u64, key: Option<KeyHash>) -> Option<u64> {
        let first = key.and_then(|key| self.parked.get(&key)).map_or(self.cursor, |it| it.first);
        (first <= sequence && self.standing(sequence).is_none()).then_some(first)
    }

    /// Opens an event that is parked or past the cursor, as if it had been claimed and handed back.
    /// A ledger can tell it from its neighbours only if all that stands before it in line is opened
    /// too. Says whether there was room; if not, the ledger must be thrown away.
    ///
    /// `line` has each event that passes the group's filter, with its key, from
    /// [`line_to`](Self::line_to) or earlier. It ends with the event wanted, which `anchor` is of.
    pub(crate) fn open_through(&mut self, line: &[(u64, Option<KeyHash>)], anchor: Anchor) -> bool {
        let Some(&(last, own)) = line.last() else { return false };
        let mut opened = Vec::new();
        for &(sequence, key) in line {
            let fresh = sequence >= self.cursor;
            match key.and_then(|key| self.parked.get_mut(&key)) {
                Some(parked) if key == own && sequence >= parked.first => {
                    parked.count = parked.count.saturating_sub(u64::from(!fresh));
                    opened.push((sequence, key));
                }
                Some(parked) if fresh => {
                    (parked.last, parked.count) = (sequence, parked.count.saturating_add(1));
                }
                None if fresh => opened.push((sequence, key)),
                _ => {}
            }
        }
        if let Some(own) = own {
            self.move_parked(own, last + 1);
        }
        if last >= self.cursor {
            (self.cursor, self.anchor) = (last + 1, Some(anchor));
        }
        let fits = opened.len() <= self.room();
        let sequences = opened.iter().map(|&(sequence, _)| sequence).collect();
        self.put(Standing::fresh(Stage::Waiting { until: AT_ONCE }), &sequences);
        if self.order == Order::PerKey {
            self.keys.extend(opened.iter().filter_map(|&(sequence, key)| Some((sequence, key?))));
            self.keys.sort();
        }
        fits
    }

    /// Whether a stored dead letter still is one: it has not been redriven or discarded.
    pub(crate) fn is_dead(&self, sequence: u64, death: DeathId) -> bool {
        self.redriven.get(&sequence) != Some(&death) && !self.spent.contains(&(sequence, death))
    }

    /// Opens a dead letter's event again with no attempts spent, and says whether it could. It
    /// cannot while the ledger is full, or while the event is on its way in any case, as after a
    /// seek.
    ///
    /// Read `revisions` before listing the dead letters. If it is the same in the ledger that is
    /// swapped, nobody redrove and settled one in between.
    pub(crate) fn redrive(&mut self, dead: &DeadRow) -> bool {
        let (sequence, key) = (dead.record.sequence(), self.key_of(&dead.record));
        let one = Sequences::range(sequence..=sequence);
        // It is listed, so it has been buried, whether or not its consumer lived to say so.
        if self.standing(sequence).is_some() {
            self.copied(dead.death, &one);
        }
        let parked = key.and_then(|key| self.parked.get(&key));
        let coming = sequence >= self.cursor
            || self.standing(sequence).is_some()
            || parked.is_some_and(|parked| parked.first <= sequence);
        if coming || self.room() == 0 || !self.is_dead(sequence, dead.death) {
            return false;
        }
        self.put(Standing::fresh(Stage::Waiting { until: AT_ONCE }), &one);
        self.redriven.insert(sequence, dead.death);
        self.revisions = self.revisions.wrapping_add(1);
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
                self.copied(death, &Sequences::range(sequence..=sequence));
            }
            self.spent.insert((sequence, death));
            self.revisions = self.revisions.wrapping_add(1);
        }
        dead
    }
}
