//! What the suite needs from a backend.

use std::{fmt::Debug, sync::Arc};

use rheo_core::{
    Result,
    store::{Store, async_trait},
};

/// An empty database that one test has to itself.
#[async_trait(?Send)]
pub trait Fixture: Debug + Send + Sync + 'static {
    /// Makes the database, and leaves it to the first [`open`](Self::open) to set it up. Panics if
    /// there is no server to make it on: a test never skips.
    async fn create() -> Self
    where
        Self: Sized;

    /// Connects as another process would, sharing nothing with earlier stores but the database.
    async fn open(&self) -> Result<Arc<dyn Store>>;

    /// What a child process or `rheo --db` can reach it by, if anything.
    fn url(&self) -> Option<&str>;

    /// Whether an append of several events is all or nothing. Where it is not, the suite expects
    /// an ordered prefix of each partition's events.
    fn has_transactions(&self) -> bool {
        true
    }

    /// Whether a write wakes the watchers of other processes. Where it does not, they poll.
    fn has_notifications(&self) -> bool {
        true
    }

    /// Whether those watchers are told how far an append went, and so need no snapshot.
    fn hints_say_what_was_appended(&self) -> bool {
        false
    }

    /// Whether its calls cost next to nothing. Some tests then use far more events.
    fn is_in_memory(&self) -> bool {
        false
    }

    /// If the backend has a SQL view of lag: the lag, the events in flight and the dead letters that
    /// it shows for the only group.
    async fn lag_view(&self) -> Option<[u64; 3]> {
        None
    }

    /// How many pages the database has, of any stream, if that can be seen without a store.
    async fn stored_pages(&self) -> Option<u64> {
        None
    }

    /// The tables, collections or files in which `text` stands, as far as can be seen without a store.
    async fn search(&self, _text: &str) -> Option<Vec<String>> {
        None
    }

    /// A running count of the rows or index entries that the database has looked at, if it tells. It
    /// may begin at the first call.
    async fn rows_examined(&self) -> Option<u64> {
        None
    }

    /// Removes the database. It is called after a failed test too.
    async fn destroy(&self) {}
}
