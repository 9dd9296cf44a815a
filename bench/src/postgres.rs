//! The baselines on Postgres.

use std::hint::black_box;

use anyhow::Result;
use futures::TryStreamExt;
use rheo_core::{Event, Log};
use rheo_postgres::sqlx::{
    self, AssertSqlSafe, Connection, Executor, PgConnection, Row, postgres::PgBindIterExt,
};

use crate::{
    backend::Backend,
    measure::{self, Settings},
    report::Report,
    workload::Tally,
};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The database to measure. The run makes a schema of its own there, and drops it.
    /// `tests/run --with-servers` starts a throwaway one.
    #[arg(long, env = "RHEO_TEST_POSTGRES_URL", hide_env_values = true)]
    url: String,
}

impl Arguments {
    pub(crate) async fn run(self, settings: &Settings) -> Result<Report> {
        let mut connection = PgConnection::connect(&self.url).await?;
        let version = sqlx::query_scalar("SHOW server_version").fetch_one(&mut connection).await?;
        // Rheo's writes are durable whatever the role's default, so the baseline's must be. And a
        // table that has not been analysed yet would be read by a sort, which is far slower.
        connection
            .execute("SET synchronous_commit = on; SET enable_sort = off; SET jit = off")
            .await?;
        let schema = format!("rheo_bench_{:016x}", fastrand::u64(..));
        let postgres =
            Postgres { url: self.url.clone(), schema: schema.clone(), version, connection };
        let report = measure::run(postgres, settings).await;
        drop_schema(&mut PgConnection::connect(&self.url).await?, &schema).await?;
        report
    }
}

struct Postgres {
    url: String,
    schema: String,
    version: String,
    connection: PgConnection,
}

async fn drop_schema(connection: &mut PgConnection, schema: &str) -> Result<()> {
    connection.execute(AssertSqlSafe(format!("DROP SCHEMA IF EXISTS {schema} CASCADE"))).await?;
    Ok(())
}

// A fresh schema has one stream of one partition, so the stream's number is 1.
impl Backend for Postgres {
    fn describe(&self) -> String {
        format!("Postgres {}", self.version)
    }

    async fn fresh(&mut self) -> Result<Log> {
        drop_schema(&mut self.connection, &self.schema).await?;
        Ok(rheo_postgres::Options::new().schema(&self.schema).connect(&self.url).await?.into())
    }

    async fn plain_insert(&mut self, events: &[Event], batch: usize) -> Result<()> {
        let sql = format!(
            "INSERT INTO {}.log (stream, partition, format, recorded_at, sequence, bytes_before,
                                 bytes, time, id, type, key, payload)
             SELECT 1, 0, 0, now(), sequence, before, octet_length(payload),
                    timestamptz 'epoch' + micros * interval '1 microsecond', id, type, key, payload
             FROM (SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6),
                          unnest($7)) e (sequence, before, micros, id, type, key, payload)",
            self.schema
        );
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
            first += insert.execute(&mut self.connection).await?.rows_affected() as i64;
        }
        Ok(())
    }

    async fn plain_select(&mut self, tally: &mut Tally) -> Result<()> {
        let sql = format!(
            "SELECT payload, sequence, recorded_at, time, id, type,
                    key, correlation, causation, producer, schema, headers
             FROM {}.log WHERE stream = 1 AND partition = 0 ORDER BY sequence",
            self.schema
        );
        let mut rows = sqlx::query(AssertSqlSafe(sql)).fetch(&mut self.connection);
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
