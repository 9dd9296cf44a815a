//! Makes a batch all or nothing, with no transaction.
//!
//! One write to the stream's document *opens* the batch: it takes the next number, and stages the
//! events, there or in chunks that were written before. That is the commit. The events are then
//! inserted like any others, each marked with the number, and a second write *closes* the batch. A
//! stream has one open batch at a time.
//!
//! Meanwhile readers take a marked head to stand before the batch, and writers keep out of its
//! partitions. If it stays open for too long, whoever comes next inserts the rest and closes it. Ids
//! make that safe beside an owner that wakes up.
//!
//! A batch with conditions is opened for one partition at a time, without the calls that are refused,
//! and is tied to the head at which the conditions held. If a writer that had not seen it takes the next
//! position first, it is closed with nothing stored, and its owner decides again.

use std::collections::BTreeMap;

use mongodb::bson::{self, RawDocumentBuf, rawdoc};
use rheo_core::{
    ErrorKind, Result,
    store::{Batch, StreamRef},
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    catalog,
    command::{chunks, find},
    connection::Connection,
    contention::Contention,
    document::{self, array, int, long},
    error,
    snapshot::{self, Ends},
    writer::{Round, Writer},
};

/// The most bytes of events that are staged in the stream's own document, which saves two writes.
const INLINE_BYTES: usize = 256 << 10;

/// How long an owner is left to finish, in microseconds: some round trips, and then a third of the
/// usual rate of inserts. Help that comes early only wastes work.
const GRACE: i64 = 250_000;
const GRACE_PER_KIB: i64 = 100;
const GRACE_PER_EVENT: i64 = 150;

/// How long chunks may wait for their batch to be opened before a trim takes their writer for dead.
const ABANDONED_AFTER: i64 = 600_000_000;

/// A stream's batches, as one read of its [`Ends`] showed them.
#[derive(Debug)]
pub(crate) struct Batches {
    /// The number of the last one that was opened.
    pub(crate) last: i64,
    pub(crate) open: Option<OpenBatch>,
    /// The partitions whose last event came in a batch. They were read after the rest.
    pub(crate) heads: BTreeMap<u32, Member>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct OpenBatch {
    number: i64,
    /// The time in which it is its owner's to finish, by the database's clock.
    since: i64,
    until: i64,
    partitions: Vec<u32>,
    /// For a conditional batch, the head that it must follow at once.
    after: Option<u64>,
    /// How many chunks hold its events, and what tells them from those of rivals for the number.
    chunks: i64,
    nonce: i64,
}

/// The mark on each event of a batch.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct Member {
    pub(crate) number: i64,
    /// The sequence of the batch's first event in this partition.
    pub(crate) first: u64,
}

impl Batches {
    /// The number of the last one that was closed, or skipped.
    pub(crate) fn closed(&self) -> i64 {
        self.last - i64::from(self.open.is_some())
    }

    /// The mark on a partition's head, if that batch had not been closed.
    pub(crate) fn unfinished(&self, partition: u32) -> Option<Member> {
        self.heads.get(&partition).copied().filter(|member| member.number > self.closed())
    }

    /// Whether a write to `partitions` must wait.
    pub(crate) fn block(&self, partitions: &[u32]) -> bool {
        let is_taken = |at: &u32| self.open.as_ref().is_some_and(|it| it.partitions.contains(at));
        partitions.iter().any(|at| is_taken(at) || self.unfinished(*at).is_some())
    }

    /// Whether there is work for [`finish`] that should not be left to an owner.
    pub(crate) fn is_overdue(&self, now: i64) -> bool {
        match &self.open {
            Some(open) => !(open.since..open.until).contains(&now),
            None => self.heads.values().any(|member| member.number > self.last),
        }
    }
}

/// Stores the writer's `round`, which was planned at `ends`, and the rest of its pending entries:
/// all of them or none.
pub(crate) async fn store(
    writer: &mut Writer<'_>,
    ends: &Ends,
    round: Round,
    contention: &mut Contention<'_>,
) -> Result<()> {
    let (db, stream) = (writer.db, writer.stream);
    let Some(batch) = open(writer, ends).await? else { return Ok(()) };
    writer.join(batch.number);
    let left = writer.left();
    writer.store(ends, round).await?;
    if writer.left() > 0 {
        if writer.left() < left {
            contention.gained();
        }
        fill(writer, &batch, contention).await?;
    }
    writer.leave();
    close(db, stream, &batch).await
}

/// `None` if another batch has been opened since `ends`.
async fn open(writer: &Writer<'_>, ends: &Ends) -> Result<Option<OpenBatch>> {
    let (&Writer { db, stream, batch, .. }, pending) = (writer, writer.pending());
    let (began, number, nonce) = (Instant::now(), ends.batches.last + 1, fastrand::i64(0..));
    let event = |&index: &usize| document::event(&batch.entries()[index].event);
    let events: Vec<_> = pending.values().flatten().map(event).collect();
    let bytes: usize = events.iter().map(|event| event.as_bytes().len()).sum();
    let grace =
        GRACE + GRACE_PER_KIB * (bytes >> 10) as i64 + GRACE_PER_EVENT * events.len() as i64;
    let (inline, apart) = if bytes <= INLINE_BYTES { (events, vec![]) } else { (vec![], events) };
    let mut written = 0;
    for events in chunks(apart.into_iter()) {
        let id = chunk_id(stream, number, nonce, written);
        let chunk = rawdoc! { "_id": id, "staged_at": ends.now, "events": events };
        db.write(rawdoc! { "insert": db.names.batches.as_str(), "documents": [chunk] }).await?;
        written += 1;
    }

    let partitions = Vec::from_iter(pending.into_keys());
    let is_conditional = !batch.conditions().is_empty();
    let after = is_conditional.then(|| ends.heads[partitions[0] as usize].sequence);
    let open = OpenBatch {
        number,
        since: ends.now,
        until: ends.now + began.elapsed().as_micros() as i64 + grace,
        partitions,
        after,
        chunks: written,
        nonce,
    };
    let terms = bson::to_raw_document_buf(&open).map_err(error::damaged)?;
    let set = rawdoc! { "batches": number, "open_batch": terms, "open_events": array(inline) };
    if take_number(db, stream, number, set).await? {
        return Ok(Some(open));
    } else if written > 0 {
        db.delete(&db.names.batches, open.own_chunks(stream)).await?;
    }
    Ok(None)
}

/// Sets `fields` in the stream's document, unless a batch is open or `number` has been used.
async fn take_number(
    db: &Connection,
    stream: &StreamRef,
    number: i64,
    fields: RawDocumentBuf,
) -> Result<bool> {
    let mut free = catalog::this(stream);
    free.append("batches", rawdoc! { "$not": { "$gte": number } });
    free.append("open_batch", rawdoc! { "$exists": false });
    Ok(db.update(&db.names.streams, rawdoc! { "q": free, "u": { "$set": fields } }).await?.n == 1)
}

/// Uses up the number after `seen`, unless a batch is in the way, and says whether it did. Either way,
/// no writer can now open a batch that it planned before `seen` was read.
pub(crate) async fn skip_number(
    db: &Connection,
    stream: &StreamRef,
    seen: &Batches,
) -> Result<bool> {
    let next = seen.last + 1;
    take_number(db, stream, next, rawdoc! { "batches": next }).await
}

/// Runs rounds until the batch is stored, or has lost its place, or somebody else has closed it.
async fn fill(
    writer: &mut Writer<'_>,
    batch: &OpenBatch,
    contention: &mut Contention<'_>,
) -> Result<()> {
    loop {
        let ends = snapshot::ends(writer.db, writer.stream, &batch.partitions).await?;
        let (left, open) = (writer.left(), ends.batches.open.as_ref());
        if batch.is_overtaken(writer, &ends).await?
            || open.is_none_or(|open| open.number != batch.number)
            || writer.round(&ends).await?
        {
            return Ok(());
        } else if writer.left() < left {
            contention.gained();
        } else {
            contention.lost(&ends, &batch.partitions).await?;
        }
    }
}

async fn close(db: &Connection, stream: &StreamRef, batch: &OpenBatch) -> Result<()> {
    let unset = rawdoc! { "$unset": { "open_batch": 1, "open_events": 1 } };
    db.update(&db.names.streams, rawdoc! { "q": batch.holder(stream), "u": unset }).await?;
    if batch.chunks > 0 {
        // With those of any writer that died before it could open its own.
        db.delete(&db.names.batches, chunks_through(stream, batch.number)).await?;
    }
    Ok(())
}

/// Waits a little for the batch that is in a writer's way, or finishes it if it is overdue.
pub(crate) async fn wait(
    db: &Connection,
    stream: &StreamRef,
    ends: &Ends,
    partitions: &[u32],
    contention: &mut Contention<'_>,
) -> Result<()> {
    if !ends.batches.is_overdue(ends.now) {
        return contention.lost(ends, partitions).await;
    }
    finish(db, stream, &ends.batches).await?;
    contention.gained();
    Ok(())
}

/// Finishes somebody else's batch, if one is open.
pub(crate) async fn finish(db: &Connection, stream: &StreamRef, batches: &Batches) -> Result<()> {
    let finished = match (&batches.open, batches.heads.values().map(|it| it.number).max()) {
        (Some(batch), _) => take_over(db, stream, batch).await,
        // Nearly always that batch was opened during the read, and this changes nothing. But a dump
        // of a live database can have events that are newer than the stream's document.
        (None, Some(number)) if number > batches.last => {
            take_number(db, stream, number, rawdoc! { "batches": number }).await.map(drop)
        }
        _ => Ok(()),
    };
    finished.map_err(|error| match error.kind() {
        // The doubt is about that batch. What the caller came for has not begun.
        ErrorKind::OutcomeUnknown => error::as_kind(ErrorKind::Unavailable, error),
        _ => error,
    })
}

async fn take_over(db: &Connection, stream: &StreamRef, open: &OpenBatch) -> Result<()> {
    #[derive(Deserialize)]
    struct Staged {
        events: Vec<RawDocumentBuf>,
    }

    let (mut read, field) = match open.chunks {
        0 => (find(&db.names.streams, open.holder(stream), 1), "$open_events"),
        _ => (find(&db.names.batches, open.own_chunks(stream), usize::MAX), "$events"),
    };
    read.append("sort", rawdoc! { "_id": 1 });
    read.append("projection", rawdoc! { "events": field });
    let staged: Vec<Staged> = db.all(read).await?;
    // Otherwise it has just been closed, or a dump of a live database has lost its chunks.
    if staged.len() as i64 == open.chunks.max(1) {
        let events = staged.into_iter().flat_map(|staged| staged.events);
        let events = events.map(|event| Ok(document::record(stream, &event)?.event().clone()));
        let batch = Batch::new(stream, events.collect::<Result<Vec<_>>>()?)?;
        let mut writer = Writer::new(db, stream, &batch).await.checking_ids();
        writer.join(open.number);
        let mut contention = Contention::new(db, stream);
        let filled = fill(&mut writer, open, &mut contention).await;
        contention.leave().await;
        filled?;
    }
    close(db, stream, open).await
}

/// Leaves no copy of an event that was staged before the call. A batch that is open enters the log,
/// and one that is yet to be opened must be staged again.
pub(crate) async fn clear(db: &Connection, stream: &StreamRef) -> Result<()> {
    let batches =
        async || Ok::<_, rheo_core::Error>(snapshot::ends(db, stream, &[]).await?.batches);
    let before = batches().await?;
    finish(db, stream, &before).await?;
    if !skip_number(db, stream, &before).await? {
        finish(db, stream, &batches().await?).await?;
    }
    db.delete(&db.names.batches, chunks_through(stream, before.last + 1)).await.map(drop)
}

/// Deletes the chunks of writers that died before they opened their batch, or just after closing it.
pub(crate) async fn delete_abandoned(db: &Connection, stream: &StreamRef) -> Result<()> {
    #[derive(Deserialize)]
    struct Chunk {
        staged_at: i64,
    }

    let mut read = find(&db.names.batches, chunks_through(stream, i64::MAX), usize::MAX);
    read.append("projection", rawdoc! { "staged_at": 1 });
    let found: Vec<Chunk> = db.all(read).await?;
    let Some(newest) = found.iter().map(|chunk| chunk.staged_at).max() else { return Ok(()) };
    let Ends { now, batches, .. } = snapshot::ends(db, stream, &[]).await?;
    // The stream may never have another batch. A writer that was only slow stages its events again.
    let is_skipped = now - newest > ABANDONED_AFTER && skip_number(db, stream, &batches).await?;
    let closed = if is_skipped { batches.last + 1 } else { batches.closed() };
    db.delete(&db.names.batches, chunks_through(stream, closed)).await.map(drop)
}

impl OpenBatch {
    /// Matches the stream's document while this batch is open.
    fn holder(&self, stream: &StreamRef) -> RawDocumentBuf {
        let mut holder = catalog::this(stream);
        holder.append("open_batch.number", self.number);
        holder
    }

    fn own_chunks(&self, stream: &StreamRef) -> RawDocumentBuf {
        let id = |chunk| chunk_id(stream, self.number, self.nonce, chunk);
        rawdoc! { "_id": { "$gte": id(0), "$lt": id(self.chunks) } }
    }

    /// Whether another event has the position that a conditional batch needs. That never changes
    /// back, so the owner and every helper come to the same answer.
    async fn is_overtaken(&self, writer: &mut Writer<'_>, ends: &Ends) -> Result<bool> {
        #[derive(Deserialize)]
        struct First {
            batch: Option<Member>,
        }

        let (Some(after), &[partition]) = (self.after, &self.partitions[..]) else {
            return Ok(false);
        };
        if ends.floors[partition as usize] > after {
            // No trim passes an open batch. Whether it was stored before it was closed is not known.
            return Ok(true);
        } else if ends.heads[partition as usize].sequence == after {
            return Ok(false);
        }
        let place = rawdoc! { "partition": int(partition), "sequence": long(after + 1) };
        let first: Option<First> =
            writer.db.one(&writer.db.names.events(writer.stream), place).await?;
        let is_own = |first: &First| first.batch.is_some_and(|it| it.number == self.number);
        if !first.as_ref().is_none_or(is_own) {
            writer.lost_its_place();
        }
        Ok(!first.as_ref().is_some_and(is_own))
    }
}

/// Documents compare field by field, so the index on `_id` serves ranges of these.
fn chunk_id(stream: &StreamRef, number: i64, nonce: i64, chunk: i64) -> RawDocumentBuf {
    rawdoc! { "stream": stream.id.0, "number": number, "nonce": nonce, "chunk": chunk }
}

/// Matches the chunks of every batch up to `number`.
pub(crate) fn chunks_through(stream: &StreamRef, number: i64) -> RawDocumentBuf {
    let (first, last) = (chunk_id(stream, 0, 0, 0), chunk_id(stream, number, i64::MAX, i64::MAX));
    rawdoc! { "_id": { "$gte": first, "$lte": last } }
}
