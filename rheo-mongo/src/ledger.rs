//! Ledgers: one document for each group and partition.

use mongodb::bson::{Binary, RawDocumentBuf, rawdoc};
use rheo_core::{
    Result,
    store::{GroupId, LedgerRow, StreamRef, Swap, Tag},
};
use serde::Deserialize;

use crate::{
    catalog::blob,
    connection::Connection,
    document::{binary, int, long},
    journal,
};

/// Matches the ledgers of one group, or of all. Documents compare field by field, so the index on
/// `_id` serves this.
pub(crate) fn within(stream: &StreamRef, group: Option<GroupId>) -> RawDocumentBuf {
    let (first, last) = group.map_or((i64::MIN, i64::MAX), |group| (group.0, group.0));
    rawdoc! { "_id": { "$gte": id(stream, first, 0), "$lte": id(stream, last, u32::MAX) } }
}

pub(crate) fn id(stream: &StreamRef, group: i64, partition: u32) -> RawDocumentBuf {
    rawdoc! { "stream": stream.id.0, "group": group, "partition": int(partition) }
}

pub(crate) async fn swap(
    db: &Connection,
    stream: &StreamRef,
    expected: Option<Tag>,
    next: &LedgerRow,
) -> Result<Swap> {
    #[derive(Deserialize)]
    struct Current {
        tag: i64,
        ledger: Binary,
    }

    let (ledgers, id) = (db.names.ledgers.as_str(), id(stream, next.group.0, next.partition));
    let mut ledger = rawdoc! {
        "_id": id.clone(),
        "tag": next.blob.tag.0,
        "epoch": long(next.epoch),
        "cursor": long(next.cursor),
        "frontier": long(next.frontier),
        "unsettled": long(next.unsettled),
        "in_flight": long(next.in_flight),
    };
    ledger.append_ref("ledger", binary(&next.blob.bytes));
    let written = match expected {
        Some(tag) => {
            let update = rawdoc! { "q": { "_id": id.clone(), "tag": tag.0 }, "u": ledger };
            db.update(ledgers, update).await?
        }
        None => db.write(rawdoc! { "insert": ledgers, "documents": [ledger] }).await?,
    };
    if written.n == 1 {
        return Ok(Swap::Applied);
    }
    // A write that changes nothing still waits for a majority to have what it saw.
    let current: Option<Current> = db.one(ledgers, rawdoc! { "_id": id }).await?;
    journal::flush(db).await?;
    Ok(Swap::Conflict(current.map(|current| blob(current.tag, Some(current.ledger)))))
}
