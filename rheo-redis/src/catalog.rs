//! Streams and their catalogues.
//!
//! A stream's keys are named after it, so one script creates, finds or deletes it. The list of streams
//! is in another slot of a Cluster, and no script can change both. So a stream is listed before it is
//! created and until after it is deleted, and a listed name may have no stream.

use futures::future::join_all;
use redis::cmd;
use rheo_core::{
    Error, ErrorKind, Result,
    store::{Blob, CatalogRow, StreamId, StreamRef, StreamRow, Swap, Tag},
};

use crate::{
    database::Database,
    error::{self, Effect},
    reply::Reply,
    script,
};

/// Streams that are loaded at once.
const STEP: usize = 256;

/// The highest floor of a new stream. Lua can count as far again, which no stream will ever reach.
const HIGHEST_FLOOR: u64 = 1 << 52;

pub(crate) async fn create(
    db: &Database,
    stream: &StreamRef,
    catalog: &CatalogRow,
) -> Result<StreamRow> {
    if let Some(floor) = catalog.floors.iter().find(|&&floor| floor > HIGHEST_FLOOR) {
        let message = format!(
            "stream {:?} would go on from sequence {floor}; on Redis the limit is {HIGHEST_FLOOR}",
            stream.name
        );
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    let (floors, key) = (floors(stream, catalog), db.names.streams.as_str());
    // An entry with no stream is never shown, so this leaves nothing in doubt.
    db.send(key, Effect::None, cmd("ZADD").arg(key).arg(0).arg(listing(stream))).await?;

    let call =
        db.call(&script::CREATE_STREAM, stream).arg(stream.partitions).arg(stream.max_payload);
    let reply = call.arg(catalog.blob.tag.0).arg(&catalog.blob.bytes[..]).arg(floors).run().await?;
    let row = stream_row(&stream.name, reply.parts()?)?;
    if row.stream.id != stream.id {
        unlist(db, stream, Effect::None).await?;
    }
    Ok(row)
}

pub(crate) async fn load(db: &Database, name: &str) -> Result<Option<StreamRow>> {
    let found = db.call_by_name(&script::LOAD_STREAM, name).await?.any_parts()?;
    found.map(|fields| stream_row(name, fields)).transpose()
}

pub(crate) async fn list(db: &Database) -> Result<Vec<StreamRow>> {
    let (mut rows, mut from, key) = (Vec::new(), "-".to_owned(), db.names.streams.as_str());
    loop {
        let mut range = cmd("ZRANGE");
        range.arg(key).arg(&from).arg("+").arg("BYLEX").arg("LIMIT").arg(0).arg(STEP);
        let listed = db.send(key, Effect::None, &range).await?.list()?;
        let is_last = listed.len() < STEP;
        let mut names = Vec::<String>::new();
        for listing in listed {
            names.extend(listing.text()?.split('\0').next().map(str::to_owned));
        }
        names.dedup();
        let loads: Vec<_> = names.iter().map(|name| load(db, name)).collect();
        for row in join_all(loads).await {
            rows.extend(row?);
        }
        match names.last() {
            Some(last) if !is_last => from = format!("[{last}\u{1}"),
            _ => return Ok(rows),
        }
    }
}

pub(crate) async fn delete(db: &Database, stream: &StreamRef) -> Result<()> {
    db.call(&script::DELETE_STREAM, stream).run().await?;
    unlist(db, stream, Effect::Write).await.map_err(error::partway)
}

pub(crate) async fn swap(
    db: &Database,
    stream: &StreamRef,
    expected: Tag,
    next: &CatalogRow,
) -> Result<Swap> {
    let call = db.call(&script::SWAP_CATALOG, stream).arg(expected.0).arg(next.blob.tag.0);
    let call = call.arg(&next.blob.bytes[..]).arg(floors(stream, next));
    match call.run().await?.any_parts()? {
        None => Ok(Swap::Applied),
        Some([tag, bytes]) => Ok(Swap::Conflict(Some(blob(tag, bytes)?))),
    }
}

pub(crate) fn blob(tag: Reply, bytes: Reply) -> Result<Blob> {
    Ok(Blob { tag: Tag(tag.parsed()?), bytes: bytes.bytes()?.into() })
}

/// The stream's entry in the list. It has the id, so that deleting a stream cannot unlist a new one.
fn listing(stream: &StreamRef) -> String {
    format!("{}\0{}", stream.name, stream.id.0)
}

async fn unlist(db: &Database, stream: &StreamRef, effect: Effect) -> Result<()> {
    let key = db.names.streams.as_str();
    db.send(key, effect, cmd("ZREM").arg(key).arg(listing(stream))).await.map(drop)
}

/// Each partition's floor, in eight bytes.
fn floors(stream: &StreamRef, catalog: &CatalogRow) -> Vec<u8> {
    let floor = |partition: usize| catalog.floors.get(partition).copied().unwrap_or(0);
    (0..stream.partitions as usize).map(floor).flat_map(u64::to_be_bytes).collect()
}

/// Reads what `stream.describe` gives.
fn stream_row(name: &str, fields: [Reply; 5]) -> Result<StreamRow> {
    let [id, partitions, max_payload, tag, catalog] = fields;
    let stream = StreamRef {
        id: StreamId(id.parsed()?),
        name: name.into(),
        partitions: partitions.parsed()?,
        max_payload: max_payload.parsed()?,
    };
    Ok(StreamRow { stream, catalog: blob(tag, catalog)? })
}
