//! What a runner gives each of its processors.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Pace, ProcessorStatus, group::GroupPlan, pace};
use crate::{
    Consumer, Control, DeliveryStreamExt, Error, ErrorKind, Log, Record, Result,
    ext::{Failure, failure::Answer},
    link::{Link, View},
    model::key_hash,
    store::Ledgers,
    sync::lock,
};

/// How long an event stays away when the database, not the event, is at fault.
pub(super) const OUTAGE_WAIT: Duration = Duration::from_millis(250);

/// What a runner and its processors share.
#[derive(Debug)]
pub(super) struct RunnerState {
    pub(super) log: Log,
    pub(super) stream: String,
    pub(super) until_caught_up: bool,
    pub(super) statuses: watch::Sender<Vec<ProcessorStatus>>,
    /// Which of them are in lockstep.
    pub(super) in_step: Vec<usize>,
    /// Not a watch, which wakes its tasks in a random order that no seed could replay.
    pub(super) closing: CancellationToken,
    /// Set before `closing` is cancelled.
    pub(super) grace: OnceLock<Duration>,
    pub(super) followed: Mutex<Followed>,
    /// The latest consumer of each processor that has had one.
    pub(super) consumers: Mutex<BTreeMap<usize, Control>>,
}

/// What the workflows of a runner that ends once it has caught up have emitted into its own stream, at
/// once or after a delay. That is part of the backlog, and so is what follows from it. Other new events
/// are not, or on a busy stream the runner would never end.
#[derive(Debug, Default)]
pub(super) struct Followed {
    /// The hashes of their ids.
    ids: BTreeSet<u64>,
    /// Whether the processors have yet to be sent round again for some.
    pub(super) has_news: bool,
}

impl RunnerState {
    /// Whether what `input` emits is part of the backlog, which at first ended at `heads`.
    pub(super) fn follows(&self, input: &Record, heads: &[u64]) -> bool {
        heads.get(input.position().partition() as usize).is_some_and(|&head| {
            input.sequence() <= head || lock(&self.followed).ids.contains(&key_hash(input.id()))
        })
    }

    /// Adds events to the backlog, once they are stored.
    pub(super) fn follow(&self, ids: Vec<String>) {
        let mut followed = lock(&self.followed);
        for id in ids.iter().filter(|_| self.until_caught_up) {
            followed.has_news |= followed.ids.insert(key_hash(id));
        }
    }

    /// Begins to close, unless that has begun.
    pub(super) fn close(&self, grace: Duration) {
        self.grace.get_or_init(|| grace);
        self.closing.cancel();
    }
}

/// One processor's name and options, and its way to the runner's log, status and shutdown. The
/// runner makes it, and the processor's task owns it.
#[derive(Clone, Debug)]
pub(super) struct ProcessorContext {
    pub(super) runner: Arc<RunnerState>,
    pub(super) index: usize,
    pub(super) name: String,
    pub(super) pace: Pace,
    pub(super) concurrency: usize,
    pub(super) rebuild: bool,
    pub(super) version: u32,
    pub(super) accept_gaps: bool,
    pub(super) group: Arc<GroupPlan>,
}

impl ProcessorContext {
    pub(super) fn log(&self) -> &Log {
        &self.runner.log
    }

    pub(super) fn stream(&self) -> &str {
        &self.runner.stream
    }

    pub(super) async fn view(&self, stream: &str, ledgers: Ledgers) -> Result<View> {
        let stream = stream.to_owned();
        self.log().link.run(|link| async move { link.view(&stream, ledgers).await }).await
    }

    pub(super) fn report(&self, change: impl FnOnce(&mut ProcessorStatus)) {
        self.runner.statuses.send_modify(|statuses| change(&mut statuses[self.index]));
    }

    /// Gives the group this processor's settings, and says whether it may run or has stood down.
    pub(super) async fn apply_settings(&self) -> Result<bool> {
        let (group, stream, name) =
            (self.group.clone(), self.stream().to_owned(), self.name.clone());
        let apply = |link: Arc<Link>| async move { group.apply(&link, &stream, &name).await };
        let may_run = self.log().link.run(apply).await?;
        if !may_run {
            self.stand_down();
        }
        Ok(may_run)
    }

    pub(super) fn stand_down(&self) {
        tracing::warn!("the processor stops here, because a higher version has taken over");
        self.report(|status| status.superseded = true);
    }

    pub(super) fn is_closing(&self) -> bool {
        self.runner.closing.is_cancelled() || self.log().link.closing.borrow().is_some()
    }

    /// Completes, with the grace period, when the runner begins to close.
    pub(super) async fn closing(&self) -> Duration {
        self.runner.closing.cancelled().await;
        self.runner.grace.get().copied().unwrap_or_default()
    }

    pub(super) async fn join(&self) -> Result<Consumer> {
        let consumer = self.log().consumer(self.stream(), &self.name);
        let consumer =
            if self.runner.until_caught_up { consumer.until_caught_up() } else { consumer }.await?;
        lock(&self.runner.consumers).insert(self.index, consumer.control());
        Ok(consumer)
    }

    /// Runs `handler` on the consumer's events, at this processor's pace and concurrency.
    pub(super) async fn handle<F: Future<Output = Result<(), Failure>>>(
        &self,
        consumer: Consumer,
        handler: impl Fn(Record) -> F,
    ) -> Result<()> {
        let control = consumer.control();
        let deliveries = pace::feed(self.clone(), consumer, 1).flat_map(stream::iter);
        let work = deliveries.handle(self.concurrency, move |(), record| handler(record));
        self.run_to_close(&control, work).await
    }

    /// Runs `work`, which owns the consumer, and returns once its verdicts are durable.
    pub(super) async fn run_to_close(
        &self,
        control: &Control,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let result = {
            let mut work = pin!(work);
            tokio::select! {
                biased;
                // Handlers lose their leases when the grace ends, and that ends the work.
                grace = self.closing() => {
                    control.begin_close(grace);
                    work.await
                }
                result = &mut work => result,
            }
        };
        result.and(control.closed().await)
    }
}

/// What a database's error means for the event that was being worked on.
pub(super) fn blame(error: Error) -> Failure {
    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::OutcomeUnknown | ErrorKind::Full => {
            tracing::warn!("waiting for the database: {error}");
            Failure::snooze(OUTAGE_WAIT)
        }
        ErrorKind::Invalid | ErrorKind::Database => Failure::from(error),
        _ => halt(error),
    }
}

/// A stop that keeps the error's kind.
pub(super) fn halt(error: Error) -> Failure {
    Failure(Answer::Stop(error))
}
