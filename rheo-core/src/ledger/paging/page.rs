//! What a page holds, and what is known of it without reading it.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    ledger::{KeyHash, NEVER, Parked, Stage, Standing},
    model::time::Micros,
    store::{DeathId, PageKey},
};

/// A page keeps the summary of what is left from each of its bundles at this stride.
const SUMMARY_STRIDE: usize = 128;

/// A place in the order in which things leave the pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub(super) due: Micros,
    /// The event that is due then.
    pub(super) sequence: u64,
}

/// What leaves the pages together: one waiting event, or under per-key order, all that one key has.
///
/// A key's later events are added as further bundles with the same slot. So nothing in a page is
/// ever changed or overridden, and pages can be merged in any order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bundle {
    pub(crate) slot: Slot,
    pub(crate) key: Option<KeyHash>,
    /// By ascending sequence, and all before those that are parked.
    pub(crate) waiting: Vec<Waiting>,
    pub(crate) parked: Option<Parked>,
}

/// An open event in a page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Waiting {
    pub(crate) sequence: u64,
    pub(crate) until: Micros,
    pub(crate) attempts: u32,
    pub(crate) expiries: u8,
    pub(crate) interruptions: u8,
    pub(crate) failure: Option<Arc<str>>,
    pub(crate) redriven: Option<DeathId>,
}

/// Counts and bounds of some bundles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    /// Waiting events, and how many of those are behind an earlier one of their key.
    pub(crate) waiting: u64,
    pub(crate) behind: u64,
    pub(crate) parked: u64,
    pub(crate) redriven: u64,
    /// Waiting events that are dead letters, and block their keys.
    pub(crate) blocking: u64,
    /// Bundles that block a key.
    pub(crate) keys: u64,
    /// The lowest and the highest sequence, and the lowest that has no dead letter.
    pub(crate) lowest: Option<u64>,
    pub(crate) highest: u64,
    pub(crate) lowest_unsettled: Option<u64>,
}

/// An immutable run of bundles, by slot and key.
#[derive(Debug)]
pub(crate) struct Page {
    bundles: Vec<Bundle>,
    suffixes: Vec<Summary>,
}

/// A page as the root lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PageEntry {
    pub(crate) key: PageKey,
    /// How many merges of full pages lie behind it.
    pub(super) level: u8,
    /// Bundles before `first` had left it when the root was written. The rest are summed up here.
    pub(super) first: Slot,
    pub(super) last: Slot,
    pub(super) size: usize,
    pub(crate) summary: Summary,
}

impl Waiting {
    pub(crate) fn is_blocking(&self) -> bool {
        self.until == NEVER
    }

    /// Whether a dead letter has a copy of it, so that a trim need not wait for it.
    pub(crate) fn has_copy(&self) -> bool {
        self.redriven.is_some() || self.is_blocking()
    }

    pub(crate) fn standing(&self) -> Standing {
        let Self { until, attempts, expiries, interruptions, .. } = *self;
        Standing {
            stage: Stage::Waiting { until },
            attempts,
            expiries,
            interruptions,
            failure: self.failure.clone(),
        }
    }
}

impl Bundle {
    /// Whether it has the very event that its slot is named for. Only such a bundle blocks a key.
    pub(super) fn leads(&self) -> bool {
        self.lowest() == Some(self.slot.sequence)
    }

    fn lowest(&self) -> Option<u64> {
        self.waiting.first().map(|it| it.sequence).or(self.parked.map(|parked| parked.first))
    }

    /// What it counts for in the size of a page.
    pub(super) fn size(&self) -> usize {
        self.waiting.len() + usize::from(self.parked.is_some())
    }

    /// Takes in another bundle of the same slot and key.
    pub(super) fn absorb(&mut self, other: &mut Self) {
        let ends = self.waiting.last().zip(other.waiting.first());
        let in_order = ends.is_none_or(|(last, next)| last.sequence < next.sequence);
        self.waiting.append(&mut other.waiting);
        if !in_order {
            self.waiting.sort_by_key(|it| it.sequence);
            self.waiting.dedup_by_key(|it| it.sequence);
        }
        self.parked = [self.parked, other.parked].into_iter().flatten().reduce(Parked::joined);
    }

    pub(crate) fn summary(&self) -> Summary {
        let (waiting, leads) = (self.waiting.len() as u64, self.leads());
        let unsettled = self.waiting.iter().find(|it| !it.has_copy());
        let last = self.waiting.last().map_or(0, |it| it.sequence);
        Summary {
            waiting,
            behind: waiting.saturating_sub(leads.into()),
            parked: self.parked.map_or(0, |parked| parked.count),
            redriven: self.waiting.iter().filter(|it| it.redriven.is_some()).count() as u64,
            blocking: self.waiting.iter().filter(|it| it.is_blocking()).count() as u64,
            keys: (leads && self.key.is_some()).into(),
            lowest: self.lowest(),
            highest: self.parked.map_or(last, |parked| parked.last.max(last)),
            lowest_unsettled: unsettled.map(|it| it.sequence).or(self.parked.map(|it| it.first)),
        }
    }
}

impl Summary {
    pub(super) fn plus(self, other: Self) -> Self {
        let min = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).min();
        Self {
            waiting: self.waiting.saturating_add(other.waiting),
            behind: self.behind.saturating_add(other.behind),
            parked: self.parked.saturating_add(other.parked),
            redriven: self.redriven.saturating_add(other.redriven),
            blocking: self.blocking.saturating_add(other.blocking),
            keys: self.keys.saturating_add(other.keys),
            lowest: min(self.lowest, other.lowest),
            highest: self.highest.max(other.highest),
            lowest_unsettled: min(self.lowest_unsettled, other.lowest_unsettled),
        }
    }

    /// Whether any of its sequences can lie in `first..=last`.
    pub(crate) fn overlaps(&self, first: u64, last: u64) -> bool {
        self.lowest.is_some_and(|lowest| lowest <= last) && self.highest >= first
    }
}

impl PageEntry {
    /// Whether it can have a bundle in `slot`.
    pub(crate) fn has_slot(&self, slot: Slot) -> bool {
        (self.first..=self.last).contains(&slot)
    }

    /// Whether it can have a bundle in one of `slots`.
    pub(crate) fn spans(&self, slots: &BTreeSet<Slot>) -> bool {
        slots.range(self.first..=self.last).next().is_some()
    }
}

impl Page {
    pub(super) fn new(bundles: Vec<Bundle>) -> Self {
        let sums = bundles.chunks(SUMMARY_STRIDE).rev().scan(Summary::default(), |sum, chunk| {
            *sum = chunk.iter().map(Bundle::summary).fold(*sum, Summary::plus);
            Some(*sum)
        });
        let mut suffixes: Vec<_> = sums.collect();
        suffixes.reverse();
        Self { bundles, suffixes }
    }

    /// The bundles from the slot `first` on.
    pub(crate) fn from(&self, first: Slot) -> &[Bundle] {
        &self.bundles[self.bundles.partition_point(|bundle| bundle.slot < first)..]
    }

    pub(crate) fn bundles(&self) -> &[Bundle] {
        &self.bundles
    }

    pub(super) fn into_bundles(self) -> Vec<Bundle> {
        self.bundles
    }

    /// The summary of the bundles from the slot `first` on.
    pub(super) fn summary_from(&self, first: Slot) -> Summary {
        let start = self.bundles.len() - self.from(first).len();
        let stride = start.div_ceil(SUMMARY_STRIDE);
        let near = &self.bundles[start..self.bundles.len().min(stride * SUMMARY_STRIDE)];
        let far = self.suffixes.get(stride).copied().unwrap_or_default();
        near.iter().map(Bundle::summary).fold(far, Summary::plus)
    }

    /// How the root lists what is left from the slot `first` on, if anything is.
    pub(super) fn entry(&self, key: PageKey, level: u8, first: Slot) -> Option<PageEntry> {
        let left = self.from(first);
        Some(PageEntry {
            key,
            level,
            first: left.first()?.slot,
            last: left.last()?.slot,
            size: left.iter().map(Bundle::size).sum(),
            summary: self.summary_from(first),
        })
    }
}

impl Slot {
    pub(super) const FIRST: Self = Self { due: Micros::MIN, sequence: 0 };

    /// The least slot after this one.
    pub(super) fn next(self) -> Self {
        Self { sequence: self.sequence.saturating_add(1), ..self }
    }
}
