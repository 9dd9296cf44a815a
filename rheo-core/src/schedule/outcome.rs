//! Deciding, once, what becomes of waiting rows.

use std::{collections::BTreeMap, sync::Arc};

use super::row;
use crate::{
    ErrorKind, Event, Log, Position, Record, Result,
    ledger::Sequences,
    ledger_io::Fetch,
    link::Link,
    store::{Ledgers, StreamRef},
};

/// What one read of outcomes returns.
const READ_BYTES: usize = 4 << 20;

/// Rows that are cancelled in one commit.
const CANCELLATIONS: usize = 1000;

/// What a waiting row turned out to have.
#[derive(Debug)]
pub(super) enum Outcome {
    /// The outcome that was proposed.
    Own,
    /// One that was there already. After a lost reply, that can be the one proposed.
    Other(Record),
    /// The row has been trimmed, so it was settled long ago, and its real outcome may be gone.
    Trimmed,
}

/// Proposes an outcome for each of `rows`, and says which each has.
pub(super) async fn decide(
    log: &Log,
    schedule: &StreamRef,
    rows: &[Record],
    propose: impl Fn(&Record) -> Event,
) -> Result<Vec<Outcome>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let writer = log.writers.of(&log.link, schedule.clone());
    let answers = writer.append_each(rows.iter().map(propose).collect()).await?;
    let earlier = answers.iter().filter(|answer| answer.is_duplicate());
    let unread: Sequences = earlier.map(|answer| answer.position().sequence()).collect();

    let schedule = schedule.clone();
    let read = |link: Arc<Link>| async move { read_retained(&link, &schedule, unread).await };
    let (floor, mut earlier) = log.link.run(read).await?;
    let outcomes = rows.iter().zip(answers).map(|(row, answer)| {
        // An outcome comes after its row, so it is retained if the row is.
        match earlier.remove(&answer.position().sequence()) {
            _ if row.sequence() <= floor => Outcome::Trimmed,
            Some(other) => Outcome::Other(other),
            None => Outcome::Own,
        }
    });
    Ok(outcomes.collect())
}

/// The floor of `schedule`, and the rows of `unread` that are above it.
async fn read_retained(
    link: &Link,
    schedule: &StreamRef,
    mut unread: Sequences,
) -> Result<(u64, BTreeMap<u64, Record>)> {
    let mut floor = link.view_of(schedule, Ledgers::None).await?.catalog.floor(0);
    let mut rows = BTreeMap::new();
    loop {
        unread.take(&Sequences::range(0..=floor));
        let Some(first) = unread.first() else { return Ok((floor, rows)) };
        let fetch = Fetch::new(0, unread.clone());
        match link.retry(|| fetch.run(&*link.store, schedule, READ_BYTES)).await {
            Ok(read) => {
                unread.take(&read.iter().map(Record::sequence).collect());
                rows.extend(read.into_iter().map(|row| (row.sequence(), row)));
            }
            // A trim since the floor was read explains a missing row.
            Err(error) if error.kind() == ErrorKind::Diverged => {
                floor = link.view_of(schedule, Ledgers::None).await?.catalog.floor(0);
                if floor < first {
                    return Err(error);
                }
            }
            Err(error) => return Err(error),
        }
    }
}

/// Cancels each row of `key` that has no outcome yet. Only waiting rows have a key.
pub(super) async fn cancel_key(log: &Log, schedule: &StreamRef, key: &str) -> Result<()> {
    let mut done = Position::new(0, 0);
    // A row that is carried forward meanwhile has a copy, which a later round finds.
    loop {
        let rows = log.query(&schedule.name).key(key).by_position().after(done);
        let rows = rows.limit(CANCELLATIONS).await?;
        let Some(last) = rows.last() else { return Ok(()) };
        done = last.position();
        decide(log, schedule, &rows, row::cancelled).await?;
    }
}
