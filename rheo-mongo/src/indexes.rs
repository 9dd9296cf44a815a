//! Sees that a stream's collection still has the two indexes that appending relies on.
//!
//! Nothing else keeps two writers from taking one position, and an insert succeeds without them.
//! They can go: a restore builds them last, and MongoDB 8.3 drops them when it is asked to shard a
//! collection that has been moved.

use std::{sync::PoisonError, time::Duration};

use mongodb::bson::rawdoc;
use rheo_core::{Error, ErrorKind, Field, Result, store::StreamRef};
use serde::Deserialize;
use tokio::time::Instant;

use crate::{
    catalog,
    connection::Connection,
    document::decode,
    error::{self, Effect, NAMESPACE_NOT_FOUND},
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

async fn list(db: &Connection, stream: &StreamRef) -> Result<Vec<Index>> {
    let list = rawdoc! { "listIndexes": db.names.events(stream), "includeBuildUUIDs": true };
    match db.send(list).await {
        Ok(reply) => Ok(decode::<Listing>(&reply)?.cursor.first_batch),
        Err(error) if error::has_code(&error, NAMESPACE_NOT_FOUND) => Ok(Vec::new()),
        Err(error) => Err(error::from_driver(error, Effect::None)),
    }
}

/// The payload fields that have an index, which is named for the field's path.
pub(crate) async fn indexed_fields(db: &Connection, stream: &StreamRef) -> Result<Vec<Field>> {
    Ok(list(db, stream).await?.iter().filter_map(|index| mirror::field_at(&index.name)).collect())
}

/// The name of a unique index that the stream lacks, or that is still being built.
pub(crate) async fn missing(db: &Connection, stream: &StreamRef) -> Result<Option<&'static str>> {
    let last_seen = || db.indexes_seen.lock().unwrap_or_else(PoisonError::into_inner);
    if last_seen().get(&stream.id).is_some_and(|seen| seen.elapsed() < TRUST) {
        return Ok(None);
    }
    let indexes = list(db, stream).await?;
    let lacks = |name: &&str| !indexes.iter().any(|index| index.name == *name && index.unique);
    let lost = [BY_POSITION, BY_ID].into_iter().find(lacks);
    if lost.is_none() {
        let mut last_seen = last_seen();
        last_seen.retain(|_, seen| seen.elapsed() < TRUST);
        last_seen.insert(stream.id, Instant::now());
    }
    Ok(lost)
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
