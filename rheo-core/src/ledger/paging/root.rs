//! Writing new pages, and the root that lists them.

use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;

use super::{Bundle, Loaded, Page, PageCache, PageEntry, Paged, Slot, Summary, format};
use crate::{
    ledger::{Ledger, Turn, caps},
    store::{PageId, PageKey, PageRow},
};

/// Bytes of different failure reasons that a page keeps. Events past that lose theirs.
const REASON_BYTES: usize = 64 << 10;

/// Pages that must be stored before the ledger that names them.
#[derive(Clone, Debug, Default)]
pub(crate) struct NewPages(pub(super) Vec<(PageKey, Loaded)>);

/// A new root in the making. [`Ledger::edit_root`] begins it, and [`Ledger::set_root`] ends it.
pub(super) struct RootEdit {
    pub(super) entries: Vec<PageEntry>,
    /// How many pages it has taken out of use.
    dropped: usize,
    writer: PageWriter,
}

/// Cuts bundles into pages, and names those.
pub(super) struct PageWriter {
    generation: u64,
    rng: Rng,
    pub(super) written: NewPages,
}

impl NewPages {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn rows(&self) -> Vec<PageRow> {
        self.0
            .iter()
            .map(|(key, page)| PageRow { key: *key, bytes: format::encode(page) })
            .collect()
    }
}

impl IntoIterator for NewPages {
    type Item = (PageKey, Loaded);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl PageWriter {
    pub(super) fn new(generation: u64, seed: u64) -> Self {
        Self { generation, rng: Rng::with_seed(seed), written: NewPages::default() }
    }

    fn add(&mut self, page: Loaded) -> PageKey {
        let key = PageKey { generation: self.generation, id: PageId(self.rng.i64(0..)) };
        self.written.0.push((key, page));
        key
    }

    /// Writes `bundles` as pages of even size that do not overlap.
    pub(super) fn write(&mut self, mut bundles: Vec<Bundle>, level: u8) -> Vec<PageEntry> {
        bundles.sort_by_key(|bundle| (bundle.slot, bundle.key));
        bundles.dedup_by(|next, kept| {
            let same = (next.slot, next.key) == (kept.slot, kept.key);
            if same {
                kept.absorb(next);
            }
            same
        });
        let total: usize = bundles.iter().map(Bundle::size).sum();
        let each = total.div_ceil(total.div_ceil(caps().page_events).max(1));
        let (mut entries, mut bundles) = (Vec::new(), bundles.into_iter().peekable());
        while bundles.peek().is_some() {
            let (mut page, mut size) = (Vec::<Bundle>::new(), 0);
            // Damage can put two keys in a slot. Pages that shared it would be merged for ever.
            while let Some(bundle) = bundles
                .next_if(|next| size < each || page.last().is_some_and(|it| it.slot == next.slot))
            {
                size += bundle.size();
                page.push(bundle);
            }
            limit_reasons(&mut page);
            let page = Arc::new(Page::new(page));
            let key = self.add(Loaded::Page(page.clone()));
            entries.extend(page.entry(key, level, Slot::FIRST));
        }
        entries
    }
}

fn limit_reasons(bundles: &mut [Bundle]) {
    let (mut kept, mut bytes) = (BTreeSet::new(), 0);
    for waiting in bundles.iter_mut().flat_map(|bundle| &mut bundle.waiting) {
        waiting.failure.take_if(|reason| {
            if bytes < REASON_BYTES && !kept.contains(reason) {
                bytes += reason.len();
                kept.insert(reason.clone());
            }
            !kept.contains(reason)
        });
    }
}

impl RootEdit {
    pub(super) fn new(ledger: &Ledger, turn: &Turn<'_>, entries: Vec<PageEntry>) -> Self {
        let writer = PageWriter::new(ledger.paging.generation, turn.draws.page_seed);
        Self { entries, dropped: 0, writer }
    }

    pub(super) fn add(&mut self, bundles: Vec<Bundle>, level: u8) {
        self.entries.extend(self.writer.write(bundles, level));
    }

    /// Writes pages that the root does not list yet.
    pub(super) fn write(&mut self, bundles: Vec<Bundle>, level: u8) -> NewPages {
        let before = self.writer.written.len();
        self.writer.write(bundles, level);
        NewPages(self.writer.written.0[before..].to_vec())
    }

    /// Lists `outputs` in the place of the `inputs` that they were made from.
    pub(super) fn replace(&mut self, inputs: &[PageKey], outputs: &NewPages, level: u8) {
        // What has been promoted since they were made lies before all that is left of any input.
        let firsts = inputs.iter().filter_map(|&key| self.remove(key)).map(|it| it.first);
        let Some(first) = firsts.min() else { return };
        for (key, output) in &outputs.0 {
            let Loaded::Page(page) = output else { continue };
            match page.entry(*key, level, first) {
                Some(entry) => self.entries.push(entry),
                None => self.dropped += 1,
            }
        }
    }

    /// Takes a page out of use, and returns its entry if it had one.
    fn remove(&mut self, key: PageKey) -> Option<PageEntry> {
        let index = self.entries.iter().position(|entry| entry.key == key)?;
        self.dropped += 1;
        Some(self.entries.swap_remove(index))
    }
}

impl Ledger {
    /// The root's entries, less what has been promoted. `None` if `cache` lacks a page for that.
    pub(super) fn edit_root(&self, turn: &Turn<'_>, cache: &PageCache) -> Option<RootEdit> {
        let mut edit = RootEdit::new(self, turn, Vec::new());
        if let Some(paged) = &self.paging.paged {
            let root = cache.root(paged)?;
            for entry in paged.live(root) {
                edit.entries.extend(match paged.has_begun(entry) {
                    true => cache.page(entry.key)?.entry(entry.key, entry.level, paged.from),
                    false => Some(entry.clone()),
                });
            }
            edit.dropped = 1 + root.len() - edit.entries.len();
        }
        Some(edit)
    }

    /// Returns the pages to store, and the new root's entries.
    pub(super) fn set_root(&mut self, edit: RootEdit) -> (NewPages, Arc<[PageEntry]>) {
        let RootEdit { mut entries, dropped, mut writer } = edit;
        self.paging.unused = self.paging.unused.saturating_add(dropped as u32);
        entries.sort_by_key(|entry| (entry.first, entry.key));
        let entries: Arc<[PageEntry]> = entries.into();
        let lowest = entries.iter().min_by_key(|entry| entry.summary.lowest);
        self.paging.paged = lowest.map(|lowest| Paged {
            root: writer.add(Loaded::Root(entries.clone())),
            pages: entries.len() as u32,
            from: Slot::FIRST,
            due: entries[0].first.due,
            summary: entries.iter().map(|it| it.summary).fold(Summary::default(), Summary::plus),
            lowest_in: lowest.key,
            backlogged: false,
        });
        (writer.written, entries)
    }
}
