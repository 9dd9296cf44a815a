//! Reading many rows by position. They come packed, a few hundred to a message, which costs the
//! server and the driver less than a message for each.

use std::ops::RangeInclusive;

use rheo_core::{
    Position, Record, Result,
    store::{Row, StreamRef},
};

use crate::{
    call::Call,
    connection::Database,
    row::{Columns, POSTGRES_EPOCH, bigint, format, smallint, unreadable},
};

/// Rows in one message. The statement repeats it.
const PIECE: usize = 256;

/// Keeps a message far below the gigabyte that a value can have.
const MAX_BYTES: usize = 64 << 20;

/// What is left to read of one message.
struct Packed<'a>(&'a [u8]);

pub(crate) async fn scan(
    db: &Database,
    stream: &StreamRef,
    partition: u32,
    ranges: &[RangeInclusive<u64>],
    max_bytes: usize,
) -> Result<Vec<Record>> {
    let pieces = ranges.iter().flat_map(|range| {
        let last = move |first: u64| first.saturating_add(PIECE as u64 - 1).min(*range.end());
        range.clone().step_by(PIECE).map(move |first| (first, last(first)))
    });
    let call = Call::read(include_str!("../sql/packed_scan.sql"))
        .bind(stream.id.0)
        .bind(smallint(partition))
        .bind_each(ranges.iter().map(|range| bigint(*range.start())))
        .bind_each(ranges.iter().map(|range| bigint(*range.end())))
        .bind(bigint(max_bytes.min(MAX_BYTES)))
        .bind_each(pieces.clone().map(|(first, _)| bigint(first)))
        .bind_each(pieces.map(|(_, last)| bigint(last)));
    let mut records = Vec::new();
    let read = |row: &mut Columns<'_>| {
        let mut packed = Packed(row.next::<Option<&[u8]>>()?.unwrap_or_default());
        while !packed.0.is_empty() {
            let row = packed.row(partition).ok_or_else(|| unreadable("a row is malformed"))?;
            records.push(row?.into_record(stream)?);
        }
        Ok(())
    };
    db.all(call, read).await?;
    Ok(records)
}

impl<'a> Packed<'a> {
    fn row(&mut self, partition: u32) -> Option<Result<Row<'a>>> {
        let position = Position::new(partition, u64::from_be_bytes(self.fixed()?));
        let (recorded_at, time) = (self.time()?, self.time()?);
        let (id, event_type, key) = (self.short()?, self.short()?, self.short()?);
        let (code, payload) = (i16::from_be_bytes(self.fixed()?), self.length()??);
        let (id, event_type) = (self.text(id)?, self.text(event_type)?);
        let key = if key > 0 { Some(self.text(key - 1)?) } else { None };
        // A record as Postgres sends one: how many fields it has, and then each with its type.
        let mut extras = [None; 5];
        for extra in extras.get_mut(..self.length()??)? {
            self.fixed::<4>()?;
            if let Some(length) = self.length()? {
                *extra = Some(self.text(length)?);
            }
        }
        let ([correlation, causation, producer, schema, headers], payload) =
            (extras, self.0.split_off(..payload)?);
        Some(format(code).map(|format| Row {
            position,
            recorded_at,
            id,
            event_type,
            key,
            time,
            format,
            payload,
            correlation,
            causation,
            producer,
            schema,
            headers,
        }))
    }

    fn fixed<const BYTES: usize>(&mut self) -> Option<[u8; BYTES]> {
        self.0.split_off(..BYTES)?.try_into().ok()
    }

    fn time(&mut self) -> Option<i64> {
        Some(i64::from_be_bytes(self.fixed()?).saturating_add(POSTGRES_EPOCH))
    }

    fn short(&mut self) -> Option<usize> {
        Some(u16::from_be_bytes(self.fixed()?).into())
    }

    /// The inner `None` stands for a null.
    fn length(&mut self) -> Option<Option<usize>> {
        Some(i32::from_be_bytes(self.fixed()?).try_into().ok())
    }

    fn text(&mut self, bytes: usize) -> Option<&'a str> {
        str::from_utf8(self.0.split_off(..bytes)?).ok()
    }
}
