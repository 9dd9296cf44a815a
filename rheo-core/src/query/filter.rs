//! Which records are wanted.

use std::{collections::BTreeSet, fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use super::{Comparison, Wildcard};
use crate::{
    Error, Position, Record, Result,
    model::{limits, time},
};

/// Tests in one filter, each of several keys or types counting as one. A database takes only so many
/// parameters, and a catalogue holds them all.
const MAX_TESTS: usize = 64;

/// A set of tests that a record must all pass. Queries, tails, groups and dead letters share it.
///
/// Several calls of [`key`](Self::key) make one test, which any of those keys passes. The same goes
/// for [`event_type`](Self::event_type).
///
/// ```
/// # use rheo_core::{Field, Filter};
/// let large_euro_trades =
///     Filter::new().type_like("trade.>").key("EUR").field(Field::new("amount").ge(1_000_000));
/// let ended = Filter::new().event_type("paid").event_type("cancelled");
/// ```
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Filter {
    tests: Vec<Test>,
    /// How many of the first tests came from other filters. No later key or type widens those.
    #[serde(skip)]
    matched: usize,
}

/// One test of a [`Filter`]. Times are microseconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Test {
    /// The key is this.
    Key(String),
    /// The key fits this pattern.
    KeyLike(Wildcard),
    /// The type is this.
    Type(String),
    /// The type fits this pattern.
    TypeLike(Wildcard),
    /// The id is this.
    Id(String),
    /// The correlation is this.
    Correlation(String),
    /// The causation is this.
    Causation(String),
    /// The producer is this.
    Producer(String),
    /// The schema is this.
    Schema(String),
    /// The event's time is this or later.
    From(i64),
    /// The event's time is earlier than this.
    To(i64),
    /// The position is in this range, by partition and then by sequence.
    Positions(RangeInclusive<Position>),
    /// A payload field passes this comparison.
    Field(Comparison),
    /// The key is one of these. A store is never given this test.
    Keys(BTreeSet<String>),
    /// The type is one of these. A store is never given this test.
    Types(BTreeSet<String>),
}

/// The builder methods of [`Filter`], for it and for each type that holds one at `self.$path`.
macro_rules! filter_methods {
    ($($path:ident).*) => {
        /// Only events with exactly this key. Call it again to take any of several keys.
        pub fn key(self, key: impl Into<String>) -> Self {
            self.test($crate::query::Test::Key(key.into()))
        }

        /// Only events whose key fits `pattern`, in which `*` stands for one part between dots and
        /// a final `>` for one or more.
        pub fn key_like(self, pattern: impl Into<String>) -> Self {
            self.test($crate::query::Test::KeyLike($crate::query::Wildcard::new(pattern.into())))
        }

        /// Only events of exactly this type. Call it again to take any of several types.
        pub fn event_type(self, event_type: impl Into<String>) -> Self {
            self.test($crate::query::Test::Type(event_type.into()))
        }

        /// Only events whose type fits `pattern`, as in [`key_like`](Self::key_like).
        pub fn type_like(self, pattern: impl Into<String>) -> Self {
            self.test($crate::query::Test::TypeLike($crate::query::Wildcard::new(pattern.into())))
        }

        /// Only events with this id.
        pub fn id(self, id: impl Into<String>) -> Self {
            self.test($crate::query::Test::Id(id.into()))
        }

        /// Only events with this correlation.
        pub fn correlation(self, correlation: impl Into<String>) -> Self {
            self.test($crate::query::Test::Correlation(correlation.into()))
        }

        /// Only events caused by the event with this id.
        pub fn causation(self, causation: impl Into<String>) -> Self {
            self.test($crate::query::Test::Causation(causation.into()))
        }

        /// Only events from this producer.
        pub fn producer(self, producer: impl Into<String>) -> Self {
            self.test($crate::query::Test::Producer(producer.into()))
        }

        /// Only events with this schema.
        pub fn schema(self, schema: impl Into<String>) -> Self {
            self.test($crate::query::Test::Schema(schema.into()))
        }

        /// Only events whose own time is `time` or later. Both are kept to the microsecond.
        pub fn from(self, time: $crate::Timestamp) -> Self {
            self.test($crate::query::Test::From($crate::model::time::floor(time)))
        }

        /// Only events whose own time is earlier than `time`. Both are kept to the microsecond.
        pub fn to(self, time: $crate::Timestamp) -> Self {
            self.test($crate::query::Test::To($crate::model::time::floor(time)))
        }

        /// Only events in this partition.
        pub fn partition(self, partition: u32) -> Self {
            let at = |sequence| $crate::Position::new(partition, sequence);
            self.positions(at(0)..=at(u64::MAX))
        }

        /// Only events in this range of positions, which sort by partition and then by sequence.
        pub fn positions(self, range: std::ops::RangeInclusive<$crate::Position>) -> Self {
            self.test($crate::query::Test::Positions(range))
        }

        /// Only events whose JSON payload passes `comparison`.
        pub fn field(self, comparison: $crate::Comparison) -> Self {
            self.test($crate::query::Test::Field(comparison))
        }

        /// Only events that also pass `filter`. Its keys and types are tests of their own, which no
        /// other [`key`](Self::key) or [`event_type`](Self::event_type) widens.
        pub fn matching(mut self, filter: $crate::Filter) -> Self {
            self$(.$path)*.intersect(filter);
            self
        }

        pub(crate) fn test(mut self, test: $crate::query::Test) -> Self {
            self$(.$path)*.push(test);
            self
        }
    };
}
pub(crate) use filter_methods;

impl Filter {
    /// A filter that lets everything through.
    pub fn new() -> Self {
        Self::default()
    }

    filter_methods!();

    /// Whether `record` passes every test.
    pub fn matches(&self, record: &Record) -> bool {
        self.tests.iter().all(|test| test.matches(record))
    }

    /// Whether it lets everything through.
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    /// A filter that wants every one of `tests` passed, even two of one sort.
    pub(crate) fn all_of(tests: Vec<Test>) -> Self {
        Self { tests, matched: 0 }
    }

    pub(crate) fn push(&mut self, test: Test) {
        if !self.tests[self.matched..].iter_mut().any(|own| own.widen(&test)) {
            self.tests.push(test);
        }
    }

    pub(crate) fn intersect(&mut self, other: Self) {
        let end = self.matched;
        self.matched += other.tests.len();
        self.tests.splice(end..end, other.tests);
    }

    pub(crate) fn tests(&self) -> &[Test] {
        &self.tests
    }

    /// Whether both have the same tests, in any order.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        let within = |a: &Self, b: &Self| a.tests.iter().all(|test| b.tests.contains(test));
        within(self, other) && within(other, self)
    }

    pub(crate) fn check(&self) -> Result<()> {
        // Only a filter that was deserialised can have one.
        if self.tests.iter().any(|test| test.alternatives().is_empty()) {
            return Err(Error::invalid("the filter has an empty list of keys or types"));
        }
        let count: usize = self.tests.iter().map(|test| test.alternatives().len()).sum();
        if count > MAX_TESTS {
            let message = format!("the filter has {count} tests; the limit is {MAX_TESTS}");
            return Err(Error::invalid(message));
        }
        self.tests.iter().flat_map(Test::alternatives).try_for_each(|test| test.check())
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.tests == other.tests
    }
}

impl Test {
    pub(crate) fn matches(&self, record: &Record) -> bool {
        match self {
            Self::Key(key) => record.key() == Some(key),
            Self::KeyLike(pattern) => record.key().is_some_and(|key| pattern.matches(key)),
            Self::Type(event_type) => record.event_type() == event_type,
            Self::TypeLike(pattern) => pattern.matches(record.event_type()),
            Self::Id(id) => record.id() == id,
            Self::Correlation(text) => record.correlation() == Some(text),
            Self::Causation(text) => record.causation() == Some(text),
            Self::Producer(text) => record.producer() == Some(text),
            Self::Schema(text) => record.schema() == Some(text),
            Self::From(time) => record.time().as_microsecond() >= *time,
            Self::To(time) => record.time().as_microsecond() < *time,
            Self::Positions(range) => range.contains(&record.position()),
            Self::Field(comparison) => comparison.matches(record),
            Self::Keys(keys) => record.key().is_some_and(|key| keys.contains(key)),
            Self::Types(types) => types.contains(record.event_type()),
        }
    }

    /// The plain tests of which a record must pass one.
    pub(crate) fn alternatives(&self) -> Vec<Self> {
        match self {
            Self::Keys(keys) => keys.iter().cloned().map(Self::Key).collect(),
            Self::Types(types) => types.iter().cloned().map(Self::Type).collect(),
            _ => vec![self.clone()],
        }
    }

    /// Takes `other` as one more alternative, if both are on the key or both on the type.
    fn widen(&mut self, other: &Self) -> bool {
        let both = |first: &String, second: &String| [first.clone(), second.clone()].into();
        match (&mut *self, other) {
            (Self::Key(own), Self::Key(new)) | (Self::Type(own), Self::Type(new)) if own == new => {
            }
            (Self::Key(own), Self::Key(new)) => *self = Self::Keys(both(own, new)),
            (Self::Type(own), Self::Type(new)) => *self = Self::Types(both(own, new)),
            (Self::Keys(own), Self::Key(new)) | (Self::Types(own), Self::Type(new)) => {
                own.insert(new.clone());
            }
            _ => return false,
        }
        true
    }

    /// The test's name and the text that it looks for, if it is a test of that sort.
    fn text(&self) -> Option<(&'static str, &str)> {
        Some(match self {
            Self::Key(text) => ("key", text),
            Self::KeyLike(pattern) => ("key like", &pattern.0),
            Self::Type(text) => ("type", text),
            Self::TypeLike(pattern) => ("type like", &pattern.0),
            Self::Id(text) => ("id", text),
            Self::Correlation(text) => ("correlation", text),
            Self::Causation(text) => ("causation", text),
            Self::Producer(text) => ("producer", text),
            Self::Schema(text) => ("schema", text),
            _ => return None,
        })
    }

    fn check(&self) -> Result<()> {
        if let Some((name, text)) = self.text() {
            limits::check_text(&format!("the filter's {name}"), text, limits::KEY_BYTES)?;
        }
        match self {
            Self::KeyLike(pattern) | Self::TypeLike(pattern) => pattern.check(),
            Self::Field(comparison) => comparison.check(),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.tests.iter().map(|test| match (test, test.text()) {
            (Test::From(from), _) => format!("from {}", time::timestamp(*from)),
            (Test::To(to), _) => format!("to {}", time::timestamp(*to)),
            (Test::Positions(range), _) => format!("positions {range:?}"),
            (Test::Field(comparison), _) => comparison.to_string(),
            (Test::Keys(keys), _) => format!("key in {keys:?}"),
            (Test::Types(types), _) => format!("type in {types:?}"),
            (_, text) => text.map(|(name, text)| format!("{name} {text:?}")).unwrap_or_default(),
        });
        match self.is_empty() {
            true => f.write_str("everything"),
            false => f.write_str(&words.collect::<Vec<_>>().join(" and ")),
        }
    }
}
