//! The handle that applications hold.

use std::{ops::Deref, sync::Arc};

use mongodb::Database;
use rheo_core::{Log, store::Store};

use crate::mongo_store::MongoStore;

/// A [`Log`] in MongoDB, to which it derefs, with what needs the driver's types. Cheap to clone.
#[derive(Clone, Debug)]
pub struct MongoLog {
    log: Log,
    pub(crate) store: Arc<MongoStore>,
}

impl MongoLog {
    pub(crate) fn new(store: MongoStore) -> Self {
        let store = Arc::new(store);
        Self { log: Log::new(store.clone()), store }
    }

    /// The database that holds the log. Its client starts the sessions for
    /// [`append_in`](Self::append_in).
    ///
    /// If the log was opened from a URL, closing it shuts that client down.
    pub fn database(&self) -> &Database {
        self.store.db.database()
    }

    /// The storage under the log, for code that wraps or tests a [`Store`].
    pub fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }
}

impl Deref for MongoLog {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.log
    }
}

impl From<MongoLog> for Log {
    fn from(handle: MongoLog) -> Self {
        handle.log
    }
}
