//! Deleting. Whatever can be large goes in steps, so that other clients get their turns in between.

use std::ops::RangeInclusive;

use rheo_core::{
    Position, Result,
    store::{GroupId, StreamRef},
};

use crate::{
    database::Database,
    error,
    index::{self, Span},
    script,
};

pub(crate) async fn delete_events(
    db: &Database,
    stream: &StreamRef,
    through: Position,
    limit: usize,
) -> Result<u64> {
    let mut deleted = 0;
    while deleted < limit {
        let call = db.call(&script::DELETE_EVENTS, stream).arg(through.partition());
        let reply = call.arg(through.sequence()).arg(limit - deleted).run().await;
        let [count] = reply.map_err(error::in_step(deleted))?.parts()?;
        match count.integer::<usize>()? {
            0 => break,
            count => deleted += count,
        }
    }
    Ok(deleted as u64)
}

pub(crate) async fn delete_group(db: &Database, stream: &StreamRef, group: GroupId) -> Result<()> {
    let letters = [index::LEDGER, index::PAGE, index::DEAD, index::TOMBSTONE];
    delete_state(db, stream, &letters.map(|it| Span::starting(&index::of_group(it, group)))).await
}

pub(crate) async fn delete_tombstones(
    db: &Database,
    stream: &StreamRef,
    group: GroupId,
    partition: u32,
    sequences: RangeInclusive<u64>,
) -> Result<()> {
    let start = index::of_partition(index::TOMBSTONE, group, partition);
    let [first, last] = [*sequences.start(), *sequences.end()]
        .map(|sequence| [&start[..], &sequence.to_be_bytes()].concat());
    delete_state(db, stream, &[Span::between(&first, &last)]).await
}

async fn delete_state(db: &Database, stream: &StreamRef, spans: &[Span]) -> Result<()> {
    let mut step = 0;
    for span in spans {
        loop {
            let reply = db.call(&script::DELETE_STATE, stream).span(span).run().await;
            let [has_more] = reply.map_err(error::in_step(step))?.parts()?;
            step += 1;
            if !has_more.flag()? {
                break;
            }
        }
    }
    Ok(())
}
