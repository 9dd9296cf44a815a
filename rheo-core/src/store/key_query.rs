//! Finds a key's next events by position, where the key's index is in order of time.

use std::{mem, ops::RangeInclusive};

use super::{Rows, Select, Test};
use crate::{Position, Record};

/// The fewest rows in the first round. Reading so few costs less than a round trip.
const FIRST_ROUND: u64 = 64;

/// How many times larger each round is than the one before.
const GROWTH: u64 = 4;

/// Plans a query for one key within a range of one partition, in ascending order of position.
/// Consumers find parked events with such queries.
///
/// A store can answer by sorting all the key's events, which is cheap if they are few, or by walking
/// the range, which is cheap if they lie close together. It cannot know which beforehand, so it tries
/// both in rounds that grow, and pays a small multiple of the cheaper. An index on key and position
/// would need no search, but every append would pay for it.
///
/// While the key has more than [`rows`](Self::rows) events, the store walks the
/// [`stretch`](Self::stretch) and hands what it found to [`advance`](Self::advance). Once it has no
/// more than that, the store sorts them to answer the original query.
#[derive(Debug)]
pub struct KeyQuery<'a> {
    select: &'a Select,
    key: &'a str,
    /// What has not been walked yet.
    left: RangeInclusive<Position>,
    rows: u64,
    found: Vec<Record>,
}

impl<'a> KeyQuery<'a> {
    /// The search for `select`, if it is such a query.
    pub fn of(select: &'a Select) -> Option<Self> {
        let ([Test::Key(key), Test::Positions(range)] | [Test::Positions(range), Test::Key(key)]) =
            &select.tests[..]
        else {
            return None;
        };
        let first =
            select.after.map_or(*range.start(), |after| after.position().max(*range.start()));
        let fits = select.by_position
            && !select.descending
            && first.partition() == range.end().partition();
        let rows = FIRST_ROUND.max((select.limit as u64).saturating_mul(2));
        fits.then(|| Self { select, key, left: first..=*range.end(), rows, found: Vec::new() })
    }

    /// The key.
    pub fn key(&self) -> &'a str {
        self.key
    }

    /// The most rows that this round should read in either way.
    pub fn rows(&self) -> u64 {
        self.rows.min(Position::LAST_SEQUENCE)
    }

    /// The query for this round's part of the range, to be answered in order of position.
    pub fn stretch(&self) -> Select {
        let bytes: usize = self.found.iter().map(|record| record.payload().len()).sum();
        Select {
            tests: vec![
                Test::Key(self.key.to_owned()),
                Test::Positions(*self.left.start()..=self.end()),
            ],
            limit: self.select.limit - self.found.len(),
            max_bytes: self.select.max_bytes.saturating_sub(bytes),
            ..self.select.clone()
        }
    }

    /// Takes the answer to the [`stretch`](Self::stretch). Gives the query's, if it is now known.
    pub fn advance(&mut self, Rows { records, more }: Rows) -> Option<Rows> {
        self.found.extend(records);
        let (end, next) = (self.end(), self.stretch());
        let is_full = !self.found.is_empty() && (next.limit == 0 || next.max_bytes == 0);
        if more || is_full || end >= *self.left.end() {
            return Some(Rows { records: mem::take(&mut self.found), more: more || is_full });
        }
        self.left = Position::new(end.partition(), end.sequence() + 1)..=*self.left.end();
        self.rows = self.rows.saturating_mul(GROWTH);
        None
    }

    fn end(&self) -> Position {
        let first = self.left.start();
        let last = first.sequence().saturating_add(self.rows - 1);
        Position::new(first.partition(), last).min(*self.left.end())
    }
}
