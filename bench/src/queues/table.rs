//! Refilling a queue that is a table in Postgres, which consuming empties.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use sqlx::{AssertSqlSafe, Executor, PgPool, postgres::PgPoolOptions};

use crate::databases::postgres::settle_table;

/// How long a consumer waits after it finds the table empty. It is far shorter than is usual, so
/// that waiting costs these queues next to nothing.
pub(super) const POLL: Duration = Duration::from_millis(5);

/// A pool whose connections are all open, so that none is opened inside a clock.
pub(super) async fn warm_pool(url: &str, connections: u32) -> Result<PgPool> {
    let pool = PgPoolOptions::new().max_connections(connections).connect(url).await?;
    try_join_all((0..connections).map(|_| pool.acquire())).await?;
    Ok(pool)
}

/// Copies the rows of `table`, whose first column is their order.
pub(super) async fn keep(pool: &PgPool, table: &str) -> Result<()> {
    let copy = copy_of(table);
    let sql = format!(
        "DROP TABLE IF EXISTS {copy}; CREATE UNLOGGED TABLE {copy} AS TABLE {table} ORDER BY 1"
    );
    pool.execute(AssertSqlSafe(sql)).await?;
    settle_table(pool, &copy).await
}

/// Fills `table` from its copy, and leaves it in the state that Rheo's backlog is in.
pub(super) async fn rewind(pool: &PgPool, table: &str) -> Result<()> {
    let copy = copy_of(table);
    let sql = format!("TRUNCATE {table}; INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE {copy}");
    pool.execute(AssertSqlSafe(sql)).await?;
    settle_table(pool, table).await
}

/// Empties `table`, so that autovacuum has no dead rows to come for.
pub(super) async fn truncate(pool: &PgPool, table: &str) -> Result<()> {
    pool.execute(AssertSqlSafe(format!("TRUNCATE {table}"))).await?;
    Ok(())
}

fn copy_of(table: &str) -> String {
    format!("copy_of_{}", table.replace('.', "_"))
}
