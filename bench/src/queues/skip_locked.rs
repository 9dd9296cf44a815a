//! The queue that people write for themselves on Postgres.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use rheo_core::Event;
use sqlx::{Connection, Executor, PgConnection, PgPool, postgres::PgBindIterExt};
use tokio::time::sleep;

use super::{Queue, Reader, table};

const TABLE: &str = "jobs";

/// As many as any tuning has workers.
const CONNECTIONS: u32 = 4;

/// How a consumer keeps others from the rows that it is handling.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Claim {
    /// It commits a deadline, and later deletes the rows. This is the promise that Rheo makes.
    Lease,
    /// It deletes the rows, and commits later. That writes less, but holds a transaction open for
    /// as long as the handlers take, and a frozen consumer never lets go.
    Transaction,
}

pub(crate) struct SkipLocked {
    pool: PgPool,
    claim: Claim,
}

impl SkipLocked {
    pub(crate) async fn connect(url: &str, claim: Claim) -> Result<Self> {
        Ok(Self { pool: table::warm_pool(url, CONNECTIONS).await?, claim })
    }
}

#[async_trait]
impl Queue for SkipLocked {
    fn name(&self) -> &'static str {
        match self.claim {
            Claim::Lease => "SKIP LOCKED, with leases",
            Claim::Transaction => "SKIP LOCKED, in one transaction",
        }
    }

    async fn describe(&self) -> Result<String> {
        Ok("a table with one index, on the same Postgres".to_owned())
    }

    async fn reset(&self, groups: usize) -> Result<()> {
        ensure!(groups == 1, "a table serves one group");
        let sql = "DROP TABLE IF EXISTS jobs;
                   CREATE TABLE jobs (
                       id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                       visible_at timestamptz NOT NULL DEFAULT now(),
                       payload    bytea NOT NULL
                   )";
        self.pool.execute(sql).await?;
        Ok(())
    }

    async fn produce(&self, events: &[Event], batch: usize) -> Result<()> {
        for events in events.chunks(batch) {
            let insert = sqlx::query("INSERT INTO jobs (payload) SELECT unnest($1)");
            let insert = insert.bind(events.iter().map(Event::payload).bind_iter());
            insert.execute(&self.pool).await?;
        }
        Ok(())
    }

    async fn consume(&self, reader: Reader) -> Result<()> {
        ensure!(reader.group == 0, "a table serves one group");
        let mut connection = self.pool.acquire().await?;
        while !reader.tally.is_complete() {
            let taken = match self.claim {
                Claim::Lease => under_lease(&mut connection, &reader).await?,
                Claim::Transaction => in_transaction(&mut connection, &reader).await?,
            };
            if taken == 0 {
                sleep(table::POLL).await;
            }
        }
        Ok(())
    }

    async fn keep(&self) -> Result<()> {
        table::keep(&self.pool, TABLE).await
    }

    async fn rewind(&self) -> Result<()> {
        table::rewind(&self.pool, TABLE).await
    }

    async fn rest(&self) -> Result<()> {
        table::truncate(&self.pool, TABLE).await
    }
}

async fn under_lease(connection: &mut PgConnection, reader: &Reader) -> Result<usize> {
    let claim = "UPDATE jobs SET visible_at = now() + interval '5 minutes'
                 WHERE id = ANY (ARRAY(SELECT id FROM jobs WHERE visible_at <= now()
                                       ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED))
                 RETURNING id, payload";
    let ids = handle(connection, claim, reader).await?;
    sqlx::query("DELETE FROM jobs WHERE id = ANY ($1)").bind(&ids).execute(connection).await?;
    Ok(ids.len())
}

async fn in_transaction(connection: &mut PgConnection, reader: &Reader) -> Result<usize> {
    let claim = "DELETE FROM jobs
                 WHERE id = ANY (ARRAY(SELECT id FROM jobs
                                       ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED))
                 RETURNING id, payload";
    let mut transaction = connection.begin().await?;
    let ids = handle(&mut transaction, claim, reader).await?;
    transaction.commit().await?;
    Ok(ids.len())
}

/// Handles the rows that `claim` returns, and returns their ids.
async fn handle(
    connection: &mut PgConnection,
    claim: &'static str,
    reader: &Reader,
) -> Result<Vec<i64>> {
    let rows: Vec<(i64, Vec<u8>)> =
        sqlx::query_as(claim).bind(reader.batch as i64).fetch_all(connection).await?;
    for (_, payload) in &rows {
        reader.handle().await;
        reader.tally.see(payload);
    }
    Ok(rows.iter().map(|row| row.0).collect())
}
