//! The columns that events and dead letters have in common.

use rheo_core::{
    Event, Format, Position, Record,
    store::{Row, StreamRef, headers_json},
};
use rusqlite::{
    Statement,
    types::{ToSqlOutput, ValueRef},
};

use crate::error::Outcome;

/// The columns of a record, in the order in which [`bind`] and [`read`] take them. Both want them
/// first in their statement.
macro_rules! columns {
    () => {
        "recorded_at, id, type, key, time, correlation, causation, producer, schema, headers, \
         payload"
    };
}
pub(crate) use columns;

/// How many those are.
pub(crate) const COLUMNS: usize = 11;

/// Binds the first [`COLUMNS`] parameters.
pub(crate) fn bind(insert: &mut Statement<'_>, event: &Event, recorded_at: i64) -> Outcome<()> {
    let payload = match event.format() {
        Format::Json => ValueRef::Text(event.payload()),
        Format::Erased => ValueRef::Null,
        _ => ValueRef::Blob(event.payload()),
    };
    insert.raw_bind_parameter(1, recorded_at)?;
    insert.raw_bind_parameter(2, event.id())?;
    insert.raw_bind_parameter(3, event.event_type())?;
    insert.raw_bind_parameter(4, event.key())?;
    insert.raw_bind_parameter(5, event.time().as_microsecond())?;
    insert.raw_bind_parameter(6, event.correlation())?;
    insert.raw_bind_parameter(7, event.causation())?;
    insert.raw_bind_parameter(8, event.producer())?;
    insert.raw_bind_parameter(9, event.schema())?;
    insert.raw_bind_parameter(10, headers_json(event))?;
    insert.raw_bind_parameter(11, ToSqlOutput::Borrowed(payload))?;
    Ok(())
}

/// Reads the first [`COLUMNS`] columns.
pub(crate) fn read(
    row: &rusqlite::Row<'_>,
    stream: &StreamRef,
    position: Position,
) -> Outcome<Record> {
    let (format, payload) = match row.get_ref(10)? {
        ValueRef::Text(json) => (Format::Json, json),
        ValueRef::Null => (Format::Erased, &[][..]),
        other => (Format::Bytes, other.as_blob()?),
    };
    let row = Row {
        position,
        recorded_at: row.get_ref(0)?.as_i64()?,
        id: row.get_ref(1)?.as_str()?,
        event_type: row.get_ref(2)?.as_str()?,
        key: row.get_ref(3)?.as_str_or_null()?,
        time: row.get_ref(4)?.as_i64()?,
        correlation: row.get_ref(5)?.as_str_or_null()?,
        causation: row.get_ref(6)?.as_str_or_null()?,
        producer: row.get_ref(7)?.as_str_or_null()?,
        schema: row.get_ref(8)?.as_str_or_null()?,
        headers: row.get_ref(9)?.as_str_or_null()?,
        format,
        payload,
    };
    Ok(row.into_record(stream)?)
}

/// Reads a count or a sequence, which SQLite keeps signed.
pub(crate) fn unsigned(row: &rusqlite::Row<'_>, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

/// A count, as SQLite takes it. More than it can hold is as good as no limit.
pub(crate) fn signed(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
