//! Throwaway database servers on loopback.
//!
//! A test that only needs a database asks for a URL from [`shared`]. One that stops, kills or
//! reconfigures its server starts a [`Postgres`] or a [`Mongo`] of its own. A server ends, and its
//! files go, when it is dropped or when this process ends in any way, `kill -9` included.

mod authority;
mod binaries;
mod mongo;
mod pgbouncer;
mod postgres;
mod process;
pub mod shared;
pub mod url;

pub use authority::Authority;
pub use binaries::{mongo_bin, pgbouncer_bin, postgres_bin};
pub use mongo::Mongo;
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use process::Scratch;
