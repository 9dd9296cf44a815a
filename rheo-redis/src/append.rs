//! Numbering and storing a batch. It is one script, so it is all or nothing and holds no lock.
//!
//! What a script spends on each value is most of an append's cost, so events travel and are stored in
//! blocks of a few neighbours.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use rheo_core::{
    Appended, Error, ErrorKind, Result,
    store::{Batch, Entry, Head, KeyState, StreamId, StreamRef},
};

use crate::{database::Database, error, reply::Reply, row, script};

/// A block ends once it has this many events or bytes. To read one event, a script walks its block.
pub(crate) const BLOCK_EVENTS: u64 = 32;
const BLOCK_BYTES: usize = 4096;

/// The newest event that each stream had after this store's last append to it.
///
/// The next append checks that it is still there. So a process that only appends also learns of a
/// failover or a crash that has lost its events, and goes on being told until it restarts.
#[derive(Debug, Default)]
pub(crate) struct Newest(Mutex<HashMap<StreamId, Vec<u8>>>);

/// A batch as `append.lua` takes it.
#[derive(Debug, Default)]
pub(crate) struct Encoded {
    /// The entries' indexes, partition by partition. The script numbers them in this order, from 1.
    order: Vec<usize>,
    conditions: Vec<u8>,
    labels: Vec<u8>,
    blocks: Vec<Vec<u8>>,
}

impl Newest {
    pub(crate) fn forget(&self, stream: &StreamRef) {
        self.streams().remove(&stream.id);
    }

    fn streams(&self) -> MutexGuard<'_, HashMap<StreamId, Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) async fn append(
    db: &Database,
    newest: &Newest,
    stream: &StreamRef,
    batch: &Batch,
) -> Result<Vec<Result<Appended>>> {
    let Encoded { order, conditions, labels, blocks } = match batch.take_encoding::<Encoded>() {
        Some(encoded) => encoded,
        None => encode(batch)?,
    };
    let known = newest.streams().get(&stream.id).cloned().unwrap_or_default();
    let call = db.call(&script::APPEND, stream).arg(known).arg(conditions).arg(labels);
    let reply = call.args(blocks).run().await?;

    let mut found = Found::read(stream, &order, reply).map_err(error::partway)?;
    newest.streams().insert(stream.id, found.newest);
    let stored = |entry: usize| found.stored.get(&entry).copied();
    let plan = batch.plan(found.now, &mut found.heads, stored, &found.keys)?;
    if plan.inserts.len() != found.inserted {
        let (planned, inserted) = (plan.inserts.len(), found.inserted);
        let message = format!("Redis stored {inserted} events where Rheo expected {planned}");
        return Err(Error::new(ErrorKind::OutcomeUnknown, message));
    }
    Ok(plan.outcomes)
}

pub(crate) fn encode(batch: &Batch) -> Result<Encoded> {
    let entries = batch.entries();
    let mut encoded = Encoded { order: (0..entries.len()).collect(), ..Encoded::default() };
    // The sort is stable, so each partition's entries stay in order, and each call's together.
    encoded.order.sort_by_key(|&index| entries[index].partition);

    let (mut previous, mut count) = (None, 0);
    for entry in encoded.order.iter().map(|&index| &entries[index]) {
        let bytes = encoded.blocks.last().map_or(0, Vec::len) + entry.event.payload().len();
        let has_room = count < BLOCK_EVENTS && bytes < BLOCK_BYTES;
        if !(has_room && previous.is_some_and(|previous| follows(previous, entry))) {
            let (sequence, at) = entry.pin.map_or((0, 0), |pin| (pin.sequence, pin.recorded_at));
            encoded.labels.extend(row::partition(entry.partition));
            encoded.labels.extend(sequence.to_be_bytes());
            encoded.labels.extend(at.to_be_bytes());
            encoded.blocks.push(Vec::with_capacity(BLOCK_BYTES));
            count = 0;
        }
        let last = encoded.blocks.len() - 1;
        row::put_event(&mut encoded.blocks[last], &entry.event)?;
        (previous, count) = (Some(entry), count + 1);
    }

    for condition in batch.conditions() {
        let start = (condition.partition, condition.entries.start);
        let before = encoded.order.partition_point(|&it| (entries[it].partition, it) < start);
        let expected = match condition.last {
            None => 0,
            Some(0) => -1,
            Some(sequence) => sequence.cast_signed(),
        };
        row::put_text(&mut encoded.conditions, &condition.key)?;
        for number in [before + 1, before + condition.entries.len()] {
            encoded.conditions.extend((number as u32).to_be_bytes());
        }
        encoded.conditions.extend(i64::to_be_bytes(expected));
    }
    Ok(encoded)
}

/// Whether two entries can be neighbours in a block, which has one time of recording.
fn follows(previous: &Entry, next: &Entry) -> bool {
    previous.partition == next.partition
        && previous.pin.map(|pin| (pin.sequence + 1, pin.recorded_at))
            == next.pin.map(|pin| (pin.sequence, pin.recorded_at))
}

/// What the script found before it wrote, in the terms of [`Batch::plan`], and what it then did.
struct Found {
    now: i64,
    heads: Vec<Head>,
    stored: HashMap<usize, u64>,
    keys: Vec<KeyState>,
    inserted: usize,
    newest: Vec<u8>,
}

impl Found {
    fn read(stream: &StreamRef, order: &[usize], reply: Reply) -> Result<Self> {
        let [now, heads, duplicates, keys, inserted, newest] = reply.parts()?;
        let mut found = Self {
            now: now.integer()?,
            heads: vec![Head::default(); stream.partitions as usize],
            stored: HashMap::new(),
            keys: Vec::new(),
            inserted: inserted.integer()?,
            newest: newest.bytes()?,
        };
        let entry = |number: usize| number.checked_sub(1).map(|index| order[index]);
        for head in heads.list()? {
            let [partition, sequence, recorded_at, offset] = head.parts()?;
            found.heads[partition.integer::<usize>()?] = Head {
                sequence: sequence.integer()?,
                recorded_at: i64::from_be_bytes(recorded_at.eight_bytes()?),
                offset: offset.integer()?,
            };
        }
        for duplicate in duplicates.list()? {
            let [number, sequence] = duplicate.parts()?;
            found.stored.extend(entry(number.integer()?).zip(Some(sequence.integer::<u64>()?)));
        }
        for key in keys.list()? {
            let [last, taken] = key.parts()?;
            let last = Some(last.integer::<u64>()?).filter(|&last| last > 0);
            found.keys.push(KeyState { last, taken: entry(taken.integer()?) });
        }
        Ok(found)
    }
}
