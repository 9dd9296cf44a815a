//! Draining the backlog while an old snapshot keeps Postgres from removing dead rows.
//!
//! A snapshot holds back only its own database. So it is held in a copy of the backlog, and rounds
//! there take turns with clean ones in the original.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rheo_core::{Event, Log, Order, Start};
use sqlx::{Connection, Executor, PgConnection};

use crate::{
    databases::{Database, STREAM},
    drive::{self, GROUP},
    lab::Lab,
    report::{Finding, Sheet, Target},
    rounds::{Side, interleave},
};

/// How old the snapshot is before the first round.
const AGE: Duration = Duration::from_mins(2);

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let (copy, url) = lab.copy_backlog("held_back").await?;
    let measured = lab.with_backlog(async |original, events| {
        let held = copy.log();
        // One group does all the consuming there, so every dead version is of the row that it reads.
        held.create_group(STREAM, GROUP).await?;
        let mut holder = PgConnection::connect(&url).await?;
        holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ").await?;
        let (horizon, opened) = (oldest_visible(&mut holder).await?, Instant::now());

        let (age, mut churned) = (lab.size.duration(AGE), 0);
        eprintln!("  consuming for {age:?} while the snapshot ages");
        while opened.elapsed() < age {
            replay(held, events).await?;
            churned += events.len();
        }
        let age = opened.elapsed().as_secs();
        sheet.note(format!("Before the rounds it was {age} s old, and had seen {churned} acks."));

        let sides = [
            Side::new("Rheo", async || replay(held, events).await),
            Side::new("Its clean rate", async || {
                drive::drain(original.log(), Order::Any, events).await
            }),
        ];
        let [rheo, clean] = interleave(lab.size.rounds, sides).await?;
        ensure!(oldest_visible(&mut holder).await? == horizon, "the snapshot was not held");
        let finding = Finding::rate("Consume with an old snapshot held open", &rheo).beside(clean);
        sheet.add(finding.target(Target::AtLeast(0.8)));
        Ok(holder.close().await?)
    });
    measured.await.and(copy.remove().await)
}

async fn replay(log: &Log, events: &[Event]) -> Result<f64> {
    log.seek_group(STREAM, GROUP, Start::Beginning).await?;
    drive::catch_up(log, GROUP, events).await
}

/// The transaction at which this connection's snapshot holds vacuum back.
async fn oldest_visible(connection: &mut PgConnection) -> Result<String> {
    let xmin = sqlx::query_scalar("SELECT pg_snapshot_xmin(pg_current_snapshot())::text");
    Ok(xmin.fetch_one(connection).await?)
}
