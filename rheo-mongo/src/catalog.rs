//! Streams and their catalogues: one document each, under the stream's name.

use mongodb::bson::{Binary, RawDocumentBuf, rawdoc};
use rheo_core::{
    Result,
    store::{Blob, CatalogRow, StreamId, StreamRef, StreamRow, Swap, Tag},
};
use serde::Deserialize;

use crate::{
    command::find,
    connection::Connection,
    document::{self, array, binary, long},
    error::NAMESPACE_NOT_FOUND,
    schema,
};

#[derive(Deserialize)]
struct Stream {
    #[serde(rename = "_id")]
    name: String,
    id: i64,
    partitions: u32,
    max_payload: usize,
    tag: i64,
    catalog: Binary,
}

impl From<Stream> for StreamRow {
    fn from(Stream { name, id, partitions, max_payload, tag, catalog }: Stream) -> Self {
        Self {
            stream: StreamRef { id: StreamId(id), name: name.into(), partitions, max_payload },
            catalog: blob(tag, Some(catalog)),
        }
    }
}

/// A stored value, whose bytes may have been left out.
pub(crate) fn blob(tag: i64, bytes: Option<Binary>) -> Blob {
    Blob { tag: Tag(tag), bytes: bytes.map(|binary| binary.bytes.into()).unwrap_or_default() }
}

/// Matches the stream's document, and not that of a later stream of its name.
pub(crate) fn this(stream: &StreamRef) -> RawDocumentBuf {
    rawdoc! { "_id": &*stream.name, "id": stream.id.0 }
}

fn fields(catalog: &CatalogRow) -> RawDocumentBuf {
    // The groups are there for people: they say whose a ledger is.
    let groups = catalog.groups.iter().map(|group| {
        rawdoc! { "id": group.id.0, "name": group.name.as_str(), "epoch": long(group.epoch) }
    });
    let mut fields = rawdoc! {
        "floors": array(catalog.floors.iter().copied().map(long)),
        "groups": array(groups),
        "tag": catalog.blob.tag.0,
    };
    fields.append_ref("catalog", binary(&catalog.blob.bytes));
    fields
}

pub(crate) async fn create(
    db: &Connection,
    stream: &StreamRef,
    catalog: &CatalogRow,
) -> Result<StreamRow> {
    loop {
        if let Some(taken) = load(db, &stream.name).await? {
            return Ok(taken);
        }
        // The indexes come first: whoever can see the stream may append, and only they stop two
        // writers from taking one position.
        schema::create_events(db, stream).await?;
        let fixed = rawdoc! {
            "_id": &*stream.name,
            "id": stream.id.0,
            "partitions": document::int(stream.partitions),
            "max_payload": long(stream.max_payload as u64),
            "events": db.names.events(stream),
        };
        let whole = document::joined(fixed, &fields(catalog));
        let insert = rawdoc! { "insert": db.names.streams.as_str(), "documents": [whole] };
        if !db.write(insert).await?.collided() {
            return Ok(StreamRow { stream: stream.clone(), catalog: catalog.blob.clone() });
        }
        // The winner may be an earlier try of this very call, which needs the collection.
        if let Some(taken) = load(db, &stream.name).await? {
            if taken.stream.id != stream.id {
                drop_events(db, stream).await?;
            }
            return Ok(taken);
        }
    }
}

pub(crate) async fn load(db: &Connection, name: &str) -> Result<Option<StreamRow>> {
    let found: Option<Stream> = db.one(&db.names.streams, rawdoc! { "_id": name }).await?;
    Ok(found.map(Into::into))
}

pub(crate) async fn list(db: &Connection) -> Result<Vec<StreamRow>> {
    let found: Vec<Stream> = db.all(find(&db.names.streams, rawdoc! {}, usize::MAX)).await?;
    Ok(found.into_iter().map(Into::into).collect())
}

/// The stream's floors, or `None` if it has been deleted.
pub(crate) async fn floors(db: &Connection, stream: &StreamRef) -> Result<Option<Vec<u64>>> {
    #[derive(Deserialize)]
    struct Floors {
        floors: Vec<u64>,
    }
    let mut find = find(&db.names.streams, this(stream), 1);
    find.append("projection", rawdoc! { "floors": 1 });
    let found: Option<Floors> = db.all(find).await?.pop();
    Ok(found.map(|Floors { mut floors }| {
        floors.resize(stream.partitions as usize, 0);
        floors
    }))
}

pub(crate) async fn swap(
    db: &Connection,
    stream: &StreamRef,
    expected: Tag,
    next: &CatalogRow,
) -> Result<Swap> {
    let mut unchanged = this(stream);
    unchanged.append("tag", expected.0);
    let update = rawdoc! { "q": unchanged, "u": { "$set": fields(next) } };
    if db.update(&db.names.streams, update).await?.n == 1 {
        return Ok(Swap::Applied);
    }
    let current: Option<Stream> = db.one(&db.names.streams, this(stream)).await?;
    let current = StreamRow::from(current.ok_or_else(|| stream.gone())?);
    Ok(Swap::Conflict(Some(current.catalog)))
}

pub(crate) async fn drop_events(db: &Connection, stream: &StreamRef) -> Result<()> {
    db.write_unless(rawdoc! { "drop": db.names.events(stream) }, Some(NAMESPACE_NOT_FOUND)).await?;
    Ok(())
}
