//! A store of pages for the model, and what a claimer does with one.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::{
    ledger::{Ledger, Loaded, NewPages, PageCache, Spill, Turn, Upkeep, UpkeepDone, decode_page},
    store::PageKey,
};

#[derive(Default)]
pub(super) struct Pages {
    pub(super) stored: BTreeMap<PageKey, Bytes>,
    pub(super) cache: PageCache,
    /// A step of upkeep that has been planned, and one that has been made.
    planned: Option<Upkeep>,
    done: Option<UpkeepDone>,
}

impl Pages {
    fn read(&self, keys: &[PageKey]) -> Vec<(PageKey, Loaded)> {
        let read = |key: &PageKey| Some((*key, decode_page(self.stored.get(key)?).unwrap()));
        keys.iter().filter_map(read).collect()
    }

    fn write(&mut self, pages: &NewPages) {
        self.stored.extend(pages.rows().into_iter().map(|row| (row.key, row.bytes)));
    }

    /// Loads all that the ledger asks for, which must be there.
    pub(super) fn load(&mut self, ledger: &Ledger, turn: &Turn<'_>) {
        self.cache.follow(ledger, turn.now);
        while let keys @ [_, ..] = &ledger.missing_pages(&self.cache, Some(turn.now), true)[..] {
            let pages = self.read(keys);
            assert_eq!(pages.len(), keys.len(), "a page in use has been deleted");
            self.cache.insert(pages);
            self.cache.follow(ledger, turn.now);
        }
    }

    /// Ends a swap.
    pub(super) fn update(&mut self, ledger: &mut Ledger, turn: &Turn<'_>, spill: Spill) {
        self.load(ledger, turn);
        let written = ledger.update_pages(turn, &self.cache, spill, self.done.take().as_ref());
        self.write(&written.expect("every page that it asked for was loaded"));
    }

    /// Plans a step of upkeep, or makes the one that was planned some swaps ago.
    pub(super) fn keep_up(&mut self, ledger: &Ledger, turn: &Turn<'_>) {
        self.load(ledger, turn);
        self.done = match self.planned.take() {
            None => {
                self.planned = ledger.upkeep(&self.cache, !turn.draws.page_seed);
                return;
            }
            Some(Upkeep::Merge(merge)) => {
                let inputs = self.read(&merge.inputs());
                let whole = inputs.len() == merge.inputs().len();
                let pages = inputs.into_iter().filter_map(|(_, page)| page.into_page()).collect();
                let merged = whole.then(|| merge.run(pages));
                merged.inspect(|merged| self.write(&merged.outputs)).map(UpkeepDone::Merged)
            }
            Some(Upkeep::Sweep(sweep)) => {
                self.stored.retain(|key, _| !sweep.deletes(key));
                Some(sweep.done())
            }
            Some(Upkeep::Review) => Some(UpkeepDone::Reviewed),
        };
    }

    /// The same ledger with nothing left in pages.
    pub(super) fn unpaged(&self, ledger: &Ledger, turn: &Turn<'_>) -> Ledger {
        let (mut whole, mut cache) = (ledger.clone(), PageCache::default());
        cache.insert(self.read(&Vec::from_iter(ledger.missing_root(&cache))));
        let keys: Vec<_> = ledger.pages(&cache).map(|(entry, _)| entry.key).collect();
        let pages = self.read(&keys);
        let bundles = pages.iter().filter_map(|(_, page)| page.clone().into_page());
        let slots: BTreeSet<_> =
            bundles.flat_map(|page| page.bundles().to_vec()).map(|it| it.slot).collect();
        cache.insert(pages);
        let promoted = whole.promote_early(turn, (&cache, &mut Default::default()), &slots, &keys);
        promoted.expect("a page in use has been deleted");
        assert_eq!(whole.paging.paged, None);
        whole
    }
}
