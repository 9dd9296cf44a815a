//! What an event costs Postgres in space and in WAL, beside pgmq.

use std::time::Duration;

use anyhow::Result;
use rheo_core::Order;
use sqlx::{Executor, PgPool};

use crate::{
    databases::{Backend, STREAM, postgres::schema_bytes},
    drive,
    lab::Lab,
    queues::{
        Peer,
        load::{self, UNTIMED},
    },
    report::{Finding, Series, Sheet, Unit},
    tally::Tally,
    workload,
};

const EVENTS: usize = 100_000;

const COSTS: [&str; 3] = ["On disk, with indexes", "WAL to append", "WAL to consume and ack"];

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let events = workload::events(lab.size.count(EVENTS))?;
    let pool = PgPool::connect(&lab.postgres_url().await).await?;
    let rheo = lab.with_database(Backend::Postgres, async |database| {
        let log = database.log();
        log.create_stream(STREAM).await?;
        let consume = async { drive::drain(log, Order::Any, &events).await.map(drop) };
        costs(&pool, async || database.bytes().await, drive::append(log, STREAM, &events), consume)
            .await
    });
    let rheo = rheo.await?;

    let queue = Peer::Pgmq.start(lab, sheet).await?;
    queue.reset(1).await?;
    let append = load::produce(&queue, UNTIMED, &events);
    let consume = load::consume(&queue, 0, UNTIMED, Duration::ZERO, Tally::expecting(&events));
    let pgmq = costs(&pool, async || schema_bytes(&pool, "pgmq").await, append, consume).await?;
    queue.rest().await?;

    let each = |label, bytes| Series::new(label, [bytes as f64 / events.len() as f64]);
    for ((cost, rheo), pgmq) in COSTS.into_iter().zip(rheo).zip(pgmq) {
        let finding = Finding::new(cost, Unit::BytesPerEvent, &each("Rheo", rheo));
        sheet.add(finding.beside(each(queue.name(), pgmq)));
    }
    sheet.note(format!(
        "One run of {} events, with no checkpoint in it. An ack frees pgmq's space, and not Rheo's.",
        events.len()
    ));
    Ok(())
}

/// The bytes of each of [`COSTS`].
async fn costs(
    pool: &PgPool,
    size: impl AsyncFn() -> Result<u64>,
    append: impl Future<Output = Result<()>>,
    consume: impl Future<Output = Result<()>>,
) -> Result<[u64; 3]> {
    // One that fell due during the run would add whole pages to the WAL of one side alone.
    pool.execute("CHECKPOINT").await?;
    let empty = size().await?;
    let appending = wal(pool, append).await?;
    let stored = size().await? - empty;
    Ok([stored, appending, wal(pool, consume).await?])
}

/// The bytes that the server logs during `work`.
async fn wal(pool: &PgPool, work: impl Future<Output = Result<()>>) -> Result<u64> {
    let position = async || {
        let sql = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint";
        sqlx::query_scalar::<_, i64>(sql).fetch_one(pool).await
    };
    let before = position().await?;
    work.await?;
    Ok((position().await? - before).try_into()?)
}
