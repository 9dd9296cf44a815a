//! Healthy events beside very many that are waiting, or whose keys are stuck.

pub(crate) mod limits;

use std::{cell::Cell, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use rheo_core::prelude::*;
use tokio::time::sleep;

use crate::{
    databases::{Backend, Database, STREAM},
    drive,
    lab::Lab,
    queues::{
        Peer, load,
        tuning::{BULK, calibrate},
    },
    report::{Finding, Sheet, Target},
    rounds::{Side, interleave, rate},
    tally::Tally,
    workload,
};

/// The events that fail, and the keys that they are dealt among.
const FAILING: usize = 1_000_000;
const STUCK_KEYS: usize = 100_000;

/// The healthy events of one round.
const HEALTHY: usize = 400_000;

/// Each group, its order, and whether it has had the failing events.
const GROUPS: [(&str, Order, bool); 4] = [
    ("waiting", Order::Any, true),
    ("clean", Order::Any, false),
    ("stuck", Order::PerKey, true),
    ("clean-per-key", Order::PerKey, false),
];

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let (failing, keys) = (lab.size.count(FAILING), lab.size.count(STUCK_KEYS));
    let events = workload::events(failing + lab.size.count(HEALTHY))?;
    let healthy = &events[failing..];

    let pgmq = Peer::Pgmq.start(lab, sheet).await?;
    pgmq.reset(1).await?;
    // In turn, so that the failing events are the older ones, as they are for Rheo.
    for part in [&events[..failing], healthy] {
        load::produce(&pgmq, load::UNTIMED, &part.into()).await?;
    }
    pgmq.postpone(failing).await?;
    pgmq.keep().await?;
    let drain_pgmq = async |tuning| load::drain(&pgmq, tuning, Duration::ZERO, healthy).await;
    // It is slower than usual here, so only its large batches are worth a trial.
    let best = calibrate(sheet, &*pgmq, &BULK[4..], &drain_pgmq).await?;

    lab.with_database(Backend::Postgres, async |database| {
        let log = database.log();
        let stuck = events[..failing].iter().zip((0..keys).cycle());
        let stuck: Vec<_> =
            stuck.map(|(event, key)| event.clone().with_key(format!("stuck-{key}"))).collect();
        drive::fill(database, &stuck).await?;
        create_groups(log).await?;
        for (group, ..) in GROUPS.iter().filter(|group| group.2) {
            snooze_all(log, group).await?;
        }

        let rounds = Rounds::new(database, healthy.len());
        let side = |label, group: &'static str| {
            let (rounds, round) = (&rounds, Cell::new(0));
            Side::new(label, async move || {
                let tally = rounds.events_of(round.replace(round.get() + 1)).await?;
                let work = drive::consume(log.clone(), group.into(), tally.clone(), Duration::ZERO);
                tally.watch(rate(healthy.len(), work)).await
            })
        };
        let sides = [
            Side::new("pgmq", async || drain_pgmq(best).await),
            side("Rheo, beside waiting events", "waiting"),
            side("Its clean rate", "clean"),
            side("Rheo, beside stuck keys", "stuck"),
            side("Its clean rate under PerKey", "clean-per-key"),
        ];
        let [pgmq, waiting, clean, stuck, clean_per_key] =
            interleave(lab.size.rounds, sides).await?;
        check_left(log, failing).await?;

        let finding = Finding::rate(format!("Consume beside {failing} waiting events"), &waiting);
        sheet.add(finding.clone().beside(clean).target(Target::AtLeast(0.8)));
        sheet.add(finding.beside(pgmq));
        let finding = Finding::rate(format!("Consume beside {keys} stuck keys"), &stuck);
        sheet.add(finding.beside(clean_per_key).target(Target::AtLeast(0.8)));
        sheet.note(format!(
            "{} healthy events a round, by a new consumer whose start is inside the clock. The \
             waiting events are due at different times, from a day on.",
            healthy.len()
        ));
        Ok(())
    })
    .await
}

/// Makes [`GROUPS`] on a stream that has the failing events.
async fn create_groups(log: &Log) -> Result<()> {
    for (group, order, fails) in GROUPS {
        let start = if fails { Start::Beginning } else { Start::End };
        log.create_group(STREAM, group).order(order).start(start).await?;
    }
    Ok(())
}

/// Snoozes every delivery to a time of its own, until the group has reached the end of the stream.
async fn snooze_all(log: &Log, group: &str) -> Result<()> {
    eprintln!("  snoozing for {group}");
    let reached = async {
        loop {
            sleep(Duration::from_millis(250)).await;
            let lag = log.lag(STREAM, group).await?;
            if lag.waiting() == lag.lag() && lag.in_flight() == 0 {
                return anyhow::Ok(());
            }
        }
    };
    let consumer = log.consumer(STREAM, group).await?;
    let (control, mut deliveries) = (consumer.control(), consumer.take_until(Box::pin(reached)));
    while let Some(delivery) = deliveries.next().await {
        delivery.snooze(Duration::from_hours(24) + Duration::from_secs(fastrand::u64(..1 << 24)));
    }
    deliveries.take_result().transpose()?;
    control.begin_close(Duration::ZERO);
    Ok(control.closed().await?)
}

/// Fails unless each group has left exactly the `failing` events that it was given.
async fn check_left(log: &Log, failing: usize) -> Result<()> {
    for (group, _, fails) in GROUPS {
        let (lag, left) = (log.lag(STREAM, group).await?, if fails { failing as u64 } else { 0 });
        ensure!((lag.lag(), lag.waiting()) == (left, left), "{left} should be left: {lag:?}");
    }
    Ok(())
}

/// Appends each round's healthy events when the first side asks for them.
struct Rounds<'a> {
    database: &'a dyn Database,
    events: usize,
    appended: Cell<usize>,
}

impl<'a> Rounds<'a> {
    fn new(database: &'a dyn Database, events: usize) -> Self {
        Self { database, events, appended: Cell::new(0) }
    }

    async fn events_of(&self, round: usize) -> Result<Arc<Tally>> {
        let events = workload::events(self.events)?;
        if round == self.appended.get() {
            drive::append(self.database.log(), STREAM, &events).await?;
            self.database.settle().await?;
            self.appended.set(round + 1);
        }
        Ok(Tally::expecting(&events))
    }
}
