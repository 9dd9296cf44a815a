//! The baselines on SQLite.

use std::{fs, hint::black_box, path::Path};

use anyhow::{Context, Result};
use async_trait::async_trait;
use rheo_core::{Event, Log, Timestamp};
use rheo_sqlite::rusqlite::{self, Connection, TransactionBehavior};
use tempfile::TempDir;

use super::Database;
use crate::tally::Tally;

/// A log in a file of its own.
pub(crate) struct Sqlite {
    log: Log,
    path: String,
    folder: TempDir,
}

impl Sqlite {
    pub(crate) async fn create(under: &Path) -> Result<Self> {
        let folder = TempDir::with_prefix_in("rheo-bench-", under)
            .with_context(|| format!("writing to {}", under.display()))?;
        let path = folder.path().join("bench.db");
        let path = path.to_str().context("the folder's name is not UTF-8")?.to_owned();
        Ok(Self { log: rheo_sqlite::open(&path).await?.into(), path, folder })
    }
}

// The file has one stream of one partition, so the stream's number is 0 and a row's place is its
// sequence. Nothing else runs during a baseline, so it may block.
#[async_trait(?Send)]
impl Database for Sqlite {
    fn log(&self) -> &Log {
        &self.log
    }

    fn address(&self) -> String {
        self.path.clone()
    }

    async fn describe(&self) -> Result<String> {
        Ok(format!("SQLite {}", rusqlite::version()))
    }

    async fn settle(&self) -> Result<()> {
        Ok(())
    }

    async fn bytes(&self) -> Result<u64> {
        fs::read_dir(&self.folder)?.map(|file| Ok(file?.metadata()?.len())).sum()
    }

    // The files go when this is dropped.
    async fn remove(&self) -> Result<()> {
        Ok(self.log.close().await?)
    }

    async fn plain_insert(&self, events: &[Event], batch: usize) -> Result<()> {
        let mut connection = Connection::open(&self.path)?;
        // The settings of Rheo's own writer. SQLite's defaults are slower.
        connection.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 8192",
        )?;
        let (mut sequence, mut bytes) = (0, 0);
        for events in events.chunks(batch) {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let now = Timestamp::now().as_microsecond();
            let mut insert = transaction.prepare_cached(
                "INSERT INTO rheo_records
                    (stream, place, bytes_before, recorded_at, id, type, key, time, payload)
                 VALUES (0, ?, ?, ?, ?, ?, ?, ?, ?)",
            )?;
            for event in events {
                sequence += 1;
                let (id, kind, key) = (event.id(), event.event_type(), event.key());
                let (time, json) =
                    (event.time().as_microsecond(), str::from_utf8(event.payload())?);
                insert.execute((sequence, bytes, now, id, kind, key, time, json))?;
                bytes += json.len() as i64;
            }
            drop(insert);
            transaction.commit()?;
        }
        Ok(())
    }

    async fn plain_select(&self, tally: &Tally) -> Result<()> {
        let connection = Connection::open(&self.path)?;
        let mut select = connection.prepare(
            "SELECT payload, place, recorded_at, time, id, type,
                    key, correlation, causation, producer, schema, headers
             FROM rheo_records ORDER BY place",
        )?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            tally.see(row.get::<_, String>(0)?.as_bytes());
            for column in 1..4 {
                black_box(row.get::<_, i64>(column)?);
            }
            for column in 4..12 {
                black_box(row.get::<_, Option<String>>(column)?);
            }
        }
        Ok(())
    }
}
