//! Makes a change's events, byte for byte as trigger capture does.

use rheo_core::{Event, Result, StreamInfo, Timestamp, limits};
use sha2::{Digest, Sha256};

use super::{
    Change, Layout, Row, Rows,
    json::{self, Form},
};
use crate::{
    protocol::{Operation, Value},
    remedy::start_again,
    state::{Definition, Mark},
};

/// Makes the events of one capture, for its stream as that is now.
pub(crate) struct EventMaker {
    capture: Definition,
    partitions: usize,
    max_payload: usize,
    /// The last commit time, and its text. A transaction's changes come together.
    committed: (Timestamp, String),
    /// Payloads are written here, and copied out at their exact size.
    buffer: Vec<u8>,
}

/// How much of its rows a payload has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    Everything,
    Keys,
    Nothing,
}

impl EventMaker {
    pub(crate) fn new(capture: &Definition, stream: &StreamInfo) -> Self {
        Self {
            capture: capture.clone(),
            partitions: stream.partitions.len(),
            max_payload: stream.max_payload,
            committed: (Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH.to_string()),
            buffer: Vec::new(),
        }
    }

    /// Adds to `events` those of a change that has been [converted](super::convert()).
    pub(crate) fn make(
        &mut self,
        change: &Change<'_>,
        events: &mut Vec<(Mark, Event)>,
    ) -> Result<()> {
        let Some(Rows { layout, operation, old, new, is_backfill }) = &change.rows else {
            return self.truncate(change, events);
        };
        let (old, new) = (old.as_ref(), new.as_ref());
        let old_key = old.map(|row| self.key(layout, row)).transpose()?;
        let new_key = new.map(|row| self.key(layout, row)).transpose()?;
        let has_moved = old_key.is_some() && old_key != new_key;
        if let Some(key) = old_key.as_ref().filter(|_| has_moved) {
            let event = Event::raw_json("delete", self.payload(layout, old, None))?;
            events.push((change.mark, self.label(event, change.mark, change.xid).with_key(key)));
        }
        let Some(key) = new_key else { return Ok(()) };
        let mut event = if *operation == Operation::Update && !has_moved {
            Event::raw_json("update", self.payload(layout, old.filter(|row| row.is_whole), new))?
        } else {
            Event::raw_json("insert", self.payload(layout, None, new))?
        };
        if *is_backfill {
            event = event.with_header("backfill", "true");
        }
        // The values that it lacks are those of the row that it was.
        let lacks_values = || new.is_some_and(|row| row.values.contains(&Value::Unchanged));
        if let Some(old_key) = old_key.filter(|_| has_moved && lacks_values()) {
            event = event.with_header("old_key", old_key);
        }
        let mark = Mark { ordinal: change.mark.ordinal + 1, ..change.mark };
        events.push((mark, self.label(event, mark, change.xid).with_key(key)));
        Ok(())
    }

    /// Only a partition has an order, so each gets an event. With no key, it is the id that routes it.
    fn truncate(&mut self, change: &Change<'_>, events: &mut Vec<(Mark, Event)>) -> Result<()> {
        let event = Event::raw_json("truncate", r#"{"old":null,"new":null}"#)?;
        let event = self.label(event, change.mark, change.xid);
        let (mut is_reached, mut tries) = (vec![false; self.partitions], 0);
        while is_reached.contains(&false) {
            let next = event.clone().with_id(format!("{}-{tries}", event.id()));
            if !std::mem::replace(&mut is_reached[partition_of(&next, self.partitions)], true) {
                events.push((change.mark, next));
            }
            tries += 1;
        }
        Ok(())
    }

    fn label(&mut self, event: Event, mark: Mark, xid: u32) -> Event {
        if self.committed.0 != mark.time {
            self.committed = (mark.time, mark.time.to_string());
        }
        (event.with_id(mark.id(&self.capture.id)).with_time(mark.time))
            .with_header("committed_at", self.committed.1.as_str())
            .with_header("table", self.capture.table.as_str())
            .with_header("transaction", xid.to_string())
    }

    /// The key's one value as text, or its several as a JSON array.
    fn key(&self, layout: &Layout, row: &Row<'_>) -> Result<String> {
        let mut json = Vec::new();
        for (place, &index) in layout.key.iter().enumerate() {
            let Value::Text(text) = &row.values[index] else {
                let cause = "a change came without the columns that were its primary key";
                return Err(start_again(cause));
            };
            json.extend_from_slice(if place > 0 { ", " } else { "" }.as_bytes());
            let field = layout.fields.iter().find(|field| field.index == index);
            field.map_or(Form::String, |field| field.form).write(text, &mut json);
        }
        let json = String::from_utf8_lossy(&json).into_owned();
        let key = if layout.key.len() > 1 {
            format!("[{json}]")
        } else if json.starts_with('"') && json != r#""""# {
            serde_json::from_str::<String>(&json).unwrap_or(json)
        } else {
            json
        };
        if key.len() > limits::KEY_BYTES {
            return Ok(format!("sha256:{}", hex::encode(&Sha256::digest(&key)[..])));
        }
        Ok(key)
    }

    /// The whole rows, or else their keys, or else only the mark that they are cut.
    fn payload(
        &mut self,
        layout: &Layout,
        old: Option<&Row<'_>>,
        new: Option<&Row<'_>>,
    ) -> Vec<u8> {
        let is_unfit = old.is_some_and(|row| row.is_unfit) || new.is_some_and(|row| row.is_unfit);
        let json = &mut self.buffer;
        for detail in [Detail::Everything, Detail::Keys, Detail::Nothing] {
            json.clear();
            write_payload(layout, old, new, detail, json);
            let is_too_deep = layout.can_nest() && json::depth(json) > limits::JSON_DEPTH;
            let is_refused = is_too_deep || is_unfit && detail == Detail::Everything;
            if json.len() <= self.max_payload && !is_refused {
                break;
            }
        }
        json.shrink_to(self.max_payload);
        json.clone()
    }
}

fn write_payload(
    layout: &Layout,
    old: Option<&Row<'_>>,
    new: Option<&Row<'_>>,
    detail: Detail,
    json: &mut Vec<u8>,
) {
    json.extend_from_slice(br#"{"old":"#);
    write_row(layout, old, detail, json);
    json.extend_from_slice(br#","new":"#);
    write_row(layout, new, detail, json);
    if detail != Detail::Everything {
        json.extend_from_slice(br#","oversized":true"#);
    } else if let Some(new) = new {
        let unchanged = layout.fields.iter().filter(|it| new.values[it.index] == Value::Unchanged);
        let names = Vec::from_iter(unchanged.map(|field| field.name.as_slice()));
        if !names.is_empty() {
            json.extend_from_slice(br#","unchanged":["#);
            json.extend(names.join(&b','));
            json.push(b']');
        }
    }
    json.push(b'}');
}

fn write_row(layout: &Layout, row: Option<&Row<'_>>, detail: Detail, json: &mut Vec<u8>) {
    let Some(row) = row else { return json.extend_from_slice(b"null") };
    json.push(b'{');
    let start = json.len();
    for field in &layout.fields {
        let is_wanted = match detail {
            Detail::Everything if row.is_whole => true,
            Detail::Everything | Detail::Keys => layout.key.contains(&field.index),
            Detail::Nothing => false,
        };
        let value = &row.values[field.index];
        if !is_wanted || matches!(value, Value::Unchanged) {
            continue;
        }
        if json.len() > start {
            json.extend_from_slice(b", ");
        }
        json.extend_from_slice(&field.name);
        json.extend_from_slice(b": ");
        match value {
            Value::Text(text) => field.form.write(text, json),
            _ => json.extend_from_slice(b"null"),
        }
    }
    json.push(b'}');
}

/// Where a stream of so many partitions puts `event`, by the hash in `docs/formats.md`.
pub(crate) fn partition_of(event: &Event, partitions: usize) -> usize {
    let hash = Sha256::digest(event.key().unwrap_or(event.id()));
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]) as usize % partitions
}
