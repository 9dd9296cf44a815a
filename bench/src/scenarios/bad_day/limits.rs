//! A consumer at the limits: beside ten million waiting events, and a million stuck keys.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::stream;
use rheo_core::prelude::*;
use serde::{Deserialize, Serialize};

use super::{GROUPS, Rounds, check_left, create_groups, snooze_all};
use crate::{
    databases::{self, Backend, STREAM},
    lab::Lab,
    process,
    report::{Finding, Series, Sheet, Target, Unit},
    rounds::{Side, interleave},
};

const FAILING: usize = 10_000_000;
const STUCK_KEYS: usize = 1_000_000;
const HEALTHY: usize = 200_000;

/// Calls of `lag` in one figure.
const LAGS: u32 = 50;

/// What the process that is measured found.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Figures {
    /// Milliseconds to the first delivery.
    start: f64,
    /// Healthy events for each second of processor time, from then on.
    rate: f64,
    memory: f64,
}

pub(crate) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let [failing, keys, healthy] = [FAILING, STUCK_KEYS, HEALTHY].map(|it| lab.size.count(it));
    lab.with_database(Backend::Sqlite, async |database| {
        let (log, address) = (database.log(), database.address());
        eprintln!("  filling with {failing} events");
        log.create_stream(STREAM).await?;
        let stuck = (0..failing)
            .map(|n| Ok(Event::bytes("t", "").with_key(format!("stuck-{:07}", n % keys))));
        stream::iter(stuck).forward(log.appender(STREAM).await?).await?;
        create_groups(log).await?;
        let child = async |group: &str, healthy: usize| -> Result<Figures> {
            process::ask(&["bad-day-child", &address, group, &healthy.to_string()]).await
        };

        let rounds = Rounds::new(database, healthy);
        let found = GROUPS.map(|_| RefCell::new(Vec::new()));
        let snoozing = [child(GROUPS[0].0, 0).await?.memory, child(GROUPS[2].0, 0).await?.memory];
        let sides = [0, 1, 2, 3].map(|at| {
            let (rounds, round, child, found) = (&rounds, Cell::new(0), &child, &found[at]);
            Side::new(if GROUPS[at].2 { "Rheo" } else { "With none" }, async move || {
                rounds.events_of(round.replace(round.get() + 1)).await?;
                let figures = child(GROUPS[at].0, healthy).await?;
                found.borrow_mut().push(figures);
                Ok(figures.rate)
            })
        });
        let rates = interleave(lab.size.rounds, sides).await?;
        check_left(log, failing).await?;
        let lags = GROUPS.map(|(group, _, fails)| {
            Side::new(if fails { "Rheo" } else { "With none" }, async move || {
                let began = Instant::now();
                for _ in 0..LAGS {
                    log.lag(STREAM, group).await?;
                }
                Ok((began.elapsed() / LAGS).as_secs_f64() * 1000.0)
            })
        });
        let lags = interleave(lab.size.rounds, lags).await?;

        let cases = [(0, format!("{failing} waiting events")), (2, format!("{keys} stuck keys"))];
        for ((at, beside), snoozing) in cases.into_iter().zip(snoozing) {
            let of = |figure: fn(&Figures) -> f64| {
                Series::new("Rheo", found[at].borrow().iter().map(figure).collect::<Vec<_>>())
            };
            let finding = |work: &str, unit, series: &Series| {
                Finding::new(format!("{work}, beside {beside}"), unit, series)
            };
            let rate =
                finding("Healthy events for a second of CPU", Unit::EventsPerSecond, &rates[at]);
            sheet.add(rate.beside(rates[at + 1].clone()).target(Target::AtLeast(0.5)));
            let start =
                finding("A new consumer's first event", Unit::Milliseconds, &of(|it| it.start));
            sheet.add(start.target(Target::Ceiling(5000.0)));
            let mut memory = of(|it| it.memory);
            memory.figures.push(snoozing);
            sheet.add(
                finding("A consumer's memory", Unit::Mebibytes, &memory)
                    .target(Target::Ceiling(256.0)),
            );
            sheet.add(finding("lag", Unit::Milliseconds, &lags[at]).beside(lags[at + 1].clone()));
        }
        sheet.note(
            "On SQLite, with a process for each consumer. The figures of memory include that of \
             the consumer that failed them all.",
        );
        Ok(())
    })
    .await
}

/// The process that is measured.
#[derive(Debug, clap::Args)]
pub(crate) struct Child {
    address: String,
    group: String,
    /// How many events to ack. With none, it snoozes all that there are.
    healthy: usize,
}

impl Child {
    pub(crate) async fn run(self) -> Result<Figures> {
        let (log, mut figures) = (databases::open(&self.address).await?, Figures::default());
        if self.healthy == 0 {
            snooze_all(&log, &self.group).await?;
        } else {
            let began = Instant::now();
            let mut consumer = log.consumer(STREAM, &self.group).await?;
            consumer.by_ref().take(1).for_each(async |delivery| delivery.ack()).await;
            figures.start = began.elapsed().as_secs_f64() * 1000.0;
            let (control, used) = (consumer.control(), process::processor_time()?);
            consumer.take(self.healthy - 1).for_each(async |delivery| delivery.ack()).await;
            control.begin_close(Duration::ZERO);
            control.closed().await?;
            figures.rate = self.healthy as f64 / (process::processor_time()? - used).as_secs_f64();
        }
        log.close().await?;
        Ok(Figures { memory: process::peak_memory()?, ..figures })
    }
}
