//! Durations and sizes.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{Span, SpanRelativeTo};

/// Reads `500ms`, `30s`, `1h30m` or `7d`. A day is 24 hours.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let parse = || {
        let span: Span = if text == "0" { Span::new() } else { text.trim().parse().ok()? };
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    parse().context("write a duration as a number and a unit, such as 500ms, 30s, 5m, 2h or 7d")
}

/// Reads `4096`, `500MB` or `1.5GiB` as bytes. A bare `K`, `M`, `G` or `T` is binary, as in `du`.
pub(crate) fn size(text: &str) -> Result<u64> {
    let parse = || {
        let text = text.trim().to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let scale = match unit.as_bytes() {
            [] | [b'b'] => 1.0,
            [prefix, rest @ ..] => {
                let power = b"kmgt".iter().position(|known| known == prefix)? as i32 + 1;
                match rest {
                    b"b" => 1000_f64.powi(power),
                    b"" | b"ib" => 1024_f64.powi(power),
                    _ => return None,
                }
            }
        };
        let bytes = number.trim_end().parse::<f64>().ok()? * scale;
        (0.0..i64::MAX as f64).contains(&bytes).then_some(bytes.round() as u64)
    };
    parse().context("write a size in bytes, or with a unit, such as 64KiB, 500MB or 2GiB")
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
    fn sizes_take_decimal_and_binary_units() {
        for (text, bytes) in [("12", 12), ("2kB", 2000), ("1.5 MiB", 3 << 19), ("1G", 1 << 30)] {
            assert_eq!(size(text).unwrap(), bytes, "{text}");
        }
        for text in ["", "MB", "-1", "1x", "1e3", "1 megs", "99999999999TB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
