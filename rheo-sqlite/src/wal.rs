//! Keeps the write-ahead log small where the ordinary checkpoints cannot.

use std::time::Duration;

use rusqlite::Connection;

use crate::{
    connection::File,
    error::{Fault, Outcome},
};

/// A WAL starts again from its beginning only at a moment when all of it has been checkpointed and
/// nobody reads it. One this large has had no such moment: reads overlap, or other processes write
/// during each checkpoint.
pub(crate) const WAL_BYTES: u64 = 96 << 20;

/// How long to wait for those readers. Rheo's own take milliseconds.
const READERS_WAIT: Duration = Duration::from_millis(500);

/// The size of WAL past which one process's writer stops to empty it.
#[derive(Debug, Default)]
pub(crate) struct WalLimit {
    /// The size that is put up with for now, after a try at emptying it has failed.
    excused: u64,
    /// How far that try got.
    blocked: Option<Frames>,
}

/// How a try at emptying the WAL went.
pub(crate) enum Checkpoint {
    Done,
    /// Another connection is running a checkpoint.
    Elsewhere,
    /// A transaction outlasted the wait.
    Blocked(Frames),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frames {
    written: i64,
    copied: i64,
}

impl WalLimit {
    pub(crate) fn allows_writes(&self, file: &File) -> bool {
        file.wal_bytes() <= WAL_BYTES.max(self.excused)
    }

    /// Empties the WAL if it is past the limit, or else raises the limit. It fails as busy while
    /// another process is running a checkpoint.
    pub(crate) fn enforce(&mut self, connection: &Connection, file: &File) -> Outcome<()> {
        let bytes = file.wal_bytes();
        if bytes <= WAL_BYTES {
            *self = Self::default();
            return Ok(());
        } else if bytes <= self.excused {
            return Ok(());
        }
        match empty(connection) {
            Ok(Checkpoint::Done) => *self = Self::default(),
            Ok(Checkpoint::Elsewhere) => return Err(Fault::busy()),
            Ok(Checkpoint::Blocked(now)) => {
                // Only a read that spans both tries keeps new frames from being copied. Anything
                // else was merely slow, and excuses one commit.
                let is_pinned =
                    |last: Frames| now.copied == last.copied && now.written > last.written;
                self.excused = bytes;
                if self.blocked.replace(now).is_some_and(is_pinned) {
                    let path = file.path.display();
                    tracing::warn!(%path, bytes, "the WAL is growing; end any long read transaction");
                    // Waiting again at each commit would not end that read, only slow the writes.
                    self.excused += WAL_BYTES / 2;
                }
            }
            Err(error) => {
                // On a full disk, the write that follows may be the one that makes room.
                tracing::warn!(%error, bytes, "the WAL could not be emptied");
                self.excused = bytes + WAL_BYTES / 2;
            }
        }
        Ok(())
    }
}

pub(crate) fn empty(connection: &Connection) -> rusqlite::Result<Checkpoint> {
    connection.busy_timeout(READERS_WAIT)?;
    let outcome = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| {
        Ok(match (row.get(0)?, row.get(1)?) {
            (false, _) => Checkpoint::Done,
            // SQLite never waits for the checkpoint lock, and without it counts no frames.
            (true, -1) => Checkpoint::Elsewhere,
            (true, written) => Checkpoint::Blocked(Frames { written, copied: row.get(2)? }),
        })
    });
    connection.busy_timeout(Duration::ZERO).and(outcome)
}
