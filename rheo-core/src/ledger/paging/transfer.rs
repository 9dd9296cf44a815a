//! Gives a ledger the pages of an import.

use std::collections::BTreeSet;

use super::{
    Bundle, NewPages, PageEntry,
    root::{PageWriter, RootEdit},
};
use crate::{
    ledger::{AT_ONCE, Ledger, NEVER, Turn, transfer::has_letter},
    store::DeathId,
};

/// The pages that an import has stored for one ledger, which has yet to name them.
#[derive(Debug)]
pub(crate) struct ImportedPages {
    generation: u64,
    entries: Vec<PageEntry>,
}

impl ImportedPages {
    pub(crate) fn for_ledger(ledger: &Ledger) -> Self {
        Self { generation: ledger.paging.generation, entries: Vec::new() }
    }

    /// Returns the pages to store for `bundles`. `seed` names them.
    pub(crate) fn add(&mut self, bundles: Vec<Bundle>, seed: u64) -> NewPages {
        let mut writer = PageWriter::new(self.generation, seed);
        self.entries.extend(writer.write(bundles, 0));
        writer.written
    }

    /// The frontier that `ledger` will have once it names them.
    pub(crate) fn frontier_of(&self, ledger: &Ledger) -> u64 {
        let lowest = self.entries.iter().filter_map(|entry| entry.summary.lowest_unsettled);
        lowest.map(|sequence| sequence.saturating_sub(1)).fold(ledger.frontier(), u64::min)
    }

    /// Whether `ledger` can still name them. If not, a sweep may have deleted them.
    pub(crate) fn fit(&self, ledger: &Ledger) -> bool {
        self.generation == ledger.paging.generation
    }
}

impl Bundle {
    /// As [`Ledger::match_letters`].
    pub(crate) fn match_letters(&mut self, letters: &BTreeSet<(u64, DeathId)>) {
        // Every bundle of a key has the same slot, so they all come due together.
        if self.slot.due == NEVER && !has_letter(letters, self.slot.sequence) {
            self.slot.due = AT_ONCE;
        }
        for waiting in &mut self.waiting {
            waiting.redriven.take_if(|death| !letters.contains(&(waiting.sequence, *death)));
            if waiting.is_blocking() && !has_letter(letters, waiting.sequence) {
                waiting.until = AT_ONCE;
            }
        }
    }
}

impl Ledger {
    /// Takes all its pages out of use, and names `pages` instead. Returns the root to store.
    pub(in crate::ledger) fn replace_pages(
        &mut self,
        turn: &Turn<'_>,
        pages: &ImportedPages,
    ) -> NewPages {
        self.paging = self.paging.emptied();
        let (written, root) = self.set_root(RootEdit::new(self, turn, pages.entries.clone()));
        self.plan_upkeep(turn, &root, true);
        written
    }
}
