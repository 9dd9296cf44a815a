//! Reads the lines that `rheo export` prints: a header, and then records.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{
    Error, Format, Manifest, Position, Record, Result,
    model::time,
    parse,
    store::{self, StreamId, StreamRef},
};

/// Reads the first line of an export.
///
/// # Errors
/// [`Invalid`](crate::ErrorKind::Invalid), if it is anything else.
pub fn read_manifest(json: &str) -> Result<Manifest> {
    serde_json::from_str(json).map_err(|error| {
        Error::invalid(format!(
            "this is not the header that `rheo export` prints first ({}); to store plain JSON \
             values, use `rheo append`",
            cause(&error)
        ))
    })
}

/// A record's line. A member that is not known may be a misspelt one, so it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a record's line")]
struct RecordLine<'a> {
    id: String,
    #[serde(rename = "stream")]
    _stream: Option<String>,
    partition: u32,
    sequence: u64,
    #[serde(rename = "type")]
    event_type: String,
    key: Option<String>,
    time: String,
    recorded_at: String,
    #[serde(borrow, default, deserialize_with = "even_null")]
    payload: Option<&'a RawValue>,
    payload_base64: Option<String>,
    /// Whether `payload_base64` is JSON.
    #[serde(default)]
    json: bool,
    #[serde(default)]
    erased: bool,
    correlation: Option<String>,
    causation: Option<String>,
    producer: Option<String>,
    schema: Option<String>,
    headers: Option<BTreeMap<String, String>>,
}

fn even_null<'a, D: Deserializer<'a>>(json: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

/// Reads what [`Object::exported_record`](super::Object::exported_record) wrote, for
/// [`Log::import`](crate::Log::import). The record's stream has no name.
///
/// # Errors
/// [`Invalid`](crate::ErrorKind::Invalid), if a member is missing, unknown or cannot be read.
pub fn read_record(json: &str) -> Result<Record> {
    let line: RecordLine<'_> = serde_json::from_str(json).map_err(|error| {
        let cause = cause(&error);
        Error::invalid(format!("this is not a record as `rheo export` prints it: {cause}"))
    })?;
    let (format, payload) = match (line.payload.map(RawValue::get), &line.payload_base64) {
        (None | Some("null"), None) if line.erased => (Format::Erased, Cow::from(&[][..])),
        _ if line.erased => {
            return Err(Error::invalid("the record is marked as erased, but has a payload"));
        }
        (Some(json), None) => (Format::Json, json.as_bytes().into()),
        (None, Some(text)) => {
            let bytes = BASE64_STANDARD
                .decode(text)
                .map_err(|why| Error::invalid(format!("payload_base64 is not base64: {why}")))?;
            (if line.json { Format::Json } else { Format::Bytes }, bytes.into())
        }
        _ => return Err(Error::invalid("a record has either payload or payload_base64")),
    };
    let headers = line.headers.map(|headers| serde_json::Value::from_iter(headers).to_string());
    let row = store::Row {
        position: Position::new(line.partition, line.sequence),
        recorded_at: micros("recorded_at", &line.recorded_at)?,
        id: &line.id,
        event_type: &line.event_type,
        key: line.key.as_deref(),
        time: micros("time", &line.time)?,
        format,
        payload: &payload,
        correlation: line.correlation.as_deref(),
        causation: line.causation.as_deref(),
        producer: line.producer.as_deref(),
        schema: line.schema.as_deref(),
        headers: headers.as_deref(),
    };
    // A record needs only a name from its stream, and the import ignores even that.
    let source = StreamRef { id: StreamId(0), name: "".into(), partitions: 0, max_payload: 0 };
    row.into_record(&source)
}

fn micros(member: &str, text: &str) -> Result<i64> {
    parse::time(text)
        .map(time::floor)
        .map_err(|why| why.about(format_args!("{member} is {text:?}")))
}

/// What serde says, without a place that counts from the start of the value.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
}
