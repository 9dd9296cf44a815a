//! Measures the combinators beside the loop that they replace, and forwarding beside appending.

use std::{cell::Cell, time::Duration};

use anyhow::{Result, ensure};
use futures::stream;
use rheo_core::prelude::*;
use serde::Deserialize;

use crate::{
    backend::{Backend, STREAM},
    measure::{fresh, rate},
    report::{Comparison, Report},
    workload,
};

const BATCH: usize = 500;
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

/// Within a round the sides run back to back, and each round reverses their order.
pub(crate) async fn run(mut backend: impl Backend, events: usize, rounds: usize) -> Result<Report> {
    let events = workload::events(events)?;
    let mut total = 0;
    for event in &events {
        total +=
            Some(event.decode::<Trade>()?).filter(Trade::is_foreign).map_or(0, |it| it.quantity);
    }
    let mut stages = Comparison::new("decode, filter, batch and ack", "a loop that does the same");
    let mut alike = Comparison::new("forward", "appending the same derived events");
    let mut bare = Comparison::new("forward", "appending the originals, with no lineage");
    for round in 0..rounds {
        eprintln!("round {} of {rounds}", round + 1);
        let log = fresh(&mut backend).await?;
        append(&log, STREAM, &events).await?;
        let derive = |record: Record| record.event().clone().derived_from(&record, PRODUCER, 0);
        let derived: Vec<_> =
            log.query(STREAM).by_position().into_stream().map_ok(derive).try_collect().await?;
        for side in 0..5 {
            let name = &format!("side-{side}");
            log.create_group(STREAM, name).await?;
            log.create_stream(name).await?;
            match if round % 2 == 0 { side } else { 4 - side } {
                0 => stages.plain.push(rate(&events, by_hand(&log, name, total)).await?),
                1 => stages.rheo.push(rate(&events, combined(&log, name, total)).await?),
                2 => alike.plain.push(rate(&events, append(&log, name, &derived)).await?),
                3 => {
                    alike.rheo.push(rate(&events, forward(&log, name)).await?);
                    let stored = log.stream(name).await?.events();
                    ensure!(stored == events.len() as u64, "{stored} events were forwarded");
                }
                _ => bare.plain.push(rate(&events, append(&log, name, &events)).await?),
            }
        }
        log.close().await?;
    }
    bare.rheo.clone_from(&alike.rheo);
    let title =
        format!("{}: pipelines over {} events; {rounds} rounds", backend.describe(), events.len());
    Ok(Report { title, comparisons: vec![stages, alike, bare] })
}

async fn by_hand(log: &Log, group: &str, total: u64) -> Result<()> {
    let mut consumer = log.consumer(STREAM, group).until_caught_up().await?;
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

async fn combined(log: &Log, group: &str, total: u64) -> Result<()> {
    let consumer = log.consumer(STREAM, group).until_caught_up().await?;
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

async fn append(log: &Log, to: &str, events: &[Event]) -> Result<()> {
    Ok(stream::iter(events).map(|event| Ok(event.clone())).forward(log.appender(to).await?).await?)
}

/// The clock stops once the last source's ack is durable.
async fn forward(log: &Log, name: &str) -> Result<()> {
    let consumer = log.consumer(STREAM, name).until_caught_up().await?;
    let (control, sink) = (consumer.control(), log.appender(name).await?);
    consumer.pipe(sink, PRODUCER, |(), record| Ok([record.event().clone()])).await?;
    Ok(control.closed().await?)
}
