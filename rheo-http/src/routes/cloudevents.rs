//! Reads CloudEvents 1.0 in the three modes of its HTTP binding: binary, structured and batch.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, header};
use bytes::Bytes;
use percent_encoding::percent_decode;
use rheo_core::{Event, limits::HEADERS};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::append::{base64, convert, with_time};
use crate::{
    problem::{Problem, Result},
    route::{AnObject, Members, parse_json},
};

pub(super) const STRUCTURED: &str = "application/cloudevents+json";
pub(super) const BATCH: &str = "application/cloudevents-batch+json";

const FORM: &str = "application/x-www-form-urlencoded";

const CONTENT_TYPE: &str = "datacontenttype";
const REQUIRED: [&str; 4] = ["specversion", "type", "source", "id"];

/// All become headers but the required four, `time`, `dataschema`, `data` and `data_base64`.
const MEMBERS: usize = HEADERS + 8;

type Attributes = BTreeMap<String, String>;

/// The request's events, or `None` if it is not CloudEvents.
pub(super) fn read(headers: &HeaderMap, body: &[u8]) -> Result<Option<Vec<Event>>> {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let is_binary = headers.keys().any(|name| name.as_str().starts_with("ce-"));
    Ok(Some(match &*media_type(content_type.unwrap_or_default()) {
        STRUCTURED => vec![structured(parse_json(body)?)?],
        BATCH => convert(parse_json(body)?, structured)?,
        _ if is_binary => vec![binary(headers, content_type, body)?],
        _ => return Ok(None),
    }))
}

/// Whether `body` looks like one CloudEvent in structured mode.
pub(super) fn is_structured(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Versioned {
        #[serde(rename = "specversion")]
        _version: IgnoredAny,
    }
    parse_json::<AnObject<Versioned>>(body).is_ok()
}

fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn is_json(content_type: &str) -> bool {
    let media_type = media_type(content_type);
    media_type.ends_with("/json") || media_type.ends_with("+json")
}

fn binary(headers: &HeaderMap, content_type: Option<&str>, body: &[u8]) -> Result<Event> {
    let mut attributes = Attributes::new();
    for (header, value) in headers {
        let Some(name) = header.as_str().strip_prefix("ce-") else { continue };
        let value = percent_decode(value.as_bytes()).decode_utf8();
        let value = value.map_err(|_| Problem::invalid(format!("{header} is not UTF-8")))?;
        attributes.insert(name.to_owned(), value.into_owned());
    }
    if let Some(name) = REQUIRED.into_iter().find(|name| !attributes.contains_key(*name)) {
        let detail = format!("a CloudEvent with ce- headers needs the header ce-{name}");
        return Err(Problem::invalid(detail));
    }
    // `curl -d` calls every body a form.
    let is_mislabelled =
        |it: &str| media_type(it) == FORM && serde_json::from_slice::<IgnoredAny>(body).is_ok();
    let content_type = content_type.filter(|it| !is_mislabelled(it));
    attributes.extend(content_type.map(|it| (CONTENT_TYPE.to_owned(), it.to_owned())));
    event(attributes, Bytes::copy_from_slice(body))
}

fn structured(Members(mut members): Members<Box<RawValue>, MEMBERS>) -> Result<Event> {
    let text = |json: &RawValue| serde_json::from_str::<String>(json.get()).ok();
    let data = members.remove("data");
    // An extension may be a number or a boolean, whose text is its JSON.
    let attributes = members.into_iter().filter(|(_, json)| json.get() != "null");
    let mut attributes: Attributes = attributes
        .map(|(name, json)| (name, text(&json).unwrap_or_else(|| json.get().to_owned())))
        .collect();
    let holds_json = attributes.get(CONTENT_TYPE).is_none_or(|it| is_json(it));
    let data = match (data, attributes.remove("data_base64")) {
        (Some(json), Some(_)) if json.get() != "null" => {
            return Err(Problem::invalid("give data or data_base64, not both"));
        }
        (_, Some(encoded)) => base64("data_base64", &encoded)?,
        (Some(json), None) => {
            text(&json).filter(|_| !holds_json).unwrap_or_else(|| json.get().to_owned()).into()
        }
        (None, None) => Vec::new(),
    };
    event(attributes, data.into())
}

fn event(mut attributes: Attributes, data: Bytes) -> Result<Event> {
    let required = |attributes: &mut Attributes, name: &str| {
        let value = attributes.remove(name).filter(|value| !value.is_empty());
        value.ok_or_else(|| Problem::invalid(format!("the CloudEvent has no {name}")))
    };
    let version = required(&mut attributes, "specversion")?;
    if version != "1.0" {
        return Err(Problem::invalid(format!("specversion is {version:?}, and not \"1.0\"")));
    }
    let (kind, source) = (required(&mut attributes, "type")?, required(&mut attributes, "source")?);
    let id = required(&mut attributes, "id")?;
    let mut event = match attributes.get(CONTENT_TYPE).map(|it| is_json(it)) {
        Some(true) if !data.is_empty() => Event::raw_json(kind, data)?,
        None => Event::raw_json(&kind, data.clone()).unwrap_or_else(|_| Event::bytes(kind, data)),
        Some(_) => Event::bytes(kind, data),
    };
    // The two together are its identity. A URI has no space, so no other pair gives the same text.
    event = event.with_id(format!("{} {id}", source.replace(' ', "%20"))).with_producer(source);
    let key = attributes.get("partitionkey").or(attributes.get("subject"));
    event = key.into_iter().fold(event, Event::with_key);
    event = attributes.remove("dataschema").into_iter().fold(event, Event::with_schema);
    event = with_time(event, attributes.remove("time"))?;
    Ok(attributes.into_iter().fold(event, |event, (name, value)| event.with_header(name, value)))
}
