//! Deletes streams and groups, in steps that each go within one timeout.

use mongodb::bson::{RawDocument, RawDocumentBuf, rawdoc};
use rheo_core::{
    Result,
    store::{GroupId, StreamId, StreamRef},
};
use serde::Deserialize;

use crate::{
    catalog, command::find, connection::Connection, dead, document::array, ledger, open_batch, page,
};

/// Documents in one step.
const STEP: usize = 5000;

/// Stays in `meta` from before a stream loses its document until nothing else is left of it.
#[derive(Deserialize)]
struct Deletion {
    deleting: i64,
    name: String,
}

pub(crate) async fn stream(db: &Connection, stream: &StreamRef) -> Result<()> {
    let (names, id) = (&db.names, stream.id.0);
    let note = rawdoc! { "_id": id, "deleting": id, "name": &*stream.name };
    db.write(rawdoc! { "insert": names.meta.as_str(), "documents": [note] }).await?;
    db.delete(&names.streams, catalog::this(stream)).await?;

    // Every note: nobody can ask for a stream whose deleter died halfway.
    let notes = find(&names.meta, rawdoc! { "deleting": { "$exists": true } }, usize::MAX);
    for Deletion { deleting, name } in db.all(notes).await? {
        let noted = StreamRef { id: StreamId(deleting), name: name.into(), ..stream.clone() };
        // One that still has its document has not been deleted, whatever was intended.
        if catalog::floors(db, &noted).await?.is_none() {
            purge(db, &noted).await?;
        }
    }
    Ok(())
}

async fn purge(db: &Connection, stream: &StreamRef) -> Result<()> {
    let (names, id) = (&db.names, stream.id.0);
    catalog::drop_events(db, stream).await?;
    group(db, stream, None).await?;
    in_steps(db, &names.outbox, rawdoc! { "stream": id }).await?;
    db.delete(&names.batches, open_batch::chunks_through(stream, i64::MAX)).await?;
    db.delete(&names.signals, rawdoc! { "_id": id }).await?;
    db.delete(&names.meta, rawdoc! { "_id": id }).await?;
    Ok(())
}

/// Removes the ledgers, pages, dead letters and tombstones of one group, or of all.
pub(crate) async fn group(db: &Connection, stream: &StreamRef, id: Option<GroupId>) -> Result<()> {
    in_steps(db, &db.names.ledgers, ledger::within(stream, id)).await?;
    in_steps(db, &db.names.pages, page::within(stream, id)).await?;
    in_steps(db, &db.names.dead, dead::within(stream, id)).await?;
    Ok(())
}

/// Deletes every document that matches `filter`, however many there are, and counts them.
pub(crate) async fn in_steps(
    db: &Connection,
    collection: &str,
    filter: RawDocumentBuf,
) -> Result<u64> {
    let mut removed = 0;
    loop {
        let mut next = find(collection, filter.clone(), STEP);
        next.append("projection", rawdoc! { "_id": 1 });
        let reply = db.read(next).await?;
        let each = |id: &RawDocument| rawdoc! { "q": id.to_raw_document_buf(), "limit": 1 };
        let deletes = reply.documents()?.map(|id| id.map(each)).collect::<Result<Vec<_>>>()?;
        if deletes.is_empty() {
            return Ok(removed);
        }
        removed += db.write(rawdoc! { "delete": collection, "deletes": array(deletes) }).await?.n;
    }
}
