//! What an operator can do to a ledger from outside a consumer.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    AT_ONCE, Anchor, KeyHash, Ledger, Outcome, PagedKeys, Parked, Sequences, Stage, Standing, Turn,
    caps,
};
use crate::{
    Order, Record,
    model::{ids::HolderId, time::Micros},
    store::{DeadRow, DeathId},
};

/// An event that has never been handed out, as far as a ledger needs to know it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InLine {
    key: Option<KeyHash>,
    alone: Parked,
}

/// Why a dead letter cannot be redriven.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    NoRoom,
    /// Its event is on its way in any case, as after a seek.
    AlreadyDue,
}

impl InLine {
    pub(crate) fn new(record: &Record, order: Order) -> Self {
        Self { key: KeyHash::of(record, order), alone: Parked::of(record) }
    }
}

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

    /// Sends a leased or waiting event to the dead letters, and says whether it was one. One that
    /// is in a page must have been promoted first.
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
        if turn.settings.block_on_dead {
            self.pull_back_behind(&one);
        }
        self.imported = false;
        true
    }

    /// The first sequence that [`open_through`](Self::open_through) needs to be told of, to reach
    /// an event that has never been handed out. `None` if it has been. Its key must not be in a page.
    pub(crate) fn line_to(&self, sequence: u64, key: Option<KeyHash>) -> Option<u64> {
        let first = key.and_then(|key| self.parked.get(&key)).map_or(self.cursor, |it| it.first);
        (first <= sequence && self.unpaged().standing(sequence).is_none()).then_some(first)
    }

    /// Opens an event that is parked or past the cursor, as if it had been claimed and handed back.
    /// A ledger can tell it from its neighbours only if all that stands before it in line is opened
    /// too. Says whether there was room; if not, the ledger must be thrown away.
    ///
    /// `line` has each event that passes the group's filter, from [`line_to`](Self::line_to) or
    /// earlier. It ends with the event wanted, which `anchor` is of.
    pub(crate) fn open_through(
        &mut self,
        line: &[InLine],
        anchor: Anchor,
        paged: PagedKeys<'_>,
    ) -> bool {
        let Some(&InLine { key: own, alone: Parked { last, .. } }) = line.last() else {
            return false;
        };
        let mut opened = Vec::new();
        for &InLine { key, alone } in line {
            let (sequence, fresh) = (alone.first, alone.first >= self.cursor);
            let parked = key.and_then(|key| self.parked.get_mut(&key));
            let blocked =
                parked.is_some() || key != own && key.is_some_and(|key| paged.first(key).is_some());
            match (key, parked) {
                (_, Some(parked)) if key == own && sequence >= parked.first => {
                    parked.count = parked.count.saturating_sub(u64::from(!fresh));
                    opened.push((sequence, key));
                }
                (Some(key), _) if fresh && blocked => self.park(key, alone),
                _ if fresh => opened.push((sequence, key)),
                _ => {}
            }
        }
        if let Some(own) = own {
            self.move_parked(own, last + 1);
        }
        if last >= self.cursor {
            (self.cursor, self.anchor) = (last + 1, Some(anchor));
        }
        // Only in a damaged ledger is a parked event also open. It must not be opened twice.
        let open = self.all_open();
        opened.retain(|&(sequence, _)| !open.contains(sequence));
        let fits = self.count(|_| true) + opened.len() as u64 <= self.open_cap();
        let sequences = opened.iter().map(|&(sequence, _)| sequence).collect();
        self.put(Standing::fresh(Stage::Waiting { until: AT_ONCE }), &sequences);
        if self.order == Order::PerKey {
            self.keys.extend(opened.iter().filter_map(|&(sequence, key)| Some((sequence, key?))));
            self.keys.sort();
            self.keys.dedup_by_key(|&mut (sequence, _)| sequence);
        }
        fits
    }

    /// Opens a dead letter's event again with no attempts spent. The caller has seen that the pages
    /// do not have that event, and that the dead letter has not been redriven or discarded.
    ///
    /// Read `revisions` before listing the dead letters. If it is the same in the ledger that is
    /// swapped, nobody redrove and settled one in between.
    pub(crate) fn redrive(&mut self, dead: &DeadRow) -> Result<(), Refusal> {
        let (sequence, key) = (dead.record.sequence(), self.key_of(&dead.record));
        let was_open = self.note_listed(sequence, dead.death);
        let parked = key.and_then(|key| self.parked.get(&key));
        if sequence >= self.cursor
            || self.unpaged().standing(sequence).is_some()
            || parked.is_some_and(|parked| parked.first <= sequence)
        {
            return Err(Refusal::AlreadyDue);
        }
        let keyed = self.order == Order::PerKey;
        let has_no_room = || {
            self.count(|_| true) >= self.open_cap()
                || self.pages_are_full()
                || keyed && self.revised_dead_letters() >= caps().keyed_redriven
        };
        if !was_open && has_no_room() {
            return Err(Refusal::NoRoom);
        }
        self.put(
            Standing::fresh(Stage::Waiting { until: AT_ONCE }),
            &Sequences::range(sequence..=sequence),
        );
        self.redriven.insert(sequence, dead.death);
        self.note_revision();
        if let Some(key) = key.filter(|_| keyed) {
            self.keys.insert(self.keys.partition_point(|&(at, _)| at < sequence), (sequence, key));
        }
        Ok(())
    }

    /// Marks for removal a dead letter that has not been redriven or discarded. Going through the
    /// ledger keeps a discard from removing the copy that a redrive depends on.
    pub(crate) fn discard(&mut self, sequence: u64, death: DeathId) {
        self.note_listed(sequence, death);
        self.spent.insert((sequence, death));
        self.note_revision();
    }

    pub(super) fn note_revision(&mut self) {
        (self.revisions, self.imported) = (self.revisions.wrapping_add(1), false);
    }

    /// A dead letter that is listed has been copied, whether or not its consumer lived to say so.
    /// It is about to be redriven or discarded, so it stops blocking its key. Says whether it did.
    fn note_listed(&mut self, sequence: u64, death: DeathId) -> bool {
        if self.dying().any(|(_, sequences)| sequences.contains(sequence)) {
            self.copied(&BTreeMap::from([(death, Sequences::range(sequence..=sequence))]), true);
        }
        self.unblock(sequence)
    }
}
