//! Text for people to read.

use std::{borrow::Cow, time::Duration};

/// Whether a terminal would act on `character` instead of showing it. The marks that reverse the
/// direction of text count, since they can make one value look like another.
pub(crate) fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with its control characters spelled out.
pub(crate) fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    let mut spelled = String::with_capacity(text.len());
    for character in text.chars() {
        match is_control(character) {
            true => spelled.extend(character.escape_default()),
            false => spelled.push(character),
        }
    }
    spelled.into()
}

/// The first `most` characters of `text`, and an ellipsis if there were more.
pub(crate) fn cut(text: &str, most: usize) -> Cow<'_, str> {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// `1 event` or `2 events`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A duration in its two largest units, spelled as the flags take it.
pub(crate) fn duration(duration: Duration) -> String {
    const UNITS: [(u128, &str); 5] =
        [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];
    let millis = duration.as_millis();
    let Some(largest) = UNITS.iter().position(|(length, _)| millis >= *length) else {
        return "0s".into();
    };
    let (length, unit) = UNITS[largest];
    match UNITS.get(largest + 1).map(|(next, name)| (millis % length / next, name)) {
        Some((rest @ 1.., name)) => format!("{}{unit}{rest}{name}", millis / length),
        _ => format!("{}{unit}", millis / length),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(safe("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }

    #[test]
    fn durations_keep_two_units() {
        for (millis, text) in [(0, "0s"), (20, "20ms"), (30_000, "30s"), (93_784_005, "1d2h")] {
            assert_eq!(duration(Duration::from_millis(millis)), text);
        }
    }
}
