//! Events and dead letters, as a store reads and writes them.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;

use super::{DeathId, GroupId, StreamRef};
use crate::{Error, ErrorKind, Event, Format, Position, Record, Result, model::Extras};

/// The columns of a stored event, from which a store makes a [`Record`].
#[derive(Clone, Debug)]
pub struct Row<'a> {
    /// [`Record::position`].
    pub position: Position,
    /// [`Record::recorded_at`].
    pub recorded_at: i64,
    /// [`Event::id`].
    pub id: &'a str,
    /// [`Event::event_type`].
    pub event_type: &'a str,
    /// [`Event::key`].
    pub key: Option<&'a str>,
    /// [`Event::time`].
    pub time: i64,
    /// [`Event::format`].
    pub format: Format,
    /// [`Event::payload`].
    pub payload: &'a [u8],
    /// [`Event::correlation`].
    pub correlation: Option<&'a str>,
    /// [`Event::causation`].
    pub causation: Option<&'a str>,
    /// [`Event::producer`].
    pub producer: Option<&'a str>,
    /// [`Event::schema`].
    pub schema: Option<&'a str>,
    /// [`Event::headers`], as [`headers_json`] writes them.
    pub headers: Option<&'a str>,
}

impl Row<'_> {
    /// Copies the columns into a record.
    ///
    /// # Errors
    /// [`Corrupt`](ErrorKind::Corrupt), if a time or the headers cannot be read.
    pub fn into_record(self, stream: &StreamRef) -> Result<Record> {
        let damaged = |what: &str| {
            let (position, name) = (self.position, &stream.name);
            let message = format!("the event at {position} of stream {name:?} has damaged {what}");
            Error::new(ErrorKind::Corrupt, message)
        };
        let time = |micros| Timestamp::from_microsecond(micros).map_err(|_| damaged("times"));
        let extras = Extras {
            correlation: self.correlation.map(Into::into),
            causation: self.causation.map(Into::into),
            producer: self.producer.map(Into::into),
            schema: self.schema.map(Into::into),
            headers: match self.headers {
                Some(json) => serde_json::from_str(json).map_err(|_| damaged("headers"))?,
                None => BTreeMap::new(),
            },
        };
        let event = Event {
            id: self.id.into(),
            event_type: self.event_type.into(),
            key: self.key.map(Into::into),
            time: time(self.time)?,
            format: self.format,
            payload: Bytes::copy_from_slice(self.payload),
            extras: (extras != Extras::default()).then(|| Box::new(extras)),
        };
        Ok(Record::new(event, stream.name.clone(), self.position, time(self.recorded_at)?))
    }
}

/// An event's headers as a JSON object of strings, or `None` if it has none.
pub fn headers_json(event: &Event) -> Option<String> {
    let headers = &event.extras.as_ref()?.headers;
    if headers.is_empty() { None } else { serde_json::to_string(headers).ok() }
}

/// What retention, lag and the check for a diverged log need to know about a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    /// [`Record::position`].
    pub position: Position,
    /// [`Event::id`].
    pub id: String,
    /// [`Event::time`].
    pub time: i64,
    /// [`Record::recorded_at`].
    pub recorded_at: i64,
    /// The row's [`Slot::offset`](super::Slot::offset).
    pub offset: u64,
    /// Bytes in its payload.
    pub payload_bytes: u64,
}

/// Names a dead letter within its group, and sorts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeadKey {
    /// The event's position.
    pub position: Position,
    /// Which of its deaths this is.
    pub death: DeathId,
}

/// A dead letter. It holds a whole copy of the record, which outlives a trim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadRow {
    /// The event.
    pub record: Record,
    /// Which of its deaths this is.
    pub death: DeathId,
    /// How many attempts it had.
    pub attempts: u32,
    /// Why the last one failed.
    pub reason: String,
    /// When, by the database's clock.
    pub died_at: i64,
    /// What it is a copy of. It is not stored.
    pub source: DeadSource,
}

/// What a dead letter that is being stored was copied from. See
/// [`Store::put_dead`](super::Store::put_dead).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadSource {
    /// The event in the log.
    Event,
    /// The event's earlier dead letter, which was redriven.
    Letter(DeathId),
    /// A listing of dead letters, as in an import. A store gives this for each row that it lists.
    Listed,
}

impl DeadRow {
    /// Its key within the group.
    pub fn key(&self) -> DeadKey {
        DeadKey { position: self.record.position(), death: self.death }
    }

    /// The dead letters that a group must have for `rows` to be stored, in a stream with these
    /// floors. `None` if they cannot be stored at all.
    pub fn needed_letters(rows: &[Self], floors: &[u64]) -> Option<Vec<DeadKey>> {
        let mut needed = Vec::new();
        for Self { record, source, .. } in rows {
            let position = record.position();
            match *source {
                _ if floors.get(position.partition() as usize) < Some(&position.sequence()) => {}
                DeadSource::Event => return None,
                DeadSource::Letter(death) => needed.push(DeadKey { position, death }),
                DeadSource::Listed => {}
            }
        }
        Some(needed)
    }
}

/// How many dead letters a group has in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeadCount {
    /// The group.
    pub group: GroupId,
    /// The partition.
    pub partition: u32,
    /// How many.
    pub count: u64,
}
