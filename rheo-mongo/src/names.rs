//! The names of a log's collections.

use rheo_core::{Error, ErrorKind, Result, store::StreamRef};

/// Bytes in a prefix, and in the part of a stream's name that its collection shows. With a
/// database's 64 they leave a namespace within the 235 that a sharded collection may have.
const NAME_BYTES: usize = 64;

/// The names of one log's collections.
#[derive(Debug)]
pub(crate) struct Names {
    pub(crate) prefix: String,
    pub(crate) meta: String,
    pub(crate) streams: String,
    pub(crate) ledgers: String,
    pub(crate) pages: String,
    pub(crate) dead: String,
    pub(crate) outbox: String,
    pub(crate) batches: String,
    pub(crate) signals: String,
    pub(crate) checkpoints: String,
    pub(crate) sessions: String,
    pub(crate) inbox: String,
}

impl Names {
    pub(crate) fn new(prefix: &str) -> Result<Self> {
        if prefix.len() > NAME_BYTES || !prefix.chars().all(is_plain) {
            let message = format!(
                "{prefix:?} cannot be a prefix; use up to {NAME_BYTES} ASCII letters, digits and \
                 underscores"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let name = |name| format!("{prefix}{name}");
        Ok(Self {
            prefix: prefix.to_owned(),
            meta: name("meta"),
            streams: name("streams"),
            ledgers: name("ledgers"),
            pages: name("pages"),
            dead: name("dead"),
            outbox: name("outbox"),
            batches: name("batches"),
            signals: name("signals"),
            checkpoints: name("checkpoints"),
            sessions: name("sessions"),
            inbox: name("inbox"),
        })
    }

    /// The collection of a stream's events. The name is there for people; the id makes it unique,
    /// and keeps a writer of a deleted stream out of a new one.
    pub(crate) fn events(&self, stream: &StreamRef) -> String {
        let plain = stream.name.chars().map(|c| if is_plain(c) { c } else { '_' });
        let name: String = plain.take(NAME_BYTES).collect();
        format!("{}events_{name}_{:016x}", self.prefix, stream.id.0)
    }
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}
