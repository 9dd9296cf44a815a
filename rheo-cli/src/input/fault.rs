//! Says what is wrong with broken input, and how to mend it.

use super::split::Broken;
use crate::output::text;

pub(super) const UNCLOSED_ARRAY: &str =
    "the input ends before the array's closing `]`; it may have been cut short";
pub(super) const AFTER_ARRAY: &str = "more input follows an array whose elements were taken as the \
                                      events; pass --arrays split to take the elements of every \
                                      array";
pub(super) const TRAILING_COMMA: &str = "the array's last element has a comma after it; remove it";
pub(super) const MISSING_COMMA: &str =
    "expected a comma or `]` after an element of the array; add the one that is missing";

const ENCODING: &str = "save the file as UTF-8, or as UTF-16 with a byte-order mark";

/// Stands for bytes that are not text. No UTF-8 has it, whereas U+FFFD would be stored.
pub(super) const NOT_TEXT: u8 = 0xff;

/// Characters of the input that a message quotes.
const EXCERPT: usize = 40;

pub(super) fn oversized(limit: usize) -> String {
    format!(
        "the value is larger than the limit of {limit} bytes; store the data elsewhere and append \
         a reference to it, or use a stream created with a higher --max-payload"
    )
}

pub(super) fn after_value(next: u8) -> String {
    match next {
        b',' => "a comma follows the value; give one JSON value a line with no commas between \
                 them, or put them all inside [ and ]"
            .into(),
        0 | NOT_TEXT => format!("what follows the value is not text; {ENCODING}"),
        _ => format!(
            "a stray `{}` follows the value; give one JSON value a line",
            next.escape_ascii()
        ),
    }
}

/// For a value that starts on `line` and is text only as far as `valid` goes.
pub(super) fn not_text(valid: &[u8], line: u64) -> Broken {
    let line = line + memchr::memchr_iter(b'\n', valid).count() as u64;
    Broken { line, cause: "the text is neither UTF-8 nor UTF-16; save the file as UTF-8".into() }
}

/// For a value at the front of `json`, which is `column` bytes into `line`.
pub(super) fn invalid(json: &[u8], line: u64, column: usize, error: &serde_json::Error) -> Broken {
    if error.is_eof() {
        let cause = "the input ends in the middle of this value; it may have been cut short";
        return Broken { line, cause: cause.into() };
    }
    let at = offset(json, error);
    let (before, after) = json.split_at(at);
    let message = error.to_string();
    let message = message.split(" at line ").next().unwrap_or_default();
    let place = match memchr::memrchr(b'\n', before) {
        None => format!("column {}", column + at + 1),
        Some(line_break) => {
            let lines = memchr::memchr_iter(b'\n', before).count() as u64;
            format!("line {}, column {}", line + lines, at - line_break)
        }
    };
    let near = String::from_utf8_lossy(&after[..after.len().min(4 * EXCERPT)]);
    let cause = match near.lines().next().unwrap_or_default() {
        "" => format!("there is a line break inside the value at {place}; it may be cut short"),
        near => {
            let (remedy, near) = (remedy(before, after), text::cut(near, EXCERPT));
            format!("the value is not JSON: {message} at {place}, near `{near}`; {remedy}")
        }
    };
    Broken { line, cause }
}

fn remedy(before: &[u8], after: &[u8]) -> &'static str {
    match after {
        // The first bytes of gzip, zstd and zip.
        [0x1f | 0x28, NOT_TEXT, ..] | [b'P', b'K', 3, 4, ..] if before.is_empty() => {
            "the file is compressed, so unpack it first"
        }
        [0 | NOT_TEXT, ..] => ENCODING,
        [b'N', b'a', b'N', ..] | [b'I', b'n', b'f', ..] => {
            "JSON has no NaN or Infinity: write null"
        }
        [b'\'', ..] => "JSON puts text in double quotes",
        [b'}' | b']', ..] if before.trim_ascii_end().ends_with(b",") => "remove the last comma",
        [b'`', ..] => "remove the Markdown fence around the JSON",
        [b'#' | b'/', ..] => "JSON has no comments",
        _ if before.is_empty() => "give JSON Lines, one JSON array, or JSON values in a row",
        _ => "fix the value or remove it",
    }
}

/// The index of the byte that `error` blames.
pub(super) fn offset(json: &[u8], error: &serde_json::Error) -> usize {
    let line_start = match error.line().checked_sub(2) {
        Some(earlier) => memchr::memchr_iter(b'\n', json).nth(earlier).map_or(0, |at| at + 1),
        None => 0,
    };
    let at = (line_start + error.column()).saturating_sub(1).min(json.len());
    // For a control character in a string, serde_json blames the byte before it.
    let is_early = error.to_string().starts_with("control character")
        && json.get(at).is_some_and(|byte| *byte >= b' ');
    at + usize::from(is_early)
}
