//! The application's own pool, with a few spare connections for when that is used up.
//!
//! Handlers may hold all of the pool's connections for longer than a lease lasts, and may wait for
//! Rheo meanwhile. Without spares, their leases would lapse and their calls would never end.

use std::{fmt, iter, sync::Arc, time::Duration};

use futures::{FutureExt, future::select_ok};
use sqlx::{PgConnection, PgPool, Postgres, pool::PoolConnection, postgres::PgConnectOptions};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{sleep, timeout},
};

use crate::crypto;

/// One for appends and searches, and two so that a consumer can renew while it reads.
const SPARES: u32 = 3;
const BULK_SPARES: usize = 1;

/// How long a call waits for one kind of connection before it will take either. Short beside a
/// lease, and long beside the test that sqlx gives a connection, which giving up would close.
const HEAD_START: Duration = Duration::from_millis(200);

/// A spare that has rested this long is closed.
const CLOSE_AFTER: Duration = Duration::from_secs(60);

/// Lends connections for a log that was made with a pool. Its [`Pool`](crate::pool::Pool) calls it.
pub(crate) struct SharedPool {
    pool: PgPool,
    /// Has the pool's hooks, which may set a role.
    spares: PgPool,
    bulk_slots: Semaphore,
}

/// A connection in use. Unless it is given back, it leaves its pool and is closed.
pub(crate) struct Borrowed<'a> {
    connection: Option<PoolConnection<Postgres>>,
    _bulk_slot: Option<SemaphorePermit<'a>>,
}

impl SharedPool {
    pub(crate) fn new(pool: PgPool) -> Self {
        crypto::prepare(&pool.connect_options());
        let spares = pool.options().clone().min_connections(0).max_connections(SPARES);
        let spares = spares.idle_timeout(CLOSE_AFTER);
        let spares = spares.connect_lazy_with((*pool.connect_options()).clone());
        Self { pool, spares, bulk_slots: Semaphore::new(BULK_SPARES) }
    }

    pub(crate) fn options(&self) -> Arc<PgConnectOptions> {
        self.pool.connect_options()
    }

    pub(crate) async fn lend(&self, bulk: bool) -> sqlx::Result<Borrowed<'_>> {
        let pool = &self.pool;
        let used_up = pool.num_idle() == 0 && pool.size() >= pool.options().get_max_connections();
        let spare_first = used_up && !bulk;
        let wait = async |first: bool| {
            if !first {
                sleep(HEAD_START).await;
            }
        };
        let pooled = async {
            wait(!spare_first).await;
            Borrowed::acquire(pool).await
        };
        let spare = async {
            wait(spare_first).await;
            let _bulk_slot = if bulk { self.bulk_slots.acquire().await.ok() } else { None };
            if pool.is_closed() {
                return Err(sqlx::Error::PoolClosed);
            }
            // The application may have given its pool a new password.
            self.spares.set_connect_options((*self.options()).clone());
            Ok(Borrowed { connection: Some(self.spares.acquire().await?), _bulk_slot })
        };
        Ok(select_ok([pooled.boxed(), spare.boxed()]).await?.0)
    }

    /// A connection of its own, which the pool's hooks have prepared.
    pub(crate) async fn connect(&self, options: PgConnectOptions) -> sqlx::Result<PgConnection> {
        Ok(self.spares.options().clone().connect_lazy_with(options).acquire().await?.detach())
    }

    /// Takes the spares out of their pool, waiting for any that is on its way back.
    pub(crate) async fn take_spares(&self) -> Vec<PgConnection> {
        let mut taken = Vec::new();
        loop {
            taken.extend(iter::from_fn(|| self.spares.try_acquire()).map(PoolConnection::detach));
            if self.spares.size() == 0 {
                return taken;
            }
            sleep(Duration::from_millis(5)).await;
        }
    }
}

impl fmt::Display for SharedPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = self.options();
        let host =
            options.get_socket().map_or(options.get_host().into(), |at| at.to_string_lossy());
        let database = options.get_database().unwrap_or(options.get_username());
        write!(f, "{host}:{}/{database}", options.get_port())
    }
}

impl Borrowed<'_> {
    pub(crate) async fn acquire(pool: &PgPool) -> sqlx::Result<Self> {
        Ok(Self { connection: Some(pool.acquire().await?), _bulk_slot: None })
    }

    pub(crate) fn connection(&mut self) -> &mut PgConnection {
        self.connection.as_mut().expect("it is taken only on the way out")
    }

    /// What sqlx does on a drop, but for the timeout: without one, a ping that is never answered
    /// would cost the pool a slot for good.
    pub(crate) fn give_back(mut self, patience: Duration) {
        if let Some(mut connection) = self.connection.take() {
            tokio::spawn(timeout(patience, connection.return_to_pool()));
        }
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        drop(self.connection.take().map(PoolConnection::detach));
    }
}
