//! Consuming through the user's program, whose exit status settles each event.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use rheo_core::{Delivery, Log, json::Object};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    Consume, End,
    program::{Outcome, Program},
};
use crate::output::{note, text};

/// How long runs get to finish after a signal. Kubernetes and systemd wait longer before they kill.
const GRACE: Duration = Duration::from_secs(10);

/// A service manager signals the program and this process together, in no set order. A run that a
/// signal has ended waits this long to learn whether it was a shutdown.
const SIGNAL_SPREAD: Duration = Duration::from_millis(100);

impl Consume {
    pub(super) async fn handle(
        &self,
        log: &Log,
        stop: &CancellationToken,
        program: &Program,
    ) -> Result<End> {
        let at_start = log.lag(&self.stream, &self.group).await?.partitions;
        let mut left = self.limit.unwrap_or(u64::MAX);
        loop {
            let has_late_retry = self.round(log, stop, program, &mut left).await?;
            if stop.is_cancelled() {
                return Ok(End::Signal);
            }
            if left == 0 || !has_late_retry {
                return Ok(End::Done);
            }
            let now = log.lag(&self.stream, &self.group).await?.partitions;
            if now.iter().zip(&at_start).all(|(now, then)| now.frontier >= then.head) {
                return Ok(End::Done);
            }
        }
    }

    /// Runs one consumer to its end. Catching up does not wait for the runs that are still going,
    /// so this says whether one of those failed, and needs another consumer to retry it.
    async fn round(
        &self,
        log: &Log,
        stop: &CancellationToken,
        program: &Program,
        left: &mut u64,
    ) -> Result<bool> {
        let mut consumer = self.consumer(log).await?;
        let (control, mut runs) = (consumer.control(), FuturesUnordered::new());
        let mut outcome = Ok(false);
        while *left > 0 && outcome.is_ok() {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(retried) = runs.next() => outcome = Result::map(retried, |_| false),
                next = consumer.next(), if runs.len() < self.concurrency.get() => {
                    let Some(delivery) = next else { break };
                    *left -= 1;
                    runs.push(settle(delivery, program, stop));
                }
            }
        }
        // This hands back the prefetch now, so that others need not wait for the last runs.
        drop(consumer);
        let mut running = runs.len();
        let mut finish = Box::pin(async {
            while let Some(retried) = runs.next().await {
                if let Ok(any) = outcome {
                    outcome = retried.map(|retried| any || retried);
                }
            }
        });
        if stop.run_until_cancelled(&mut finish).await.is_some() {
            running = 0;
        }
        // From here on, dropping a run kills its program and costs its event nothing.
        control.begin_close(GRACE);
        if running > 0 {
            let grace = text::duration(GRACE);
            note(format!(
                "waiting up to {grace} for running commands; signal again to stop at once"
            ));
            timeout(GRACE, &mut finish).await.ok();
        }
        drop(finish);
        drop(runs);
        control.closed().await?;
        outcome
    }
}

/// Runs the program on one event and settles it. Says whether the event is to be retried.
async fn settle(delivery: Delivery, program: &Program, stop: &CancellationToken) -> Result<bool> {
    let (position, attempt) = (delivery.position(), delivery.attempt());
    let mut line = Vec::new();
    Object::new(&mut line).delivery(&delivery).end();
    line.push(b'\n');
    // The event is another consumer's once the lease is lost, so this run must not go on.
    let outcome = tokio::select! {
        biased;
        outcome = program.run(line) => outcome,
        () = delivery.guard().lost() => {
            note(format!("the lease on {position} has ended, so its command was killed"));
            delivery.retry("the lease ended while the command ran");
            return Ok(true);
        }
    };
    if let Ok(Outcome::Failed { by_signal: true, .. }) = outcome {
        timeout(SIGNAL_SPREAD, stop.cancelled()).await.ok();
    }
    match outcome {
        Ok(Outcome::Done) => delivery.ack(),
        Ok(Outcome::Rejected(reason)) => {
            note(format!("{position} was rejected: {reason}"));
            delivery.reject(reason);
        }
        Ok(Outcome::Failed { .. }) if stop.is_cancelled() => delivery.release(),
        Ok(Outcome::Failed { reason, .. }) => {
            note(format!("{position} failed on attempt {attempt}: {reason}"));
            delivery.retry(reason);
            return Ok(true);
        }
        Err(error) => {
            delivery.release();
            return Err(error);
        }
    }
    Ok(false)
}
