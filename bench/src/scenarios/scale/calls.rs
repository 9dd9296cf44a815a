//! The calls whose cost must not grow with a stream. Each answer is checked, outside the clock.

use std::{
    fmt,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rheo_core::prelude::*;

use super::{
    screens::Screen,
    subject::{READER, Subject},
};
use crate::{
    databases::STREAM,
    drive::GROUP,
    report::{Size, Spread},
    workload,
};

/// How long a side goes on making calls in each round.
const ROUND: Duration = Duration::from_millis(500);

/// The most calls in a round. Many more would ask for the same events again.
const MOST_CALLS: usize = 300;

#[derive(Clone, Copy, Debug)]
pub(super) enum Call {
    AsOf,
    ById,
    Claim,
    Lag,
    Observe,
    PerKey,
    Show(Screen),
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AsOf => "`as_of`",
            Self::ById => "Look-up by id",
            Self::Claim => "A claim",
            Self::Lag => "`lag`",
            Self::Observe => "A refresh of `rheo observe`",
            Self::PerKey => "`--per-key` over 1,000 keys",
            Self::Show(screen) => screen.name(),
        })
    }
}

impl Call {
    /// The median milliseconds of a round of calls.
    pub(super) async fn time(self, subject: &Subject<'_>, size: Size) -> Result<f64> {
        let (log, end) = (subject.log(), Instant::now() + size.duration(ROUND));
        let mut millis = Vec::new();
        while millis.is_empty() || (Instant::now() < end && millis.len() < MOST_CALLS) {
            let event = subject.any_event();
            let took = match self {
                Self::AsOf => as_of(log, event).await?,
                Self::ById => by_id(log, event).await?,
                Self::Claim => claim(log, event).await?,
                Self::Lag => timed(log.lag(STREAM, READER)).await?.1,
                Self::Observe => timed(observe(log)).await?.1,
                Self::PerKey => per_key(subject).await?,
                Self::Show(screen) => screen.time(log, event).await?,
            };
            millis.push(took.as_secs_f64() * 1000.0);
        }
        Ok(Spread::of(millis).median)
    }
}

async fn timed<T>(call: impl Future<Output = rheo_core::Result<T>>) -> Result<(T, Duration)> {
    let began = Instant::now();
    Ok((call.await?, began.elapsed()))
}

async fn as_of(log: &Log, event: &Event) -> Result<Duration> {
    let key = event.key().context("the event has no key")?;
    let (found, took) = timed(log.query(STREAM).key(key).as_of(event.time())).await?;
    // Two events of a key may share a time, and then either is right.
    let is_right = |found: Record| found.key() == Some(key) && found.time() == event.time();
    ensure!(found.is_some_and(is_right), "`as_of` did not find event {}", event.id());
    Ok(took)
}

/// The first thousand of the stream's keys, as of an event in its later half. By then even the small
/// stream has nearly all its keys, so both sides give as many records.
async fn per_key(subject: &Subject<'_>) -> Result<Duration> {
    let time = subject.any_late_event().time();
    let query = subject.log().query(STREAM).limit(1000).per_key().as_of(time);
    let (found, took) = timed(query.into_future()).await?;
    let is_right = found.is_sorted_by(|a, b| a.key() < b.key())
        && found.iter().all(|record| record.time() <= time);
    ensure!(is_right && !found.is_empty(), "`per_key` is wrong as of {time}");
    Ok(took)
}

async fn by_id(log: &Log, event: &Event) -> Result<Duration> {
    let (found, took) = timed(log.query(STREAM).id(event.id()).first()).await?;
    ensure!(found.is_some_and(|it| it.id() == event.id()), "event {} was not found", event.id());
    Ok(took)
}

/// From starting a consumer to its first delivery, in a group that stands at `event`.
async fn claim(log: &Log, event: &Event) -> Result<Duration> {
    let position = Position::new(0, workload::number(event.payload()) as u64 + 1);
    log.create_group(STREAM, GROUP).start(Start::Positions(vec![position])).await?;
    let first = async {
        let mut consumer = log.consumer(STREAM, GROUP).until_caught_up().await?;
        Ok((consumer.next().await, consumer))
    };
    let ((delivery, consumer), took) = timed(first).await?;
    let delivery = delivery.context("the claim brought nothing")?;
    ensure!(delivery.id() == event.id(), "the claim did not start at event {}", event.id());
    delivery.ack();
    consumer.control().begin_close(Duration::ZERO);
    consumer.control().closed().await?;
    log.delete_group(STREAM, GROUP).await?;
    Ok(took)
}

/// The calls that the command makes to draw its overview once.
async fn observe(log: &Log) -> rheo_core::Result<()> {
    for stream in log.streams().await? {
        log.lags(&stream.name).await?;
    }
    Ok(())
}
