//! What only Postgres does.

mod capture;
mod capture_health;
mod capture_rules;
mod conditions;
mod connect;
mod copies;
mod faults;
mod hints;
mod long_work;
mod outbox;
mod plans;
mod roles;
mod sessions;
mod sql;
mod urls;
mod wal;

use std::{ops::Range, time::Duration};

use rheo_postgres::{Error, ErrorKind, Result, prelude::*};
use rheo_tests::{
    servers::{postgres_bin, shared, url},
    wait::until,
};
use sqlx::{AssertSqlSafe, Decode, Executor, PgPool, Postgres, Row, Type, postgres::PgPoolOptions};
use tokio::process::Command;

/// The stream and the group that [`Db::log`] makes.
const S: &str = "orders";
const G: &str = "billing";

/// How long the tests under load keep it up. `RHEO_TEST_LOAD_SECONDS=60` makes them a soak.
fn load_time() -> Duration {
    let given = shared::given("RHEO_TEST_LOAD_SECONDS");
    Duration::from_secs(given.map_or(1, |seconds| seconds.parse().unwrap()))
}

/// A schema of a test's own. Wherever the test's SQL says `rheo.`, it means this one.
struct Db {
    schema: String,
    /// The database, as `psql` takes it.
    server_url: String,
    /// The database and the schema, as Rheo takes them.
    url: String,
    pool: PgPool,
}

impl Db {
    async fn shared() -> Self {
        Self::at(&shared::postgres_url().await)
    }

    fn at(server_url: &str) -> Self {
        let schema = shared::unique_name();
        let url = url::with_parameter(server_url, "rheo_schema", &schema);
        let pool = PgPoolOptions::new().max_connections(20).connect_lazy(server_url).unwrap();
        Self { schema, server_url: server_url.to_owned(), url, pool }
    }

    /// A log with the stream [`S`] and its group [`G`].
    async fn log(&self, partitions: u32) -> PostgresLog {
        let log = rheo_postgres::connect(&self.url).await.unwrap();
        log.create_stream(S).partitions(partitions).await.unwrap();
        log.create_group(S, G).await.unwrap();
        log
    }

    fn qualify(&self, sql: &str) -> String {
        sql.replace("rheo.", &format!("{}.", self.schema))
    }

    fn sql(&self, sql: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(self.qualify(sql))
    }

    async fn run(&self, sql: &str) {
        self.pool.execute(self.sql(sql)).await.unwrap();
    }

    /// The first column of each row.
    async fn all<T: for<'r> Decode<'r, Postgres> + Type<Postgres>>(&self, sql: &str) -> Vec<T> {
        let rows = sqlx::query(self.sql(sql)).fetch_all(&self.pool).await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }

    async fn one<T: for<'r> Decode<'r, Postgres> + Type<Postgres>>(&self, sql: &str) -> T {
        self.all(sql).await.pop().unwrap()
    }

    /// One of Postgres's programs, with this schema on its search path. It takes the URL last.
    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(postgres_bin().unwrap().join(name));
        command.env("PGOPTIONS", format!("-c search_path={}", self.schema)).kill_on_drop(true);
        command
    }

    async fn finish(self) {
        // A call that is still running can deadlock with the drop, and one of the two loses.
        until("the schema to be dropped", async || {
            let sql = format!("DROP SCHEMA IF EXISTS {} CASCADE", self.schema);
            self.pool.execute(AssertSqlSafe(sql)).await.is_ok()
        })
        .await;
    }
}

/// An event with this id.
fn event(id: impl ToString) -> Event {
    Event::json("placed", &id.to_string()).unwrap().with_id(id.to_string())
}

fn events(ids: Range<u32>) -> impl Iterator<Item = Event> {
    ids.map(event)
}

/// Every record of a stream, by position.
async fn records(log: &Log, stream: &str) -> Vec<Record> {
    log.query(stream).by_position().into_stream().try_collect().await.unwrap()
}

/// The ids in [`S`], by position.
async fn ids(log: &Log) -> Vec<String> {
    records(log, S).await.iter().map(|record| record.id().to_owned()).collect()
}

/// Acks everything that [`G`] has left, and returns how many events that was.
async fn drain(log: &Log) -> usize {
    let mut consumer = log.consumer(S, G).until_caught_up().await.unwrap();
    let count = consumer.by_ref().map(Delivery::ack).count().await;
    consumer.control().closed().await.unwrap();
    count
}

/// Asserts that `result` is an error of this kind, whose message has `words`.
#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = result.err().expect("it was not refused");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    error
}

/// Appends through the outbox, in a transaction of its own.
async fn commit_through(pool: &PgPool, log: &PostgresLog, events: impl IntoIterator<Item = Event>) {
    let mut tx = pool.begin().await.unwrap();
    log.append_in(&mut tx, S, events).await.unwrap();
    tx.commit().await.unwrap();
}
