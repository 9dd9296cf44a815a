//! Measures the combinators beside the loop that they replace, and forwarding beside appending.

use std::{cell::Cell, time::Duration};

use anyhow::{Result, ensure};
use rheo_core::prelude::*;
use serde::Deserialize;

use crate::{
    databases::{Backend, STREAM},
    drive::{self, GROUP},
    lab::Lab,
    report::{Finding, Sheet},
    rounds::{Side, interleave, rate},
};

const BATCH: usize = 500;
const COPY: &str = "copy";
const PRODUCER: &str = "bench";

#[derive(Clone, Deserialize)]
struct Trade {
    currency: String,
    quantity: u64,
}

impl Trade {
    /// Five in six are.
    fn is_foreign(&self) -> bool {
        self.currency != "EUR"
    }
}

pub(crate) async fn run(
    lab: &Lab,
    sheet: &mut Sheet<'_>,
    backend: Backend,
    events: &[Event],
) -> Result<()> {
    lab.with_database(backend, async |database| {
        sheet.note(format!("{}; {} events.", database.describe().await?, events.len()));
        drive::fill(database, events).await?;
        measure(database.log(), events, lab.size.rounds, sheet).await
    })
    .await
}

async fn measure(log: &Log, events: &[Event], rounds: usize, sheet: &mut Sheet<'_>) -> Result<()> {
    let mut total = 0;
    for event in events {
        total +=
            Some(event.decode::<Trade>()?).filter(Trade::is_foreign).map_or(0, |it| it.quantity);
    }
    let derive = |record: Record| record.event().clone().derived_from(&record, PRODUCER, 0);
    let derived: Vec<_> =
        log.query(STREAM).by_position().into_stream().map_ok(derive).try_collect().await?;
    let count = events.len();
    let sides = [
        Side::new("The combinators", async || read(log, count, combined(log, total)).await),
        Side::new("A loop that does the same", async || {
            read(log, count, by_hand(log, total)).await
        }),
        Side::new("Forwarding", async || copy(log, count, forward(log)).await),
        Side::new("Appending the same derived events", async || {
            copy(log, count, drive::append(log, COPY, &derived)).await
        }),
        Side::new("Appending the originals, with no lineage", async || {
            copy(log, count, drive::append(log, COPY, events)).await
        }),
    ];
    let [combined, by_hand, forwarded, alike, bare] = interleave(rounds, sides).await?;
    sheet.add(Finding::rate("Decode, filter, batch and ack", &combined).beside(by_hand));
    sheet.add(Finding::rate("Forward", &forwarded).beside(alike));
    sheet.add(Finding::rate("Forward", &forwarded).beside(bare));
    Ok(())
}

/// The rate of `work`, for which there is a new group.
async fn read(log: &Log, count: usize, work: impl Future<Output = Result<()>>) -> Result<f64> {
    log.create_group(STREAM, GROUP).await?;
    let rate = rate(count, work).await?;
    log.delete_group(STREAM, GROUP).await?;
    Ok(rate)
}

/// The rate of `work`, which must fill a new stream.
async fn copy(log: &Log, count: usize, work: impl Future<Output = Result<()>>) -> Result<f64> {
    log.create_stream(COPY).await?;
    let rate = read(log, count, work).await?;
    let stored = log.stream(COPY).await?.events();
    ensure!(stored == count as u64, "{stored} of {count} events were stored");
    log.delete_stream(COPY).await?;
    Ok(rate)
}

async fn by_hand(log: &Log, total: u64) -> Result<()> {
    let mut consumer = log.consumer(STREAM, GROUP).until_caught_up().await?;
    let (mut batch, mut sum) = (Vec::with_capacity(BATCH), 0);
    let mut flush = |batch: &mut Vec<(Trade, Delivery)>| {
        sum += batch.iter().map(|(trade, _)| trade.quantity).sum::<u64>();
        batch.drain(..).for_each(|(_, delivery)| delivery.ack());
    };
    while let Some(delivery) = consumer.next().await {
        match delivery.decode::<Trade>() {
            Ok(trade) if trade.is_foreign() => batch.push((trade, delivery)),
            Ok(_) => delivery.ack(),
            Err(why) => delivery.reject(why),
        }
        if batch.len() == BATCH {
            flush(&mut batch);
        }
    }
    flush(&mut batch);
    consumer.control().closed().await?;
    ensure!(sum == total, "the loop summed to {sum}, not {total}");
    Ok(())
}

async fn combined(log: &Log, total: u64) -> Result<()> {
    let consumer = log.consumer(STREAM, GROUP).until_caught_up().await?;
    let (control, sum) = (consumer.control(), &Cell::new(0));
    consumer
        .decode::<Trade>()
        .filter_or_ack(|trade| trade.value().is_foreign())
        .batches(BATCH, Duration::from_millis(50))
        .handle(1, |batch| async move {
            sum.set(sum.get() + batch.iter().map(|(trade, _)| trade.quantity).sum::<u64>());
            Ok(())
        })
        .await?;
    control.closed().await?;
    ensure!(sum.get() == total, "the combinators summed to {}, not {total}", sum.get());
    Ok(())
}

/// The clock stops once the last source's ack is durable.
async fn forward(log: &Log) -> Result<()> {
    let consumer = log.consumer(STREAM, GROUP).until_caught_up().await?;
    let (control, sink) = (consumer.control(), log.appender(COPY).await?);
    consumer.pipe(sink, PRODUCER, |(), record| Ok([record.event().clone()])).await?;
    Ok(control.closed().await?)
}
