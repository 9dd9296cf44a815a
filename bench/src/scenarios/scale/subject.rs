//! A stream that grows, and remembers some of its events to ask for later.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rheo_core::prelude::*;

use crate::{
    databases::{Database, STREAM},
    workload,
};

/// The group that is part of the way through, with retries waiting. The others are at the ends.
pub(super) const READER: &str = "reader";
const BEHIND: &str = "behind";
const AHEAD: &str = "ahead";

/// Events that the reader has failed. One in eleven is a dead letter, and the rest wait for a retry.
const FAILED: usize = 1100;

/// Events remembered from each growth. They are many more than are asked for, so that a call seldom
/// finds its pages cached by an earlier one.
const REMEMBERED: usize = 25_000;

/// Events between reports of progress.
const PROGRESS: usize = 500_000;

pub(super) struct Subject<'a> {
    database: &'a dyn Database,
    source: Box<dyn Iterator<Item = rheo_core::Result<Event>>>,
    count: usize,
    remembered: Vec<Event>,
}

impl<'a> Subject<'a> {
    pub(super) async fn create(database: &'a dyn Database) -> Result<Self> {
        database.log().create_stream(STREAM).await?;
        database.log().create_group(STREAM, BEHIND).await?;
        database.log().create_group(STREAM, AHEAD).await?;
        Ok(Self { database, source: Box::new(workload::endless()), count: 0, remembered: vec![] })
    }

    pub(super) fn log(&self) -> &'a Log {
        self.database.log()
    }

    /// One of its events, chosen at random.
    pub(super) fn any_event(&self) -> &Event {
        &self.remembered[fastrand::usize(..self.remembered.len())]
    }

    /// The same, from the later half of those that it remembers.
    pub(super) fn any_late_event(&self) -> &Event {
        &self.remembered[fastrand::usize(self.remembered.len() / 2..self.remembered.len())]
    }

    pub(super) async fn grow_to(&mut self, count: usize) -> Result<()> {
        let (log, began) = (self.log(), Instant::now());
        let stride = (count - self.count).div_ceil(REMEMBERED);
        let mut appender = log.appender(STREAM).await?;
        for (number, event) in (self.count..count).zip(&mut self.source) {
            let event = event?;
            if number % stride == 0 {
                self.remembered.push(event.clone());
            }
            appender.feed(event).await?;
            if (number + 1) % PROGRESS == 0 {
                eprintln!("  {} of {count} events after {:.0?}", number + 1, began.elapsed());
            }
        }
        appender.close().await?;
        let stored = log.lag(STREAM, BEHIND).await?.lag();
        ensure!(stored == count as u64, "{stored} of {count} events were stored");

        if self.count == 0 {
            start_reader(log, count).await?;
        }
        self.count = count;
        log.seek_group(STREAM, AHEAD, Start::End).await?;
        self.database.settle().await
    }
}

async fn start_reader(log: &Log, count: usize) -> Result<()> {
    let halfway = Position::new(0, count as u64 / 2);
    log.create_group(STREAM, READER).start(Start::Positions(vec![halfway])).await?;
    let consumer = log.consumer(STREAM, READER).await?;
    let control = consumer.control();
    let some = consumer.take(FAILED.min(count / 2)).enumerate();
    some.for_each(async |(index, delivery)| match index % 11 {
        1 => delivery.reject("never"),
        _ => delivery.retry_after(Duration::from_hours(24), "later"),
    })
    .await;
    Ok(control.closed().await?)
}
