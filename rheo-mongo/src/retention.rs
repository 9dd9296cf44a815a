//! Removes trimmed events.

use mongodb::bson::{RawDocumentBuf, rawdoc};
use rheo_core::{Position, Result, store::StreamRef};
use serde::Deserialize;

use crate::{
    command::aggregate,
    connection::Connection,
    document::{array, int, long},
    indexes,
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
        indexes::check(db, stream).await?;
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
        // A row at 0 is a fence, and stays.
        let sequences = rawdoc! { "$gt": 0, "$lte": long(sequence) };
        rawdoc! { "partition": int(through.partition()), "sequence": sequences }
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
