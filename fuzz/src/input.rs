//! The command's reader of files and stdin, and then [`import`](crate::import) on what it read.
//!
//! The first byte of an input picks how it is cut into reads, and the rest is the file.

#[path = "../../rheo-cli/src/input/fault.rs"]
mod fault;
#[path = "../../rheo-cli/src/input/split.rs"]
mod split;

use serde_json::value::RawValue;
use split::{Arrays, Splitter};

/// A limit that inputs reach, and one that they do not.
const TIGHT: usize = 48;
const ROOMY: usize = 1 << 20;
const MARK: char = '\u{feff}';

/// The values with their lines, and the line of the fault that ended them.
#[derive(Debug, PartialEq, Eq)]
struct Reading {
    values: Vec<(u64, String)>,
    fault: Option<u64>,
}

pub(crate) fn examples() -> Vec<Vec<u8>> {
    let texts = [
        "{\"a\":1.10,\"b\":\"}\\\"é\"}\n-1.5e+10\n[[]]\n\"\\ud800\"\nnull\n",
        "\u{feff}[\r\n  {\"a\": [1, 2]},\r\n  {\"💶\": true}\r\n]",
        "{\n  \"a\": 1\n}\n{}{} [1][2]",
        "{},\n{\"a\":NaN}",
    ];
    let wide = texts[1].encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = texts.map(Vec::from).into_iter().chain([wide, crate::import::EXAMPLE.into()]);
    (0..).step_by(8).zip(files).map(|(choice, file)| [vec![choice], file].concat()).collect()
}

pub(crate) fn check(bytes: &[u8]) {
    let Some((&choice, file)) = bytes.split_first() else { return };
    let arrays = [Arrays::Auto, Arrays::Split, Arrays::Keep][usize::from(choice % 3)];
    let (limit, piece) =
        (if choice & 4 == 0 { ROOMY } else { TIGHT }, usize::from(choice >> 3) + 1);

    let whole = read(file, arrays, limit, usize::MAX);
    for (_, json) in &whole.values {
        assert_eq!(serde_json::from_str::<&RawValue>(json).unwrap().get(), json);
        assert!(json.len() <= limit);
    }
    crate::import::check(whole.values.iter().map(|(_, json)| json.as_str()));
    // Past the limit, an array is split without waiting to see what follows it.
    if arrays != Arrays::Auto || file.len() <= limit {
        assert_eq!(read(file, arrays, limit, piece), whole, "in pieces of {piece}");
    }
    if let Ok(text) = str::from_utf8(file) {
        check_against_serde_json(text);
        check_saved_again(text, arrays, piece);
    }
}

fn check_against_serde_json(text: &str) {
    let kept = read(text.as_bytes(), Arrays::Keep, ROOMY, usize::MAX);
    let values: Vec<&str> = kept.values.iter().map(|(_, json)| json.as_str()).collect();
    let theirs = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    if let Ok(theirs) = theirs.map(|value| value.map(RawValue::get)).collect::<Result<Vec<_>, _>>()
    {
        // `{} true` is refused, as more likely a broken line than two values.
        assert!(theirs.starts_with(&values) && (kept.fault.is_some() || theirs == values));
    }
    if kept.fault.is_none() {
        let ink = |text: &str| text.replace(|c: char| c.is_ascii_whitespace() || c == MARK, "");
        assert_eq!(ink(&values.concat()), ink(text), "something was skipped in silence");
    }

    let (lines, array) = (values.join("\n"), format!("[{}]", values.join(",")));
    for (layout, arrays) in [(lines, Arrays::Keep), (array, Arrays::Auto)] {
        let again = read(layout.as_bytes(), arrays, ROOMY, usize::MAX);
        assert_eq!(again.fault, None);
        assert!(again.values.iter().map(|(_, json)| json).eq(&values), "{layout}");
    }
}

/// A file as another editor would save it reads like the clean one.
fn check_saved_again(text: &str, arrays: Arrays, piece: usize) {
    let read = |bytes: &[u8]| read(bytes, arrays, ROOMY, piece);
    let (clean, marked) = (read(text.as_bytes()), format!("{MARK}{text}"));
    let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for saved in [marked.as_bytes(), &little, &big] {
        assert_eq!(read(saved), clean);
    }
    if clean.fault.is_none() && !text.contains('\r') {
        let mut windows = read(format!("{text}\n\n").replace('\n', "\r\n").as_bytes());
        windows.values.iter_mut().for_each(|(_, json)| json.retain(|c| c != '\r'));
        assert_eq!(windows, clean);
    }
}

fn read(file: &[u8], arrays: Arrays, limit: usize, piece: usize) -> Reading {
    let (mut splitter, mut values) = (Splitter::new(arrays, limit), Vec::new());
    for bytes in file.chunks(piece).chain([&[][..]]) {
        splitter.push(bytes);
        loop {
            match splitter.next() {
                Ok(Some(value)) => values.push((value.line, value.json.to_owned())),
                Ok(None) => break,
                Err(broken) => return Reading { values, fault: Some(broken.line) },
            }
        }
    }
    Reading { values, fault: None }
}
