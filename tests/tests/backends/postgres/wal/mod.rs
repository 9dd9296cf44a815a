//! Capture from the WAL. What kills do to it is in the fault runs.

mod backfill;
mod changes;
mod health;
mod omitted;
mod outages;
mod recovery;
mod rules;
mod servers;
mod slots;

use rheo_postgres::{Error, ErrorKind, PostgresLog, Result, prelude::*};
use rheo_tests::{
    proxy::{Mode, Proxy},
    servers::{Postgres, shared, url},
    wait::{PATIENCE, until, within},
};
use rheo_wal::{Add, CancellationToken, Capture, Captures, State};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio::task::JoinHandle;

use super::{records, refused};

/// The stream of the table `items`.
const S: &str = "items";

const ITEMS: &str = "CREATE TABLE items (id integer PRIMARY KEY, note text); \
                     ALTER TABLE items REPLICA IDENTITY FULL";

/// A database of a test's own, and a log that its tables feed.
struct Shop {
    url: String,
    log: Log,
    captures: Captures,
}

/// A run of the captures in a task.
struct Reader(CancellationToken, JoinHandle<Result<()>>);

impl Shop {
    /// On the shared server, with what `sql` makes and a log in memory.
    async fn with(sql: &str) -> Self {
        Self::on(shared::logical_postgres().await, sql).await
    }

    async fn on(server: &Postgres, sql: &str) -> Self {
        let name = shared::unique_name();
        server.sql(&format!("CREATE DATABASE {name}")).await;
        let shop = Self::at(url::with_database(&server.url(), &name), Log::memory());
        shop.run(sql).await;
        shop
    }

    fn at(url: String, log: Log) -> Self {
        Self { captures: Captures::new(log.clone()).source(&url).unwrap(), url, log }
    }

    /// The same database, with the log inside it.
    async fn with_own_log(self) -> (Self, PostgresLog) {
        let own = rheo_postgres::connect(&self.url).await.unwrap();
        let log = Log::clone(&own);
        let captures = Captures::new(log.clone()).own_database(&self.url).unwrap();
        (Self { log, captures, ..self }, own)
    }

    /// Each call has a new connection, so that the server may restart between two.
    async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url).await.unwrap()
    }

    async fn attempt(&self, sql: &str) -> sqlx::Result<()> {
        self.connect().await.execute(AssertSqlSafe(sql.to_owned())).await.map(drop)
    }

    async fn run(&self, sql: &str) {
        self.attempt(sql).await.unwrap();
    }

    /// The value of an expression, as text.
    async fn value(&self, sql: &str) -> String {
        let sql = AssertSqlSafe(format!("SELECT concat(({sql}))"));
        self.connect().await.fetch_one(sql).await.unwrap().get(0)
    }

    /// Another test's open transaction holds up a new slot.
    fn add(&self, table: &str) -> Add {
        self.captures.add(table, table).timeout(PATIENCE)
    }

    async fn try_to_catch_up(&self) -> Result<()> {
        within("the captures to catch up", self.captures.run().until_caught_up()).await
    }

    /// The records of [`S`], once it has caught up.
    async fn catch_up(&self) -> Vec<Record> {
        self.try_to_catch_up().await.unwrap();
        records(&self.log, S).await
    }

    fn start_reader(&self) -> Reader {
        let stop = CancellationToken::new();
        let run = self.captures.run().until_all_have_failed().stop_on(stop.clone());
        Reader(stop, tokio::spawn(run.into_future()))
    }

    /// The only capture.
    async fn capture(&self) -> Capture {
        let [capture] = <[Capture; 1]>::try_from(self.captures.list().await.unwrap()).unwrap();
        capture
    }

    /// The value of an expression over the row of the database's only slot.
    async fn of_slot(&self, expression: &str) -> String {
        let slot = "pg_replication_slots WHERE database = current_database()";
        self.value(&format!("SELECT {expression} FROM {slot}")).await
    }

    async fn await_events(&self, count: u64) {
        until("the events", async || self.log.stream(S).await.unwrap().events() >= count).await;
    }

    /// Asserts that a run and the list both say `words`, and how to start again.
    async fn assert_broken(&self, words: &str) {
        let error: Error = refused(self.try_to_catch_up().await, ErrorKind::Diverged, words);
        let capture = self.capture().await;
        assert_eq!(capture.state, State::Broken);
        let remove = "`rheo capture remove public.items --via wal --source 'postgres:";
        for message in [error.to_string(), capture.problem().unwrap().to_string()] {
            assert!(message.contains(words) && message.contains(remove), "{message}");
        }
    }
}

impl Reader {
    async fn stop(self) {
        self.0.cancel();
        within("the reader to stop", self.1).await.unwrap().unwrap();
    }
}

/// Each record's type, key and payload, on one line.
fn lines(records: &[Record]) -> Vec<String> {
    let line = |record: &Record| {
        let payload = str::from_utf8(record.payload()).unwrap();
        format!("{} {} {payload}", record.event_type(), record.key().unwrap_or("-"))
    };
    records.iter().map(line).collect()
}

fn keys(records: &[Record]) -> Vec<u32> {
    records.iter().map(|record| record.key().unwrap().parse().unwrap()).collect()
}

fn payload(record: &Record) -> Value {
    record.decode().unwrap()
}
