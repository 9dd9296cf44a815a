//! Wake-ups between processes.
//!
//! SQLite has no notifications. A write that gives a stream something new to read raises the
//! stream's count in `rheo_signals`, in the same transaction. While anybody watches, a thread asks
//! whether the database has changed, which reads only shared memory, and if so reads the counts.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    time::{Duration, Instant},
};

use rheo_core::{
    Result,
    store::{Hint, Signals, StreamId, Watch},
};
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior};

use crate::{
    connection::{self, File},
    error::Outcome,
    readers,
};

/// The time between looks just after a stream has had news: about the cost of a commit.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// The time between looks once all is quiet, and so the most that a wake-up is late.
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// Tells other processes, once this transaction commits, that the stream has something new.
pub(crate) fn announce(connection: &Connection, stream: StreamId) -> Outcome<()> {
    let sql = "UPDATE rheo_signals SET count = count + 1 WHERE stream_id = ?";
    connection.prepare_cached(sql)?.execute([stream.0])?;
    Ok(())
}

/// The streams whose last write in this process was to a ledger.
///
/// Most such writes are claims and acks, which concern nobody else, so they announce nothing. If
/// core then signals, as after a release, the announcement takes a write of its own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unannounced(Arc<Mutex<BTreeSet<StreamId>>>);

impl Unannounced {
    pub(crate) fn streams(&self) -> MutexGuard<'_, BTreeSet<StreamId>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For each watched stream, the last run of counts that this store's own appends have gone through.
/// Core has told the watchers here of those, in a way that spares them a snapshot.
///
/// An append that is then rolled back can hide one write of another process, which a poll finds.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnAppends(Arc<Mutex<BTreeMap<StreamId, RangeInclusive<i64>>>>);

impl OwnAppends {
    /// Takes note of an append that has just announced itself in this transaction.
    pub(crate) fn note(&self, connection: &Connection, stream: StreamId) -> Outcome<()> {
        let Some(count) = count(connection, stream)? else { return Ok(()) };
        let mut runs = self.runs();
        let run = runs.get(&stream).filter(|run| *run.end() == count - 1);
        let start = run.map_or(count - 1, |run| *run.start());
        runs.insert(stream, start..=count);
        Ok(())
    }

    /// Whether they alone have taken the stream's count from one value to the other.
    fn explain(&self, stream: StreamId, counts: [Option<i64>; 2]) -> bool {
        let is_within = |run: &RangeInclusive<_>| {
            counts.iter().all(|count| count.is_some_and(|count| run.contains(&count)))
        };
        self.runs().get(&stream).is_some_and(is_within)
    }

    fn runs(&self) -> MutexGuard<'_, BTreeMap<StreamId, RangeInclusive<i64>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `None` once the stream is deleted.
fn count(connection: &Connection, stream: StreamId) -> Outcome<Option<i64>> {
    let mut select =
        connection.prepare_cached("SELECT count FROM rheo_signals WHERE stream_id = ?")?;
    Ok(select.query_row([stream.0], |row| row.get(0)).optional()?)
}

/// The watchers in this process, and the thread that looks out for them. Dropping it ends the
/// thread.
#[derive(Debug)]
pub(crate) struct Notifier {
    signals: Arc<Signals>,
    own_appends: OwnAppends,
    requests: mpsc::Sender<Request>,
    /// Closed when the thread has ended.
    running: tokio::sync::watch::Sender<()>,
}

enum Request {
    Look,
    Stop,
}

impl Notifier {
    pub(crate) fn start(file: Arc<File>) -> Result<Self> {
        let (signals, own_appends) = (Arc::<Signals>::default(), OwnAppends::default());
        let (requests, inbox) = mpsc::channel();
        let (running, alive) = tokio::sync::watch::channel(());
        let poller = Poller {
            file,
            signals: signals.clone(),
            own_appends: own_appends.clone(),
            connection: None,
            version: None,
            counts: BTreeMap::new(),
        };
        connection::spawn("rheo-notifier", move || {
            poller.serve(&inbox);
            drop(alive);
        })?;
        Ok(Self { signals, own_appends, requests, running })
    }

    pub(crate) fn watch(&self, stream: StreamId) -> Watch {
        let watch = self.signals.watch(stream);
        self.expect_news();
        watch
    }

    /// Where to note an append to `stream`, if anybody here is watching it.
    pub(crate) fn own_appends(&self, stream: StreamId) -> Option<OwnAppends> {
        self.signals.is_watched(stream).then(|| self.own_appends.clone())
    }

    pub(crate) fn wake(&self, stream: StreamId, hint: &Hint) {
        self.signals.hint(stream, hint);
    }

    /// Has the thread look now, and often for a while.
    pub(crate) fn expect_news(&self) {
        let _ = self.requests.send(Request::Look);
    }

    pub(crate) async fn close(&self) {
        let _ = self.requests.send(Request::Stop);
        self.running.closed().await;
    }
}

/// The thread that reads the counts, and wakes the watchers of those that have moved.
struct Poller {
    file: Arc<File>,
    signals: Arc<Signals>,
    own_appends: OwnAppends,
    /// It never writes, since `data_version` misses a connection's own commits.
    connection: Option<Connection>,
    version: Option<i64>,
    /// The last count seen of each watched stream; `None` once the stream is deleted.
    counts: BTreeMap<StreamId, Option<i64>>,
}

impl Poller {
    fn serve(mut self, inbox: &mpsc::Receiver<Request>) {
        let mut pause = None;
        loop {
            let request = match pause {
                Some(pause) => inbox.recv_timeout(pause),
                None => inbox.recv().map_err(Into::into),
            };
            let asked = match request {
                Ok(Request::Look) => true,
                Err(mpsc::RecvTimeoutError::Timeout) => false,
                Ok(Request::Stop) | Err(mpsc::RecvTimeoutError::Disconnected) => return,
            };
            // One look answers every request that has piled up.
            if inbox.try_iter().any(|request| matches!(request, Request::Stop)) {
                return;
            }
            let (watched, began) = (self.signals.watched(), Instant::now());
            self.own_appends.runs().retain(|stream, _| watched.binary_search(stream).is_ok());
            if watched.is_empty() {
                pause = None;
                continue;
            }
            let news = self.look(&watched).unwrap_or_else(|fault| {
                // Consumers poll as well, and will meet this fault where they can report it.
                tracing::debug!(?fault, "could not look for other processes' writes");
                false
            });
            let next =
                pause.filter(|_| !news && !asked).map_or(SHORTEST_PAUSE, |last| last * 5 / 4);
            // However many streams are watched, looking takes at most a tenth of a core.
            pause = Some(next.max(began.elapsed() * 10).min(LONGEST_PAUSE));
        }
    }

    /// Wakes the streams whose counts have moved, and says whether there were any. A stream seen
    /// for the first time is woken too: it may have moved since its watcher last read.
    fn look(&mut self, watched: &[StreamId]) -> Outcome<bool> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            absent => absent.insert(self.file.connect(readers::CACHE_KIB)?),
        };
        let version =
            connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
        if self.version == Some(version) && self.counts.keys().eq(watched) {
            return Ok(false);
        }
        let snapshot = Transaction::new(connection, TransactionBehavior::Deferred)?;
        let (mut counts, mut news) = (BTreeMap::new(), false);
        for &stream in watched {
            let (last, count) = (self.counts.get(&stream).copied(), count(&snapshot, stream)?);
            if last != Some(count) && !self.own_appends.explain(stream, [last.flatten(), count]) {
                self.signals.wake(stream);
                news = true;
            }
            counts.insert(stream, count);
        }
        (self.version, self.counts) = (Some(version), counts);
        Ok(news)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test]
    async fn nothing_is_kept_of_a_stream_that_nobody_watches() {
        let (folder, stream) = (tempfile::tempdir().unwrap(), StreamId(1));
        let file = File::find(&folder.path().join("a.db"), true, Duration::ZERO).unwrap();
        let notifier = Notifier::start(Arc::new(file)).unwrap();
        assert!(notifier.own_appends(stream).is_none());

        let watch = notifier.watch(stream);
        notifier.own_appends(stream).unwrap().runs().insert(stream, 0..=1);
        drop(watch);
        let is_kept = || notifier.own_appends.runs().contains_key(&stream);
        let forgotten = async {
            while is_kept() {
                sleep(SHORTEST_PAUSE).await;
            }
        };
        timeout(Duration::from_secs(60), forgotten).await.unwrap();
        notifier.close().await;
    }
}
