//! Hosting processors.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::BoxFuture;
use tokio::{sync::watch, time::sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use super::{
    Job, Pace, Processor, ProcessorContext,
    context::{OUTAGE_WAIT, RunnerState},
    group::GroupPlan,
};
use crate::{Error, ErrorKind, Log, Result, catalog::nearest, log::DEFAULT_GRACE, sync::lock};

impl Log {
    /// Hosts [processors](Processor) on a stream.
    pub fn runner(&self, stream: &str) -> RunnerBuilder {
        let (log, stream) = (self.clone(), stream.to_owned());
        RunnerBuilder { log, stream, processors: Vec::new(), until_caught_up: false }
    }
}

/// A runner about to start, from [`Log::runner`]. Await it.
#[derive(Debug)]
#[must_use = "nothing runs until this is awaited"]
pub struct RunnerBuilder {
    log: Log,
    stream: String,
    processors: Vec<Processor>,
    until_caught_up: bool,
}

/// Processors at work, each in a task of its own, from [`Log::runner`].
///
/// One that stops, panics or meets a fatal fault **halts alone**. Its event goes back at no cost,
/// and the reason is logged and shown in [`status`](Self::status). It goes on from that same event
/// when it is [resumed](Self::resume), or next hosted.
///
/// ```
/// # use rheo_core::prelude::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rheo_core::Result<()> {
/// # let log = Log::memory();
/// # log.create_stream("orders").await?;
/// # let shutdown = async {};
/// let mail = |order: Record| async move { Ok(println!("thank you for {}", order.id())) };
/// let runner = log.runner("orders").with(Processor::reactor("mail", mail)).await?;
/// tokio::select! {
///     () = shutdown => {}
///     _ = runner.finished() => {}
/// }
/// runner.close().await
/// # }
/// ```
///
/// # Cancel safety
/// Dropping it begins a graceful close, which [`Log::close`] waits for.
#[derive(Debug)]
#[must_use = "dropping a runner closes it"]
pub struct Runner {
    runner: Arc<RunnerState>,
    tasks: TaskTracker,
}

/// A processor at one moment. For its backlog, see [`Log::lag`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProcessorStatus {
    /// Its name.
    pub name: String,
    /// Whether it is at work or waiting for some: it has neither halted nor ended.
    pub running: bool,
    /// Why it has halted, if it has.
    pub halted: Option<Error>,
    /// Events that [`Pace::Latest`] has skipped since the runner started.
    pub skipped: u64,
    /// Its dead letters that hold back later events, until they are redriven or discarded. A runner
    /// that ends once it has caught up does not wait for those.
    pub blocking: u64,
    /// Whether it has ended because a higher [version](Processor::version) has taken over.
    pub superseded: bool,
    /// It is not to end with its present consumer.
    pub(super) runs_again: bool,
}

impl RunnerBuilder {
    /// Adds a processor.
    pub fn with(mut self, processor: Processor) -> Self {
        self.processors.push(processor);
        self
    }

    /// Ends the processors once they have settled what was there when they started, the scheduled
    /// events that are due, and whatever the runner's own workflows emit into the stream from those.
    pub fn until_caught_up(mut self) -> Self {
        self.until_caught_up = true;
        self
    }

    async fn start(self) -> Result<Runner> {
        let Self { log, stream, processors, until_caught_up } = self;
        for (index, processor) in processors.iter().enumerate() {
            processor.check()?;
            let name = &processor.name;
            if processors[..index].iter().any(|earlier| earlier.name == *name) {
                let message = format!("two processors are named {name:?}; give each its own name");
                return Err(Error::invalid(message));
            }
        }
        let groups = Vec::from_iter(processors.iter().map(GroupPlan::of));
        for (processor, group) in processors.iter().zip(&groups) {
            group.create(&log, &stream, &processor.name).await?;
        }
        let status = |it: &Processor| ProcessorStatus {
            name: it.name.clone(),
            running: true,
            halted: None,
            skipped: 0,
            blocking: 0,
            superseded: false,
            runs_again: false,
        };
        let in_step = |&index: &usize| matches!(processors[index].pace, Pace::Lockstep { .. });
        let runner = Arc::new(RunnerState {
            log,
            stream,
            until_caught_up,
            statuses: watch::Sender::new(processors.iter().map(status).collect()),
            in_step: (0..processors.len()).filter(in_step).collect(),
            closing: CancellationToken::new(),
            grace: OnceLock::new(),
            followed: Default::default(),
            consumers: Default::default(),
        });
        let tasks = TaskTracker::new();
        for (index, (processor, group)) in processors.into_iter().zip(groups).enumerate() {
            let Processor { name, pace, concurrency, rebuild, version, accept_gaps, job, .. } =
                processor;
            let span = tracing::info_span!("processor", stream = runner.stream, name);
            let context = ProcessorContext {
                runner: runner.clone(),
                index,
                name,
                pace,
                concurrency,
                rebuild,
                version,
                accept_gaps,
                group: group.into(),
            };
            tasks.spawn(supervise(context, job).instrument(span));
        }
        tasks.close();
        Ok(Runner { runner, tasks })
    }
}

async fn supervise(context: ProcessorContext, mut job: Box<dyn Job>) {
    let mut statuses = context.runner.statuses.subscribe();
    loop {
        let result = job.run(&context).await;
        let closing = context.is_closing();
        let halted = match result {
            Err(error) if error.is_transient() && !closing => {
                tracing::warn!("waiting for the database: {error}");
                sleep(OUTAGE_WAIT).await;
                continue;
            }
            Err(error) if error.kind() == ErrorKind::Closed && closing => None,
            result => {
                result.err().map(|error| error.about(format_args!("processor {:?}", context.name)))
            }
        };
        if let Some(error) = &halted {
            tracing::error!(kind = ?error.kind(), "{error}");
        }
        // In one step, so that `finished` never sees every processor at rest while one has work to come.
        let has_news = std::mem::take(&mut lock(&context.runner.followed).has_news) && !closing;
        context.runner.statuses.send_modify(|statuses| {
            for status in
                statuses.iter_mut().filter(|it| has_news && it.halted.is_none() && !it.superseded)
            {
                (status.runs_again, status.running) = (status.running, true);
            }
            let own = &mut statuses[context.index];
            own.running = std::mem::take(&mut own.runs_again)
                && halted.is_none()
                && !closing
                && !own.superseded;
            own.halted = halted;
        });
        tokio::select! {
            biased;
            _ = context.closing() => return,
            _ = statuses.wait_for(|statuses| statuses[context.index].running) => {}
        }
    }
}

impl IntoFuture for RunnerBuilder {
    type Output = Result<Runner>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

impl Runner {
    /// How each processor is doing, in the order in which they were added.
    pub fn status(&self) -> Vec<ProcessorStatus> {
        let mut statuses = self.runner.statuses.borrow().clone();
        for (&index, consumer) in lock(&self.runner.consumers).iter() {
            statuses[index].blocking = consumer.status().blocking;
        }
        statuses
    }

    /// Starts a halted processor again, at the event where it halted. Any other is left as it is.
    ///
    /// # Errors
    /// [`NotFound`](ErrorKind::NotFound) if the runner has none of that name.
    pub fn resume(&self, name: &str) -> Result<()> {
        let statuses = self.status();
        let Some(index) = statuses.iter().position(|status| status.name == name) else {
            let hint = nearest(name, statuses.iter().map(|status| &*status.name));
            let message = format!("the runner has no processor {name:?}{hint}");
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        self.runner
            .statuses
            .send_modify(|all| all[index].running |= all[index].halted.take().is_some());
        Ok(())
    }

    /// Completes, with the reason, when any processor is halted. The others go on.
    pub async fn halted(&self) -> Error {
        let mut statuses = self.runner.statuses.subscribe();
        let seen = statuses.wait_for(|all| first_halt(all).is_err()).await;
        seen.ok().and_then(|all| first_halt(&all).err()).unwrap_or_else(Error::closed)
    }

    /// Waits until no processor is running: each has caught up, halted, or seen the log close.
    ///
    /// # Errors
    /// The reason of the first that is halted.
    pub async fn finished(&self) -> Result<()> {
        let mut statuses = self.runner.statuses.subscribe();
        let seen = statuses.wait_for(|all| all.iter().all(|status| !status.running)).await;
        first_halt(&seen.map_err(|_| Error::closed())?)
    }

    /// Stops pulling, gives the work in hand ten seconds to finish, and returns once its verdicts
    /// are durable. What is not finished in time goes back at no cost.
    ///
    /// # Errors
    /// As [`finished`](Self::finished).
    pub async fn close(self) -> Result<()> {
        self.close_within(DEFAULT_GRACE).await
    }

    /// As [`close`](Self::close), giving the work in hand `grace`.
    pub async fn close_within(self, grace: Duration) -> Result<()> {
        self.runner.close(grace);
        self.tasks.wait().await;
        first_halt(&self.status())
    }
}

fn first_halt(statuses: &[ProcessorStatus]) -> Result<()> {
    statuses.iter().find_map(|status| status.halted.clone()).map_or(Ok(()), Err)
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.runner.close(DEFAULT_GRACE);
    }
}
