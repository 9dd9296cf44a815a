//! The events that are measured.

use std::{iter, ops::Range, sync::Arc};

use fastrand::Rng;
use rheo_core::Event;

/// Distinct keys.
const KEYS: u32 = 10_000;

const TYPES: [&str; 4] = ["order.placed", "order.amended", "order.filled", "order.cancelled"];
const CURRENCIES: [&str; 6] = ["EUR", "USD", "GBP", "JPY", "CHF", "SEK"];

/// Every payload starts with this and then the event's number.
const OPENING: &str = r#"{"n":"#;

/// JSON events of about 256 bytes, numbered from 0, with keys in random order. Keys and payloads are
/// the same in every run; ids and times are Rheo's defaults.
pub(crate) fn endless() -> impl Iterator<Item = rheo_core::Result<Event>> {
    let mut random = Rng::with_seed(1);
    (0..).map(move |number| {
        let key = format!("account-{}", random.u32(..KEYS));
        let event_type = TYPES[random.usize(..TYPES.len())];
        Ok(Event::raw_json(event_type, payload(number, &key, &mut random))?.with_key(key))
    })
}

/// The first `count` of [`endless`], made before any clock starts.
pub(crate) fn events(count: usize) -> rheo_core::Result<Arc<[Event]>> {
    endless().take(count).collect()
}

fn payload(number: usize, key: &str, random: &mut Rng) -> String {
    let length = random.usize(45..135);
    let note: String = iter::repeat_with(|| random.alphanumeric()).take(length).collect();
    format!(
        concat!(
            r#"{}{},"account":"{}","order":"{:016x}","currency":"{}","price":{:.4},"#,
            r#""quantity":{},"urgent":{},"venue":{{"id":{},"desk":{}}},"note":"{}"}}"#
        ),
        OPENING,
        number,
        key,
        random.u64(..),
        CURRENCIES[random.usize(..CURRENCIES.len())],
        random.f64() * 1000.0,
        random.u32(1..100_000),
        random.bool(),
        random.u8(..),
        random.u8(..40),
        note,
    )
}

/// Splits `count` events evenly among `workers`.
pub(crate) fn shares(count: usize, workers: usize) -> impl Iterator<Item = Range<usize>> {
    (0..workers).map(move |worker| count * worker / workers..count * (worker + 1) / workers)
}

/// The number of the event that has this payload.
pub(crate) fn number(payload: &[u8]) -> usize {
    // Postgres prints jsonb with a space after each colon.
    let digits = payload.get(OPENING.len()..).unwrap_or_default().trim_ascii_start();
    let digits = digits.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0'))
}

/// Events whose JSON payloads have exactly `bytes` bytes, of which few would compress away.
pub(crate) fn large(bytes: usize) -> impl Iterator<Item = rheo_core::Result<Event>> {
    let mut random = Rng::with_seed(1);
    (0..).map(move |number: usize| {
        let mut json = format!(r#"{OPENING}{number},"note":""#).into_bytes();
        json.resize_with(bytes - 2, || random.alphanumeric() as u8);
        json.extend(br#""}"#);
        Event::raw_json(TYPES[0], json)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payloads_average_about_256_bytes() {
        let bytes: usize = events(1000).unwrap().iter().map(|event| event.payload().len()).sum();
        assert!((246..=266).contains(&(bytes / 1000)));
    }

    #[test]
    fn a_number_is_read_however_the_json_is_spaced() {
        assert_eq!(number(br#"{"n":120,"a":1}"#), 120);
        assert_eq!(number(br#"{"n": 120, "a": 1}"#), 120);
    }
}
