//! Moves staged events from the outbox into the log.
//!
//! The move takes no transaction, which would let a frozen reader block writers. It appends a batch
//! of staged events like any other, and deletes them only once they are known to be in the
//! log. Ids make it safe to do twice, whether by two processes at once or after a crash.

use mongodb::bson::{RawDocumentBuf, Timestamp, oid::ObjectId, rawdoc};
use rheo_core::{
    ErrorKind, Result,
    store::{Batch, StreamRef},
};
use serde::Deserialize;
use tokio::time::Instant;

use crate::{
    command::{aggregate, find},
    connection::Connection,
    contention::Contention,
    document::{self, array, decode},
    error, open_batch, snapshot,
    writer::Writer,
};

/// Events moved at a time: enough that the round trips around the insert cost little.
const MOVED_AT_ONCE: usize = 2000;

/// Where an event stands in the outbox.
#[derive(Deserialize)]
struct Place {
    #[serde(rename = "_id")]
    id: ObjectId,
    staged: Timestamp,
}

/// Moves into the log what the outbox held when the call began, unless this user may not or the
/// disk is full.
pub(crate) async fn promote(db: &Connection, stream: &StreamRef) -> Result<()> {
    promote_until(db, stream, None).await
}

/// Like [`promote`], but begins no round after `until`.
pub(crate) async fn promote_until(
    db: &Connection,
    stream: &StreamRef,
    until: Option<Instant>,
) -> Result<()> {
    let mut contention = Contention::new(db, stream);
    let moved = run_rounds(db, stream, &mut contention, until).await;
    contention.leave().await;
    match moved {
        Ok(()) => Ok(()),
        Err(error) => match error.kind() {
            ErrorKind::Denied | ErrorKind::Full => Ok(()),
            // The doubt is about the move. What the caller came for has not begun.
            ErrorKind::OutcomeUnknown => Err(error::as_kind(ErrorKind::Unavailable, error)),
            _ => Err(error),
        },
    }
}

async fn run_rounds(
    db: &Connection,
    stream: &StreamRef,
    contention: &mut Contention<'_>,
    until: Option<Instant>,
) -> Result<()> {
    let partitions: Vec<u32> = (0..stream.partitions).collect();
    let (mut goal, mut oldest) = (None, None);
    while until.is_none_or(|until| Instant::now() < until) {
        // The heads are read before the batch, and the batch afresh after each lost round. A mover
        // that stalls then finds its positions taken, and cannot bring back an event that has been
        // moved, and since erased or trimmed.
        let ends = snapshot::ends(db, stream, &partitions).await?;
        let Some(newest) = ends.staged else { return Ok(()) };
        let goal = *goal.get_or_insert(newest);
        let is_blocked = ends.batches.block(&partitions);
        if is_blocked {
            open_batch::wait(db, stream, &ends, &partitions, contention).await?;
        }
        if is_blocked || contention.gives_way(&ends, &partitions).await? {
            // Others may be moving these events, while newer ones keep the outbox from being empty.
            let Some(now) = oldest_staged(db, stream, goal).await? else { return Ok(()) };
            if oldest.replace(now).is_some_and(|before| before != now) {
                contention.gained();
            }
            continue;
        }
        let find = find_oldest(db, stream, goal, MOVED_AT_ONCE);
        // A majority read can move on in time as it scans, and show only the later events of a
        // transaction that commits meanwhile.
        let reply = db.read_at(db.strictest_read(), find).await?;
        let (mut places, mut events) = (Vec::<Place>::new(), Vec::new());
        for document in reply.documents()? {
            let document = document?;
            places.push(decode(document)?);
            events.push(document::record(stream, document)?.event().clone());
        }
        let Some(last) = places.last().map(|place| place.staged) else { return Ok(()) };

        let batch = Batch::new(stream, events)?;
        if !Writer::new(db, stream, &batch).await.checking_ids().round(&ends).await? {
            contention.lost(&ends, &partitions).await?;
            continue;
        }
        let moved = array(places.iter().map(|place| place.id));
        db.delete(&db.names.outbox, rawdoc! { "_id": { "$in": moved } }).await?;
        if last == goal {
            return Ok(());
        }
        contention.gained();
    }
    Ok(())
}

/// The command that reads the first `most` events that were staged by `goal`.
fn find_oldest(
    db: &Connection,
    stream: &StreamRef,
    goal: Timestamp,
    most: usize,
) -> RawDocumentBuf {
    let filter = rawdoc! { "stream": stream.id.0, "staged": { "$lte": goal } };
    let mut find = find(&db.names.outbox, filter, most);
    find.append("sort", rawdoc! { "staged": 1 });
    find
}

/// When the first of those was staged, if any is left.
async fn oldest_staged(
    db: &Connection,
    stream: &StreamRef,
    goal: Timestamp,
) -> Result<Option<Timestamp>> {
    let mut find = find_oldest(db, stream, goal, 1);
    find.append("projection", rawdoc! { "staged": 1 });
    let first: Option<Place> = db.all(find).await?.pop();
    Ok(first.map(|place| place.staged))
}

/// How many committed events wait in the outbox, up to `most`.
pub(crate) async fn count(db: &Connection, stream: &StreamRef, most: Option<i32>) -> Result<u64> {
    #[derive(Deserialize)]
    struct Count {
        staged: u64,
    }
    let mut stages = vec![rawdoc! { "$match": { "stream": stream.id.0 } }];
    stages.extend(most.map(|most| rawdoc! { "$limit": most }));
    stages.push(rawdoc! { "$count": "staged" });
    let count: Option<Count> = db.all(aggregate(&db.names.outbox, stages)).await?.pop();
    Ok(count.map_or(0, |count| count.staged))
}
