//! Appends a batch: runs a [`Writer`]'s rounds until all of it is in the log.

use futures::future::join;
use rheo_core::{
    Appended, ErrorKind, Result,
    store::{Batch, StreamRef},
};

use crate::{
    connection::Connection, contention::Contention, error, fence, key_lock::KeyLock, open_batch,
    snapshot, staged, transaction, writer::Writer,
};

/// The fewest events that are worth a connection of their own: they take several times as long as
/// the commands around their insert.
const EVENTS_PER_CONNECTION: usize = 512;

/// The most connections that one stream's appends take, of the driver's usual ten.
const CONNECTIONS: usize = 4;

/// An insert keeps one of the server's cores busy, and no more.
pub(crate) fn concurrency(events: usize) -> usize {
    (events / EVENTS_PER_CONNECTION).clamp(1, CONNECTIONS)
}

/// Appends `batch`, after any events that wait in the outbox.
pub(crate) async fn append(
    db: &Connection,
    stream: &StreamRef,
    batch: &Batch,
) -> Result<Vec<Result<Appended>>> {
    transaction::kill_abandoned(db).await?;
    let mut writer = Writer::new(db, stream, batch).await;
    let (mut contention, mut lock) = (Contention::new(db, stream), None);
    let finished = finish(&mut writer, &mut contention, &mut lock).await;
    contention.leave().await;
    if let Some(lock) = lock {
        lock.release(db).await;
    }
    match finished {
        Ok(()) => Ok(writer.outcomes.into_iter().flatten().collect()),
        // Whatever stopped it, part of the batch is in the log, or somebody else may yet store it.
        Err(error) if writer.wrote() && error.kind() != ErrorKind::NotFound => {
            Err(error::as_kind(ErrorKind::OutcomeUnknown, error))
        }
        Err(error) => Err(error),
    }
}

async fn finish(
    writer: &mut Writer<'_>,
    contention: &mut Contention<'_>,
    lock: &mut Option<KeyLock>,
) -> Result<()> {
    let Writer { db, stream, batch, .. } = *writer;
    // An import goes on from a prefix by itself.
    let mut opens =
        batch.is_atomic() && matches!(batch.entries(), [first, _, ..] if first.pin.is_none());
    contention.wants_batch_number(opens);
    let (is_conditional, mut first) = (!batch.conditions().is_empty(), true);
    loop {
        // An open batch can be tied to the head of only one partition.
        if opens && is_conditional {
            writer.keep_to_one_partition();
        }
        let (left, partitions) = (writer.left(), Vec::from_iter(writer.pending().into_keys()));
        let ends = snapshot::ends(db, stream, &partitions).await?;
        if is_conditional && db.is_replicated() && ends.key_locks.is_some() && lock.is_none() {
            (*lock, first) = (Some(KeyLock::take(db, stream, batch).await?), true);
            // Even one event then goes in a batch, which can be fenced.
            opens = true;
            contention.wants_batch_number(opens);
            contention.gained();
        // Only what was staged before the append began, or got its key, must come before it.
        } else if std::mem::take(&mut first) && ends.staged.is_some() {
            staged::promote(db, stream).await?;
            contention.gained();
        } else if ends.batches.block(&partitions) || opens && ends.batches.open.is_some() {
            open_batch::wait(db, stream, &ends, &partitions, contention).await?;
        } else if !contention.gives_way(&ends, &partitions).await? {
            let (round, is_fenced) =
                join(writer.plan(&ends), can_be_fenced(db, stream, batch, lock)).await;
            let round = round?;
            // A refusal writes nothing, and so needs no fence.
            if writer.left() > 0 {
                if !is_fenced? {
                    continue;
                }
                let fewest = if lock.is_some() { 1 } else { 2 };
                match opens && round.slots.len() >= fewest {
                    true => open_batch::store(writer, &ends, round, contention).await?,
                    false => writer.store(&ends, round).await?,
                }
            }
            if writer.outcomes.iter().all(Option::is_some) {
                return Ok(());
            } else if writer.left() < left {
                contention.gained();
            } else {
                contention.lost(&ends, &partitions).await?;
            }
        }
    }
}

/// Whether any transaction that locks one of the keys has yet to do so, and so will [`fence`] a round at the
/// ends that have just been read. If not, the append must take the lock.
async fn can_be_fenced(
    db: &Connection,
    stream: &StreamRef,
    batch: &Batch,
    lock: &mut Option<KeyLock>,
) -> Result<bool> {
    match lock {
        Some(lock) => lock.confirm(db).await.map(|()| true),
        None if batch.conditions().is_empty() || !db.is_replicated() => Ok(true),
        None => Ok(!fence::is_announced(db, stream).await?),
    }
}
