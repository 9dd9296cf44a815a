//! Runs the rounds. Rheo has its default settings, and is driven through its public API.

use std::{num::NonZeroUsize, time::Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use rheo_core::{Event, Log};

use crate::{
    backend::{Backend, STREAM},
    pipeline,
    report::{Comparison, Report},
    workload::{self, Tally},
};

const GROUP: &str = "bench";

/// How much to measure.
#[derive(Debug, clap::Args)]
pub(crate) struct Settings {
    /// Events in each measurement.
    #[arg(long, global = true, default_value = "1000000")]
    events: NonZeroUsize,
    /// How many times to take each measurement.
    #[arg(long, global = true, default_value = "5")]
    rounds: NonZeroUsize,
    /// Rows in each commit of the plain insert. The default is the most that an Appender puts in one.
    #[arg(long, global = true, default_value = "4096")]
    batch: NonZeroUsize,
    /// Measure the combinators and forwarding instead.
    #[arg(long, global = true)]
    pipelines: bool,
}

/// Measures appending and consuming, each beside its baseline.
///
/// Within a round the two sides run back to back, so that both meet the same noise, and they take
/// turns to go first.
pub(crate) async fn run(mut backend: impl Backend, settings: &Settings) -> Result<Report> {
    if settings.pipelines {
        return pipeline::run(backend, settings.events.get(), settings.rounds.get()).await;
    }
    let events = workload::events(settings.events.get())?;
    let mut append =
        Comparison::new("append", format!("plain insert, {} a commit", settings.batch));
    let mut consume = Comparison::new("consume and ack", "plain select");
    for round in 0..settings.rounds.get() {
        eprintln!("round {} of {}", round + 1, settings.rounds);
        let plain_first = round % 2 == 0;
        if plain_first {
            append.plain.push(plain_insert(&mut backend, &events, settings.batch.get()).await?);
        }
        let log = fresh(&mut backend).await?;
        append.rheo.push(rheo_append(&log, &events).await?);
        if plain_first {
            consume.plain.push(plain_select(&mut backend, &events).await?);
        }
        consume.rheo.push(rheo_consume(&log, &events).await?);
        if !plain_first {
            consume.plain.push(plain_select(&mut backend, &events).await?);
        }
        log.close().await?;
        if !plain_first {
            append.plain.push(plain_insert(&mut backend, &events, settings.batch.get()).await?);
        }
    }
    let title = format!(
        "{}: {} events of {} bytes on average, over {} keys; {} rounds",
        backend.describe(),
        events.len(),
        workload::bytes(&events) / events.len(),
        workload::KEYS,
        settings.rounds
    );
    Ok(Report { title, comparisons: vec![append, consume] })
}

pub(crate) async fn fresh(backend: &mut impl Backend) -> Result<Log> {
    let log = backend.fresh().await?;
    log.create_stream(STREAM).await?;
    log.create_group(STREAM, GROUP).await?;
    Ok(log)
}

/// Events a second, if `work` deals with all of `events`.
pub(crate) async fn rate(events: &[Event], work: impl Future<Output = Result<()>>) -> Result<f64> {
    let began = Instant::now();
    work.await?;
    Ok(events.len() as f64 / began.elapsed().as_secs_f64())
}

/// `forward` ends by closing the sink, so the last commit is inside the clock.
async fn rheo_append(log: &Log, events: &[Event]) -> Result<f64> {
    rate(events, async {
        Ok(stream::iter(events)
            .map(|event| Ok(event.clone()))
            .forward(log.appender(STREAM).await?)
            .await?)
    })
    .await
}

/// The clock stops once the last ack is durable.
async fn rheo_consume(log: &Log, events: &[Event]) -> Result<f64> {
    let mut tally = Tally::expecting(events);
    let rate = rate(events, async {
        let mut consumer = log.consumer(STREAM, GROUP).until_caught_up().await?;
        while let Some(delivery) = consumer.next().await {
            tally.see(delivery.payload());
            delivery.ack();
        }
        Ok(consumer.control().closed().await?)
    })
    .await?;
    tally.check().context("Rheo's consumer")?;
    let mut again = log.consumer(STREAM, GROUP).until_caught_up().await?;
    ensure!(again.next().await.is_none(), "an event that was acked came again");
    Ok(rate)
}

async fn plain_insert(backend: &mut impl Backend, events: &[Event], batch: usize) -> Result<f64> {
    let log = fresh(backend).await?;
    let rate = rate(events, backend.plain_insert(events, batch)).await?;
    plain_select(backend, events).await.context("after the plain insert")?;
    log.close().await?;
    Ok(rate)
}

async fn plain_select(backend: &mut impl Backend, events: &[Event]) -> Result<f64> {
    let mut tally = Tally::expecting(events);
    let rate = rate(events, backend.plain_select(&mut tally)).await?;
    tally.check().context("the plain select")?;
    Ok(rate)
}
