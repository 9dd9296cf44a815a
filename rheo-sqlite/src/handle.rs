//! The handle that an application holds.

use std::{ops::Deref, path::Path, sync::Arc};

use rheo_core::{Log, store::Store};

use crate::sqlite_store::SqliteStore;

/// A [`Log`] in a SQLite file. It derefs to `Log`, and adds what needs SQLite's own types. Cheap
/// to clone.
#[derive(Clone, Debug)]
pub struct SqliteLog {
    log: Log,
    pub(crate) store: Arc<SqliteStore>,
}

impl SqliteLog {
    pub(crate) fn new(store: SqliteStore) -> Self {
        let store = Arc::new(store);
        Self { log: Log::new(store.clone()), store }
    }

    /// The database file, as an absolute path with links resolved.
    pub fn path(&self) -> &Path {
        &self.store.file.path
    }

    /// The storage beneath the log, for a test to wrap and hand to [`Log::new`].
    pub fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }
}

impl Deref for SqliteLog {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.log
    }
}

impl From<SqliteLog> for Log {
    fn from(handle: SqliteLog) -> Self {
        handle.log
    }
}
