//! Payloads. JSON is laid out and never parsed, so every number and member stays as it was written.

use maud::{Markup, html};
use rheo_core::{Event, Format};

use super::{format::visible, size, text};
use crate::dashboard::figures::Preview;

/// The bytes that an event's screen shows, of text and of anything else.
const TEXT_BYTES: usize = 64 << 10;
const BINARY_BYTES: usize = 1024;

/// A payload in one line of a list.
pub(crate) fn preview(payload: &Preview) -> Markup {
    html! {
        @match payload {
            Preview::Text(_, 0) => span.muted { "Empty" },
            Preview::Text(start, bytes) => code { (text(start)) @if start.len() < *bytes { "…" } },
            Preview::Binary(bytes) => span.muted { "Binary, " (size(*bytes as u64)) },
            Preview::Erased => span.muted { "Erased" },
        }
    }
}

pub(crate) fn payload(event: &Event) -> Markup {
    let (kind, shown, body) = match Preview::of(event, TEXT_BYTES) {
        Preview::Erased => {
            return html! { p.card.empty { "The payload and the headers were erased with their key." } };
        }
        Preview::Text(_, 0) => return html! { p.card.empty { "The payload is empty." } },
        Preview::Text(json, _) if event.format() == Format::Json => {
            ("JSON", json.len(), indent(&json))
        }
        Preview::Text(text, _) => ("Text", text.len(), text),
        Preview::Binary(bytes) => {
            let shown = bytes.min(BINARY_BYTES);
            ("Binary", shown, hex_dump(&event.payload()[..shown]))
        }
    };
    html! {
        pre.card.binary[kind == "Binary"] tabindex="0" { code { (visible(&body, &['\n', '\t'])) } }
        p.muted {
            (kind) ", " (size(event.payload().len() as u64)) "."
            @if shown < event.payload().len() {
                " This is the first " (size(shown as u64)) ". Download the payload for all of it."
            }
        }
    }
}

/// Puts each member and element on a line of its own. `json` may have been cut short.
fn indent(json: &str) -> String {
    let (mut laid_out, mut depth) = (String::new(), 0_usize);
    let (mut in_string, mut is_escaped, mut last) = (false, false, ' ');
    for c in json.chars() {
        if in_string {
            (in_string, is_escaped) = (is_escaped || c != '"', !is_escaped && c == '\\');
            laid_out.push(c);
        } else if !c.is_ascii_whitespace() {
            let (opened, closes) = (matches!(last, '{' | '['), matches!(c, '}' | ']'));
            depth = (depth + usize::from(opened)).saturating_sub(usize::from(closes));
            if opened != closes || last == ',' {
                laid_out.push('\n');
                laid_out.extend(std::iter::repeat_n("  ", depth));
            }
            laid_out.push(c);
            laid_out.extend((c == ':').then_some(' '));
            (in_string, last) = (c == '"', c);
        }
    }
    laid_out
}

fn hex_dump(bytes: &[u8]) -> String {
    let line = |(index, bytes): (usize, &[u8])| {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
        let letter = |byte: &u8| if byte.is_ascii_graphic() { char::from(*byte) } else { '.' };
        format!("{:04x}  {hex:48} {}\n", index * 16, String::from_iter(bytes.iter().map(letter)))
    };
    bytes.chunks(16).enumerate().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn laying_out_changes_only_the_space_between_tokens() {
        let json = r#"{"z" :1.10,"a":[ ],"a":["\\","\", {",{"n":18446744073709551616}]}"#;
        let laid_out = r#"{
  "z": 1.10,
  "a": [],
  "a": [
    "\\",
    "\", {",
    {
      "n": 18446744073709551616
    }
  ]
}"#;
        assert_eq!(indent(json), laid_out);
        assert!((0..json.len()).all(|cut| laid_out.starts_with(&indent(&json[..cut]))));
    }
}
