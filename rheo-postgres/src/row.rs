//! Values on their way to and from Postgres.

use rheo_core::{
    Error, ErrorKind, Event, Format, Position, Record, Result,
    store::{Blob, Row, StreamRef, Tag, headers_json},
};
use sqlx::{
    Decode, Encode, Postgres, Row as _, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgHasArrayType, PgRow, PgTypeInfo, types::Oid},
};

use crate::call::Call;

/// Microseconds from 1970 to 2000, from which Postgres counts.
pub(crate) const POSTGRES_EPOCH: i64 = 946_684_800_000_000;

/// The columns that [`Columns::record`] reads.
macro_rules! record_columns {
    () => {
        "sequence, recorded_at, id, type, key, time, format, payload, correlation, causation, \
         producer, schema, headers"
    };
}
pub(crate) use record_columns;

/// The argument that [`bind_events`] makes.
macro_rules! batch_argument {
    () => {
        "ROW($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)::rheo._batch"
    };
}
pub(crate) use batch_argument;

/// Microseconds since 1970, sent as a `timestamptz`.
#[derive(Clone, Copy)]
pub(crate) struct Time(pub(crate) i64);

impl Type<Postgres> for Time {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1184))
    }
}

impl PgHasArrayType for Time {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1185))
    }
}

impl Encode<'_, Postgres> for Time {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend(self.0.saturating_sub(POSTGRES_EPOCH).to_be_bytes());
        Ok(IsNull::No)
    }
}

/// A count or a sequence as a `bigint`. One too large is a limit that is never reached.
pub(crate) fn bigint(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// A partition as a `smallint`. One too large is a partition that no stream has.
pub(crate) fn smallint(partition: u32) -> i16 {
    partition.try_into().unwrap_or(i16::MAX)
}

/// Binds the first twelve arguments of `call`: the events, each with its partition.
pub(crate) fn bind_events<'a>(
    mut call: Call,
    routed: impl Iterator<Item = (u32, &'a Event)> + Clone,
) -> Call {
    let events = routed.clone().map(|(_, event)| event);
    // The rest of a row takes about as long to index as this many bytes take to send.
    call.bytes += events.clone().map(|event| event.payload().len() + 256).sum::<usize>();
    let format = |event: &Event| match event.format() {
        Format::Json => 0_i16,
        Format::Erased => 2,
        _ => 1,
    };
    call.bind_each(routed.map(|(partition, _)| smallint(partition)))
        .bind_each(events.clone().map(Event::id))
        .bind_each(events.clone().map(Event::event_type))
        .bind_any(events.clone().map(Event::key))
        .bind_each(events.clone().map(|event| Time(event.time().as_microsecond())))
        .bind_each(events.clone().map(format))
        .bind_each(events.clone().map(Event::payload))
        .bind_any(events.clone().map(Event::correlation))
        .bind_any(events.clone().map(Event::causation))
        .bind_any(events.clone().map(Event::producer))
        .bind_any(events.clone().map(Event::schema))
        .bind_any(events.map(headers_json))
}

/// Reads a row's columns from left to right.
pub(crate) struct Columns<'r> {
    row: &'r PgRow,
    index: usize,
}

impl<'r> Columns<'r> {
    pub(crate) fn new(row: &'r PgRow) -> Self {
        Self { row, index: 0 }
    }

    /// The statements are Rheo's own, so the column's type is not checked for each row.
    #[inline]
    pub(crate) fn next<T: Decode<'r, Postgres>>(&mut self) -> Result<T> {
        self.index += 1;
        self.row
            .try_get_unchecked(self.index - 1)
            .map_err(|error| unreadable(&error).with_source(error))
    }

    pub(crate) fn count(&mut self) -> Result<u64> {
        self.next().map(i64::cast_unsigned)
    }

    pub(crate) fn partition(&mut self) -> Result<u32> {
        Ok(self.next::<i16>()?.cast_unsigned().into())
    }

    pub(crate) fn time(&mut self) -> Result<i64> {
        Ok(self.next::<i64>()?.saturating_add(POSTGRES_EPOCH))
    }

    pub(crate) fn maybe_time(&mut self) -> Result<Option<i64>> {
        Ok(self.next::<Option<i64>>()?.map(|time| time.saturating_add(POSTGRES_EPOCH)))
    }

    pub(crate) fn times(&mut self) -> Result<Vec<i64>> {
        Ok(self.array::<i64>()?.into_iter().map(|it| it.saturating_add(POSTGRES_EPOCH)).collect())
    }

    /// An array, which is empty if it is null.
    pub(crate) fn array<T>(&mut self) -> Result<Vec<T>>
    where
        Vec<T>: Decode<'r, Postgres>,
    {
        self.next().map(Option::unwrap_or_default)
    }

    /// A tag and its bytes.
    pub(crate) fn blob(&mut self) -> Result<Option<Blob>> {
        let (tag, bytes): (Option<i64>, Option<Vec<u8>>) = (self.next()?, self.next()?);
        Ok(tag.zip(bytes).map(|(tag, bytes)| Blob { tag: Tag(tag), bytes: bytes.into() }))
    }

    /// The [`record_columns`].
    pub(crate) fn record(&mut self, stream: &StreamRef, partition: u32) -> Result<Record> {
        let row = Row {
            position: Position::new(partition, self.count()?),
            recorded_at: self.time()?,
            id: self.next()?,
            event_type: self.next()?,
            key: self.next()?,
            time: self.time()?,
            format: format(self.next()?)?,
            payload: self.next()?,
            correlation: self.next()?,
            causation: self.next()?,
            producer: self.next()?,
            schema: self.next()?,
            headers: self.next()?,
        };
        row.into_record(stream)
    }
}

/// The format that the column of that name stands for.
pub(crate) fn format(code: i16) -> Result<Format> {
    match code {
        0 => Ok(Format::Json),
        1 => Ok(Format::Bytes),
        2 => Ok(Format::Erased),
        other => Err(unreadable(format_args!("{other} is not a known payload format"))),
    }
}

#[cold]
pub(crate) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Corrupt,
        format!("Rheo's tables hold a value that it cannot read: {cause}"),
    )
}
