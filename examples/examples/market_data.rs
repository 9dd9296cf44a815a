//! Streams interest-rate ticks to two groups, then asks the same log what a rate was at 13:04.
//!
//! ```text
//! cargo run --release --example market_data [-- DATABASE]
//! ```

use std::time::Duration;

use anyhow::{Context, Result};
use futures::stream;
use jiff::SignedDuration;
use rheo_examples::{Database, fresh_name};
use rheo_sqlite::prelude::*;
use serde::{Deserialize, Serialize};

const CURVES: [(&str, f64); 3] = [("EUR-EURIBOR-6M", 2.15), ("USD-SOFR", 4.3), ("GBP-SONIA", 3.95)];

/// The tick at which the pricing service is briefly away.
const OUTAGE: (&str, i64) = ("USD-SOFR", 20);
/// The tick whose rate has lost its decimal point.
const MISPRINT: (&str, i64) = ("GBP-SONIA", 70);

#[derive(Debug, Serialize, Deserialize)]
struct Tick {
    curve: String,
    rate: f64,
    time: Timestamp,
    number: i64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let database = Database::from_args()?;
    let log = database.open().await?;
    let curves = &fresh_name("curves");

    log.create_stream(curves).partitions(4).await?;
    log.create_group(curves, "surveillance").await?;
    log.create_group(curves, "risk")
        .order(Order::PerKey)
        .max_attempts(3)
        .retry_delay(Duration::from_millis(100))
        .await?;

    let ticks = ticks("2026-03-02T13:00:00Z".parse()?);
    println!("Appending {} ticks to the stream {curves}", ticks.len());
    stream::iter(ticks)
        .map(|tick| Ok(Event::json("tick", &tick)?.with_key(&tick.curve).with_time(tick.time)))
        .forward(log.appender(curves).await?)
        .await?;

    // Each group gets every tick, at its own pace.
    tokio::try_join!(risk(&log, curves), surveillance(&log, curves))?;

    for letter in log.dead_letters(curves, "risk").await? {
        let (position, attempts) = (letter.position(), letter.attempts);
        println!("risk: {position} is a dead letter after {attempts} attempts: {}", letter.reason);
    }

    // Consuming removed nothing: the queue is also the history.
    let asked = "2026-03-02T13:04:00Z".parse()?;
    let found = log.query(curves).key("EUR-EURIBOR-6M").as_of(asked).await?;
    let tick: Tick = found.context("there was no tick by 13:04")?.decode()?;
    println!("\nWhat was EUR-EURIBOR-6M at 13:04?");
    println!("{:.3}%, from the tick of {}", tick.rate, tick.time.strftime("%H:%M:%S"));

    Ok(log.close().await?)
}

/// Reprices on every tick: curves side by side, and each curve's ticks in order.
async fn risk(log: &Log, curves: &str) -> Result<()> {
    let consumer = log.consumer(curves, "risk").until_caught_up().await?;
    let control = consumer.control();
    consumer
        .for_each_concurrent(16, |delivery| async move {
            let (position, attempt) = (delivery.position(), delivery.attempt());
            match reprice(&delivery).await {
                Ok(()) => {
                    if attempt > 1 {
                        println!("risk: {position} succeeded on attempt {attempt}");
                    }
                    delivery.ack();
                }
                Err(why) => {
                    println!("risk: {position} failed on attempt {attempt}: {why}");
                    delivery.retry(why);
                }
            }
        })
        .await;
    // This waits until the verdicts are durable, and reports any fault that ended the stream.
    Ok(control.closed().await?)
}

async fn reprice(delivery: &Delivery) -> Result<()> {
    let tick: Tick = delivery.decode()?;
    if (tick.curve.as_str(), tick.number) == OUTAGE && delivery.attempt() == 1 {
        anyhow::bail!("the pricing service timed out");
    }
    anyhow::ensure!(tick.rate < 20.0, "{} cannot be built at {}%", tick.curve, tick.rate);
    Ok(())
}

/// Watches for rates that cannot be right. The failures of `risk` are nothing to it.
async fn surveillance(log: &Log, curves: &str) -> Result<()> {
    let mut consumer = log.consumer(curves, "surveillance").until_caught_up().await?;
    let mut checked = 0;
    while let Some(delivery) = consumer.next().await {
        let tick: Tick = delivery.decode()?;
        if tick.rate >= 20.0 {
            println!("surveillance: {} printed {}% at {}", tick.curve, tick.rate, tick.time);
        }
        checked += 1;
        delivery.ack();
    }
    println!("surveillance: checked {checked} ticks");
    Ok(())
}

/// A made-up market: a tick on each curve every seven seconds.
fn ticks(start: Timestamp) -> Vec<Tick> {
    let tick = |number: i64, (curve, level): (&str, f64)| {
        let thousandths = (level * 1000.0 + 12.0 * (number as f64 / 9.0).sin()).round();
        let rate = if (curve, number) == MISPRINT { thousandths } else { thousandths / 1000.0 };
        let time = start + SignedDuration::from_secs(7 * number);
        Tick { curve: curve.into(), rate, time, number }
    };
    (0..100).flat_map(|number| CURVES.map(|curve| tick(number, curve))).collect()
}
