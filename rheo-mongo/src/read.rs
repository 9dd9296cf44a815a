//! Reads events by position.

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{Mutex, MutexGuard, PoisonError},
};

use mongodb::bson::{RawDocumentBuf, rawdoc};
use rheo_core::{
    Position, Record, Result,
    store::{Mark, StreamId, StreamRef},
};
use serde::Deserialize;

use crate::{
    command::find,
    connection::Connection,
    document::{self, array, int, long},
    reply::Reply,
    retention::{at, events_only},
    schema::BY_POSITION,
};

/// A range of up to this many sequences is listed one by one, to share a command with others.
const SHORT_RANGE: u64 = 512;
/// Positions that one command lists, or short ranges: either way it stays under 16 MiB.
const LISTED: usize = 1000;

/// Counts payload bytes against a limit.
pub(crate) struct Budget {
    max_bytes: usize,
    bytes: usize,
}

impl Budget {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, bytes: 0 }
    }

    pub(crate) fn spend(&mut self, record: &Record) {
        self.bytes += record.payload().len();
    }

    /// Never before the first record.
    pub(crate) fn is_spent(&self) -> bool {
        self.bytes >= self.max_bytes.max(1)
    }
}

/// The mean size of the payloads last read from each stream.
///
/// A `find` takes a count but no size, and fills 16 MiB if it can. This turns a budget into a
/// count, so that large events are not fetched only to be thrown away.
#[derive(Debug, Default)]
pub(crate) struct Sizes(Mutex<HashMap<StreamId, usize>>);

impl Sizes {
    /// How many records should be enough to spend `budget`, with some to spare.
    pub(crate) fn count(&self, stream: &StreamRef, budget: &Budget) -> usize {
        let left = budget.max_bytes.saturating_sub(budget.bytes);
        let count = self.lock().get(&stream.id).and_then(|&mean| left.checked_div(mean));
        count.map_or(usize::MAX, |count| count.saturating_add(count / 4 + 1))
    }

    /// Adds the records of `page` to `records`, until `budget` is spent. Returns whether it was.
    pub(crate) fn take(
        &self,
        stream: &StreamRef,
        reply: &Reply,
        budget: &mut Budget,
        records: &mut Vec<Record>,
    ) -> Result<bool> {
        let mut documents = reply.documents()?.peekable();
        while let Some(document) = documents.next_if(|_| !budget.is_spent()) {
            let record = document::record(stream, document?)?;
            budget.spend(&record);
            records.push(record);
        }
        if let Some(mean) = budget.bytes.checked_div(records.len()) {
            self.lock().insert(stream.id, mean);
        }
        Ok(documents.peek().is_some())
    }

    pub(crate) fn forget(&self, stream: &StreamRef) {
        self.lock().remove(&stream.id);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<StreamId, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) async fn scan(
    db: &Connection,
    sizes: &Sizes,
    stream: &StreamRef,
    partition: u32,
    mut ranges: &[RangeInclusive<u64>],
    max_bytes: usize,
) -> Result<Vec<Record>> {
    let (mut records, mut budget) = (Vec::new(), Budget::new(max_bytes));
    while let Some(sequences) = next_sequences(&mut ranges) {
        let filter = events_only(rawdoc! { "partition": int(partition), "sequence": sequences });
        let (limit, before) = (sizes.count(stream, &budget), records.len());
        let mut find = find(&db.names.events(stream), filter, limit);
        find.append("sort", rawdoc! { "sequence": 1 });
        find.append("projection", document::record_fields());
        find.append("hint", BY_POSITION);
        let reply = db.read(find).await?;
        sizes.take(stream, &reply, &mut budget, &mut records)?;
        if reply.cut || budget.is_spent() || records.len() - before == limit {
            break;
        }
    }
    Ok(records)
}

/// Takes one long range or several short ones off the front of `ranges`, as a test on a sequence.
/// An `$or` of ranges would be planned branch by branch, which takes longer than reading them.
fn next_sequences(ranges: &mut &[RangeInclusive<u64>]) -> Option<RawDocumentBuf> {
    let is_short =
        |range: &&RangeInclusive<u64>| range.end().saturating_sub(*range.start()) < SHORT_RANGE;
    let short = ranges.iter().take(LISTED).take_while(is_short).count();
    Some(match ranges.split_off(..short.max(1))? {
        [range] => rawdoc! { "$gte": long(*range.start()), "$lte": long(*range.end()) },
        several => rawdoc! { "$in": array(several.iter().cloned().flatten().map(long)) },
    })
}

pub(crate) async fn marks(
    db: &Connection,
    stream: &StreamRef,
    positions: &[Position],
) -> Result<Vec<Mark>> {
    #[derive(Deserialize)]
    struct Found {
        partition: u32,
        sequence: u64,
        id: String,
        time: i64,
        recorded_at: i64,
        offset: u64,
        size: Option<u64>,
    }

    let mut marks = Vec::with_capacity(positions.len());
    for positions in positions.chunks(LISTED) {
        let mut find = find(&db.names.events(stream), events_only(at(positions)), positions.len());
        let fields = rawdoc! {
            "partition": 1, "sequence": 1, "id": 1, "time": 1, "recorded_at": 1, "offset": 1,
            "size": { "$binarySize": "$payload" },
        };
        find.append("projection", fields);
        find.append("hint", BY_POSITION);
        marks.extend(db.all(find).await?.into_iter().map(|found: Found| Mark {
            position: Position::new(found.partition, found.sequence),
            id: found.id,
            time: found.time,
            recorded_at: found.recorded_at,
            offset: found.offset,
            payload_bytes: found.size.unwrap_or(0),
        }));
    }
    Ok(marks)
}
