//! Records that have been read and not yet claimed.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::{Found, KeyHash, Ledger, Sequences};
use crate::{Record, model::time::Micros};

/// The records of one partition that a consumer has read, by ascending sequence.
///
/// A claim takes only what is here. So the cursor never passes a row that was not read, and a
/// consumer never leases more than it has room for.
#[derive(Debug, Default)]
pub(crate) struct ReadBuffer {
    held: Vec<Held>,
    /// What searches have found of parked keys. It outlasts the records, since it never changes.
    found: BTreeMap<KeyHash, Found>,
    bytes: usize,
    /// When the oldest of the records was read.
    oldest: Option<Micros>,
}

#[derive(Debug)]
pub(super) struct Held {
    pub(super) sequence: u64,
    pub(super) record: Record,
    read_at: Micros,
    bytes: usize,
}

impl ReadBuffer {
    pub(crate) fn add(&mut self, records: Vec<Record>, read_at: Micros) {
        let held = records.into_iter().map(|record| Held {
            sequence: record.sequence(),
            bytes: record.footprint(),
            record,
            read_at,
        });
        self.held.extend(held);
        self.held.sort_by_key(|held| held.sequence);
        self.held.dedup_by_key(|held| held.sequence);
        self.recount();
    }

    pub(crate) fn add_found(&mut self, found: Vec<Found>) {
        self.found.extend(found.into_iter().map(|found| (found.search.key, found)));
    }

    pub(super) fn found(&self, key: KeyHash) -> Option<&Found> {
        self.found.get(&key)
    }

    /// Keeps what is `wanted`, and what `ledger` has yet to reach.
    pub(crate) fn keep(&mut self, wanted: &Sequences, ledger: &Ledger) {
        let cursor = ledger.cursor;
        self.found.retain(|key, found| {
            ledger.parked.get(key).is_some_and(|it| found.next_of(it).is_some())
        });
        self.held.retain(|held| held.sequence >= cursor || wanted.contains(held.sequence));
        self.recount();
    }

    pub(crate) fn forget_before(&mut self, time: Micros) {
        if self.oldest.is_some_and(|oldest| oldest < time) {
            self.held.retain(|held| held.read_at >= time);
            self.recount();
        }
    }

    fn recount(&mut self) {
        self.bytes = self.held.iter().map(|held| held.bytes).sum();
        self.oldest = self.held.iter().map(|held| held.read_at).min();
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn get(&self, sequence: u64) -> Option<&Record> {
        let index = self.held.binary_search_by_key(&sequence, |held| held.sequence).ok()?;
        Some(&self.held[index].record)
    }

    pub(crate) fn sequences(&self) -> Sequences {
        self.runs(0..=u64::MAX).map(|run| run[0].sequence..=run[run.len() - 1].sequence).collect()
    }

    /// The stretches with no gap that lie within `range`.
    pub(super) fn runs(&self, range: RangeInclusive<u64>) -> impl Iterator<Item = &[Held]> {
        let end = self.held.partition_point(|held| held.sequence <= *range.end());
        let start = self.held[..end].partition_point(|held| held.sequence < *range.start());
        self.held[start..end].chunk_by(|a, b| a.sequence + 1 == b.sequence)
    }
}
