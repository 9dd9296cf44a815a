//! What a workflow emits, and the form in which that is stored until it has been sent.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Event, Failure, Format, Record, Result, Timestamp,
    model::{
        Extras,
        time::{self, Micros},
    },
};

/// The schema of the entries of a workflow's journal. The number is their format.
pub(super) const SCHEMA: &str = "rheo.workflow/2";

/// The first release's, of its timers too. It has no proposals, and each emit names its stream.
const SCHEMA_1: &str = "rheo.workflow/1";

/// Halts at an entry of a newer format, since reading it as this one could drop what it holds.
pub(super) fn check_schema(entry: &Record) -> Result<(), Failure> {
    if matches!(entry.schema(), Some(SCHEMA | SCHEMA_1)) {
        return Ok(());
    }
    let (position, stream, found) = (entry.position(), entry.stream(), entry.schema());
    Err(Failure::stop(format_args!(
        "the event at {position} of stream {stream:?} has the schema {:?}, and this Rheo reads \
         {SCHEMA:?}; upgrade Rheo, and let only the workflow append there",
        found.unwrap_or_default()
    )))
}

/// An event that a [`Workflow`](crate::Workflow) emits, with when and where.
///
/// It goes to the workflow's own stream, and so comes back as an input, unless it is sent
/// [`to`](Self::to) another. If it has no key, it takes the input's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "nothing is emitted unless this is returned"]
pub struct Emit {
    pub(super) event: Event,
    pub(super) stream: Option<String>,
    pub(super) delay: Duration,
    pub(super) conditional: bool,
}

impl Emit {
    /// Appends `event` before the input is acked, whatever has happened to its key since the input.
    /// For an event that is only right if nothing has, use [`if_latest`](Self::if_latest).
    pub fn now(event: Event) -> Self {
        Self::after(Duration::ZERO, event)
    }

    /// Appends `event` to the input's own key, but only if the input is still that key's latest event.
    ///
    /// If it is not, **the whole decision is void**: the state is as it was, and nothing is emitted. The
    /// workflow decides this input again, after the newer events if they would change what it emits.
    /// So a timeout never cancels an order that was paid a moment before, and is not lost to an event
    /// that has nothing to do with it.
    ///
    /// If two inputs would each call off the other's conditional event, the earlier goes first, unless
    /// only that one was emitted by the workflow itself.
    pub fn if_latest(event: Event) -> Self {
        Self { conditional: true, ..Self::now(event) }
    }

    /// Appends `event` once `delay` has passed by the database's clock, with that moment as its
    /// time. It waits among the [scheduled events](crate::Log::scheduled) of the workflow's stream.
    /// To call it off, ignore it when it comes.
    pub fn after(delay: Duration, event: Event) -> Self {
        Self { event, stream: None, delay, conditional: false }
    }

    /// Sends it to another stream of the same log.
    pub fn to(mut self, stream: &str) -> Self {
        self.stream = Some(stream.to_owned());
        self
    }

    /// The event.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// The stream that it was sent [`to`](Self::to), if any.
    pub fn stream(&self) -> Option<&str> {
        self.stream.as_deref()
    }

    /// Whether it was made by [`if_latest`](Self::if_latest).
    pub fn is_conditional(&self) -> bool {
        self.conditional
    }

    /// How long it waits.
    pub fn delay(&self) -> Duration {
        self.delay
    }
}

/// An event with its address, as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct StoredEmit {
    /// Another stream than the workflow's own.
    pub(super) to: Option<String>,
    pub(super) delay_micros: Micros,
    pub(super) id: String,
    #[serde(rename = "type")]
    event_type: String,
    key: Option<String>,
    time: Timestamp,
    payload: Payload,
    correlation: Option<String>,
    causation: Option<String>,
    producer: Option<String>,
    schema: Option<String>,
    headers: BTreeMap<String, String>,
}

/// JSON is kept as text, so that it comes back byte for byte and adds nothing to the depth.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Payload {
    Json(String),
    Base64(String),
}

impl StoredEmit {
    pub(super) fn new(event: Event, to: Option<String>, delay: Duration) -> Self {
        let payload = match (event.format, str::from_utf8(&event.payload)) {
            (Format::Json, Ok(text)) => Payload::Json(text.to_owned()),
            _ => Payload::Base64(BASE64_STANDARD.encode(&event.payload)),
        };
        let Extras { correlation, causation, producer, schema, headers } =
            *event.extras.unwrap_or_default();
        Self {
            to,
            delay_micros: time::micros(delay),
            id: event.id.into(),
            event_type: event.event_type.into(),
            key: event.key.map(Into::into),
            time: event.time,
            payload,
            correlation,
            causation,
            producer,
            schema,
            headers,
        }
    }

    pub(super) fn into_event(self) -> Result<Event> {
        let Self { event_type, correlation, causation, producer, schema, headers, .. } = self;
        let mut event = match self.payload {
            Payload::Json(text) => Event::raw_json(event_type, text)?,
            Payload::Base64(text) => {
                let damaged = |error| Error::invalid(format!("the payload is not base64: {error}"));
                Event::bytes(event_type, BASE64_STANDARD.decode(text).map_err(damaged)?)
            }
        };
        event.key = self.key.map(Into::into);
        event.extras = Some(Box::new(Extras { correlation, causation, producer, schema, headers }));
        Ok(event.with_id(self.id).with_time(self.time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_comes_out_as_it_went_in() {
        for event in [Event::raw_json("t", " [1.10 ]").unwrap(), Event::bytes("t", vec![0, 255])] {
            let event = event.with_key("k").with_schema("v2").with_header("a", "b");
            let json = serde_json::to_vec(&StoredEmit::new(event.clone(), None, Duration::MAX));
            let emit: StoredEmit = serde_json::from_slice(&json.unwrap()).unwrap();
            assert_eq!(emit.into_event().unwrap(), event);
        }
    }
}
