//! Rheo's event log and consumer groups, stored in a SQLite file.
//!
//! This crate re-exports all of `rheo-core`, so it is the only Rheo crate that a program needs.
//! Several processes may share one file, and the file may be the application's own database: every
//! table's name starts with `rheo_`.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), rheo_sqlite::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("events.db");
//! let log = rheo_sqlite::open(path).await?;
//! # Ok(())
//! # }
//! ```

mod append;
mod catalog;
mod connection;
mod dead;
mod error;
mod field;
mod handle;
mod key_scan;
mod ledger;
mod notify;
mod options;
mod outbox;
mod page;
mod place;
mod plan;
mod projection;
mod query;
mod read;
mod read_only;
mod readers;
mod retention;
mod row;
mod schema;
mod scrub;
mod sql;
// Under its own name it would hide `rheo_core::store`, which is re-exported below.
#[path = "store.rs"]
mod sqlite_store;
mod wal;
mod writer;

use std::path::Path;

pub use handle::SqliteLog;
pub use options::Options;
pub use rheo_core::*;
pub use rusqlite;

/// What most programs need, in one import.
pub mod prelude {
    pub use rheo_core::prelude::*;

    pub use crate::SqliteLog;
}

/// Opens the log in the SQLite file at `path`, creating the file and Rheo's tables if need be.
///
/// This is [`Options::open`] with every default; see there for the errors.
pub async fn open(path: impl AsRef<Path>) -> Result<SqliteLog> {
    Options::new().open(path).await
}
