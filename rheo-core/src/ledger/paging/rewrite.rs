//! Writes pages again for an operator, once however many races the swap loses.
//!
//! A page takes milliseconds to write, and a busy consumer swaps more often than that. So the new
//! pages are kept from try to try, and each later try writes only a root.

use std::collections::{BTreeMap, BTreeSet};

use super::{Bundle, NewPages, PageCache, PageEntry, Slot, root::RootEdit};
use crate::{ledger::Ledger, store::PageKey};

/// What one change has made of each page. An editor owns it, and keeps it only after a swap that
/// stored its pages and lost.
#[derive(Debug, Default)]
pub(crate) struct Rewrites {
    /// The generation of the new pages, and the slots that were taken out of them.
    made_for: (u64, BTreeSet<Slot>),
    /// `None` for a page that stays as it is.
    pages: BTreeMap<PageKey, Option<Rewrite>>,
}

#[derive(Debug)]
struct Rewrite {
    outputs: NewPages,
    taken: Vec<Bundle>,
}

impl Rewrites {
    /// Forgets what is of no use for taking `slots` out of the pages of `ledger`.
    pub(crate) fn keep_for(&mut self, ledger: &Ledger, slots: &BTreeSet<Slot>) {
        let generation = ledger.paging.generation;
        if (generation, slots) != (self.made_for.0, &self.made_for.1) {
            *self = Self { made_for: (generation, slots.clone()), pages: BTreeMap::new() };
        }
    }

    pub(crate) fn has(&self, key: PageKey) -> bool {
        self.pages.contains_key(&key)
    }

    /// Replaces the page of `entry` in `edit`, and returns the bundles that have left it. `change`
    /// gives those that stay and those that leave, or `None` if the page stays as it is. The answer
    /// is `None` if `cache` lacks the page.
    pub(super) fn apply(
        &mut self,
        edit: &mut RootEdit,
        (entry, cache): (&PageEntry, &PageCache),
        change: impl FnOnce(&[Bundle]) -> Option<(Vec<Bundle>, Vec<Bundle>)>,
    ) -> Option<Vec<Bundle>> {
        if !self.has(entry.key) {
            let rewrite = change(cache.page(entry.key)?.from(entry.first));
            let rewrite = rewrite.map(|(staying, taken)| Rewrite {
                outputs: edit.write(staying, entry.level),
                taken,
            });
            self.pages.insert(entry.key, rewrite);
        }
        let Some(Rewrite { outputs, taken }) = &self.pages[&entry.key] else {
            return Some(Vec::new());
        };
        edit.replace(&[entry.key], outputs, entry.level);
        // Consumers may have promoted some since.
        Some(taken.iter().filter(|bundle| bundle.slot >= entry.first).cloned().collect())
    }
}
