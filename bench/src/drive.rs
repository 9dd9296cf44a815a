//! Drives Rheo as its users do: with default settings, through the public `Sink` and `Stream`.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::stream;
use rheo_core::prelude::*;
use tokio::time::sleep;

use crate::{
    databases::{Database, STREAM},
    rounds::{in_parallel, rate},
    tally::Tally,
};

/// The group of every measurement that needs only one.
pub(crate) const GROUP: &str = "bench";

/// `forward` ends by closing the sink, so every event is durable when this returns.
pub(crate) async fn append(log: &Log, to: &str, events: &[Event]) -> Result<()> {
    Ok(stream::iter(events.iter().cloned().map(Ok)).forward(log.appender(to).await?).await?)
}

/// Makes [`STREAM`] with `events` in it, ready to be read with nothing going on behind.
pub(crate) async fn fill(database: &dyn Database, events: &[Event]) -> Result<()> {
    eprintln!("  filling with {} events", events.len());
    database.log().create_stream(STREAM).await?;
    append(database.log(), STREAM, events).await?;
    database.settle().await
}

/// The rate at which a new group consumes and acks `events`, which are all that the stream has.
pub(crate) async fn drain(log: &Log, order: Order, events: &[Event]) -> Result<f64> {
    log.create_group(STREAM, GROUP).order(order).await?;
    let rate = catch_up(log, GROUP, events).await?;
    log.delete_group(STREAM, GROUP).await?;
    Ok(rate)
}

/// The rate at which `group` consumes and acks `events`, which are all that it has left. The clock
/// stops once the last ack is durable.
pub(crate) async fn catch_up(log: &Log, group: &str, events: &[Event]) -> Result<f64> {
    let tally = Tally::expecting(events);
    let work = async {
        let mut consumer = log.consumer(STREAM, group).until_caught_up().await?;
        while let Some(delivery) = consumer.next().await {
            tally.see(delivery.payload());
            delivery.ack();
        }
        Ok(consumer.control().closed().await?)
    };
    let rate = tally.watch(rate(events.len(), work)).await?;
    check_settled(log, group).await?;
    Ok(rate)
}

/// One consumer of `group`, which takes `handling` over each event. It runs until `tally` is
/// complete, whoever completes it, and its own acks are durable.
pub(crate) async fn consume(
    log: Log,
    group: String,
    tally: Arc<Tally>,
    handling: Duration,
) -> Result<()> {
    let consumer = log.consumer(STREAM, &group).await?;
    let control = consumer.control();
    let mut deliveries = pin!(consumer.take_until(tally.completed()));
    while let Some(delivery) = deliveries.next().await {
        if !handling.is_zero() {
            sleep(handling).await;
        }
        tally.see(delivery.payload());
        delivery.ack();
    }
    control.begin_close(Duration::ZERO);
    Ok(control.closed().await?)
}

/// Several groups, each of which is to get the same events.
pub(crate) struct Groups<'a> {
    log: &'a Log,
    tallies: Vec<(String, Arc<Tally>)>,
}

impl<'a> Groups<'a> {
    pub(crate) async fn create(
        log: &'a Log,
        count: usize,
        start: Start,
        events: &[Event],
    ) -> Result<Self> {
        let mut tallies = Vec::new();
        for name in (0..count).map(|number| format!("{GROUP}-{number}")) {
            log.create_group(STREAM, &name).start(start.clone()).await?;
            tallies.push((name, Tally::expecting(events)));
        }
        Ok(Self { log, tallies })
    }

    /// Runs a consumer of each, until all have acked every event.
    pub(crate) async fn consume(&self) -> Result<()> {
        in_parallel(self.tallies.iter().cloned().map(|(name, tally)| {
            let work = consume(self.log.clone(), name, tally.clone(), Duration::ZERO);
            async move { tally.watch(work).await }
        }))
        .await
    }

    /// Deletes them, having checked that none has anything left.
    pub(crate) async fn remove(self) -> Result<()> {
        for (name, _) in &self.tallies {
            check_settled(self.log, name).await?;
            self.log.delete_group(STREAM, name).await?;
        }
        Ok(())
    }
}

/// Fails unless the database has an ack from `group` for every event.
pub(crate) async fn check_settled(log: &Log, group: &str) -> Result<()> {
    let lag = log.lag(STREAM, group).await?;
    let unsettled = [lag.lag(), lag.in_flight(), lag.waiting(), lag.dead()];
    ensure!(unsettled == [0; 4], "group {group:?} has events that are not acked: {lag:?}");
    Ok(())
}
