//! Wake-ups between processes.
//!
//! SQLite has no notifications. A write that gives a stream something new to read raises the
//! stream's count in `rheo_signals`, in the same transaction. While anybody watches, a thread asks
//! whether the database has changed, which reads only shared memory, and if so reads the counts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    time::{Duration, Instant},
};

use rheo_core::{
    Result,
    store::{Signals, StreamId, Watch},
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

/// The watchers in this process, and the thread that looks out for them. Dropping it ends the
/// thread.
#[derive(Debug)]
pub(crate) struct Notifier {
    signals: Arc<Signals>,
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
        let signals = Arc::<Signals>::default();
        let (requests, inbox) = mpsc::channel();
        let (running, alive) = tokio::sync::watch::channel(());
        let poller = Poller {
            file,
            signals: signals.clone(),
            connection: None,
            version: None,
            counts: BTreeMap::new(),
        };
        connection::spawn("rheo-notifier", move || {
            poller.serve(&inbox);
            drop(alive);
        })?;
        Ok(Self { signals, requests, running })
    }

    pub(crate) fn watch(&self, stream: StreamId) -> Watch {
        let watch = self.signals.watch(stream);
        self.expect_news();
        watch
    }

    pub(crate) fn wake(&self, stream: StreamId) {
        self.signals.wake(stream);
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
        let mut select =
            snapshot.prepare_cached("SELECT count FROM rheo_signals WHERE stream_id = ?")?;
        let (mut counts, mut news) = (BTreeMap::new(), false);
        for &stream in watched {
            let count = select.query_row([stream.0], |row| row.get(0)).optional()?;
            if self.counts.get(&stream) != Some(&count) {
                self.signals.wake(stream);
                news = true;
            }
            counts.insert(stream, count);
        }
        (self.version, self.counts) = (Some(version), counts);
        Ok(news)
    }
}
