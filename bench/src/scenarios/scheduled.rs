//! How late a scheduled event arrives, on a stream that has very many more to come and on one that has none.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rheo_core::prelude::*;
use tokio::{sync::Mutex, time::sleep};

use crate::{
    databases::Backend,
    drive::GROUP,
    lab::Lab,
    report::{Finding, Sheet, Target, Unit},
    rounds::{Side, interleave},
    workload,
};

const FAR_EVENTS: usize = 1_000_000;
const FAR: Duration = Duration::from_hours(30 * 24);
const NEAR: Duration = Duration::from_millis(50);

/// Far events in one call, and near events in one round.
const BATCH: usize = 5000;
const SAMPLES: usize = 21;

const CROWDED: &str = "crowded";
const EMPTY: &str = "empty";

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let far = workload::events(lab.size.count(FAR_EVENTS))?;
    lab.with_database(Backend::Postgres, async |database| {
        let log = database.log();
        sheet.note(format!(
            "{}. The median of {SAMPLES} events, each scheduled {NEAR:?} ahead: from when it was due \
             until a consumer has it.",
            database.describe().await?
        ));
        let (crowded, empty) = (consumer(log, CROWDED).await?, consumer(log, EMPTY).await?);
        for batch in far.chunks(BATCH) {
            log.schedule(CROWDED, FAR, batch.to_vec()).await?;
        }
        // Until the sender has looked at each once.
        while log.lag(&format!("{CROWDED}.rheo-scheduled"), "sender").await?.waiting() < far.len() as u64 {
            sleep(Duration::from_millis(100)).await;
        }
        database.settle().await?;

        let sides = [
            Side::new("Rheo", async || lateness(log, CROWDED, &crowded).await),
            Side::new("With none", async || lateness(log, EMPTY, &empty).await),
        ];
        let [crowded, empty] = interleave(lab.size.rounds, sides).await?;
        let work = format!("A scheduled event is late by, with {} far ahead", far.len());
        let finding = Finding::new(work, Unit::Milliseconds, &crowded);
        sheet.add(finding.beside(empty).target(Target::AtMost(2.0)));
        Ok(())
    })
    .await
}

async fn consumer(log: &Log, stream: &str) -> Result<Mutex<Consumer>> {
    log.create_stream(stream).scheduled_events().await?;
    log.create_group(stream, GROUP).await?;
    Ok(log.consumer(stream, GROUP).await?.into())
}

async fn lateness(log: &Log, stream: &str, consumer: &Mutex<Consumer>) -> Result<f64> {
    let (mut consumer, mut samples) = (consumer.lock().await, Vec::new());
    for _ in 0..SAMPLES {
        let began = Instant::now();
        log.schedule(stream, NEAR, [Event::json("near", &())?]).await?;
        consumer.next().await.context("the consumer ended")?.ack();
        samples.push(began.elapsed().checked_sub(NEAR).context("an event came early")?);
    }
    samples.sort();
    Ok(samples[SAMPLES / 2].as_secs_f64() * 1000.0)
}
