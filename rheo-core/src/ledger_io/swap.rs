//! The swap protocol: how a changed ledger is stored, and what the store's answer means.

use std::sync::Arc;

use crate::{
    Error, Result,
    catalog::Group,
    ledger::{Ledger, NewPages, PageCache, Token, Turn},
    link::{decode_ledger, ledger_name, went_backwards},
    model::ids::HolderId,
    store::{LedgerRow, Store, StreamRef, Swap, Tag},
};

/// A signed ledger on its way to the store. A claimer or an editor makes one, sends its
/// [`write`](Self::write) until the answer is definite, and then [resolves](Self::resolve) that.
#[derive(Debug)]
pub(crate) struct LedgerSwap {
    pub(crate) next: Ledger,
    write: Arc<LedgerWrite>,
    holder: HolderId,
    token: Token,
}

/// What a swap sends. After an unknown outcome, only the very same write can tell what happened.
#[derive(Debug)]
pub(crate) struct LedgerWrite {
    expected: Option<Tag>,
    row: LedgerRow,
    pages: NewPages,
}

/// What became of a swap.
#[derive(Debug)]
pub(crate) enum Resolution {
    Applied,
    /// The store has this ledger instead, which has yet to be aligned.
    Replaced {
        /// Whether an earlier send had landed all the same. `None` if the ledger cannot tell.
        landed: Option<bool>,
        tag: Option<Tag>,
        ledger: Box<Ledger>,
    },
}

impl LedgerSwap {
    /// `next` has been signed in `turn`, and replaces the ledger that is stored under `expected`.
    /// It is the first to name `pages`.
    pub(crate) fn new(
        (stream, group, partition): (&StreamRef, &Group, u32),
        expected: Option<Tag>,
        mut next: Ledger,
        pages: NewPages,
        turn: &Turn<'_>,
    ) -> Result<Self> {
        next.check_pages()
            .map_err(|error| error.about(ledger_name(stream, &group.name, partition)))?;
        let row = next.next_row(group.id, partition, turn.draws);
        let write = Arc::new(LedgerWrite { expected, row, pages });
        Ok(Self { next, write, holder: turn.holder, token: turn.token })
    }

    pub(crate) fn write(&self) -> Arc<LedgerWrite> {
        self.write.clone()
    }

    /// # Errors
    /// `Diverged` if the stored ledger is older than the one that this swap was made from. A deleted
    /// group or a stale read looks the same, so the caller looks again before it believes that.
    pub(crate) fn resolve(
        &self,
        stream: &StreamRef,
        group: &Group,
        answer: Swap,
    ) -> Result<Resolution> {
        let Swap::Conflict(current) = answer else { return Ok(Resolution::Applied) };
        let partition = self.write.partition();
        let ledger = Box::new(decode_ledger(stream, group, partition, current.as_ref())?);
        if ledger.version() < self.next.version() {
            return Err(went_backwards(stream, group, partition));
        }
        let would_know = ledger.remembers_writer_of(self.next.version());
        let landed = ledger.bears(self.holder, self.token).or(would_know.then_some(false));
        Ok(Resolution::Replaced { landed, tag: current.map(|blob| blob.tag), ledger })
    }

    pub(crate) fn new_pages(&self) -> usize {
        self.write.pages.len()
    }

    /// The ledger and its tag, once the swap is known to have landed. Its pages go to `cache`.
    pub(crate) fn into_stored(self, cache: &mut PageCache) -> (Option<Tag>, Ledger) {
        cache.insert(self.write.pages.clone());
        (Some(self.write.row.blob.tag), self.next)
    }
}

impl LedgerWrite {
    pub(crate) fn partition(&self) -> u32 {
        self.row.partition
    }

    pub(crate) async fn send(&self, store: &dyn Store, stream: &StreamRef) -> Result<Swap> {
        if self.pages.len() > 0 {
            let (group, partition) = (self.row.group, self.row.partition);
            // Pages that no ledger names change nothing, so a failure here leaves nothing in doubt.
            let stored = store.put_pages(stream, group, partition, &self.pages.rows()).await;
            stored.map_err(Error::of_a_read)?;
        }
        store.swap_ledger(stream, self.expected, &self.row).await
    }
}
