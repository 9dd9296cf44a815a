//! Moves waiting events from the ledger to a page.
//!
//! A page costs a write of its own, so a few waiting events are cheaper to carry. The ledger counts
//! the bytes that swaps have spent on carrying them, and spills once that equals the cost of a page.
//! Either way it never pays much more than twice the least that it could have.

use std::collections::{BTreeMap, BTreeSet};

use super::{Bundle, PagedKeys, Slot, page::Waiting};
use crate::{
    Order,
    ledger::{AT_ONCE, KeyHash, Ledger, Sequences, Stage, Turn, caps},
    model::time::Micros,
};

/// About what each part of a ledger takes when it is stored.
const ENTRY_BYTES: u64 = 14;
const RANGE_BYTES: u64 = 3;
const MARK_BYTES: u64 = 10;
const PARKED_BYTES: u64 = 24;
/// The same for a page in the root, and for what the ledger says of its pages.
const LISTING_BYTES: u64 = 48;
const SUMMARY_BYTES: u64 = 48;

/// Which events may be spilled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spill {
    /// Those that cannot go out yet. A consumer takes the others.
    NotDue,
    /// Those that are due too, for an operator who makes them faster than consumers take them.
    All,
}

/// Events that are chosen for a page.
#[derive(Debug, Default)]
pub(super) struct Selection {
    sequences: Sequences,
    /// Under per-key order, the keys that go whole, with their slots.
    keys: BTreeMap<KeyHash, Slot>,
    /// What they take in the ledger.
    bytes: u64,
}

impl Selection {
    fn is_heavy(&self) -> bool {
        self.bytes >= caps().hot_bytes || self.sequences.len() >= caps().hot_events
    }
}

impl Ledger {
    /// What this swap should spill, if anything. It counts the swap's cost if not.
    pub(super) fn choose_spill(
        &mut self,
        turn: &Turn<'_>,
        keys: PagedKeys<'_>,
        spill: Spill,
    ) -> Option<Selection> {
        let (caps, now) = (caps(), turn.now.earliest);
        let all = self.select(keys, if spill == Spill::All { Micros::MIN } else { now });
        if all.is_heavy() {
            return Some(all);
        }
        let far =
            if all.bytes == 0 { all } else { self.select(keys, now.saturating_add(caps.soon)) };
        let (gain, pages) = match &self.paging.paged {
            Some(paged) => (far.bytes, u64::from(paged.pages)),
            None => (far.bytes.saturating_sub(SUMMARY_BYTES), 0),
        };
        self.paging.carried = if gain == 0 { 0 } else { self.paging.carried.saturating_add(gain) };
        (self.paging.carried >= caps.page_cost + pages * LISTING_BYTES).then_some(far)
    }

    /// Whether so much is waiting, due or not, that it would all go to a page at once.
    pub(crate) fn is_heavy(&self) -> bool {
        self.select(PagedKeys::NONE, Micros::MIN).is_heavy()
    }

    /// What cannot go out until after `horizon`.
    fn select(&self, paged: PagedKeys<'_>, horizon: Micros) -> Selection {
        let mut chosen = Selection::default();
        // Under strict order nothing else goes out meanwhile, so there is nothing to gain.
        if self.order == Order::Strict {
            return chosen;
        }
        if self.order == Order::PerKey {
            chosen.keys = self.blocked_keys(paged, horizon);
            let parked = chosen.keys.keys().filter(|key| self.parked.contains_key(key));
            chosen.bytes = parked.count() as u64 * PARKED_BYTES;
        }
        let mut reasons = BTreeSet::new();
        for (standing, sequences) in &self.open {
            let Stage::Waiting { until } = standing.stage else { continue };
            let goes = |&sequence: &u64| match self.key_at(sequence) {
                Some(key) => chosen.keys.contains_key(&key),
                None => until > horizon,
            };
            let going: Sequences = match self.order {
                Order::PerKey => sequences.iter().filter(goes).collect(),
                _ if until > horizon => sequences.clone(),
                _ => continue,
            };
            if going.is_empty() {
                continue;
            }
            let reason = standing.failure.as_ref().filter(|reason| reasons.insert(*reason));
            let redriven = going.ranges().map(|range| self.redriven.range(range).count() as u64);
            let hashes = if self.order == Order::PerKey { going.len() } else { 0 };
            chosen.bytes += ENTRY_BYTES
                + reason.map_or(0, |reason| reason.len() as u64)
                + going.ranges().count() as u64 * RANGE_BYTES
                + (redriven.sum::<u64>() + hashes) * MARK_BYTES;
            chosen.sequences.add(&going);
        }
        chosen
    }

    /// The keys in the ledger that can do nothing until after `horizon`, each with its slot.
    fn blocked_keys(&self, paged: PagedKeys<'_>, horizon: Micros) -> BTreeMap<KeyHash, Slot> {
        let mut firsts: BTreeMap<KeyHash, Slot> = BTreeMap::new();
        for (standing, sequences) in &self.open {
            let Stage::Waiting { until } = standing.stage else { continue };
            for (sequence, key) in sequences.iter().filter_map(|at| Some((at, self.key_at(at)?))) {
                let slot = Slot { due: until, sequence };
                let first = firsts.entry(key).or_insert(slot);
                *first = if sequence < first.sequence { slot } else { *first };
            }
        }
        for (&key, parked) in &self.parked {
            // On its own, a parked range is ready at once, and only an operator spills that.
            if horizon < AT_ONCE || paged.first(key).is_some() {
                firsts.entry(key).or_insert(Slot { due: AT_ONCE, sequence: parked.first });
            }
        }
        if firsts.is_empty() {
            return firsts;
        }
        let leases = self.open.iter().take_while(|(standing, _)| standing.holder().is_some());
        let leased = leases.flat_map(|(_, sequences)| sequences.iter());
        let leased = leased.filter_map(|at| self.key_at(at)).filter(|key| firsts.contains_key(key));
        let leased: BTreeSet<_> = leased.collect();
        firsts.retain(|&key, own| match paged.first(key) {
            Some(earlier) if earlier.sequence <= own.sequence => {
                *own = earlier;
                true
            }
            _ => own.due > horizon && !leased.contains(&key),
        });
        firsts
    }

    /// Takes the chosen events out of the ledger.
    pub(super) fn take_bundles(&mut self, chosen: Selection) -> Vec<Bundle> {
        let mut bundles = Vec::new();
        for (standing, sequences) in self.take(|_| true, Some(&chosen.sequences)) {
            let Stage::Waiting { until } = standing.stage else { continue };
            for sequence in sequences.iter() {
                // Only a damaged ledger has keys under another order, and none of those is chosen.
                let key = self.key_at(sequence).filter(|key| chosen.keys.contains_key(key));
                let slot = key.map_or(Slot { due: until, sequence }, |key| chosen.keys[&key]);
                let waiting = vec![Waiting {
                    sequence,
                    until,
                    attempts: standing.attempts,
                    expiries: standing.expiries,
                    interruptions: standing.interruptions,
                    failure: standing.failure.clone(),
                    redriven: self.redriven.remove(&sequence),
                }];
                bundles.push(Bundle { slot, key, waiting, parked: None });
            }
        }
        for (key, slot) in chosen.keys {
            if let parked @ Some(_) = self.parked.remove(&key) {
                bundles.push(Bundle { slot, key: Some(key), waiting: Vec::new(), parked });
            }
        }
        // In order, so that a key's bundles join without being sorted again and again.
        bundles.sort_by_key(|bundle| bundle.waiting.first().map_or(u64::MAX, |it| it.sequence));
        self.forget_settled();
        self.paging.carried = 0;
        bundles
    }
}
