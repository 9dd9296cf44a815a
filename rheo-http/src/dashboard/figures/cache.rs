//! Shares each read of the database among all who ask for it at about the same time.

use std::{
    collections::HashMap,
    hash::Hash,
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::http::StatusCode;
use rheo_core::{ErrorKind, Timestamp};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::problem::{Problem, Result};

/// A slow read is followed by a rest of this many times its length, up to a bound.
const REST: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(30);

/// How much longer than usual a read may take before the database is said not to answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long a page waits for a read, if it has a recent one to show.
const SHORT_WAIT: Duration = Duration::from_millis(500);

/// An entry goes this long after its last read began, or once there are this many.
const KEPT: Duration = Duration::from_mins(2);
const ENTRIES: usize = 256;

/// At most one read for each key is under way, and its result stands for a while. A read runs in a task
/// of its own, so one that outlasts its page still serves the next.
pub(super) struct Cache<K, V> {
    /// The least time for which a result stands.
    period: Duration,
    entries: Mutex<HashMap<K, watch::Sender<Entry<V>>>>,
}

struct Entry<V> {
    last: Option<Result<Reading<V>>>,
    began: Instant,
    is_reading: bool,
    /// When `last` needs replacing.
    expires: Instant,
    took: Duration,
}

/// A value, to which it derefs, and when it was read.
pub(crate) struct Reading<V> {
    value: Arc<V>,
    pub(crate) at: Timestamp,
}

impl<K: Eq + Hash, V: Send + Sync + 'static> Cache<K, V> {
    pub(super) fn new(period: Duration) -> Self {
        Self { period, entries: Mutex::default() }
    }

    /// `read` is run only if the last result for `key` is too old.
    pub(super) async fn get(
        &self,
        key: K,
        read: impl Future<Output = Result<V>> + Send + 'static,
    ) -> Result<Reading<V>> {
        let (entry, period) = (self.entry(key), self.period);
        let mut changes = entry.subscribe();
        if entry.send_if_modified(Entry::begin_if_due) {
            let entry = entry.clone();
            tokio::spawn(async move {
                let result = read.await;
                entry.send_modify(|entry| entry.end(result, period));
            });
        }
        let (patience, recent) = entry.borrow().fallback();
        let wait = if recent.is_some() { SHORT_WAIT } else { patience };
        let ended = timeout(wait, changes.wait_for(|entry| !entry.is_reading)).await;
        let last = ended.ok().and_then(|entry| entry.ok()?.last.clone());
        last.or(recent.map(Ok)).unwrap_or_else(|| {
            let detail = format!("the database has not answered for {} s", patience.as_secs());
            Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, ErrorKind::Unavailable, detail))
        })
    }

    /// Forgets every result, and every read that is under way.
    pub(super) fn clear(&self) {
        self.entries().clear();
    }

    fn entry(&self, key: K) -> watch::Sender<Entry<V>> {
        let mut entries = self.entries();
        let age = if entries.len() < ENTRIES { KEPT } else { self.period };
        entries.retain(|_, entry| entry.borrow().began.elapsed() < age);
        entries.entry(key).or_insert_with(|| watch::Sender::new(Entry::new())).clone()
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<K, watch::Sender<Entry<V>>>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<V> Entry<V> {
    fn new() -> Self {
        let now = Instant::now();
        Self { last: None, began: now, is_reading: false, expires: now, took: Duration::ZERO }
    }

    fn begin_if_due(&mut self) -> bool {
        let is_due = !self.is_reading && self.expires <= Instant::now();
        if is_due {
            (self.is_reading, self.began) = (true, Instant::now());
        }
        is_due
    }

    fn end(&mut self, result: Result<V>, period: Duration) {
        let took = if result.is_ok() { self.began.elapsed() } else { Duration::ZERO };
        // One slow read alone may have sat out an outage, and says nothing of the cost.
        let rest = (took.min(self.took) * REST).min(LONGEST_REST);
        (self.is_reading, self.took, self.expires) =
            (false, took, Instant::now() + period.max(rest));
        self.last = Some(result.map(|value| Reading { value: value.into(), at: Timestamp::now() }));
    }

    /// How long a read may take, and the last value if it expired less than that long ago.
    fn fallback(&self) -> (Duration, Option<Reading<V>>) {
        let patience = PATIENCE + (self.took * 2).min(LONGEST_REST);
        let last = self.last.clone().and_then(Result::ok);
        (patience, last.filter(|_| self.expires.elapsed() < patience))
    }
}

impl<V> Clone for Reading<V> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), at: self.at }
    }
}

impl<V> Deref for Reading<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The answers to asking once a second for a minute, and the reads that this took.
    async fn watch_for_a_minute(length: fn(u32) -> Duration) -> (Vec<Option<u32>>, u32) {
        let (cache, reads) = (Cache::new(SECOND * 2), Arc::new(AtomicU32::new(0)));
        let (began, mut answers) = (Instant::now(), Vec::new());
        while began.elapsed() < SECOND * 60 {
            let reads = reads.clone();
            let read = async move {
                let number = reads.fetch_add(1, Relaxed);
                sleep(length(number)).await;
                Ok(number)
            };
            answers.push(cache.get((), read).await.ok().map(|it| *it));
            sleep(SECOND).await;
        }
        (answers, reads.load(Relaxed))
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_read_is_made_seldom_and_is_no_outage() {
        let (answers, reads) = watch_for_a_minute(|_| SECOND * 7).await;
        assert!(answers[0].is_none() && answers[1..].iter().all(Option::is_some), "{answers:?}");
        assert_eq!(reads, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_that_hangs_is_reported_and_slows_no_later_one() {
        let (answers, reads) = watch_for_a_minute(|n| SECOND * if n == 1 { 30 } else { 0 }).await;
        assert!(answers.contains(&None) && answers.last() == Some(&Some(reads - 1)), "{answers:?}");
        assert!(reads >= 10, "{reads}");
    }
}
