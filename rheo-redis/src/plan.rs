//! What a query's tests say about where its events are.
//!
//! There are two ways to find them: walk what is already in the order wanted, or take all of a
//! narrower span of the index and sort that. `query.rs` does the first for as long as it is cheaper.

use std::ops::RangeInclusive;

use rheo_core::{
    Position, Record, Result,
    store::{Select, Test},
};

use crate::{
    append::BLOCK_EVENTS,
    index::{self, Entry, Span},
    row::{self, Reader},
};

/// What events sort by: their time, or 0 in a query by position, and then their position.
pub(crate) type Rank = (i64, Position);

/// The labels that have an index, those likely to match the fewest events first.
const INDEXED: [u8; 3] = [index::CAUSATION, index::CORRELATION, index::KEY];

/// A query, and how far it has got.
#[derive(Debug)]
pub(crate) struct Plan<'a> {
    pub(crate) select: &'a Select,
    /// Only events that come later than this count.
    pub(crate) after: Option<Rank>,
    times: RangeInclusive<i64>,
    positions: RangeInclusive<Position>,
    type_hash: Option<[u8; 2]>,
    /// The start of the members of each label that is asked for, in the order of [`INDEXED`].
    labels: Vec<Vec<u8>>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(select: &'a Select) -> Self {
        let (mut from, mut through) = (i64::MIN, i64::MAX);
        let (mut first, mut last) = (Position::new(0, 0), Position::new(u32::MAX, u64::MAX));
        let (mut type_hash, mut labels) = (None, Vec::new());
        for test in &select.tests {
            match test {
                Test::From(time) => from = from.max(*time),
                Test::To(time) => through = through.min(time.saturating_sub(1)),
                Test::Positions(range) => {
                    (first, last) = (first.max(*range.start()), last.min(*range.end()));
                }
                Test::Type(name) => type_hash = Some(row::type_hash(name)),
                Test::Key(key) => labels.push(index::of_label(index::KEY, key)),
                Test::Correlation(id) => labels.push(index::of_label(index::CORRELATION, id)),
                Test::Causation(id) => labels.push(index::of_label(index::CAUSATION, id)),
                _ => {}
            }
        }
        labels.sort_by_key(|start| INDEXED.iter().position(|&letter| letter == start[0]));
        let (times, positions) = (from..=through, first..=last);
        let mut plan = Self { select, after: None, times, positions, type_hash, labels };
        plan.after = select.after.map(|it| plan.rank(it.time().as_microsecond(), it.position()));
        plan
    }

    pub(crate) fn rank(&self, time: i64, position: Position) -> Rank {
        (if self.select.by_position { 0 } else { time }, position)
    }

    /// The id that every match has, if there is one.
    pub(crate) fn id(&self) -> Option<&'a str> {
        self.select.tests.iter().find_map(|test| match test {
            Test::Id(id) => Some(id.as_str()),
            _ => None,
        })
    }

    /// Every position that a match can have, if they are no more than `most`.
    pub(crate) fn few_positions(&self, most: usize) -> Option<Vec<Position>> {
        let (first, last) = (*self.positions.start(), *self.positions.end());
        let at = |sequence| Position::new(first.partition(), sequence);
        let are_few = first.partition() == last.partition()
            && last.sequence().saturating_sub(first.sequence()) < most as u64;
        are_few.then(|| (first.sequence()..=last.sequence()).map(at).collect())
    }

    /// What is left of the span that has the events in the order wanted.
    pub(crate) fn walk(&self) -> Span {
        if self.select.by_position {
            return self.blocks();
        }
        let start = self.labels.first().map_or(&[index::TIME][..], Vec::as_slice);
        let span = self.in_time(start);
        let Some((time, position)) = self.after else { return span };
        let reached = [start, &row::ordered(time), &row::place(position)].concat();
        if self.select.descending { span.past(&reached, true) } else { span.after(&reached) }
    }

    /// The other spans, each of which has every match.
    pub(crate) fn others(&self) -> Vec<Span> {
        let walked = usize::from(!self.select.by_position);
        let mut spans: Vec<_> =
            self.labels.iter().skip(walked).map(|it| self.in_time(it)).collect();
        for test in &self.select.tests {
            if let Test::KeyLike(pattern) = test
                && !pattern.prefix().is_empty()
            {
                spans.push(Span::starting(
                    &[&[index::KEY][..], pattern.prefix().as_bytes()].concat(),
                ));
            }
        }
        let is_narrowed = self.type_hash.is_some() || self.times != (i64::MIN..=i64::MAX);
        if self.select.by_position && is_narrowed {
            spans.push(self.in_time(&[index::TIME]));
        }
        spans
    }

    /// Adds the events of a member of [`walk`](Self::walk) that may match, in order.
    pub(crate) fn take_walked(&self, member: &[u8], ranks: &mut Vec<Rank>) -> Result<()> {
        if !self.select.by_position {
            return self.take_entry(member, ranks);
        }
        let mut block = Reader(member);
        block.take(1)?;
        let (last, first) = (block.place()?, u64::from_be_bytes(block.array()?));
        let all = (first..=last.sequence()).map(|it| (0, Position::new(last.partition(), it)));
        let admitted = all.filter(|&rank| self.admits(rank));
        match self.select.descending {
            true => ranks.extend(admitted.rev()),
            false => ranks.extend(admitted),
        }
        Ok(())
    }

    /// Adds the event whose entry ends `member`, if it may match.
    pub(crate) fn take_entry(&self, member: &[u8], ranks: &mut Vec<Rank>) -> Result<()> {
        let Entry { time, position, type_hash } = Entry::of(member)?;
        let rank = self.rank(time, position);
        let fits = self.times.contains(&time) && self.type_hash.is_none_or(|it| it == type_hash);
        ranks.extend((fits && self.admits(rank)).then_some(rank));
        Ok(())
    }

    /// Whether `rank` is among the positions, and still to come.
    pub(crate) fn admits(&self, rank: Rank) -> bool {
        let is_later = |after| if self.select.descending { rank < after } else { rank > after };
        self.positions.contains(&rank.1) && self.after.is_none_or(is_later)
    }

    /// Whether `record` passes the tests that an index could have answered. Core makes the others.
    pub(crate) fn may_match(&self, record: &Record) -> bool {
        let passes = |test: &Test| match test {
            Test::Key(key) => record.key() == Some(key.as_str()),
            Test::KeyLike(pattern) => {
                record.key().unwrap_or_default().starts_with(pattern.prefix())
            }
            Test::Type(name) => record.event_type() == name,
            Test::Correlation(id) => record.correlation() == Some(id.as_str()),
            Test::Causation(id) => record.causation() == Some(id.as_str()),
            _ => true,
        };
        self.times.contains(&record.time().as_microsecond()) && self.select.tests.iter().all(passes)
    }

    /// The members that begin with `start` and go on with a time that may match.
    fn in_time(&self, start: &[u8]) -> Span {
        let at = |time: &i64| [start, &row::ordered(*time)].concat();
        Span::between(&at(self.times.start()), &at(self.times.end()))
    }

    /// The blocks that may have the positions that are left.
    fn blocks(&self) -> Span {
        let (mut first, mut last) = (*self.positions.start(), *self.positions.end());
        match self.after {
            Some((_, reached)) if self.select.descending => last = last.min(reached),
            Some((_, reached)) => first = first.max(reached),
            None => {}
        }
        // A block is named for its last event, which can lie this far beyond the last one wanted.
        let last = Position::new(last.partition(), last.sequence().saturating_add(BLOCK_EVENTS));
        let at = |position| [&[index::BLOCK][..], &row::place(position)].concat();
        Span::between(&at(first), &at(last))
    }
}
