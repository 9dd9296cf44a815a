//! One client's connection, to whichever backend.

use std::{ops::Deref, sync::Arc, time::Duration};

use mongodb::options::WriteConcern;
use rheo_core::{BoxError, Event, Log, Result, store::Store};
use rheo_mongo::MongoLog;
use rheo_postgres::PostgresLog;
use rheo_redis::RedisLog;
use rheo_sqlite::SqliteLog;
use rheo_tests::{
    history::Outcome,
    wait::{PATIENCE, until_some},
};
use rusqlite::TransactionBehavior;
use serde::{Deserialize, Serialize};
use sqlx::{Connection, PgConnection};
use tokio::{task::block_in_place, time::timeout};

use crate::STREAM;

/// A client's. It is far below the defaults, so that a fault of a few seconds makes calls time out.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Backend {
    Sqlite,
    Postgres,
    Mongo,
    MongoStandalone,
    Redis,
}

#[derive(Debug)]
pub(crate) enum Database {
    Sqlite(SqliteLog),
    /// With its URL.
    Postgres(PostgresLog, String),
    Mongo(MongoLog),
    Redis(RedisLog),
}

impl Backend {
    pub(crate) const ALL: [Self; 5] =
        [Self::Sqlite, Self::Postgres, Self::Mongo, Self::MongoStandalone, Self::Redis];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::Mongo => "mongo",
            Self::MongoStandalone => "mongo_standalone",
            Self::Redis => "redis",
        }
    }

    pub(crate) fn has_outbox(self) -> bool {
        !matches!(self, Self::MongoStandalone | Self::Redis)
    }

    /// Connects as soon as the server allows, with a timeout that a busy machine can keep.
    pub(crate) async fn reach(self, url: &str) -> Database {
        until_some("the database", async || {
            let connected = self.connect(url, PATIENCE / 4).await;
            connected.inspect_err(|error| assert!(error.is_transient(), "{error:?}")).ok()
        })
        .await
    }

    pub(crate) async fn connect(self, url: &str, limit: Duration) -> Result<Database> {
        Ok(match self {
            Self::Sqlite => {
                Database::Sqlite(rheo_sqlite::Options::new().timeout(limit).open(url).await?)
            }
            Self::Postgres => {
                let log = rheo_postgres::Options::new().timeout(limit).connect(url).await?;
                Database::Postgres(log, url.to_owned())
            }
            Self::Mongo | Self::MongoStandalone => {
                Database::Mongo(rheo_mongo::Options::new().timeout(limit).connect(url).await?)
            }
            Self::Redis => {
                Database::Redis(rheo_redis::Options::new().timeout(limit).connect(url).await?)
            }
        })
    }
}

impl Database {
    pub(crate) fn store(&self) -> Arc<dyn Store> {
        match self {
            Self::Sqlite(log) => log.store(),
            Self::Postgres(log, _) => log.store(),
            Self::Mongo(log) => log.store(),
            Self::Redis(log) => log.store(),
        }
    }

    /// Appends `events` inside a transaction of the client's own, which it commits or abandons.
    pub(crate) async fn through_outbox(&self, events: Vec<Event>, commit: bool) -> Outcome {
        let mut outcome = Outcome::Failed;
        // Whatever goes wrong, `outcome` says how far it got.
        let _ = timeout(TIMEOUT * 2, self.transact(events, commit, &mut outcome)).await;
        outcome
    }

    async fn transact(
        &self,
        events: Vec<Event>,
        commit: bool,
        outcome: &mut Outcome,
    ) -> Result<(), BoxError> {
        match self {
            Self::Sqlite(log) => block_in_place(|| {
                let mut connection = rusqlite::Connection::open(log.path())?;
                let transaction =
                    connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
                log.append_in(&transaction, STREAM, events)?;
                if commit {
                    *outcome = Outcome::Unknown;
                    transaction.commit()?;
                }
                Ok::<_, BoxError>(())
            })?,
            Self::Postgres(log, url) => {
                let mut connection = PgConnection::connect(url).await?;
                let mut transaction = connection.begin().await?;
                log.append_in(&mut transaction, STREAM, events).await?;
                if commit {
                    *outcome = Outcome::Unknown;
                    transaction.commit().await?;
                }
            }
            Self::Mongo(log) => {
                let mut session = log.database().client().start_session().await?;
                session.start_transaction().write_concern(WriteConcern::majority()).await?;
                log.append_in(&mut session, STREAM, events).await?;
                if commit {
                    *outcome = Outcome::Unknown;
                    session.commit_transaction().await?;
                }
            }
            Self::Redis(_) => unreachable!("Redis has no outbox"),
        }
        if commit {
            *outcome = Outcome::Ok;
        }
        Ok(())
    }
}

impl Deref for Database {
    type Target = Log;

    fn deref(&self) -> &Log {
        match self {
            Self::Sqlite(log) => log,
            Self::Postgres(log, _) => log,
            Self::Mongo(log) => log,
            Self::Redis(log) => log,
        }
    }
}
