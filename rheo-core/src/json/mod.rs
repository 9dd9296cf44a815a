//! The JSON forms of Rheo's values, as the `rheo` command prints them.
//!
//! An [`Object`] writes one JSON object, with no line break in it, to the end of a buffer. It has a
//! method for each kind of value, and the caller may add members of its own.
//!
//! ```
//! use rheo_core::{Event, Record, json::Object};
//!
//! let records = Record::test([Event::raw_json("placed", r#"{"total":12.50}"#)?]);
//! let mut body = Vec::new();
//! Object::new(&mut body).array("records", &records, Object::record).member("more", &false).end();
//!
//! // A payload is copied as it was stored, so its numbers keep their digits.
//! assert!(body.ends_with(br#""payload":{"total":12.50}}],"more":false}"#));
//! # Ok::<(), rheo_core::Error>(())
//! ```

mod read;
mod record;
mod status;

use std::time::Duration;

use jiff::{Timestamp, fmt::temporal::DateTimePrinter};
pub use read::{read_manifest, read_record};
use serde::Serialize;

/// A JSON object that is being written. Members appear in the order of the calls.
///
/// It writes straight into the buffer, with no tree of values in between, since printing records is
/// most of the work of `rheo consume`.
#[derive(Debug)]
#[must_use = "the object is not whole until `end` is called"]
pub struct Object<'a> {
    buffer: &'a mut Vec<u8>,
    is_empty: bool,
    is_verbatim: bool,
}

impl<'a> Object<'a> {
    /// Begins an object after whatever `buffer` holds.
    pub fn new(buffer: &'a mut Vec<u8>) -> Self {
        buffer.push(b'{');
        Self { buffer, is_empty: true, is_verbatim: false }
    }

    /// Keeps the line breaks in JSON payloads from here on, so the object may take several lines.
    pub fn verbatim(self) -> Self {
        Self { is_verbatim: true, ..self }
    }

    /// Adds a member.
    ///
    /// # Panics
    /// If `value` has no JSON form, as with a map whose keys are not text.
    pub fn member(mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.escaped_name(name);
        self.value(value)
    }

    /// Adds an array with an object for each of `items`, whose members `form` adds.
    pub fn array<T>(
        mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        mut form: impl FnMut(Self, T) -> Self,
    ) -> Self {
        self.escaped_name(name);
        let Self { mut buffer, is_verbatim, .. } = self;
        buffer.push(b'[');
        for (index, item) in items.into_iter().enumerate() {
            buffer.extend((index > 0).then_some(b','));
            buffer = form(Self { is_verbatim, ..Self::new(buffer) }, item).buffer;
            buffer.push(b'}');
        }
        buffer.push(b']');
        Self { buffer, is_empty: false, is_verbatim }
    }

    /// Writes the closing brace.
    pub fn end(self) {
        self.buffer.push(b'}');
    }

    /// Adds one of Rheo's own members, whose names need no escapes.
    fn put(mut self, name: &'static str, value: &(impl Serialize + ?Sized)) -> Self {
        self.name(name);
        self.value(value)
    }

    fn time(mut self, name: &'static str, time: Timestamp) -> Self {
        const PRINTER: DateTimePrinter = DateTimePrinter::new();
        self.name(name);
        self.buffer.push(b'"');
        PRINTER.print_timestamp(&time, &mut *self.buffer).expect("a time can be written to memory");
        self.buffer.push(b'"');
        self
    }

    /// Adds a duration as seconds, to the millisecond.
    fn seconds(self, name: &'static str, duration: impl Into<Option<Duration>>) -> Self {
        self.put(name, &duration.into().map(|duration| duration.as_millis() as f64 / 1000.0))
    }

    #[inline]
    fn name(&mut self, name: &'static str) {
        self.separate();
        self.buffer.push(b'"');
        self.buffer.extend_from_slice(name.as_bytes());
        self.buffer.extend_from_slice(b"\":");
    }

    fn escaped_name(&mut self, name: &str) {
        self.separate();
        serde_json::to_writer(&mut *self.buffer, name).expect("text can be written to memory");
        self.buffer.push(b':');
    }

    #[inline]
    fn separate(&mut self) {
        if !std::mem::take(&mut self.is_empty) {
            self.buffer.push(b',');
        }
    }

    fn value(self, value: &(impl Serialize + ?Sized)) -> Self {
        serde_json::to_writer(&mut *self.buffer, value).expect("the value has a JSON form");
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_names_are_escaped_and_arrays_nest() {
        let mut buffer = Vec::new();
        Object::new(&mut buffer)
            .array("none", [0; 0], |object, _| object)
            .array("a\"\n", [1, 2], |object, number| object.member("n", &number))
            .member("last", &())
            .end();
        assert_eq!(buffer, br#"{"none":[],"a\"\n":[{"n":1},{"n":2}],"last":null}"#);
    }
}
