//! The store that keeps everything in memory.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    ops::{Bound, RangeInclusive},
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Batch, Blob, CatalogRow, Condition, DeadCount, DeadKey, DeadRow, DeadSource, GroupId, Head,
    Hint, KeyScan, KeyState, LastSeen, LatestRows, LedgerBlob, LedgerRow, Ledgers, Mark, PageKey,
    PageRow, Rows, Select, Signals, Snapshot, Store, StreamId, StreamRef, StreamRow, Swap, Tag,
    Unchanged, Watch, async_trait,
};
use crate::{
    Appended, Bookmark, Event, Field, Format, Position, Problem, Record, Result,
    model::{Extras, time},
    sync::lock,
};

/// A [`Store`] for tests, with no indexes and no durability. Clones share their contents, so two
/// logs over clones behave as two processes over one database.
///
/// Its clock is Tokio's, so a test with paused time sees leases and retries run out at once.
#[derive(Clone)]
pub struct MemoryStore(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    streams: Mutex<BTreeMap<StreamId, Stream>>,
    signals: Signals,
    started: (Instant, i64),
}

#[derive(Debug)]
struct Stream {
    row: StreamRow,
    floors: Vec<u64>,
    heads: Vec<Head>,
    /// Each record with its offset.
    records: BTreeMap<Position, (Record, u64)>,
    ids: HashMap<(u32, Box<str>), u64>,
    ledgers: BTreeMap<(GroupId, u32), Blob>,
    pages: BTreeMap<(GroupId, u32), BTreeMap<PageKey, Bytes>>,
    dead: BTreeMap<GroupId, BTreeMap<DeadKey, DeadRow>>,
    tombstones: BTreeSet<(GroupId, DeadKey)>,
    /// Only remembered, for an export.
    fields: Vec<Field>,
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::starting_at(Timestamp::now())
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}

impl MemoryStore {
    /// An empty store whose clock reads `time` now, for a test that must not depend on the date.
    pub fn starting_at(time: Timestamp) -> Self {
        let started = (Instant::now(), time.as_microsecond());
        Self(Arc::new(Inner { streams: Mutex::default(), signals: Signals::default(), started }))
    }

    fn now(&self) -> i64 {
        self.0.started.1 + time::micros(self.0.started.0.elapsed())
    }

    fn with<T>(&self, stream: &StreamRef, work: impl FnOnce(&mut Stream) -> T) -> Result<T> {
        lock(&self.0.streams).get_mut(&stream.id).map(work).ok_or_else(|| stream.gone())
    }
}

impl Stream {
    fn set_catalog(&mut self, catalog: &CatalogRow) {
        self.row.catalog = catalog.blob.clone();
        self.floors.clone_from(&catalog.floors);
        for (head, &floor) in self.heads.iter_mut().zip(&catalog.floors) {
            head.sequence = head.sequence.max(floor);
        }
    }

    fn range(
        &self,
        partition: u32,
        sequences: &RangeInclusive<u64>,
    ) -> impl DoubleEndedIterator<Item = &Record> + use<'_> {
        let at = |sequence: &u64| Position::new(partition, *sequence);
        self.records.range(at(sequences.start())..=at(sequences.end())).map(|(_, row)| &row.0)
    }

    fn append(&mut self, batch: &Batch, now: i64) -> Result<Vec<Result<Appended>>> {
        let stored = |index: usize| {
            let entry = &batch.entries()[index];
            let sequence = *self.ids.get(&(entry.partition, entry.event.id.clone()))?;
            (sequence > self.floors[entry.partition as usize]).then_some(sequence)
        };
        let keys =
            batch.conditions().iter().map(|Condition { key, partition, entries, .. }| {
                let has_key = |record: &Record| record.key() == Some(key);
                let retained = self.floors[*partition as usize] + 1..=u64::MAX;
                let last = self.range(*partition, &retained).rfind(|record| has_key(record));
                let is_foreign = |at| !self.range(*partition, &(at..=at)).all(has_key);
                let taken = entries.clone().find(|&index| stored(index).is_some_and(is_foreign));
                KeyState { last: last.map(Record::sequence), taken }
            });
        let mut heads = self.heads.clone();
        let plan = batch.plan(now, &mut heads, stored, &Vec::from_iter(keys))?;
        self.heads = heads;
        for slot in plan.inserts {
            let (event, position) = (batch.entries()[slot.entry].event.clone(), slot.position);
            self.ids.insert((position.partition(), event.id.clone()), position.sequence());
            let name = self.row.stream.name.clone();
            let record = Record::new(event, name, position, time::timestamp(slot.recorded_at));
            self.records.insert(position, (record, slot.offset));
        }
        Ok(plan.outcomes)
    }
}

/// Lets items through until their payloads reach `max_bytes`.
fn budget(max_bytes: usize) -> impl FnMut(&Record) -> bool {
    let mut bytes = 0;
    move |record| {
        let within = bytes == 0 || bytes < max_bytes;
        bytes += record.payload().len();
        within
    }
}

/// Erases `record` if it has `key`, and says whether that changed it.
fn erase(record: &mut Record, key: &str) -> bool {
    let is_blank = record.format() == Format::Erased && record.headers().next().is_none();
    let changes = record.key() == Some(key) && !is_blank;
    if changes {
        let mut event =
            Event { format: Format::Erased, payload: Bytes::new(), ..(**record).clone() };
        event.extras.iter_mut().for_each(|extras| extras.headers.clear());
        event.extras.take_if(|extras| **extras == Extras::default());
        *record =
            Record::new(event, record.stream().into(), record.position(), record.recorded_at());
    }
    changes
}

#[async_trait]
impl Store for MemoryStore {
    async fn migrate(&self) -> Result<()> {
        Ok(())
    }

    async fn health(&self) -> Result<Vec<Problem>> {
        Ok(Vec::new())
    }

    async fn create_stream(&self, stream: &StreamRef, catalog: &CatalogRow) -> Result<StreamRow> {
        let mut streams = lock(&self.0.streams);
        if let Some(taken) = streams.values().find(|other| other.row.stream.name == stream.name) {
            return Ok(taken.row.clone());
        }
        let created = streams.entry(stream.id).or_insert(Stream {
            row: StreamRow { stream: stream.clone(), catalog: catalog.blob.clone() },
            floors: Vec::new(),
            heads: vec![Head::default(); stream.partitions as usize],
            records: BTreeMap::new(),
            ids: HashMap::new(),
            ledgers: BTreeMap::new(),
            pages: BTreeMap::new(),
            dead: BTreeMap::new(),
            tombstones: BTreeSet::new(),
            fields: Vec::new(),
        });
        created.set_catalog(catalog);
        Ok(created.row.clone())
    }

    async fn load_stream(&self, name: &str) -> Result<Option<StreamRow>> {
        Ok(self.list_streams().await?.into_iter().find(|row| &*row.stream.name == name))
    }

    async fn list_streams(&self) -> Result<Vec<StreamRow>> {
        Ok(lock(&self.0.streams).values().map(|stream| stream.row.clone()).collect())
    }

    async fn delete_stream(&self, stream: &StreamRef) -> Result<()> {
        lock(&self.0.streams).remove(&stream.id);
        Ok(())
    }

    async fn swap_catalog(
        &self,
        stream: &StreamRef,
        expected: Tag,
        next: &CatalogRow,
    ) -> Result<Swap> {
        self.with(stream, |stream| {
            if stream.row.catalog.tag != expected {
                return Swap::Conflict(Some(stream.row.catalog.clone()));
            }
            stream.set_catalog(next);
            Swap::Applied
        })
    }

    async fn snapshot(&self, stream: &StreamRef, wanted: Ledgers, _: &[Tag]) -> Result<Snapshot> {
        self.with(stream, |stream| Snapshot {
            now: self.now(),
            catalog: stream.row.catalog.clone(),
            ledgers: (stream.ledgers.iter())
                .filter(|((group, _), _)| [Ledgers::All, Ledgers::Group(*group)].contains(&wanted))
                .map(|(&(group, partition), blob)| LedgerBlob {
                    group,
                    partition,
                    blob: blob.clone(),
                })
                .collect(),
            heads: stream.heads.iter().map(|head| head.sequence).collect(),
            staged: 0,
        })
    }

    async fn unchanged(&self, seen: &[LastSeen]) -> Result<Unchanged> {
        let mut holds = Vec::new();
        for seen in seen {
            let snapshot = self.snapshot(&seen.stream, Ledgers::Group(seen.group), &[]).await;
            holds.push(snapshot.is_ok_and(|snapshot| seen.matches(&snapshot)));
        }
        Ok(Unchanged { now: self.now(), holds })
    }

    async fn append(&self, stream: &StreamRef, batch: Arc<Batch>) -> Result<Vec<Result<Appended>>> {
        self.with(stream, |stream| stream.append(&batch, self.now()))?
    }

    async fn scan(
        &self,
        stream: &StreamRef,
        partition: u32,
        ranges: &[RangeInclusive<u64>],
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        self.with(stream, |stream| {
            let records = ranges.iter().flat_map(|range| stream.range(partition, range));
            records.cloned().take_while(budget(max_bytes)).collect()
        })
    }

    async fn query(&self, stream: &StreamRef, select: &Select) -> Result<Rows> {
        let order = |a: Bookmark, b: Bookmark| {
            let order =
                if select.by_position { a.position().cmp(&b.position()) } else { a.cmp(&b) };
            if select.descending { order.reverse() } else { order }
        };
        self.with(stream, |stream| {
            let mut found: Vec<&Record> = (stream.records.values().map(|row| &row.0))
                .filter(|&record| select.after.is_none_or(|at| order(record.into(), at).is_gt()))
                .filter(|record| select.tests.iter().all(|test| test.matches(record)))
                .collect();
            found.sort_by(|&a, &b| order(a.into(), b.into()));
            let first = found.iter().take(select.limit).map(|&record| record.clone());
            let records: Vec<_> = first.take_while(budget(select.max_bytes)).collect();
            Rows { more: records.len() < found.len(), records }
        })
    }

    async fn latest_by_key(&self, stream: &StreamRef, scan: &KeyScan) -> Result<LatestRows> {
        self.with(stream, |stream| {
            let mut latest = BTreeMap::new();
            for (record, _) in stream.records.values() {
                if let Some(key) = record.key().filter(|&key| *key >= *scan.from)
                    && record.time().as_microsecond() < scan.before
                {
                    let last: &mut &Record = latest.entry(key).or_insert(record);
                    *last = std::cmp::max_by_key(*last, record, |&it| Bookmark::from(it));
                }
            }
            let first = latest.into_values().take(scan.limit).cloned();
            let records: Vec<_> = first.take_while(budget(scan.max_bytes)).collect();
            LatestRows { reached: records.last().and_then(|it| it.key()).map(Into::into), records }
        })
    }

    async fn marks(&self, stream: &StreamRef, positions: &[Position]) -> Result<Vec<Mark>> {
        self.with(stream, |stream| {
            let rows = positions.iter().filter_map(|position| stream.records.get(position));
            let marks = rows.map(|(record, offset)| Mark {
                position: record.position(),
                id: record.id().to_owned(),
                time: record.time().as_microsecond(),
                recorded_at: record.recorded_at().as_microsecond(),
                offset: *offset,
                payload_bytes: record.payload().len() as u64,
            });
            marks.collect()
        })
    }

    async fn delete_events(
        &self,
        stream: &StreamRef,
        through: Position,
        limit: usize,
    ) -> Result<u64> {
        self.with(stream, |stream| {
            let oldest = stream.range(through.partition(), &(0..=through.sequence()));
            let oldest: Vec<Record> = oldest.take(limit).cloned().collect();
            for record in &oldest {
                stream.records.remove(&record.position());
                let id = (through.partition(), record.id.clone());
                if stream.ids.get(&id) == Some(&record.sequence()) {
                    stream.ids.remove(&id);
                }
            }
            oldest.len() as u64
        })
    }

    async fn erase(&self, stream: &StreamRef, key: &str) -> Result<u64> {
        self.with(stream, |stream| {
            for dead in stream.dead.values_mut().flat_map(BTreeMap::values_mut) {
                erase(&mut dead.record, key);
                if dead.record.key() == Some(key) {
                    dead.reason.clear();
                }
            }
            stream.records.values_mut().map(|row| u64::from(erase(&mut row.0, key))).sum()
        })
    }

    async fn scrub(&self) -> Result<bool> {
        Ok(true)
    }

    async fn indexed_fields(&self, stream: &StreamRef) -> Result<Vec<Field>> {
        self.with(stream, |stream| stream.fields.clone())
    }

    async fn index_field(&self, stream: &StreamRef, field: &Field) -> Result<()> {
        self.with(stream, |stream| {
            stream.fields.retain(|other| other != field);
            stream.fields.push(field.clone());
        })
    }

    async fn swap_ledger(
        &self,
        stream: &StreamRef,
        expected: Option<Tag>,
        next: &LedgerRow,
    ) -> Result<Swap> {
        self.with(stream, |stream| {
            let current = stream.ledgers.get(&(next.group, next.partition));
            if current.map(|blob| blob.tag) != expected {
                return Swap::Conflict(current.cloned());
            }
            stream.ledgers.insert((next.group, next.partition), next.blob.clone());
            Swap::Applied
        })
    }

    async fn put_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        pages: &[PageRow],
    ) -> Result<()> {
        self.with(stream, |stream| {
            let stored = stream.pages.entry((group, partition)).or_default();
            for page in pages {
                stored.entry(page.key).or_insert_with(|| page.bytes.clone());
            }
        })
    }

    async fn load_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<Vec<PageRow>> {
        self.with(stream, |stream| {
            let stored = stream.pages.get(&(group, partition));
            let page =
                |key: &PageKey| Some(PageRow { key: *key, bytes: stored?.get(key)?.clone() });
            keys.iter().filter_map(page).collect()
        })
    }

    async fn list_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
    ) -> Result<Vec<PageKey>> {
        self.with(stream, |stream| {
            let stored = stream.pages.get(&(group, partition));
            stored.into_iter().flat_map(BTreeMap::keys).copied().collect()
        })
    }

    async fn delete_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<()> {
        self.with(stream, |stream| {
            let stored = stream.pages.entry((group, partition)).or_default();
            for key in keys {
                stored.remove(key);
            }
        })
    }

    async fn delete_group(&self, stream: &StreamRef, group: GroupId) -> Result<()> {
        self.with(stream, |stream| {
            stream.ledgers.retain(|(owner, _), _| *owner != group);
            stream.pages.retain(|(owner, _), _| *owner != group);
            stream.dead.remove(&group);
            stream.tombstones.retain(|(owner, _)| *owner != group);
        })
    }

    async fn put_dead(&self, stream: &StreamRef, group: GroupId, dead: &[DeadRow]) -> Result<bool> {
        self.with(stream, |stream| {
            let stored = stream.dead.entry(group).or_default();
            let sources = DeadRow::needed_letters(dead, &stream.floors);
            if !sources.is_some_and(|keys| keys.iter().all(|key| stored.contains_key(key))) {
                return false;
            }
            for row in dead.iter().filter(|row| !stream.tombstones.contains(&(group, row.key()))) {
                let listed = || DeadRow { source: DeadSource::Listed, ..row.clone() };
                stored.entry(row.key()).or_insert_with(listed);
            }
            true
        })
    }

    async fn list_dead(
        &self,
        stream: &StreamRef,
        group: GroupId,
        after: Option<DeadKey>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<DeadRow>> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let mut within = budget(max_bytes);
        self.with(stream, |stream| {
            let rows = stream.dead.get(&group).into_iter().flat_map(|dead| dead.range(range));
            let rows = rows.map(|(_, row)| row.clone()).take(limit);
            rows.take_while(|row| within(&row.record)).collect()
        })
    }

    async fn remove_dead(
        &self,
        stream: &StreamRef,
        group: GroupId,
        keys: &[DeadKey],
    ) -> Result<()> {
        self.with(stream, |stream| {
            let stored = stream.dead.entry(group).or_default();
            for key in keys {
                stored.remove(key);
                stream.tombstones.insert((group, *key));
            }
        })
    }

    async fn delete_tombstones(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        sequences: RangeInclusive<u64>,
    ) -> Result<()> {
        self.with(stream, |stream| {
            stream.tombstones.retain(|(owner, DeadKey { position, .. })| {
                (*owner, position.partition()) != (group, partition)
                    || !sequences.contains(&position.sequence())
            });
        })
    }

    async fn count_dead(&self, stream: &StreamRef) -> Result<Vec<DeadCount>> {
        self.with(stream, |stream| {
            let mut counts = BTreeMap::new();
            for (&group, dead) in &stream.dead {
                for key in dead.keys() {
                    *counts.entry((group, key.position.partition())).or_default() += 1;
                }
            }
            let count = |((group, partition), count)| DeadCount { group, partition, count };
            counts.into_iter().map(count).collect()
        })
    }

    fn signal(&self, stream: &StreamRef) {
        self.0.signals.wake(stream.id);
    }

    fn signal_appended(&self, stream: &StreamRef, heads: &[Position]) {
        self.0.signals.hint(stream.id, &Hint::Appended(heads.to_vec()));
    }

    fn watch(&self, stream: &StreamRef) -> Watch {
        self.0.signals.watch(stream.id)
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
