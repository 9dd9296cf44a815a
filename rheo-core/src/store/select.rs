//! A query, as a store sees it.

use jiff::Timestamp;

use super::{Narrowing, StreamRef, Test};
use crate::{Bookmark, Comparison, Position, Record, model::time};

/// One step of a query.
///
/// The store narrows by as many of the tests as it can, and may ignore any. Core tests each row
/// again, so too many rows cost only time; a missing row is a wrong answer. Payloads make that
/// easy to get wrong: a member's name can be escaped or repeated (the last counts), a number can
/// overflow a double, and text can hold `\u0000` or a lone surrogate. When in doubt, return the
/// row. A payload's content must never fail the query.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Select {
    /// What the rows must all pass. Times lie within the years 1 to 9999, partitions within the
    /// stream, no name in a field's path has a NUL, and no test has several keys or types.
    pub tests: Vec<Test>,
    /// Whether rows sort by (partition, sequence), rather than by (time, partition, sequence).
    pub by_position: bool,
    /// Whether that order is reversed.
    pub descending: bool,
    /// Only rows that come strictly after this one, in the order and direction asked for.
    pub after: Option<Bookmark>,
    /// The most rows to return.
    pub limit: usize,
    /// Stop once the payloads reach this many bytes.
    pub max_bytes: usize,
}

/// Payload bytes in one step.
pub(super) const STEP_BYTES: usize = 4 << 20;

impl Select {
    /// The first step of a query, with its tests cut to what every database can take. `None` if
    /// nothing can match.
    pub(crate) fn new(
        stream: &StreamRef,
        tests: &[Test],
        by_position: bool,
        descending: bool,
    ) -> Option<Self> {
        let (first, last) = (*time::STORABLE.start(), time::floor(Timestamp::MAX));
        let end = Position::new(stream.partitions - 1, Position::LAST_SEQUENCE);
        let storable = |at: &Position| {
            Position::new(at.partition(), at.sequence().min(Position::LAST_SEQUENCE)).min(end)
        };
        let mut kept = Vec::with_capacity(tests.len());
        for test in tests {
            kept.extend(match test {
                Test::From(from) if *from > last => return None,
                Test::To(to) if *to <= first => return None,
                Test::Positions(range) if range.is_empty() || *range.start() > end => return None,
                Test::From(time) | Test::To(time) if !(first..=last).contains(time) => None,
                Test::Positions(range) => {
                    Some(Test::Positions(storable(range.start())..=storable(range.end())))
                }
                Test::Field(it) if it.field().path().iter().any(|name| name.contains('\0')) => None,
                Test::Keys(_) | Test::Types(_) => None,
                _ => Some(test.clone()),
            });
        }
        let (after, limit, max_bytes) = (None, 1, STEP_BYTES);
        Some(Self { tests: kept, by_position, descending, after, limit, max_bytes })
    }
}

/// The answer to a [`Select`].
#[derive(Clone, Debug, Default)]
pub struct Rows {
    /// The rows, in order.
    pub records: Vec<Record>,
    /// Whether a limit may have cut them short. If so, there is at least one.
    pub more: bool,
}

/// What a database can safely test in place of `comparison`.
pub fn narrowing(comparison: &Comparison) -> Narrowing {
    comparison.narrowing()
}
