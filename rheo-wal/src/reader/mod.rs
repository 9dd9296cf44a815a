//! Reads one capture's slot into its stream, over one connection.
//!
//! The order is what makes each change arrive exactly once: append the events, wait until they are
//! durable, store a checkpoint, and only then confirm it to the source. Whatever a kill leaves between
//! those steps, the source sends again, and [`replay`] passes over. [`hold`] sees that retention has
//! left the events to go by.

mod decoder;
mod hold;
mod replay;
mod start;

use std::{
    future,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, SinkExt};
use metrics::counter;
use rheo_core::{Appender, Error, ErrorKind, Event, Log, Position, Result, Timestamp};
use rheo_postgres::source::Source;
use tokio::{
    sync::watch,
    task::yield_now,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use self::{decoder::Decoder, hold::Hold, replay::Stored};
use crate::{
    backfill::{self, Seen, Shared},
    error,
    protocol::{Feed, Frames, Lsn},
    rows::{Change, EventMaker, convert},
    session::Session,
    state::{Checkpoint, Cursor, Definition, Mark, Saved},
    status::Status,
};

/// How often a checkpoint is stored while changes come. Each waits for the appender to run dry.
const SAVE_EVERY: Duration = Duration::from_secs(1);

/// How often the source is asked how the capture stands. A checkpoint follows, even with no change.
const CHECK_EVERY: Duration = Duration::from_secs(5);

/// The rest after a small read. The server sends each message alone, and waking for each costs more
/// than its work. A change that comes after a lull does not wait.
const GATHER: Duration = Duration::from_millis(2);

/// Is told of a table and its backfill, which is `None` once it has finished.
pub(crate) type OnProgress = Arc<dyn Fn(&str, Option<&Cursor>) + Send + Sync>;

/// One capture to read. It outlives the connections that are made for it.
pub(crate) struct Job {
    pub(crate) log: Log,
    pub(crate) capture: Definition,
    pub(crate) source: Source,
    pub(crate) until_caught_up: bool,
    /// Whether the capture is about to be removed. Then only the changes in its slot matter, and
    /// neither its backfill nor a mismatch.
    pub(crate) is_last: bool,
    pub(crate) stop: CancellationToken,
    pub(crate) on_progress: OnProgress,
    /// Set at each checkpoint.
    pub(crate) has_saved: AtomicBool,
}

/// Holds the slot. [`start`] makes it.
struct Reader<'a> {
    job: &'a Job,
    session: Session,
    feed: Feed,
    /// The id of the server's process behind the feed.
    process: u32,
    /// Whether a check has found that process gone.
    is_let_go: bool,
    appender: Appender,
    hold: Hold<'a>,
    maker: EventMaker,
    stored: Stored,
    decoder: Decoder,
    /// Where the last checkpoint is, with its last change and its count of steps.
    saved: (Position, Option<Mark>, u64),
    saved_at: Instant,
    next_check: Instant,
    /// Where to stop, if anywhere.
    goal: Option<Lsn>,
    /// The end of the WAL when the slot was taken.
    started_at: Lsn,
    /// Its end at some check that has not been reached yet, and the source's time then.
    sample: Option<(Lsn, Timestamp)>,
    mismatch: Option<Error>,
}

impl Job {
    /// `None` if the capture is not there, or is being removed.
    pub(crate) async fn load(&self) -> Result<Option<Saved>> {
        Ok(self.capture.load(&self.log).await?.filter(|saved| !saved.checkpoint.is_removed))
    }

    /// Reads until it is told to stop, has caught up or fails, or the capture is removed.
    pub(crate) async fn read(&self) -> Result<()> {
        let waited = self.stop.run_until_cancelled(start::wait_for_slot(self)).await;
        let Some(free) = waited.transpose()?.flatten() else { return Ok(()) };
        let taken = self.stop.run_until_cancelled(start::take_slot(self, free).boxed()).await;
        let outcome = match taken.transpose() {
            Ok(Some(Some(reader))) => reader.run().boxed().await,
            Ok(_) => Ok(None),
            Err(error) => Err(error),
        };
        // What only a reader can find out is stored, for `list` to show.
        if let Err(error) = &outcome
            && !error.is_transient()
            && !matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Closed)
        {
            let fault = error.to_string();
            self.capture.update(&self.log, move |it| it.fault = Some(fault.clone())).await.ok();
        }
        outcome?.filter(|_| !self.is_last).map_or(Ok(()), Err)
    }

    /// Whether there is a `goal`, and `checkpoint` is past it with no backfill to wait for.
    fn is_caught_up(&self, goal: Option<Lsn>, checkpoint: &Checkpoint) -> bool {
        goal.is_some_and(|goal| checkpoint.position >= goal)
            && (self.is_last || checkpoint.backfill.is_none())
    }
}

impl Reader<'_> {
    /// If it has caught up, it answers with what is wrong all the same.
    async fn run(mut self) -> Result<Option<Error>> {
        let (job, started_at) = (self.job, self.started_at);
        let seen = watch::Sender::new(Seen::of(&self.decoder.checkpoint));
        let shared = Shared { seen, fault: watch::Sender::new(None) };
        let capture = job.capture.amended(&self.decoder.checkpoint);
        let backfill = async {
            if !job.is_last {
                backfill::run(&job.source, &capture, started_at, &shared).await;
            }
            future::pending::<Result<()>>().await
        };
        let outcome = tokio::select! {
            outcome = self.follow(&shared) => outcome,
            outcome = backfill => outcome,
        };
        let Self { feed, mut appender, session, mismatch, .. } = self;
        feed.close().await;
        // After a failure, appends may still be on their way. The session's lock must outlast them.
        appender.flush().await.ok();
        session.close().await;
        match outcome {
            Ok(()) if job.stop.is_cancelled() => Ok(None),
            Ok(()) => Ok(mismatch.or(shared.fault.send_replace(None))),
            // Before version 18, the server stops at a change whose publication has gone.
            Err(error) if error::code(&error) == Some("42704") => Err(mismatch.unwrap_or(error)),
            Err(error) => Err(error),
        }
    }

    async fn follow(&mut self, shared: &Shared) -> Result<()> {
        while !self.job.stop.is_cancelled() && !self.is_done(shared) {
            let is_check_due = Instant::now() >= self.next_check;
            // A sample that is still out of reach must not keep a checkpoint away.
            let is_overdue = is_check_due && self.sample.is_some();
            if is_check_due {
                self.check().await?;
            }
            if let Some(frames) = self.feed.receive().await? {
                self.store(&frames).await?;
                self.tell_backfill(shared);
                if frames.are_few() { sleep(GATHER).await } else { yield_now().await }
            }
            let checkpoint = &mut self.decoder.checkpoint;
            let position = checkpoint.position;
            let reached = self.sample.take_if(|(end, _)| position >= *end);
            checkpoint.as_of = reached.map_or(checkpoint.as_of, |(_, at)| at.max(checkpoint.as_of));
            let has_news = (checkpoint.last, checkpoint.steps) != (self.saved.1, self.saved.2);
            if reached.is_some() || is_overdue || has_news && self.saved_at.elapsed() >= SAVE_EVERY
            {
                self.save(shared).await?;
            }
            self.feed.report_if_due().await?;
        }
        self.save(shared).await?;
        if self.decoder.replay.is_over() {
            self.feed.beside(self.hold.end(&mut self.session)).await?;
        }
        Ok(())
    }

    fn is_done(&self, shared: &Shared) -> bool {
        let checkpoint = &self.decoder.checkpoint;
        let is_past = self.goal.is_some_and(|goal| checkpoint.position >= goal);
        let has_given_up = is_past && shared.fault.borrow().is_some();
        let is_caught_up = self.job.is_caught_up(self.goal, checkpoint);
        self.decoder.replay.is_over() && (has_given_up || is_caught_up)
    }

    /// Hands the events of `frames` to the appender. Those before a failure are still stored.
    async fn store(&mut self, frames: &Frames) -> Result<()> {
        let (mut messages, mut ended) = (Vec::new(), Ok(()));
        for (tag, body) in frames.list() {
            match self.feed.read(tag, body) {
                Ok(message) => messages.push(message),
                Err(error) => {
                    ended = Err(error);
                    break;
                }
            }
        }
        let Self { job, feed, session, decoder, maker, stored, appender, .. } = self;
        let work = async {
            let (mut changes, mut failure) = (Vec::new(), ended);
            for message in messages {
                match decoder.take(message, session).await {
                    Ok(change) => changes.extend(change),
                    Err(error) => {
                        failure = Err(error);
                        break;
                    }
                }
            }
            convert(session, &mut changes).await?;
            let (events, made) = make_events(maker, stored, &changes);
            drop(changes);
            if !events.is_empty() {
                let (table, stream) = (job.capture.table.clone(), job.capture.stream.clone());
                counter!("rheo_captured_total", "table" => table, "stream" => stream)
                    .increment(events.len() as u64);
            }
            for event in events {
                appender.feed(event).await?;
            }
            let outcome = made.and(failure);
            if outcome.is_err() {
                appender.flush().await?;
            }
            outcome
        };
        feed.beside(work.boxed()).await
    }

    fn tell_backfill(&self, shared: &Shared) {
        let checkpoint = &self.decoder.checkpoint;
        if shared.seen.borrow().cursor.is_some() {
            shared.seen.send_replace(Seen::of(checkpoint));
            (self.job.on_progress)(&self.job.capture.table, checkpoint.backfill.as_ref());
        }
    }

    /// Stores a checkpoint, and confirms it.
    async fn save(&mut self, shared: &Shared) -> Result<()> {
        let Self { job, feed, session, appender, hold, decoder, saved, .. } = self;
        let Job { log, capture, .. } = *job;
        feed.beside(appender.flush()).await?;
        self.saved_at = Instant::now();
        if !decoder.replay.is_over() {
            return Ok(());
        }
        let checkpoint = &mut decoder.checkpoint;
        let stream = feed.beside(log.stream(&capture.stream)).await?;
        checkpoint.heads = stream.partitions.iter().map(|partition| partition.head).collect();
        checkpoint.fault = shared.fault.borrow().as_ref().map(Error::to_string);
        let at = feed.beside(capture.save(log, checkpoint, Some(saved.0))).await?;
        *saved = (at, checkpoint.last, checkpoint.steps);
        job.has_saved.store(true, Ordering::Relaxed);
        feed.confirm(checkpoint.position).await?;
        feed.beside(hold.advance(session, &stream)).await
    }

    /// Asks over the other connection. That is also how a feed that has gone silent is noticed: the
    /// server ends one that it does not hear from.
    async fn check(&mut self) -> Result<()> {
        let capture = &self.job.capture;
        let status = self.feed.beside(Status::read(&mut self.session, capture)).await?;
        let mismatch = status.mismatch(capture, &self.decoder.checkpoint);
        if let (None, Some(mismatch), None) = (&self.mismatch, &mismatch, self.goal) {
            let amended = capture.amended(&self.decoder.checkpoint);
            let fault = status.commands(&amended).complete(&mismatch.to_string());
            tracing::error!("the capture of {} is broken: {fault}", capture.table);
        }
        self.mismatch = mismatch;
        // Whatever the server has sent before it let go says more, so that gets one more round.
        let is_held = status.usable_slot(capture)?.reader == Some(self.process);
        if !is_held && std::mem::replace(&mut self.is_let_go, true) {
            return Err(error::lost(
                &self.session.place,
                "it has ended the replication connection",
            ));
        }
        if self.mismatch.is_none() && !status.may_have_gap(&self.decoder.checkpoint) {
            self.feed.beside(status.refresh_baseline(&mut self.session, capture)).await?;
        }
        // The sooner a change to a column is seen, the fewer rows it leaves in doubt.
        self.feed.beside(self.decoder.update_versions(&mut self.session)).await?;
        self.sample.get_or_insert((status.end, status.now));
        self.next_check = Instant::now() + CHECK_EVERY;
        Ok(())
    }
}

/// The events of `changes` that the stream lacks, as far as they could be made.
fn make_events(
    maker: &mut EventMaker,
    stored: &Stored,
    changes: &[Change<'_>],
) -> (Vec<Event>, Result<()>) {
    let mut events = Vec::with_capacity(changes.len());
    let made = changes.iter().try_for_each(|change| maker.make(change, &mut events));
    let new = events.into_iter().filter(|(mark, event)| !stored.has(*mark, event));
    (new.map(|(_, event)| event).collect(), made)
}
