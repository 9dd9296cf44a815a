//! What a projector does inside one transaction.

use std::sync::Arc;

use super::{
    Projector,
    audit::{Audit, Gap},
    checkpoint::Checkpoint,
};
use crate::{ErrorKind, Failure, Record, ext::processor::context::halt, store::Tag};

pub(super) enum Step {
    /// Reads the checkpoint, or stores `fresh` as the first, or in place of a damaged one if the model is
    /// about to be rebuilt.
    Open { fresh: Checkpoint, rebuilding: bool },
    /// Empties the model, unless somebody else has since that generation.
    Reset { from: Tag, fresh: Checkpoint },
    /// Takes on what the projector has worked out since it read `known`.
    Amend { known: Arc<Checkpoint>, amend: Box<dyn FnOnce(&mut Checkpoint) + Send> },
    /// Applies `records`, which may be none, unless the audit shows that earlier ones are missing.
    Apply { known: Arc<Checkpoint>, audit: Option<Audit>, accept_gaps: bool, records: Vec<Record> },
}

/// How a step ended.
pub(super) enum Stepped {
    Done(Checkpoint),
    /// The checkpoint is not what the step was planned for: the model has been rebuilt, emptied or
    /// restored, or the filter has changed.
    Outdated,
    Lacks(Gap),
}

impl Step {
    /// Whether its transaction must commit even if the checkpoint stays the same. Only a commit
    /// proves, on every database, that what was read is durable.
    pub(super) fn always_commits(&self) -> bool {
        !matches!(self, Self::Apply { records, .. } if records.is_empty())
    }

    pub(super) async fn take<Tx>(
        self,
        projector: &mut impl Projector<Tx>,
        tx: &mut Tx,
        stored: Option<&[u8]>,
    ) -> Result<Stepped, Failure> {
        let stored = match (stored.map(Checkpoint::decode).transpose(), &self) {
            (Err(error), Self::Open { rebuilding: true, .. })
                if error.kind() == ErrorKind::Corrupt =>
            {
                None
            }
            (stored, _) => stored.map_err(halt)?,
        };
        Ok(match (self, stored) {
            (Self::Open { fresh, .. }, stored) => Stepped::Done(stored.unwrap_or(fresh)),
            (Self::Reset { from, fresh }, Some(stored)) if stored.generation == from => {
                projector.reset(tx).await?;
                Stepped::Done(fresh)
            }
            (Self::Amend { known, amend }, Some(mut stored)) if stored.follows(&known) => {
                amend(&mut stored);
                Stepped::Done(stored)
            }
            (Self::Apply { known, audit, accept_gaps, mut records }, Some(mut stored))
                if stored.follows(&known) =>
            {
                if let Some(Err(gap)) = audit.map(|it| it.explain(&mut stored, accept_gaps)) {
                    return Ok(Stepped::Lacks(gap));
                }
                records.retain(|record| stored.insert(record));
                if !records.is_empty() {
                    projector.apply(tx, &records).await?;
                }
                Stepped::Done(stored)
            }
            _ => Stepped::Outdated,
        })
    }
}
