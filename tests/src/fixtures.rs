//! The fixtures of Rheo's own backends. The servers are the shared ones.

use std::sync::Arc;

use futures::TryStreamExt;
use mongodb::bson::{Document, RawDocumentBuf, doc};
use redis::{Cmd, aio::MultiplexedConnection};
use rheo_core::{
    Result,
    store::{MemoryStore, Store, async_trait},
};
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, postgres::PgConnectOptions};
use tokio::process::Command;

use crate::{
    servers::{Scratch, redis_connection, shared, url},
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

    fn hints_say_what_was_appended(&self) -> bool {
        true
    }

    fn is_in_memory(&self) -> bool {
        true
    }
}

/// A SQLite file in a directory of its own.
#[derive(Debug)]
pub struct SqliteFile {
    path: String,
    home: Scratch,
}

#[async_trait(?Send)]
impl Fixture for SqliteFile {
    async fn create() -> Self {
        let home = Scratch::new("sqlite");
        Self { path: home.path().join("rheo.db").display().to_string(), home }
    }

    async fn open(&self) -> Result<Arc<dyn Store>> {
        Ok(rheo_sqlite::open(&self.path).await?.store())
    }

    fn url(&self) -> Option<&str> {
        Some(&self.path)
    }

    async fn lag_view(&self) -> Option<[u64; 3]> {
        let (file, query) = (
            rusqlite::Connection::open(&self.path).unwrap(),
            "SELECT lag, in_flight, dead FROM rheo_lag",
        );
        let counts: (i64, i64, i64) = file.query_row(query, [], |row| row.try_into()).unwrap();
        Some(<[i64; 3]>::from(counts).map(i64::cast_unsigned))
    }

    async fn stored_pages(&self) -> Option<u64> {
        let file = rusqlite::Connection::open(&self.path).unwrap();
        let count = file.query_row("SELECT count(*) FROM rheo_pages", [], |row| row.get(0));
        Some(i64::cast_unsigned(count.unwrap()))
    }

    async fn search(&self, text: &str) -> Option<Vec<String>> {
        // In a process of its own: closing a file here would drop SQLite's locks on it.
        let grep = Command::new("grep")
            .args(["-rlaF", text])
            .arg(self.home.path())
            .output()
            .await
            .unwrap();
        assert!(grep.stderr.is_empty(), "{grep:?}");
        Some(String::from_utf8(grep.stdout).unwrap().lines().map(str::to_owned).collect())
    }
}

/// A schema in the shared Postgres database.
#[derive(Debug)]
pub struct PostgresSchema {
    schema: String,
    url: String,
}

impl PostgresSchema {
    async fn connect() -> PgConnection {
        let server: PgConnectOptions = shared::postgres_url().await.parse().unwrap();
        // PgBouncer refuses a client that sets this.
        server.extra_float_digits(None).connect().await.unwrap()
    }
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

    fn hints_say_what_was_appended(&self) -> bool {
        true
    }

    async fn lag_view(&self) -> Option<[u64; 3]> {
        let mut connection = Self::connect().await;
        let query = AssertSqlSafe(format!("SELECT lag, in_flight, dead FROM {}.lag", self.schema));
        let counts: (i64, i64, i64) =
            sqlx::query_as(query).fetch_one(&mut connection).await.unwrap();
        Some(<[i64; 3]>::from(counts).map(i64::cast_unsigned))
    }

    async fn stored_pages(&self) -> Option<u64> {
        let query = AssertSqlSafe(format!("SELECT count(*) FROM {}.pages", self.schema));
        let count = sqlx::query_scalar(query).fetch_one(&mut Self::connect().await).await;
        Some(i64::cast_unsigned(count.unwrap()))
    }

    async fn search(&self, text: &str) -> Option<Vec<String>> {
        let (mut connection, mut found) = (Self::connect().await, Vec::new());
        let tables = "SELECT oid::regclass::text FROM pg_class
                      WHERE relnamespace = $1::regnamespace AND relkind IN ('r', 'v')";
        let tables = sqlx::query_scalar::<_, String>(tables).bind(&self.schema);
        for table in tables.fetch_all(&mut connection).await.unwrap() {
            // As text, a `bytea` is in hexadecimal.
            let has = format!(
                "SELECT EXISTS (SELECT FROM {table} t WHERE strpos(t::text, $1) > 0
                                OR strpos(t::text, encode(convert_to($1, 'UTF8'), 'hex')) > 0)"
            );
            let has = sqlx::query_scalar::<_, bool>(AssertSqlSafe(has)).bind(text);
            found.extend(has.fetch_one(&mut connection).await.unwrap().then_some(table));
        }
        Some(found)
    }

    async fn destroy(&self) {
        let mut connection = Self::connect().await;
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

    fn has_notifications(&self) -> bool {
        !STANDALONE
    }

    async fn stored_pages(&self) -> Option<u64> {
        let client = mongodb::Client::with_uri_str(&self.url).await.unwrap();
        let pages = client.default_database().unwrap().collection::<Document>("rheo_pages");
        let count = pages.count_documents(Document::new()).await.unwrap();
        drop(pages);
        client.shutdown().immediate(true).await;
        Some(count)
    }

    async fn search(&self, text: &str) -> Option<Vec<String>> {
        let (client, mut found) =
            (mongodb::Client::with_uri_str(&self.url).await.unwrap(), Vec::new());
        let database = client.default_database().unwrap();
        for name in database.list_collection_names().await.unwrap() {
            let documents =
                database.collection::<RawDocumentBuf>(&name).find(Document::new()).await;
            let documents: Vec<_> = documents.unwrap().try_collect().await.unwrap();
            let has = |it: &RawDocumentBuf| String::from_utf8_lossy(it.as_bytes()).contains(text);
            found.extend(documents.iter().any(has).then_some(name));
        }
        drop(database);
        client.shutdown().immediate(true).await;
        Some(found)
    }

    async fn rows_examined(&self) -> Option<u64> {
        documents_examined(&self.url).await
    }

    async fn destroy(&self) {
        let client = mongodb::Client::with_uri_str(&self.url).await.unwrap();
        client.default_database().unwrap().drop().await.unwrap();
        // A client that is only dropped goes on in a task, which can panic as its runtime ends.
        client.shutdown().immediate(true).await;
    }
}

/// Turns on the profiler of the MongoDB database at `url`, and adds up what it has noted: of each
/// command, the documents or the index entries that it looked at. A router has no profiler.
pub async fn documents_examined(url: &str) -> Option<u64> {
    let client = mongodb::Client::with_uri_str(url).await.unwrap();
    let database = client.default_database().unwrap();
    let mut total = None;
    if database.run_command(doc! { "profile": 2 }).await.is_ok() {
        let examined = doc! { "$toLong": { "$max": ["$keysExamined", "$docsExamined", 0] } };
        let stages = [
            doc! { "$match": { "ns": { "$regex": r"\.rheo_" } } },
            doc! { "$group": { "_id": null, "sum": { "$sum": examined } } },
        ];
        let profile = database.collection::<Document>("system.profile");
        let sum = profile.aggregate(stages).await.unwrap().try_next().await.unwrap();
        total = Some(sum.map_or(0, |sum| sum.get_i64("sum").unwrap().cast_unsigned()));
    }
    drop(database);
    client.shutdown().immediate(true).await;
    total
}

/// A prefix on the shared Redis server, or on another.
#[derive(Debug)]
pub struct RedisPrefix {
    server: String,
    prefix: String,
    url: String,
}

impl RedisPrefix {
    /// A new prefix on the server at this URL. For a Cluster, the URL must name every primary.
    pub fn on(server: String) -> Self {
        let prefix = format!("{}:", shared::unique_name());
        Self { url: url::with_parameter(&server, "rheo_prefix", &prefix), server, prefix }
    }

    /// Each key under the prefix, with its fields and values or its members. The driver is built
    /// without TLS and Sentinel, so it cannot look through those.
    async fn contents(&self) -> Option<Vec<(String, Vec<Vec<u8>>)>> {
        if self.server.starts_with("rediss") || self.server.contains("rheo_sentinel") {
            return None;
        }
        let mut contents = Vec::new();
        for host in url::hosts(&self.server).split(',') {
            let mut node = redis_connection(&url::with_hosts(&self.server, host)).await;
            for key in redis_keys(&mut node, &self.prefix).await {
                let held = read_redis_key(&key).query_async(&mut node).await.unwrap();
                contents.push((key, held));
            }
        }
        Some(contents)
    }
}

#[async_trait(?Send)]
impl Fixture for RedisPrefix {
    async fn create() -> Self {
        Self::on(shared::redis_url().await)
    }

    async fn open(&self) -> Result<Arc<dyn Store>> {
        Ok(rheo_redis::connect(&self.url).await?.store())
    }

    fn url(&self) -> Option<&str> {
        Some(&self.url)
    }

    fn hints_say_what_was_appended(&self) -> bool {
        true
    }

    async fn stored_pages(&self) -> Option<u64> {
        let indexes = self.contents().await?.into_iter().filter(|it| it.0.ends_with("state-index"));
        Some(indexes.flat_map(|(_, names)| names).filter(|it| it.starts_with(b"p")).count() as u64)
    }

    async fn search(&self, text: &str) -> Option<Vec<String>> {
        let has = |value: &Vec<u8>| String::from_utf8_lossy(value).contains(text);
        let found = self.contents().await?.into_iter().filter(|(_, held)| held.iter().any(has));
        Some(found.map(|(key, _)| key).collect())
    }

    /// It goes through a store, which reaches any kind of server, and so leaves the log's own key.
    async fn destroy(&self) {
        let store = self.open().await.unwrap();
        for row in store.list_streams().await.unwrap() {
            store.delete_stream(&row.stream).await.unwrap();
        }
        store.close().await.unwrap();
    }
}

/// The keys of one Redis server that start with `prefix`, in order.
pub async fn redis_keys(server: &mut MultiplexedConnection, prefix: &str) -> Vec<String> {
    let mut list = redis::cmd("KEYS");
    let mut keys: Vec<String> = list.arg(format!("{prefix}*")).query_async(server).await.unwrap();
    keys.sort();
    keys
}

/// Whether one of Rheo's keys in Redis is a sorted set. The others are hashes.
pub fn is_sorted_set(key: &str) -> bool {
    key.ends_with("index") || key.ends_with("streams")
}

/// The command that reads all that one of those keys holds.
pub fn read_redis_key(key: &str) -> Cmd {
    match is_sorted_set(key) {
        true => redis::cmd("ZRANGE").arg(key).arg(0).arg(-1).clone(),
        false => redis::cmd("HGETALL").arg(key).clone(),
    }
}
