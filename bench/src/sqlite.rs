//! The baselines on SQLite.

use std::{fs, hint::black_box, path::PathBuf};

use anyhow::{Context, Result};
use rheo_core::{Event, Log, Timestamp};
use rheo_sqlite::rusqlite::{self, Connection, TransactionBehavior};
use tempfile::TempDir;

use crate::{backend::Backend, workload::Tally};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Where to put the database for the length of the run. It should be on a real disk, which the
    /// system's temporary folder often is not.
    #[arg(long, default_value = ".")]
    folder: PathBuf,
}

impl Arguments {
    pub(crate) fn start(self) -> Result<Sqlite> {
        let folder = TempDir::with_prefix_in("rheo-bench-", &self.folder);
        Ok(Sqlite { folder: folder.with_context(|| format!("writing to {:?}", self.folder))? })
    }
}

#[derive(Debug)]
pub(crate) struct Sqlite {
    folder: TempDir,
}

impl Sqlite {
    fn path(&self) -> PathBuf {
        self.folder.path().join("bench.db")
    }
}

// The file has one stream of one partition, so the stream's number is 0 and a row's place is its
// sequence. Nothing else runs during a baseline, so it may block.
impl Backend for Sqlite {
    fn describe(&self) -> String {
        format!("SQLite {}", rusqlite::version())
    }

    async fn fresh(&mut self) -> Result<Log> {
        for file in fs::read_dir(&self.folder)? {
            fs::remove_file(file?.path())?;
        }
        Ok(rheo_sqlite::open(self.path()).await?.into())
    }

    async fn plain_insert(&mut self, events: &[Event], batch: usize) -> Result<()> {
        let mut connection = Connection::open(self.path())?;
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

    async fn plain_select(&mut self, tally: &mut Tally) -> Result<()> {
        let connection = Connection::open(self.path())?;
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
