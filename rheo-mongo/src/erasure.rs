//! Erases the payloads, headers and failure reasons of a key.

use mongodb::bson::{RawDocumentBuf, rawdoc};
use rheo_core::{Result, store::StreamRef};

use crate::{connection::Connection, dead, document::array, mirror::OPAQUE, staged};

pub(crate) async fn erase(db: &Connection, stream: &StreamRef, key: &str) -> Result<u64> {
    erase_in(db, &db.names.outbox, key, rawdoc! { "stream": stream.id.0 }).await?;
    // Another process may have read those payloads already. Once their ids are in the log it cannot
    // insert them, and whatever it has inserted is there for the next step to find.
    staged::promote(db, stream).await?;
    let erased = erase_in(db, &db.names.events(stream), key, rawdoc! {}).await?;
    erase_in(db, &db.names.dead, key, dead::within(stream, None)).await?;
    let mut with_reason = dead::within(stream, None);
    with_reason.append("key", key);
    with_reason.append("reason", rawdoc! { "$ne": "" });
    update_all(db, &db.names.dead, with_reason, rawdoc! { "$set": { "reason": "" } }).await?;
    Ok(erased)
}

async fn erase_in(
    db: &Connection,
    collection: &str,
    key: &str,
    mut filter: RawDocumentBuf,
) -> Result<u64> {
    filter.append("key", key);
    let has = |field: &str| rawdoc! { field: { "$exists": true } };
    filter.append("$or", array([has("payload"), has("headers")]));
    let unset = rawdoc! { "$unset": { "payload": 1, "headers": 1, "data": 1, OPAQUE: 1 } };
    update_all(db, collection, filter, unset).await
}

/// `change` must leave a document out of `filter`.
async fn update_all(
    db: &Connection,
    collection: &str,
    filter: RawDocumentBuf,
    change: RawDocumentBuf,
) -> Result<u64> {
    let update = rawdoc! { "q": filter, "u": change, "multi": true };
    // An update of many documents can miss those that are moving between shards.
    let mut changed = 0;
    while let count @ 1.. = db.update(collection, update.clone()).await?.n {
        changed += count;
    }
    Ok(changed)
}
