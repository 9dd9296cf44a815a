//! Rheo beside the plain statements of the database that it runs on.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use rheo_core::{Event, Order};

use crate::{
    databases::{Backend, Database, STREAM},
    drive,
    lab::Lab,
    report::{Finding, Sheet, Target},
    rounds::{Side, interleave, rate},
    tally::Tally,
    workload,
};

/// Rows in each commit of a plain insert: the most that an `Appender` puts in one.
pub(crate) const COMMIT: NonZeroUsize = NonZeroUsize::new(4096).expect("it is not 0");

pub(super) async fn sqlite(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    run(lab, sheet, Backend::Sqlite, [1_000_000, 60_000], Target::AtLeast(0.6)).await
}

pub(super) async fn mongo(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    run(lab, sheet, Backend::Mongo, [300_000, 25_000], Target::AtLeast(0.45)).await
}

async fn run(
    lab: &Lab,
    sheet: &mut Sheet<'_>,
    backend: Backend,
    counts: [usize; 2],
    target: Target,
) -> Result<()> {
    let [consumed, appended] = counts.map(|count| lab.size.count(count));
    let events = workload::events(consumed)?;
    let consume = consume(lab, sheet, backend, &events).await?;
    sheet.add(consume.target(target));
    sheet.add(append(lab, backend, &events[..appended], COMMIT).await?);
    sheet.note(format!("{appended} events are appended, to an empty log."));
    Ok(())
}

pub(crate) async fn consume(
    lab: &Lab,
    sheet: &mut Sheet<'_>,
    backend: Backend,
    events: &[Event],
) -> Result<Finding> {
    lab.with_database(backend, async |database| {
        sheet.note(format!("{}; a backlog of {}.", database.describe().await?, events.len()));
        drive::fill(database, events).await?;
        let sides = [
            Side::new("Rheo", async || drive::drain(database.log(), Order::Any, events).await),
            selecting(backend, database, events),
        ];
        let [rheo, plain] = interleave(lab.size.rounds, sides).await?;
        Ok(Finding::rate(format!("Consume and ack on {}", backend.name()), &rheo).beside(plain))
    })
    .await
}

pub(crate) async fn append(
    lab: &Lab,
    backend: Backend,
    events: &[Event],
    commit: NonZeroUsize,
) -> Result<Finding> {
    let sides = [appending(lab, backend, events), inserting(lab, backend, events, commit)];
    let [rheo, plain] = interleave(lab.size.rounds, sides).await?;
    Ok(Finding::rate(format!("Append on {}", backend.name()), &rheo).beside(plain))
}

/// The side that reads `events`, which `database` has, with no group and no acks.
pub(super) fn selecting<'a>(
    backend: Backend,
    database: &'a dyn Database,
    events: &'a [Event],
) -> Side<'a> {
    let label = if matches!(backend, Backend::Mongo) { "Plain find" } else { "Plain SELECT" };
    Side::new(label, async || select(database, events).await)
}

/// The side that sends `events` through Rheo's `Sink`.
pub(super) fn appending<'a>(lab: &'a Lab, backend: Backend, events: &'a [Event]) -> Side<'a> {
    Side::new("Rheo", async move || {
        store(lab, backend, events, async |it| drive::append(it.log(), STREAM, events).await).await
    })
}

/// The side that writes `events` straight into Rheo's table.
pub(super) fn inserting<'a>(
    lab: &'a Lab,
    backend: Backend,
    events: &'a [Event],
    commit: NonZeroUsize,
) -> Side<'a> {
    let label = if matches!(backend, Backend::Mongo) { "Plain insertMany" } else { "Plain INSERT" };
    Side::new(label, async move || {
        store(lab, backend, events, async |it| it.plain_insert(events, commit.get()).await).await
    })
}

/// The rate at which `work` stores `events` in an empty stream, from which they are then read back.
pub(super) async fn store(
    lab: &Lab,
    backend: Backend,
    events: &[Event],
    work: impl AsyncFnOnce(&dyn Database) -> Result<()>,
) -> Result<f64> {
    lab.with_database(backend, async |database| {
        database.log().create_stream(STREAM).await?;
        let rate = rate(events.len(), work(database)).await?;
        select(database, events).await.context("reading back what was stored")?;
        Ok(rate)
    })
    .await
}

async fn select(database: &dyn Database, events: &[Event]) -> Result<f64> {
    let tally = Tally::expecting(events);
    let rate = rate(events.len(), database.plain_select(&tally)).await?;
    tally.check()?;
    Ok(rate)
}
