//! The turn to build or drop an index of the log, among all processes.
//!
//! Two `CONCURRENTLY` statements on one table deadlock: the second waits for the first's lock while
//! it holds a snapshot, which the first waits to see end. So a turn is waited for by polling, with
//! no snapshot. It is an advisory lock of a transaction that stays open beside the work, since a
//! session's lock would be left behind in a pooler.

use std::time::Duration;

use rheo_core::Result;
use sqlx::PgConnection;
use tokio::time::{sleep, timeout};

use crate::{
    call::{Call, Effect},
    connection::Database,
    error::Fault,
};

/// An hour by default. A build reads the whole table twice, and waits for older transactions.
const PATIENCE: u32 = 360;

/// The pause between tries for the lock.
const PAUSE: Duration = Duration::from_millis(200);

/// Dropping it closes its connections, which ends the turn.
pub(crate) struct IndexLock<'a> {
    db: &'a Database,
    _holder: PgConnection,
    worker: PgConnection,
}

impl<'a> IndexLock<'a> {
    pub(crate) async fn take(db: &'a Database) -> Result<Self> {
        let mut holder = connect(db, &[]).await?;
        in_time(db, PATIENCE, wait_for_lock(db, &mut holder)).await?;
        // A role's limits are meant for its queries. Behind a pooler they have to stay.
        let worker = match connect(db, &[("statement_timeout", "0"), ("lock_timeout", "0")]).await {
            Ok(worker) => worker,
            Err(_) => connect(db, &[]).await?,
        };
        let mut lock = Self { db, _holder: holder, worker };
        // A pool's hook may have set them again.
        lock.run("RESET statement_timeout; RESET lock_timeout".to_owned()).await?;
        Ok(lock)
    }

    /// Runs a statement that may take long.
    pub(crate) async fn run(&mut self, sql: String) -> Result<()> {
        let answer = self.db.all_on(&mut self.worker, Call::script(sql), |_| Ok(()));
        in_time(self.db, PATIENCE, answer).await.map(drop)
    }
}

async fn wait_for_lock(db: &Database, holder: &mut PgConnection) -> Result<()> {
    const TRY: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
        SET LOCAL idle_in_transaction_session_timeout = 0; \
        SELECT pg_try_advisory_xact_lock(hashtextextended('rheo.log', 0))";
    while db.all_on(holder, Call::script(TRY), |row| row.next::<bool>()).await? != [true] {
        db.all_on(holder, Call::script("ROLLBACK"), |_| Ok(())).await?;
        sleep(PAUSE).await;
    }
    Ok(())
}

async fn connect(db: &Database, settings: &[(&str, &str)]) -> Result<PgConnection> {
    let explain = |error| Fault::of(error, Effect::Read).error(&db.place);
    in_time(db, 1, async { db.pool.connect(settings).await.map_err(explain) }).await
}

async fn in_time<T>(db: &Database, times: u32, work: impl Future<Output = Result<T>>) -> Result<T> {
    let limit = db.timeout * times;
    timeout(limit, work).await.map_err(|_| Fault::timeout(limit, Effect::Read).error(&db.place))?
}
