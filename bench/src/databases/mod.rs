//! The databases that Rheo runs on, each with the plain statements that it is measured against.

pub(crate) mod mongo;
pub(crate) mod postgres;
pub(crate) mod sqlite;

use anyhow::Result;
use async_trait::async_trait;
use rheo_core::{Event, Log};

use crate::tally::Tally;

/// The stream that every measurement uses. It has one partition, unless a row says otherwise.
pub(crate) const STREAM: &str = "bench";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Backend {
    Sqlite,
    Postgres,
    Mongo,
}

impl Backend {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "SQLite",
            Self::Postgres => "Postgres",
            Self::Mongo => "MongoDB",
        }
    }
}

/// A log that shares no table with another.
///
/// The baselines use the driver alone, on Rheo's own table with its indexes, at the same
/// durability. They should be what a careful programmer would write, since a slow baseline
/// flatters Rheo.
#[async_trait(?Send)]
pub(crate) trait Database {
    fn log(&self) -> &Log;

    /// What [`open`] and `rheo --db` take.
    fn address(&self) -> String;

    /// The database's name and version, for the report.
    async fn describe(&self) -> Result<String>;

    /// Finishes the work that appending has left for the background.
    async fn settle(&self) -> Result<()>;

    /// The size of its files, free space in them included. A server's own journal is left out.
    async fn bytes(&self) -> Result<u64>;

    /// Closes the log, and throws away what it stored.
    async fn remove(&self) -> Result<()>;

    /// Stores `events` as the first rows of [`STREAM`], which exists and is empty, with one commit
    /// for each `batch` of them.
    async fn plain_insert(&self, events: &[Event], batch: usize) -> Result<()>;

    /// Reads every row of [`STREAM`] in order, takes its columns as owned values, and shows its
    /// payload to `tally`.
    async fn plain_select(&self, tally: &Tally) -> Result<()>;
}

/// The log at `address`, with connections of its own, as another process would have.
pub(crate) async fn open(address: &str) -> Result<Log> {
    Ok(rheo_any::open(address).await?)
}
