//! Removes trimmed events and erases payloads.

use mongodb::bson::{RawDocumentBuf, rawdoc};
use rheo_core::{Position, Result, store::StreamRef};
use serde::Deserialize;

use crate::{
    command::aggregate,
    connection::Connection,
    dead,
    document::{array, int, long},
    mirror::OPAQUE,
    outbox,
    schema::BY_POSITION,
};

/// Rows in one update, which must go within one timeout.
const BLANKED_AT_ONCE: usize = 10_000;

/// Narrows `filter` to events, leaving out what [`blank`] makes of them.
pub(crate) fn events_only(mut filter: RawDocumentBuf) -> RawDocumentBuf {
    filter.append("time", rawdoc! { "$exists": true });
    filter
}

/// Matches the rows at `positions`.
pub(crate) fn at(positions: &[Position]) -> RawDocumentBuf {
    let mut positions = positions.to_vec();
    positions.sort_unstable();
    let each = positions.chunk_by(|a, b| a.partition() == b.partition()).map(|run| {
        let sequences = array(run.iter().map(|position| long(position.sequence())));
        rawdoc! { "partition": int(run[0].partition()), "sequence": { "$in": sequences } }
    });
    rawdoc! { "$or": array(each) }
}

/// Strips trimmed rows of their events, which frees their ids, but keeps their positions taken.
pub(crate) async fn blank(db: &Connection, stream: &StreamRef, rows: &[Position]) -> Result<()> {
    // A number is no event's id, and this one is unique within the partition.
    let kept = rawdoc! {
        "partition": 1, "sequence": 1, "recorded_at": 1, "offset": 1, "bytes": 1, "id": "$sequence",
    };
    for rows in rows.chunks(BLANKED_AT_ONCE) {
        let strip = rawdoc! { "$project": kept.clone() };
        let update = rawdoc! { "q": at(rows), "u": [strip], "multi": true, "hint": BY_POSITION };
        db.update(&db.names.events(stream), update).await?;
    }
    Ok(())
}

/// The row at `through` is blanked and stays, until a later trim passes it. It stops a stalled
/// writer's batch short of the live rows, and carries the head's time and offset if it is the last.
pub(crate) async fn delete_events(
    db: &Connection,
    stream: &StreamRef,
    through: Position,
    limit: usize,
) -> Result<u64> {
    #[derive(Deserialize)]
    struct Oldest {
        count: u64,
        last: u64,
    }

    if limit == 0 {
        return Ok(0);
    }
    let events = db.names.events(stream);
    let up_to = |sequence| {
        rawdoc! { "partition": int(through.partition()), "sequence": { "$lte": long(sequence) } }
    };
    let stages = [
        rawdoc! { "$match": events_only(up_to(through.sequence())) },
        rawdoc! { "$sort": { "sequence": 1 } },
        rawdoc! { "$limit": long(limit as u64) },
        rawdoc! { "$group": { "_id": null, "count": { "$sum": 1 }, "last": { "$max": "$sequence" } } },
    ];
    let mut oldest = aggregate(&events, stages);
    oldest.append("hint", BY_POSITION);
    let Some(Oldest { count, last }) = db.all(oldest).await?.pop() else { return Ok(0) };
    db.delete(&events, up_to(last.min(through.sequence().saturating_sub(1)))).await?;
    if last == through.sequence() {
        blank(db, stream, &[through]).await?;
    }
    Ok(count)
}

pub(crate) async fn erase(db: &Connection, stream: &StreamRef, key: &str) -> Result<u64> {
    if db.is_replicated() {
        erase_in(db, &db.names.outbox, key, rawdoc! { "stream": stream.id.0 }).await?;
        // Another process may have read those payloads already. Once their ids are in the log it
        // cannot insert them, and whatever it has inserted is there for the next step to find.
        outbox::promote(db, stream).await?;
    }
    let erased = erase_in(db, &db.names.events(stream), key, rawdoc! {}).await?;
    erase_in(db, &db.names.dead, key, dead::within(stream, None)).await?;
    Ok(erased)
}

async fn erase_in(
    db: &Connection,
    collection: &str,
    key: &str,
    mut filter: RawDocumentBuf,
) -> Result<u64> {
    filter.append("key", key);
    filter.append("payload", rawdoc! { "$exists": true });
    let unset = rawdoc! { "$unset": { "payload": 1, "data": 1, OPAQUE: 1 } };
    let update = rawdoc! { "q": filter, "u": unset, "multi": true };
    // An update of many documents can miss those that are moving between shards.
    let mut erased = 0;
    while let count @ 1.. = db.update(collection, update.clone()).await?.n {
        erased += count;
    }
    Ok(erased)
}
