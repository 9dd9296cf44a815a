//! Where connections come from: the application's sqlx pool, or a small one of Rheo's own.
//!
//! sqlx's pool pings a connection each time that it is lent and returned, which triples the round
//! trips of a call; it reports a refused connection only as a timeout; and it spawns a task when a
//! connection is dropped. A log made from a URL avoids all three.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sqlx::{
    ConnectOptions, Connection, PgConnection, PgPool, Postgres, pool::PoolConnection,
    postgres::PgConnectOptions,
};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

/// As many as sqlx's pool has by default.
const CONNECTIONS: usize = 10;

/// A connection that has rested this long is tested before use, so that a write does not end in
/// doubt over one that a firewall or a restart has closed. Longer than an idle consumer's poll.
const TEST_AFTER: Duration = Duration::from_secs(2);

/// A connection that has rested this long is closed, as in sqlx's pool.
const CLOSE_AFTER: Duration = Duration::from_secs(600);

pub(crate) enum Pool {
    Own(Own),
    Shared(PgPool),
}

pub(crate) struct Own {
    options: Arc<PgConnectOptions>,
    slots: Semaphore,
    /// Each with the time of its return, the latest last.
    idle: Mutex<Vec<(PgConnection, Instant)>>,
}

/// A connection in use. Unless it is [given back](Self::give_back), it is closed at once, with no
/// goodbye that a dead peer could hold up.
pub(crate) enum Lent<'a> {
    Own(PgConnection, &'a Own, SemaphorePermit<'a>),
    Shared(Detaching),
}

/// Takes its connection out of sqlx's pool when dropped.
pub(crate) struct Detaching(Option<PoolConnection<Postgres>>);

impl Pool {
    pub(crate) fn own(options: PgConnectOptions) -> Self {
        let (options, slots) = (Arc::new(options), Semaphore::new(CONNECTIONS));
        Self::Own(Own { options, slots, idle: Mutex::default() })
    }

    pub(crate) fn options(&self) -> Arc<PgConnectOptions> {
        match self {
            Self::Own(own) => own.options.clone(),
            Self::Shared(pool) => pool.connect_options(),
        }
    }

    pub(crate) async fn lend(&self) -> sqlx::Result<Lent<'_>> {
        match self {
            Self::Own(own) => own.lend().await,
            Self::Shared(pool) => Ok(Lent::Shared(Detaching(Some(pool.acquire().await?)))),
        }
    }

    /// Drops the idle connections. When one has failed, its fellows lead to the same dead server.
    pub(crate) fn forget(&self) {
        if let Self::Own(own) = self {
            own.idle().clear();
        }
    }

    /// Says goodbye on the idle connections. A later call would open another.
    pub(crate) async fn close(&self) {
        if let Self::Own(own) = self {
            let idle = std::mem::take(&mut *own.idle());
            futures::future::join_all(idle.into_iter().map(|(idle, _)| idle.close())).await;
        }
    }
}

impl Own {
    fn idle(&self) -> MutexGuard<'_, Vec<(PgConnection, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn lend(&self) -> sqlx::Result<Lent<'_>> {
        let slot = self.slots.acquire().await.map_err(|_| sqlx::Error::PoolClosed)?;
        let latest = self.idle().pop();
        if let Some((mut connection, since)) = latest {
            if since.elapsed() < TEST_AFTER
                || matches!(timeout(TEST_AFTER, connection.ping()).await, Ok(Ok(())))
            {
                return Ok(Lent::Own(connection, self, slot));
            }
            self.idle().clear();
        }
        Ok(Lent::Own(self.options.connect().await?, self, slot))
    }
}

impl Lent<'_> {
    pub(crate) fn connection(&mut self) -> &mut PgConnection {
        match self {
            Self::Own(connection, ..) => connection,
            Self::Shared(held) => held.0.as_mut().expect("it is taken only on the way out"),
        }
    }

    pub(crate) fn give_back(self, patience: Duration) {
        match self {
            Self::Own(connection, own, _slot) => {
                let mut idle = own.idle();
                idle.retain(|(_, since)| since.elapsed() < CLOSE_AFTER);
                idle.push((connection, Instant::now()));
            }
            Self::Shared(mut held) => {
                // What a drop does, but for the timeout: without one, a ping that is never answered
                // would cost the pool a slot for good.
                if let Some(mut connection) = held.0.take() {
                    tokio::spawn(timeout(patience, connection.return_to_pool()));
                }
            }
        }
    }
}

impl Drop for Detaching {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}
