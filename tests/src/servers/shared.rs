//! The servers that tests share, each test in a schema, database or prefix of its own.
//!
//! `tests/run` starts them once for the whole run and passes their URLs in the environment. Under
//! a bare `cargo test`, each test binary starts what it needs at first use.

use std::env;

use tokio::sync::OnceCell;

use super::{Mongo, Postgres, Redis, url};

/// The variable that names a Postgres database to test in.
pub const POSTGRES_URL: &str = "RHEO_TEST_POSTGRES_URL";
/// The variable that names a MongoDB replica set or sharded cluster to test in.
pub const MONGO_URL: &str = "RHEO_TEST_MONGO_URL";
/// The variable that names a standalone MongoDB server to test in.
pub const MONGO_STANDALONE_URL: &str = "RHEO_TEST_MONGO_STANDALONE_URL";
/// The variable that names a Redis server to test in.
pub const REDIS_URL: &str = "RHEO_TEST_REDIS_URL";

/// The URL of the shared Postgres database.
pub async fn postgres_url() -> String {
    static SERVER: OnceCell<Postgres> = OnceCell::const_new();
    match given(POSTGRES_URL) {
        Some(url) => url,
        None => SERVER.get_or_init(Postgres::start).await.url(),
    }
}

/// A Postgres server with `wal_level = logical`, which each test binary starts at first use. No test
/// may restart it, or keep a transaction open for long: a new slot waits for them all.
pub async fn logical_postgres() -> &'static Postgres {
    static SERVER: OnceCell<Postgres> = OnceCell::const_new();
    const SETTINGS: &[(&str, &str)] = &[
        ("wal_level", "logical"),
        ("max_replication_slots", "100"),
        ("max_wal_senders", "50"),
        ("fsync", "off"),
    ];
    SERVER.get_or_init(|| Postgres::start_with(SETTINGS)).await
}

/// The URL of `database` on the shared MongoDB replica set.
pub async fn mongo_url(database: &str) -> String {
    static SERVER: OnceCell<Mongo> = OnceCell::const_new();
    match given(MONGO_URL) {
        Some(url) => url::with_database(&url, database),
        None => SERVER.get_or_init(|| Mongo::replica_set(1)).await.url(database),
    }
}

/// The URL of `database` on the shared standalone MongoDB server.
pub async fn mongo_standalone_url(database: &str) -> String {
    static SERVER: OnceCell<Mongo> = OnceCell::const_new();
    match given(MONGO_STANDALONE_URL) {
        Some(url) => url::with_database(&url, database),
        None => SERVER.get_or_init(Mongo::standalone).await.url(database),
    }
}

/// The URL of the shared Redis server.
pub async fn redis_url() -> String {
    static SERVER: OnceCell<Redis> = OnceCell::const_new();
    match given(REDIS_URL) {
        Some(url) => url,
        None => SERVER.get_or_init(Redis::start).await.url(),
    }
}

/// A name for a schema, database or role that no other test has.
pub fn unique_name() -> String {
    format!("rheo_test_{:016x}", fastrand::u64(..))
}

/// The value of `variable`, unless it is unset or empty.
pub fn given(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|value| !value.is_empty())
}
