//! Takes a snapshot, after finishing what writers have left: an overdue batch, and staged events.
//!
//! Most reads must show all that was committed before them, and so fail with that work. A consumer's
//! poll need not, since another follows. If it did, a slow server or a long backlog would keep back
//! the events that are already in the log.

use std::time::Duration;

use rheo_core::{
    ErrorKind, Result,
    store::{Ledgers, Snapshot, StreamRef, Tag},
};
use tokio::time::Instant;

use crate::{
    connection::Connection,
    indexes, open_batch,
    snapshot::{self, Ends},
    staged,
};

/// How long a poll goes on moving staged events. The next is then due, so a backlog gets no rest.
const POLL_MOVES_FOR: Duration = Duration::from_secs(1);

/// The most staged events that a poll counts. A count reads an index entry for each.
const POLL_COUNTS: i32 = 10_000;

pub(crate) async fn snapshot(
    db: &Connection,
    stream: &StreamRef,
    ledgers: Ledgers,
    known: &[Tag],
) -> Result<Snapshot> {
    let is_poll = !known.is_empty();
    let (mut snapshot, mut ends) = snapshot::snapshot(db, stream, ledgers, known).await?;
    // Reading is safe without the indexes, and goes on.
    if (ends.batches.is_overdue(ends.now) || ends.staged.is_some())
        && indexes::missing(db, stream).await?.is_none()
    {
        let until = is_poll.then(|| Instant::now() + POLL_MOVES_FOR);
        match finish(db, stream, &ends, until).await {
            Err(error) if is_poll && error.is_transient() => {
                tracing::warn!(%error, "committed events have yet to enter the log");
            }
            finished => finished?,
        }
        (snapshot, ends) = snapshot::snapshot(db, stream, ledgers, known).await?;
    }
    if ends.staged.is_some() {
        snapshot.staged = staged::count(db, stream, is_poll.then_some(POLL_COUNTS)).await?;
    }
    Ok(snapshot)
}

async fn finish(
    db: &Connection,
    stream: &StreamRef,
    ends: &Ends,
    until: Option<Instant>,
) -> Result<()> {
    if ends.batches.is_overdue(ends.now)
        && let Err(error) = open_batch::finish(db, stream, &ends.batches).await
        && !matches!(error.kind(), ErrorKind::Denied | ErrorKind::Full)
    {
        return Err(error);
    }
    if ends.staged.is_some() {
        staged::promote_until(db, stream, until).await?;
    }
    Ok(())
}
