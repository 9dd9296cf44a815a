//! Events to test with, and ways to read them back.

use std::ops::Range;

use rheo_core::{Event, Record, Timestamp};

/// An event that has `n` as its id, and as the field `n` of its payload.
pub fn one(n: u64) -> Event {
    Event::raw_json("numbered", format!(r#"{{"n":{n}}}"#)).unwrap().with_id(n.to_string())
}

/// [`one`] event for each number.
pub fn numbered(numbers: Range<u64>) -> impl Iterator<Item = Event> {
    numbers.map(one)
}

/// The same, all with one key.
pub fn keyed(key: &str, numbers: Range<u64>) -> impl Iterator<Item = Event> + use<> {
    let key = key.to_owned();
    numbered(numbers).map(move |event| event.with_key(&key))
}

/// The same, dealt in turn to the keys `k0`, `k1` and so on.
pub fn dealt(keys: u64, numbers: Range<u64>) -> impl Iterator<Item = Event> {
    numbered(numbers).map(move |event| {
        let key = format!("k{}", number(&event) % keys);
        event.with_key(key)
    })
}

/// An event with every field set, each to text that a careless backend would mangle.
pub fn full_event() -> Event {
    Event::raw_json("order.placed", r#" {"b": 1.10, "a": "\u00e9"} "#)
        .unwrap()
        .with_id("$id 'one'")
        .with_key("Zoë \"the\" key")
        .with_time(Timestamp::from_microsecond(1_234_567_890_123_456).unwrap())
        .with_correlation("{corr,elation}")
        .with_causation("NULL")
        .with_producer("back\\slash")
        .with_schema("v1\n")
        .with_header("$a.b", "")
        .with_header("traceparent", "00-😀-01")
}

/// The number of an event from [`numbered`].
pub fn number(event: &Event) -> u64 {
    event.id().parse().unwrap()
}

/// The numbers of records from [`numbered`], in the order given.
pub fn numbers(records: &[Record]) -> Vec<u64> {
    records.iter().map(|record| number(record)).collect()
}

/// The sequences of `records`, in the order given.
pub fn sequences(records: &[Record]) -> Vec<u64> {
    records.iter().map(|record| record.position().sequence()).collect()
}

/// So many seconds after 1970 began.
pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// `items` in ascending order.
pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}
