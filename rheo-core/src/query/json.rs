//! Looks into JSON text and compares what it finds. Nothing here fails: stored JSON can hold what
//! `serde_json::Value` cannot, such as `1e999` or half a surrogate pair.

use std::{cmp::Ordering, collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// What a payload field must at least be for a [`Comparison`](crate::Comparison) to hold: the part
/// of it that a database can test without reproducing core's rules.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Narrowing {
    /// The field is there.
    Exists,
    /// It is this text, once its escapes are undone.
    Text(String),
    /// It is a number between these bounds, inclusive and perhaps infinite. They are wide enough
    /// that the database may compare exactly or round to a double in any way.
    Number {
        /// The lower bound.
        low: f64,
        /// The upper bound.
        high: f64,
    },
}

/// One JSON value, opened one level.
#[derive(Debug)]
pub(super) enum Json<'a> {
    Null,
    Bool(bool),
    /// The exact value too, if it is written as an integer.
    Number(f64, Option<i128>),
    /// UTF-8, but for lone surrogates.
    Text(Vec<u8>),
    Array(Vec<&'a RawValue>),
    Object(BTreeMap<Text, &'a RawValue>),
}

impl<'a> Json<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim_ascii();
        Some(match text.as_bytes().first()? {
            b'n' => Self::Null,
            b't' => Self::Bool(true),
            b'f' => Self::Bool(false),
            b'"' => Self::Text(serde_json::from_str::<Text>(text).ok()?.0),
            b'[' => Self::Array(serde_json::from_str(text).ok()?),
            b'{' => Self::Object(serde_json::from_str(text).ok()?),
            _ => Self::Number(text.parse().ok()?, text.parse().ok()),
        })
    }

    /// The order of two scalars of one type.
    pub(super) fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Null, Self::Null) => Some(Ordering::Equal),
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::Number(_, Some(a)), Self::Number(_, Some(b))) => Some(a.cmp(b)),
            (Self::Number(a, _), Self::Number(b, _)) => a.partial_cmp(b),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }

    /// Whether two values of one type are equal, or `None` if their types differ.
    pub(super) fn equals(&self, other: &Self) -> Option<bool> {
        let same = |a: &RawValue, b: &RawValue| {
            let pair = Json::parse(a.get()).zip(Json::parse(b.get()));
            pair.and_then(|(a, b)| a.equals(&b)) == Some(true)
        };
        match (self, other) {
            (Self::Array(a), Self::Array(b)) => {
                Some(a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)))
            }
            (Self::Object(a), Self::Object(b)) => {
                Some(a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same(a, b)))
            }
            _ => self.order(other).map(Ordering::is_eq),
        }
    }
}

/// The text of the value at `path`, through nested objects.
pub(super) fn find<'a>(json: &'a str, path: &[String]) -> Option<&'a str> {
    path.iter().try_fold(json, |json, name| {
        let member = serde_json::Deserializer::from_str(json).deserialize_map(Member(name));
        Some(member.ok()??.get())
    })
}

/// Finds one member of an object. Of two with one name the last counts, as in most parsers.
struct Member<'a>(&'a str);

impl<'de> Visitor<'de> for Member<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((Text(name), value)) = members.next_entry()? {
            if name == self.0.as_bytes() {
                found = Some(value);
            }
        }
        Ok(found)
    }
}

/// A JSON string read as bytes, the one way that serde_json lets a lone surrogate through.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Text(Vec<u8>);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AsBytes;

        impl Visitor<'_> for AsBytes {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text(bytes.to_vec()))
            }
        }

        deserializer.deserialize_bytes(AsBytes)
    }
}
