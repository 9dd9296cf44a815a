//! Deleting trimmed rows, reclaiming their space, and erasing keys.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use rheo_core::{Position, Result, store::StreamRef};

use crate::{
    call::Call,
    connection::Database,
    row::{Time, bigint, smallint},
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
    let call = Call::write("CALL rheo._delete_events($1, $2, $3, $4)")
        .bind(stream.id.0)
        .bind(smallint(through.partition()))
        .bind(bigint(through.sequence()))
        .bind(bigint(limit));
    db.one(call, |row| row.count()).await
}

pub(crate) async fn erase(db: &Database, stream: &StreamRef, key: &str) -> Result<u64> {
    let (mut erased, mut from) = (0, None);
    loop {
        let call = Call::write("CALL rheo._erase($1, $2, $3, $4)")
            .bind(stream.id.0)
            .bind(key)
            .bind(STEP_ROWS)
            .bind(from);
        let (next, count) = db.one(call, |row| Ok((row.maybe_time()?, row.count()?))).await?;
        erased += count;
        if count < STEP_ROWS as u64 {
            return Ok(erased);
        }
        from = next.map(Time);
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
