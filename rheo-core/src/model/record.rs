//! What is read back.

use std::{
    any::Any,
    fmt,
    ops::Deref,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{Event, Position};

/// A stored [`Event`], to which it derefs, with its place in the log. Cheap to clone.
#[derive(Clone)]
pub struct Record(Arc<Stored>, Option<Arc<dyn Any + Send + Sync>>);

#[derive(PartialEq, Eq)]
struct Stored {
    event: Event,
    stream: Arc<str>,
    position: Position,
    recorded_at: Timestamp,
}

impl Record {
    pub(crate) fn new(
        event: Event,
        stream: Arc<str>,
        position: Position,
        recorded_at: Timestamp,
    ) -> Self {
        Self(Arc::new(Stored { event, stream, position, recorded_at }), None)
    }

    /// Notes what delivered it. That is of a higher layer, and plays no part in the record's value.
    pub(crate) fn with_source(self, source: Arc<dyn Any + Send + Sync>) -> Self {
        Self(self.0, Some(source))
    }

    pub(crate) fn source<T: Any>(&self) -> Option<&T> {
        self.1.as_ref()?.downcast_ref()
    }

    /// `events` as the records of a stream called `test`, for testing a processor with no database.
    pub fn test(events: impl IntoIterator<Item = Event>) -> Vec<Self> {
        let record = |(event, sequence): (Event, u64)| {
            let time = event.time();
            Self::new(event, "test".into(), Position::new(0, sequence), time)
        };
        events.into_iter().zip(1..).map(record).collect()
    }

    /// The event as it was appended.
    pub fn event(&self) -> &Event {
        &self.0.event
    }

    /// The name of the stream that holds it.
    pub fn stream(&self) -> &str {
        &self.0.stream
    }

    /// Its place in the stream.
    pub fn position(&self) -> Position {
        self.0.position
    }

    /// When it entered the log, by the database's clock. Never decreases within a partition.
    pub fn recorded_at(&self) -> Timestamp {
        self.0.recorded_at
    }

    /// Roughly the memory that it takes.
    pub(crate) fn footprint(&self) -> usize {
        size_of::<Stored>() + self.size()
    }

    pub(crate) fn sequence(&self) -> u64 {
        self.0.position.sequence()
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Record {}

// Nothing of a source shows through a record.
impl RefUnwindSafe for Record {}
impl UnwindSafe for Record {}

impl Deref for Record {
    type Target = Event;

    fn deref(&self) -> &Event {
        self.event()
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("stream", &self.0.stream)
            .field("position", &self.0.position)
            .field("recorded_at", &self.0.recorded_at)
            .field("event", &self.0.event)
            .finish()
    }
}
