//! What is appended.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;
use compact_str::CompactString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use uuid::Uuid;

use crate::{Error, Result, model::time};

/// Why an erased event does not decode.
pub(crate) const ERASED_PAYLOAD: &str = "the payload was erased";

/// How to read a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// One JSON value in UTF-8. Queries can look inside it.
    Json,
    /// Opaque bytes.
    Bytes,
    /// The event's key was erased, and the payload is empty.
    Erased,
}

/// Something that happened: a type and a payload, with an optional key, lineage and headers.
///
/// An event gets a unique id and the current time when it is made. A partition stores each id
/// once, so appending the same event (or a clone) again is always safe. Give it an id of your own
/// to make that hold across restarts.
///
/// The [limits](crate::limits) are checked when the event is appended.
///
/// ```
/// # use rheo_core::Event;
/// let event = Event::json("order_placed", &serde_json::json!({ "total": 12.5 }))?
///     .with_key("customer-42")
///     .with_id("order-7");
/// assert_eq!(event.payload(), br#"{"total":12.5}"#);
/// # Ok::<(), rheo_core::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Event {
    pub(crate) id: Box<str>,
    pub(crate) event_type: CompactString,
    pub(crate) key: Option<CompactString>,
    pub(crate) time: Timestamp,
    pub(crate) format: Format,
    pub(crate) payload: Bytes,
    pub(crate) extras: Option<Box<Extras>>,
}

/// What most events lack, kept out of line so that they do not pay for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extras {
    pub(crate) correlation: Option<String>,
    pub(crate) causation: Option<String>,
    pub(crate) producer: Option<String>,
    pub(crate) schema: Option<String>,
    pub(crate) headers: BTreeMap<String, String>,
}

impl Event {
    /// An event whose payload is `payload` serialised as JSON.
    ///
    /// # Errors
    /// If `payload` has no JSON form, such as a map whose keys are not text.
    pub fn json(event_type: impl AsRef<str>, payload: &(impl Serialize + ?Sized)) -> Result<Self> {
        let json = serde_json::to_vec(payload).map_err(|error| {
            Error::invalid(format!("the payload cannot be written as JSON: {error}"))
        })?;
        Ok(Self::new(event_type.as_ref(), Format::Json, json.into()))
    }

    /// An event whose payload is JSON text that you already have. It is kept byte for byte.
    ///
    /// # Errors
    /// If `json` is not one valid JSON value in UTF-8.
    pub fn raw_json(event_type: impl AsRef<str>, json: impl Into<Bytes>) -> Result<Self> {
        let json = json.into();
        let text = str::from_utf8(&json)
            .map_err(|error| Error::invalid(format!("the payload is not UTF-8: {error}")))?;
        serde_json::from_str::<IgnoredAny>(text)
            .map_err(|error| Error::invalid(format!("the payload is not JSON: {error}")))?;
        Ok(Self::new(event_type.as_ref(), Format::Json, json))
    }

    /// An event whose payload is opaque.
    pub fn bytes(event_type: impl AsRef<str>, payload: impl Into<Bytes>) -> Self {
        Self::new(event_type.as_ref(), Format::Bytes, payload.into())
    }

    fn new(event_type: &str, format: Format, payload: Bytes) -> Self {
        // Version 7 ids ascend, so the index that catches duplicates grows at one end.
        let id = Uuid::now_v7();
        Self {
            id: (&*id.hyphenated().encode_lower(&mut Uuid::encode_buffer())).into(),
            event_type: event_type.into(),
            key: None,
            time: time::timestamp(time::floor(Timestamp::now())),
            format,
            payload,
            extras: None,
        }
    }

    /// Replaces the generated id.
    #[must_use]
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        self.id = id.into().into();
        self
    }

    /// Sets the key. Events with one key share a partition, and so have an order.
    #[must_use]
    pub fn with_key(mut self, key: impl AsRef<str>) -> Self {
        self.key = Some(key.as_ref().into());
        self
    }

    /// Sets when it happened, rounded down to the microsecond. Late and backdated events are
    /// normal: delivery follows the order of appending, and queries follow this time.
    #[must_use]
    pub fn with_time(mut self, time: Timestamp) -> Self {
        self.time = time::timestamp(time::floor(time));
        self
    }

    /// Names the whole piece of work that this event belongs to.
    #[must_use]
    pub fn with_correlation(mut self, correlation: impl Into<String>) -> Self {
        self.extras_mut().correlation = Some(correlation.into());
        self
    }

    /// Gives the id of the event that caused this one.
    #[must_use]
    pub fn with_causation(mut self, causation: impl Into<String>) -> Self {
        self.extras_mut().causation = Some(causation.into());
        self
    }

    /// Names the program that made this event.
    #[must_use]
    pub fn with_producer(mut self, producer: impl Into<String>) -> Self {
        self.extras_mut().producer = Some(producer.into());
        self
    }

    /// Names the payload's schema or its version. Rheo stores the name and checks nothing.
    #[must_use]
    pub fn with_schema(mut self, schema: impl Into<String>) -> Self {
        self.extras_mut().schema = Some(schema.into());
        self
    }

    /// Sets a header, replacing any of the same name.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extras_mut().headers.insert(name.into(), value.into());
        self
    }

    fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// The id, unique within the event's partition.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The type.
    pub fn event_type(&self) -> &str {
        &self.event_type
    }

    /// The key, if it has one.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// When it happened.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// How to read the payload.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The payload, byte for byte as it was given.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// Reads the payload as JSON.
    ///
    /// # Errors
    /// With serde's message if it is not a `T`, and if the payload was erased.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        if self.format == Format::Erased {
            return Err(Error::invalid(ERASED_PAYLOAD));
        }
        serde_json::from_slice(&self.payload)
            .map_err(|error| Error::invalid(format!("the payload does not decode: {error}")))
    }

    /// The piece of work that this event belongs to.
    pub fn correlation(&self) -> Option<&str> {
        self.extras.as_ref()?.correlation.as_deref()
    }

    /// The id of the event that caused this one.
    pub fn causation(&self) -> Option<&str> {
        self.extras.as_ref()?.causation.as_deref()
    }

    /// The program that made this event.
    pub fn producer(&self) -> Option<&str> {
        self.extras.as_ref()?.producer.as_deref()
    }

    /// The name of the payload's schema.
    pub fn schema(&self) -> Option<&str> {
        self.extras.as_ref()?.schema.as_deref()
    }

    /// One header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.extras.as_ref()?.headers.get(name).map(String::as_str)
    }

    /// Every header, sorted by name.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let headers = self.extras.iter().flat_map(|extras| &extras.headers);
        headers.map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Bytes in the payload and every text field: what buffers and batches are bounded by.
    pub(crate) fn size(&self) -> usize {
        let texts =
            [self.key(), self.correlation(), self.causation(), self.producer(), self.schema()];
        self.id.len()
            + self.event_type.len()
            + self.payload.len()
            + texts.into_iter().flatten().map(str::len).sum::<usize>()
            + self.headers().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }
}

// Payloads and headers can hold secrets, so neither is shown.
impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("id", &self.id)
            .field("type", &self.event_type)
            .field("key", &self.key)
            .field("time", &self.time)
            .field("payload", &format_args!("{:?}, {} bytes", self.format, self.payload.len()))
            .finish_non_exhaustive()
    }
}
