//! Writes pages again without the failure reasons of erased events.

use std::collections::BTreeSet;

use super::{Loaded, NewPages, PageCache, Rewrites};
use crate::{
    ledger::{Ledger, Sequences, Turn},
    store::PageKey,
};

impl Loaded {
    /// Whether it says why one of `events` failed, even in a part that has been promoted.
    pub(crate) fn has_reason_of(&self, events: &Sequences) -> bool {
        let Self::Page(page) = self else { return false };
        let mut waiting = page.bundles().iter().flat_map(|bundle| &bundle.waiting);
        waiting.any(|it| it.failure.is_some() && events.contains(it.sequence))
    }
}

impl Ledger {
    /// Replaces `pages` with ones that lack the reasons of `events`, and begins a sweep, since pages
    /// that are out of use may have them too. `None` if `cache` lacks a page.
    pub(crate) fn erase_in_pages(
        &mut self,
        turn: &Turn<'_>,
        (cache, rewrites): (&PageCache, &mut Rewrites),
        pages: &[PageKey],
        events: &Sequences,
    ) -> Option<NewPages> {
        rewrites.keep_for(self, &BTreeSet::new());
        let mut edit = self.edit_root(turn, cache)?;
        for entry in edit.entries.clone().iter().filter(|entry| pages.contains(&entry.key)) {
            rewrites.apply(&mut edit, (entry, cache), |bundles| {
                let mut bundles = bundles.to_vec();
                for waiting in bundles.iter_mut().flat_map(|bundle| &mut bundle.waiting) {
                    waiting.failure.take_if(|_| events.contains(waiting.sequence));
                }
                Some((bundles, Vec::new()))
            })?;
        }
        let (written, root) = self.set_root(edit);
        self.paging.begin_sweep();
        self.plan_upkeep(turn, &root, true);
        Some(written)
    }
}
