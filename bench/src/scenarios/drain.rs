//! Consuming and acking a backlog, beside every peer.

use anyhow::Result;
use rheo_core::Order;

use super::plain;
use crate::{
    databases::Backend,
    drive,
    lab::Lab,
    queues::{Peer, load, tuning::BULK},
    report::{Finding, Sheet, Target},
    rounds::{Side, interleave},
};

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    lab.with_backlog(async |database, events| {
        sheet.note(format!("{}; a backlog of {}.", database.describe().await?, events.len()));
        let mut peer = async |peer: Peer| {
            let queue = peer.start(lab, sheet).await?;
            load::draining(sheet, queue, &BULK, events).await
        };
        // Rheo is in the middle, so that no side runs long before or after it.
        let sides = [
            peer(Peer::JetStream).await?,
            peer(Peer::Redis).await?,
            peer(Peer::RedisWithFsync).await?,
            Side::new("Rheo", async || drive::drain(database.log(), Order::Any, events).await),
            plain::selecting(Backend::Postgres, database, events),
            peer(Peer::Pgmq).await?,
        ];
        let [jetstream, redis, synced, rheo, select, pgmq] =
            interleave(lab.size.rounds, sides).await?;
        for (other, least) in
            [(pgmq, 9.0), (synced, 2.0), (redis, 1.75), (jetstream, 2.0), (select, 0.6)]
        {
            let finding = Finding::rate("Consume and ack a backlog", &rheo).beside(other);
            sheet.add(finding.target(Target::AtLeast(least)).drawn());
        }
        Ok(())
    })
    .await
}
