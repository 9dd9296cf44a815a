//! Sees that a stream's collection still has the two indexes that appending relies on.
//!
//! Nothing else keeps two writers from taking one position, and an insert succeeds without them.
//! They can go: a restore builds them last, and MongoDB 8.3 drops them when it is asked to shard a
//! collection that has been moved.

use std::{sync::PoisonError, time::Duration};

use mongodb::{
    bson::{self, RawDocumentBuf, rawdoc},
    error::Result as DriverResult,
};
use rheo_core::{Error, ErrorKind, Field, Result, store::StreamRef};
use serde::Deserialize;
use tokio::time::Instant;

use crate::{
    catalog,
    connection::Connection,
    error::{self, API_STRICT, Effect, NAMESPACE_NOT_FOUND},
    mirror,
    schema::{BY_ID, BY_POSITION},
};

/// How long a look holds. A look before every insert would add a round trip to each append.
const TRUST: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Listing {
    cursor: Cursor,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cursor {
    first_batch: Vec<Index>,
}

/// An index that is still being built has neither field, as its description is nested.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Index {
    name: String,
    unique: bool,
}

/// The payload fields that have an index, which is named for the field's path.
pub(crate) async fn indexed_fields(db: &Connection, stream: &StreamRef) -> Result<Vec<Field>> {
    let indexes = finished(db, &db.names.events(stream)).await;
    let indexes = indexes.map_err(|error| error::from_driver(error, Effect::None))?;
    Ok(indexes.iter().filter_map(|index| mirror::field_at(&index.name)).collect())
}

/// The name of a unique index that the stream lacks, or that is still being built.
pub(crate) async fn missing(db: &Connection, stream: &StreamRef) -> Result<Option<&'static str>> {
    let last_seen = || db.indexes_seen.lock().unwrap_or_else(PoisonError::into_inner);
    if last_seen().get(&stream.id).is_some_and(|seen| seen.elapsed() < TRUST) {
        return Ok(None);
    }
    let indexes = finished(db, &db.names.events(stream)).await;
    let indexes = indexes.map_err(|error| error::from_driver(error, Effect::None))?;
    let lacks = |name: &&str| !indexes.iter().any(|index| index.name == *name && index.unique);
    let lost = [BY_POSITION, BY_ID].into_iter().find(lacks);
    if lost.is_none() {
        let mut last_seen = last_seen();
        last_seen.retain(|_, seen| seen.elapsed() < TRUST);
        last_seen.insert(stream.id, Instant::now());
    }
    Ok(lost)
}

/// The indexes of `events`, of which a unique one is unique only once it is built.
async fn finished(db: &Connection, events: &str) -> DriverResult<Vec<Index>> {
    match list(db, rawdoc! { "listIndexes": events, "includeBuildUUIDs": true }).await {
        Err(error) if error::has_code(&error, API_STRICT) => {}
        listed => return listed,
    }
    // The Stable API lists an index that is being built like any other, but no read can use it.
    let mut indexes = list(db, rawdoc! { "listIndexes": events }).await?;
    for index in indexes.iter_mut().filter(|index| index.unique) {
        let read = rawdoc! {
            "find": events, "hint": index.name.as_str(), "projection": { "_id": 1 }, "limit": 1,
            "singleBatch": true,
        };
        match db.send(read).await {
            Err(error) if error::is_bad_hint(&error) => index.unique = false,
            read => drop(read?),
        }
    }
    Ok(indexes)
}

async fn list(db: &Connection, command: RawDocumentBuf) -> DriverResult<Vec<Index>> {
    match db.send(command).await {
        Err(error) if error::has_code(&error, NAMESPACE_NOT_FOUND) => Ok(Vec::new()),
        reply => Ok(bson::from_slice::<Listing>(reply?.as_bytes())?.cursor.first_batch),
    }
}

/// Whether the server answers, and has an index of this name or is building one.
pub(crate) async fn is_listed(db: &Connection, stream: &StreamRef, name: &str) -> bool {
    let listed = list(db, rawdoc! { "listIndexes": db.names.events(stream) }).await;
    listed.is_ok_and(|indexes| indexes.iter().any(|index| index.name == name))
}

/// Fails unless the stream's unique indexes have been seen just now.
pub(crate) async fn check(db: &Connection, stream: &StreamRef) -> Result<()> {
    let Some(lost) = missing(db, stream).await? else { return Ok(()) };
    // Deleting a stream drops its collection, after its document.
    catalog::floors(db, stream).await?.ok_or_else(|| stream.gone())?;
    let collection = db.names.events(stream);
    let field = if lost == BY_ID { "id" } else { "sequence" };
    let message = format!(
        "stream {:?} has lost its unique index {lost:?}, so appending is not safe until it is \
         built again, with db.{collection}.createIndex({{ partition: 1, {field}: 1 }}, {{ name: {lost:?}, \
         unique: true }})",
        stream.name
    );
    Err(Error::new(ErrorKind::Corrupt, message))
}
