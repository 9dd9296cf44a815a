//! The latest event of every key, by seeks of the key index.

use mongodb::bson::{RawDocumentBuf, rawdoc};
use rheo_core::{
    Position, Record, Result,
    store::{KeyScan, LatestRows, StreamRef},
};
use serde::Deserialize;

use crate::{
    command::{aggregate, find},
    connection::{Connection, Deployment},
    document::{self, long},
    retention::{at, events_only},
    schema::BY_POSITION,
};

/// Where a key's latest event is.
#[derive(Deserialize)]
struct Latest {
    key: String,
    partition: u32,
    sequence: u64,
    bytes: usize,
}

#[derive(Deserialize)]
struct Key {
    key: String,
}

pub(crate) async fn latest(
    db: &Connection,
    stream: &StreamRef,
    scan: &KeyScan,
) -> Result<LatestRows> {
    let events = db.names.events(stream);
    loop {
        let (mut found, mut reached) = match db.deployment {
            Deployment::Sharded => key_by_key(db, &events, scan).await?,
            _ => together(db, &events, scan).await?,
        };
        let mut bytes = 0;
        let fills = |latest: &Latest| {
            bytes += latest.bytes;
            bytes >= scan.max_bytes
        };
        if let Some(last) = found.iter().position(fills) {
            found.truncate(last + 1);
            reached = Some(found[last].key.clone());
        }
        let records = fetch(db, stream, &found).await?;
        // Otherwise a trim has just taken one, and its key may have another.
        if records.len() == found.len() {
            return Ok(LatestRows { records, reached });
        }
    }
}

/// The server answers a sort and a group of these shapes with one or two seeks for each key.
async fn together(
    db: &Connection,
    events: &str,
    scan: &KeyScan,
) -> Result<(Vec<Latest>, Option<String>)> {
    let next_keys = [
        rawdoc! { "$match": { "key": { "$gte": scan.from.as_str() } } },
        rawdoc! { "$sort": { "key": 1 } },
        rawdoc! { "$group": { "_id": "$key" } },
        rawdoc! { "$limit": long(scan.limit as u64) },
        rawdoc! { "$group": { "_id": null, "key": { "$max": "$_id" } } },
    ];
    let Some(Key { key: last }) = db.all(by_key(aggregate(events, next_keys))).await?.pop() else {
        return Ok((Vec::new(), None));
    };
    let keys = rawdoc! { "$gte": scan.from.as_str(), "$lte": last.as_str() };
    let latest = [
        rawdoc! { "$match": { "key": keys, "time": { "$lt": scan.before } } },
        rawdoc! { "$sort": newest_first() },
        rawdoc! { "$group": { "_id": "$key", "latest": { "$first": latest_fields() } } },
        rawdoc! { "$sort": { "_id": 1 } },
        rawdoc! { "$replaceWith": "$latest" },
    ];
    Ok((db.all(by_key(aggregate(events, latest))).await?, Some(last)))
}

/// Before MongoDB 8.3, such a group reads the whole of a sharded collection.
async fn key_by_key(
    db: &Connection,
    events: &str,
    scan: &KeyScan,
) -> Result<(Vec<Latest>, Option<String>)> {
    let (mut found, mut reached) = (Vec::new(), None::<String>);
    for _ in 0..scan.limit {
        let from = reached.as_deref().map_or_else(|| scan.from.clone(), KeyScan::successor);
        let mut next = find(events, rawdoc! { "key": { "$gte": from } }, 1);
        next.append("sort", rawdoc! { "key": 1 });
        next.append("projection", rawdoc! { "_id": 0, "key": 1 });
        let Some(Key { key }) = db.all(by_key(next)).await?.pop() else { break };

        let filter = rawdoc! { "key": key.as_str(), "time": { "$lt": scan.before } };
        let mut latest = find(events, filter, 1);
        latest.append("sort", newest_first());
        latest.append("projection", latest_fields());
        found.extend(db.all::<Latest>(by_key(latest)).await?);
        reached = Some(key);
    }
    Ok((found, reached))
}

fn by_key(mut command: RawDocumentBuf) -> RawDocumentBuf {
    command.append("hint", "key");
    command
}

fn newest_first() -> RawDocumentBuf {
    rawdoc! { "key": -1, "time": -1, "partition": -1, "sequence": -1 }
}

fn latest_fields() -> RawDocumentBuf {
    rawdoc! { "key": "$key", "partition": "$partition", "sequence": "$sequence", "bytes": "$bytes" }
}

/// The records, by key.
async fn fetch(db: &Connection, stream: &StreamRef, found: &[Latest]) -> Result<Vec<Record>> {
    let positions: Vec<_> =
        found.iter().map(|it| Position::new(it.partition, it.sequence)).collect();
    if positions.is_empty() {
        return Ok(Vec::new());
    }
    let mut find = find(&db.names.events(stream), events_only(at(&positions)), positions.len());
    find.append("projection", document::record_fields());
    find.append("hint", BY_POSITION);
    let documents: Vec<RawDocumentBuf> = db.all(find).await?;
    let records = documents.iter().map(|found| document::record(stream, found));
    let mut records = records.collect::<Result<Vec<_>>>()?;
    records.sort_by(|a, b| a.key().cmp(&b.key()));
    Ok(records)
}
