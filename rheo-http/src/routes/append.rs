//! Appending: plain events, CloudEvents and webhooks.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use rheo_core::{
    Appended, Due, ErrorKind, Event, Position, Timestamp,
    limits::{HEADERS, PAYLOAD_BYTES},
    parse,
};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::cloudevents;
use crate::{
    forms::{self, Seconds, Time, even_null},
    limits::{APPEND_EVENTS, Room},
    problem::{Problem, Result},
    route::{AnObject, Answer, AtMost, Call, Input, Json, Members, Parameters, content},
};

/// About what one result takes beside its id.
const RESULT_BYTES: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewEvents {
    /// Up to 10,000.
    #[schemars(with = "Vec<NewEvent>")]
    events: AtMost<AnObject<NewEvent>, APPEND_EVENTS>,
    /// Append only if the last event of their key is at this position, such as `0:42`.
    if_last: Option<String>,
    /// Append only if their key has no event.
    #[serde(default)]
    if_new: bool,
    /// Schedule the events, to enter the stream after this long.
    delay_seconds: Option<Seconds>,
    /// Schedule the events, to enter the stream at this time.
    deliver_at: Option<Time>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewEvent {
    r#type: String,
    /// Any JSON value. It is kept byte for byte.
    #[serde(default, deserialize_with = "even_null")]
    #[schemars(with = "Option<Value>")]
    payload: Option<Box<RawValue>>,
    /// In place of `payload`, bytes that are not JSON.
    payload_base64: Option<String>,
    key: Option<String>,
    /// An id that the partition has is not stored again, so give one if you may send it twice.
    id: Option<String>,
    /// When it happened. The default is now.
    time: Option<Time>,
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    headers: Option<Members<String, HEADERS>>,
    correlation: Option<String>,
    causation: Option<String>,
    producer: Option<String>,
    schema: Option<String>,
}

/// A request to append, in whichever form it came.
pub(super) struct Batch {
    events: Vec<Event>,
    terms: Terms,
}

enum Terms {
    Plain,
    IfLast(Position),
    IfNew,
    Scheduled(Due),
}

impl Input for Batch {
    fn read(call: &Call) -> Result<Self> {
        if let Some(events) = cloudevents::read(&call.headers, &call.body)? {
            Parameters::of(call).finish()?;
            return Ok(Self { events, terms: Terms::Plain });
        }
        let Json(NewEvents { events, if_last, if_new, delay_seconds, deliver_at }) =
            Json::read(call).map_err(|problem| advise(problem, &call.body))?;
        let has_times = events.0.iter().any(|event| event.0.time.is_some());
        let scheduled = |due: Due| Terms::Scheduled(if has_times { due.keep_times() } else { due });
        let terms = match (if_last, if_new, delay_seconds, deliver_at) {
            (None, false, None, None) => Terms::Plain,
            (Some(position), false, None, None) => Terms::IfLast(position.parse()?),
            (None, true, None, None) => Terms::IfNew,
            (None, false, Some(Seconds(delay)), None) => scheduled(delay.into()),
            (None, false, None, Some(Time(text))) => scheduled(time("deliver_at", &text)?.into()),
            _ => {
                let detail = "give only one of if_last, if_new, delay_seconds and deliver_at";
                return Err(Problem::invalid(detail));
            }
        };
        Ok(Self { events: convert(events, |event| event.0.into_event())?, terms })
    }

    fn describe(schemas: &mut SchemaGenerator) -> Option<Value> {
        let one = json!({ "type": "object", "description": "A CloudEvent in JSON" });
        Some(json!({
            "required": true,
            "description": "With `ce-` headers, the body is instead the data of one CloudEvent.",
            "content": {
                "application/json": content::<NewEvents>(schemas),
                cloudevents::STRUCTURED: { "schema": one },
                cloudevents::BATCH: { "schema": { "type": "array", "items": one } },
            },
        }))
    }
}

/// Replaces `problem` with advice, if `body` is events in another form than was announced.
fn advise(problem: Problem, body: &[u8]) -> Problem {
    use cloudevents::{BATCH, STRUCTURED};
    if body.trim_ascii_start().starts_with(b"[") {
        Problem::invalid(format!(
            "the body is a list; send {{\"events\":[…]}}, or for CloudEvents send the header \
             `Content-Type: {BATCH}`"
        ))
    } else if cloudevents::is_structured(body) {
        Problem::invalid(format!(
            "the body is a CloudEvent; send the header `Content-Type: {STRUCTURED}`"
        ))
    } else {
        problem
    }
}

/// Makes an event of each of `given`, or says which one is at fault.
pub(super) fn convert<T>(
    AtMost(given): AtMost<T, APPEND_EVENTS>,
    into: fn(T) -> Result<Event>,
) -> Result<Vec<Event>> {
    let one = |(index, it)| into(it).map_err(|why| why.about(format_args!("event {index}")));
    given.into_iter().enumerate().map(one).collect()
}

pub(super) fn base64(member: &str, text: &str) -> Result<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(text);
    bytes.map_err(|why| Problem::invalid(format!("{member} is not base64: {why}")))
}

fn time(member: &str, text: &str) -> Result<Timestamp> {
    parse::time(text).map_err(|why| Problem::from(why).about(member))
}

pub(super) fn with_time(event: Event, given: Option<String>) -> Result<Event> {
    let Some(text) = given else { return Ok(event) };
    Ok(event.with_time(time("time", &text)?))
}

impl NewEvent {
    fn into_event(self) -> Result<Event> {
        let mut event = match (self.payload, self.payload_base64) {
            (Some(json), None) => {
                Event::raw_json(self.r#type, String::from(Box::<str>::from(json)))?
            }
            (None, Some(text)) => Event::bytes(self.r#type, base64("payload_base64", &text)?),
            _ => return Err(Problem::invalid("give either payload or payload_base64")),
        };
        event = self.key.into_iter().fold(event, Event::with_key);
        event = self.id.into_iter().fold(event, Event::with_id);
        event = self.correlation.into_iter().fold(event, Event::with_correlation);
        event = self.causation.into_iter().fold(event, Event::with_causation);
        event = self.producer.into_iter().fold(event, Event::with_producer);
        event = self.schema.into_iter().fold(event, Event::with_schema);
        let headers = self.headers.into_iter().flat_map(|headers| headers.0);
        event = headers.fold(event, |event, (name, it)| event.with_header(name, it));
        with_time(event, self.time.map(|time| time.0))
    }
}

pub(super) async fn append(call: Call, batch: Batch) -> Result<Answer<forms::Appended>> {
    let Batch { events, terms } = batch;
    let ids: Vec<_> = events.iter().map(|event| event.id().to_owned()).collect();
    // Reserved first, since an append that has happened must not be refused.
    let room = call.state.answers.reserve(ids.iter().map(|id| id.len() + RESULT_BYTES).sum())?;
    let (log, stream) = (call.log(), &call.names.stream);
    let key = events.first().and_then(Event::key).map(str::to_owned);
    let key = || {
        key.ok_or_else(|| {
            Problem::invalid("if_last and if_new need a key; give every event the same key")
        })
    };
    let append = match terms {
        Terms::Plain => log.append(stream, events),
        Terms::IfLast(position) => log.append(stream, events).if_last(key()?, position),
        Terms::IfNew => log.append(stream, events).if_new(key()?),
        Terms::Scheduled(due) => {
            let totals = log.schedule(stream, due, events).await?;
            return Ok(Answer::within(room, |it| {
                it.array("results", &ids, |it, id| it.member("id", id))
                    .member("scheduled", &totals.appended)
                    .member("duplicates", &totals.duplicates)
            }));
        }
    };
    Ok(results(room, &ids, &append.await?))
}

fn results(room: Room, ids: &[String], appended: &[Appended]) -> Answer<forms::Appended> {
    Answer::within(room, |object| {
        object.array("results", ids.iter().zip(appended), |object, (id, appended)| {
            object
                .member("id", id)
                .member("partition", &appended.position().partition())
                .member("sequence", &appended.position().sequence())
                .member("duplicate", &appended.is_duplicate())
        })
    })
}

/// The event of a webhook whose signature has been checked, and its stream.
pub(super) struct Webhook(Event, String);

impl Input for Webhook {
    fn read(call: &Call) -> Result<Self> {
        let settings = &call.state.settings;
        let hook = &settings.hooks[&call.names.hook];
        settings.access.check_writable()?;
        Ok(Self(hook.event(&call.headers, &call.body)?, hook.stream.clone()))
    }

    fn describe(_: &mut SchemaGenerator) -> Option<Value> {
        Some(json!({ "description": "As its sender signed it.", "content": { "*/*": {} } }))
    }
}

pub(super) async fn take_webhook(call: Call, webhook: Webhook) -> Result<Answer<forms::Appended>> {
    let (log, Webhook(event, stream)) = (call.log(), webhook);
    let ids = [event.id().to_owned()];
    let appended = match log.append(&stream, [event.clone()]).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // The sender cannot be asked for a smaller body. A conflict means that the stream exists.
            match log.create_stream(&stream).max_payload(PAYLOAD_BYTES).await {
                Err(error) if error.kind() != ErrorKind::Conflict => Err(error),
                _ => log.append(&stream, [event]).await,
            }
        }
        appended => appended,
    };
    Ok(results(Room::default(), &ids, &appended?))
}
