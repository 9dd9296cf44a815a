//! Drives a push from a group, and turns the endpoint's answers into verdicts.

use std::{
    fmt::Display,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use axum::http::StatusCode;
use futures::StreamExt;
use metrics::counter;
use rheo_core::{Consumer, DeliveryStreamExt, ErrorKind, Failure, Log, Order, Record, Result};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tower::{Service, ServiceExt};
use tracing::Instrument;

use super::{Push, retry_after};

/// With waits that double from a second up to an hour, these attempts span about a day.
const ATTEMPTS: u32 = 36;
const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// Events that fail in a row before the endpoint is taken to be down, and the pause between the trials
/// that follow.
const FAILURES: usize = 16;
const PAUSE: Duration = Duration::from_secs(1);

/// How long the requests that are out may take at a stop. It is a log's own grace.
const GRACE: Duration = Duration::from_secs(10);

/// The least time between two warnings that a push is failing.
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

/// A push at work on one group.
struct Run<'a> {
    push: &'a Push,
    log: &'a Log,
    stream: &'a str,
    group: &'a str,
    stop: &'a CancellationToken,
    /// When a failure was last logged.
    warned: Mutex<Option<Instant>>,
}

impl Push {
    /// Sends the events of `group` until `stop` is cancelled, with the group's order, retries and dead
    /// letters. A 2xx acks, a 410 pauses the group, and anything else is a retry.
    ///
    /// It creates the stream and the group if they are missing. Such a group starts at the beginning,
    /// and retries for about a day. If it has an [order](Self::order), a dead letter holds back the
    /// events behind it. Once 16 events have failed with no success between, no attempt is spent.
    ///
    /// # Errors
    /// The consumer's fatal fault, or [`Conflict`](ErrorKind::Conflict) if the group has another
    /// [order](Self::order) than was given. An outage of the database is ridden out.
    pub async fn run(
        &self,
        log: &Log,
        stream: &str,
        group: &str,
        stop: &CancellationToken,
    ) -> Result<()> {
        let run = Run { push: self, log, stream, group, stop, warned: Mutex::default() };
        let consumer = loop {
            match stop.run_until_cancelled(run.join()).await {
                None => return Ok(()),
                Some(Err(error)) if error.is_transient() => sleep(PAUSE).await,
                Some(joined) => break joined?,
            }
        };
        let control = consumer.control();
        let attempts = consumer.map(|delivery| {
            let attempt = delivery.attempt();
            delivery.map(|()| attempt)
        });
        let deliver = |attempt, record| run.deliver(attempt, record);
        let work = attempts.breaker(FAILURES, PAUSE).handle(self.concurrency, deliver);
        // At the level of the warnings inside it, which it tells apart from those of other pushes.
        let work = work.instrument(tracing::warn_span!("push", stream, group));
        control.run_until(work, stop.cancelled(), GRACE).await?.unwrap_or(Ok(()))
    }

    /// Creates the stream and the group if they are missing, and checks the group's order.
    pub(crate) async fn set_up(&self, log: &Log, stream: &str, group: &str) -> Result<()> {
        log.create_stream(stream).await?;
        let mut create = log.create_group(stream, group);
        match log.group(stream, group).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // Or a redrive would send an old event after newer ones, which the order forbids.
                let is_ordered = self.order.is_some_and(|order| order != Order::Any);
                create = create.block_on_dead(is_ordered);
                create = create.max_attempts(ATTEMPTS).max_retry_delay(LONGEST_WAIT);
            }
            found => drop(found?),
        }
        self.order.into_iter().fold(create, |create, order| create.order(order)).await?;
        Ok(())
    }

    /// As [`run`](Self::run), but it outlasts the deletion of its group.
    pub(crate) async fn keep_running(
        &self,
        log: &Log,
        stream: &str,
        group: &str,
        stop: &CancellationToken,
    ) -> Result<()> {
        loop {
            match self.run(log, stream, group, stop).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                ended => return ended,
            }
            tracing::warn!(
                stream,
                group,
                "the push's group does not exist; the push resumes when you create the group"
            );
            // Creating the group here would undo the deletion, and send every event again.
            if stop.run_until_cancelled(until_created(log, stream, group)).await.is_none() {
                return Ok(());
            }
        }
    }
}

/// Waits until the group exists, or the log is closed.
async fn until_created(log: &Log, stream: &str, group: &str) {
    loop {
        sleep(PAUSE).await;
        let fault = log.group(stream, group).await.err();
        if fault.is_none_or(|error| error.kind() == ErrorKind::Closed) {
            return;
        }
    }
}

impl Run<'_> {
    async fn join(&self) -> Result<Consumer> {
        let Self { push, log, stream, group, .. } = *self;
        push.set_up(log, stream, group).await?;
        log.consumer(stream, group).await
    }

    /// Logs a failure, unless another has been logged lately.
    fn warn(&self, why: &dyn Display) {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        if warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *warned = Some(Instant::now());
            tracing::warn!("a push failed (logged at most once a minute): {why}");
        }
    }

    async fn deliver(&self, attempt: u32, record: Record) -> Result<(), Failure> {
        let Self { log, stream, group, .. } = *self;
        let mut push = self.push.clone();
        let Some(ready) = self.stop.run_until_cancelled(push.ready()).await else {
            return Err(Failure::snooze(Duration::ZERO));
        };
        let answer = ready?.call(record).await;
        if let Ok(answer) = &answer
            && answer.status().is_success()
        {
            return Ok(());
        }
        let labels = [("stream", stream.to_owned()), ("group", group.to_owned())];
        counter!("rheo_push_failures_total", &labels).increment(1);
        let answer = answer.map_err(Failure::from).inspect_err(|why| self.warn(why))?;
        let why = format!("the endpoint answered {}", answer.status());
        if answer.status() == StatusCode::GONE {
            log.pause_group(stream, group).await?;
            tracing::warn!("{why}, so the group is paused until you resume it");
            return Err(Failure::snooze(PAUSE));
        }
        self.warn(&why);
        let Some(asked) = retry_after(answer.headers()) else { return Err(Failure::retry(why)) };
        // The settings may have been changed since the start.
        let settings = log.group(stream, group).await?;
        let backoff = settings.retry_delay.saturating_mul(2u32.saturating_pow(attempt - 1));
        match asked > backoff.min(settings.max_retry_delay.max(settings.retry_delay)) {
            true => Err(Failure::retry_after(asked, why)),
            false => Err(Failure::retry(why)),
        }
    }
}
