//! What a handler takes from a request. Whatever it does not know is refused: a misspelt filter or
//! `dry_run` would otherwise do more than was meant.

use std::fmt;

use rheo_core::{Filter, parse};
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{AnObject, Call, parse_json};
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

/// A body that is a JSON object, whatever its `Content-Type`. An empty body is `{}`.
pub(crate) struct Json<T>(pub(crate) T);

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for Json<T> {
    fn read(call: &Call) -> Result<Self> {
        Parameters::of(call).finish()?;
        let body: &[u8] = if call.body.is_empty() { b"{}" } else { &call.body };
        parse_json::<AnObject<T>>(body).map(|object| Self(object.0))
    }

    fn describe(schemas: &mut SchemaGenerator) -> Option<Value> {
        Some(json!({ "content": { "application/json": content::<T>(schemas) } }))
    }
}

/// OpenAPI's description of a body that is a `T`.
pub(crate) fn content<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    json!({ "schema": schemas.subschema_for::<T>() })
}

/// The parameters in a URL's query.
pub(crate) struct Parameters {
    /// Those that have yet to be taken.
    given: Vec<(String, String)>,
    /// The names that the route has asked for.
    known: Vec<&'static str>,
}

impl Parameters {
    pub(crate) const FILTER: [Parameter; 9] = [
        ("key", "string", "Only events with this key. If it is repeated, any will do"),
        (
            "key_like",
            "string",
            "Only keys that match: `*` is one part between dots, and `>` the rest",
        ),
        ("type", "string", "Only events of this type. If it is repeated, any will do"),
        ("type_like", "string", "Only types that match, as with `key_like`"),
        ("id", "string", "Only events with this id"),
        ("correlation", "string", "Only events with this correlation"),
        ("from", "string", "Only events at or after this time"),
        ("to", "string", "Only events before this time"),
        ("where", "string", "Only payloads that pass, as in `total>10`. It may be repeated"),
    ];
    pub(crate) const LIMIT: Parameter =
        ("limit", "integer", "The most to return, up to 1,000. The default is 100");

    pub(crate) fn of(call: &Call) -> Self {
        let given = form_urlencoded::parse(call.query.as_bytes()).into_owned().collect();
        Self { given, known: Vec::new() }
    }

    /// The value of `name`, which stays to be taken.
    pub(crate) fn peek(&self, name: &str) -> Option<&str> {
        self.given.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    pub(crate) fn take<T, E: fmt::Display>(
        &mut self,
        name: &'static str,
        read: impl Fn(&str) -> std::result::Result<T, E>,
    ) -> Result<Option<T>> {
        self.known.push(name);
        let values: Vec<_> = self.given.extract_if(.., |(own, _)| own == name).collect();
        match &values[..] {
            [] => Ok(None),
            [(_, text)] => read_value(text, read)
                .map(Some)
                .map_err(|why| Problem::invalid(format!("{name} is {text:?}: {why}"))),
            _ => Err(Problem::invalid(format!("{name} is given twice"))),
        }
    }

    /// A parameter that is true if it stands alone, as in `?desc`.
    pub(crate) fn flag(&mut self, name: &'static str) -> Result<bool> {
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
    pub(crate) fn filter(mut self) -> Result<Filter> {
        self.known.extend(Self::FILTER.map(|(name, ..)| name));
        self.finish()?;
        // Each is first tried alone, so that the advice is about the value that is at fault.
        for (name, text) in &self.given {
            let alone = |text: &str| parse::filter([(name, text)]).map(drop);
            read_value(text, alone).map_err(Problem::invalid)?;
        }
        Ok(parse::filter(self.given)?)
    }

    /// Refuses any parameter that the route has not asked for.
    pub(crate) fn finish(&self) -> Result<()> {
        let mut names = self.given.iter().map(|(name, _)| name.as_str());
        let unknown = names.find(|name| self.known.iter().all(|known| known != name));
        let Some(name) = unknown else { return Ok(()) };
        let known = if self.known.is_empty() { "none".to_owned() } else { self.known.join(", ") };
        Err(Problem::invalid(format!(
            "this route has no parameter called {name:?} in its URL; it takes {known}"
        )))
    }
}

/// Reads a parameter's value, and says so if the fault is a plus that has turned into a space.
fn read_value<T, E: fmt::Display>(
    text: &str,
    read: impl Fn(&str) -> std::result::Result<T, E>,
) -> std::result::Result<T, String> {
    read(text).map_err(|why| match text.rsplit_once(' ') {
        Some((before, after)) if read(&format!("{before}+{after}")).is_ok() => {
            format!("{why}; in a URL, + stands for a space, so write a plus as %2B")
        }
        _ => why.to_string(),
    })
}
