//! The handle that an application holds.

use std::{fmt, ops::Deref, sync::Arc};

use rheo_core::{Log, store::Store};
use sqlx::PgPool;

use crate::postgres_store::PostgresStore;

/// A [`Log`] in a Postgres database. It derefs to `Log`, and adds what needs sqlx's own types.
/// Cheap to clone.
#[derive(Clone)]
pub struct PostgresLog {
    log: Log,
    pool: PgPool,
    pub(crate) store: Arc<PostgresStore>,
}

impl PostgresLog {
    pub(crate) fn new(store: PostgresStore, pool: PgPool) -> Self {
        let store = Arc::new(store);
        Self { log: Log::new(store.clone()), pool, store }
    }

    /// A pool on the same database, for the application's own transactions.
    ///
    /// It is the pool given to [`Options::with_pool`](crate::Options::with_pool). A log made from a
    /// URL has one with sqlx's defaults, which connects when first used; Rheo's own calls do not go
    /// through it, so handlers that hold all its connections hold up no lease.
    pub fn pool(&self) -> &PgPool {
        &self.pool
    }

    /// The schema that holds Rheo's tables, unquoted.
    pub fn schema(&self) -> &str {
        self.store.db.schema.name()
    }

    /// The storage beneath the log, for a test to wrap and hand to [`Log::new`].
    pub fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }
}

impl Deref for PostgresLog {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.log
    }
}

impl From<PostgresLog> for Log {
    fn from(handle: PostgresLog) -> Self {
        handle.log
    }
}

impl fmt::Debug for PostgresLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresLog").field(&self.store.db).finish()
    }
}
