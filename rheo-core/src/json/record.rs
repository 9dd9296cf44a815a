//! The forms that hold a whole record.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::Object;
use crate::{DeadLetter, Delivery, Event, Explanation, Format, Received, Record, ScheduledEvent};

impl Object<'_> {
    /// Adds the members of a record, as `rheo query` prints them.
    ///
    /// A JSON payload is `payload`, as it was stored but with each line break as a space. Any other
    /// is `payload_base64`.
    pub fn record(self, record: &Record) -> Self {
        self.envelope(record).payload(record).extras(record)
    }

    /// Adds the members of a record, as `rheo export` prints them. [`read_record`](super::read_record)
    /// gives every byte of the payload back.
    pub fn exported_record(self, record: &Record) -> Self {
        if record.format() != Format::Json || survives_printing(record.payload()) {
            return self.record(record);
        }
        self.envelope(record).payload_base64(record).put("json", &true).extras(record)
    }

    /// Adds the members of the delivery's record, and `attempt`.
    pub fn delivery(self, delivery: &Delivery) -> Self {
        self.record(delivery).put("attempt", &delivery.attempt())
    }

    /// Adds the members of the received record, and `attempt`, `redriven`, `receipt` and
    /// `lease_seconds`, which is what is left of the lease.
    pub fn received(self, received: &Received) -> Self {
        self.record(received)
            .put("attempt", &received.attempt())
            .put("redriven", &received.is_redriven())
            .put("receipt", &received.receipt())
            .seconds("lease_seconds", received.lease_left())
    }

    /// Adds the members of the dead letter's record, and `attempts`, `reason` and `died_at`.
    pub fn dead_letter(self, letter: &DeadLetter) -> Self {
        self.record(&letter.record)
            .put("attempts", &letter.attempts)
            .put("reason", &letter.reason)
            .time("died_at", letter.died_at)
    }

    /// Adds the members of the explained record, and `causes`, `effects`, `more` and `groups`.
    pub fn explanation(self, explanation: &Explanation) -> Self {
        self.record(&explanation.record)
            .array("causes", &explanation.causes, Self::record)
            .array("effects", &explanation.effects, Self::record)
            .put("more", &explanation.more)
            .array("groups", &explanation.groups, |object, (group, state)| {
                object.put("group", group).state(state)
            })
    }

    /// Adds the members of an event that is yet to be sent, as `rheo scheduled list` prints them:
    /// those of a record but for its position and `recorded_at`, and `due`.
    pub fn scheduled_event(self, scheduled: &ScheduledEvent) -> Self {
        let ScheduledEvent { event, stream, due } = scheduled;
        self.put("id", event.id())
            .put("stream", stream)
            .time("due", *due)
            .put("type", event.event_type())
            .put("key", &event.key())
            .time("time", event.time())
            .payload(event)
            .extras(event)
    }

    fn envelope(self, record: &Record) -> Self {
        self.put("id", record.id())
            .put("stream", record.stream())
            .position(record.position())
            .put("type", record.event_type())
            .put("key", &record.key())
            .time("time", record.time())
            .time("recorded_at", record.recorded_at())
    }

    fn payload(mut self, record: &Event) -> Self {
        match record.format() {
            Format::Json => {
                self.name("payload");
                match self.is_verbatim {
                    true => self.buffer.extend_from_slice(record.payload()),
                    false => on_one_line(self.buffer, record.payload()),
                }
                self
            }
            Format::Erased => self.put("payload", &()).put("erased", &true),
            Format::Bytes => self.payload_base64(record),
        }
    }

    fn payload_base64(self, record: &Event) -> Self {
        self.put("payload_base64", &BASE64_STANDARD.encode(record.payload()))
    }

    /// The members that appear only where they are set.
    fn extras(mut self, record: &Event) -> Self {
        for (name, text) in [
            ("correlation", record.correlation()),
            ("causation", record.causation()),
            ("producer", record.producer()),
            ("schema", record.schema()),
        ] {
            if let Some(text) = text {
                self = self.put(name, text);
            }
        }
        match record.headers().next() {
            Some(_) => self.put("headers", &record.headers().collect::<BTreeMap<_, _>>()),
            None => self,
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Timestamp, json::read_record};

    #[test]
    fn a_record_is_one_line_and_an_exported_one_keeps_every_byte() {
        let event = Event::raw_json("t", "[1.10,\r\n2]").unwrap().with_id("i");
        let event = event.with_time(Timestamp::UNIX_EPOCH).with_header("h", "\"");
        let record = &Record::test([event])[0];
        let (mut plain, mut exported) = (Vec::new(), Vec::new());
        Object::new(&mut plain).record(record).end();
        Object::new(&mut exported).exported_record(record).end();

        let expected = concat!(
            r#"{"id":"i","stream":"test","partition":0,"sequence":1,"type":"t","key":null,"#,
            r#""time":"1970-01-01T00:00:00Z","recorded_at":"1970-01-01T00:00:00Z","#,
            r#""payload":[1.10, 2],"headers":{"h":"\""}}"#
        );
        assert_eq!(str::from_utf8(&plain).unwrap(), expected);
        let read = read_record(str::from_utf8(&exported).unwrap()).unwrap();
        assert_eq!(read.event(), record.event());
    }
}
