//! Comparisons, fields, wildcards, positions and bookmarks, and the evaluator of JSON payloads.
//!
//! The first line of an input is read as each of those, and the rest is a payload or a key.

use std::{
    cmp::Ordering,
    fmt::{Debug, Display},
    str::FromStr,
};

use rheo_core::{
    Bookmark, Comparison, Event, Field, Filter, Format, Position, Record, limits,
    store::{self, Batch, Narrowing, Row, StreamId, StreamRef},
};
use serde_json::Value;

pub(crate) fn examples() -> Vec<Vec<u8>> {
    let examples = [
        "quote.rate>=2.5\n{\"quote\":{\"rate\":2.50,\"other\":[1,{}]}}",
        "n < -1e3\n{\"n\":1,\"\\u006e\":-1000}",
        "name=Japan\n {\"name\" : \"J\\u0061pan\"}",
        "name>\"\\ud83d\\ude00\"\n{\"name\":\"é\"}",
        "\"a.b\".c exists\n{\"a.b\":{\"c\":null}}",
        "a!={\"x\":[1,true],\"y\":null}\n{\"a\":{\"y\":null,\"x\":[1.0,true]}}",
        "a<=false\n{\"a\":true}",
        "fx.*.>\nfx.eur.spot",
        "3:42",
        "3:42@-1221483840000000",
    ];
    examples.map(Vec::from).into()
}

pub(crate) fn check(bytes: &[u8]) {
    let Some((text, subject)) = crate::two_texts(bytes) else { return };
    round_trip::<Field>(text);
    round_trip::<Position>(text);
    round_trip::<Bookmark>(text);
    let record = record(subject);

    let (pattern, name): (Vec<_>, Vec<_>) =
        (text.split('.').collect(), subject.split('.').collect());
    // A `>` before the end is refused before anything is matched.
    if !pattern[..pattern.len() - 1].contains(&">") {
        assert_eq!(Filter::new().key_like(text).matches(&record), fits(&pattern, &name));
    }
    let comparison = round_trip::<Comparison>(text);
    let Ok(event) = Event::raw_json("t", subject.to_owned()) else { return };
    let is_storable = Batch::new(&stream(), [event]).is_ok();
    let matched = comparison.clone().map(|it| Filter::new().field(it).matches(&record));

    let Some(payload) = value(subject) else { return };
    // A `Value` drops all but the last of the members that share a name, however deep they went.
    assert!(depth(&payload) <= limits::JSON_DEPTH || !is_storable, "too deep a payload got in");
    let (Some(comparison), Some(matched)) = (comparison, matched) else { return };
    let found = comparison.field().path().iter().try_fold(&payload, |value, name| value.get(name));
    assert_eq!(comparison.field().find(subject).and_then(value).as_ref(), found);
    if let Some(expected) = holds(&comparison, found) {
        assert_eq!(matched, expected, "{comparison} on {subject}");
    }
    if matched {
        assert!(admits(&store::narrowing(&comparison), found.unwrap()), "a backend would hide it");
    }
}

/// What `text` parses to, which must be written in a way that parses to the same.
fn round_trip<T>(text: &str) -> Option<T>
where
    T: FromStr<Err: Debug> + Display + Debug + PartialEq,
{
    let parsed: T = text.parse().ok()?;
    assert_eq!(parsed.to_string().parse::<T>().unwrap(), parsed);
    Some(parsed)
}

fn fits(pattern: &[&str], name: &[&str]) -> bool {
    match (pattern, name) {
        ([], []) | ([">"], [_, ..]) => true,
        ([wanted, pattern @ ..], [part, name @ ..]) => {
            (*wanted == "*" || wanted == part) && fits(pattern, name)
        }
        _ => false,
    }
}

/// The JSON as serde_json reads it, unless that would lose or change something.
fn value(json: &str) -> Option<Value> {
    let long_number = json.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 18);
    serde_json::from_str(json).ok().filter(|_| !long_number && !json.contains("private::"))
}

/// What the documentation of [`Comparison`] says the answer is, if [`value`] can tell.
fn holds(comparison: &Comparison, found: Option<&Value>) -> Option<bool> {
    let Some(found) = found else { return Some(false) };
    let written = comparison.to_string();
    let test = &written[comparison.field().to_string().len()..];
    if test == " exists" {
        return Some(true);
    }
    let (sign, operand) = test.split_at(test.find(|c| !"=!<>".contains(c)).unwrap());
    let operand = value(operand)?;
    let same_type = std::mem::discriminant(found) == std::mem::discriminant(&operand);
    Some(match (sign, order(found, &operand)) {
        ("=", _) => equal(found, &operand),
        ("!=", _) => same_type && !equal(found, &operand),
        (_, None) => false,
        (_, Some(Ordering::Less)) => sign.contains('<'),
        (_, Some(Ordering::Equal)) => sign.contains('='),
        (_, Some(Ordering::Greater)) => sign.contains('>'),
    })
}

fn order(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Null, Value::Null) => Some(Ordering::Equal),
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
        _ if a.is_i64() && b.is_i64() => Some(a.as_i64().cmp(&b.as_i64())),
        _ => a.as_f64()?.partial_cmp(&b.as_f64()?),
    }
}

fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| equal(a, b)))
        }
        _ => order(a, b) == Some(Ordering::Equal),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn admits(narrowing: &Narrowing, found: &Value) -> bool {
    match narrowing {
        Narrowing::Text(text) => found == text,
        Narrowing::Number { low, high } => {
            found.as_f64().is_some_and(|it| *low <= it && it <= *high)
        }
        _ => true,
    }
}

fn stream() -> StreamRef {
    StreamRef { id: StreamId(1), name: "s".into(), partitions: 1, max_payload: usize::MAX }
}

/// A record with `subject` as both its key and its payload.
fn record(subject: &str) -> Record {
    let row = Row {
        position: Position::new(0, 1),
        recorded_at: 0,
        id: "1",
        event_type: "t",
        key: Some(subject),
        time: 0,
        format: Format::Json,
        payload: subject.as_bytes(),
        correlation: None,
        causation: None,
        producer: None,
        schema: None,
        headers: None,
    };
    row.into_record(&stream()).unwrap()
}
