//! Finds the JSON values in text that arrives in pieces. It does no I/O, and holds one value at most.

use std::fmt;

use encoding_rs::{Decoder, DecoderResult, UTF_8};
use serde::de::IgnoredAny;

use super::fault;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// An unfinished value is parsed again from its start. Past this size that waits for a new line or
/// for twice the bytes, so that a large value costs no more than a few passes.
const CHEAP_BYTES: usize = 64 << 10;

/// What an array at the top of the input stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Arrays {
    /// As split if one array is the whole input or a field flag is given, and otherwise as keep.
    Auto,
    /// Each element is an event.
    Split,
    /// Each array is an event.
    Keep,
}

/// One valid JSON value, exactly as it was written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value<'a> {
    pub(crate) json: &'a str,
    /// The line that it starts on, counted from 1.
    pub(crate) line: u64,
}

/// Input that cannot be read any further.
#[derive(Debug)]
pub(super) struct Broken {
    pub(super) line: u64,
    pub(super) cause: String,
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

/// What may come next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Expect {
    Value,
    ElementOrClose,
    Element,
    CommaOrClose,
    /// The one array has closed.
    End,
}

/// How much of a value the text holds.
enum Extent {
    Whole(usize),
    Unfinished,
    Oversized,
    Invalid(serde_json::Error),
}

pub(super) struct Splitter {
    /// Reads UTF-8, or UTF-16 if a byte-order mark says so.
    decoder: Decoder,
    text: Vec<u8>,
    /// How much of `text` has been dealt with, and the line and column reached.
    at: usize,
    line: u64,
    column: usize,
    /// How many bytes were too few for the next value.
    tried: usize,
    ended: bool,
    expect: Expect,
    arrays: Arrays,
    limit: usize,
}

impl Splitter {
    /// Values of more than `limit` bytes are refused.
    pub(super) fn new(arrays: Arrays, limit: usize) -> Self {
        Self {
            decoder: UTF_8.new_decoder(),
            text: Vec::new(),
            at: 0,
            line: 1,
            column: 0,
            tried: 0,
            ended: false,
            expect: Expect::Value,
            arrays,
            limit,
        }
    }

    /// Takes the next bytes of the input, or none at its end.
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.text.drain(..std::mem::take(&mut self.at));
        let before = self.text.len();
        self.ended = bytes.is_empty();
        self.decode(bytes);
        if self.ended || self.text.len() > self.limit || self.text[before..].contains(&b'\n') {
            self.tried = 0;
        }
    }

    /// Adds the text of `bytes`. Broken text is marked, so that its value is refused with its line.
    fn decode(&mut self, mut bytes: &[u8]) {
        let mut text = [0; 8 << 10];
        loop {
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(bytes, &mut text, self.ended);
            self.text.extend_from_slice(&text[..written]);
            bytes = &bytes[read..];
            match result {
                DecoderResult::InputEmpty => return,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => self.text.push(fault::NOT_TEXT),
            }
        }
    }

    /// The next value, or `None` if the bytes so far hold no more.
    pub(super) fn next(&mut self) -> Result<Option<Value<'_>>, Broken> {
        loop {
            self.advance(blanks(self.rest()));
            let held = self.rest().len();
            if self.tried > CHEAP_BYTES && held < 2 * self.tried {
                return Ok(None);
            }
            if !self.ended && BYTE_ORDER_MARK.starts_with(self.rest()) {
                return Ok(None);
            }
            self.expect = match (self.expect, self.rest().first()) {
                (Expect::Value | Expect::End, None) => return Ok(None),
                (_, None) => return Err(self.broken(fault::UNCLOSED_ARRAY)),
                (Expect::End, Some(_)) => return Err(self.broken(fault::AFTER_ARRAY)),
                (Expect::Value, Some(b'[')) => match self.splits() {
                    Some(true) => Expect::ElementOrClose,
                    Some(false) => return self.take(Expect::Value),
                    None => return Ok(self.wait()),
                },
                (Expect::Value, Some(_)) => return self.take(Expect::Value),
                (Expect::ElementOrClose | Expect::CommaOrClose, Some(b']')) => match self.arrays {
                    Arrays::Split => Expect::Value,
                    Arrays::Auto | Arrays::Keep => Expect::End,
                },
                (Expect::Element, Some(b']')) => return Err(self.broken(fault::TRAILING_COMMA)),
                (Expect::ElementOrClose | Expect::Element, Some(_)) => {
                    return self.take(Expect::CommaOrClose);
                }
                (Expect::CommaOrClose, Some(b',')) => Expect::Element,
                (Expect::CommaOrClose, Some(_)) => return Err(self.broken(fault::MISSING_COMMA)),
            };
            self.tried = 0;
            self.advance(1);
        }
    }

    /// Whether the array that starts here is a list of events rather than one, if that is known yet.
    fn splits(&self) -> Option<bool> {
        if self.arrays != Arrays::Auto {
            return Some(self.arrays == Arrays::Split);
        }
        let rest = self.rest();
        match self.extent() {
            Extent::Unfinished => None,
            Extent::Oversized => Some(true),
            // A damaged list of objects gives up those before the damage, as a larger one would.
            Extent::Invalid(_) => match rest[1..rest.len().min(self.limit)].trim_ascii_start() {
                [] if !self.ended && rest.len() < self.limit => None,
                inside => Some(inside.starts_with(b"{")),
            },
            Extent::Whole(end) if self.has_content(&rest[end..]) => Some(false),
            Extent::Whole(_) => (self.ended || rest.len() > 2 * self.limit).then_some(true),
        }
    }

    /// Whether the end of the text has more than blanks, and a mark that is still arriving.
    fn has_content(&self, text: &[u8]) -> bool {
        let text = &text[blanks(text)..];
        if self.ended { !text.is_empty() } else { !BYTE_ORDER_MARK.starts_with(text) }
    }

    fn extent(&self) -> Extent {
        let rest = self.rest();
        // One byte past the limit shows where a number ends.
        let seen = &rest[..rest.len().min(self.limit + 1)];
        let mut values = serde_json::Deserializer::from_slice(seen).into_iter::<IgnoredAny>();
        let more_may_come = !self.ended || seen.len() < rest.len();
        let last = seen.last().copied().unwrap_or_default();
        match values.next() {
            // serde_json calls a number that is cut after its sign, point or `e` invalid.
            Some(Err(error)) if !(error.is_eof() || b"+-.eE".contains(&last)) || !more_may_come => {
                Extent::Invalid(error)
            }
            Some(Ok(_)) if values.byte_offset() > self.limit => Extent::Oversized,
            Some(Ok(_))
                if values.byte_offset() < seen.len()
                    || !more_may_come
                    || b"}]\"".contains(&last) =>
            {
                Extent::Whole(values.byte_offset())
            }
            Some(Err(error)) if fault::offset(seen, &error) + 1 < seen.len() && !error.is_eof() => {
                Extent::Invalid(error)
            }
            _ if seen.len() > self.limit => Extent::Oversized,
            _ => Extent::Unfinished,
        }
    }

    /// Takes the value that starts here, if all of it has come.
    fn take(&mut self, then: Expect) -> Result<Option<Value<'_>>, Broken> {
        let length = match self.extent() {
            Extent::Whole(length) => length,
            Extent::Unfinished => return Ok(self.wait()),
            Extent::Oversized => return Err(self.broken(fault::oversized(self.limit))),
            Extent::Invalid(error) => {
                return Err(fault::invalid(self.rest(), self.line, self.column, &error));
            }
        };
        if then == Expect::Value {
            // Nothing of a broken line is stored, so see how this one goes on.
            let after = &self.rest()[length..];
            match after.iter().find(|byte| !b" \t".contains(byte)) {
                None if !self.ended && after.len() < CHEAP_BYTES => return Ok(self.wait()),
                None | Some(b'\n' | b'\r' | b'{' | b'[' | b'"' | b'-' | b'0'..=b'9' | 0xef) => {}
                Some(&next) => return Err(self.broken(fault::after_value(next))),
            }
            if self.arrays == Arrays::Auto {
                self.arrays = Arrays::Keep;
            }
        }
        let (start, line) = (self.at, self.line);
        self.advance(length);
        (self.expect, self.tried) = (then, 0);
        match str::from_utf8(&self.text[start..self.at]) {
            Ok(json) => Ok(Some(Value { json, line })),
            Err(error) => Err(fault::not_text(&self.text[start..][..error.valid_up_to()], line)),
        }
    }

    fn wait<T>(&mut self) -> Option<T> {
        self.tried = self.rest().len();
        None
    }

    fn rest(&self) -> &[u8] {
        &self.text[self.at..]
    }

    fn advance(&mut self, bytes: usize) {
        let passed = &self.text[self.at..][..bytes];
        self.column += bytes;
        for line_break in memchr::memchr_iter(b'\n', passed) {
            self.line += 1;
            self.column = bytes - line_break - 1;
        }
        self.at += bytes;
    }

    fn broken(&self, cause: impl Into<String>) -> Broken {
        Broken { line: self.line, cause: cause.into() }
    }
}

/// How many bytes at the front mean nothing. Files that are joined with `cat` each bring a mark.
fn blanks(text: &[u8]) -> usize {
    let mut rest = text.trim_ascii_start();
    while let Some(after) = rest.strip_prefix(BYTE_ORDER_MARK) {
        rest = after.trim_ascii_start();
    }
    text.len() - rest.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 64;

    /// The values and the fault of `input`, which must not depend on how it is cut into pieces.
    fn split(input: impl AsRef<[u8]>, arrays: Arrays) -> (Vec<String>, String) {
        let by_pieces = |piece| {
            let (mut splitter, mut values) = (Splitter::new(arrays, LIMIT), Vec::new());
            for bytes in input.as_ref().chunks(piece).chain([&[][..]]) {
                splitter.push(bytes);
                loop {
                    match splitter.next() {
                        Ok(Some(value)) => values.push(value.json.to_owned()),
                        Ok(None) => break,
                        Err(broken) => return (values, broken.to_string()),
                    }
                }
            }
            (values, String::new())
        };
        let whole = by_pieces(usize::MAX);
        for piece in 1..12 {
            let (values, fault) = by_pieces(piece);
            assert_eq!(values, whole.0, "in pieces of {piece}");
            assert_eq!(fault.split(':').next(), whole.1.split(':').next(), "in pieces of {piece}");
        }
        whole
    }

    #[test]
    fn every_layout_gives_the_values_as_written() {
        let values =
            ["{\"a\": 1.10,\r\n \"a\":\"}\\\"é\"}", "-1.5e+10", "[[]]", "\"\\ud800\"", "null"];
        for input in [
            values.join("\n"),
            format!("\u{feff}{}\r\n\r\n", values.join("\r\n\r\n\u{feff}")),
            format!("[{}]", values.join(",")),
            format!("\u{feff} [\n  {}\n]\n", values.join(" ,\n  ")),
        ] {
            assert_eq!(split(input, Arrays::Auto), (values.map(String::from).into(), "".into()));
        }
        assert_eq!(split("{}{} {}", Arrays::Auto).0, ["{}"; 3]);
        for nothing in ["", "\n", "\u{feff}", "[]", "[ ]\n", "[]\n\u{feff}"] {
            assert_eq!(split(nothing, Arrays::Auto), (vec![], "".into()));
        }
    }

    #[test]
    fn only_an_array_that_is_the_whole_input_is_split_unasked() {
        assert_eq!(split("[1,2]\n", Arrays::Auto).0, ["1", "2"]);
        assert_eq!(split("[1,2]\n[3]\n", Arrays::Auto).0, ["[1,2]", "[3]"]);
        assert_eq!(split("{}\n[3]\n", Arrays::Auto).0, ["{}", "[3]"]);
        assert_eq!(split("[1,2]\n[3]\n", Arrays::Split).0, ["1", "2", "3"]);
        assert_eq!(split("[1,2]\n", Arrays::Keep).0, ["[1,2]"]);

        let (values, fault) = split(format!("[{}1]\n[2]", "1,".repeat(LIMIT)), Arrays::Auto);
        assert_eq!(values.len(), LIMIT + 1);
        assert!(fault.starts_with("line 2: ") && fault.contains("--arrays split"), "{fault}");
    }

    #[test]
    fn a_fault_names_its_line_and_keeps_what_came_before() {
        let cases: [(&[u8], usize, &str, &str); 18] = [
            (b"{}\n{\"a\":1\n{}\n{}\n", 1, "line 2", "expected `,` or `}`"),
            (b"{}\n\n{\"a\":\"b\n{}\n", 1, "line 3", "line break inside"),
            (b"{}\n{\"a\":", 1, "line 2", "ends in the middle"),
            (b"{}\n{}}\n", 1, "line 2", "follows the value"),
            (b"{},\n{}\n", 0, "line 1", "comma"),
            (b"1,2,3\n", 0, "line 1", "comma"),
            (b"{\n\"a\":\"\xe9\"}\n", 0, "line 2", "UTF-8"),
            (b"\xff\xfe1\0\n\0\"\0\x00\xd8\"\0", 1, "line 2", "UTF-16"),
            (b"\xff\xfe1\x002", 0, "line 1", "UTF-16"),
            (b"{\0}\0", 0, "line 1", "byte-order mark"),
            (b"1\0\n\0", 0, "line 1", "byte-order mark"),
            (b"\x1f\x8b\x08\0", 0, "line 1", "compressed"),
            (b"{}\n{\"a\":NaN}\n", 1, "line 2", "NaN"),
            (b"[{},\n{}\n{}]", 2, "line 3", "comma"),
            (b"[\x0c\n  {},\n]", 1, "line 3", "comma"),
            (b"[{},\n]", 1, "line 2", "comma"),
            (b"[{},\n{}", 2, "line 2", "closing"),
            (b"[1,2\n[3,4]\n", 0, "line 1", "expected `,` or `]`"),
        ];
        for (input, kept, line, cause) in cases {
            let (values, fault) = split(input, Arrays::Auto);
            assert_eq!(values.len(), kept, "{fault}");
            assert!(fault.starts_with(line) && fault.contains(cause), "{fault}");
        }
    }

    #[test]
    fn the_limit_is_exact_and_needs_no_more_input_than_itself() {
        for fits in [format!("\"{}\"", "x".repeat(LIMIT - 2)), "7".repeat(LIMIT)] {
            assert_eq!(split(format!("{fits}\n"), Arrays::Auto).0, [fits.as_str()]);
            let over = format!("{}7{}", &fits[..1], &fits[1..]);
            assert!(split(over, Arrays::Auto).1.contains("limit"));
        }
        let mut splitter = Splitter::new(Arrays::Auto, LIMIT);
        splitter.push(format!("\"{}", "x".repeat(LIMIT)).as_bytes());
        assert!(splitter.next().is_err());
    }

    #[test]
    fn a_value_is_ready_as_soon_as_its_line_ends() {
        let mut splitter = Splitter::new(Arrays::Auto, 1 << 20);
        let large = format!("\"{}\"\n", "x".repeat(3 * CHEAP_BYTES));
        for (line, text) in (1..).zip(["1\n", "{}\r\n", &large, "[]\n"]) {
            let mut found = Vec::new();
            for piece in text.as_bytes().chunks(50_000) {
                splitter.push(piece);
                while let Some(value) = splitter.next().unwrap() {
                    found.push((value.line, value.json.len()));
                }
            }
            assert_eq!(found, [(line, text.trim().len())]);
        }
    }

    #[test]
    fn noise_never_panics_and_yields_only_json() {
        let parts = "{ } [ ] , : \" \"a\" \\ 1 - . e true \n \n \t é \u{feff}".split(' ');
        let (parts, mut random) = (parts.collect::<Vec<_>>(), fastrand::Rng::with_seed(1));
        for _ in 0..3000 {
            let length = random.usize(..10);
            let input: String = (0..length).map(|_| parts[random.usize(..parts.len())]).collect();
            for json in split(&input, Arrays::Split).0 {
                assert!(serde_json::from_str::<IgnoredAny>(&json).is_ok(), "{input:?}");
            }
        }
    }
}
