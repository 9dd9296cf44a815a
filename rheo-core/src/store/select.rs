//! A query, as a store sees it.

use super::{Narrowing, Test};
use crate::{Bookmark, Comparison, Record};

/// One step of a query.
///
/// The store narrows by as many of the tests as it can, and may ignore any. Core tests each row
/// again, so too many rows cost only time; a missing row is a wrong answer. Payloads make that
/// easy to get wrong: a member's name can be escaped or repeated (the last counts), a number can
/// overflow a double, and text can hold `\u0000` or a lone surrogate. When in doubt, return the
/// row. A payload's content must never fail the query.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Select {
    /// What the rows must all pass. Times lie within the years 1 to 9999, partitions within the
    /// stream, and no name in a field's path has a NUL.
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
