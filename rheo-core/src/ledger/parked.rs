//! Parking: under per-key order, the events that wait their turn behind an earlier one of their key.
//!
//! The ledger keeps only a range for each key. Its events are found again by scanning that range,
//! or by a search of the key's index where they are few and far between.

use std::collections::HashSet;

use super::{KeyHash, Ledger, Sequences, Turn, caps, claim::Claim, keys::Keys};
use crate::Record;

/// The most keys that are searched for at a time, and the events of each that are asked for.
const SEARCHES: usize = 256;
const SEARCH_EVENTS: std::ops::RangeInclusive<usize> = 32..=1024;

/// Every event of one key in `first..=last` that passes the group's filter. However many they are,
/// they cost one entry. `last` is always an event of the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Parked {
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) count: u64,
    /// A forced trim has cut into the range, so `count` may be too high.
    pub(super) trimmed: bool,
    /// A second hash of the key, while all the events agree on it. Two keys can share a
    /// [`KeyHash`], and a search for one would miss the other, so without it the range is scanned.
    pub(super) check: Option<u32>,
}

/// A search for the first `limit` events of a parked range.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeySearch {
    pub(crate) key: KeyHash,
    pub(crate) parked: Parked,
    pub(crate) limit: usize,
}

/// What a search found: all of its key's events from the start of its range to the last of these.
#[derive(Debug)]
pub(crate) struct Found {
    pub(crate) search: KeySearch,
    pub(crate) sequences: Vec<u64>,
}

impl Parked {
    pub(super) fn of(record: &Record) -> Self {
        let (at, check) =
            (record.sequence(), record.key().map(|key| crc32fast::hash(key.as_bytes())));
        Self { first: at, last: at, count: 1, trimmed: false, check }
    }

    /// With another part of the same key's range.
    pub(crate) fn joined(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            count: self.count.saturating_add(other.count),
            trimmed: self.trimmed || other.trimmed,
            check: self.check.filter(|_| self.check == other.check),
        }
    }

    /// The most of its events that can be at or below `last`.
    pub(crate) fn count_through(&self, last: u64) -> u64 {
        self.count.min(last.saturating_add(1).saturating_sub(self.first))
    }

    pub(super) fn is_sound(&self) -> bool {
        self.first > 0 && self.first <= self.last
    }
}

impl Found {
    /// The key's next events, if the search tells of the start of `parked`.
    pub(super) fn next_of(&self, parked: &Parked) -> Option<&[u64]> {
        let searched = self.search.parked;
        let next = &self.sequences[self.sequences.partition_point(|&at| at < parked.first)..];
        (searched.check == parked.check && searched.first <= parked.first && !next.is_empty())
            .then_some(next)
    }
}

impl Ledger {
    /// Parks the event at the cursor behind whatever its key has.
    pub(super) fn park(&mut self, key: KeyHash, one: Parked) {
        self.parked.entry(key).and_modify(|parked| *parked = parked.joined(one)).or_insert(one);
    }

    /// Notes that nothing of `key` is parked below `first`, and unparks it if that is all.
    pub(super) fn move_parked(&mut self, key: KeyHash, first: u64) {
        let Some(parked) = self.parked.get_mut(&key) else { return };
        parked.first = parked.first.max(first);
        if parked.first > parked.last {
            self.missed = self.missed.saturating_add(if parked.trimmed { parked.count } else { 0 });
            self.parked.remove(&key);
        }
    }

    /// The parked keys that the holder may go on with, each after its first sequence, in order.
    ///
    /// It gets no more than its share. Otherwise it would take each key again in the very swap that
    /// frees it, and no other consumer would ever find one free.
    pub(super) fn unparkable(&self, turn: &Turn<'_>, keys: &Keys<'_>) -> Vec<(u64, KeyHash)> {
        let open = self.parked.iter().filter(|(key, _)| keys.is_open(**key));
        let mut open: Vec<_> = open.map(|(&key, parked)| (parked.first, key)).collect();
        open.sort_unstable();
        open.truncate(self.parked.len().div_ceil(self.rivals(turn) as usize + 1));
        open
    }

    /// The records to read and the searches to make, for about `reach` parked events up to `last`.
    pub(super) fn wanted_parked<'a>(
        &self,
        unparkable: &[(u64, KeyHash)],
        (last, depth, reach): (u64, usize, usize),
        found: impl Fn(KeyHash) -> Option<&'a Found>,
    ) -> (Sequences, Vec<KeySearch>) {
        let (mut known, mut unknown) = (Vec::new(), Vec::new());
        for &(_, key) in unparkable.iter().take_while(|&&(first, _)| first <= last) {
            let parked = self.parked[&key];
            match found(key).and_then(|found| found.next_of(&parked)) {
                Some(next) => known.extend(next.iter().take(depth).filter(|&&at| at <= last)),
                None => unknown.push((key, parked)),
            }
        }
        // Ranges that are sparse one by one can be dense together.
        let is_dense = |rows: u64, events: u64| rows / caps().search_rows <= events;
        let range = |(_, parked): &(KeyHash, Parked)| parked.first..=parked.last.min(last);
        let rows = unknown.iter().map(range).collect::<Sequences>().len();
        let events = unknown.iter().fold(0u64, |sum, (_, it)| sum.saturating_add(it.count));
        let (scanned, searched): (Vec<_>, Vec<_>) = unknown.into_iter().partition(|(_, it)| {
            it.check.is_none() || is_dense(rows, events) || is_dense(it.last - it.first, it.count)
        });

        let mut wanted = scanned.iter().map(range).collect::<Sequences>().lowest(reach);
        // What has been found is taken before more is looked for.
        let room = reach.saturating_sub(known.len()).min(SEARCHES).min(searched.len());
        let limit = (reach / room.max(1)).clamp(*SEARCH_EVENTS.start(), *SEARCH_EVENTS.end());
        wanted.add(&known.into_iter().take(reach).collect::<Vec<u64>>().into_iter().collect());
        let searches = searched.into_iter().take(room);
        (wanted, searches.map(|(key, parked)| KeySearch { key, parked, limit }).collect())
    }

    pub(super) fn claim_parked(&mut self, claim: &mut Claim<'_>) {
        let mut unparkable = self.unparkable(claim.turn, &claim.keys);
        if unparkable.is_empty() {
            return;
        }
        // Only in a damaged ledger is a parked event also open. It must not be opened twice.
        let open = self.all_open();
        unparkable.retain(|&(_, key)| !self.claim_found(claim, key, &open));
        let Some(&(lowest, _)) = unparkable.first() else { return };
        for run in claim.buffer.runs(lowest..=claim.demand.last.min(self.cursor - 1)) {
            // A run tells nothing about a key whose parked events may begin before it.
            let (start, end) = (run[0].sequence, run[0].sequence + run.len() as u64);
            let within = |bound| unparkable.partition_point(|&(first, _)| first < bound);
            let followed = &unparkable[within(start)..within(end)];
            let mut going: HashSet<_> = followed.iter().map(|&(_, key)| key).collect();
            let mut reached = start;

            for held in run {
                if claim.is_full() || going.is_empty() {
                    break;
                }
                reached = held.sequence + 1;
                if let Some(key) = self.key_of(&held.record).filter(|key| going.contains(key))
                    && !self.unpark(claim, key, &held.record, &open)
                {
                    going.remove(&key);
                    self.move_parked(key, held.sequence);
                }
            }
            for (_, key) in followed.iter().filter(|(_, key)| going.contains(key)) {
                self.move_parked(*key, reached);
            }
        }
    }

    /// Claims what a search has found of `key`, and says whether there was such a search.
    fn claim_found(&mut self, claim: &mut Claim<'_>, key: KeyHash, open: &Sequences) -> bool {
        let buffer = claim.buffer;
        let Some(next) = buffer.found(key).and_then(|found| found.next_of(&self.parked[&key]))
        else {
            return false;
        };
        let taken = next.iter().position(|&sequence| {
            let record = buffer.get(sequence).filter(|_| sequence <= claim.demand.last);
            claim.is_full() || !record.is_some_and(|record| self.unpark(claim, key, record, open))
        });
        self.move_parked(key, taken.map_or(next[next.len() - 1] + 1, |taken| next[taken]));
        true
    }

    /// Leases an event of a parked key if it is one of those parked. Says whether to go on past it.
    fn unpark(
        &mut self,
        claim: &mut Claim<'_>,
        key: KeyHash,
        record: &Record,
        open: &Sequences,
    ) -> bool {
        let (Some(parked), sequence) = (self.parked.get_mut(&key), record.sequence()) else {
            return false;
        };
        if sequence < parked.first
            || open.contains(sequence)
            || !claim.turn.settings.filter.matches(record)
        {
            return true;
        }
        let admitted = sequence <= parked.last && claim.keys.admit(Some(key), sequence, false);
        if admitted {
            // A filter that has been widened lets through events that were never counted.
            parked.count = parked.count.saturating_sub(1).max(u64::from(sequence < parked.last));
            claim.grant_fresh(record, Some(key));
        }
        admitted
    }
}
