//! Following a stream as server-sent events.
//!
//! An event's id holds the next position of every partition, so a client can resume at any replica.
//! Users' text appears only inside JSON, on `data` lines, and so cannot end a frame or begin a field.

use std::{convert::Infallible, io::Write, time::Duration};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use rheo_core::{Filter, Position, Record, Start, TailPage, json::Object, parse};
use schemars::SchemaGenerator;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    problem::{Problem, Result},
    route::{Call, Input, Output, Parameter, Parameters},
};

/// What is read at a time. It is all that a client that has stopped reading keeps in memory.
const PAGE_RECORDS: usize = 96;
const PAGE_BYTES: usize = 24 << 10;

/// The longest silence. Proxies close quiet connections, and only a write finds a client gone.
const HEARTBEAT: Duration = Duration::from_secs(15);

pub(super) struct Follow {
    filter: Filter,
    start: Start,
    resume: Option<Vec<Position>>,
}

impl Input for Follow {
    fn read(call: &Call) -> Result<Self> {
        let last = call.headers.get("last-event-id").filter(|id| !id.is_empty());
        let resume = last.map(|id| {
            let id = String::from_utf8_lossy(id.as_bytes());
            let positions: rheo_core::Result<_> = id.split(',').map(str::parse).collect();
            positions.map_err(|why| Problem::from(why).about("Last-Event-ID"))
        });
        let mut parameters = Parameters::of(call);
        let start = parameters.take("start", parse::seek_target)?;
        let from = parameters.peek("from").and_then(|from| parse::time(from).ok());
        let start = start.or(from.map(Start::Time)).unwrap_or(Start::End);
        Ok(Self { start, resume: resume.transpose()?, filter: parameters.filter()? })
    }

    fn parameters() -> Vec<Parameter> {
        let meaning = "`beginning`, `end` or a time. The header `Last-Event-ID` overrides it";
        [&Parameters::FILTER[..], &[("start", "string", meaning)]].concat()
    }
}

pub(super) struct Events(Body);

impl IntoResponse for Events {
    fn into_response(self) -> Response {
        // The second stops nginx from holding events back.
        let headers =
            [(header::CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")];
        (headers, self.0).into_response()
    }
}

impl Output for Events {
    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({ "text/event-stream": { "schema": { "type": "string" } } })
    }
}

pub(super) async fn tail(call: Call, follow: Follow) -> Result<Events> {
    let tail = call.log().tail(&call.names.stream).matching(follow.filter).start(follow.start);
    let tail = follow.resume.into_iter().fold(tail, |tail, next| tail.resume(next));
    let tail = if call.state.settings.access.read_only { tail.read_only() } else { tail };
    let pages = tail.pages(PAGE_RECORDS, PAGE_BYTES).await?;
    let (budget, stop) = (call.state.tails.clone(), call.state.settings.stop.clone());
    let chunks = stream::unfold((pages, budget), |(mut pages, budget)| async move {
        let chunk = match timeout(HEARTBEAT, pages.next()).await {
            Ok(page) => {
                let frames = page?.map_or_else(|error| failure(&error.into()), frames);
                // With no room, the stream ends, and its client comes back for this same page.
                budget.reserve(frames.len()).ok()?.fill(frames)
            }
            Err(_) => Bytes::from_static(b":\n\n"),
        };
        Some((Ok::<_, Infallible>(chunk), (pages, budget)))
    });
    Ok(Events(Body::from_stream(chunks.take_until(stop.cancelled_owned()))))
}

fn frames(TailPage { missed, records, mut next, .. }: TailPage) -> Vec<u8> {
    let (mut frames, end) = (Vec::new(), next.clone());
    if missed > 0 {
        frames.extend(b"event: gap\ndata: ");
        Object::new(&mut frames).member("missed", &missed).end();
        frames.extend(b"\n\n");
    }
    for record in &records {
        let (partition, sequence) = (record.position().partition(), record.position().sequence());
        next[partition as usize] = Position::new(partition, sequence + 1);
        id(&mut frames, &next);
        data(&mut frames, record);
    }
    // An id with no data moves the client's place, past events that the filter skipped.
    if records.is_empty() || next != end {
        id(&mut frames, &end);
        frames.push(b'\n');
    }
    frames
}

fn id(frames: &mut Vec<u8>, next: &[Position]) {
    for (index, position) in next.iter().enumerate() {
        let before = if index == 0 { "id: " } else { "," };
        write!(frames, "{before}{position}").expect("text can be written to memory");
    }
    frames.push(b'\n');
}

/// A client joins `data` lines with line feeds, so those in a payload survive. The format cannot carry
/// a carriage return, which JSON has only between tokens, where a space means the same.
fn data(frames: &mut Vec<u8>, record: &Record) {
    let mut json = Vec::new();
    Object::new(&mut json).verbatim().record(record).end();
    for line in json.split(|&byte| byte == b'\n') {
        frames.extend(b"data: ");
        frames.extend(line.iter().map(|&byte| if byte == b'\r' { b' ' } else { byte }));
        frames.push(b'\n');
    }
    frames.push(b'\n');
}

fn failure(problem: &Problem) -> Vec<u8> {
    let mut frame = b"event: problem\ndata: ".to_vec();
    problem.write(&mut frame);
    frame.extend(b"\n\n");
    frame
}
