//! Turns UTF-16 into UTF-8, and lets anything else through untouched.

/// Stands for UTF-16 that is broken. No UTF-8 has this byte, so the value that holds it is refused
/// with its line. The usual decoders put U+FFFD there, which would store a changed payload.
const BROKEN: u8 = 0xff;

/// Decodes input that arrives in pieces of any size. A byte-order mark comes out as UTF-8's.
#[derive(Debug, Default)]
pub(super) struct Decoder {
    encoding: Option<Encoding>,
    /// Bytes that mean nothing until more arrive.
    held: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
}

impl Decoder {
    /// Adds the text of `bytes` to `text`. No bytes means that the input has ended.
    pub(super) fn decode(&mut self, bytes: &[u8], text: &mut Vec<u8>) {
        let ended = bytes.is_empty();
        self.held.extend_from_slice(bytes);
        // JSON starts with an ASCII character, so without a mark the zero byte gives the order.
        self.encoding = self.encoding.or(match self.held[..] {
            [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => Some(Encoding::Utf16(u16::from_le_bytes)),
            [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => Some(Encoding::Utf16(u16::from_be_bytes)),
            [] | [_] if !ended => None,
            _ => Some(Encoding::Utf8),
        });
        match self.encoding {
            None => {}
            Some(Encoding::Utf8) => text.append(&mut self.held),
            Some(Encoding::Utf16(unit)) => {
                self.decode_utf16(unit, text);
                if ended && !self.held.is_empty() {
                    text.push(BROKEN);
                }
            }
        }
    }

    fn decode_utf16(&mut self, unit: fn([u8; 2]) -> u16, text: &mut Vec<u8>) {
        let whole = match self.held.as_chunks().0 {
            [whole @ .., last] if (0xd800..0xdc00).contains(&unit(*last)) => whole,
            whole => whole,
        };
        for character in char::decode_utf16(whole.iter().copied().map(unit)) {
            match character {
                Ok(character) => text.extend(character.encode_utf8(&mut [0; 4]).bytes()),
                Err(_) => text.push(BROKEN),
            }
        }
        self.held.drain(..whole.len() * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8], piece: usize) -> Vec<u8> {
        let (mut decoder, mut text) = (Decoder::default(), Vec::new());
        bytes.chunks(piece).chain([&[][..]]).for_each(|bytes| decoder.decode(bytes, &mut text));
        text
    }

    #[test]
    fn utf16_reads_like_utf8_however_it_is_cut() {
        for text in ["{\"é\":\"💶\"}\r\n", "\u{feff}[\"💶\"]", "1"] {
            let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), &little, &big] {
                (1..8).for_each(|piece| assert_eq!(decode(bytes, piece), text.as_bytes()));
            }
        }
    }

    #[test]
    fn broken_utf16_is_not_passed_off_as_text() {
        assert_eq!(decode(b"\"\0\x00\xd8\"\0", 1), b"\"\xff\"");
        assert_eq!(decode(b"1\x002", 1), b"1\xff");
    }
}
