//! The work that is put on any queue. Each run checks that every event arrived.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::{try_join, try_join_all};
use rheo_core::Event;

use super::{
    Queue, Reader,
    tuning::{Tuning, calibrate},
};
use crate::{
    report::Sheet,
    rounds::{Side, in_parallel, rate},
    tally::Tally,
    workload,
};

/// For filling and checking, outside any clock.
pub(crate) const UNTIMED: Tuning = Tuning::new(2000, 2);

/// Calibrating takes this share of the events, since it runs more often than the rounds do.
const SAMPLE_OF_BACKLOG: usize = 10;
const SAMPLE_OF_APPENDS: usize = 3;

/// The side that drains a backlog of `events`, at the best of `candidates`.
pub(crate) async fn draining(
    sheet: &mut Sheet<'_>,
    queue: Arc<dyn Queue>,
    candidates: &[Tuning],
    events: &Arc<[Event]>,
) -> Result<Side<'static>> {
    let sample = events[..events.len() / SAMPLE_OF_BACKLOG].into();
    stock(&queue, &sample).await?;
    let trial = async |tuning| drain(&queue, tuning, Duration::ZERO, &sample).await;
    let best = calibrate(sheet, &*queue, candidates, trial).await?;
    stock(&queue, events).await?;
    let events = events.clone();
    Ok(Side::new(queue.name(), async move || drain(&queue, best, Duration::ZERO, &events).await))
}

/// The side that does `work` with `events`, at the best of `candidates`.
pub(crate) async fn appending(
    sheet: &mut Sheet<'_>,
    queue: Arc<dyn Queue>,
    candidates: &[Tuning],
    events: &Arc<[Event]>,
    work: impl AsyncFn(&Arc<dyn Queue>, Tuning, &Arc<[Event]>) -> Result<f64> + 'static,
) -> Result<Side<'static>> {
    let sample = events[..events.len() / SAMPLE_OF_APPENDS].into();
    let trial = async |tuning| work(&queue, tuning, &sample).await;
    let best = calibrate(sheet, &*queue, candidates, trial).await?;
    let events = events.clone();
    Ok(Side::new(queue.name(), async move || work(&queue, best, &events).await))
}

/// Makes `events` the backlog that [`drain`] takes.
pub(crate) async fn stock(queue: &Arc<dyn Queue>, events: &Arc<[Event]>) -> Result<()> {
    queue.reset(1).await?;
    produce(queue, UNTIMED, events).await?;
    queue.keep().await?;
    queue.rest().await
}

/// The rate at which the backlog is consumed and acked.
pub(crate) async fn drain(
    queue: &Arc<dyn Queue>,
    tuning: Tuning,
    handling: Duration,
    events: &[Event],
) -> Result<f64> {
    queue.rewind().await?;
    let work = consume(queue, 0, tuning, handling, Tally::expecting(events));
    let rate = rate(events.len(), work).await?;
    queue.rest().await?;
    Ok(rate)
}

/// The rate at which `events` are stored.
pub(crate) async fn append(
    queue: &Arc<dyn Queue>,
    tuning: Tuning,
    events: &Arc<[Event]>,
) -> Result<f64> {
    queue.reset(1).await?;
    let rate = rate(events.len(), produce(queue, tuning, events)).await?;
    consume(queue, 0, UNTIMED, Duration::ZERO, Tally::expecting(events)).await?;
    queue.rest().await?;
    Ok(rate)
}

/// The rate at which `events` are stored, and meanwhile consumed and acked by each of `groups`.
pub(crate) async fn fan_out(
    queue: &Arc<dyn Queue>,
    tuning: Tuning,
    groups: usize,
    events: &Arc<[Event]>,
) -> Result<f64> {
    queue.reset(groups).await?;
    let read = |group| consume(queue, group, tuning, Duration::ZERO, Tally::expecting(events));
    let both = try_join(try_join_all((0..groups).map(read)), produce(queue, tuning, events));
    let rate = rate(events.len(), async { both.await.map(drop) }).await?;
    queue.rest().await?;
    Ok(rate)
}

pub(crate) async fn produce(
    queue: &Arc<dyn Queue>,
    Tuning { batch, workers }: Tuning,
    events: &Arc<[Event]>,
) -> Result<()> {
    in_parallel(workload::shares(events.len(), workers).map(|share| {
        let (queue, events) = (queue.clone(), events.clone());
        async move { queue.produce(&events[share], batch).await }
    }))
    .await
}

pub(crate) async fn consume(
    queue: &Arc<dyn Queue>,
    group: usize,
    Tuning { batch, workers }: Tuning,
    handling: Duration,
    tally: Arc<Tally>,
) -> Result<()> {
    let reader = Reader { group, batch, handling, tally: tally.clone() };
    let workers = (0..workers).map(|_| {
        let (queue, reader) = (queue.clone(), reader.clone());
        async move { queue.consume(reader).await }
    });
    tally.watch(in_parallel(workers)).await
}
