//! Ledgers.

use rheo_core::{
    Result,
    store::{GroupId, LedgerRow, StreamRef, Swap, Tag},
};

use crate::{
    call::Call,
    connection::Database,
    retention::STEP_ROWS,
    row::{bigint, smallint},
};

pub(crate) async fn swap(
    db: &Database,
    stream: &StreamRef,
    expected: Option<Tag>,
    next: &LedgerRow,
) -> Result<Swap> {
    let call = Call::write("CALL rheo._swap_ledger($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)")
        .bind(stream.id.0)
        .bind(next.group.0)
        .bind(smallint(next.partition))
        .bind(expected.map(|tag| tag.0))
        .bind(bigint(next.epoch))
        .bind(bigint(next.cursor))
        .bind(bigint(next.frontier))
        .bind(bigint(next.unsettled))
        .bind(bigint(next.in_flight))
        .bind(next.blob.tag.0)
        .bind(&*next.blob.bytes);
    match db.one(call, |row| Ok((row.blob()?, row.next()?))).await? {
        (_, true) => Ok(Swap::Applied),
        // Nothing was there and nothing was made, so there is no such partition any more.
        (None, false) if expected.is_none() => Err(stream.gone()),
        (current, false) => Ok(Swap::Conflict(current)),
    }
}

pub(crate) async fn delete_group(db: &Database, stream: &StreamRef, group: GroupId) -> Result<()> {
    let step = || {
        let call = Call::write("CALL rheo._delete_group($1, $2, $3)");
        call.bind(stream.id.0).bind(group.0).bind(STEP_ROWS)
    };
    while !db.one(step(), |row| row.next::<bool>()).await? {}
    Ok(())
}
