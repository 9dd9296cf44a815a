//! The events that are measured, and the check that each one arrived.

use std::iter;

use anyhow::{Result, ensure};
use fastrand::Rng;
use rheo_core::Event;

/// Distinct keys.
pub(crate) const KEYS: u32 = 10_000;

const TYPES: [&str; 4] = ["order.placed", "order.amended", "order.filled", "order.cancelled"];
const CURRENCIES: [&str; 6] = ["EUR", "USD", "GBP", "JPY", "CHF", "SEK"];

/// Every payload starts with this and then the event's number.
const OPENING: &str = r#"{"n":"#;

/// `count` JSON events of about 256 bytes, with keys in random order. Keys and payloads are the
/// same in every run; ids and times are Rheo's defaults.
pub(crate) fn events(count: usize) -> Result<Vec<Event>> {
    let mut random = Rng::with_seed(1);
    let events = (0..count).map(|number| {
        let key = format!("account-{}", random.u32(..KEYS));
        let event_type = TYPES[random.usize(..TYPES.len())];
        Ok(Event::raw_json(event_type, payload(number, &key, &mut random))?.with_key(key))
    });
    events.collect()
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

/// Bytes in all the payloads.
pub(crate) fn bytes(events: &[Event]) -> usize {
    events.iter().map(|event| event.payload().len()).sum()
}

/// Counts what a reader was given. It runs inside the clock, for Rheo and baseline alike, so it
/// reads only each payload's number and length.
#[derive(Debug)]
pub(crate) struct Tally {
    seen: Vec<bool>,
    /// Payloads that came twice, or were never sent.
    strays: usize,
    bytes: usize,
    bytes_sent: usize,
}

impl Tally {
    pub(crate) fn expecting(events: &[Event]) -> Self {
        Self { seen: vec![false; events.len()], strays: 0, bytes: 0, bytes_sent: bytes(events) }
    }

    pub(crate) fn see(&mut self, payload: &[u8]) {
        let digits = payload.iter().skip(OPENING.len()).take_while(|byte| byte.is_ascii_digit());
        let number = digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0'));
        match self.seen.get_mut(number) {
            Some(seen) if !*seen => *seen = true,
            _ => self.strays += 1,
        }
        self.bytes += payload.len();
    }

    /// Fails unless every event came exactly once, and whole.
    pub(crate) fn check(&self) -> Result<()> {
        let missing = self.seen.iter().filter(|&&seen| !seen).count();
        ensure!(missing == 0, "{missing} of {} events did not arrive", self.seen.len());
        ensure!(self.strays == 0, "{} events came twice, or were never sent", self.strays);
        ensure!(self.bytes == self.bytes_sent, "{} of {} bytes came", self.bytes, self.bytes_sent);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payloads_average_about_256_bytes() {
        assert!((246..=266).contains(&(bytes(&events(1000).unwrap()) / 1000)));
    }

    #[test]
    fn a_tally_notices_a_missing_or_repeated_event() {
        let events = events(3).unwrap();
        for (given, whole) in [(&[2, 0, 1][..], true), (&[0, 1], false), (&[0, 1, 2, 1], false)] {
            let mut tally = Tally::expecting(&events);
            given.iter().for_each(|&index| tally.see(events[index].payload()));
            assert_eq!(tally.check().is_ok(), whole, "{given:?}");
        }
    }
}
