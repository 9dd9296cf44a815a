//! The baselines on Postgres.

use std::hint::black_box;

use anyhow::Result;
use async_trait::async_trait;
use futures::TryStreamExt;
use rheo_core::{Event, Log};
use sqlx::{
    AssertSqlSafe, Executor, PgPool, Row,
    postgres::{PgBindIterExt, PgPoolOptions},
};

use super::Database;
use crate::{servers::url, tally::Tally};

/// Rheo's writes are durable whatever the role's default, so the baseline's must be. And a table
/// that has not been analysed yet would be read by a sort, which is far slower.
const SESSION: &str = "SET synchronous_commit = on; SET enable_sort = off; SET jit = off";

/// The SQLSTATE of a command that the role may not run.
const INSUFFICIENT_PRIVILEGE: &str = "42501";

/// A log in a schema of its own.
pub(crate) struct Postgres {
    log: Log,
    url: String,
    schema: String,
    pool: PgPool,
}

impl Postgres {
    /// Opens the log in `schema`, which is first made if need be.
    pub(crate) async fn open(url: &str, schema: &str) -> Result<Self> {
        let log = rheo_postgres::Options::new().schema(schema).connect(url).await?.into();
        let pool = PgPoolOptions::new().max_connections(1).after_connect(|connection, _| {
            Box::pin(async move { connection.execute(SESSION).await.map(drop) })
        });
        let pool = pool.connect(url).await?;
        Ok(Self { log, url: url.to_owned(), schema: schema.to_owned(), pool })
    }

    /// Ends every connection, and keeps what is stored.
    pub(crate) async fn close(&self) -> Result<()> {
        self.pool.close().await;
        Ok(self.log.close().await?)
    }
}

/// The size of the tables in `schema`, with their indexes.
pub(crate) async fn schema_bytes(pool: &PgPool, schema: &str) -> Result<u64> {
    let size = sqlx::query_scalar::<_, i64>(
        "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
         WHERE relnamespace = $1::text::regnamespace AND relkind = 'r'",
    );
    Ok(size.bind(schema).fetch_one(pool).await?.try_into()?)
}

/// Does now what the server would otherwise do to a newly filled `table` while a clock runs.
pub(crate) async fn settle_table(pool: &PgPool, table: &str) -> Result<()> {
    pool.execute(AssertSqlSafe(format!("VACUUM ANALYZE {table}"))).await?;
    match pool.execute("CHECKPOINT").await {
        // A server that was given by URL may be reached as an ordinary role.
        Err(sqlx::Error::Database(why)) if why.code() == Some(INSUFFICIENT_PRIVILEGE.into()) => {
            Ok(())
        }
        done => Ok(done.map(drop)?),
    }
}

// A fresh schema has one stream of one partition, so the stream's number is 1.
#[async_trait(?Send)]
impl Database for Postgres {
    fn log(&self) -> &Log {
        &self.log
    }

    fn address(&self) -> String {
        url::with_parameter(&self.url, "rheo_schema", &self.schema)
    }

    async fn describe(&self) -> Result<String> {
        let version = sqlx::query_scalar::<_, String>("SHOW server_version");
        Ok(format!("Postgres {}", version.fetch_one(&self.pool).await?))
    }

    async fn settle(&self) -> Result<()> {
        settle_table(&self.pool, &format!("{}.log", self.schema)).await
    }

    async fn bytes(&self) -> Result<u64> {
        schema_bytes(&self.pool, &self.schema).await
    }

    async fn remove(&self) -> Result<()> {
        let closed = self.log.close().await;
        self.pool.execute(AssertSqlSafe(format!("DROP SCHEMA {} CASCADE", self.schema))).await?;
        self.pool.close().await;
        Ok(closed?)
    }

    async fn plain_insert(&self, events: &[Event], batch: usize) -> Result<()> {
        let sql = format!(
            "INSERT INTO {}.log (stream, partition, format, recorded_at, sequence, bytes_before,
                                 bytes, time, id, type, key, payload)
             SELECT 1, 0, 0, now(), sequence, before, octet_length(payload),
                    timestamptz 'epoch' + micros * interval '1 microsecond', id, type, key, payload
             FROM (SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6),
                          unnest($7)) e (sequence, before, micros, id, type, key, payload)",
            self.schema
        );
        let mut connection = self.pool.acquire().await?;
        let (mut first, mut bytes) = (1, 0);
        for events in events.chunks(batch) {
            let before = events.iter().map(|event| {
                bytes += event.payload().len() as i64;
                bytes - event.payload().len() as i64
            });
            let insert = sqlx::query(AssertSqlSafe(sql.as_str()))
                .bind((first..first + events.len() as i64).bind_iter())
                .bind(before.bind_iter())
                .bind(events.iter().map(|event| event.time().as_microsecond()).bind_iter())
                .bind(events.iter().map(Event::id).bind_iter())
                .bind(events.iter().map(Event::event_type).bind_iter())
                .bind(events.iter().map(Event::key).bind_iter())
                .bind(events.iter().map(Event::payload).bind_iter());
            first += insert.execute(&mut *connection).await?.rows_affected() as i64;
        }
        Ok(())
    }

    async fn plain_select(&self, tally: &Tally) -> Result<()> {
        let sql = format!(
            "SELECT payload, sequence, recorded_at, time, id, type,
                    key, correlation, causation, producer, schema, headers
             FROM {}.log WHERE stream = 1 AND partition = 0 ORDER BY sequence",
            self.schema
        );
        let mut connection = self.pool.acquire().await?;
        let mut rows = sqlx::query(AssertSqlSafe(sql)).fetch(&mut *connection);
        while let Some(row) = rows.try_next().await? {
            tally.see(&row.try_get_unchecked::<Vec<u8>, _>(0)?);
            for column in 1..4 {
                black_box(row.try_get_unchecked::<i64, _>(column)?);
            }
            for column in 4..12 {
                black_box(row.try_get_unchecked::<Option<String>, _>(column)?);
            }
        }
        Ok(())
    }
}
