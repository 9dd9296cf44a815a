//! Two stages. One pipes sensor readings into a stream of alerts; the other takes those in batches.
//!
//! ```text
//! cargo run --example pipeline [-- DATABASE]
//! ```

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use futures::{FutureExt, stream};
use rheo_examples::{Database, fresh_name, shutdown};
use rheo_sqlite::prelude::*;
use serde::{Deserialize, Serialize};

const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    sensor: String,
    celsius: u32,
}

#[tokio::main]
async fn main() -> Result<()> {
    let stop = shutdown()?.shared();
    let database = Database::from_args()?;
    let log = database.open().await?;
    let (readings, alerts) = (&fresh_name("readings"), &fresh_name("alerts"));
    for (stream, group) in [(readings, "watch"), (alerts, "page")] {
        log.create_stream(stream).await?;
        log.create_group(stream, group).await?;
    }
    let reading = |n: u32| Reading { sensor: format!("boiler-{}", n % 7), celsius: n % 100 };
    let events = stream::iter(0..20_000).map(|n| Event::json("reading", &reading(n)));
    events.forward(log.appender(readings).await?).await?;
    log.append(readings, [Event::json("reading", "garbled")?]).await?;

    // A reading is acked once its alert is durable, and a redelivery would not store that twice.
    let consumer = log.consumer(readings, "watch").until_caught_up().await?;
    let control = consumer.control();
    let watch = consumer
        .decode::<Reading>()
        .filter_or_ack(|reading| reading.value().celsius >= 90)
        .pipe(log.appender(alerts).await?, "watch", |reading, _| {
            Ok([Event::json("too_hot", &reading)?.with_key(&reading.sensor)])
        });
    control.run_until(watch, stop.clone(), GRACE).await?.transpose()?;
    println!("20001 readings made {} alerts", log.query(alerts).count().await?);
    for dead in log.dead_letters(readings, "watch").await? {
        println!("The reading at {} is a dead letter: {}", dead.position(), dead.reason);
    }

    let consumer = log.consumer(alerts, "page").until_caught_up().await?;
    let (control, paged) = (consumer.control(), &Cell::new(0));
    let batches = consumer.decode::<Reading>().batches(500, Duration::from_millis(100));
    let page = batches.handle(1, |alerts| async move {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let hottest = alerts.iter().map(|(reading, _)| reading.celsius).max().unwrap_or(0);
        println!("Paged the engineer about {} alerts, up to {hottest} °C", alerts.len());
        paged.set(paged.get() + alerts.len());
        Ok(())
    });
    control.run_until(page, stop, GRACE).await?.transpose()?;
    println!("{} alerts paged, {} left", paged.get(), log.lag(alerts, "page").await?.lag());
    Ok(log.close().await?)
}
