//! Throwaway database servers on loopback.
//!
//! A test that only needs a database asks for a URL from [`shared`]. One that stops, kills or
//! reconfigures its server starts a [`Postgres`], a [`Mongo`] or a [`Redis`] of its own. A server ends,
//! and its files go, when it is dropped or when this process ends in any way, `kill -9` included.

mod authority;
mod binaries;
mod mongo;
mod pgbouncer;
mod postgres;
mod process;
mod redis;
pub mod shared;
pub mod url;

pub use authority::Authority;
pub use binaries::{mongo_bin, pgbouncer_bin, postgres_bin, redis_bin};
pub use mongo::Mongo;
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use process::Scratch;

pub use self::redis::{Redis, RedisCluster, RedisSentinel, redis_connection};
