//! An empty log on any backend, whose size on disk can be read.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};
use rheo_core::Log;
use rheo_mongo::mongodb::{Client, Database, bson::doc};
use rheo_postgres::sqlx::{self, AssertSqlSafe, PgPool};
use tempfile::TempDir;

#[derive(Debug, clap::Args)]
pub(crate) struct Place {
    /// The backend. Servers are those of RHEO_TEST_POSTGRES_URL and RHEO_TEST_MONGO_URL, which
    /// `tests/run --with-servers` sets. The run makes a schema or database there, and drops it.
    backend: Kind,
    /// Where to put a SQLite file for the length of the run.
    #[arg(long, default_value = ".")]
    folder: PathBuf,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    Sqlite,
    Postgres,
    Mongo,
}

#[derive(Debug)]
pub(crate) struct Scratch {
    log: Log,
    home: Home,
}

#[derive(Debug)]
enum Home {
    Folder(TempDir),
    Schema(PgPool, String),
    Database(Database),
}

impl Place {
    pub(crate) async fn create(&self) -> Result<Scratch> {
        let name = format!("rheo_bench_{:016x}", fastrand::u64(..));
        let url = |variable| env::var(variable).with_context(|| format!("reading {variable}"));
        let (log, home) = match self.backend {
            Kind::Sqlite => {
                let folder = TempDir::with_prefix_in("rheo-bench-", &self.folder)?;
                let log = rheo_sqlite::open(folder.path().join("bench.db")).await?;
                (log.into(), Home::Folder(folder))
            }
            Kind::Postgres => {
                let url = url("RHEO_TEST_POSTGRES_URL")?;
                let log = rheo_postgres::Options::new().schema(&name).connect(&url).await?;
                (log.into(), Home::Schema(PgPool::connect(&url).await?, name))
            }
            Kind::Mongo => {
                let client = Client::with_uri_str(url("RHEO_TEST_MONGO_URL")?).await?;
                let log = rheo_mongo::Options::new().with_database(client.database(&name)).await?;
                (log.into(), Home::Database(client.database(&name)))
            }
        };
        Ok(Scratch { log, home })
    }
}

impl Scratch {
    pub(crate) fn log(&self) -> &Log {
        &self.log
    }

    /// The size of its files, free space in them included. A server's own journal is left out.
    pub(crate) async fn bytes(&self) -> Result<u64> {
        match &self.home {
            Home::Folder(folder) => fs::read_dir(folder)?.map(|it| Ok(it?.metadata()?.len())).sum(),
            Home::Schema(pool, name) => {
                let size = sqlx::query_scalar::<_, i64>(
                    "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
                     WHERE relnamespace = $1::text::regnamespace AND relkind = 'r'",
                );
                Ok(size.bind(name).fetch_one(pool).await?.try_into()?)
            }
            Home::Database(database) => {
                // The files change only at a checkpoint.
                database.client().database("admin").run_command(doc! { "fsync": 1 }).await?;
                let stats = database.run_command(doc! { "dbStats": 1 }).await?;
                let size = stats.get("totalSize").context("dbStats has no totalSize")?;
                let size = size.as_f64().or(size.as_i64().map(|size| size as f64));
                Ok(size.context("totalSize is not a number")? as u64)
            }
        }
    }

    pub(crate) async fn remove(self) -> Result<()> {
        let closed = self.log.close().await;
        match self.home {
            Home::Folder(folder) => folder.close()?,
            Home::Schema(pool, name) => {
                let drop = AssertSqlSafe(format!("DROP SCHEMA {name} CASCADE"));
                sqlx::raw_sql(drop).execute(&pool).await?;
            }
            Home::Database(database) => database.drop().await?,
        }
        Ok(closed?)
    }
}
