//! Reads records by sequence, and refuses to step over one that is missing.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    Position, Record, Result,
    ledger::Sequences,
    link::{TailCache, diverged},
    store::{DeadKey, DeathId, GroupId, Store, StreamRef},
};

/// Ranges in one scan. Each is a probe of an index, and a parameter or two.
const MAX_RANGES: usize = 1024;

/// Dead letters listed at a time in search of redriven ones.
const DEAD_PAGE: usize = 256;

/// Records to read from one partition.
#[derive(Clone, Debug)]
pub(crate) struct Fetch {
    pub(crate) partition: u32,
    wanted: Sequences,
    /// Wanted events that have been trimmed, and live on only as a group's dead letters.
    copies: Option<(GroupId, BTreeMap<u64, DeathId>)>,
}

impl Fetch {
    pub(crate) fn new(partition: u32, wanted: Sequences) -> Self {
        Self { partition, wanted, copies: None }
    }

    /// Reads `redriven` events at or below `floor` from the dead letters.
    pub(crate) fn with_copies(
        mut self,
        group: GroupId,
        redriven: &BTreeMap<u64, DeathId>,
        floor: u64,
    ) -> Self {
        let trimmed = redriven.range(..=floor).map(|(&sequence, &death)| (sequence, death));
        let copies = trimmed.filter(|&(sequence, _)| self.wanted.contains(sequence));
        self.copies = Some((group, copies.collect()));
        self
    }

    /// The lowest of the wanted records: at least one, and about `max_bytes` at most.
    ///
    /// A row that is not there gives [`Diverged`](crate::ErrorKind::Diverged). A trim since the floor was
    /// read looks just the same, so the caller reloads the catalogue before it believes that.
    pub(crate) async fn run(
        &self,
        store: &dyn Store,
        stream: &StreamRef,
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        self.not_missing(stream, self.read(store, stream, max_bytes).await?)
    }

    /// The same from `cache` if it has the first, but with no error for a row that is not there.
    pub(crate) async fn read_through(
        &self,
        cache: &Arc<TailCache>,
        store: &dyn Store,
        stream: &StreamRef,
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        let _leading = cache.lead_read(self.partition, &self.wanted).await;
        let cached = cache.get(self.partition, &self.wanted, max_bytes);
        if !cached.is_empty() {
            return Ok(cached);
        }
        let fill = cache.is_shared().then(|| cache.begin_fill());
        let records = self.read(store, stream, max_bytes).await?;
        // A dead letter's copy is its own group's, and must not stand in for a trimmed event.
        if let Some(fill) = fill.filter(|_| self.copies.iter().all(|it| it.1.is_empty())) {
            fill.add(&records);
        }
        Ok(records)
    }

    /// `records`, which have been read for it, unless they lack even the first that is wanted.
    pub(crate) fn not_missing(
        &self,
        stream: &StreamRef,
        records: Vec<Record>,
    ) -> Result<Vec<Record>> {
        let Some(first) = self.wanted.first().filter(|_| records.is_empty()) else {
            return Ok(records);
        };
        let first = Position::new(self.partition, first);
        Err(diverged(stream, format_args!("the event at {first} is missing")))
    }

    async fn read(
        &self,
        store: &dyn Store,
        stream: &StreamRef,
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        let Some(first) = self.wanted.first() else { return Ok(Vec::new()) };
        let first = Position::new(self.partition, first);
        let mut records = match &self.copies {
            Some((group, copies)) if let Some(death) = copies.get(&first.sequence()) => {
                let after = DeadKey { position: first, death: DeathId(death.0.saturating_sub(1)) };
                let rows =
                    store.list_dead(stream, *group, Some(after), DEAD_PAGE, max_bytes).await?;
                let rows = rows.into_iter().filter(|row| {
                    row.record.position().partition() == self.partition
                        && copies.get(&row.record.sequence()) == Some(&row.death)
                });
                rows.map(|row| row.record).collect()
            }
            _ => {
                let ranges: Vec<_> = self.wanted.ranges().take(MAX_RANGES).collect();
                // Each record counts a reference to the name. With one name for each scan, the thread
                // that makes records does not contend for that count with those that drop them.
                let stream = &StreamRef { name: (*stream.name).into(), ..*stream };
                store.scan(stream, self.partition, &ranges, max_bytes).await?
            }
        };
        let pairs = records.iter().zip(self.wanted.iter());
        records.truncate(pairs.take_while(|(record, at)| record.sequence() == *at).count());
        Ok(records)
    }
}
