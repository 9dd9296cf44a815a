//! A record's line. It is written by hand, since `consume` spends most of its time here.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{Timestamp, fmt::temporal::DateTimePrinter};
use rheo_core::{Format, Record};
use serde::Serialize;

use super::Printable;

/// A record as it is printed, with what a command knows about it besides.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line<'a> {
    record: &'a Record,
    attempt: Option<u32>,
    is_exact: bool,
}

impl<'a> Line<'a> {
    pub(crate) fn new(record: &'a Record) -> Self {
        Self { record, attempt: None, is_exact: false }
    }

    /// The line of an export, from which every byte of the payload can be had again.
    pub(crate) fn exact(record: &'a Record) -> Self {
        Self { is_exact: true, ..Self::new(record) }
    }

    /// The line of a record that is being consumed.
    pub(crate) fn delivered(record: &'a Record, attempt: u32) -> Self {
        Self { attempt: Some(attempt), ..Self::new(record) }
    }

    /// Writes all but the closing brace, so that the caller can add a [`member`].
    pub(crate) fn write_open(&self, line: &mut Vec<u8>) {
        let record = self.record;
        line.extend_from_slice(b"{\"id\":");
        value(line, record.id());
        member(line, "stream", record.stream());
        member(line, "partition", &record.position().partition());
        member(line, "sequence", &record.position().sequence());
        member(line, "type", record.event_type());
        member(line, "key", &record.key());
        time(line, "time", record.time());
        time(line, "recorded_at", record.recorded_at());
        match record.format() {
            Format::Json if self.is_exact && !survives_printing(record.payload()) => {
                member(line, "payload_base64", &BASE64_STANDARD.encode(record.payload()));
                member(line, "json", &true);
            }
            Format::Json => {
                name(line, "payload");
                on_one_line(line, record.payload());
            }
            Format::Erased => line.extend_from_slice(b",\"payload\":null,\"erased\":true"),
            _ => member(line, "payload_base64", &BASE64_STANDARD.encode(record.payload())),
        }
        for (name, text) in [
            ("correlation", record.correlation()),
            ("causation", record.causation()),
            ("producer", record.producer()),
            ("schema", record.schema()),
        ] {
            if let Some(text) = text {
                member(line, name, text);
            }
        }
        if record.headers().next().is_some() {
            member(
                line,
                "headers",
                &record.headers().collect::<std::collections::BTreeMap<_, _>>(),
            );
        }
        if let Some(attempt) = self.attempt {
            member(line, "attempt", &attempt);
        }
    }

    /// The payload as a table shows it.
    fn payload(&self) -> String {
        match self.record.format() {
            Format::Json => {
                let json = String::from_utf8_lossy(self.record.payload());
                json.lines().map(str::trim_ascii).collect::<Vec<_>>().join(" ")
            }
            Format::Erased => "(erased)".into(),
            _ => format!("({} bytes)", self.record.payload().len()),
        }
    }
}

impl Printable for Line<'_> {
    fn write_json(&self, line: &mut Vec<u8>) {
        self.write_open(line);
        line.push(b'}');
    }

    fn cells(&self) -> Vec<(&'static str, String)> {
        let record = self.record;
        let mut cells = vec![
            ("position", record.position().to_string()),
            ("time", format!("{:.0}", record.time())),
            ("type", record.event_type().into()),
            ("key", record.key().unwrap_or("-").into()),
        ];
        cells.extend(self.attempt.map(|attempt| ("attempt", attempt.to_string())));
        cells.push(("payload", self.payload()));
        cells
    }
}

/// Adds a member to an object that already has one. `called` must need no escapes.
pub(crate) fn member(line: &mut Vec<u8>, called: &str, content: &(impl Serialize + ?Sized)) {
    name(line, called);
    value(line, content);
}

fn name(line: &mut Vec<u8>, name: &str) {
    line.extend_from_slice(b",\"");
    line.extend_from_slice(name.as_bytes());
    line.extend_from_slice(b"\":");
}

fn value(line: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(line, value).expect("text and numbers can be written to memory");
}

fn time(line: &mut Vec<u8>, called: &str, time: Timestamp) {
    const PRINTER: DateTimePrinter = DateTimePrinter::new();
    name(line, called);
    line.push(b'"');
    PRINTER.print_timestamp(&time, &mut *line).expect("a time can be written to memory");
    line.push(b'"');
}

/// Space around a value would become part of the line that holds it.
fn survives_printing(json: &[u8]) -> bool {
    json.trim_ascii().len() == json.len() && memchr::memchr2(b'\n', b'\r', json).is_none()
}

/// Valid JSON has line breaks only between its tokens, where a space means the same.
fn on_one_line(line: &mut Vec<u8>, mut json: &[u8]) {
    while let Some(at) = memchr::memchr2(b'\n', b'\r', json) {
        line.extend_from_slice(&json[..at]);
        line.push(b' ');
        json = &json[at + if json[at..].starts_with(b"\r\n") { 2 } else { 1 }..];
    }
    line.extend_from_slice(json);
}
