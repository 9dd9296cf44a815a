//! What a process pays for many streams that each have a consumer, and nothing to consume.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rheo_core::prelude::*;
use serde::{Deserialize, Serialize};
use sqlx::{Connection, PgConnection};
use tokio::time::sleep;

use crate::{
    databases::{self, Backend},
    drive::GROUP,
    lab::Lab,
    process,
    report::{Finding, Series, Sheet, Size, Target, Unit},
    wait::PATIENCE,
    workload,
};

const STREAMS: usize = 1000;

/// Several of a consumer's polls.
const ROUND: Duration = Duration::from_secs(3);

/// Linux counts a process's time in these.
const TICK: Duration = Duration::from_millis(10);

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let url = lab.postgres_url().await;
    let (rounds, scale) = (lab.size.rounds.to_string(), lab.size.scale.to_string());
    let figures = lab.with_database(Backend::Postgres, async |database| {
        let address = database.address();
        process::ask(&["idle-child", &address, &url, "--rounds", &rounds, "--scale", &scale]).await
    });
    let Figures { processor, server, transactions, wakes, memory } = figures.await?;
    let streams = lab.size.count(STREAMS);
    let (work, server) =
        (format!("{streams} idle streams: the server's time"), Series::new("Rheo", server));
    sheet.add(Finding::new(work, Unit::PercentOfCore, &server).target(Target::Ceiling(3.0)));
    for (what, unit, figures) in [
        ("the process's time", Unit::PercentOfCore, processor),
        ("transactions", Unit::PerSecond, vec![transactions]),
        ("peak memory", Unit::Mebibytes, vec![memory]),
        ("append to handler", Unit::Milliseconds, wakes),
    ] {
        let work = format!("{streams} idle streams: {what}");
        sheet.add(Finding::new(work, unit, &Series::new("Rheo", figures)));
    }
    Ok(())
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Figures {
    processor: Vec<f64>,
    server: Vec<f64>,
    transactions: f64,
    wakes: Vec<f64>,
    memory: f64,
}

/// The process that is measured.
#[derive(Debug, clap::Args)]
pub(crate) struct Child {
    address: String,
    /// The same database, to ask for its statistics.
    url: String,
}

impl Child {
    pub(crate) async fn run(self, size: Size) -> Result<Figures> {
        let log = databases::open(&self.address).await?;
        let mut consumers = Vec::new();
        for name in (0..size.count(STREAMS)).map(|number| format!("idle-{number}")) {
            log.create_stream(&name).await?;
            log.create_group(&name, GROUP).await?;
            consumers.push((log.consumer(&name, GROUP).await?, name));
        }
        let mut server = PgConnection::connect(&self.url).await?;
        let round = size.duration(ROUND);
        // The consumers that started last have yet to go quiet.
        sleep(round).await;

        let (began, committed) = (Instant::now(), commits(&mut server).await?);
        let (mut processor, mut servers) = (Vec::new(), Vec::new());
        for _ in 0..size.rounds {
            let ticks = ticks_of_sessions(&mut server).await?;
            let (began, used) = (Instant::now(), process::processor_time()?);
            sleep(round).await;
            let used = process::processor_time()? - used;
            processor.push(100.0 * used.div_duration_f64(began.elapsed()));
            let later = ticks_of_sessions(&mut server).await?;
            let used = later.iter().map(|(pid, later)| later - ticks.get(pid).unwrap_or(&0));
            servers.push(100.0 * (TICK * used.sum()).div_duration_f64(began.elapsed()));
        }
        // The server publishes this about once a second, so one round would be too short for it.
        let committed = commits(&mut server).await? - committed;
        let transactions = committed as f64 / began.elapsed().as_secs_f64();

        let mut wakes = Vec::new();
        for event in workload::endless().take(size.rounds) {
            let at = fastrand::usize(..consumers.len());
            let (consumer, stream) = &mut consumers[at];
            wakes.push(wake(&log, stream, consumer, event?).await?);
        }
        log.close().await?;
        let memory = process::peak_memory()?;
        Ok(Figures { processor, server: servers, transactions, wakes, memory })
    }
}

/// The processor time that each of the database's other sessions has used, by process id. It takes a
/// superuser, and a server on Linux.
async fn ticks_of_sessions(server: &mut PgConnection) -> Result<BTreeMap<i32, u32>> {
    let sessions = sqlx::query_as::<_, (i32, i32)>(
        "SELECT pid, fields[12]::integer + fields[13]::integer
         FROM pg_stat_activity,
              string_to_array(split_part(pg_read_file('/proc/' || pid || '/stat'), ') ', 2), ' ') fields
         WHERE backend_type = 'client backend' AND datname = current_database()
           AND pid <> pg_backend_pid()",
    );
    let sessions = sessions.fetch_all(server).await?.into_iter();
    Ok(sessions.map(|(pid, ticks)| (pid, ticks.unsigned_abs())).collect())
}

/// Milliseconds from appending `event` until `consumer` has it.
async fn wake(log: &Log, stream: &str, consumer: &mut Consumer, event: Event) -> Result<f64> {
    let began = Instant::now();
    let (appended, delivery) = tokio::join!(log.append(stream, [event.clone()]), async {
        let delivery = tokio::time::timeout(PATIENCE, consumer.next()).await;
        delivery.ok().flatten().map(|delivery| (delivery, began.elapsed()))
    });
    appended?;
    let (delivery, took) = delivery.context("the event did not arrive")?;
    ensure!(delivery.id() == event.id(), "another event arrived");
    delivery.ack();
    Ok(took.as_secs_f64() * 1000.0)
}

pub(super) async fn commits(server: &mut PgConnection) -> Result<i64> {
    let sql = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()";
    Ok(sqlx::query_scalar(sql).fetch_one(server).await?)
}
