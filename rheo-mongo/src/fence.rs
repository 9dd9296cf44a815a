//! Stops a conditional append that has stalled from passing a [key lock](crate::key_lock).
//!
//! Such an append either began before its stream had key locks, or its own lock has lapsed. Whoever
//! takes a lock inside a transaction therefore sees to it that the append's next write fails:
//!
//! - One that holds a lock, or has a call of several events, commits by
//!   [opening a batch](crate::open_batch). The number that it would take is skipped.
//! - Any other commits by its insert, of rows whose `_id`s follow from their positions. When a stream
//!   begins to have key locks, each partition gets a *fence*: a row with no event, at sequence 0, that
//!   has the `_id` for the position after the head. Other appends have random ones, and pass.

use mongodb::bson::{oid::ObjectId, rawdoc};
use rheo_core::{Position, Result, store::StreamRef};
use serde::Deserialize;

use crate::{
    catalog,
    command::find,
    connection::Connection,
    contention::Contention,
    document::{array, int},
    indexes, open_batch, retention, snapshot,
};

/// How far a stream has come towards key locks.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeyLocks {
    /// Appends that begin now take them.
    Announced,
    /// Those that began before are fenced too.
    Enforced,
}

/// The `_id` of the row that a batch with conditions inserts at `position`, unless it is open.
pub(crate) fn row_id(position: Position) -> ObjectId {
    let mut bytes = [0; 12];
    bytes[..4].copy_from_slice(&position.partition().to_be_bytes());
    bytes[4..].copy_from_slice(&position.sequence().to_be_bytes());
    ObjectId::from_bytes(bytes)
}

/// Whether the stream has key locks. If not, any fence will stand at or past the heads that the
/// caller has read. Its ends cannot tell that, since they have the heads last.
pub(crate) async fn is_announced(db: &Connection, stream: &StreamRef) -> Result<bool> {
    #[derive(Deserialize)]
    struct Found {
        key_locks: Option<KeyLocks>,
    }

    let mut find = find(&db.names.streams, catalog::this(stream), 1);
    find.append("projection", rawdoc! { "key_locks": 1 });
    let found: Found = db.all(find).await?.pop().ok_or_else(|| stream.gone())?;
    Ok(found.key_locks.is_some())
}

/// Returns once no conditional append can insert an event without the lock.
pub(crate) async fn unlocked_appends(db: &Connection, stream: &StreamRef) -> Result<()> {
    if snapshot::ends(db, stream, &[]).await?.key_locks == Some(KeyLocks::Enforced) {
        return Ok(());
    }
    let set = |filter, state: &str| {
        db.update(
            &db.names.streams,
            rawdoc! { "q": filter, "u": { "$set": { "key_locks": state } } },
        )
    };
    let mut unannounced = catalog::this(stream);
    unannounced.append("key_locks", rawdoc! { "$exists": false });
    set(unannounced, "announced").await?;

    indexes::check(db, stream).await?;
    let mut unfenced = Vec::from_iter(0..stream.partitions);
    // An insert that is under way can take a fence's position, and go on to further conditional rows.
    while !unfenced.is_empty() {
        let fenced = place(db, stream, &unfenced).await?;
        unfenced.retain(|partition| !fenced.contains(partition));
    }
    if set(catalog::this(stream), "enforced").await?.n == 0 {
        // An insert makes the collection again if it has just been dropped.
        catalog::drop_events(db, stream).await?;
        return Err(stream.gone());
    }
    Ok(())
}

/// Tries to put a fence after the head of each of `partitions`, and returns those that now have one.
async fn place(db: &Connection, stream: &StreamRef, partitions: &[u32]) -> Result<Vec<u32>> {
    #[derive(Deserialize)]
    struct Fence {
        partition: u32,
    }

    let heads = snapshot::ends(db, stream, partitions).await?.heads;
    let fences = partitions.iter().map(|&partition| {
        let next = Position::new(partition, heads[partition as usize].sequence + 1);
        rawdoc! {
            "_id": row_id(next), "partition": int(partition), "sequence": 0_i64,
            "recorded_at": 0_i64, "offset": 0_i64, "bytes": 0, "id": 0_i64,
        }
    });
    let events = db.names.events(stream);
    // One is refused if the partition has a fence already, or a conditional row has that position.
    let insert =
        rawdoc! { "insert": events.as_str(), "documents": array(fences), "ordered": false };
    db.write(insert).await?;
    let places = Vec::from_iter(partitions.iter().map(|&partition| Position::new(partition, 0)));
    let found: Vec<Fence> = db.all(find(&events, retention::at(&places), places.len())).await?;
    Ok(found.into_iter().map(|fence| fence.partition).collect())
}

/// Returns once no batch that was planned before the call can be opened.
pub(crate) async fn planned_batches(db: &Connection, stream: &StreamRef) -> Result<()> {
    // It costs other writers a round, so one that keeps losing must get its turn.
    let mut contention = Contention::new(db, stream);
    contention.wants_batch_number(true);
    loop {
        let ends = snapshot::ends(db, stream, &[]).await?;
        if !contention.gives_way(&ends, &[]).await? {
            return open_batch::skip_number(db, stream, &ends.batches).await.map(drop);
        }
    }
}
