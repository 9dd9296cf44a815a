//! A projector that sums exchange rates by country, on each backend, for tests that kill it.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use mongodb::{
    ClientSession, Collection,
    bson::{Document, doc},
};
use rheo_core::prelude::*;
use rheo_mongo::MongoLog;
use rheo_postgres::PostgresLog;
use rheo_sqlite::SqliteLog;
use rusqlite::Connection;
use serde::Deserialize;
use sqlx::{AssertSqlSafe, PgConnection};

/// The stream of rates.
pub const RATES: &str = "rates";
/// The name of the projector, and of its table.
pub const TOTALS: &str = "totals";

/// For each country, how many rates it has, and their sum in millionths.
pub type Sums = BTreeMap<String, (i64, i64)>;

/// What the read model should hold after `events`.
pub fn sums<'a>(events: impl IntoIterator<Item = &'a Event>) -> Sums {
    #[derive(Deserialize)]
    struct Rate {
        country: String,
        rate: f64,
    }
    let mut sums = Sums::new();
    for event in events {
        let Rate { country, rate } = event.decode().unwrap();
        let (count, sum) = sums.entry(country).or_default();
        (*count, *sum) = (*count + 1, *sum + (rate * 1e6).round() as i64);
    }
    sums
}

/// The log at a fixture's URL. It may be on Redis, which can hold no read model.
pub async fn open_log(url: &str) -> Log {
    match url.starts_with("redis") {
        true => rheo_redis::connect(url).await.unwrap().into(),
        false => Database::open(url).await.log().clone(),
    }
}

/// A backend's own handle.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each is the backend of that name")]
pub enum Database {
    Sqlite(SqliteLog),
    Postgres(PostgresLog),
    Mongo(MongoLog),
}

/// Adds to the table, and then shows the records to `after`, which may fail.
struct Totals<H, F> {
    handle: H,
    after: F,
}

/// What a test does inside each of the projector's transactions.
pub trait After: FnMut(&[Record]) -> Result<(), Failure> + Send + 'static {}
impl<F: FnMut(&[Record]) -> Result<(), Failure> + Send + 'static> After for F {}

impl Database {
    /// Opens the log at a fixture's URL, and makes the table.
    pub async fn open(url: &str) -> Self {
        let create = |table| {
            format!(
                "CREATE TABLE IF NOT EXISTS {table} (country text PRIMARY KEY, n bigint, sum bigint)"
            )
        };
        if url.starts_with("postgres") {
            let log = rheo_postgres::connect(url).await.unwrap();
            sqlx::raw_sql(AssertSqlSafe(create(table(&log)))).execute(log.pool()).await.unwrap();
            Self::Postgres(log)
        } else if url.starts_with("mongodb") {
            Self::Mongo(rheo_mongo::connect(url).await.unwrap())
        } else {
            let log = rheo_sqlite::open(url).await.unwrap();
            Connection::open(url).unwrap().execute_batch(&create(TOTALS.into())).unwrap();
            Self::Sqlite(log)
        }
    }

    /// The log in it.
    pub fn log(&self) -> &Log {
        match self {
            Self::Sqlite(log) => log,
            Self::Postgres(log) => log,
            Self::Mongo(log) => log,
        }
    }

    /// The projector whose read model is here.
    pub fn projector(&self, after: impl After) -> Processor {
        match self {
            Self::Sqlite(log) => Processor::projector(TOTALS, log, Totals { handle: (), after }),
            Self::Postgres(log) => {
                Processor::projector(TOTALS, log, Totals { handle: table(log), after })
            }
            Self::Mongo(log) => {
                Processor::projector(TOTALS, log, Totals { handle: collection(log), after })
            }
        }
    }

    /// The read model.
    pub async fn sums(&self) -> Sums {
        let rows: Vec<(String, i64, i64)> = match self {
            Self::Sqlite(log) => {
                let connection = Connection::open(log.path()).unwrap();
                let mut select = connection.prepare("SELECT * FROM totals").unwrap();
                select.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
            }
            Self::Postgres(log) => {
                let select = AssertSqlSafe(format!("SELECT * FROM {}", table(log)));
                sqlx::query_as(select).fetch_all(log.pool()).await.unwrap()
            }
            Self::Mongo(log) => {
                let row = |it: Document| {
                    let country = it.get_str("_id").unwrap().to_owned();
                    (country, it.get_i64("n").unwrap(), it.get_i64("sum").unwrap())
                };
                collection(log)
                    .find(doc! {})
                    .await
                    .unwrap()
                    .map_ok(row)
                    .try_collect()
                    .await
                    .unwrap()
            }
        };
        rows.into_iter().map(|(country, count, sum)| (country, (count, sum))).collect()
    }
}

fn table(log: &PostgresLog) -> String {
    format!("{}.{TOTALS}", log.schema())
}

fn collection(log: &MongoLog) -> Collection<Document> {
    log.database().collection(TOTALS)
}

fn upsert(table: &str) -> String {
    format!(
        "INSERT INTO {table} AS t VALUES ($1, $2, $3)
         ON CONFLICT (country) DO UPDATE SET n = t.n + excluded.n, sum = t.sum + excluded.sum"
    )
}

impl<F: After> Projector<Connection> for Totals<(), F> {
    async fn apply(&mut self, tx: &mut Connection, records: &[Record]) -> Result<(), Failure> {
        for (country, (count, sum)) in sums(records.iter().map(Record::event)) {
            tx.execute(&upsert(TOTALS), (country, count, sum))?;
        }
        (self.after)(records)
    }

    async fn reset(&mut self, tx: &mut Connection) -> Result<(), Failure> {
        Ok(tx.execute_batch("DELETE FROM totals")?)
    }
}

impl<F: After> Projector<PgConnection> for Totals<String, F> {
    async fn apply(&mut self, tx: &mut PgConnection, records: &[Record]) -> Result<(), Failure> {
        for (country, (count, sum)) in sums(records.iter().map(Record::event)) {
            let upsert = sqlx::query(AssertSqlSafe(upsert(&self.handle)));
            upsert.bind(country).bind(count).bind(sum).execute(&mut *tx).await?;
        }
        (self.after)(records)
    }

    async fn reset(&mut self, tx: &mut PgConnection) -> Result<(), Failure> {
        sqlx::query(AssertSqlSafe(format!("DELETE FROM {}", self.handle))).execute(tx).await?;
        Ok(())
    }
}

impl<F: After> Projector<ClientSession> for Totals<Collection<Document>, F> {
    async fn apply(&mut self, tx: &mut ClientSession, records: &[Record]) -> Result<(), Failure> {
        for (country, (count, sum)) in sums(records.iter().map(Record::event)) {
            let add = doc! { "$inc": { "n": count, "sum": sum } };
            self.handle
                .update_one(doc! { "_id": country }, add)
                .upsert(true)
                .session(&mut *tx)
                .await?;
        }
        (self.after)(records)
    }

    async fn reset(&mut self, tx: &mut ClientSession) -> Result<(), Failure> {
        self.handle.delete_many(doc! {}).session(tx).await?;
        Ok(())
    }
}
