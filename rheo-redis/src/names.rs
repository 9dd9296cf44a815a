//! The names of a log's keys.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rheo_core::{Error, ErrorKind, Result};

const PREFIX_BYTES: usize = 64;

/// What is escaped in a stream's name. That includes braces, which would change its hash tag.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A stream's keys, in the order in which `lua/stream.lua` takes them.
const PARTS: [&str; 6] = ["meta", "events", "ids", "index", "state", "state-index"];

/// No prefix has a brace, and none of these names ends as another does, so no two logs share a key.
#[derive(Debug)]
pub(crate) struct Names {
    pub(crate) prefix: String,
    /// The hash that has the log's id and format.
    pub(crate) log: String,
    /// The sorted set that lists its streams.
    pub(crate) streams: String,
    /// The channel for hints.
    pub(crate) hints: String,
}

impl Names {
    pub(crate) fn new(prefix: &str) -> Result<Self> {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-.:".contains(it);
        if !(1..=PREFIX_BYTES).contains(&prefix.len()) || !prefix.chars().all(is_plain) {
            let message = format!(
                "the prefix is {prefix:?}; it takes 1 to {PREFIX_BYTES} ASCII letters, digits and \
                 any of _ - . :"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let [log, streams, hints] = ["log", "streams", "hints"].map(|it| format!("{prefix}{it}"));
        Ok(Self { prefix: prefix.to_owned(), log, streams, hints })
    }

    /// The keys of the stream called `name`. They share a hash tag, and so a Cluster's slot.
    pub(crate) fn keys(&self, name: &str) -> [String; 6] {
        // Empty braces are no tag. No stream has an empty name, but a caller can ask for one.
        let escaped = utf8_percent_encode(name, ESCAPED).to_string();
        let tag = if escaped.is_empty() { "%" } else { &escaped };
        PARTS.map(|part| format!("{}{{{tag}}}:{part}", self.prefix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leaves_its_prefix_or_its_hash_tag() {
        let names = Names::new("p:").unwrap();
        for (name, tag) in [("a.b-c", "a.b-c"), ("}:x{", "%7D%3Ax%7B"), ("%7D", "%257D"), ("", "%")]
        {
            assert_eq!(names.keys(name)[0], format!("p:{{{tag}}}:meta"));
        }
        for prefix in ["", "{a}", "a*", "a b", "é", &"p".repeat(65)] {
            assert_eq!(Names::new(prefix).unwrap_err().kind(), ErrorKind::Invalid, "{prefix}");
        }
    }
}
