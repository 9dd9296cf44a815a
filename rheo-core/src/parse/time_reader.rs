//! The times of one input, which say more together than each does alone.

use std::{ops::Range, str::FromStr};

use jiff::Timestamp;

use super::time::{by_pattern, time, unit_by_size, unix};
use crate::{Error, Result};

/// The years 2000 to 2099, in Unix seconds. A number that falls here in one unit would fall in the
/// first seven weeks of 1970 in the next finer one.
const PRESENT_DAY: Range<i64> = 946_684_800..4_102_444_800;

/// Reads the times of one input, one after another.
///
/// By default it takes what [`time()`] takes. A number's size tells its unit, but milliseconds near
/// 1970 have the size of seconds. So an input may mix units only if all its numbers are times from
/// 2000 to 2099.
///
/// To say how the times are written, parse a reader from `unix`, `unix-ms`, `unix-us`, `unix-ns`, or
/// a `strptime` pattern such as `%d/%m/%Y`.
#[derive(Clone, Debug)]
pub struct TimeReader(Spelling);

#[derive(Clone, Debug)]
enum Spelling {
    Any(UnitsSeen),
    /// A Unix time, in units of this many nanoseconds.
    Unix(i128),
    /// A `strptime` pattern.
    Pattern(String),
}

/// What the numbers of an input have been taken for so far.
#[derive(Clone, Debug, Default)]
struct UnitsSeen {
    first: Option<i128>,
    other: Option<i128>,
    has_distant_time: bool,
}

impl Default for TimeReader {
    fn default() -> Self {
        Self(Spelling::Any(UnitsSeen::default()))
    }
}

impl FromStr for TimeReader {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self(match text {
            "unix" | "unix-s" => Spelling::Unix(1_000_000_000),
            "unix-ms" => Spelling::Unix(1_000_000),
            "unix-us" => Spelling::Unix(1_000),
            "unix-ns" => Spelling::Unix(1),
            _ if text.contains('%') => Spelling::Pattern(text.into()),
            _ => {
                return Err(Error::invalid(
                    "give unix, unix-ms, unix-us, unix-ns, or a pattern such as %d/%m/%Y",
                ));
            }
        }))
    }
}

impl TimeReader {
    /// Reads the next time.
    ///
    /// # Errors
    /// If it is not a time in this reader's format, or leaves the unit of a number in doubt.
    pub fn read(&mut self, text: &str) -> Result<Timestamp> {
        let text = text.trim();
        match &mut self.0 {
            Spelling::Any(seen) => {
                let time = time(text)?;
                match text.parse::<f64>() {
                    // Zero is the same time in every unit.
                    Ok(number) if number != 0.0 => seen.add(unit_by_size(number), time)?,
                    _ => {}
                }
                Ok(time)
            }
            Spelling::Unix(unit) => unix(text, *unit),
            Spelling::Pattern(pattern) => by_pattern(pattern, text)
                .map_err(|error| Error::invalid(format!("it does not fit {pattern}: {error}"))),
        }
    }
}

impl UnitsSeen {
    fn add(&mut self, unit: i128, time: Timestamp) -> Result<()> {
        let first = *self.first.get_or_insert(unit);
        self.other = self.other.or(Some(unit).filter(|unit| *unit != first));
        self.has_distant_time |= !PRESENT_DAY.contains(&time.as_second());
        let Some(other) = self.other.filter(|_| self.has_distant_time) else { return Ok(()) };
        let (earlier, this) = (name(if unit == first { other } else { first }), name(unit));
        Err(Error::invalid(format!(
            "it is ambiguous: it has the size of Unix {this}, but an earlier time was read as \
             {earlier}, and one of the two may be wrong; write the times as YYYY-MM-DD"
        )))
    }
}

fn name(unit: i128) -> &'static str {
    match unit {
        1 => "nanoseconds",
        1_000 => "microseconds",
        1_000_000 => "milliseconds",
        _ => "seconds",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_settles_what_is_ambiguous() {
        let read = |format: &str, text| format.parse::<TimeReader>()?.read(text);
        assert_eq!(read("%d/%m/%Y", "03/04/2026").unwrap().to_string(), "2026-04-03T00:00:00Z");
        assert_eq!(read("unix-ms", "2026").unwrap().to_string(), "1970-01-01T00:00:02.026Z");
        assert!(read("%d/%m/%Y", "2026-04-03").is_err());
    }

    #[test]
    fn only_present_day_times_may_mix_units() {
        for (times, read) in [
            ("1775221440 1775221440001 1775221440000002 1775221441.5 0 1960-01-01", 6),
            ("631152000 5097600000 -2678400000 @1775221440", 4),
            ("631152000000 0 -26784000000 1775221440000", 4),
            ("631152000000 5097600000", 1),
            ("1775221440000 -2678400000", 1),
            ("5097600000 631152000000", 1),
            ("631152000000 1775221440", 1),
            ("1775221440 1775221440000 86400000", 2),
            ("1775221440000000 5097600000000", 1),
        ] {
            let mut reader = TimeReader::default();
            let count = times.split(' ').take_while(|time| reader.read(time).is_ok()).count();
            assert_eq!(count, read, "{times}");
        }
    }
}
