//! What all the parts of one [`Log`](crate::Log) share: its store, its tasks and its
//! failures, and the snapshots that are read through them.

mod announcement;
mod clock;
mod dead;
mod divergence;
mod idle_polls;
mod key_locks;
mod scheduler;
mod start;
mod tail_cache;
mod view;

use std::{
    collections::BTreeMap,
    fmt, panic,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

pub(crate) use clock::Clock;
pub(crate) use divergence::{SIGHTINGS, diverged, outran, went_backwards};
pub(crate) use idle_polls::{IdlePoller, IdlePolls};
pub(crate) use scheduler::Scheduler;
pub(crate) use tail_cache::{TailCache, TailCaches};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
pub(crate) use view::{View, decode_ledger, ledger_name};

use crate::{
    Error, ErrorKind, Result,
    backoff::Backoff,
    model::time,
    store::{Store, StreamRow},
    sync::lock,
};

/// Long enough for a database to restart or fail over.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);

/// How often a reader that has caught up looks again, unless a hint comes first.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn check_poll_interval(interval: Duration) -> Result<Duration> {
    if interval < Duration::from_millis(1) {
        return Err(Error::invalid(format!("the poll interval is {interval:?}; the least is 1ms")));
    }
    Ok(time::bounded(interval))
}

/// A log's connection to its store. It owns the log's tasks, and decides how long a failing call is
/// retried. Every builder and task holds it, and all clones of a `Log` share one.
pub(crate) struct Link {
    pub(crate) store: Arc<dyn Store>,
    /// Lets one suspect out at a time. The logs of a process share it.
    pub(crate) suspects: Arc<Semaphore>,
    pub(crate) tails: TailCaches,
    pub(crate) idle_polls: Arc<IdlePolls>,
    pub(crate) key_locks: key_locks::KeyLocks,
    /// The consumers' tasks. A close waits for them first, since their handlers may still append.
    pub(crate) consumers: TaskTracker,
    /// Every other task.
    pub(crate) tasks: TaskTracker,
    /// Once a close has begun, when its grace ends.
    pub(crate) closing: watch::Sender<Option<Instant>>,
    /// Cancelled once no new work is taken.
    pub(crate) closed: CancellationToken,
    /// The first fatal fault of a background task.
    pub(crate) failure: watch::Sender<Option<Error>>,
    /// Failed writes that no caller has been told of, by the sink that they went through.
    pub(crate) untold: Mutex<BTreeMap<u64, Error>>,
    /// Absent from a link that serves no consumer.
    pub(crate) scheduler: Option<Box<dyn Scheduler>>,
    patience: Mutex<Duration>,
    faults: AtomicU64,
    /// Streams by name, as last seen. A stale one is found out by its id.
    streams: Mutex<BTreeMap<Arc<str>, KnownStream>>,
}

/// A stream as a look-up found it.
#[derive(Clone, Debug)]
pub(crate) struct KnownStream {
    pub(crate) row: StreamRow,
    pub(crate) loaded_at: Instant,
}

impl Link {
    pub(crate) fn new(store: Arc<dyn Store>, suspects: Arc<Semaphore>) -> Self {
        Self {
            store,
            suspects,
            tails: TailCaches::default(),
            idle_polls: Arc::default(),
            key_locks: key_locks::KeyLocks::default(),
            consumers: TaskTracker::new(),
            tasks: TaskTracker::new(),
            closing: watch::Sender::new(None),
            closed: CancellationToken::new(),
            failure: watch::Sender::new(None),
            untold: Mutex::default(),
            scheduler: None,
            patience: Mutex::new(DEFAULT_PATIENCE),
            faults: AtomicU64::new(0),
            streams: Mutex::default(),
        }
    }

    /// The same store, for background work that gives up at the first fault, and so never holds up
    /// a close by waiting for the database to come back.
    pub(crate) fn impatient(&self) -> Self {
        let (closed, patience) = (self.closed.clone(), Mutex::new(Duration::ZERO));
        Self { closed, patience, ..Self::new(self.store.clone(), self.suspects.clone()) }
    }

    pub(crate) fn patience(&self) -> Duration {
        *lock(&self.patience)
    }

    pub(crate) fn set_patience(&self, patience: Duration) {
        *lock(&self.patience) = time::bounded(patience);
    }

    /// How many calls have failed in [`retry`](Self::retry). After one, the database may be another.
    pub(crate) fn faults(&self) -> u64 {
        self.faults.load(Relaxed)
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        if self.closed.is_cancelled() { Err(Error::closed()) } else { Ok(()) }
    }

    /// Waits for the consumers, and then takes no new work and waits for every other task.
    pub(crate) async fn finish_tasks(&self) {
        self.consumers.close();
        self.consumers.wait().await;
        self.closed.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Reports a fault that ended a background task.
    pub(crate) fn fail(&self, error: &Error) {
        tracing::error!(kind = ?error.kind(), "{error}");
        self.record_failure(error);
    }

    /// The same, for a caller that logs it itself.
    pub(crate) fn record_failure(&self, error: &Error) {
        self.failure
            .send_if_modified(|first| first.is_none() && first.replace(error.clone()).is_none());
    }

    /// Runs `work` in a task of its own, so that dropping this future leaves no call half made.
    pub(crate) async fn run<T, F>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.check_open()?;
        match self.tasks.spawn(work(self.clone())).await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(payload)) => panic::resume_unwind(payload),
            Err(Err(_)) => Err(Self::runtime_gone()),
        }
    }

    pub(crate) fn runtime_gone() -> Error {
        Error::new(
            ErrorKind::OutcomeUnknown,
            "the Tokio runtime shut down before the work was done",
        )
    }

    /// Makes a call that is safe to repeat, riding out passing faults for as long as is patient.
    pub(crate) async fn retry<T, F>(&self, call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.retry_from(Instant::now(), call).await
    }

    /// The same, for work that has been waiting since `start`.
    pub(crate) async fn retry_from<T, F>(
        &self,
        start: Instant,
        mut call: impl FnMut() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (mut backoff, mut in_doubt) = (None, false);
        loop {
            let error = match call().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            self.faults.fetch_add(1, Relaxed);
            let left = self.patience().saturating_sub(start.elapsed());
            if !error.is_transient() || left.is_zero() {
                // A later refusal does not prove that an earlier try never lands.
                return Err(match in_doubt && error.kind() != ErrorKind::OutcomeUnknown {
                    true => error.reworded(
                        ErrorKind::OutcomeUnknown,
                        format!("{error} (an earlier try may have been applied)"),
                    ),
                    false => error,
                });
            }
            in_doubt |= error.kind() == ErrorKind::OutcomeUnknown;
            if backoff.is_none() {
                tracing::warn!("trying again for up to {left:.0?}: {error}");
            }
            sleep(backoff.get_or_insert_with(Backoff::for_faults).next().min(left)).await;
        }
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}
