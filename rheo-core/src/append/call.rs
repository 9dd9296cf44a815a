//! An all-or-nothing append.

use std::{fmt, sync::Arc};

use futures::future::BoxFuture;

use super::{Writer, Writers, request::Refused};
use crate::{
    Appended, Event, Position, Result,
    link::Link,
    model::limits,
    store::{Condition, Entry},
};

/// A batch about to be appended, from [`Log::append`](crate::Log::append). Await it.
#[must_use = "nothing is appended until this is awaited"]
pub struct Append {
    link: Arc<Link>,
    writers: Arc<Writers>,
    stream: String,
    events: Vec<Event>,
    expected: Option<(String, Option<Position>)>,
}

impl Append {
    pub(crate) fn new(
        link: Arc<Link>,
        writers: Arc<Writers>,
        stream: &str,
        events: impl IntoIterator<Item = Event>,
    ) -> Self {
        // One past the limit is enough to be refused, even if the iterator never ends.
        let mut bytes = 0;
        let events = events.into_iter().take(limits::BATCH_EVENTS + 1).take_while(|event| {
            let within = bytes <= limits::BATCH_BYTES;
            bytes += event.size();
            within
        });
        Self { link, writers, stream: stream.to_owned(), events: events.collect(), expected: None }
    }

    /// Appends only if the last retained event of `key` is at `position`, and otherwise fails with
    /// [`Conflict`](crate::ErrorKind::Conflict). Every event of the batch must have that key.
    ///
    /// Sending a batch again after it was stored is no conflict: it answers with duplicates. An id
    /// that the partition has under another key is [`Invalid`](crate::ErrorKind::Invalid).
    pub fn if_last(mut self, key: impl Into<String>, position: Position) -> Self {
        self.expected = Some((key.into(), Some(position)));
        self
    }

    /// Appends only if `key` has no retained event, as [`if_last`](Self::if_last) does otherwise.
    pub fn if_new(mut self, key: impl Into<String>) -> Self {
        self.expected = Some((key.into(), None));
        self
    }

    async fn run(mut self) -> Result<Vec<Appended>> {
        let mut events = std::mem::take(&mut self.events);
        // An empty batch reaches no store, so only a look-up can say that its stream is missing.
        if let Some(writer) = self.writers.remembered(&self.stream).filter(|_| !events.is_empty()) {
            match self.through(&writer, events).await {
                Err(refused) if !refused.events.is_empty() => events = refused.events,
                result => return result.map_err(|refused| refused.error),
            }
        }
        let writer = self.writers.find(&self.link, &self.stream).await?;
        self.through(&writer, events).await.map_err(|refused| refused.error)
    }

    async fn through(
        &self,
        writer: &Arc<Writer>,
        events: Vec<Event>,
    ) -> Result<Vec<Appended>, Refused> {
        // The limit that refuses these may be that of an earlier stream with this name.
        let too_large = |event: &Event| event.payload().len() > writer.stream.max_payload;
        let kept = if events.iter().any(too_large) { events.clone() } else { Vec::new() };
        let entries =
            Entry::all(&writer.stream, events).map_err(|error| Refused { error, events: kept })?;
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let condition = match &self.expected {
            Some((key, last)) => Condition::on(&entries, key, *last)?,
            None => None,
        };
        writer.append(entries, condition).await
    }
}

impl IntoFuture for Append {
    type Output = Result<Vec<Appended>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl fmt::Debug for Append {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Append")
            .field("stream", &self.stream)
            .field("events", &self.events.len())
            .field("expected", &self.expected)
            .finish_non_exhaustive()
    }
}
