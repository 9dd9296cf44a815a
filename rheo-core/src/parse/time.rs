//! Times. Whatever could mean two of them is refused.

use jiff::{
    Timestamp,
    civil::{Date, Time},
    fmt::{rfc2822, strtime, temporal::Pieces},
    tz::{Offset, TimeZone},
};

use crate::{Error, Result};

/// Dates that can be read one way only, since they put the year first or name the month.
const DATES: [&str; 9] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
];
/// What may follow one of them.
const CLOCKS: [&str; 5] = ["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"];

/// Unix seconds reach this in 2286 and milliseconds passed it in April 1970, so between those
/// dates a number's size tells its unit. Each finer unit takes over at a thousand times more.
const SECONDS_END: f64 = 1e10;

/// Reads RFC 3339 and its looser spellings, or a Unix time. With no offset, a time is UTC.
///
/// A number's size tells whether it counts seconds, milliseconds, microseconds or nanoseconds,
/// which is right for times from May 1970 to 2286. `@N` is always seconds.
///
/// # Errors
/// If it is not a time, or could be two, as with `03/04/2026` or `20260403`.
pub fn time(text: &str) -> Result<Timestamp> {
    let text = text.trim();
    if let Ok(exact) = text.parse() {
        return Ok(exact);
    }
    if let Some(seconds) = text.strip_prefix('@') {
        return unix(seconds, 1_000_000_000);
    }
    if let Ok(number) = text.parse::<f64>() {
        return match other_meaning(text, number) {
            Some(other) => Err(ambiguous(&format!("it could be a Unix time or {other}"))),
            None => unix(text, unit_by_size(number)),
        };
    }
    iso(text).or_else(|error| loose(text).ok_or(error)).map_err(|error| {
        let parts: Vec<_> = text.splitn(4, ['/', '.', '-', ' ', 'T']).take(3).collect();
        match parts.iter().map(|part| part.parse::<u16>().map(|_| part.len())).collect() {
            Ok::<Vec<_>, _>(digits) if matches!(digits[..], [1 | 2, 1 | 2, _]) => {
                ambiguous("the day or the month could come first")
            }
            Ok(digits) if matches!(digits[..], [4, 2, 2]) => {
                Error::invalid(format!("it is not a time: {error}"))
            }
            _ => Error::invalid(
                "it is not a time; write it as in 2026-04-03, 2026-04-03 13:04 or \
                 2026-04-03T13:04:05+02:00, or as a Unix time",
            ),
        }
    })
}

fn ambiguous(why: &str) -> Error {
    Error::invalid(format!("it is ambiguous: {why}; write it as YYYY-MM-DD"))
}

/// The nanoseconds in one unit of a Unix time.
pub(super) fn unit_by_size(number: f64) -> i128 {
    let finer = (0..3).filter(|step| number.abs() >= SECONDS_END * 1000_f64.powi(*step));
    1_000_000_000 / 1000_i128.pow(finer.count() as u32)
}

/// What else a number is likely to be, where the Unix time would be an unlikely one.
fn other_meaning(text: &str, number: f64) -> Option<&'static str> {
    let is_year =
        |digits: &str| digits.parse().is_ok_and(|year: u16| (1900..=2100).contains(&year));
    let is_date = |digits: &str| is_year(&digits[..4]) && digits.parse::<Date>().is_ok();
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    match text.len() {
        4 if is_year(text) => Some("a year"),
        8 | 14 if is_digits && is_date(&text[..8]) => Some("a date without its dashes"),
        // Days since 1900, from 1954 to 2064.
        _ if (20_000.0..60_000.0).contains(&number) => Some("a spreadsheet's count of days"),
        _ => None,
    }
}

/// Reads a count of `unit` nanoseconds. A double would lose the last digits of a plain decimal.
pub(super) fn unix(text: &str, unit: i128) -> Result<Timestamp> {
    let number: f64 = text.parse().map_err(|_| Error::invalid("it is not a number"))?;
    if !number.is_finite() {
        return Err(Error::invalid("it is not a time"));
    }
    let exact = || {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        Some(digits.checked_mul(unit)? / 10_i128.checked_pow(fraction.len() as u32)?)
    };
    let nanoseconds = exact().unwrap_or((number * unit as f64) as i128);
    let range = Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond();
    Some(nanoseconds)
        .filter(|nanoseconds| range.contains(nanoseconds))
        .and_then(|nanoseconds| Timestamp::from_nanosecond(nanoseconds).ok())
        .ok_or_else(|| Error::invalid("it is too far from 1970 to be a time"))
}

fn iso(text: &str) -> Result<Timestamp, jiff::Error> {
    let pieces = Pieces::parse(text)?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(civil),
        None => {
            let zone = pieces.to_time_zone()?.unwrap_or(TimeZone::UTC);
            zone.to_ambiguous_timestamp(civil).unambiguous()
        }
    }
}

/// The spellings of Git, mail headers, databases and spreadsheets.
fn loose(text: &str) -> Option<Timestamp> {
    let bare = text.strip_suffix(" UTC").or(text.strip_suffix(" GMT")).unwrap_or(text);
    let joined = bare.replace(" +", "+").replace(" -", "-");
    let has_full_year = text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() == 4);
    // `%Y` takes fewer than four digits too, and would read 03/04/26 as a day in the year 3.
    let is_modern = |time: &Timestamp| has_full_year && Offset::UTC.to_datetime(*time).year() > 999;
    let mut patterns = DATES.iter().flat_map(|date| CLOCKS.map(|clock| format!("{date}{clock}")));
    iso(&joined)
        .ok()
        .or_else(|| patterns.find_map(|pattern| by_pattern(&pattern, bare).ok().filter(is_modern)))
        .or_else(|| {
            // It would take a zone that it does not know, such as CET, for UTC.
            let is_exact = bare != text || text.ends_with(|c: char| c.is_ascii_digit());
            Some(rfc2822::parse(text).ok().filter(|_| is_exact)?.timestamp())
        })
}

pub(super) fn by_pattern(pattern: &str, text: &str) -> Result<Timestamp, jiff::Error> {
    let parts = strtime::parse(pattern, text)?;
    if parts.iana_time_zone().is_some() {
        return Ok(parts.to_zoned_datetime()?.timestamp());
    }
    match parts.timestamp() {
        Some(time) => Ok(time),
        None => parts.offset().unwrap_or(Offset::UTC).to_timestamp(parts.to_datetime()?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_time_reads_the_same() {
        for text in [
            "2008-09-15T13:04:00Z",
            "2008-09-15t15:04:00.000+02:00",
            "2008-09-15 13:04:00",
            "2008-09-15T13:04",
            " 2008-09-15 13:04Z ",
            "2008-09-15 13:04:00 UTC",
            "2008-09-15 09:04:00 -0400",
            "2008-09-15 13:04:00+00",
            "2008/9/15 1:04 PM",
            "15 Sep 2008 13:04",
            "Mon, 15 Sep 2008 13:04:00 GMT",
            "1221483840",
            "@1221483840",
            "1221483840.0",
            "1.22148384e9",
            "1221483840000",
            "1221483840000000",
            "1221483840000000000",
        ] {
            assert_eq!(time(text).unwrap().to_string(), "2008-09-15T13:04:00Z", "{text}");
        }
    }

    #[test]
    fn edges_are_exact() {
        for (text, expected) in [
            ("2008-09-15", "2008-09-15T00:00:00Z"),
            ("0", "1970-01-01T00:00:00Z"),
            ("-0.5", "1969-12-31T23:59:59.5Z"),
            ("31536000", "1971-01-01T00:00:00Z"),
            ("31536000000", "1971-01-01T00:00:00Z"),
            ("31536000000000", "1971-01-01T00:00:00Z"),
            ("1221483840.123457", "2008-09-15T13:04:00.123457Z"),
        ] {
            assert_eq!(time(text).unwrap().to_string(), expected, "{text}");
        }
    }

    #[test]
    fn what_could_be_two_times_is_refused() {
        for text in ["03/04/2026", "3.4.2026 13:04", "03-04-26", "20260403", "2026", "46115"] {
            assert!(time(text).unwrap_err().to_string().contains("ambiguous"), "{text}");
        }
        for text in
            ["", "soon", "13:04", "2026-02-30", "NaN", "1e99", "2026-04-03 13:04 CET", "éééé"]
        {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
