//! Where connections come from: the application's sqlx pool, or a small one of Rheo's own.
//!
//! sqlx's pool pings a connection each time that it is lent and returned, which triples the round
//! trips of a call; it reports a refused connection only as a timeout; and it spawns a task when a
//! connection is dropped. A log made from a URL avoids all three.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sqlx::{ConnectOptions, Connection, PgConnection, postgres::PgConnectOptions};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use crate::{
    connect::Connector,
    shared_pool::{Borrowed, SharedPool},
};

/// As many as sqlx's pool has by default.
const CONNECTIONS: usize = 10;

/// How many of them appends and searches may take. The rest keep leases alive.
const BULK_CONNECTIONS: usize = 8;

/// A connection that has rested this long is tested before use, so that a write does not end in
/// doubt over one that a firewall or a restart has closed. Longer than an idle consumer's poll.
const TEST_AFTER: Duration = Duration::from_secs(2);

/// A connection that has rested this long is closed, as in sqlx's pool.
const CLOSE_AFTER: Duration = Duration::from_secs(600);

pub(crate) enum Pool {
    Own(Box<Own>),
    Shared(SharedPool),
}

pub(crate) struct Own {
    connector: Connector,
    slots: Semaphore,
    bulk_slots: Semaphore,
    /// Each with the time of its return, the latest last.
    idle: Mutex<Vec<(PgConnection, Instant)>>,
}

/// A connection in use. Unless it is [given back](Self::give_back), it is closed at once, with no
/// goodbye that a dead peer could hold up.
pub(crate) enum Lent<'a> {
    Own(PgConnection, &'a Own, Slots<'a>),
    Shared(Borrowed<'a>),
}

/// Any connection's slot, and a bulk call's.
type Slots<'a> = (SemaphorePermit<'a>, Option<SemaphorePermit<'a>>);

impl Pool {
    pub(crate) fn own(connector: Connector) -> Self {
        let (slots, bulk_slots) = (Semaphore::new(CONNECTIONS), Semaphore::new(BULK_CONNECTIONS));
        Self::Own(Box::new(Own { connector, slots, bulk_slots, idle: Mutex::default() }))
    }

    /// The settings for one more connection to the same server.
    pub(crate) fn options(&self) -> Arc<PgConnectOptions> {
        match self {
            Self::Own(own) => own.connector.latest(),
            Self::Shared(shared) => shared.options(),
        }
    }

    /// `bulk` is as [`Call::is_bulk`](crate::call::Call::is_bulk) says.
    pub(crate) async fn lend(&self, bulk: bool) -> sqlx::Result<Lent<'_>> {
        match self {
            Self::Own(own) => own.lend(bulk).await,
            Self::Shared(shared) => shared.lend(bulk).await.map(Lent::Shared),
        }
    }

    /// A connection outside the pool's limit, which is never given back. `settings` are sent as it
    /// starts, and a pooler refuses them.
    pub(crate) async fn connect(&self, settings: &[(&str, &str)]) -> sqlx::Result<PgConnection> {
        let mut options = (*self.options()).clone();
        if !settings.is_empty() {
            options = options.options(settings.iter().copied());
        }
        match self {
            Self::Own(_) => options.connect().await,
            Self::Shared(shared) => shared.connect(options).await,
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
        let idle = match self {
            Self::Own(own) => own.idle().drain(..).map(|(idle, _)| idle).collect(),
            Self::Shared(shared) => shared.take_spares().await,
        };
        futures::future::join_all(idle.into_iter().map(PgConnection::close)).await;
    }
}

/// The server and the database, with no secret.
impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(own) => own.connector.info.fmt(f),
            Self::Shared(shared) => shared.fmt(f),
        }
    }
}

impl Own {
    fn idle(&self) -> MutexGuard<'_, Vec<(PgConnection, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn lend(&self, bulk: bool) -> sqlx::Result<Lent<'_>> {
        let bulk_slot = if bulk { self.bulk_slots.acquire().await.ok() } else { None };
        let slot = (self.slots.acquire().await.map_err(|_| sqlx::Error::PoolClosed)?, bulk_slot);
        let latest = self.idle().pop();
        if let Some((mut connection, since)) = latest {
            if since.elapsed() < TEST_AFTER
                || matches!(timeout(TEST_AFTER, connection.ping()).await, Ok(Ok(())))
            {
                return Ok(Lent::Own(connection, self, slot));
            }
            self.idle().clear();
        }
        // Boxed, so that the future of every call need not have room for a handshake.
        Ok(Lent::Own(Box::pin(self.connector.connect()).await?, self, slot))
    }
}

impl Lent<'_> {
    pub(crate) fn connection(&mut self) -> &mut PgConnection {
        match self {
            Self::Own(connection, ..) => connection,
            Self::Shared(borrowed) => borrowed.connection(),
        }
    }

    pub(crate) fn give_back(self, patience: Duration) {
        match self {
            Self::Own(connection, own, _slot) => {
                let mut idle = own.idle();
                idle.retain(|(_, since)| since.elapsed() < CLOSE_AFTER);
                idle.push((connection, Instant::now()));
            }
            Self::Shared(borrowed) => borrowed.give_back(patience),
        }
    }
}
