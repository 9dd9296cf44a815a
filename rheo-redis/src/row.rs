//! The bytes of events, and of the numbers in names. `docs/formats.md` lays them out, and
//! `lua/stream.lua` reads them too.

use rheo_core::{
    Error, ErrorKind, Event, Format, Position, Record, Result,
    store::{Row, StreamRef, headers_json},
};

use crate::{error, reply::Reply};

/// Lua counts in doubles, which hold every whole number up to here.
pub(crate) const LAST_SEQUENCE: u64 = (1 << 53) - 1;

/// A signed number as bytes that sort in its order.
pub(crate) fn ordered(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

pub(crate) fn from_ordered(bytes: [u8; 8]) -> i64 {
    i64::from_be_bytes(bytes) ^ i64::MIN
}

/// A partition as bytes. One that no stream can have sorts after all others.
pub(crate) fn partition(number: u32) -> [u8; 2] {
    u16::try_from(number).unwrap_or(u16::MAX).to_be_bytes()
}

/// A position as bytes that sort in its order.
pub(crate) fn place(position: Position) -> [u8; 10] {
    let mut bytes = [0; 10];
    bytes[..2].copy_from_slice(&partition(position.partition()));
    bytes[2..].copy_from_slice(&position.sequence().to_be_bytes());
    bytes
}

/// What the index holds of an event's type. A query sifts by it without reading the events.
pub(crate) fn type_hash(event_type: &str) -> [u8; 2] {
    let [.., high, low] = crc32fast::hash(event_type.as_bytes()).to_be_bytes();
    [high, low]
}

/// Adds text after its length. No label is empty, so that stands for none.
pub(crate) fn put_text(bytes: &mut Vec<u8>, text: &str) -> Result<()> {
    let length = u16::try_from(text.len()).map_err(|_| {
        Error::new(ErrorKind::Invalid, format!("a label of {} bytes is too long", text.len()))
    })?;
    bytes.extend(length.to_be_bytes());
    bytes.extend(text.as_bytes());
    Ok(())
}

/// Adds an event. Core's limits keep it far below the 4 GiB that its sizes can say.
pub(crate) fn put_event(bytes: &mut Vec<u8>, event: &Event) -> Result<()> {
    let size = |length: usize| (length as u32).to_be_bytes();
    let start = bytes.len();
    bytes.extend(size(0));
    put_text(bytes, event.id())?;
    bytes.extend(ordered(event.time().as_microsecond()));
    bytes.extend(type_hash(event.event_type()));
    bytes.push(match event.format() {
        Format::Json => 0,
        Format::Erased => 2,
        _ => 1,
    });
    bytes.extend(size(event.payload().len()));
    for label in [
        event.key(),
        event.correlation(),
        event.causation(),
        Some(event.event_type()),
        event.producer(),
        event.schema(),
    ] {
        put_text(bytes, label.unwrap_or_default())?;
    }
    let headers = headers_json(event).unwrap_or_default();
    bytes.extend(size(headers.len()));
    bytes.extend(headers.as_bytes());
    bytes.extend(event.payload());
    let whole = size(bytes.len() - start);
    bytes[start..start + 4].copy_from_slice(&whole);
    Ok(())
}

/// The records in a list of what `stream.slice` gives.
pub(crate) fn records(stream: &StreamRef, slices: Reply) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for slice in slices.list()? {
        let [start, events] = slice.parts()?;
        let (start, events) = (start.bytes()?, events.bytes()?);
        let (mut start, mut events) = (Reader(&start), Reader(&events));
        let (mut position, recorded_at) = (start.place()?, i64::from_be_bytes(start.array()?));
        while !events.0.is_empty() {
            records.push(events.record(stream, position, recorded_at)?);
            position = Position::new(position.partition(), position.sequence() + 1);
        }
    }
    Ok(records)
}

/// The bytes that are left to read.
#[derive(Debug)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(count).ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(taken)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk::<N>().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*taken)
    }

    pub(crate) fn ordered(&mut self) -> Result<i64> {
        self.array().map(from_ordered)
    }

    pub(crate) fn partition(&mut self) -> Result<u32> {
        Ok(u16::from_be_bytes(self.array()?).into())
    }

    pub(crate) fn place(&mut self) -> Result<Position> {
        Ok(Position::new(self.partition()?, u64::from_be_bytes(self.array()?)))
    }

    pub(crate) fn text(&mut self) -> Result<&'a str> {
        let length = u16::from_be_bytes(self.array()?);
        self.utf8(length.into())
    }

    /// Reads what [`put_event`] wrote.
    pub(crate) fn record(
        &mut self,
        stream: &StreamRef,
        position: Position,
        recorded_at: i64,
    ) -> Result<Record> {
        let row = self.row(position, recorded_at).map_err(|_| {
            let message = format!("the event at {position} of stream {:?} is damaged", stream.name);
            Error::new(ErrorKind::Corrupt, message)
        })?;
        row.into_record(stream)
    }

    fn row(&mut self, position: Position, recorded_at: i64) -> Result<Row<'a>> {
        let size = u32::from_be_bytes(self.array()?) as usize;
        let mut event = Reader(self.take(size.saturating_sub(4))?);
        let (id, time) = (event.text()?, event.ordered()?);
        // The hash of the type and the payload's size are for the scripts.
        let [_, _, format, ..] = event.array::<7>()?;
        let format = match format {
            0 => Format::Json,
            1 => Format::Bytes,
            2 => Format::Erased,
            _ => return Err(error::damaged("a format")),
        };
        let some = |text: &'a str| (!text.is_empty()).then_some(text);
        let (key, correlation, causation) = (event.text()?, event.text()?, event.text()?);
        let (event_type, producer, schema) = (event.text()?, event.text()?, event.text()?);
        let length = u32::from_be_bytes(event.array()?);
        let headers = event.utf8(length as usize)?;
        Ok(Row {
            position,
            recorded_at,
            id,
            event_type,
            key: some(key),
            time,
            format,
            payload: event.0,
            correlation: some(correlation),
            causation: some(causation),
            producer: some(producer),
            schema: some(schema),
            headers: some(headers),
        })
    }

    fn utf8(&mut self, length: usize) -> Result<&'a str> {
        str::from_utf8(self.take(length)?).map_err(|_| error::damaged("text"))
    }
}

fn cut_short() -> Error {
    error::damaged("a value, cut short,")
}

#[cfg(test)]
mod tests {
    use rheo_core::store::StreamId;

    use super::*;

    #[test]
    fn signed_numbers_sort_as_their_bytes_do() {
        let numbers = [i64::MIN, -1, 0, 1, 1 << 53, (1 << 53) + 1, i64::MAX];
        assert!(numbers.map(ordered).is_sorted_by(|a, b| a < b));
        assert_eq!(numbers.map(ordered).map(from_ordered), numbers);
    }

    #[test]
    fn an_event_reads_back_whole_or_is_named_as_damaged() {
        let stream = StreamRef { id: StreamId(1), name: "s".into(), partitions: 1, max_payload: 9 };
        let event = Event::bytes("t", vec![0, 255]).with_key("é").with_header("a", "b");
        let mut bytes = Vec::new();
        put_event(&mut bytes, &event).unwrap();
        let read = |bytes: &[u8]| Reader(bytes).record(&stream, Position::new(0, 7), 0);

        assert_eq!(read(&bytes).unwrap().event(), &event);
        for length in 0..bytes.len() {
            assert!(read(&bytes[..length]).unwrap_err().to_string().contains("0:7"));
        }
    }
}
