//! Deleting trimmed rows, reclaiming their space, and erasing keys.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use rheo_core::{Position, Result, store::StreamRef};

use crate::{
    call::Call,
    connection::Database,
    error::was_cancelled,
    row::{Columns, Time, bigint, smallint},
};

/// Rows deleted or rewritten in one transaction: some tens of milliseconds' work.
pub(crate) const STEP_ROWS: i32 = 5000;

/// Fewer deleted rows than this, about 10 MB of small events, are left to autovacuum.
const VACUUM_AFTER: u64 = 20_000;

pub(crate) async fn delete_events(
    db: &Database,
    stream: &StreamRef,
    through: Position,
    limit: usize,
) -> Result<u64> {
    let (mut deleted, mut step) = (0, limit as u64);
    loop {
        step = step.min(limit as u64 - deleted);
        let call = |step| {
            Call::write("CALL rheo._delete_events($1, $2, $3, $4)")
                .bind(stream.id.0)
                .bind(smallint(through.partition()))
                .bind(bigint(through.sequence()))
                .bind(bigint(step))
        };
        let count = within_timeout(db, &mut step, call, |row| row.count()).await?;
        deleted += count;
        if count < step || deleted == limit as u64 {
            return Ok(deleted);
        }
    }
}

pub(crate) async fn erase(db: &Database, stream: &StreamRef, key: &str) -> Result<u64> {
    let (mut erased, mut from, mut step) = (0, None, STEP_ROWS as u64);
    loop {
        let call = |step| {
            Call::write("CALL rheo._erase($1, $2, $3, $4)")
                .bind(stream.id.0)
                .bind(key)
                .bind(step as i32)
                .bind(from.map(Time))
        };
        let read = |row: &mut Columns<'_>| Ok((row.maybe_time()?, row.count()?));
        let (next, count) = within_timeout(db, &mut step, call, read).await?;
        erased += count;
        if count < step {
            return Ok(erased);
        }
        from = next;
    }
}

/// Makes a call for `step` rows, and lowers that for as long as a `statement_timeout` cancels it.
async fn within_timeout<T>(
    db: &Database,
    step: &mut u64,
    call: impl Fn(u64) -> Call,
    read: impl Fn(&mut Columns<'_>) -> Result<T>,
) -> Result<T> {
    loop {
        match db.one(call(*step), &read).await {
            Err(error) if was_cancelled(&error) && *step > 1 => *step = step.div_ceil(4),
            answer => return answer,
        }
    }
}

/// Vacuums the log behind this process's trims. Autovacuum looks only once a minute, in which time
/// a busy stream can write many times what it retains.
#[derive(Debug, Default)]
pub(crate) struct Vacuum {
    /// Rows deleted since the last vacuum began.
    deleted: AtomicU64,
    running: tokio::sync::Mutex<()>,
}

impl Vacuum {
    /// Counts deleted rows, and says whether it is time to [`run`](Self::run).
    pub(crate) fn is_due(&self, deleted: u64) -> bool {
        let before = self.deleted.fetch_add(deleted, Relaxed);
        before / VACUUM_AFTER < (before + deleted) / VACUUM_AFTER
    }

    /// A failure costs only space, until autovacuum comes.
    pub(crate) async fn run(self: Arc<Self>, db: Arc<Database>) {
        let Ok(_running) = self.running.try_lock() else { return };
        if let Err(error) = self.try_run(&db).await {
            tracing::debug!(%error, "could not vacuum the log");
        }
    }

    async fn try_run(&self, db: &Database) -> Result<()> {
        // A vacuum reads every index to its end, so it must free a fair share of the table. Only
        // the table's owner may run it.
        let call = Call::read(
            "SELECT $1 >= reltuples / 5 AND pg_has_role(relowner, 'USAGE') FROM pg_class \
             WHERE oid = 'rheo.log'::regclass",
        );
        if db.one(call.bind(bigint(self.deleted.load(Relaxed))), |row| row.next()).await? {
            self.deleted.store(0, Relaxed);
            // Truncating would lock the table, to free pages that the next appends need.
            let call = Call::script("VACUUM (SKIP_LOCKED, TRUNCATE false) rheo.log");
            db.run(call.patience(360)).await?;
        }
        Ok(())
    }
}
