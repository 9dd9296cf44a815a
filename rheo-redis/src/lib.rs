//! Rheo's event log and consumer groups, stored in Redis.
//!
//! It runs on Redis 7.0 or later and on Valkey: on one server, behind Sentinel, or on a Cluster.
//!
//! ```no_run
//! # async fn run() -> rheo_redis::Result<()> {
//! let log = rheo_redis::connect("redis://localhost").await?;
//! # Ok(()) }
//! ```
//!
//! # Durability
//!
//! Redis does not keep every write unless it is told to. Rheo refuses a server that lacks
//! `appendonly yes` and `appendfsync always`, or that may evict its keys, unless you
//! [accept weaker durability](Options::accept_weak_durability). Change the settings with
//! `CONFIG SET`, as the error says: a server that holds data loses it all if you turn `appendonly` on
//! by editing `redis.conf` and restarting.
//!
//! Redis replicates asynchronously, so a failover can lose the last writes. A log that had seen them
//! then fails with [`Diverged`](ErrorKind::Diverged).
//!
//! # What Redis lacks
//!
//! There is no outbox and no inbox, and a projector keeps its read model in another database.
//! Payload fields have no indexes, so a query on them reads the events that its other tests leave.

mod append;
mod catalog;
mod connection;
mod database;
mod dead;
mod durability;
mod erasure;
mod error;
mod field;
mod handle;
mod index;
mod key_scan;
mod ledger;
mod names;
mod native;
mod node;
mod notify;
mod options;
mod page;
mod plan;
mod query;
mod read;
#[path = "store.rs"]
mod redis_store;
mod reply;
mod retention;
mod row;
mod schema;
mod script;
mod sentinel;
mod tls;
mod url;

pub use handle::RedisLog;
pub use native::NativeStream;
pub use options::Options;
pub use rheo_core::*;

/// What most programs need, in one import.
pub mod prelude {
    pub use rheo_core::prelude::*;

    pub use crate::RedisLog;
}

/// Connects with the default [`Options`], and sets the log up if it is not there.
///
/// # Errors
/// As for [`Options::connect`].
pub async fn connect(url: impl AsRef<str>) -> Result<RedisLog> {
    Options::new().connect(url).await
}
