//! Checks many idle streams in one round trip.
//!
//! It reads what a [snapshot](crate::snapshot) reads, in the same order, but one stage serves all the
//! streams wherever they share a collection.

use std::collections::{HashMap, HashSet};

use mongodb::bson::{RawDocumentBuf, rawdoc};
use rheo_core::{
    Result,
    store::{LastSeen, Tag, Unchanged},
};
use serde::Deserialize;

use crate::{command::aggregate, connection::Connection, document::array, ledger, snapshot};

/// Partitions in one pipeline. Each may take a stage, and a server may allow only 200.
const PARTITIONS: usize = 128;

/// One document of the pipeline's answer.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    Catalog { id: i64, now_ms: i64, tag: i64, floors: Vec<u64> },
    Ledger { stream: i64, group: i64, partition: u32, tag: i64 },
    Staged(i64),
    Head { stream: i64, partition: u32, sequence: u64 },
}

pub(crate) async fn unchanged(db: &Connection, mut seen: &[LastSeen]) -> Result<Unchanged> {
    let mut found = Unchanged::default();
    while !seen.is_empty() {
        let mut partitions = 0;
        let fits = |it: &&LastSeen| {
            partitions += it.heads.len();
            partitions <= PARTITIONS
        };
        let (some, rest) = seen.split_at(seen.iter().take_while(fits).count().max(1));
        compare(some, db.all(pipeline(db, some)).await?, &mut found);
        seen = rest;
    }
    Ok(found)
}

fn pipeline(db: &Connection, seen: &[LastSeen]) -> RawDocumentBuf {
    let streams: HashMap<_, _> = seen.iter().map(|it| (it.stream.id.0, &it.stream)).collect();
    let names = array(streams.values().map(|stream| &*stream.name));
    let ledgers = seen.iter().flat_map(|it| {
        (0..it.stream.partitions).map(|partition| ledger::id(&it.stream, it.group.0, partition))
    });
    let mut stages = vec![
        // An open batch may be a dead writer's, which a snapshot would finish.
        rawdoc! { "$match": { "_id": { "$in": names }, "open_batch": null } },
        rawdoc! { "$replaceWith": { "catalog": {
            "id": "$id", "now_ms": { "$toLong": "$$NOW" }, "tag": "$tag", "floors": "$floors",
        } } },
        rawdoc! { "$unionWith": { "coll": db.names.ledgers.as_str(), "pipeline": [
            { "$match": { "_id": { "$in": array(ledgers) } } },
            { "$replaceWith": { "ledger": { "$mergeObjects": ["$_id", { "tag": "$tag" }] } } },
        ] } },
    ];
    if db.is_replicated() {
        stages.push(rawdoc! { "$unionWith": { "coll": db.names.outbox.as_str(), "pipeline": [
            { "$match": { "stream": { "$in": array(streams.keys().copied()) } } },
            { "$group": { "_id": "$stream" } },
            { "$replaceWith": { "staged": "$_id" } },
        ] } });
    }
    for stream in streams.values() {
        stages.extend(snapshot::heads(db, stream, &Vec::from_iter(0..stream.partitions)));
    }
    stages.push(rawdoc! { "$unset": "_id" });
    aggregate(&db.names.streams, stages)
}

fn compare(seen: &[LastSeen], parts: Vec<Part>, found: &mut Unchanged) {
    let (mut catalogs, mut ledgers) = (HashMap::new(), HashMap::new());
    let (mut staged, mut heads) = (HashSet::new(), HashMap::new());
    for part in parts {
        match part {
            Part::Catalog { id, now_ms, tag, floors } => {
                found.now = now_ms * 1000;
                catalogs.insert(id, (tag, floors));
            }
            Part::Ledger { stream, group, partition, tag } => {
                ledgers.insert((stream, group, partition), tag);
            }
            Part::Staged(stream) => drop(staged.insert(stream)),
            Part::Head { stream, partition, sequence } => {
                heads.insert((stream, partition), sequence);
            }
        }
    }
    found.holds.extend(seen.iter().map(|seen| {
        let id = seen.stream.id.0;
        let Some((tag, floors)) = catalogs.get(&id) else { return false };
        let is_same = |(partition, (&head, ledger)): (u32, (&u64, &Option<Tag>))| {
            let last = heads.get(&(id, partition)).max(floors.get(partition as usize));
            let stored = ledgers.get(&(id, seen.group.0, partition)).copied();
            last.copied().unwrap_or(0) == head && stored == ledger.map(|tag| tag.0)
        };
        *tag == seen.catalog.0
            && !staged.contains(&id)
            && (0..).zip(seen.heads.iter().zip(&seen.ledgers)).all(is_same)
    }));
}
