//! Checkpoints and inbox rows, written in the same transaction as the application's own.

use std::time::{Duration, Instant};

use rheo_core::{
    ErrorKind, Lag, Record, Result,
    store::{CheckpointLock, Inbox, InboxRow, InboxRows, ReadModel, Work},
};
use rusqlite::{Connection, OptionalExtension, Transaction, params};
use serde_json::Value;
use tokio::runtime::Handle;

use crate::{
    SqliteLog,
    connection::{File, now, off_runtime, run},
    error::{self, Fault, Outcome, about},
};

/// SQLite's own default.
const CACHE_KIB: u32 = 2000;

/// Inbox rows that go in one commit, so that other writers wait only a few milliseconds.
const PRUNE_STEP: usize = 5000;

/// A [`Projector`](rheo_core::Projector) runs on a thread of its own, so it may block as rusqlite
/// does. It holds the file's one write lock meanwhile: it should await nothing of Rheo's.
impl ReadModel for SqliteLog {
    type Tx = Connection;

    async fn transact(&self, lock: &CheckpointLock, work: Work<Connection>) -> Result<()> {
        let (file, lock, runtime) = (self.store.file.clone(), lock.clone(), Handle::current());
        let project =
            move || project(&file, &lock, &runtime, work).map_err(|it| it.explain(&file.path));
        off_runtime(project).await
    }
}

/// Each transaction has a new connection, so nothing that a projector did to the last can linger.
/// Closing it is the rollback.
fn project(
    file: &File,
    CheckpointLock { stream, name, .. }: &CheckpointLock,
    runtime: &Handle,
    work: Work<Connection>,
) -> Outcome<()> {
    let mut connection = begin(file)?;
    let select = "SELECT checkpoint FROM rheo_checkpoints WHERE stream_name = ? AND name = ?";
    let stored = connection.query_row(select, [stream, name], |row| row.get(0)).optional()?;
    let Some(checkpoint) = runtime.block_on(work(&mut connection, stored)) else { return Ok(()) };
    if connection.is_autocommit() {
        let text = "ended a projector's transaction early; return every error from apply, and \
                    leave the commit to Rheo";
        return Err(about(&file.path, ErrorKind::Conflict, text).into());
    }
    let store = "INSERT OR REPLACE INTO rheo_checkpoints (stream_name, name, checkpoint) \
                 VALUES (?, ?, ?)";
    connection.execute(store, params![stream, name, checkpoint])?;
    run(&connection, "COMMIT").map_err(|error| match error.sqlite_error_code() {
        Some(rusqlite::ErrorCode::ConstraintViolation) => Fault::from(error),
        _ => error::failed_commit(error, &file.path).into(),
    })
}

/// A new connection that holds the write lock.
fn begin(file: &File) -> Outcome<Connection> {
    let connection = file.connect(CACHE_KIB)?;
    connection.busy_timeout(Duration::ZERO)?;
    file.wait_for(Instant::now(), || Ok(run(&connection, "BEGIN IMMEDIATE")?))?;
    Ok(connection)
}

impl SqliteLog {
    /// Notes in your transaction that `group` has dealt with `record`, and says whether this is the
    /// first time. Do the work only if it is, commit, and then ack: it takes effect exactly once.
    ///
    /// The record may come from a log in any database. This blocks, and takes the write lock, as
    /// [`append_in`](Self::append_in) does.
    ///
    /// ```
    /// # use rheo_sqlite::{BoxError, prelude::*, rusqlite::Connection};
    /// fn count(log: &SqliteLog, shop: &mut Connection, order: Delivery) -> Result<(), BoxError> {
    ///     let transaction = shop.transaction()?;
    ///     if log.first_time(&transaction, "stock", &order)? {
    ///         transaction.execute("UPDATE stock SET count = count - 1", [])?;
    ///     }
    ///     transaction.commit()?;
    ///     Ok(order.ack())
    /// }
    /// ```
    ///
    /// # Errors
    /// If the transaction is on another file, has ended or cannot write.
    pub fn first_time(
        &self,
        transaction: &Transaction<'_>,
        group: &str,
        record: &Record,
    ) -> Result<bool> {
        self.check_transaction(transaction)?;
        let InboxRow { stream, group, partition, sequence, id, .. } = InboxRow::new(group, record)?;
        self.noted(group, record);
        let inserted = transaction
            .prepare_cached(
                "INSERT INTO rheo_inbox (stream_name, group_name, partition, sequence, id, noted_at)
                 VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            )
            .and_then(|mut it| it.execute(params![stream, group, partition, sequence, id, now()]));
        Ok(inserted.map_err(|error| Fault::from(error).explain(self.path()))? == 1)
    }

    /// Removes what [`first_time`](Self::first_time) noted for the group of `lag`, where that is
    /// behind its frontier and older than `keep`. A stream with a retention policy needs no such
    /// call: what has been trimmed is pruned unasked. Returns how many rows went.
    ///
    /// An event counts as new once its row has gone, so `keep` should outlast your slowest handler,
    /// and any redrive or seek that must not repeat the work.
    pub async fn prune_inbox(&self, lag: &Lag, keep: Duration) -> Result<u64> {
        self.delete_behind(lag, keep).await
    }
}

impl Inbox for SqliteLog {
    async fn delete(&self, rows: &InboxRows) -> Result<u64> {
        let (file, rows) = (self.store.file.clone(), rows.clone());
        off_runtime(move || delete(&file, &rows).map_err(|fault| fault.explain(&file.path))).await
    }
}

fn delete(file: &File, rows: &InboxRows) -> Outcome<u64> {
    const DELETE: &str = "
        DELETE FROM rheo_inbox
        WHERE stream_name = ?1 AND group_name = ?2 AND partition = ?3 AND (sequence, id) IN (
            SELECT sequence, id FROM rheo_inbox
            WHERE stream_name = ?1 AND group_name = ?2 AND partition = ?3
              AND sequence BETWEEN ?4 AND ?5 AND sequence NOT IN (SELECT value FROM json_each(?6))
              AND noted_at <= ?7
            LIMIT ?8)";
    let InboxRows { stream, group, partition, sequences, but, age, .. } = rows;
    let before = now().saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX));
    let (first, last, but) = (sequences.start(), sequences.end(), Value::from(&**but).to_string());
    let (mut removed, mut step, limit) = (0, PRUNE_STEP, PRUNE_STEP as i64);
    while step == PRUNE_STEP {
        let connection = begin(file)?;
        let values = params![stream, group, partition, first, last, but, before, limit];
        step = connection.execute(DELETE, values)?;
        run(&connection, "COMMIT")?;
        removed += step as u64;
    }
    Ok(removed)
}
