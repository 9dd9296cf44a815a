//! Appending in batches, beside every peer.

use anyhow::Result;

use super::plain;
use crate::{
    databases::Backend,
    lab::Lab,
    queues::{Peer, load, tuning::BULK},
    report::{Finding, Sheet, Target},
    rounds::interleave,
    workload,
};

const EVENTS: usize = 100_000;

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let events = workload::events(lab.size.count(EVENTS))?;
    sheet.note(format!("{} events are appended, to an empty log or queue.", events.len()));
    let mut peer = async |peer: Peer| {
        let queue = peer.start(lab, sheet).await?;
        load::appending(sheet, queue, &BULK, &events, load::append).await
    };
    let sides = [
        peer(Peer::Pgmq).await?,
        plain::appending(lab, Backend::Postgres, &events),
        plain::inserting(lab, Backend::Postgres, &events, plain::COMMIT),
        peer(Peer::RedisWithFsync).await?,
        peer(Peer::Redis).await?,
        peer(Peer::JetStream).await?,
    ];
    let [pgmq, rheo, insert, synced, redis, jetstream] = interleave(lab.size.rounds, sides).await?;
    for (other, least) in
        [(pgmq, Some(0.7)), (insert, Some(0.85)), (synced, None), (redis, None), (jetstream, None)]
    {
        let finding = Finding::rate("Append in batches", &rheo).beside(other);
        sheet.add(finding.target(least.map(Target::AtLeast)).drawn());
    }
    Ok(())
}
