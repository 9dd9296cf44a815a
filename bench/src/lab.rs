//! What scenarios work with. Each thing is set up when it is first asked for.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use rheo_core::Event;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tokio::sync::OnceCell;

use crate::{
    databases::{Backend, Database, STREAM, mongo::Mongo, postgres::Postgres, sqlite::Sqlite},
    drive,
    report::Size,
    servers::{self, Scratch, url},
    workload,
};

/// Events in the backlog.
const BACKLOG: usize = 1_000_000;

/// The name of the database that holds the backlog, and of its schema there.
pub(crate) const BACKLOG_NAME: &str = "backlog";

/// What differs from a server as it ships. Durability does not.
pub(crate) const POSTGRES_SETTINGS: &[(&str, &str)] = &[
    // The default of 128 MB is meant to start anywhere, and nobody serves from it.
    ("shared_buffers", "1GB"),
    // So that the size of the WAL forces no checkpoint in the middle of a round.
    ("max_wal_size", "8GB"),
    // 64 separate consumers may each open eleven.
    ("max_connections", "800"),
];

/// Where to work, if not in a temporary folder and on throwaway servers.
#[derive(Default)]
pub(crate) struct Places {
    pub(crate) folder: Option<PathBuf>,
    pub(crate) postgres: Option<String>,
    pub(crate) mongo: Option<String>,
}

pub(crate) struct Lab {
    pub(crate) size: Size,
    places: Places,
    folder: OnceCell<Scratch>,
    postgres: OnceCell<servers::Postgres>,
    mongo: OnceCell<servers::Mongo>,
    backlog: OnceCell<Arc<[Event]>>,
}

impl Lab {
    pub(crate) fn new(size: Size, places: Places) -> Self {
        let (folder, postgres, mongo, backlog) = Default::default();
        Self { size, places, folder, postgres, mongo, backlog }
    }

    pub(crate) async fn postgres_url(&self) -> String {
        if let Some(url) = &self.places.postgres {
            return url.clone();
        }
        self.postgres.get_or_init(|| servers::Postgres::start_with(POSTGRES_SETTINGS)).await.url()
    }

    async fn mongo_url(&self) -> String {
        if let Some(url) = &self.places.mongo {
            return url.clone();
        }
        self.mongo.get_or_init(|| servers::Mongo::replica_set(1)).await.url("admin")
    }

    async fn folder(&self) -> PathBuf {
        if let Some(folder) = &self.places.folder {
            return folder.clone();
        }
        self.folder.get_or_init(async || Scratch::new("bench")).await.path().to_owned()
    }

    /// Lends `work` an empty log, which is removed afterwards whatever happens.
    pub(crate) async fn with_database<T>(
        &self,
        backend: Backend,
        work: impl AsyncFnOnce(&dyn Database) -> Result<T>,
    ) -> Result<T> {
        let name = format!("rheo_bench_{:016x}", fastrand::u64(..));
        let database: Box<dyn Database> = match backend {
            Backend::Sqlite => Box::new(Sqlite::create(&self.folder().await).await?),
            Backend::Postgres => Box::new(Postgres::open(&self.postgres_url().await, &name).await?),
            Backend::Mongo => Box::new(Mongo::create(&self.mongo_url().await, &name).await?),
        };
        let output = work(&*database).await;
        let removed = database.remove().await;
        output.and_then(|output| removed.map(|()| output))
    }

    /// Lends `work` the backlog on Postgres, with no groups, and the events that are in it. Consuming
    /// removes nothing, so one filling serves every scenario.
    pub(crate) async fn with_backlog<T>(
        &self,
        work: impl AsyncFnOnce(&dyn Database, &Arc<[Event]>) -> Result<T>,
    ) -> Result<T> {
        let events = self.backlog.get_or_try_init(|| self.fill_backlog()).await?;
        let database = self.open(BACKLOG_NAME).await?;
        for group in database.log().groups(STREAM).await? {
            database.log().delete_group(STREAM, &group.name).await?;
        }
        let output = work(&database, events).await;
        let closed = database.close().await;
        output.and_then(|output| closed.map(|()| output))
    }

    /// Copies the backlog, which must not be on loan, into the new database `name`. Returns the copy
    /// and that database's URL.
    pub(crate) async fn copy_backlog(&self, name: &str) -> Result<(Postgres, String)> {
        self.backlog.get_or_try_init(|| self.fill_backlog()).await?;
        self.administer(format!("CREATE DATABASE {name} TEMPLATE {BACKLOG_NAME}")).await?;
        let copy = self.open(name).await?;
        copy.settle().await?;
        Ok((copy, url::with_database(&self.postgres_url().await, name)))
    }

    async fn fill_backlog(&self) -> Result<Arc<[Event]>> {
        let events = workload::events(self.size.count(BACKLOG))?;
        self.administer(format!("CREATE DATABASE {BACKLOG_NAME}")).await?;
        let database = self.open(BACKLOG_NAME).await?;
        drive::fill(&database, &events).await?;
        database.close().await?;
        Ok(events)
    }

    async fn open(&self, database: &str) -> Result<Postgres> {
        Postgres::open(&url::with_database(&self.postgres_url().await, database), BACKLOG_NAME)
            .await
    }

    async fn administer(&self, sql: String) -> Result<()> {
        let mut connection = PgConnection::connect(&self.postgres_url().await).await?;
        connection.execute(AssertSqlSafe(sql)).await?;
        Ok(connection.close().await?)
    }
}
