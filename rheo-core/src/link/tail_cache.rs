//! The events that a log has just appended or read, kept for a moment for its own consumers.
//!
//! A cached record is as good as one that the consumer has just read itself, provided that the call
//! which brought it began after the consumer last had reason to distrust its reads. So a consumer
//! [clears](TailCache::clear) the cache when it starts, after a fault, and when its ledger shows an
//! erasure. That also voids the calls that are under way.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::{
    sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use crate::{Position, Record, ledger::Sequences, store::StreamId, sync::lock};

/// How long a record is served, from the start of the call that brought it. It is dropped within
/// twice this.
const LIFE: Duration = Duration::from_millis(500);

/// What all of a log's caches may hold: a few of the largest commits.
const BYTES: usize = 8 << 20;

/// The longest that one consumer waits for another's read of the same events.
const SHARED_READ: Duration = Duration::from_millis(100);

/// A log's caches. A stream has one for as long as it is being consumed.
#[derive(Debug)]
pub(crate) struct TailCaches {
    by_stream: Mutex<BTreeMap<StreamId, Weak<TailCache>>>,
    /// A permit for each byte.
    room: Arc<Semaphore>,
}

/// One stream's cache. Each session that consumes the stream holds it.
#[derive(Debug)]
pub(crate) struct TailCache {
    state: Mutex<State>,
    room: Arc<Semaphore>,
    /// The reads that are under way, by their first position. Each is locked by whoever makes it.
    reading: Mutex<BTreeMap<Position, Arc<tokio::sync::Mutex<()>>>>,
}

#[derive(Debug, Default)]
struct State {
    /// By the position of their last record.
    runs: BTreeMap<Position, Run>,
    /// How often it has been cleared.
    generation: u64,
    sweep_at: Option<Instant>,
}

/// Records of one partition, with no gap.
#[derive(Debug)]
struct Run {
    records: Vec<Record>,
    expires: Instant,
    _room: OwnedSemaphorePermit,
}

/// The right to cache what one call brings. It is taken before that call is made.
#[derive(Debug)]
pub(crate) struct Fill {
    cache: Weak<TailCache>,
    generation: u64,
    expires: Instant,
}

impl Default for TailCaches {
    fn default() -> Self {
        Self { by_stream: Mutex::default(), room: Arc::new(Semaphore::new(BYTES)) }
    }
}

impl TailCaches {
    pub(crate) fn open(&self, stream: StreamId) -> Arc<TailCache> {
        let mut caches = lock(&self.by_stream);
        caches.get(&stream).and_then(Weak::upgrade).unwrap_or_else(|| {
            let ((state, reading), room) = (Default::default(), self.room.clone());
            let cache = Arc::new(TailCache { state, room, reading });
            caches.retain(|_, cache| cache.strong_count() > 0);
            caches.insert(stream, Arc::downgrade(&cache));
            cache
        })
    }

    /// The stream's cache, if the stream is being consumed.
    pub(crate) fn find(&self, stream: StreamId) -> Option<Arc<TailCache>> {
        lock(&self.by_stream).get(&stream)?.upgrade()
    }
}

impl TailCache {
    /// Whether several groups use it, so that what one has read may serve another.
    pub(crate) fn is_shared(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    pub(crate) fn begin_fill(self: &Arc<Self>) -> Fill {
        let (generation, expires) = (lock(&self.state).generation, Instant::now() + LIFE);
        Fill { cache: Arc::downgrade(self), generation, expires }
    }

    /// One hint wakes every group. The first to call this gets a guard to read under, and those that
    /// want the same record first wait for it, so that they find it here.
    pub(crate) async fn lead_read(
        &self,
        partition: u32,
        wanted: &Sequences,
    ) -> Option<OwnedMutexGuard<()>> {
        let first = Position::new(partition, wanted.first()?);
        let reading = {
            let mut reading = lock(&self.reading);
            reading.retain(|_, read| Arc::strong_count(read) > 1);
            reading.entry(first).or_default().clone()
        };
        let guard = reading.clone().try_lock_owned().ok();
        if guard.is_none() {
            drop(timeout(SHARED_READ, reading.lock()).await);
        }
        guard
    }

    /// The lowest of the `wanted` records, up to the first that it lacks or about `max_bytes`.
    pub(crate) fn get(&self, partition: u32, wanted: &Sequences, max_bytes: usize) -> Vec<Record> {
        let (state, now) = (lock(&self.state), Instant::now());
        let (mut run, mut bytes): (&[Record], _) = (&[], 0);
        let records = wanted.iter().map_while(|sequence| {
            if run.last().is_none_or(|last| last.sequence() < sequence) {
                let at = |sequence| Position::new(partition, sequence);
                let mut later = state.runs.range(at(sequence)..=at(u64::MAX));
                run = &later.next().filter(|(_, run)| now < run.expires)?.1.records;
            }
            let record = &run[sequence.checked_sub(run[0].sequence())? as usize];
            let has_room = bytes < max_bytes;
            bytes += record.payload().len();
            has_room.then(|| record.clone())
        });
        records.collect()
    }

    pub(crate) fn clear(&self) {
        let mut state = lock(&self.state);
        *state = State { generation: state.generation + 1, ..State::default() };
    }

    /// Drops what has expired, if it is time to, and says when that next is.
    pub(crate) fn sweep(&self, now: Instant) -> Option<Instant> {
        let mut state = lock(&self.state);
        if state.sweep_at.is_some_and(|at| at <= now) {
            state.runs.retain(|_, run| now < run.expires);
            state.sweep_at = (!state.runs.is_empty()).then(|| now + LIFE);
        }
        state.sweep_at
    }
}

impl Fill {
    /// Caches `records`, which are in order of position, in place of older ones if there is no room.
    pub(crate) fn add(self, records: &[Record]) {
        let Some(cache) = self.cache.upgrade() else { return };
        let mut state = lock(&cache.state);
        if state.generation != self.generation || self.expires <= Instant::now() {
            return;
        }
        let follows = |a: &Record, b: &Record| {
            b.position() == Position::new(a.position().partition(), a.sequence() + 1)
        };
        for records in records.chunk_by(follows) {
            let bytes: usize = records.iter().map(Record::footprint).sum();
            let Some(room) = state.make_room(&cache.room, bytes) else { return };
            let run = Run { records: records.to_vec(), expires: self.expires, _room: room };
            state.runs.insert(records[records.len() - 1].position(), run);
            state.sweep_at.get_or_insert(self.expires);
        }
    }
}

impl State {
    fn make_room(&mut self, room: &Arc<Semaphore>, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let bytes = u32::try_from(bytes).ok().filter(|_| bytes <= BYTES)?;
        loop {
            if let Ok(permit) = room.clone().try_acquire_many_owned(bytes) {
                return Some(permit);
            }
            // A call's runs go together. With hundreds of partitions, a search for each would cost
            // more than the append.
            let oldest = self.runs.values().map(|run| run.expires).min()?;
            self.runs.retain(|_, run| run.expires > oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::Event;

    fn records(count: usize, bytes: usize) -> Vec<Record> {
        Record::test((0..count).map(|_| Event::bytes("t", vec![0; bytes])))
    }

    fn cached(cache: &TailCache, first: u64, last: u64) -> Vec<u64> {
        let records = cache.get(0, &Sequences::range(first..=last), usize::MAX);
        records.iter().map(Record::sequence).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn it_serves_up_to_a_gap() {
        let (cache, records) = (TailCaches::default().open(StreamId(1)), records(6, 1));
        cache.begin_fill().add(&records[..2]);
        cache.begin_fill().add(&[2, 4, 5].map(|index| records[index].clone()));
        assert_eq!(cached(&cache, 2, 6), [2, 3]);
        assert_eq!(cached(&cache, 4, 6), [0; 0]);
        assert_eq!(cached(&cache, 5, 9), [5, 6]);
        assert_eq!(cache.get(1, &Sequences::range(1..=6), usize::MAX), []);
        assert_eq!(cache.get(0, &Sequences::range(1..=6), 1), records[..1]);
    }

    #[tokio::test(start_paused = true)]
    async fn clearing_voids_the_calls_that_are_under_way() {
        let (cache, records) = (TailCaches::default().open(StreamId(1)), records(2, 1));
        cache.begin_fill().add(&records[..1]);
        let late = cache.begin_fill();
        cache.clear();
        late.add(&records[1..]);
        assert_eq!([cached(&cache, 1, 1), cached(&cache, 2, 2)], [[0; 0]; 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_record_is_gone_within_a_second() {
        let (caches, records) = (TailCaches::default(), records(2, 1));
        let cache = caches.open(StreamId(1));
        cache.begin_fill().add(&records[..1]);
        advance(LIFE / 2).await;
        cache.begin_fill().add(&records[1..]);
        let added = Instant::now();
        advance(LIFE).await;
        assert_eq!(cached(&cache, 2, 2), [0; 0]);
        while let Some(at) = cache.sweep(Instant::now()) {
            advance(at - Instant::now()).await;
        }
        assert!(added.elapsed() <= Duration::from_secs(1));
        assert_eq!(caches.room.available_permits(), BYTES);
    }

    #[tokio::test(start_paused = true)]
    async fn all_streams_share_one_budget_and_the_newest_records_stay() {
        let (caches, records) = (TailCaches::default(), records(3, BYTES * 2 / 5));
        let [busy, other] = [1, 2].map(|id| caches.open(StreamId(id)));
        for record in records.chunks(1) {
            busy.begin_fill().add(record);
            advance(LIFE / 10).await;
        }
        other.begin_fill().add(&records[..1]);
        assert_eq!([cached(&busy, 1, 1), cached(&other, 1, 1)], [[0; 0]; 2]);
        assert_eq!(cached(&busy, 2, 3), [2, 3]);
    }
}
