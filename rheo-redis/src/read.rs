//! Reading by position, and snapshots.

use std::{
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use futures::future::join_all;
use rheo_core::{
    Position, Record, Result,
    store::{LastSeen, Ledgers, Mark, Snapshot, StreamRef, Tag, Unchanged},
};

use crate::{
    catalog,
    database::Database,
    index::{self, Span},
    ledger,
    reply::Reply,
    row::{self, LAST_SEQUENCE},
    script::{self, STEP_CHANGES, STEP_READS},
};

/// Runs of events to read, in order, as `scan.lua` takes them.
#[derive(Debug, Default)]
pub(crate) struct Runs(Vec<u8>);

impl Runs {
    /// The events at `positions`, in that order.
    pub(crate) fn of(positions: &[Position]) -> Self {
        let follows = |a: &Position, b: &Position| {
            a.partition() == b.partition() && a.sequence() + 1 == b.sequence()
        };
        let mut runs = Self::default();
        for run in positions.chunk_by(follows) {
            runs.push(run[0], run[run.len() - 1].sequence());
        }
        runs
    }

    fn push(&mut self, first: Position, last: u64) {
        self.0.extend(row::place(first));
        self.0.extend(last.min(LAST_SEQUENCE).to_be_bytes());
    }

    /// The first events, of which there is one if any exists, and whether it stopped short.
    pub(crate) async fn read(
        mut self,
        db: &Database,
        stream: &StreamRef,
        max_bytes: usize,
    ) -> Result<(Vec<Record>, bool)> {
        let mut records = Vec::new();
        while records.is_empty() && !self.0.is_empty() {
            let reply =
                db.call(&script::SCAN, stream).arg(&self.0[..]).arg(max_bytes).run().await?;
            let [slices, left] = reply.parts()?;
            (records, self.0) = (row::records(stream, slices)?, left.bytes()?);
        }
        Ok((records, !self.0.is_empty()))
    }
}

pub(crate) async fn scan(
    db: &Database,
    stream: &StreamRef,
    partition: u32,
    ranges: &[RangeInclusive<u64>],
    max_bytes: usize,
) -> Result<Vec<Record>> {
    let mut runs = Runs::default();
    for range in ranges.iter().filter(|range| range.start() <= range.end()) {
        runs.push(Position::new(partition, *range.start()), *range.end());
    }
    Ok(runs.read(db, stream, max_bytes).await?.0)
}

pub(crate) async fn marks(
    db: &Database,
    stream: &StreamRef,
    mut positions: &[Position],
) -> Result<Vec<Mark>> {
    let mut marks = Vec::new();
    while !positions.is_empty() {
        let mut call = db.call(&script::MARKS, stream);
        for &position in positions.iter().take(STEP_CHANGES) {
            call = call.arg(&row::place(position)[..]);
        }
        let found = call.run().await?.list()?;
        let (read, unread) = positions.split_at(found.len());
        for (&position, mark) in read.iter().zip(found) {
            let Some(mark) = mark.optional() else { continue };
            let [id, time, recorded_at, offset, payload_bytes] = mark.parts()?;
            marks.push(Mark {
                position,
                id: id.text()?,
                time: row::from_ordered(time.eight_bytes()?),
                recorded_at: i64::from_be_bytes(recorded_at.eight_bytes()?),
                offset: offset.integer()?,
                payload_bytes: payload_bytes.integer()?,
            });
        }
        positions = unread;
    }
    Ok(marks)
}

/// It is one script, unless the ledgers are more than a step's worth. The clock and the catalogue are
/// then those of the first step, and the heads those of the last.
pub(crate) async fn snapshot(
    db: &Database,
    stream: &StreamRef,
    ledgers: Ledgers,
    known: &[Tag],
) -> Result<Snapshot> {
    let span = match ledgers {
        Ledgers::None => Span::EMPTY,
        Ledgers::Group(group) => Span::starting(&index::of_group(index::LEDGER, group)),
        Ledgers::All => Span::starting(&[index::LEDGER]),
    };
    let known: Vec<i64> = known.iter().take(STEP_READS).map(|tag| tag.0).collect();
    let (mut whole, mut has_more) = step(db, stream, &span, &known).await?;
    while let Some(last) = whole.ledgers.last().filter(|_| has_more) {
        let rest =
            span.clone().after(&index::of_partition(index::LEDGER, last.group, last.partition));
        let (next, has_still_more) = step(db, stream, &rest, &known).await?;
        whole.ledgers.extend(next.ledgers);
        (whole.heads, has_more) = (next.heads, has_still_more);
    }
    Ok(whole)
}

async fn step(
    db: &Database,
    stream: &StreamRef,
    span: &Span,
    known: &[i64],
) -> Result<(Snapshot, bool)> {
    let reply = db.call(&script::SNAPSHOT, stream).span(span).arg(known).run().await?;
    let [now, tag, catalog, heads, ledgers, has_more] = reply.parts()?;
    let snapshot = Snapshot {
        now: now.integer()?,
        catalog: catalog::blob(tag, catalog)?,
        ledgers: ledgers.list()?.into_iter().map(ledger::read).collect::<Result<_>>()?,
        heads: heads.list()?.into_iter().map(Reply::integer::<u64>).collect::<Result<_>>()?,
        staged: 0,
    };
    Ok((snapshot, has_more.flag()?))
}

/// A script takes the keys of only one slot. So each stream has its own, and they share a round trip.
pub(crate) async fn unchanged(db: &Database, seen: &[LastSeen]) -> Result<Unchanged> {
    let began = Instant::now();
    let looks: Vec<_> = seen.iter().map(|seen| clock_if_unchanged(db, seen)).collect();
    let clocks = join_all(looks).await;
    Ok(on_one_clock(&clocks, began.elapsed()))
}

/// An error counts as a change. The real snapshot that follows will meet it too, and report it.
async fn clock_if_unchanged(db: &Database, seen: &LastSeen) -> Option<i64> {
    let found = snapshot(db, &seen.stream, Ledgers::Group(seen.group), &seen.tags()).await.ok()?;
    seen.matches(&found).then_some(found.now)
}

/// The answer has one clock, but each node of a Cluster has its own, and a lease must be judged by that
/// of its stream. So a reading that differs by more than the call has taken is left to a snapshot.
fn on_one_clock(clocks: &[Option<i64>], elapsed: Duration) -> Unchanged {
    let now = clocks.iter().flatten().copied().min().unwrap_or_default();
    let agrees = |clock: i64| u128::from(clock.abs_diff(now)) <= elapsed.as_micros();
    Unchanged { now, holds: clocks.iter().map(|clock| clock.is_some_and(agrees)).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_stream_is_given_the_clock_of_a_node_that_disagrees_with_its_own() {
        let clocks = [Some(3_600_000_000), Some(1900), None, Some(1000)];
        let Unchanged { now, holds } = on_one_clock(&clocks, Duration::from_millis(1));
        assert_eq!((now, holds), (1000, vec![false, true, false, true]));
    }
}
