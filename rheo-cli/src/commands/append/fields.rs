//! Makes an event of each input value, by the flags that say where its type, key, id and time are.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::{Context, Result, anyhow, bail};
use rheo_core::{Event, Field, Timestamp, parse::TimeReader};
use serde::de::IgnoredAny;

use crate::output::text;

/// Characters of a value, or of a list of names, that a message quotes.
const EXCERPT: usize = 80;

#[derive(Clone, Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("typed").required(true))]
pub(super) struct Fields {
    /// The type of every event
    #[arg(long = "type", value_name = "TYPE", group = "typed")]
    event_type: Option<String>,

    /// The field that holds each event's type, as a dotted path
    #[arg(long, value_name = "FIELD", group = "typed")]
    type_field: Vec<Field>,

    /// The field that holds each event's key. If the field is null, the event has no key
    #[arg(long, value_name = "FIELD")]
    key_field: Vec<Field>,

    /// The field that holds each event's id. With ids, you can send the same input again and no
    /// event is stored twice
    #[arg(long, value_name = "FIELD")]
    id_field: Vec<Field>,

    /// The field that holds each event's time [default: the time of appending]
    #[arg(long, value_name = "FIELD")]
    time_field: Vec<Field>,

    /// How to read times that are ambiguous: unix, unix-ms, unix-us, unix-ns, or a pattern such as
    /// %d/%m/%Y
    #[arg(long, value_name = "FORMAT", requires = "time_field")]
    time_format: Option<TimeReader>,

    #[arg(skip)]
    unformatted_times: TimeReader,
}

impl Fields {
    /// Whether every value has to be an object.
    pub(super) fn looks_inside(&self) -> bool {
        [&self.type_field, &self.key_field, &self.id_field, &self.time_field]
            .iter()
            .any(|paths| !paths.is_empty())
    }

    /// Whether the input gives the ids, so that it can hold duplicates.
    pub(super) fn has_ids(&self) -> bool {
        !self.id_field.is_empty()
    }

    /// Whether the input gives the times.
    pub(super) fn has_times(&self) -> bool {
        !self.time_field.is_empty()
    }

    /// Call it for the values of one input, in order.
    pub(super) fn event(&mut self, json: &str) -> Result<Event> {
        let event_type = match &self.event_type {
            Some(event_type) => event_type.into(),
            None => required(json, &self.type_field, "--type-field")?.1,
        };
        let mut event = Event::raw_json(event_type, json.to_owned())?;
        if !self.key_field.is_empty()
            && let Some((_, key)) = nullable(json, &self.key_field, "--key-field")?
        {
            event = event.with_key(key);
        }
        if self.has_ids() {
            event = event.with_id(required(json, &self.id_field, "--id-field")?.1);
        }
        if !self.time_field.is_empty() {
            event = event.with_time(self.time(json)?);
        }
        Ok(event)
    }

    fn time(&mut self, json: &str) -> Result<Timestamp> {
        let (field, written) = required(json, &self.time_field, "--time-field")?;
        let time = match &mut self.time_format {
            Some(format) => format.read(&written).map_err(Into::into),
            None => (self.unformatted_times.read(&written))
                .map_err(|why| anyhow!("{why}, or say how to read it with --time-format")),
        };
        time.with_context(|| format!("the field {field} is {:?}", text::cut(&written, EXCERPT)))
    }
}

/// One of a flag's paths, with its text.
type Found<'a> = (&'a Field, Cow<'a, str>);

fn required<'a>(json: &'a str, paths: &'a [Field], flag: &str) -> Result<Found<'a>> {
    nullable(json, paths, flag)?
        .with_context(|| format!("the field {} is null; {flag} needs text or a number", any(paths)))
}

/// The first of `paths` that has a value, or `None` if those that are there are null. If all are
/// absent it is an error, since a slip in a flag would otherwise go unnoticed.
fn nullable<'a>(json: &'a str, paths: &'a [Field], flag: &str) -> Result<Option<Found<'a>>> {
    let mut has_null = false;
    for field in paths {
        // An export that flattens its objects has the whole path as one name.
        let flattened = || Field::nested([field.path().join(".")]).find(json);
        match field.find(json).or_else(flattened) {
            Some("null") => has_null = true,
            Some(found) => return Ok(Some((field, text_of(found, field, flag)?))),
            None => {}
        }
    }
    if has_null {
        return Ok(None);
    }
    let field = any(paths);
    match serde_json::from_str::<BTreeMap<String, IgnoredAny>>(json) {
        Ok(members) => {
            let names = format!("{:?}", members.keys().collect::<Vec<_>>());
            let names = text::cut(&names, 2 * EXCERPT);
            bail!("the value has no field {field}, which {flag} names; its fields are {names}")
        }
        Err(_) => bail!("the value is not an object, so it has no field {field} for {flag}"),
    }
}

fn any(paths: &[Field]) -> String {
    paths.iter().map(Field::to_string).collect::<Vec<_>>().join(" or ")
}

/// The text of a JSON string, or the digits of a number.
fn text_of<'a>(found: &'a str, field: &Field, flag: &str) -> Result<Cow<'a, str>> {
    Ok(match found.as_bytes() {
        // An export through a spreadsheet or a data frame writes the id 12 as 12.0.
        [b'-' | b'0'..=b'9', ..] => match found.split_once('.') {
            Some((whole, zeros)) if zeros.bytes().all(|digit| digit == b'0') => whole.into(),
            _ => found.into(),
        },
        [b'"', ..] if !found.contains('\\') => found[1..found.len() - 1].into(),
        [b'"', ..] => {
            let text = serde_json::from_str::<String>(found);
            text.with_context(|| format!("the field {field} is not valid text"))?.into()
        }
        _ => bail!(
            "the field {field} is {}; {flag} needs text or a number",
            text::cut(found, EXCERPT)
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_unescaped_and_numbers_keep_their_digits() {
        let json = r#"{"a":{"b":" J\u0061pan"},"c.d":18446744073709551616,"e":null,"f":[1]}"#;
        let read = |path: &str| {
            let paths = [path.parse().unwrap()];
            anyhow::Ok(nullable(json, &paths, "--key-field")?.map(|(_, text)| text.into_owned()))
        };
        assert_eq!(read("a.b").unwrap().unwrap(), " Japan");
        assert_eq!(read("c.d").unwrap().unwrap(), "18446744073709551616");
        assert_eq!(read("e").unwrap(), None);
        for (number, key) in [("12.0", "12"), ("12.50", "12.50"), ("120", "120")] {
            let json = format!(r#"{{"n":{number}}}"#);
            assert_eq!(required(&json, &[Field::new("n")], "--key-field").unwrap().1, key);
        }
        assert!(read("f").unwrap_err().to_string().contains("needs text or a number"));
        assert!(read("g").unwrap_err().to_string().contains(r#"["a", "c.d", "e", "f"]"#));
    }
}
