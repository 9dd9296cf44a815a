//! The fixtures of Rheo's own backends. The servers are the shared ones.

use std::sync::Arc;

use rheo_core::{
    Result,
    store::{MemoryStore, Store, async_trait},
};
use sqlx::{AssertSqlSafe, ConnectOptions, postgres::PgConnectOptions};

use crate::{
    servers::{Scratch, shared, url},
    suite::Fixture,
    wait::until,
};

/// The in-memory store.
#[derive(Debug)]
pub struct Memory(MemoryStore);

#[async_trait(?Send)]
impl Fixture for Memory {
    async fn create() -> Self {
        Self(MemoryStore::default())
    }

    async fn open(&self) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(self.0.clone()))
    }

    fn url(&self) -> Option<&str> {
        None
    }
}

/// A SQLite file in a directory of its own.
#[derive(Debug)]
pub struct SqliteFile {
    path: String,
    _home: Scratch,
}

#[async_trait(?Send)]
impl Fixture for SqliteFile {
    async fn create() -> Self {
        let home = Scratch::new("sqlite");
        Self { path: home.path().join("rheo.db").display().to_string(), _home: home }
    }

    async fn open(&self) -> Result<Arc<dyn Store>> {
        Ok(rheo_sqlite::open(&self.path).await?.store())
    }

    fn url(&self) -> Option<&str> {
        Some(&self.path)
    }
}

/// A schema in the shared Postgres database.
#[derive(Debug)]
pub struct PostgresSchema {
    schema: String,
    url: String,
}

#[async_trait(?Send)]
impl Fixture for PostgresSchema {
    async fn create() -> Self {
        let schema = shared::unique_name();
        let url = url::with_parameter(&shared::postgres_url().await, "rheo_schema", &schema);
        Self { schema, url }
    }

    async fn open(&self) -> Result<Arc<dyn Store>> {
        Ok(rheo_postgres::connect(&self.url).await?.store())
    }

    fn url(&self) -> Option<&str> {
        Some(&self.url)
    }

    fn has_notifications(&self) -> bool {
        !self.url.contains("rheo_listen=false")
    }

    async fn destroy(&self) {
        let server: PgConnectOptions = shared::postgres_url().await.parse().unwrap();
        // PgBouncer refuses a client that sets this.
        let mut connection = server.extra_float_digits(None).connect().await.unwrap();
        let drop = format!("DROP SCHEMA IF EXISTS {} CASCADE", self.schema);
        // A call that the test left running can deadlock with the drop, and one of the two loses.
        until("the schema to be dropped", async || {
            sqlx::raw_sql(AssertSqlSafe(drop.clone())).execute(&mut connection).await.is_ok()
        })
        .await;
    }
}

/// A database on the shared MongoDB replica set, or on the shared standalone server.
#[derive(Debug)]
pub struct MongoDatabase<const STANDALONE: bool = false> {
    url: String,
}

/// A database on the shared standalone MongoDB server.
pub type MongoStandalone = MongoDatabase<true>;

#[async_trait(?Send)]
impl<const STANDALONE: bool> Fixture for MongoDatabase<STANDALONE> {
    async fn create() -> Self {
        let name = shared::unique_name();
        let url = match STANDALONE {
            true => shared::mongo_standalone_url(&name).await,
            false => shared::mongo_url(&name).await,
        };
        Self { url }
    }

    async fn open(&self) -> Result<Arc<dyn Store>> {
        Ok(rheo_mongo::connect(&self.url).await?.store())
    }

    fn url(&self) -> Option<&str> {
        Some(&self.url)
    }

    fn has_transactions(&self) -> bool {
        !STANDALONE
    }

    fn has_notifications(&self) -> bool {
        !STANDALONE
    }

    async fn destroy(&self) {
        let client = mongodb::Client::with_uri_str(&self.url).await.unwrap();
        client.default_database().unwrap().drop().await.unwrap();
        // A client that is only dropped goes on in a task, which can panic as its runtime ends.
        client.shutdown().immediate(true).await;
    }
}
