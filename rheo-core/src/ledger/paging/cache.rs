//! The pages that one reader of a ledger has in memory, and which it still needs.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{Page, PageEntry, Paged, Slot};
use crate::{
    ledger::{KeyHash, Ledger, NEVER, Now, caps},
    model::time::Micros,
    store::{PageId, PageKey},
};

/// Pages that are read in one call.
const BATCH: usize = 8;

/// A page that was written or read is kept if it is among those that come due first, and if that is
/// this soon.
const KEPT_FOR: Micros = 10_000_000;

/// A page that has been decoded.
#[derive(Clone, Debug)]
pub(crate) enum Loaded {
    Root(Arc<[PageEntry]>),
    Page(Arc<Page>),
}

impl Loaded {
    pub(crate) fn into_page(self) -> Option<Arc<Page>> {
        if let Self::Page(page) = self { Some(page) } else { None }
    }
}

/// Owned by a claimer or a ledger reader. It loads what [`Ledger::missing_pages`] names, and calls
/// [`follow`](Self::follow) after that and whenever it learns of another stored ledger.
///
/// It keeps the root, the pages that are coming due, and an index of the keys that pages block.
/// Pages never change, so nothing in it goes stale.
#[derive(Debug, Default)]
pub(crate) struct PageCache {
    root: Option<(PageKey, Arc<[PageEntry]>)>,
    pages: BTreeMap<PageKey, Arc<Page>>,
    index: KeyIndex,
}

#[derive(Debug, Default)]
struct KeyIndex {
    /// The page of each bundle that blocks a key. Some have been promoted since.
    bundles: BTreeMap<(KeyHash, Slot), PageId>,
    /// The root's pages that have been indexed, each with its first slot.
    pages: HashMap<PageId, Slot>,
    /// The root, once none of its pages is lacking.
    complete: Option<PageKey>,
}

/// The keys that one ledger's pages block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PagedKeys<'a>(Option<(&'a KeyIndex, Slot)>);

impl PagedKeys<'_> {
    /// For a ledger whose pages block no key.
    pub(crate) const NONE: Self = Self(None);

    /// The slots of `key`. It has one, unless an event of it has been redriven.
    pub(crate) fn slots(&self, key: KeyHash) -> impl Iterator<Item = Slot> {
        self.0.into_iter().flat_map(move |(index, from)| {
            let own = index.bundles.range((key, from)..).take_while(move |(at, _)| at.0 == key);
            own.filter_map(|(&(_, slot), page)| (slot >= *index.pages.get(page)?).then_some(slot))
        })
    }

    /// The slot of the key's earliest event in the pages. Its later events must wait for that one.
    pub(in crate::ledger) fn first(&self, key: KeyHash) -> Option<Slot> {
        self.slots(key).min_by_key(|slot| slot.sequence)
    }

    /// The same, if that event is a dead letter that blocks the key.
    pub(in crate::ledger) fn first_blocking(&self, key: KeyHash) -> Option<u64> {
        self.first(key).filter(|slot| slot.due == NEVER).map(|slot| slot.sequence)
    }

    pub(in crate::ledger) fn first_sequence(&self, key: KeyHash) -> Option<u64> {
        self.first(key).map(|slot| slot.sequence)
    }
}

impl PageCache {
    pub(crate) fn insert(&mut self, pages: impl IntoIterator<Item = (PageKey, Loaded)>) {
        for (key, loaded) in pages {
            match loaded {
                Loaded::Root(entries) => self.root = Some((key, entries)),
                Loaded::Page(page) => drop(self.pages.insert(key, page)),
            }
        }
    }

    pub(super) fn root(&self, paged: &Paged) -> Option<&[PageEntry]> {
        self.root.as_ref().filter(|(key, _)| *key == paged.root).map(|(_, entries)| &**entries)
    }

    pub(crate) fn page(&self, key: PageKey) -> Option<&Page> {
        self.pages.get(&key).map(|page| &**page)
    }

    /// Whether what is left of a page from `start` on has an event up to `last` that is not
    /// redriven. The page must be here if it has been begun.
    pub(crate) fn has_unsettled_through(&self, entry: &PageEntry, start: Slot, last: u64) -> bool {
        let summary = self.page(entry.key).map_or(entry.summary, |page| page.summary_from(start));
        summary.lowest_unsettled.is_some_and(|lowest| lowest <= last)
    }

    /// Indexes what has been inserted, and lets go of what `ledger` will not need soon. The ledger
    /// must be a stored one, and no older than the last that was given.
    pub(crate) fn follow(&mut self, ledger: &Ledger, now: Now) {
        let Some(paged) = &ledger.paging.paged else { return *self = Self::default() };
        let Some((_, root)) = self.root.clone().filter(|(key, _)| *key == paged.root) else {
            return;
        };
        if paged.summary.keys == 0 {
            self.index = KeyIndex::default();
        } else if self.index.complete != Some(paged.root) {
            self.index.update(paged, &root, &self.pages);
        }
        if !self.pages.is_empty() {
            let horizon = now.earliest.saturating_add(KEPT_FOR);
            let near = paged.live(&root).take(caps().kept_pages.max(paged.front(&root)));
            let near = near.filter(|entry| paged.has_begun(entry) || entry.first.due <= horizon);
            self.pages = near.filter_map(|entry| self.pages.remove_entry(&entry.key)).collect();
        }
    }
}

impl KeyIndex {
    fn update(&mut self, paged: &Paged, root: &[PageEntry], pages: &BTreeMap<PageKey, Arc<Page>>) {
        let known = std::mem::take(&mut self.pages);
        self.complete = Some(paged.root);
        for entry in paged.live(root).filter(|entry| entry.summary.keys > 0) {
            if !known.contains_key(&entry.key.id) {
                let Some(page) = pages.get(&entry.key) else {
                    self.complete = None;
                    continue;
                };
                let leading = page.from(paged.start(entry)).iter().filter(|it| it.leads());
                let keys = leading.filter_map(|bundle| Some((bundle.key?, bundle.slot)));
                self.bundles.extend(keys.map(|key| (key, entry.key.id)));
            }
            self.pages.insert(entry.key.id, entry.first);
        }
        let stale = (self.bundles.len() as u64).saturating_sub(paged.summary.keys);
        if stale > paged.summary.keys / 2 + caps().page_events as u64 {
            let firsts = &self.pages;
            self.bundles.retain(|&(_, slot), page| {
                firsts.get(page).is_some_and(|&first| slot >= first.max(paged.from))
            });
        }
    }
}

impl Ledger {
    /// `None` until `cache` has read every page that blocks a key. No event can be claimed till then.
    pub(crate) fn paged_keys<'a>(&self, cache: &'a PageCache) -> Option<PagedKeys<'a>> {
        match self.paging.paged.as_ref().filter(|paged| paged.summary.keys > 0) {
            Some(paged) => (cache.index.complete == Some(paged.root))
                .then_some(PagedKeys(Some((&cache.index, paged.from)))),
            None => Some(PagedKeys::NONE),
        }
    }

    /// The next pages to load. With `claiming`, those that a claim at that time needs, and with
    /// `writing`, those that a new root needs.
    pub(crate) fn missing_pages(
        &self,
        cache: &PageCache,
        claiming: Option<Now>,
        writing: bool,
    ) -> Vec<PageKey> {
        let Some(paged) = &self.paging.paged else { return Vec::new() };
        let due_by = claiming.map(|now| now.earliest).filter(|&now| paged.due <= now);
        let indexing = (claiming.is_some() || writing) && self.paged_keys(cache).is_none();
        if due_by.is_none() && !indexing && !writing {
            return Vec::new();
        }
        let Some(root) = cache.root(paged) else { return vec![paged.root] };
        let front = paged.front(root);
        let needed = paged.live(root).enumerate().filter(|&(place, entry)| {
            paged.has_begun(entry) && (writing || due_by.is_some())
                || place < front && due_by.is_some_and(|now| entry.first.due <= now)
                || indexing
                    && entry.summary.keys > 0
                    && !cache.index.pages.contains_key(&entry.key.id)
        });
        let keys = needed.map(|(_, entry)| entry.key);
        keys.filter(|key| !cache.pages.contains_key(key)).take(BATCH).collect()
    }

    /// The root's key, if there is one and `cache` lacks it.
    pub(crate) fn missing_root(&self, cache: &PageCache) -> Option<PageKey> {
        self.paging.paged.as_ref().filter(|paged| cache.root(paged).is_none()).map(|it| it.root)
    }

    /// The pages in use, each with the slot at which what is left of it begins. There are none
    /// while the [root is missing](Self::missing_root).
    pub(crate) fn pages<'a>(
        &'a self,
        cache: &'a PageCache,
    ) -> impl Iterator<Item = (&'a PageEntry, Slot)> {
        self.paging.paged.iter().flat_map(|paged| {
            let live = paged.live(cache.root(paged).unwrap_or_default());
            live.map(|entry| (entry, paged.start(entry)))
        })
    }

    /// The page that has the first unsettled event, if that is in one.
    pub(crate) fn page_of_first_unsettled(&self) -> Option<PageKey> {
        let paged = self.paging.paged.as_ref()?;
        (paged.summary.lowest == Some(self.first_unsettled())).then_some(paged.lowest_in)
    }
}
