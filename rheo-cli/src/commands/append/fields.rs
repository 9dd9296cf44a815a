//! Makes an event of each input value, by the flags that say where its type, key, id and time are.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::{Context, Result, anyhow, bail};
use rheo_core::{
    Event, Field, Timestamp,
    parse::{self, TimeFormat},
};
use serde::de::IgnoredAny;

use crate::output::text;

/// Characters of a value, or of a list of names, that a message quotes.
const EXCERPT: usize = 80;

#[derive(Clone, Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("typed").required(true))]
pub(super) struct Fields {
    /// The type of every event
    #[arg(long = "type", value_name = "T", group = "typed")]
    event_type: Option<String>,

    /// The field that holds each event's type, as a dotted path
    #[arg(long, value_name = "F", group = "typed")]
    type_field: Option<Field>,

    /// The field that holds each event's key. Where it is null, the event has none
    #[arg(long, value_name = "F")]
    key_field: Option<Field>,

    /// The field that holds each event's id. With ids, running again stores nothing twice
    #[arg(long, value_name = "F")]
    id_field: Option<Field>,

    /// The field that holds each event's time [default: the time of appending]
    #[arg(long, value_name = "F")]
    time_field: Option<Field>,

    /// How to read times that are ambiguous: unix, unix-ms, unix-us, unix-ns, or a pattern such as
    /// %d/%m/%Y
    #[arg(long, value_name = "FORMAT", requires = "time_field")]
    time_format: Option<TimeFormat>,
}

impl Fields {
    /// Whether every value has to be an object.
    pub(super) fn looks_inside(&self) -> bool {
        [&self.type_field, &self.key_field, &self.id_field, &self.time_field]
            .iter()
            .any(|field| field.is_some())
    }

    /// Whether the input gives the ids, so that it can hold duplicates.
    pub(super) fn has_ids(&self) -> bool {
        self.id_field.is_some()
    }

    pub(super) fn event(&self, json: &str) -> Result<Event> {
        let event_type = match &self.type_field {
            Some(field) => required(json, field, "--type-field")?,
            None => self.event_type.as_deref().unwrap_or_default().into(),
        };
        let mut event = Event::raw_json(event_type, json.to_owned())?;
        if let Some(field) = &self.key_field
            && let Some(key) = nullable(json, field, "--key-field")?
        {
            event = event.with_key(key);
        }
        if let Some(field) = &self.id_field {
            event = event.with_id(required(json, field, "--id-field")?);
        }
        if let Some(field) = &self.time_field {
            event = event.with_time(self.time(json, field)?);
        }
        Ok(event)
    }

    fn time(&self, json: &str, field: &Field) -> Result<Timestamp> {
        let written = required(json, field, "--time-field")?;
        let time = match &self.time_format {
            Some(format) => format.parse(&written).map_err(Into::into),
            None => parse::time(&written)
                .map_err(|why| anyhow!("{why}, or say how to read it with --time-format")),
        };
        time.with_context(|| format!("the field {field} is {:?}", text::cut(&written, EXCERPT)))
    }
}

fn required<'a>(json: &'a str, field: &Field, flag: &str) -> Result<Cow<'a, str>> {
    nullable(json, field, flag)?
        .with_context(|| format!("the field {field} is null; {flag} needs text or a number"))
}

/// The text of a field, or the digits of a number. A field that is absent is an error, since a
/// slip in a flag would otherwise go unnoticed.
fn nullable<'a>(json: &'a str, field: &Field, flag: &str) -> Result<Option<Cow<'a, str>>> {
    // An export that flattens its objects has the whole path as one name.
    let flattened = || Field::nested([field.path().join(".")]).find(json);
    let Some(found) = field.find(json).or_else(flattened) else {
        match serde_json::from_str::<BTreeMap<String, IgnoredAny>>(json) {
            Ok(members) => {
                let names = format!("{:?}", members.keys().collect::<Vec<_>>());
                let names = text::cut(&names, 2 * EXCERPT);
                bail!("the value has no field {field}, which {flag} names; its fields are {names}")
            }
            Err(_) => bail!("the value is not an object, so it has no field {field} for {flag}"),
        }
    };
    Ok(match found.as_bytes() {
        b"null" => None,
        // An export through a spreadsheet or a data frame writes the id 12 as 12.0.
        [b'-' | b'0'..=b'9', ..] => Some(match found.split_once('.') {
            Some((whole, zeros)) if zeros.bytes().all(|digit| digit == b'0') => whole.into(),
            _ => found.into(),
        }),
        [b'"', ..] if !found.contains('\\') => Some(found[1..found.len() - 1].into()),
        [b'"', ..] => {
            let text = serde_json::from_str::<String>(found);
            Some(text.with_context(|| format!("the field {field} is not valid text"))?.into())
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
        let read = |path: &str| nullable(json, &path.parse().unwrap(), "--key-field");
        assert_eq!(read("a.b").unwrap().unwrap(), " Japan");
        assert_eq!(read("c.d").unwrap().unwrap(), "18446744073709551616");
        assert_eq!(read("e").unwrap(), None);
        for (number, key) in [("12.0", "12"), ("12.50", "12.50"), ("120", "120")] {
            let json = format!(r#"{{"n":{number}}}"#);
            assert_eq!(required(&json, &Field::new("n"), "--key-field").unwrap(), key);
        }
        assert!(read("f").unwrap_err().to_string().contains("needs text or a number"));
        assert!(read("g").unwrap_err().to_string().contains(r#"["a", "c.d", "e", "f"]"#));
    }
}
