//! A stream's two sorted sets. All scores are 0, so members sort by their bytes: a score could not
//! hold every microsecond. Each member starts with a letter that says what it is.

use rheo_core::{
    Position, Result,
    store::{GroupId, StreamRef},
};

use crate::{
    database::Database,
    error,
    reply::Reply,
    row::{self, Reader},
    script::{self, STEP_READS},
};

// In the index of events.
pub(crate) const BLOCK: u8 = b'b';
pub(crate) const CAUSATION: u8 = b'c';
pub(crate) const CORRELATION: u8 = b'r';
pub(crate) const TIME: u8 = b't';
/// In both: events by their key, and dead letters by theirs.
pub(crate) const KEY: u8 = b'k';
// In the index of state.
pub(crate) const DEAD: u8 = b'd';
pub(crate) const FIELD: u8 = b'f';
pub(crate) const LEDGER: u8 = b'l';
pub(crate) const PAGE: u8 = b'p';
pub(crate) const TOMBSTONE: u8 = b'x';

/// Sorts after whatever can follow the start of a member. No number in one has so many such bytes.
const PAST_ALL: [u8; 12] = [0xff; 12];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Set {
    Events,
    State,
}

/// The members from `from` up to `to`, but not `to` itself.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    from: Vec<u8>,
    to: Vec<u8>,
}

/// What ends each of an event's members.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) time: i64,
    pub(crate) position: Position,
    pub(crate) type_hash: [u8; 2],
}

impl Set {
    /// What the scripts call it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Events => "index",
            Self::State => "state",
        }
    }
}

impl Span {
    pub(crate) const EMPTY: Self = Self { from: Vec::new(), to: Vec::new() };

    /// The members that start with `start`.
    pub(crate) fn starting(start: &[u8]) -> Self {
        Self::between(start, start)
    }

    /// The members from those that start with `first` through those that start with `last`.
    pub(crate) fn between(first: &[u8], last: &[u8]) -> Self {
        Self { from: first.to_vec(), to: [last, &PAST_ALL].concat() }
    }

    /// Leaves out the members up to those that start with `start`, and those too.
    pub(crate) fn after(mut self, start: &[u8]) -> Self {
        self.from = self.from.max([start, &PAST_ALL].concat());
        self
    }

    /// Leaves out `member` and those before it, or after it for a walk that is `descending`.
    pub(crate) fn past(mut self, member: &[u8], descending: bool) -> Self {
        match descending {
            true => self.to = self.to.min(member.to_vec()),
            false => self.from = self.from.max([member, &[0]].concat()),
        }
        self
    }

    /// As `ZRANGE` takes them.
    pub(crate) fn bounds(&self) -> [Vec<u8>; 2] {
        [[&b"["[..], &self.from].concat(), [&b"("[..], &self.to].concat()]
    }
}

impl Entry {
    pub(crate) fn of(member: &[u8]) -> Result<Self> {
        let entry = member.last_chunk::<20>().ok_or_else(|| error::damaged("an index"))?;
        let mut entry = Reader(entry);
        Ok(Self { time: entry.ordered()?, position: entry.place()?, type_hash: entry.array()? })
    }
}

/// The start of the members for one key, correlation or causation.
pub(crate) fn of_label(letter: u8, label: &str) -> Vec<u8> {
    [&[letter][..], label.as_bytes(), &[0]].concat()
}

/// The start of the names of one group's ledgers, pages, dead letters or tombstones.
pub(crate) fn of_group(letter: u8, group: GroupId) -> Vec<u8> {
    [&[letter][..], &row::ordered(group.0)].concat()
}

/// The same within one partition.
pub(crate) fn of_partition(letter: u8, group: GroupId, partition: u32) -> Vec<u8> {
    [&of_group(letter, group)[..], &row::partition(partition)].concat()
}

/// The first `limit` members of `span`, which is at most [`STEP_READS`].
pub(crate) async fn first(
    db: &Database,
    stream: &StreamRef,
    set: Set,
    span: &Span,
    limit: usize,
    descending: bool,
) -> Result<Vec<Vec<u8>>> {
    let call = db.call(&script::RANGE, stream).arg(set.name()).span(span).arg(limit);
    let members = call.arg(if descending { "down" } else { "up" }).run().await?;
    members.list()?.into_iter().map(Reply::bytes).collect()
}

/// All the names of state that start with `start`, each without that start.
pub(crate) async fn names(db: &Database, stream: &StreamRef, start: &[u8]) -> Result<Vec<Vec<u8>>> {
    let (mut names, mut span) = (Vec::new(), Span::starting(start));
    loop {
        let step = first(db, stream, Set::State, &span, STEP_READS, false).await?;
        names.extend(step.iter().map(|name| name[start.len()..].to_vec()));
        match step.last() {
            Some(last) if step.len() == STEP_READS => span = span.past(last, false),
            _ => return Ok(names),
        }
    }
}
