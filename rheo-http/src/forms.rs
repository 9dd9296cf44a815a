//! The shapes of values in requests and answers, from which the OpenAPI description is made.
//!
//! The answers are written by `rheo_core::json`, as the `rheo` command prints them, so their types
//! here only describe. A test holds every route's real answer against its description.

#![allow(dead_code, reason = "the types of answers are described, and never made")]

use std::{collections::BTreeMap, time::Duration};

use rheo_core::{Filter, parse};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, value::RawValue};

use crate::problem::{self, Result};

/// A length of time, in seconds.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(with = "f64", inline)]
pub(crate) struct Seconds(pub(crate) Duration);

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> std::result::Result<Self, String> {
        let length = Duration::try_from_secs_f64(seconds);
        length.map(Self).map_err(|_| format!("{seconds:?} is not a length of time in seconds"))
    }
}

/// A time as it was written. A number keeps all its digits, which a double would not.
#[derive(Debug, JsonSchema)]
#[schemars(with = "TextOrNumber", inline)]
pub(crate) struct Time(pub(crate) String);

/// RFC 3339, or a Unix time.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum TextOrNumber {
    Text(String),
    Number(f64),
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(json: D) -> std::result::Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(json)?;
        Ok(Self(serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned())))
    }
}

/// Which of a group's events may be in flight together.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    Any,
    Key,
    Strict,
}

impl From<Order> for rheo_core::Order {
    fn from(order: Order) -> Self {
        match order {
            Order::Any => Self::Any,
            Order::Key => Self::PerKey,
            Order::Strict => Self::Strict,
        }
    }
}

/// A filter, by the names that a query takes in its URL, such as `{"type":"placed"}`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[schemars(rename = "Filter")]
pub(crate) struct Tests(BTreeMap<String, Values>);

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a filter's value is text, or a list of texts")]
#[schemars(inline)]
enum Values {
    One(String),
    Many(Vec<String>),
}

impl Tests {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn filter(&self) -> Result<Filter> {
        let mut tests = Vec::new();
        for (name, values) in &self.0 {
            match values {
                Values::One(value) => tests.push((name, value)),
                // It would otherwise be no test at all, and let everything through.
                Values::Many(values) if values.is_empty() => {
                    return Err(problem::Problem::invalid(format!(
                        "the list of {name:?} is empty"
                    )));
                }
                Values::Many(values) => tests.extend(values.iter().map(|value| (name, value))),
            }
        }
        Ok(parse::filter(tests)?)
    }
}

/// Reads a member that is there as `Some`, even if it is `null`.
pub(crate) fn even_null<'a, D: Deserializer<'a>>(
    json: D,
) -> std::result::Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

/// Why a request failed.
#[derive(JsonSchema)]
pub(crate) struct Problem {
    title: String,
    status: u16,
    /// Rheo's `ErrorKind`. Only `OutcomeUnknown` leaves a change in doubt.
    kind: String,
    detail: String,
}

/// A stored event.
#[derive(JsonSchema)]
pub(crate) struct Record {
    id: String,
    stream: String,
    partition: u32,
    sequence: u64,
    r#type: String,
    key: Option<String>,
    time: String,
    recorded_at: String,
    /// A payload that is JSON, byte for byte.
    payload: Option<Value>,
    /// Any other payload.
    payload_base64: Option<String>,
    erased: Option<bool>,
    correlation: Option<String>,
    causation: Option<String>,
    producer: Option<String>,
    schema: Option<String>,
    headers: Option<BTreeMap<String, String>>,
}

#[derive(JsonSchema)]
pub(crate) struct Page {
    records: Vec<Record>,
    /// The `bookmark` of the next page, if there is one.
    next: Option<String>,
}

/// How many events the request has counted, or has changed.
#[derive(JsonSchema)]
pub(crate) struct Count {
    events: u64,
}

#[derive(JsonSchema)]
pub(crate) struct Appended {
    /// One for each event, in order. An event that has been scheduled has only its `id`.
    results: Vec<AppendResult>,
    /// With a delay, how many events were scheduled, and how many ids had been already.
    scheduled: Option<u64>,
    duplicates: Option<u64>,
}

#[derive(JsonSchema)]
struct AppendResult {
    id: String,
    partition: Option<u32>,
    sequence: Option<u64>,
    /// Whether the partition had this id already. The position is then that of the first copy.
    duplicate: Option<bool>,
}

#[derive(JsonSchema)]
pub(crate) struct Scheduled {
    /// The soonest first.
    scheduled: Vec<ScheduledEvent>,
    more: bool,
}

/// It has the other members of a record too, but for its position and `recorded_at`.
#[derive(JsonSchema)]
struct ScheduledEvent {
    id: String,
    due: String,
}

#[derive(JsonSchema)]
pub(crate) struct Cancelled {
    /// It is false if the event has been sent.
    cancelled: bool,
}

#[derive(JsonSchema)]
pub(crate) struct Deliveries {
    deliveries: Vec<Delivery>,
}

#[derive(JsonSchema)]
struct Delivery {
    #[serde(flatten)]
    record: Record,
    /// One more than the number of attempts that have failed.
    attempt: u32,
    redriven: bool,
    receipt: String,
    /// For how long nobody else gets the event.
    lease_seconds: f64,
}

#[derive(JsonSchema)]
pub(crate) struct Settled {
    /// One for each receipt, in order.
    results: Vec<SettleResult>,
}

#[derive(JsonSchema)]
#[serde(rename_all = "snake_case")]
enum SettleResult {
    Ok,
    AlreadySettled,
    LeaseLost,
}

#[derive(JsonSchema)]
pub(crate) struct Streams {
    streams: Vec<Stream>,
}

#[derive(JsonSchema)]
pub(crate) struct Stream {
    stream: String,
    partitions: u32,
    events: u64,
    groups: Vec<String>,
    max_age_seconds: Option<f64>,
    max_events: Option<u64>,
    max_bytes: Option<u64>,
    max_payload: u64,
    heads: Vec<u64>,
    floors: Vec<u64>,
}

#[derive(JsonSchema)]
pub(crate) struct Trimmed {
    removed: u64,
    retained: u64,
    held_back: BTreeMap<String, u64>,
    overtaken: BTreeMap<String, u64>,
}

#[derive(JsonSchema)]
pub(crate) struct Groups {
    groups: Vec<Group>,
}

#[derive(JsonSchema)]
pub(crate) struct Group {
    stream: String,
    group: String,
    order: Order,
    max_attempts: u32,
    lease_seconds: f64,
    paused: bool,
    filter: Option<String>,
    start: String,
    longest_hold_seconds: f64,
    retry_delay_seconds: f64,
    max_retry_delay_seconds: f64,
    block_on_dead: bool,
}

#[derive(JsonSchema)]
pub(crate) struct Lags {
    groups: Vec<Lag>,
}

#[derive(JsonSchema)]
pub(crate) struct Lag {
    stream: String,
    group: String,
    lag: u64,
    in_flight: u64,
    waiting: u64,
    dead: u64,
    blocking: u64,
    staged: u64,
    missed: u64,
    age_seconds: Option<f64>,
    held_up: Option<String>,
}

#[derive(JsonSchema)]
pub(crate) struct Sought {
    replayed: u64,
    skipped: u64,
}

#[derive(JsonSchema)]
pub(crate) struct Pending {
    pending: Vec<PendingEvent>,
}

#[derive(JsonSchema)]
pub(crate) struct PendingEvent {
    partition: u32,
    sequence: u64,
    id: String,
    key: Option<String>,
    #[serde(flatten)]
    state: State,
}

/// Where an event stands in a group. Each state has further members of its own.
#[derive(JsonSchema)]
struct State {
    /// Such as `in_flight`, `waiting`, `parked`, `dead` or `settled`.
    state: String,
}

#[derive(JsonSchema)]
pub(crate) struct DeadLetters {
    dead: Vec<DeadLetter>,
    /// The `after` of the next page, if there is one.
    next: Option<String>,
}

#[derive(JsonSchema)]
struct DeadLetter {
    #[serde(flatten)]
    record: Record,
    attempts: u32,
    reason: String,
    died_at: String,
}

#[derive(JsonSchema)]
pub(crate) struct Redriven {
    redriven: u64,
    no_room: u64,
    already_due: u64,
}

#[derive(JsonSchema)]
pub(crate) struct Explanation {
    #[serde(flatten)]
    record: Record,
    causes: Vec<Record>,
    effects: Vec<Record>,
    more: bool,
    groups: Vec<GroupState>,
}

#[derive(JsonSchema)]
struct GroupState {
    group: String,
    #[serde(flatten)]
    state: State,
}

#[derive(JsonSchema)]
pub(crate) struct Health {
    healthy: bool,
    /// Empty for a caller that may not read every stream.
    problems: Vec<String>,
}

/// An empty object.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}
