//! What a handler takes from a request. Whatever it does not know is refused: a misspelt filter or
//! `dry_run` would otherwise do more than was meant.

use std::fmt;

use rheo_core::{Filter, parse};
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, SeqAccess, Visitor};
use serde_json::{Value, json};

use super::Call;
use crate::{
    forms::Nothing,
    limits,
    problem::{Problem, Result},
};

/// The name of a parameter in a URL's query, its type in JSON Schema, and its meaning.
pub(crate) type Parameter = (&'static str, &'static str, &'static str);

pub(crate) trait Input: Sized + Send + 'static {
    fn read(call: &Call) -> Result<Self>;

    /// OpenAPI's `requestBody`, if it has a body.
    fn describe(_: &mut SchemaGenerator) -> Option<Value> {
        None
    }

    fn parameters() -> Vec<Parameter> {
        Vec::new()
    }
}

impl Input for () {
    fn read(call: &Call) -> Result<Self> {
        Json::<Nothing>::read(call).map(drop)
    }
}

/// A body of JSON, whatever its `Content-Type`. An empty body is `{}`.
pub(crate) struct Json<T>(pub(crate) T);

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for Json<T> {
    fn read(call: &Call) -> Result<Self> {
        Parameters::of(call).finish()?;
        parse_json(if call.body.is_empty() { b"{}" } else { &call.body }).map(Self)
    }

    fn describe(schemas: &mut SchemaGenerator) -> Option<Value> {
        Some(json!({ "content": { "application/json": content::<T>(schemas) } }))
    }
}

pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    // Windows editors begin a file with a byte-order mark.
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(body).map_err(|why| Problem::invalid(format!("the body: {why}")))
}

/// A list that is refused as soon as it passes `N` items. Read to its end, a body of tiny items would
/// take many times its own size in memory.
pub(crate) struct AtMost<T, const N: usize>(pub(crate) Vec<T>);

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for AtMost<T, N> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> std::result::Result<Self, D::Error> {
        json.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for AtMost<T, N> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> std::result::Result<Self, A::Error> {
        while let Some(item) = items.next_element::<T>()? {
            if self.0.len() == N {
                return Err(de::Error::custom(format!("the list passes its limit of {N} items")));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

/// OpenAPI's description of a body that is a `T`.
pub(crate) fn content<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    json!({ "schema": schemas.subschema_for::<T>() })
}

/// The parameters in a URL's query that have yet to be taken.
pub(crate) struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub(crate) const FILTER: [Parameter; 9] = [
        ("key", "string", "Only events with this key. If it is repeated, any will do"),
        (
            "key_like",
            "string",
            "Only keys that fit: `*` is one part between dots, and `>` the rest",
        ),
        ("type", "string", "Only events of this type. If it is repeated, any will do"),
        ("type_like", "string", "Only types that fit, as with `key_like`"),
        ("id", "string", "Only events with this id"),
        ("correlation", "string", "Only events with this correlation"),
        ("from", "string", "Only events at or after this time"),
        ("to", "string", "Only events before this time"),
        ("where", "string", "Only payloads that pass, as in `total>10`. It may be repeated"),
    ];
    pub(crate) const LIMIT: Parameter =
        ("limit", "integer", "The most to give, up to 1,000. The default is 100");

    pub(crate) fn of(call: &Call) -> Self {
        Self(form_urlencoded::parse(call.query.as_bytes()).into_owned().collect())
    }

    /// The value of `name`, which stays to be taken.
    pub(crate) fn peek(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    pub(crate) fn take<T, E: fmt::Display>(
        &mut self,
        name: &str,
        read: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<Option<T>> {
        let values: Vec<_> = self.0.extract_if(.., |(own, _)| own == name).collect();
        match &values[..] {
            [] => Ok(None),
            [(_, text)] => read(text)
                .map(Some)
                .map_err(|why| Problem::invalid(format!("{name} is {text:?}: {why}"))),
            _ => Err(Problem::invalid(format!("{name} is given twice"))),
        }
    }

    /// A parameter that is true if it stands alone, as in `?desc`.
    pub(crate) fn flag(&mut self, name: &str) -> Result<bool> {
        let flag = self.take(name, |text| if text.is_empty() { Ok(true) } else { text.parse() })?;
        Ok(flag.unwrap_or(false))
    }

    pub(crate) fn limit(&mut self) -> Result<usize> {
        let (limit, most) = (self.take("limit", str::parse)?.unwrap_or(100), limits::BATCH);
        match (1..=most).contains(&limit) {
            true => Ok(limit),
            false => {
                Err(Problem::invalid(format!("limit is {limit}; it must be from 1 to {most}")))
            }
        }
    }

    /// Reads all that are left as a filter.
    pub(crate) fn filter(self) -> Result<Filter> {
        Ok(parse::filter(self.0)?)
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.0.first().map_or(Ok(()), |(name, _)| {
            Err(Problem::invalid(format!("this route has no parameter called {name:?} in its URL")))
        })
    }
}
