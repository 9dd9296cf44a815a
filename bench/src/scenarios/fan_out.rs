//! Appending while several groups consume, from the first append to the last durable ack.

use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join;
use rheo_core::{Event, Log, Start};

use crate::{
    databases::{Backend, STREAM},
    drive,
    lab::Lab,
    queues::{Peer, Queue, load, tuning::BULK},
    report::{Finding, Sheet, Target},
    rounds::{Side, interleave, rate},
    workload,
};

const EVENTS: usize = 60_000;
const GROUPS: usize = 3;

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let events = workload::events(lab.size.count(EVENTS))?;
    sheet.note(format!(
        "{} events, each counted once. A peer has its workers for producing, and for each group.",
        events.len()
    ));
    let mut peer = async |peer: Peer| {
        let queue = peer.start(lab, sheet).await?;
        let work = async |queue: &Arc<dyn Queue>, tuning, events: &Arc<[Event]>| {
            load::fan_out(queue, tuning, GROUPS, events).await
        };
        load::appending(sheet, queue, &BULK, &events, work).await
    };
    let sides = [
        peer(Peer::Pgmq).await?,
        Side::new("Rheo", async || {
            lab.with_database(Backend::Postgres, async |it| fan_out(it.log(), &events).await).await
        }),
        peer(Peer::RedisWithFsync).await?,
    ];
    let [pgmq, rheo, redis] = interleave(lab.size.rounds, sides).await?;
    for (other, least) in [(pgmq, 3.0), (redis, 1.1)] {
        let finding = Finding::rate(format!("Append while {GROUPS} groups consume"), &rheo);
        sheet.add(finding.beside(other).target(Target::AtLeast(least)));
    }
    Ok(())
}

async fn fan_out(log: &Log, events: &[Event]) -> Result<f64> {
    log.create_stream(STREAM).await?;
    let groups = drive::Groups::create(log, GROUPS, Start::Beginning, events).await?;
    let both = try_join(groups.consume(), drive::append(log, STREAM, events));
    let rate = rate(events.len(), async { both.await.map(drop) }).await?;
    groups.remove().await?;
    Ok(rate)
}
