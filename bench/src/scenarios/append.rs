//! Appending in batches, beside every peer.

use anyhow::Result;
use rheo_core::{Event, Order};

use super::plain;
use crate::{
    databases::{Backend, STREAM},
    drive,
    lab::Lab,
    queues::{Peer, load, tuning::BULK},
    report::{Finding, Series, Sheet, Target},
    rounds::{Side, interleave, rate},
    workload,
};

const EVENTS: usize = 100_000;
const EVENTS_ON_MONGO: usize = 40_000;

const ON_FOUR: &str = "Append in batches to four partitions";

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let events = workload::events(lab.size.count(EVENTS))?;
    sheet.note(format!("{} events are appended, to an empty log or queue.", events.len()));
    let mut peer = async |peer: Peer| {
        let queue = peer.start(lab, sheet).await?;
        load::appending(sheet, queue, &BULK, &events, load::append).await
    };
    let sides = [
        peer(Peer::Pgmq).await?,
        partitioned(lab, Backend::Postgres, &events),
        plain::appending(lab, Backend::Postgres, &events),
        plain::inserting(lab, Backend::Postgres, &events, plain::COMMIT),
        peer(Peer::RedisWithFsync).await?,
        peer(Peer::Redis).await?,
        peer(Peer::JetStream).await?,
    ];
    let [pgmq, four, rheo, insert, synced, redis, jetstream] =
        interleave(lab.size.rounds, sides).await?;
    for (other, least) in [
        (pgmq.clone(), Some(0.7)),
        (insert, Some(0.85)),
        (synced, None),
        (redis, None),
        (jetstream, None),
    ] {
        let finding = Finding::rate("Append in batches", &rheo).beside(other);
        sheet.add(finding.target(least.map(Target::AtLeast)).drawn());
    }
    sheet.add(Finding::rate(ON_FOUR, &four).beside(pgmq).target(Target::AtLeast(0.85)));
    sheet.add(Finding::rate(ON_FOUR, &four).beside(on_one(rheo)).target(Target::AtLeast(1.3)));
    Ok(())
}

pub(super) async fn partitions_on_mongo(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let events = workload::events(lab.size.count(EVENTS_ON_MONGO))?;
    sheet.note(format!("{} events are appended, to an empty log.", events.len()));
    let sides =
        [partitioned(lab, Backend::Mongo, &events), plain::appending(lab, Backend::Mongo, &events)];
    let [four, one] = interleave(lab.size.rounds, sides).await?;
    sheet.add(Finding::rate(format!("{ON_FOUR} on MongoDB"), &four).beside(on_one(one)));
    Ok(())
}

fn on_one(rheo: Series) -> Series {
    Series::new("Rheo, on one partition", rheo.figures)
}

/// The side that sends `events` through one `Sink` to a stream of four partitions.
fn partitioned<'a>(lab: &'a Lab, backend: Backend, events: &'a [Event]) -> Side<'a> {
    Side::new("Rheo, on four partitions", async move || {
        lab.with_database(backend, async |database| {
            let log = database.log();
            log.create_stream(STREAM).partitions(4).await?;
            let rate = rate(events.len(), drive::append(log, STREAM, events)).await?;
            // This checks that each event arrived.
            drive::drain(log, Order::Any, events).await?;
            Ok(rate)
        })
        .await
    })
}
