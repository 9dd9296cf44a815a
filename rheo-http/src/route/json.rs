//! Reads a body of JSON: strictly, in bounded memory, and with errors that name the member at fault.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use serde::de::{
    self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor,
    value::MapAccessDeserializer,
};

use crate::problem::{self, Problem, in_plain_words};

pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> problem::Result<T> {
    // Windows editors begin a file with a byte-order mark.
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(body).map_err(|why| {
        // Tracking the path allocates for every member, so it is done only for a body that is wrong.
        let mut json = serde_json::Deserializer::from_slice(body);
        let located = serde_path_to_error::deserialize::<_, T>(&mut json).err();
        let why = located.map_or_else(|| why.to_string(), |it| it.to_string());
        Problem::invalid(format!("the body: {}", in_plain_words(&why)))
    })
}

/// A struct that must be written as an object. By itself, serde would also fill its fields from a list.
pub(crate) struct AnObject<T>(pub(crate) T);

struct ObjectVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for AnObject<T> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(ObjectVisitor::<T>(PhantomData)).map(Self)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for ObjectVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(members))
    }
}

/// A list that is refused as soon as it passes `N` items. Read to its end, a body of tiny items would
/// take many times its own size in memory.
pub(crate) struct AtMost<T, const N: usize>(pub(crate) Vec<T>);

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for AtMost<T, N> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for AtMost<T, N> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<T>()? {
            if self.0.len() == N {
                return Err(de::Error::custom(format!("the list passes its limit of {N} items")));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

/// An object that is refused as soon as it passes `N` members, for the same reason as [`AtMost`].
pub(crate) struct Members<T, const N: usize>(pub(crate) BTreeMap<String, T>);

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for Members<T, N> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for Members<T, N> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = members.next_entry::<String, T>()? {
            self.0.insert(name, value);
            if self.0.len() > N {
                let why = format!("the object passes its limit of {N} members");
                return Err(de::Error::custom(why));
            }
        }
        Ok(self)
    }
}
