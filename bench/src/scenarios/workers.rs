//! Many slow consumers that compete for one partition, which makes for many small claims.

use std::{sync::Arc, thread, time::Duration};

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

/// Beside a busy thread, Rheo has collapsed if it falls below this share of pgmq's rate there.
const NO_COLLAPSE: f64 = 0.7;

/// What else the machine is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Load {
    Alone,
    BesideBusyThread,
}

/// Keeps one core busy until it is dropped.
struct BusyThread(Arc<()>);

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    for finding in measure(lab, sheet, &[Load::Alone, Load::BesideBusyThread]).await? {
        sheet.add(finding);
    }
    Ok(())
}

pub(super) async fn measure(
    lab: &Lab,
    sheet: &mut Sheet<'_>,
    loads: &[Load],
) -> Result<Vec<Finding>> {
    let events = workload::events(lab.size.count(EVENTS))?;
    sheet.note(format!("{} events. Each of pgmq's consumers has a connection.", events.len()));
    let pgmq = Peer::Pgmq.start(lab, sheet).await?;
    load::stock(&pgmq, &events).await?;
    let drain_pgmq = async |tuning| load::drain(&pgmq, tuning, HANDLING, &events).await;
    let candidates = BATCHES.map(|batch| Tuning::new(batch, CONSUMERS));
    let best = calibrate(sheet, &*pgmq, &candidates, &drain_pgmq).await?;

    lab.with_database(Backend::Postgres, async |database| {
        drive::fill(database, &events).await?;
        let address = database.address();
        let logs = try_join_all((0..CONSUMERS).map(|_| databases::open(&address))).await?;
        let clones = vec![logs[0].clone(); CONSUMERS];
        // This opens the connections, as calibrating did for the peer.
        drain(&logs, &events).await?;
        let mut findings = Vec::new();
        for &load in loads {
            let busy = (load == Load::BesideBusyThread).then(BusyThread::start);
            let sides = [
                Side::new("Rheo", async || drain(&logs, &events).await),
                Side::new(pgmq.name(), async || drain_pgmq(best).await),
                Side::new("Rheo", async || drain(&clones, &events).await),
            ];
            let [apart, pgmq, shared] = interleave(lab.size.rounds, sides).await?;
            for (rheo, logs, least) in [(apart, "a log each", 0.9), (shared, "one log", 1.1)] {
                let work = format!("{CONSUMERS} consumers with {HANDLING:?} handlers, {logs}");
                let (work, least) = match busy {
                    Some(_) => (work + ", beside a busy thread", NO_COLLAPSE),
                    None => (work, least),
                };
                let finding = Finding::rate(work, &rheo).beside(pgmq.clone());
                findings.push(finding.target(Target::AtLeast(least)));
            }
        }
        try_join_all(logs.iter().map(Log::close)).await?;
        Ok(findings)
    })
    .await
}

impl BusyThread {
    fn start() -> Self {
        let busy = Self(Arc::default());
        let wanted = Arc::downgrade(&busy.0);
        thread::spawn(move || while wanted.strong_count() > 0 {});
        busy
    }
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
