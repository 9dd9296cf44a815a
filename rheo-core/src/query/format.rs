//! A filter's stored form, which is part of a catalogue's. These types are frozen.

use serde::{Deserialize, Serialize};

use super::{
    field::{Comparison, Field, Operator},
    filter::{Filter, Test},
    wildcard::Wildcard,
};
use crate::Position;

#[derive(Serialize, Deserialize)]
pub(crate) struct FilterV1(Vec<TestV1>);

#[derive(Serialize, Deserialize)]
enum TestV1 {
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

impl From<&Filter> for FilterV1 {
    fn from(filter: &Filter) -> Self {
        let pair = |at: &Position| (at.partition(), at.sequence());
        let tests = filter.tests.iter().cloned().map(|test| match test {
            Test::Key(text) => TestV1::Key(text),
            Test::Type(text) => TestV1::Type(text),
            Test::Id(text) => TestV1::Id(text),
            Test::Correlation(text) => TestV1::Correlation(text),
            Test::Causation(text) => TestV1::Causation(text),
            Test::Producer(text) => TestV1::Producer(text),
            Test::Schema(text) => TestV1::Schema(text),
            Test::KeyLike(pattern) => TestV1::KeyLike(pattern.0),
            Test::TypeLike(pattern) => TestV1::TypeLike(pattern.0),
            Test::From(time) => TestV1::From(time),
            Test::To(time) => TestV1::To(time),
            Test::Positions(range) => TestV1::Positions(pair(range.start()), pair(range.end())),
            Test::Field(Comparison { field, against }) => {
                TestV1::Field(field.0, against.map(|(operator, json)| (operator.into(), json)))
            }
        });
        Self(tests.collect())
    }
}

impl From<FilterV1> for Filter {
    fn from(stored: FilterV1) -> Self {
        let at = |(partition, sequence)| Position::new(partition, sequence);
        let tests = stored.0.into_iter().map(|test| match test {
            TestV1::Key(text) => Test::Key(text),
            TestV1::Type(text) => Test::Type(text),
            TestV1::Id(text) => Test::Id(text),
            TestV1::Correlation(text) => Test::Correlation(text),
            TestV1::Causation(text) => Test::Causation(text),
            TestV1::Producer(text) => Test::Producer(text),
            TestV1::Schema(text) => Test::Schema(text),
            TestV1::KeyLike(pattern) => Test::KeyLike(Wildcard(pattern)),
            TestV1::TypeLike(pattern) => Test::TypeLike(Wildcard(pattern)),
            TestV1::From(time) => Test::From(time),
            TestV1::To(time) => Test::To(time),
            TestV1::Positions(first, last) => Test::Positions(at(first)..=at(last)),
            TestV1::Field(path, against) => Test::Field(Comparison {
                field: Field(path),
                against: against.map(|(operator, json)| (operator.into(), json)),
            }),
        });
        Self { tests: tests.collect() }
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
