//! Pipelines on a log in memory, with Tokio's clock paused.

mod batches;
mod blocking;
mod breaker;
mod combinators;
mod deploys;
mod drivers;
mod pace;
mod pipe;
mod projector;
mod repair;
mod runner;
#[cfg(feature = "tower")]
mod service;
mod timeouts;
mod workflow;

use std::{ops::Range, time::Duration};

use tokio::time::{sleep, timeout};

use crate::{Probe, prelude::*};

const STREAM: &str = "in";
const GROUP: &str = "work";
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);

/// An event whose payload is its number, under one of five keys.
fn event(n: u64) -> Event {
    Event::json("n", &n).unwrap().with_key(format!("k{}", n % 5))
}

fn number(event: &Event) -> u64 {
    event.decode().unwrap()
}

/// A log with these events in [`STREAM`], and no group.
async fn stream_of(numbers: Range<u64>) -> Log {
    let log = Log::memory();
    log.create_stream(STREAM).await.unwrap();
    log.append(STREAM, numbers.map(event)).await.unwrap();
    log
}

/// The same, with a [`GROUP`] that gives each event two attempts.
async fn log_of(numbers: Range<u64>, order: Order) -> Log {
    let log = stream_of(numbers).await;
    log.create_group(STREAM, GROUP).order(order).max_attempts(2).await.unwrap();
    log
}

async fn catching_up(log: &Log) -> Consumer {
    log.consumer(STREAM, GROUP).until_caught_up().await.unwrap()
}

async fn lag(log: &Log, group: &str) -> u64 {
    log.lag(STREAM, group).await.unwrap().lag()
}

async fn dead(log: &Log, group: &str) -> Vec<u64> {
    log.dead_letters(STREAM, group).await.unwrap().iter().map(|dead| number(dead)).collect()
}

async fn numbers_in(log: &Log, stream: &str) -> Vec<u64> {
    log.query(stream).by_position().await.unwrap().iter().map(|it| number(it)).collect()
}

/// The number and the attempt of everything that [`GROUP`] has not settled.
async fn unsettled(log: &Log) -> Vec<(u64, u32)> {
    let seen = catching_up(log).await.map(|delivery| {
        let seen = (number(&delivery), delivery.attempt());
        delivery.ack();
        seen
    });
    seen.collect().await
}

fn probed(n: u64) -> (Delivery, Probe) {
    Delivery::test(event(n))
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(SECOND / 10).await;
        }
    };
    timeout(SECOND * 600, wait).await.expect("it never came to hold");
}
