//! Events as BSON, and back.
//!
//! A payload's type tells its format: text is JSON, binary is opaque, and none means erased.

use mongodb::bson::{
    self, RawArrayBuf, RawBinaryRef, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, rawdoc,
    spec::BinarySubtype,
};
use rheo_core::{
    Event, Format, Position, Record, Result,
    store::{Row, StreamRef, headers_json},
};
use serde::Deserialize;

use crate::error::damaged;

/// The fields of an event, the same in the log, the outbox and the dead letters.
pub(crate) fn event(event: &Event) -> RawDocumentBuf {
    let mut document = RawDocumentBuf::new();
    document.append_ref("id", event.id());
    document.append_ref("type", event.event_type());
    document.append_ref("time", event.time().as_microsecond());
    let headers = headers_json(event);
    for (name, text) in [
        ("key", event.key()),
        ("correlation", event.correlation()),
        ("causation", event.causation()),
        ("producer", event.producer()),
        ("schema", event.schema()),
        ("headers", headers.as_deref()),
    ] {
        if let Some(text) = text {
            document.append_ref(name, text);
        }
    }
    match (event.format(), json(event)) {
        (Format::Erased, _) => {}
        (_, Some(json)) => document.append_ref("payload", json),
        (_, None) => document.append_ref("payload", binary(event.payload())),
    }
    document
}

/// An event's payload, if it is JSON.
pub(crate) fn json(event: &Event) -> Option<&str> {
    (event.format() == Format::Json).then(|| str::from_utf8(event.payload()).ok())?
}

/// The projection that leaves what [`record`] reads. The searchable copy of a payload is about
/// as large as all the rest.
pub(crate) fn record_fields() -> RawDocumentBuf {
    rawdoc! {
        "_id": 0, "partition": 1, "sequence": 1, "recorded_at": 1, "id": 1, "type": 1, "time": 1,
        "key": 1, "correlation": 1, "causation": 1, "producer": 1, "schema": 1, "headers": 1,
        "payload": 1,
    }
}

/// Reads a record in one pass. A staged event has no place yet, and gets 0:0.
pub(crate) fn record(stream: &StreamRef, document: &RawDocument) -> Result<Record> {
    let (mut partition, mut sequence, mut time) = (0, 0, None);
    let mut row = Row {
        position: Position::new(0, 0),
        recorded_at: 0,
        id: "",
        event_type: "",
        key: None,
        time: 0,
        format: Format::Erased,
        payload: &[],
        correlation: None,
        causation: None,
        producer: None,
        schema: None,
        headers: None,
    };
    for field in document {
        use RawBsonRef::{Binary, Int32, Int64, String};
        match field.map_err(damaged)? {
            ("partition", Int32(number)) => partition = number.cast_unsigned(),
            ("sequence", Int64(number)) => sequence = number.cast_unsigned(),
            ("recorded_at", Int64(micros)) => row.recorded_at = micros,
            ("id", String(text)) => row.id = text,
            ("type", String(text)) => row.event_type = text,
            ("time", Int64(micros)) => time = Some(micros),
            ("key", String(text)) => row.key = Some(text),
            ("payload", String(json)) => {
                (row.format, row.payload) = (Format::Json, json.as_bytes())
            }
            ("payload", Binary(data)) => (row.format, row.payload) = (Format::Bytes, data.bytes),
            ("correlation", String(text)) => row.correlation = Some(text),
            ("causation", String(text)) => row.causation = Some(text),
            ("producer", String(text)) => row.producer = Some(text),
            ("schema", String(text)) => row.schema = Some(text),
            ("headers", String(json)) => row.headers = Some(json),
            (name @ ("partition" | "sequence" | "recorded_at" | "payload"), _) => {
                return Err(damaged(format!("an event of {:?} has a bad {name}", stream.name)));
            }
            _ => {}
        }
    }
    row.position = Position::new(partition, sequence);
    match time {
        Some(time) if !row.id.is_empty() && !row.event_type.is_empty() => {
            Row { time, ..row }.into_record(stream)
        }
        _ => Err(damaged(format!("{} of {:?} lacks a field", row.position, stream.name))),
    }
}

/// The fields of `first` and then those of `second`, without parsing either.
pub(crate) fn joined(first: RawDocumentBuf, second: &RawDocument) -> RawDocumentBuf {
    // A document is its length in four bytes, its fields, and a NUL.
    let mut bytes = first.into_bytes();
    bytes.pop();
    bytes.extend_from_slice(&second.as_bytes()[4..]);
    let length = (bytes.len() as u32).to_le_bytes();
    bytes[..4].copy_from_slice(&length);
    RawDocumentBuf::from_bytes(bytes).expect("the length and the NUL are in place")
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(document: &'a RawDocument) -> Result<T> {
    bson::from_slice(document.as_bytes()).map_err(damaged)
}

pub(crate) fn array(items: impl IntoIterator<Item = impl Into<RawBson>>) -> RawArrayBuf {
    items.into_iter().collect()
}

pub(crate) fn binary(bytes: &[u8]) -> RawBsonRef<'_> {
    RawBinaryRef { subtype: BinarySubtype::Generic, bytes }.into()
}

/// BSON has no unsigned numbers. Only the open end of a range is ever too large.
pub(crate) fn long(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// A partition, which is an `int` wherever it is stored.
pub(crate) fn int(partition: u32) -> i32 {
    partition.try_into().unwrap_or(i32::MAX)
}
