//! Dead letters: whole copies of events, sorted by their `_id`.
//!
//! One that is removed is replaced by a tombstone: a document with that `_id` and nothing else, on
//! which a late insert fails. Listings and counts go by an index that leaves tombstones out.

use std::ops::RangeInclusive;

use mongodb::bson::{RawDocumentBuf, rawdoc};
use rheo_core::{
    Position, Result,
    store::{DeadCount, DeadKey, DeadRow, DeadSource, DeathId, GroupId, StreamRef},
};
use serde::Deserialize;

use crate::{
    catalog,
    command::{aggregate, find, inserts},
    connection::Connection,
    document::{self, array, decode, int, long},
    read::Budget,
    schema::LETTERS,
};

/// Keys in one removal. Each takes about 130 bytes of the command's 16 MiB.
const KEYS: usize = 10_000;

const FIRST: DeadKey = DeadKey { position: Position::new(0, 0), death: DeathId(i64::MIN) };
const LAST: DeadKey = DeadKey { position: Position::new(u32::MAX, 0), death: DeathId(0) };

fn id(stream: &StreamRef, group: GroupId, key: DeadKey) -> RawDocumentBuf {
    rawdoc! {
        "stream": stream.id.0,
        "group": group.0,
        "partition": int(key.position.partition()),
        "sequence": long(key.position.sequence()),
        "death": key.death.0,
    }
}

/// Matches the dead letters and tombstones of one group, or of all.
pub(crate) fn within(stream: &StreamRef, group: Option<GroupId>) -> RawDocumentBuf {
    let (first, last) = (group.unwrap_or(GroupId(i64::MIN)), group.unwrap_or(GroupId(i64::MAX)));
    rawdoc! { "_id": { "$gte": id(stream, first, FIRST), "$lt": id(stream, last, LAST) } }
}

/// Narrows `filter` to dead letters. Unlike `$exists`, a range is answered by the index alone.
pub(crate) fn letters_only(mut filter: RawDocumentBuf) -> RawDocumentBuf {
    filter.append("attempts", rawdoc! { "$gte": 0 });
    filter
}

pub(crate) async fn put(
    db: &Connection,
    stream: &StreamRef,
    group: GroupId,
    dead: &[DeadRow],
) -> Result<bool> {
    if !have_sources(db, stream, group, dead).await? {
        return Ok(false);
    }
    let document = |row: &DeadRow| {
        let position = row.record.position();
        let death = rawdoc! {
            "_id": id(stream, group, row.key()),
            "attempts": i64::from(row.attempts),
            "reason": row.reason.as_str(),
            "died_at": row.died_at,
            "partition": int(position.partition()),
            "sequence": long(position.sequence()),
            "recorded_at": row.record.recorded_at().as_microsecond(),
        };
        document::joined(death, &document::event(&row.record))
    };
    let commands: Vec<_> = inserts(&db.names.dead, dead.iter().map(document)).collect();
    for mut insert in commands {
        // Go on past those that are there already, or have been.
        insert.append("ordered", false);
        db.write(insert).await?;
    }
    Ok(true)
}

async fn have_sources(
    db: &Connection,
    stream: &StreamRef,
    group: GroupId,
    dead: &[DeadRow],
) -> Result<bool> {
    #[derive(Deserialize)]
    struct Found {
        count: usize,
    }

    let floors = catalog::floors(db, stream).await?.ok_or_else(|| stream.gone())?;
    let Some(needed) = DeadRow::needed_letters(dead, &floors) else { return Ok(false) };
    for keys in needed.chunks(KEYS) {
        let ids = array(keys.iter().map(|&key| id(stream, group, key)));
        let stages = [
            rawdoc! { "$match": letters_only(rawdoc! { "_id": { "$in": ids } }) },
            rawdoc! { "$count": "count" },
        ];
        let found: Option<Found> = db.all(aggregate(&db.names.dead, stages)).await?.pop();
        if found.is_none_or(|found| found.count < keys.len()) {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(crate) async fn list(
    db: &Connection,
    stream: &StreamRef,
    group: GroupId,
    after: Option<DeadKey>,
    limit: usize,
    max_bytes: usize,
) -> Result<Vec<DeadRow>> {
    #[derive(Deserialize)]
    struct Death {
        #[serde(rename = "_id")]
        id: Id,
        attempts: u32,
        reason: String,
        died_at: i64,
    }
    #[derive(Deserialize)]
    struct Id {
        death: i64,
    }

    let (after, end) = (id(stream, group, after.unwrap_or(FIRST)), id(stream, group, LAST));
    let letters = letters_only(rawdoc! { "_id": { "$gt": after, "$lt": end } });
    let mut find = find(&db.names.dead, letters, limit);
    find.append("hint", LETTERS);
    find.append("sort", rawdoc! { "_id": 1 });
    let reply = db.read(find).await?;
    let (mut rows, mut budget) = (Vec::new(), Budget::new(max_bytes));
    for document in reply.documents()?.take(limit) {
        let document = document?;
        let Death { id, attempts, reason, died_at } = decode(document)?;
        let record = document::record(stream, document)?;
        budget.spend(&record);
        let (death, source) = (DeathId(id.death), DeadSource::Listed);
        rows.push(DeadRow { record, death, attempts, reason, died_at, source });
        if budget.is_spent() {
            break;
        }
    }
    Ok(rows)
}

pub(crate) async fn remove(
    db: &Connection,
    stream: &StreamRef,
    group: GroupId,
    keys: &[DeadKey],
) -> Result<()> {
    for keys in keys.chunks(KEYS) {
        let replace = |&key| {
            rawdoc! { "q": { "_id": id(stream, group, key) }, "u": {}, "upsert": true }
        };
        let updates = array(keys.iter().map(replace));
        let command = rawdoc! { "update": db.names.dead.as_str(), "updates": updates };
        // An upsert that loses a race with an insert finds the document the next time.
        while db.write(command.clone()).await?.collided() {}
    }
    Ok(())
}

pub(crate) async fn delete_tombstones(
    db: &Connection,
    stream: &StreamRef,
    group: GroupId,
    partition: u32,
    sequences: RangeInclusive<u64>,
) -> Result<()> {
    let bound = |sequence, death| {
        id(
            stream,
            group,
            DeadKey { position: Position::new(partition, sequence), death: DeathId(death) },
        )
    };
    let (first, last) = (bound(*sequences.start(), i64::MIN), bound(*sequences.end(), i64::MAX));
    let chosen =
        rawdoc! { "_id": { "$gte": first, "$lte": last }, "attempts": { "$exists": false } };
    db.delete(&db.names.dead, chosen).await.map(drop)
}

pub(crate) async fn count(db: &Connection, stream: &StreamRef) -> Result<Vec<DeadCount>> {
    #[derive(Deserialize)]
    struct Count {
        #[serde(rename = "_id")]
        of: (i64, u32),
        count: u64,
    }

    let stages = [
        rawdoc! { "$match": letters_only(within(stream, None)) },
        // Asking for the whole `_id` lets the index answer without the documents.
        rawdoc! { "$replaceWith": "$_id" },
        rawdoc! { "$group": { "_id": ["$group", "$partition"], "count": { "$sum": 1 } } },
    ];
    let mut command = aggregate(&db.names.dead, stages);
    command.append("hint", LETTERS);
    let counts: Vec<Count> = db.all(command).await?;
    let count = |Count { of, count }| DeadCount { group: GroupId(of.0), partition: of.1, count };
    Ok(counts.into_iter().map(count).collect())
}
