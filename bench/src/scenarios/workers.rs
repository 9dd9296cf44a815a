//! Many slow consumers that compete for one partition, which makes for many small claims.

use std::{io, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;
use rheo_core::{Event, Log};
use tokio::process::{Child, Command};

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

/// Beside a busy process, Rheo has collapsed if it falls below this share of pgmq's rate there.
const NO_COLLAPSE: f64 = 0.7;

/// A collapse is far larger than the noise, so these few rounds show it.
const BUSY_ROUNDS: usize = 3;

/// What else the machine is doing.
#[derive(Clone, Copy)]
pub(super) enum Load {
    Alone,
    BesideBusyProcess,
}

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    sheet.note(format!("Beside the busy process there are at most {BUSY_ROUNDS} rounds."));
    for finding in measure(lab, sheet, &[Load::Alone, Load::BesideBusyProcess]).await? {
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
            let (rounds, _busy) = match load {
                Load::Alone => (lab.size.rounds, None),
                Load::BesideBusyProcess => (lab.size.rounds.min(BUSY_ROUNDS), Some(keep_busy()?)),
            };
            let sides = [
                Side::new("Rheo", async || drain(&logs, &events).await),
                Side::new(pgmq.name(), async || drain_pgmq(best).await),
                Side::new("Rheo", async || drain(&clones, &events).await),
            ];
            let [apart, pgmq, shared] = interleave(rounds, sides).await?;
            for (rheo, logs, least) in [(apart, "a log each", 0.9), (shared, "one log", 1.1)] {
                let work = format!("{CONSUMERS} consumers with {HANDLING:?} handlers, {logs}");
                let (work, least) = match load {
                    Load::Alone => (work, least),
                    Load::BesideBusyProcess => (work + ", beside a busy process", NO_COLLAPSE),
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

/// A process that keeps one core busy, until it is dropped or this one has gone.
fn keep_busy() -> io::Result<Child> {
    Command::new("sh").args(["-c", "while kill -0 $PPID; do :; done"]).kill_on_drop(true).spawn()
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
