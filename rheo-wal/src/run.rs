//! Keeps a reader going for every capture, through failures, additions and removals.

use std::{
    collections::BTreeMap,
    fmt, panic,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use rheo_core::{Error, ErrorKind, Result};
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Backfill, Captures, error,
    reader::{Job, OnProgress},
    remedy::cause_of_restart,
    state::{self, Cursor, Definition},
    status::Status,
};

/// How often the log is asked for new captures.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// The waits between tries double from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LAST_PAUSE: Duration = Duration::from_secs(2);

/// How long a run that is to end rides out an outage, as long as a log does by default.
const PATIENCE: Duration = Duration::from_secs(30);

/// How long a log that is down may delay the end of a reader.
const CLEANUP_PATIENCE: Duration = Duration::from_secs(3);

/// The captures about to be run, from [`Captures::run`]. Await it.
#[must_use = "nothing is read until this is awaited"]
pub struct Run {
    captures: Captures,
    until: Until,
    stop: CancellationToken,
    on_progress: OnProgress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Until {
    Stopped,
    AllHaveFailed,
    CaughtUp,
}

/// Each task answers with its capture's id.
type Readers = JoinSet<(String, Result<()>)>;

impl Captures {
    /// Reads every capture into its stream, backfills included, and those that are added later too.
    ///
    /// Each committed change is stored exactly once, and those to one row in order. Any number of
    /// processes may do this: one has each capture's slot, and another takes over if that one ends.
    ///
    /// Outages of either database are ridden out. A capture that would miss changes stops for good,
    /// which is logged, and which [`list`](Self::list) shows. The others go on.
    ///
    /// # Errors
    /// [`Closed`](ErrorKind::Closed) once the log is. For a run that [ends](Run::until_caught_up) by
    /// itself, a capture's error too, which is [`Diverged`](ErrorKind::Diverged) for missed changes.
    ///
    /// # Cancel safety
    /// It may be dropped, or its process killed, at any time.
    pub fn run(&self) -> Run {
        let (stop, on_progress) =
            (CancellationToken::new(), Arc::new(|_: &str, _: Option<&Cursor>| {}));
        Run { captures: self.clone(), until: Until::Stopped, stop, on_progress }
    }
}

impl Run {
    /// Ends once every change that had committed at the start is stored, and every backfill has
    /// finished. It then fails if any capture is broken, or a database was out of reach for 30 s.
    pub fn until_caught_up(mut self) -> Self {
        self.until = Until::CaughtUp;
        self
    }

    /// Ends with an error if there are captures, and all of them have stopped for good.
    pub fn until_all_have_failed(mut self) -> Self {
        self.until = Until::AllHaveFailed;
        self
    }

    /// Ends once `stop` is cancelled, with a last checkpoint for each capture.
    pub fn stop_on(mut self, stop: CancellationToken) -> Self {
        self.stop = stop;
        self
    }

    /// Calls `progress` with a table and its backfill, whenever that may have moved, and with `None`
    /// when it has finished.
    pub fn on_progress(
        mut self,
        progress: impl Fn(&str, Option<Backfill>) + Send + Sync + 'static,
    ) -> Self {
        self.on_progress = Arc::new(move |table: &str, cursor: Option<&Cursor>| {
            progress(table, cursor.map(Backfill::of));
        });
        self
    }

    async fn catch_up(self) -> Result<()> {
        let (mut readers, mut failures) = (Readers::new(), Vec::new());
        for capture in state::definitions(&self.captures.log).await? {
            if capture.load(&self.captures.log).await?.is_none() {
                let message = format!("adding the capture of {} has not finished", capture.table);
                failures.push(Error::new(ErrorKind::Conflict, message));
            }
            self.spawn(&mut readers, capture);
        }
        while let Some(joined) = readers.join_next().await {
            failures.extend(outcome(joined).1.err());
        }
        all_of(failures)
    }

    async fn supervise(self) -> Result<()> {
        // Each capture that has a reader, or the error that ended its last.
        let (mut readers, mut known) = (Readers::new(), BTreeMap::<String, Option<Error>>::new());
        let mut has_warned = false;
        while let Some(listed) =
            self.stop.run_until_cancelled(state::definitions(&self.captures.log)).await
        {
            match listed {
                Ok(captures) => {
                    known.retain(|id, failure| {
                        failure.is_none() || captures.iter().any(|it| it.id == *id)
                    });
                    for capture in captures {
                        if !known.contains_key(&capture.id) {
                            known.insert(capture.id.clone(), None);
                            self.spawn(&mut readers, capture);
                        }
                    }
                    has_warned = false;
                }
                Err(error) if error.kind() == ErrorKind::Closed => return Err(error),
                // A log that is down is reported by whatever needs it.
                Err(error) if has_warned || error.is_transient() => {}
                Err(error) => {
                    tracing::warn!("the WAL captures cannot be listed: {error}");
                    has_warned = true;
                }
            }
            if self.until == Until::AllHaveFailed && known.values().all(Option::is_some) {
                all_of(known.values().flatten().cloned().collect())?;
            }
            self.stop.run_until_cancelled(sleep(LOOK_EVERY)).await;
            while let Some(joined) = readers.try_join_next() {
                let (id, ended) = outcome(joined);
                known.remove(&id);
                if let Err(error) = ended {
                    tracing::error!("{error}");
                    known.insert(id, Some(error));
                }
            }
        }
        while readers.join_next().await.is_some() {}
        Ok(())
    }

    fn spawn(&self, readers: &mut Readers, capture: Definition) {
        let (id, table) = (capture.id.clone(), capture.table.clone());
        let job = self.captures.source_of(&capture).map(|source| Job {
            log: self.captures.log.clone(),
            capture,
            source,
            until_caught_up: self.until == Until::CaughtUp,
            is_last: false,
            stop: self.stop.clone(),
            on_progress: self.on_progress.clone(),
            has_saved: AtomicBool::new(false),
        });
        readers.spawn(async move {
            let ended = match job {
                Ok(job) => match keep_reading(&job).await {
                    Ok(()) => {
                        timeout(CLEANUP_PATIENCE, delete_group_if_removed(&job)).await.ok();
                        Ok(())
                    }
                    Err(error) => Err(with_commands(&job, error).await),
                },
                Err(error) => Err(error),
            };
            let named = |error: Error| {
                error.reworded(error.kind(), format!("the capture of {table} is broken: {error}"))
            };
            (id, ended.map_err(named))
        });
    }
}

/// Connects again after each failure that may pass or be mended.
pub(crate) async fn keep_reading(job: &Job) -> Result<()> {
    let (mut pause, mut told, mut failing_since) = (FIRST_PAUSE, String::new(), None);
    while let Err(error) = job.read().await {
        // A slot that has gone with its capture is no loss.
        if matches!(job.stop.run_until_cancelled(job.load()).await, Some(Ok(None))) {
            break;
        }
        if job.has_saved.swap(false, Ordering::Relaxed) {
            (pause, told, failing_since) = (FIRST_PAUSE, String::new(), None);
        }
        let is_long = failing_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE;
        // Another reader or an operator stored a checkpoint, or another reader was first to the slot.
        let is_race = error.kind() == ErrorKind::Conflict || error::code(&error) == Some("55006");
        let is_final = matches!(error.kind(), ErrorKind::Diverged | ErrorKind::Closed)
            || job.until_caught_up && (is_long || !is_race && !error.is_transient());
        if is_final {
            return Err(error);
        }
        if !is_race && told != error.to_string() {
            told = error.to_string();
            tracing::warn!("the capture of {} will try again: {told}", job.capture.table);
        }
        job.stop.run_until_cancelled(sleep(pause)).await;
        pause = (pause * 2).min(LAST_PAUSE);
    }
    Ok(())
}

/// A reader may make its group just after a removal has deleted it, and nothing else would then free
/// the stream's retention. A removal unregisters first, so either it or this sees the group.
async fn delete_group_if_removed(job: &Job) -> Result<()> {
    if job.capture.is_registered(&job.log).await? {
        return Ok(());
    }
    job.capture.delete_group(&job.log).await
}

/// Adds the commands to an error that needs the capture to start again.
async fn with_commands(job: &Job, error: Error) -> Error {
    let fault = error.to_string();
    if cause_of_restart(&fault).is_none() {
        return error;
    }
    let complete = async {
        let capture = job.capture.amended(&job.load().await.ok()??.checkpoint);
        let status = Status::ask(&job.source, &capture).await.ok()?;
        Some(status.commands(&capture).complete(&fault))
    };
    let message = job.stop.run_until_cancelled(complete).await.flatten();
    let message = message.unwrap_or_else(|| format!("{fault}; `rheo capture list` says how"));
    error.reworded(error.kind(), message)
}

fn outcome<T>(joined: Result<T, JoinError>) -> T {
    // No task is aborted while its set is in use, so this is a panic.
    joined.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
}

/// One error that says all of `failures`, if there are any.
fn all_of(failures: Vec<Error>) -> Result<()> {
    let Some(first) = failures.first() else { return Ok(()) };
    let all = Vec::from_iter(failures.iter().map(Error::to_string));
    Err(first.reworded(first.kind(), all.join(". Also, ")))
}

impl IntoFuture for Run {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        match self.until {
            Until::CaughtUp => Box::pin(self.catch_up()),
            Until::Stopped | Until::AllHaveFailed => Box::pin(self.supervise()),
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("until", &self.until).finish_non_exhaustive()
    }
}
