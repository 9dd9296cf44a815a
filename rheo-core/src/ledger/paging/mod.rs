//! Pages: where a ledger keeps what waits for long, so that no swap has to carry it.
//!
//! A page is immutable, and holds bundles in the order in which they come due. One more page, the
//! root, lists the others. The ledger itself has only the root's key, a summary, and how far the
//! pages have been read. So a swap costs the same however much is waiting.
//!
//! - `spill` moves waiting events from the ledger to a new page, and `promote` moves those that are
//!   due back, which writes no page.
//! - `merge` keeps the pages few, and keeps few of them overlapping in time.
//! - `rewrite` changes pages for an operator.
//! - `upkeep` says who merges and deletes pages, and when.
//!
//! A page is written before the swap that names it. Each has the ledger's generation in its key,
//! and a swap may only add pages of the current one. So once the generation has been raised, an older
//! page that the ledger does not name never will be named, and can be deleted.

mod cache;
mod erasure;
mod format;
mod merge;
mod page;
mod promote;
mod rewrite;
mod root;
mod spill;
#[cfg(feature = "test-hooks")]
pub(super) mod test_hooks;
mod transfer;
mod upkeep;

pub(crate) use cache::{Loaded, PageCache, PagedKeys};
pub(super) use format::PagingV2;
pub(crate) use format::{decode as decode_page, encode_bundles};
pub(crate) use merge::Merge;
pub(crate) use page::{Bundle, Page, PageEntry, Slot, Summary};
pub(super) use promote::MOST_OPEN;
pub(crate) use rewrite::Rewrites;
pub(crate) use root::NewPages;
pub(crate) use spill::Spill;
pub(crate) use transfer::ImportedPages;
pub(crate) use upkeep::{Sweep, Upkeep, UpkeepDone};

use crate::{
    ledger::caps,
    model::{ids::HolderId, time::Micros},
    store::PageKey,
};

/// All that a ledger itself says about its pages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Paging {
    /// `None` while no page is in use.
    pub(super) paged: Option<Paged>,
    generation: u64,
    /// About how many pages have fallen out of use since the generation was raised.
    unused: u32,
    /// The unused pages of older generations have yet to be deleted.
    sweeping: bool,
    /// Who is to merge or delete pages, and since when, if there is any to do.
    upkeep: Option<(HolderId, Micros)>,
    /// The bytes that swaps have spent since the last spill on events that could have been spilled.
    carried: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Paged {
    root: PageKey,
    /// How many pages the root lists.
    pages: u32,
    /// In each of those pages, the bundles before this slot have been promoted.
    from: Slot,
    /// When the next is due.
    pub(super) due: Micros,
    pub(super) summary: Summary,
    /// The page that has the lowest sequence, which `lag` reports on.
    lowest_in: PageKey,
    /// So many pages await a merge that claims are held back.
    pub(super) backlogged: bool,
}

impl Paging {
    pub(super) fn summary(&self) -> Summary {
        self.paged.as_ref().map_or_else(Summary::default, |paged| paged.summary)
    }

    /// Raises the generation, so that every page that is out of use can be deleted.
    fn begin_sweep(&mut self) {
        self.generation = self.generation.saturating_add(1);
        (self.unused, self.sweeping) = (0, true);
    }

    /// The same, once every page has fallen out of use.
    pub(super) fn emptied(&self) -> Self {
        let pages = self.paged.as_ref().map_or(0, |paged| paged.pages.saturating_add(1));
        Self { paged: None, unused: self.unused.saturating_add(pages), carried: 0, ..self.clone() }
    }
}

impl Paged {
    /// The pages in `root` that still hold something, by their first slots.
    fn live<'a>(&self, root: &'a [PageEntry]) -> impl Iterator<Item = &'a PageEntry> + use<'a> {
        let from = self.from;
        root.iter().filter(move |entry| entry.last >= from)
    }

    /// Whether part of the page has been promoted since the root summed it up.
    fn has_begun(&self, entry: &PageEntry) -> bool {
        entry.first < self.from
    }

    /// How many of the live pages to have at hand for a promotion: those that have been begun, and
    /// the next few. A slot leaves all pages at once, so that includes all that begin with the next.
    fn front(&self, root: &[PageEntry]) -> usize {
        let begun = self.live(root).take_while(|entry| self.has_begun(entry)).count();
        let ahead = || self.live(root).skip(begun).map(|entry| entry.first);
        let next = ahead().next();
        begun + ahead().take_while(|&first| Some(first) == next).count().max(caps().pages_ahead)
    }

    /// Where what is left of the page begins.
    fn start(&self, entry: &PageEntry) -> Slot {
        entry.first.max(self.from)
    }
}
