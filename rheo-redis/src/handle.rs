//! The handle that applications hold.

use std::{ops::Deref, sync::Arc};

use rheo_core::{Log, store::Store};

use crate::redis_store::RedisStore;

/// A [`Log`] in Redis, to which it derefs. Cheap to clone.
#[derive(Clone, Debug)]
pub struct RedisLog {
    log: Log,
    store: Arc<RedisStore>,
}

impl RedisLog {
    pub(crate) fn new(store: RedisStore) -> Self {
        let store = Arc::new(store);
        Self { log: Log::new(store.clone()), store }
    }

    /// The storage under the log, for code that wraps or tests a [`Store`].
    pub fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }
}

impl Deref for RedisLog {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.log
    }
}

impl From<RedisLog> for Log {
    fn from(handle: RedisLog) -> Self {
        handle.log
    }
}
