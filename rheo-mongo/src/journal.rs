//! Waits for a standalone server's journal.
//!
//! Such a server shows a write before it has journaled it, even to a majority read. If it then
//! crashed, a reader would find that the log had gone backwards.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::{Mutex, PoisonError},
};

use mongodb::bson::rawdoc;
use rheo_core::{ErrorKind, Result, store::Snapshot};

use crate::{connection::Connection, error};

/// The most snapshots to remember. Forgetting them costs each reader one more wait.
const REMEMBERED: usize = 4096;

/// Returns once all that has been read is durable, unless this user may not write or the disk is
/// full. Any write waits for the journal, even one that changes nothing.
pub(crate) async fn wait(db: &Connection) -> Result<()> {
    match flush(db).await {
        Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Full) => Ok(()),
        // The doubt is about the wait, and not about what the caller came for.
        Err(error) if error.is_transient() => Err(error::as_kind(ErrorKind::Unavailable, error)),
        other => other,
    }
}

/// Like [`wait`], with no excuses.
pub(crate) async fn flush(db: &Connection) -> Result<()> {
    if !db.is_replicated() {
        db.delete(&db.names.signals, rawdoc! { "_id": null }).await?;
    }
    Ok(())
}

/// Hashes of the snapshots that have been waited for, so that an idle reader writes nothing.
#[derive(Debug, Default)]
pub(crate) struct Journaled(Mutex<HashSet<u64>>, RandomState);

impl Journaled {
    /// Returns once what `snapshot` shows is durable. Its heads bound every later read of events.
    pub(crate) async fn wait_for(&self, db: &Connection, snapshot: &Snapshot) -> Result<()> {
        if db.is_replicated() {
            return Ok(());
        }
        let ledgers: Vec<_> = snapshot.ledgers.iter().map(|ledger| ledger.blob.tag.0).collect();
        let hash = self.1.hash_one((snapshot.catalog.tag.0, &snapshot.heads, ledgers));
        let hashes = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !hashes().contains(&hash) {
            wait(db).await?;
            let mut hashes = hashes();
            if hashes.len() >= REMEMBERED {
                hashes.clear();
            }
            hashes.insert(hash);
        }
        Ok(())
    }
}
