//! Many slow consumers that compete for one partition, which makes for many small claims.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use rheo_core::{Event, Log};

use crate::{
    databases::{self, Backend, STREAM},
    drive::{self, GROUP},
    lab::Lab,
    queues::{
        Peer, load,
        tuning::{Tuning, calibrate},
    },
    report::{Finding, Sheet, Target},
    rounds::{Side, in_parallel, interleave, rate},
    tally::Tally,
    workload,
};

const CONSUMERS: usize = 64;
const HANDLING: Duration = Duration::from_millis(10);
const EVENTS: usize = 400 * CONSUMERS;

/// The largest is a quarter of a consumer's share, so that each still has to come back for more.
const BATCHES: [usize; 4] = [10, 25, 50, 100];

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let events = workload::events(lab.size.count(EVENTS))?;
    sheet.note(format!("{} events. Each consumer has connections of its own.", events.len()));
    let pgmq = Peer::Pgmq.start(lab, sheet).await?;
    load::stock(&pgmq, &events).await?;
    let drain_pgmq = async |tuning| load::drain(&pgmq, tuning, HANDLING, &events).await;
    let candidates = BATCHES.map(|batch| Tuning::new(batch, CONSUMERS));
    let best = calibrate(sheet, &*pgmq, &candidates, &drain_pgmq).await?;

    lab.with_database(Backend::Postgres, async |database| {
        drive::fill(database, &events).await?;
        let address = database.address();
        let logs = try_join_all((0..CONSUMERS).map(|_| databases::open(&address))).await?;
        // This opens the connections, as calibrating did for the peer.
        drain(&logs, &events).await?;
        let sides = [
            Side::new("Rheo", async || drain(&logs, &events).await),
            Side::new(pgmq.name(), async || drain_pgmq(best).await),
        ];
        let [rheo, pgmq] = interleave(lab.size.rounds, sides).await?;
        try_join_all(logs.iter().map(Log::close)).await?;
        let work = format!("{CONSUMERS} consumers with {HANDLING:?} handlers");
        sheet.add(Finding::rate(work, &rheo).beside(pgmq).target(Target::AtLeast(1.0)));
        Ok(())
    })
    .await
}

async fn drain(logs: &[Log], events: &[Event]) -> Result<f64> {
    logs[0].create_group(STREAM, GROUP).await?;
    let tally = Tally::expecting(events);
    let consume = |log: &Log| drive::consume(log.clone(), GROUP.into(), tally.clone(), HANDLING);
    let rate = tally.watch(rate(events.len(), in_parallel(logs.iter().map(consume)))).await?;
    drive::check_settled(&logs[0], GROUP).await?;
    logs[0].delete_group(STREAM, GROUP).await?;
    Ok(rate)
}
