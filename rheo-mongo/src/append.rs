//! Appends a batch: runs a [`Writer`]'s rounds until all of it is in the log.

use rheo_core::{
    Appended, ErrorKind, Result,
    store::{Batch, StreamRef},
};

use crate::{
    connection::Connection, contention::Contention, error, snapshot, staged, transaction,
    writer::Writer,
};

/// Appends `batch`, after any events that wait in the outbox.
pub(crate) async fn append(
    db: &Connection,
    stream: &StreamRef,
    batch: &Batch,
) -> Result<Vec<Appended>> {
    transaction::kill_abandoned(db).await?;
    let mut writer = Writer::new(db, stream, batch, batch.is_atomic()).await;
    let mut contention = Contention::new(db, stream);
    let finished = finish(db, stream, &mut writer, &mut contention).await;
    contention.leave().await;
    match finished {
        Ok(()) => Ok(writer.outcomes.into_iter().flatten().collect()),
        // Whatever stopped it, part of the batch is in the log.
        Err(error) if writer.wrote && error.kind() != ErrorKind::NotFound => {
            Err(error::as_kind(ErrorKind::OutcomeUnknown, error))
        }
        Err(error) => Err(error),
    }
}

async fn finish(
    db: &Connection,
    stream: &StreamRef,
    writer: &mut Writer<'_>,
    contention: &mut Contention<'_>,
) -> Result<()> {
    let mut first = true;
    loop {
        let pending = writer.pending();
        let left: usize = pending.values().map(Vec::len).sum();
        let partitions: Vec<u32> = pending.into_keys().collect();
        let ends = snapshot::ends(db, stream, &partitions).await?;
        // Only what was staged before the append began must come before it.
        if std::mem::take(&mut first) && ends.staged.is_some() {
            staged::promote(db, stream).await?;
            contention.gained();
        } else if contention.gives_way(&ends, &partitions).await? {
            continue;
        } else if writer.round(&ends).await? {
            return Ok(());
        } else if writer.outcomes.iter().filter(|outcome| outcome.is_none()).count() < left {
            contention.gained();
        } else {
            contention.lost(&ends, &partitions).await?;
        }
    }
}
