//! What a list keeps of an event, and the bound on what a list reads.

use std::time::Duration;

use rheo_core::{Event, Format, Position, Record, Timestamp};
use tokio::time::Instant;

use crate::dashboard::link::Link;

/// The bytes of a payload that a list shows.
const PREVIEW_BYTES: usize = 160;

/// A list stops after this many bytes of payloads, or after this long.
const MOST_BYTES: usize = 16 << 20;
const MOST_TIME: Duration = Duration::from_secs(3);

/// An event with only the start of its payload.
pub(crate) struct Row {
    pub(crate) stream: String,
    pub(crate) position: Position,
    pub(crate) id: String,
    pub(crate) event_type: String,
    pub(crate) key: Option<String>,
    pub(crate) time: Timestamp,
    pub(crate) payload: Preview,
}

pub(crate) enum Preview {
    /// The start of the text, and the size of the whole payload.
    Text(String, usize),
    Binary(usize),
    Erased,
}

/// What is left for one list to read.
pub(super) struct Allowance {
    events: usize,
    bytes: usize,
    ends: Instant,
}

impl Row {
    pub(crate) fn of(record: &Record) -> Self {
        Self {
            stream: record.stream().to_owned(),
            position: record.position(),
            id: record.id().to_owned(),
            event_type: record.event_type().to_owned(),
            key: record.key().map(str::to_owned),
            time: record.time(),
            payload: Preview::short(record),
        }
    }

    pub(crate) fn link(&self) -> Link {
        Link::event(&self.stream, &self.id, self.position.partition())
    }
}

impl Preview {
    pub(super) fn short(event: &Event) -> Self {
        Self::of(event, PREVIEW_BYTES)
    }

    pub(crate) fn of(event: &Event, bytes: usize) -> Self {
        let size = event.payload().len();
        match (event.format(), str::from_utf8(event.payload())) {
            (Format::Erased, _) => Self::Erased,
            (_, Ok(text)) if !text.contains('\0') => {
                Self::Text(text[..text.floor_char_boundary(bytes)].to_owned(), size)
            }
            _ => Self::Binary(size),
        }
    }
}

impl Allowance {
    pub(super) fn new(events: usize) -> Self {
        Self { events, bytes: MOST_BYTES, ends: Instant::now() + MOST_TIME }
    }

    /// Counts `event`, and says whether the list may go on after it.
    pub(super) fn spend(&mut self, event: &Event) -> bool {
        self.events = self.events.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(event.payload().len());
        self.events > 0 && self.bytes > 0 && Instant::now() < self.ends
    }
}
