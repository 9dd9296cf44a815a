//! Text, numbers and times, as people read them.

use std::time::Duration;

use maud::{Markup, html};
use rheo_core::{Position, Timestamp};

/// A user's text. It cannot change the direction of what stands around it.
pub(crate) fn text(text: &str) -> Markup {
    html! { bdi { (visible(text, &[])) } }
}

/// Writes as escapes the characters that are unseen or that reorder others, but for those to `keep`.
pub(super) fn visible(text: &str, keep: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match (c.is_control() || reorders) && !keep.contains(&c) {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown
}

/// With every digit, as in `1,234,567`.
pub(crate) fn number(number: u64) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// As in `1 event` and `2 events`.
pub(crate) fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// As in `once` and `3 times`.
pub(crate) fn times(times: u32) -> String {
    match times {
        1 => "once".to_owned(),
        2 => "twice".to_owned(),
        _ => count(times.into(), "time"),
    }
}

/// As in `#1:16`. With no sign, it looks like a time of day.
pub(crate) fn position_label(position: Position) -> String {
    format!("#{position}")
}

/// Events a second, if that is known yet.
pub(crate) fn rate(rate: Option<f64>) -> String {
    match rate {
        None => "–".to_owned(),
        Some(rate) if rate > 0.0 && rate < 10.0 => format!("{rate:.1}/s"),
        Some(rate) => format!("{}/s", number(rate.round() as u64)),
    }
}

/// In its two largest units, as in `3m 12s`.
pub(crate) fn duration(length: Duration) -> String {
    let s = length.as_secs();
    let ((large, unit), (small, subunit)) = match s {
        0 if length.is_zero() => return "0s".to_owned(),
        0 => return format!("{}ms", length.as_millis()),
        1..60 => return format!("{s}s"),
        60..3600 => ((s / 60, 'm'), (s % 60, 's')),
        3600..86_400 => ((s / 3600, 'h'), (s / 60 % 60, 'm')),
        _ => ((s / 86_400, 'd'), (s / 3600 % 24, 'h')),
    };
    if small == 0 { format!("{large}{unit}") } else { format!("{large}{unit} {small}{subunit}") }
}

pub(crate) fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => count(bytes, "byte"),
        1024..1_048_576 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        1_048_576..1_073_741_824 => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
        _ => format!("{:.1} GiB", bytes as f64 / 1_073_741_824.0),
    }
}

/// To the second, in UTC. Pointing at it shows the rest.
pub(crate) fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time) title=(time) { (time.strftime("%Y-%m-%d %H:%M:%S")) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_every_digit_and_text_shows_every_character() {
        let numbers = [0, 999, 1000, 123_456, u64::MAX].map(number);
        assert_eq!(numbers, ["0", "999", "1,000", "123,456", "18,446,744,073,709,551,615"]);
        let lengths = [0, 59, 60, 3661, 90_000].map(|it| duration(Duration::from_secs(it)));
        assert_eq!(lengths, ["0s", "59s", "1m", "1h 1m", "1d 1h"]);
        assert_eq!(text("<é>\n\u{202e}").0, r"<bdi>&lt;é&gt;\n\u{202e}</bdi>");
    }
}
