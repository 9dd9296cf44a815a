//! The rows of the companion stream, as they are stored. `rheo.schedule` on Postgres writes the
//! first kind too.
//!
//! A **waiting** row holds an event, and its time is when that is due. It has at most one **outcome**:
//! the row whose id names its sequence. A partition stores each id once, so of a sender and a
//! canceller exactly one wins, and a thousand rows are decided in one commit.

use std::{collections::BTreeMap, fmt::Write};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ScheduledEvent;
use crate::{
    Bookmark, Error, ErrorKind, Event, Format, Position, Record, Result, Timestamp,
    model::{
        Extras,
        time::{self, Micros},
    },
};

const SCHEMA: &str = "rheo-scheduled/1";

/// The pattern for both types of waiting row.
pub(super) const WAITING: &str = "waiting.*";
const NEW: &str = "waiting.new";
/// An outcome that waits in its subject's place, so that the old end of the stream can be trimmed.
pub(super) const CARRIED: &str = "waiting.carried";
/// An outcome that claims its subject for one batch of a sender. The event is appended next.
pub(super) const SENT: &str = "sent";
pub(super) const CANCELLED: &str = "cancelled";
/// An outcome of a row whose id was scheduled already.
pub(super) const REPEATED: &str = "repeated";
/// Says that a batch's events are all in their streams, and how far the senders have got.
pub(super) const DONE: &str = "done";

const OUTCOME_ID: &str = "after:";

/// The time of an outcome that does not wait. Every due time is later.
const NO_TIME: Timestamp = Timestamp::UNIX_EPOCH;

/// The first line of a waiting row's payload. The event's own payload follows it, byte for byte.
#[derive(Serialize, Deserialize)]
struct Head {
    id: String,
    #[serde(rename = "type")]
    event_type: String,
    json: bool,
    /// Another stream than the parent.
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    /// Another time than the row's.
    #[serde(skip_serializing_if = "Option::is_none")]
    time_micros: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    causation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    producer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<String, String>,
}

/// The row in which `event` waits until `due`. It has the event's key, and its id as correlation.
pub(crate) fn waiting(event: Event, to: Option<String>, due: Micros, keeps_time: bool) -> Event {
    let Extras { correlation, causation, producer, schema, headers } =
        *event.extras.unwrap_or_default();
    let head = Head {
        id: event.id.into(),
        event_type: event.event_type.into(),
        json: event.format == Format::Json,
        to,
        key: event.key.as_deref().map(Into::into),
        time_micros: keeps_time.then(|| time::floor(event.time)),
        correlation,
        causation,
        producer,
        schema,
        headers,
    };
    let mut payload = serde_json::to_vec(&head).expect("text has a JSON form");
    payload.push(b'\n');
    payload.extend_from_slice(&event.payload);

    let mut id = String::new();
    Sha256::digest(&head.id).iter().take(16).for_each(|byte| _ = write!(id, "{byte:02x}"));
    let mut row = Event::bytes(NEW, payload).with_id(id).with_correlation(head.id);
    row.key = event.key;
    row.with_schema(SCHEMA).with_time(time::timestamp(due.max(time::floor(NO_TIME) + 1)))
}

pub(super) fn is_waiting(row: &Record) -> bool {
    [NEW, CARRIED].contains(&row.event_type())
}

/// The id of a row's event, if the row is a producer's and not a carried one.
pub(super) fn new_id(row: &Record) -> Option<&str> {
    row.correlation().filter(|_| row.event_type() == NEW)
}

/// What a waiting row of the companion of `parent` holds.
pub(super) fn open(row: &Record, parent: &str) -> Result<ScheduledEvent> {
    let fault = |kind, why: &dyn std::fmt::Display| {
        Error::new(
            kind,
            format!("the row at {} of stream {:?} {why}", row.position(), row.stream()),
        )
    };
    if row.schema() != Some(SCHEMA) {
        let why = format!("has the schema {:?}; upgrade Rheo", row.schema().unwrap_or_default());
        return Err(fault(ErrorKind::Unsupported, &why));
    }
    let damaged = || fault(ErrorKind::Corrupt, &"is not a scheduled event");
    let end = memchr::memchr(b'\n', row.payload()).ok_or_else(damaged)?;
    let head: Head = serde_json::from_slice(&row.payload()[..end]).map_err(|_| damaged())?;
    let Head { id, event_type, json, to, key, correlation, causation, producer, schema, .. } = head;
    let payload = row.event().payload.slice(end + 1..);
    let mut event = match json {
        true => Event::raw_json(event_type, payload).map_err(|_| damaged())?,
        false => Event::bytes(event_type, payload),
    };
    let extras = Extras { correlation, causation, producer, schema, headers: head.headers };
    event.extras = (extras != Extras::default()).then(|| extras.into());
    event.key = key.map(Into::into);
    let event = event.with_id(id).with_time(head.time_micros.map_or(row.time(), time::timestamp));
    Ok(ScheduledEvent { event, stream: to.unwrap_or_else(|| parent.into()), due: row.time() })
}

pub(super) fn outcome_id(row: &Record) -> String {
    format!("{OUTCOME_ID}{}", row.sequence())
}

/// The sequence of the row that this one is the outcome of.
pub(super) fn subject(outcome: &Record) -> Option<u64> {
    outcome.id().strip_prefix(OUTCOME_ID)?.parse().ok()
}

pub(super) fn cancelled(row: &Record) -> Event {
    Event::bytes(CANCELLED, "").with_id(outcome_id(row)).with_time(NO_TIME)
}

pub(super) fn repeated(row: &Record) -> Event {
    Event { event_type: REPEATED.into(), ..cancelled(row) }
}

pub(super) fn carried(row: &Record) -> Event {
    Event { event_type: CARRIED.into(), ..row.event().clone().with_id(outcome_id(row)) }
}

/// `batch` is the id that the batch's [`done`] row will have.
pub(super) fn sent(row: &Record, batch: &str) -> Event {
    Event::bytes(SENT, batch.to_owned()).with_id(outcome_id(row)).with_time(NO_TIME)
}

pub(super) fn batch_of(sent: &Record) -> String {
    String::from_utf8_lossy(sent.payload()).into()
}

/// `through` is the place, in order of due time, up to which the senders have been through the rows.
pub(super) fn done(batch: &str, through: Bookmark) -> Result<Event> {
    let row = Event::json(DONE, &through.position().sequence())?;
    Ok(row.with_id(batch).with_time(through.time()))
}

pub(super) fn through(done: &Record) -> Result<Bookmark> {
    Ok(Bookmark::new(done.time(), Position::new(0, done.decode()?)))
}

/// The place after every row that is due by `time`.
pub(super) fn end_of(time: Timestamp) -> Bookmark {
    Bookmark::new(time, Position::new(0, Position::LAST_SEQUENCE - 1))
}

/// The place before every waiting row.
pub(super) fn beginning() -> Bookmark {
    end_of(NO_TIME)
}
