//! Reads a stream's changing state in one round trip.
//!
//! One pipeline starts at the stream's document and draws in the other collections with
//! `$unionWith`, which runs its parts one after another. That gives the order that core needs:
//! catalogue, ledgers, heads. The outbox comes before the heads, so that an event on its way from
//! one to the other is seen in at least one.

use std::collections::BTreeMap;

use mongodb::bson::{Binary, RawDocumentBuf, Timestamp, rawdoc};
use rheo_core::{
    Result,
    store::{GroupId, Head, LedgerBlob, Ledgers, Snapshot, StreamRef, Tag},
};
use serde::Deserialize;

use crate::{
    catalog::{self, blob},
    command::aggregate,
    connection::{Connection, Deployment},
    document::{array, int},
    error::damaged,
    fence::KeyLocks,
    ledger,
    open_batch::{Batches, Member, OpenBatch},
};

/// A server may allow a pipeline only 200 stages, which is fewer than a stream can have partitions.
const HEADS_IN_A_PIPELINE: usize = 128;

/// Where a stream ends, as a writer needs to know it.
#[derive(Debug)]
pub(crate) struct Ends {
    /// The database's clock.
    pub(crate) now: i64,
    pub(crate) floors: Vec<u64>,
    /// One for each partition. Those that were not asked for stand at their floors.
    pub(crate) heads: Vec<Head>,
    /// When the newest event in the outbox was staged, if it has any.
    pub(crate) staged: Option<Timestamp>,
    pub(crate) turn: Option<Turn>,
    pub(crate) batches: Batches,
    /// Set if conditional appends must [lock their keys](crate::key_lock).
    pub(crate) key_locks: Option<KeyLocks>,
}

/// A writer's request to go next. Times are by the database's clock.
#[derive(Debug, Deserialize)]
pub(crate) struct Turn {
    /// When its append began. The oldest goes first.
    pub(crate) since: i64,
    pub(crate) until: i64,
    pub(crate) partitions: Vec<u32>,
}

/// One document of the pipeline's answer. It has one of these.
#[derive(Deserialize)]
struct Part {
    stream: Option<Stream>,
    ledger: Option<Ledger>,
    staged: Option<Timestamp>,
    head: Option<Last>,
}

#[derive(Deserialize)]
struct Stream {
    now_ms: i64,
    floors: Vec<u64>,
    turn: Option<Turn>,
    #[serde(default)]
    batches: i64,
    open_batch: Option<OpenBatch>,
    key_locks: Option<KeyLocks>,
    tag: i64,
    bytes: Option<Binary>,
}

#[derive(Deserialize)]
struct Ledger {
    group: i64,
    partition: u32,
    cursor: u64,
    tag: i64,
    bytes: Option<Binary>,
}

#[derive(Deserialize)]
struct Last {
    partition: usize,
    sequence: u64,
    recorded_at: i64,
    offset: u64,
    batch: Option<Member>,
}

/// Reads the ends of `partitions`.
pub(crate) async fn ends(db: &Connection, stream: &StreamRef, partitions: &[u32]) -> Result<Ends> {
    let parts = db.all(pipeline(db, stream, None, partitions)).await?;
    Ok(assemble(stream, parts)?.0)
}

/// Reads a snapshot, which counts no staged event and shows no part of an open batch. The ends say
/// whether there are any.
pub(crate) async fn snapshot(
    db: &Connection,
    stream: &StreamRef,
    wanted: Ledgers,
    known: &[Tag],
) -> Result<(Snapshot, Ends)> {
    let partitions: Vec<u32> = (0..stream.partitions).collect();
    let once = |level| db.all_at(level, pipeline(db, stream, Some((wanted, known)), &partitions));
    let (mut ends, mut found, mut ledgers) = assemble(stream, once("majority").await?)?;
    // A shard that has just changed its primary can show heads older than another shard's ledgers.
    // A second read waits for the time of the first.
    let ahead = |ledger: &Ledger| {
        ends.heads.get(ledger.partition as usize).is_some_and(|h| ledger.cursor > h.sequence + 1)
    };
    if db.deployment == Deployment::Sharded && ledgers.iter().any(ahead) {
        (ends, found, ledgers) = assemble(stream, once("majority").await?)?;
    }
    while may_split_batch(db, stream, &ends.batches).await? {
        // A standalone server cannot read all as of one moment, so its answer is checked again.
        (ends, found, ledgers) = assemble(stream, once(db.strictest_read()).await?)?;
        if db.is_replicated() {
            break;
        }
    }
    let shown = |(partition, head): (u32, &Head)| {
        // A ledger is read after the stream's document, and can show that the batch has closed since.
        let mut cursors = ledgers.iter().filter(|it| it.partition == partition).map(|it| it.cursor);
        match ends.batches.unfinished(partition) {
            Some(Member { first, .. }) if cursors.all(|cursor| cursor <= first) => {
                first.saturating_sub(1).max(ends.floors[partition as usize])
            }
            _ => head.sequence,
        }
    };
    let heads = (0..).zip(&ends.heads).map(shown).collect();
    let ledgers = ledgers.into_iter().map(|Ledger { group, partition, tag, bytes, .. }| {
        LedgerBlob { group: GroupId(group), partition, blob: blob(tag, bytes) }
    });
    let snapshot = Snapshot {
        now: ends.now,
        catalog: blob(found.tag, found.bytes),
        ledgers: ledgers.collect(),
        heads,
        staged: 0,
    };
    Ok((snapshot, ends))
}

/// Whether a batch that hides one head has closed since the stream's document was read. In another
/// partition, a later event or a ledger may then have shown it.
async fn may_split_batch(db: &Connection, stream: &StreamRef, seen: &Batches) -> Result<bool> {
    let hidden = (0..stream.partitions).filter_map(|partition| seen.unfinished(partition));
    match hidden.map(|member| member.number).min() {
        Some(number) if stream.partitions > 1 => {
            Ok(number <= ends(db, stream, &[]).await?.batches.closed())
        }
        _ => Ok(false),
    }
}

/// `values` says which ledgers to read, and which values to leave out. Without it none is read.
fn pipeline(
    db: &Connection,
    stream: &StreamRef,
    values: Option<(Ledgers, &[Tag])>,
    partitions: &[u32],
) -> RawDocumentBuf {
    let with_bytes = |mut fields: RawDocumentBuf, field: &str| {
        if let Some((_, known)) = values {
            let known = rawdoc! { "$in": ["$tag", array(known.iter().map(|tag| tag.0))] };
            fields.append("bytes", rawdoc! { "$cond": [known, "$$REMOVE", field] });
        }
        fields
    };
    let own = rawdoc! {
        "now_ms": { "$toLong": "$$NOW" }, "floors": "$floors", "turn": "$turn", "tag": "$tag",
        "batches": "$batches", "open_batch": "$open_batch", "key_locks": "$key_locks",
    };
    let mut stages = vec![
        rawdoc! { "$match": catalog::this(stream) },
        rawdoc! { "$replaceWith": { "stream": with_bytes(own, "$catalog") } },
    ];
    let ledgers = match values {
        None | Some((Ledgers::None, _)) => None,
        Some((Ledgers::Group(group), _)) => Some(ledger::within(stream, Some(group))),
        Some((Ledgers::All, _)) => Some(ledger::within(stream, None)),
    };
    if let Some(ledgers) = ledgers {
        let fields = rawdoc! {
            "group": "$_id.group", "partition": "$_id.partition", "cursor": "$cursor", "tag": "$tag",
        };
        stages.push(rawdoc! { "$unionWith": { "coll": db.names.ledgers.as_str(), "pipeline": [
            { "$match": ledgers },
            { "$replaceWith": { "ledger": with_bytes(fields, "$ledger") } },
        ] } });
    }
    // A standalone server stages nothing, but its data may have come from a replica set.
    stages.push(rawdoc! { "$unionWith": { "coll": db.names.outbox.as_str(), "pipeline": [
        { "$match": { "stream": stream.id.0 } },
        { "$sort": { "staged": -1 } },
        { "$limit": 1 },
        { "$project": { "_id": 0, "staged": 1 } },
    ] } });
    stages.extend(heads(db, stream, partitions));
    aggregate(&db.names.streams, stages)
}

/// The stages that add the last row of each of `partitions`.
pub(crate) fn heads(
    db: &Connection,
    stream: &StreamRef,
    partitions: &[u32],
) -> Vec<RawDocumentBuf> {
    let events = db.names.events(stream);
    let head = rawdoc! {
        "stream": { "$literal": stream.id.0 },
        "partition": "$partition",
        "sequence": "$sequence",
        "recorded_at": "$recorded_at",
        "offset": { "$add": ["$offset", "$bytes"] },
        "batch": "$batch",
    };
    let partitions = partitions.iter().copied().map(int);
    if db.deployment != Deployment::Sharded {
        // The server answers a sort and a group of this shape with one seek for each partition.
        return vec![rawdoc! { "$unionWith": { "coll": events, "pipeline": [
            { "$match": { "partition": { "$in": array(partitions) } } },
            { "$sort": { "partition": -1, "sequence": -1 } },
            { "$group": { "_id": "$partition", "head": { "$first": head } } },
        ] } }];
    }
    // Before MongoDB 8.3, that group reads the whole of a sharded collection.
    let last_row = |partition: i32| {
        vec![
            rawdoc! { "$match": { "partition": partition } },
            rawdoc! { "$sort": { "sequence": -1 } },
            rawdoc! { "$limit": 1 },
            rawdoc! { "$replaceWith": { "head": head.clone() } },
        ]
    };
    let union = |stages: Vec<RawDocumentBuf>| {
        rawdoc! { "$unionWith": { "coll": events.as_str(), "pipeline": array(stages) } }
    };
    let nested = |partitions: &[i32]| {
        let mut stages = last_row(partitions[0]);
        stages.extend(partitions[1..].iter().map(|&partition| union(last_row(partition))));
        union(stages)
    };
    Vec::from_iter(partitions).chunks(HEADS_IN_A_PIPELINE).map(nested).collect()
}

fn assemble(stream: &StreamRef, parts: Vec<Part>) -> Result<(Ends, Stream, Vec<Ledger>)> {
    let mut parts = parts.into_iter();
    let mut found = parts.next().and_then(|part| part.stream).ok_or_else(|| stream.gone())?;
    let mut floors = std::mem::take(&mut found.floors);
    floors.resize(stream.partitions as usize, 0);
    let heads = floors.iter().map(|&sequence| Head { sequence, ..Head::default() }).collect();
    let mut ends = Ends {
        now: found.now_ms * 1000,
        floors,
        heads,
        staged: None,
        turn: found.turn.take(),
        batches: Batches {
            last: found.batches,
            open: found.open_batch.take(),
            heads: BTreeMap::new(),
        },
        key_locks: found.key_locks,
    };
    let mut ledgers = Vec::new();
    for part in parts {
        ledgers.extend(part.ledger);
        ends.staged = ends.staged.or(part.staged);
        if let Some(Last { partition, sequence, recorded_at, offset, batch }) = part.head {
            let head = ends.heads.get_mut(partition).ok_or_else(|| damaged("no such partition"))?;
            *head = Head { sequence: sequence.max(head.sequence), recorded_at, offset };
            ends.batches.heads.extend(batch.map(|member| (partition as u32, member)));
        }
    }
    Ok((ends, found, ledgers))
}
