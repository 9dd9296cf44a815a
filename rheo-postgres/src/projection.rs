//! Checkpoints and inbox rows, written in the same transaction as the application's own.

use std::time::Duration;

use rheo_core::{
    Lag, Record, Result,
    store::{CheckpointLock, Inbox, InboxRow, InboxRows, ReadModel, Work},
};
use sqlx::{Connection, PgConnection};
use tokio::time::timeout;

use crate::{
    PostgresLog,
    call::{Call, Effect},
    connection::Database,
    error::Fault,
    outbox::check_transaction,
    shared_pool::Borrowed,
};

/// Inbox rows that go in one statement, which must end within the timeout.
const PRUNE_STEP: i64 = 10_000;

/// A [`Projector`](rheo_core::Projector) gets a connection of the [pool](PostgresLog::pool), in a
/// transaction at READ COMMITTED. The server ends one that sits idle for a whole lease.
impl ReadModel for PostgresLog {
    type Tx = PgConnection;

    async fn transact(&self, lock: &CheckpointLock, work: Work<PgConnection>) -> Result<()> {
        let db = &*self.store.db;
        // After an error the connection is closed, not given back, and that is the rollback.
        let mut lent = in_time(db, Effect::Read, Borrowed::acquire(self.pool())).await?;
        project(db, lent.connection(), lock, work).await?;
        lent.give_back(db.timeout);
        Ok(())
    }
}

async fn project(
    db: &Database,
    connection: &mut PgConnection,
    CheckpointLock { stream, name, lease, .. }: &CheckpointLock,
    work: Work<PgConnection>,
) -> Result<()> {
    // Begun through sqlx, so that a transaction which the projector begins is only a savepoint.
    let begin = connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED");
    let mut transaction = in_time(db, Effect::Read, begin).await?;

    let idle_ms = i32::try_from(lease.max(&db.timeout).as_millis()).unwrap_or(i32::MAX);
    let call = Call::read("SELECT rheo._lock_checkpoint($1, $2, $3)");
    let call = call.bind(stream).bind(name).bind(idle_ms);
    let locked = db.all_on(&mut transaction, call, |row| row.next::<Option<Vec<u8>>>());
    let stored = in_time(db, Effect::Read, async { Ok(locked.await) }).await??.pop().flatten();

    let Some(checkpoint) = work(&mut transaction, stored).await else {
        return in_time(db, Effect::Read, transaction.rollback()).await;
    };
    // This fails if the projector has hidden an error, which a COMMIT would pass over in silence.
    let call = Call::read(
        "UPDATE rheo.checkpoints SET checkpoint = $3 WHERE stream_name = $1 AND name = $2",
    );
    let updated =
        db.all_on(&mut transaction, call.bind(stream).bind(name).bind(checkpoint), |_| Ok(()));
    in_time(db, Effect::Read, async { Ok(updated.await) }).await??;
    in_time(db, Effect::Write, transaction.commit()).await
}

async fn in_time<T>(
    db: &Database,
    effect: Effect,
    call: impl Future<Output = sqlx::Result<T>>,
) -> Result<T> {
    match timeout(db.timeout, call).await {
        Ok(answer) => answer.map_err(|error| Fault::of(error, effect).error(&db.place)),
        Err(_) => Err(Fault::timeout(db.timeout, effect).error(&db.place)),
    }
}

impl PostgresLog {
    /// Notes in your transaction that `group` has dealt with `record`, and says whether this is the
    /// first time. Do the work only if it is, commit, and then ack: it takes effect exactly once.
    ///
    /// The record may come from a log in any database. If another open transaction has noted it, this
    /// waits to see whether that one commits.
    ///
    /// ```no_run
    /// # use rheo_postgres::{prelude::*, sqlx};
    /// # async fn example(log: PostgresLog, order: Delivery) -> Result<(), rheo_postgres::BoxError> {
    /// let mut tx = log.pool().begin().await?;
    /// if log.first_time(&mut tx, "stock", &order).await? {
    ///     sqlx::query("UPDATE stock SET count = count - 1").execute(&mut *tx).await?;
    /// }
    /// tx.commit().await?;
    /// order.ack();
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid) if the connection is in no transaction begun through
    /// sqlx. After any other error, or if this is cancelled, roll the transaction back.
    pub async fn first_time(
        &self,
        transaction: &mut PgConnection,
        group: &str,
        record: &Record,
    ) -> Result<bool> {
        check_transaction(transaction, "first_time")?;
        let InboxRow { stream, group, partition, sequence, id, .. } = InboxRow::new(group, record)?;
        self.noted(group, record);
        let call = Call::write(
            "INSERT INTO rheo.inbox (stream_name, group_name, partition, sequence, id)
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING 1",
        );
        let call = call.bind(stream).bind(group).bind(partition).bind(sequence).bind(id);
        Ok(!self.store.db.all_on(transaction, call, |_| Ok(())).await?.is_empty())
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

impl Inbox for PostgresLog {
    async fn delete(&self, rows: &InboxRows) -> Result<u64> {
        let InboxRows { stream, group, partition, sequences, but, age, .. } = rows;
        let (mut removed, mut step) = (0, PRUNE_STEP);
        while step == PRUNE_STEP {
            let call = Call::write("SELECT rheo._delete_inbox($1, $2, $3, $4, $5, $6, $7, $8)");
            let call = call.bind(stream).bind(group).bind(partition);
            let call = call.bind(sequences.start()).bind(sequences.end()).bind(but);
            let call = call.bind(age.as_secs_f64()).bind(PRUNE_STEP);
            step = self.store.db.one(call, |row| row.next()).await?;
            removed += step.cast_unsigned();
        }
        Ok(removed)
    }
}
