//! A filter's stored form, which is part of a catalogue's. These types are frozen.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    field::{Comparison, Field, Operator},
    filter::{Filter, Test},
    wildcard::Wildcard,
};
use crate::Position;

/// This reads version 1 too, which lacks only the last two variants of a test. In both, a record
/// must pass every test, even two on the key.
#[derive(Serialize, Deserialize)]
pub(crate) struct FilterV2(Vec<TestV2>);

#[derive(Serialize, Deserialize)]
enum TestV2 {
    Key(String),
    KeyLike(String),
    Type(String),
    TypeLike(String),
    Id(String),
    Correlation(String),
    Causation(String),
    Producer(String),
    Schema(String),
    From(i64),
    To(i64),
    Positions((u32, u64), (u32, u64)),
    Field(Vec<String>, Option<(OperatorV1, String)>),
    Keys(BTreeSet<String>),
    Types(BTreeSet<String>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum OperatorV1 {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl From<&Filter> for FilterV2 {
    fn from(filter: &Filter) -> Self {
        let pair = |at: &Position| (at.partition(), at.sequence());
        let tests = filter.tests().iter().cloned().map(|test| match test {
            Test::Key(text) => TestV2::Key(text),
            Test::Type(text) => TestV2::Type(text),
            Test::Id(text) => TestV2::Id(text),
            Test::Correlation(text) => TestV2::Correlation(text),
            Test::Causation(text) => TestV2::Causation(text),
            Test::Producer(text) => TestV2::Producer(text),
            Test::Schema(text) => TestV2::Schema(text),
            Test::KeyLike(pattern) => TestV2::KeyLike(pattern.0),
            Test::TypeLike(pattern) => TestV2::TypeLike(pattern.0),
            Test::From(time) => TestV2::From(time),
            Test::To(time) => TestV2::To(time),
            Test::Positions(range) => TestV2::Positions(pair(range.start()), pair(range.end())),
            Test::Field(Comparison { field, against }) => {
                TestV2::Field(field.0, against.map(|(operator, json)| (operator.into(), json)))
            }
            Test::Keys(keys) => TestV2::Keys(keys),
            Test::Types(types) => TestV2::Types(types),
        });
        Self(tests.collect())
    }
}

impl From<FilterV2> for Filter {
    fn from(stored: FilterV2) -> Self {
        let at = |(partition, sequence)| Position::new(partition, sequence);
        let tests = stored.0.into_iter().map(|test| match test {
            TestV2::Key(text) => Test::Key(text),
            TestV2::Type(text) => Test::Type(text),
            TestV2::Id(text) => Test::Id(text),
            TestV2::Correlation(text) => Test::Correlation(text),
            TestV2::Causation(text) => Test::Causation(text),
            TestV2::Producer(text) => Test::Producer(text),
            TestV2::Schema(text) => Test::Schema(text),
            TestV2::KeyLike(pattern) => Test::KeyLike(Wildcard(pattern)),
            TestV2::TypeLike(pattern) => Test::TypeLike(Wildcard(pattern)),
            TestV2::From(time) => Test::From(time),
            TestV2::To(time) => Test::To(time),
            TestV2::Positions(first, last) => Test::Positions(at(first)..=at(last)),
            TestV2::Field(path, against) => Test::Field(Comparison {
                field: Field(path),
                against: against.map(|(operator, json)| (operator.into(), json)),
            }),
            TestV2::Keys(keys) => Test::Keys(keys),
            TestV2::Types(types) => Test::Types(types),
        });
        Self::all_of(tests.collect())
    }
}

impl From<Operator> for OperatorV1 {
    fn from(operator: Operator) -> Self {
        match operator {
            Operator::Equal => Self::Equal,
            Operator::NotEqual => Self::NotEqual,
            Operator::Less => Self::Less,
            Operator::AtMost => Self::AtMost,
            Operator::Greater => Self::Greater,
            Operator::AtLeast => Self::AtLeast,
        }
    }
}

impl From<OperatorV1> for Operator {
    fn from(stored: OperatorV1) -> Self {
        match stored {
            OperatorV1::Equal => Self::Equal,
            OperatorV1::NotEqual => Self::NotEqual,
            OperatorV1::Less => Self::Less,
            OperatorV1::AtMost => Self::AtMost,
            OperatorV1::Greater => Self::Greater,
            OperatorV1::AtLeast => Self::AtLeast,
        }
    }
}
