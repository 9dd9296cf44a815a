//! Records and deliveries as results.

use rheo_core::{Delivery, Event, Format, Record, ScheduledEvent, json::Object};

use super::Printable;

impl Printable for Record {
    fn write_json(&self, line: &mut Vec<u8>) {
        Object::new(line).record(self).end();
    }

    fn cells(&self) -> Vec<(&'static str, String)> {
        cells(self, None)
    }
}

impl Printable for Delivery {
    fn write_json(&self, line: &mut Vec<u8>) {
        Object::new(line).delivery(self).end();
    }

    fn cells(&self) -> Vec<(&'static str, String)> {
        cells(self, Some(self.attempt()))
    }
}

impl Printable for ScheduledEvent {
    fn write_json(&self, line: &mut Vec<u8>) {
        Object::new(line).scheduled_event(self).end();
    }

    fn cells(&self) -> Vec<(&'static str, String)> {
        vec![
            ("due", format!("{:.0}", self.due)),
            ("id", self.event.id().into()),
            ("type", self.event.event_type().into()),
            ("key", self.event.key().unwrap_or("-").into()),
            ("payload", payload(&self.event)),
        ]
    }
}

fn cells(record: &Record, attempt: Option<u32>) -> Vec<(&'static str, String)> {
    let mut cells = vec![
        ("position", record.position().to_string()),
        ("time", format!("{:.0}", record.time())),
        ("type", record.event_type().into()),
        ("key", record.key().unwrap_or("-").into()),
    ];
    cells.extend(attempt.map(|attempt| ("attempt", attempt.to_string())));
    cells.push(("payload", payload(record)));
    cells
}

fn payload(record: &Event) -> String {
    match record.format() {
        Format::Json => {
            let json = String::from_utf8_lossy(record.payload());
            json.lines().map(str::trim_ascii).collect::<Vec<_>>().join(" ")
        }
        Format::Erased => "(erased)".into(),
        _ => format!("({} bytes)", record.payload().len()),
    }
}
