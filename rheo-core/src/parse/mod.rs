//! Reads times, durations and filters as people write them, in a flag or in a URL's query.
//!
//! Every error is [`Invalid`](crate::ErrorKind::Invalid), and says how to write what was meant. An
//! error about a time or a duration does not quote the text, since the caller knows where it stood.
//!
//! ```
//! use rheo_core::{Field, Filter, parse};
//!
//! let april = parse::time("3 Apr 2026 13:04")?;
//! assert_eq!(
//!     parse::filter([("from", "2026-04-03T13:04Z"), ("where", "total>10")])?,
//!     Filter::new().from(april).field(Field::new("total").gt(10)),
//! );
//! # Ok::<(), rheo_core::Error>(())
//! ```

mod time;
mod time_reader;

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
pub use time::time;
pub use time_reader::TimeReader;

use crate::{Error, Filter, Position, Result, Start};

/// Reads `500ms`, `30s`, `1h30m` or `7d`. A day is 24 hours.
///
/// # Errors
/// If it is negative, has no unit, or has a unit with no fixed length, such as months.
pub fn duration(text: &str) -> Result<Duration> {
    let parse = || {
        let span: Span = if text == "0" { Span::new() } else { text.trim().parse().ok()? };
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    parse().ok_or_else(|| {
        Error::invalid("write a duration as a number and a unit, such as 500ms, 30s, 5m, 2h or 7d")
    })
}

/// Reads where a group or a tail starts: `beginning`, `end` or a [`time()`].
///
/// # Errors
/// If it is none of those.
pub fn start(text: &str) -> Result<Start> {
    match text {
        "beginning" => Ok(Start::Beginning),
        "end" => Ok(Start::End),
        _ => time(text)
            .map(Start::Time)
            .map_err(|why| Error::invalid(format!("{why}, or give beginning or end"))),
    }
}

/// Reads where a group is moved to: what [`start`] takes, or positions such as `0:42,1:17`.
///
/// # Errors
/// If it is none of those.
pub fn seek_target(text: &str) -> Result<Start> {
    match text.split(',').map(|position| position.trim().parse::<Position>()).collect() {
        Ok(positions) => Ok(Start::Positions(positions)),
        Err(_) => {
            start(text).map_err(|why| Error::invalid(format!("{why}, or a position such as 0:42")))
        }
    }
}

/// Reads a filter from names and values. A record must pass all of them, but for a repeated `key`
/// or `type`, of which any will do.
///
/// | Name | Value |
/// |---|---|
/// | `key`, `type`, `id`, `correlation` | The exact text |
/// | `key_like`, `type_like` | A pattern, as in [`Filter::key_like`] |
/// | `from`, `to` | A [`time()`] |
/// | `where` | A [`Comparison`](crate::Comparison) |
///
/// # Errors
/// If a value cannot be read, or a name is not one of these: a misspelt test would otherwise let
/// everything through.
pub fn filter(
    tests: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Result<Filter> {
    tests
        .into_iter()
        .try_fold(Filter::new(), |filter, (name, value)| add(filter, name.as_ref(), value.as_ref()))
}

fn add(filter: Filter, name: &str, value: &str) -> Result<Filter> {
    let bound = || time(value).map_err(|why| why.about(format_args!("{name} is {value:?}")));
    Ok(match name {
        "key" => filter.key(value),
        "key_like" => filter.key_like(value),
        "type" => filter.event_type(value),
        "type_like" => filter.type_like(value),
        "id" => filter.id(value),
        "correlation" => filter.correlation(value),
        "from" => filter.from(bound()?),
        "to" => filter.to(bound()?),
        "where" => filter.field(value.parse()?),
        _ => {
            return Err(Error::invalid(format!(
                "a filter has no test called {name:?}; it has key, key_like, type, type_like, id, \
                 correlation, from, to and where"
            )));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_of_fixed_length() {
        for (text, millis) in
            [("500ms", 500), ("1.5s", 1500), ("1h30m", 5_400_000), ("7d", 604_800_000), ("0", 0)]
        {
            assert_eq!(duration(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        for text in ["", "30", "-5s", "1mo", "1y", "soon", "99999999999999999999d"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_filter_that_cannot_be_read_names_the_test() {
        for (name, value, cause) in
            [("kye", "a", "\"kye\""), ("to", "soon", "to is \"soon\""), ("where", "a", "PATH OP")]
        {
            let message = filter([(name, value)]).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
