//! Ledgers.

use rheo_core::{
    Result,
    store::{Blob, GroupId, LedgerBlob, LedgerRow, StreamRef, Swap, Tag},
};

use crate::{catalog, database::Database, error, index, reply::Reply, row::Reader, script};

pub(crate) async fn swap(
    db: &Database,
    stream: &StreamRef,
    expected: Option<Tag>,
    next: &LedgerRow,
) -> Result<Swap> {
    let name = index::of_partition(index::LEDGER, next.group, next.partition);
    let expected = expected.map(|tag| tag.0.to_string()).unwrap_or_default();
    let call = db.call(&script::SWAP_LEDGER, stream).arg(name).arg(expected);
    let reply = call.arg(next.blob.tag.0).arg(&next.blob.bytes[..]).run().await?;
    let Some([tag, bytes]) = reply.any_parts()? else { return Ok(Swap::Applied) };
    let tag = tag.text()?;
    if tag.is_empty() {
        return Ok(Swap::Conflict(None));
    }
    let tag = Tag(tag.parse().map_err(|_| error::damaged("a ledger's tag"))?);
    Ok(Swap::Conflict(Some(Blob { tag, bytes: bytes.bytes()?.into() })))
}

/// Reads one of the ledgers that `snapshot.lua` gives.
pub(crate) fn read(reply: Reply) -> Result<LedgerBlob> {
    let [name, tag, bytes] = reply.parts()?;
    let name = name.bytes()?;
    let mut name = Reader(&name);
    name.take(1)?;
    let (group, partition) = (GroupId(name.ordered()?), name.partition()?);
    Ok(LedgerBlob { group, partition, blob: catalog::blob(tag, bytes)? })
}
