//! Lays out a payload to be read.

use rheo_core::{Event, Format};

/// What is laid out of one payload. It may have megabytes, and this is done for every frame.
pub(super) const SHOWN_BYTES: usize = 16 << 10;
/// Bytes to a line of a hex dump, which then fits 80 columns.
const DUMP_WIDTH: usize = 16;

/// One line: its indent with a member's name or an offset, and then the value.
pub(super) type PayloadLine = (String, String);

/// The first [`SHOWN_BYTES`] of a payload: JSON indented, text as it is, and the rest in hex.
pub(super) fn lines(event: &Event) -> Vec<PayloadLine> {
    let bytes = &event.payload()[..event.payload().len().min(SHOWN_BYTES)];
    match event.format() {
        Format::Json => indent(&String::from_utf8_lossy(bytes)),
        Format::Erased => vec![(String::new(), "(erased)".into())],
        _ if str::from_utf8(event.payload()).is_ok() => {
            let text = String::from_utf8_lossy(bytes);
            text.lines().map(|line| (String::new(), line.into())).collect()
        }
        _ => bytes.chunks(DUMP_WIDTH).enumerate().map(dump).collect(),
    }
}

/// The start of a payload, for a cell of a table.
pub(super) fn preview(event: &Event, width: usize) -> String {
    match event.format() {
        Format::Json => {
            let start = &event.payload()[..event.payload().len().min(SHOWN_BYTES)];
            let start = String::from_utf8_lossy(start);
            start.lines().flat_map(|line| line.trim_ascii().chars()).take(width + 1).collect()
        }
        Format::Erased => "(erased)".into(),
        _ => format!("({} bytes)", event.payload().len()),
    }
}

/// Moves only white space. A parser would reorder members and rewrite numbers such as `1.10`.
fn indent(json: &str) -> Vec<PayloadLine> {
    let (mut lines, mut depth) = (Vec::new(), 0_usize);
    let (mut lead, mut value) = (String::new(), String::new());
    let (mut in_string, mut is_escaped) = (false, false);
    for character in json.chars() {
        if in_string {
            in_string = is_escaped || character != '"';
            is_escaped = !is_escaped && character == '\\';
            value.push(character);
            continue;
        }
        if character.is_ascii_whitespace() {
            continue;
        }
        let (after_open, closes) = (value.ends_with(['{', '[']), matches!(character, '}' | ']'));
        depth = depth.saturating_sub(closes.into());
        // An empty object or array stays on one line.
        if after_open != closes || value.ends_with(',') {
            let lead = std::mem::replace(&mut lead, "  ".repeat(depth));
            lines.push((lead, std::mem::take(&mut value)));
        }
        match character {
            ':' => lead += &(std::mem::take(&mut value) + ": "),
            _ => value.push(character),
        }
        in_string = character == '"';
        depth += usize::from(matches!(character, '{' | '['));
    }
    lines.push((lead, value));
    lines
}

fn dump((line, bytes): (usize, &[u8])) -> PayloadLine {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
    let shown = |&byte: &u8| if matches!(byte, b' '..=b'~') { char::from(byte) } else { '.' };
    let text: String = bytes.iter().map(shown).collect();
    (format!("{:04x}  ", line * DUMP_WIDTH), format!("{hex:0$} {text}", 3 * DUMP_WIDTH))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn laid_out(event: &Event) -> Vec<String> {
        lines(event).into_iter().map(|(lead, value)| lead + &value).collect()
    }

    #[test]
    fn json_keeps_its_order_numbers_and_strings() {
        let event = Event::raw_json("t", r#"{"z":1.10, "a":[{ },"\\","\":{,"]}"#).unwrap();
        let expected = [
            "{",
            r#"  "z": 1.10,"#,
            r#"  "a": ["#,
            "    {},",
            r#"    "\\","#,
            r#"    "\":{,""#,
            "  ]",
            "}",
        ];
        assert_eq!(laid_out(&event), expected);
    }

    #[test]
    fn bytes_are_text_if_they_can_be_and_hex_otherwise() {
        assert_eq!(laid_out(&Event::bytes("t", "one\ntwo")), ["one", "two"]);
        let dump = laid_out(&Event::bytes("t", vec![0xff; 2 * SHOWN_BYTES]));
        assert_eq!(dump.len(), SHOWN_BYTES / DUMP_WIDTH);
        assert_eq!(dump[1], format!("0010  {} {}", "ff ".repeat(16), ".".repeat(16)));
    }
}
