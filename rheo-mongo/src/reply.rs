//! What the server answers.

use mongodb::{bson::RawDocument, raw_batch_cursor::RawBatch};
use rheo_core::{ErrorKind, Result};
use serde::Deserialize;

use crate::error::{self, Effect};

/// The server's answer to a write.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Written {
    /// Documents inserted, matched or deleted.
    pub(crate) n: u64,
    write_errors: Vec<Refusal>,
    pub(crate) write_concern_error: Option<Refusal>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Refusal {
    code: i32,
    pub(crate) errmsg: String,
}

/// The documents of one reply.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) batch: RawBatch,
    /// Whether the reply was full, so that more may follow.
    pub(crate) cut: bool,
}

impl Written {
    /// Whether a document was refused because another got there first.
    pub(crate) fn collided(&self) -> bool {
        !self.write_errors.is_empty()
    }

    /// Whether the index that refused it was the one called `index`.
    pub(crate) fn collided_in(&self, index: &str) -> bool {
        // A router does not always pass on the key pattern, but it does the message.
        let named = |refusal: &Refusal| {
            let after = refusal.errmsg.split_once(" index: ").map(|(_, after)| after);
            after.and_then(|after| after.split(' ').next()) == Some(index)
        };
        self.write_errors.iter().any(named)
    }

    /// Fails if a document was refused with any code but those of `collisions`.
    pub(crate) fn check(&self, collisions: &[i32], effect: Effect) -> Result<()> {
        match self.write_errors.iter().find(|refusal| !collisions.contains(&refusal.code)) {
            Some(refusal) => {
                let error = error::from_code(refusal.code, &refusal.errmsg, effect);
                let partial = self.n > 0 && effect == Effect::Write;
                Err(if partial { error::as_kind(ErrorKind::OutcomeUnknown, error) } else { error })
            }
            None => Ok(()),
        }
    }
}

impl Reply {
    pub(crate) fn documents(&self) -> Result<impl Iterator<Item = Result<&RawDocument>>> {
        let documents = self.batch.doc_slices().map_err(|e| error::damaged(e.kind))?;
        Ok(documents.into_iter().map(|item| {
            item.ok().and_then(|item| item.as_document()).ok_or_else(|| error::damaged("not BSON"))
        }))
    }
}
