//! Sizes in flags.

use anyhow::{Context, Result};
use parse_size::Config;

/// Reads `4096`, `500MB` or `1.5GiB` as bytes. A bare `K`, `M`, `G` or `T` is binary, as in `du`.
pub(crate) fn parse(text: &str) -> Result<u64> {
    let text = text.trim();
    let units =
        if text.ends_with(['b', 'B']) { Config::new() } else { Config::new().with_binary() };
    let bytes = units.parse_size(text).ok().filter(|bytes| i64::try_from(*bytes).is_ok());
    bytes.context("write a size in bytes, or with a unit, such as 64KiB, 500MB or 2GiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        for (text, bytes) in [("12", 12), ("2kB", 2000), ("1.5 MiB", 3 << 19), ("1G", 1 << 30)] {
            assert_eq!(parse(text).unwrap(), bytes, "{text}");
        }
        for text in ["", "MB", "-1", "1x", "1,5MB", "1 megs", "99999999999TB"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
