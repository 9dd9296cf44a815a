//! The handle that everything starts from.

use std::sync::Arc;

use crate::store::Store;

/// An event log with consumer groups, stored in a database. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Log {
    _store: Arc<dyn Store>,
}

impl Log {
    /// A log over `store`. Applications call their backend's `open` or `connect` instead.
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { _store: store }
    }
}
