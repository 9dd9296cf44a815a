//! Erasing a key, in steps. Each value is replaced whole, so no copy of it is left in memory for the
//! server to write to its next files.

use rheo_core::{Result, store::StreamRef};

use crate::{
    database::Database,
    error,
    index::{self, Set, Span},
    script,
};

pub(crate) async fn erase(db: &Database, stream: &StreamRef, key: &str) -> Result<u64> {
    let events = erase_in(db, stream, Set::Events, key).await?;
    erase_in(db, stream, Set::State, key).await.map_err(error::partway)?;
    Ok(events)
}

/// Erases the events or the dead letters that `set` has under `key`, and says how many changed.
async fn erase_in(db: &Database, stream: &StreamRef, set: Set, key: &str) -> Result<u64> {
    let mut span = Span::starting(&index::of_label(index::KEY, key));
    let (mut step, mut total) = (0, 0);
    loop {
        let reply = db.call(&script::ERASE, stream).arg(set.name()).span(&span).run().await;
        let [changed, reached] = reply.map_err(error::in_step(step))?.parts()?;
        let reached = reached.bytes()?;
        if reached.is_empty() {
            return Ok(total);
        }
        total += changed.integer::<u64>()?;
        (span, step) = (span.past(&reached, false), step + 1);
    }
}
