//! Rheo's event log and consumer groups, stored in MongoDB.
//!
//! It runs on a standalone server, a replica set or a sharded cluster. Every write is journaled on
//! a majority, and every read comes from the primary and shows only such writes, whatever the URL
//! or the caller's client says.
//!
//! ```no_run
//! # async fn run() -> rheo_mongo::Result<()> {
//! let log = rheo_mongo::connect("mongodb://localhost/shop").await?;
//! # Ok(()) }
//! ```
//!
//! # On a standalone server
//!
//! It has no transactions and no change streams, and so promises less:
//!
//! - [`MongoLog::append_in`], [`MongoLog::first_time`] and projectors are refused.
//! - Consumers in other processes learn of new events by polling.
//! - A user who may not write can see an event just before it reaches the journal.
//!
//! A replica set of one member has none of these limits.
//!
//! # The driver
//!
//! Rheo uses the driver's default BSON, version 2, and cannot be built beside its `bson-3` feature.

mod append;
mod catalog;
mod command;
mod connection;
mod contention;
mod dead;
mod deletion;
mod document;
mod erasure;
mod error;
mod fence;
mod handle;
mod indexes;
mod journal;
mod key_last;
mod key_lock;
mod key_scan;
mod ledger;
mod mirror;
#[path = "store.rs"]
mod mongo_store;
mod names;
mod notify;
mod open_batch;
mod options;
mod outbox;
mod page;
mod projection;
mod query;
mod read;
mod reply;
mod retention;
mod schema;
mod snapshot;
mod staged;
mod transaction;
mod unchanged;
mod unfinished;
mod url;
mod writer;

pub use handle::MongoLog;
pub use mongodb;
pub use options::Options;
pub use rheo_core::*;

/// What most programs need, in one import.
pub mod prelude {
    pub use rheo_core::prelude::*;

    pub use crate::MongoLog;
}

/// Connects with the default [`Options`], and sets up Rheo's collections if they are not there.
///
/// The database is the one in the URL's path, or `rheo` if it names none.
///
/// # Errors
/// As for [`Options::connect`].
pub async fn connect(url: impl AsRef<str>) -> Result<MongoLog> {
    Options::new().connect(url).await
}
