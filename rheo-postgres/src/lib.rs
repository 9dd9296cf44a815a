//! Rheo's event log and consumer groups, stored in Postgres 13 or later.
//!
//! This crate re-exports all of `rheo-core`, so it is the only Rheo crate that a program needs. It
//! takes no extension and no superuser, and keeps everything in one schema of the application's own
//! database, so that events can [commit with the application's rows](PostgresLog::append_in).
//!
//! ```no_run
//! # async fn example() -> rheo_postgres::Result<()> {
//! let log = rheo_postgres::connect("postgres://app@localhost/shop").await?;
//! # Ok(())
//! # }
//! ```

mod announce;
mod append;
mod call;
mod capture;
mod catalog;
mod commits;
mod connect;
mod connection;
mod conninfo;
mod crypto;
mod dead;
mod error;
mod field;
mod handle;
mod index_lock;
mod key_scan;
mod ledger;
mod names;
mod notify;
mod options;
mod outbox;
mod packed_scan;
mod page;
mod plan;
mod pool;
// Under its own name it would hide `rheo_core::store`, which is re-exported below.
#[path = "store.rs"]
mod postgres_store;
mod projection;
mod query;
mod read;
mod retention;
mod row;
mod schema;
mod shared_pool;
#[cfg(feature = "source")]
#[doc(hidden)]
pub mod source;
mod tasks;

pub use capture::{AddCapture, Capture};
pub use handle::PostgresLog;
pub use options::Options;
pub use rheo_core::*;
pub use sqlx;

/// What most programs need, in one import.
pub mod prelude {
    pub use rheo_core::prelude::*;

    pub use crate::PostgresLog;
}

/// Connects to the log in the database at `url`, setting up Rheo's schema if need be.
///
/// This is [`Options::connect`] with every default; see there for the URL and the errors.
pub async fn connect(url: impl AsRef<str>) -> Result<PostgresLog> {
    Options::new().connect(url).await
}
