//! Takes events out of the pages before they are due: for an operator, or after a forced trim.

use std::collections::BTreeSet;

use super::{
    editor::{Attempt, Change, Editor},
    inspect::FoundBundles,
    reader::PageResults,
};
use crate::{
    Record, Result,
    ledger::{Bundle, PageEntry, PagedKeys, Slot},
    store::PageKey,
};

/// About the most pages that one swap rewrites to take something out of them.
pub(super) const REWRITES: usize = 32;

/// What an early promotion takes, and the pages that it must look in.
#[derive(Debug, Default)]
struct Early {
    slots: BTreeSet<Slot>,
    pages: Vec<PageKey>,
}

impl Editor<'_> {
    /// One try at a change that needs `record`, and all of its key, to be out of the pages. Give
    /// each try the same `found`.
    pub(crate) async fn try_edit_promoted<T>(
        &mut self,
        (record, found): (&Record, &mut FoundBundles),
        change: impl FnOnce(&mut Change<'_>, PagedKeys<'_>) -> Option<T>,
    ) -> Result<Attempt<T>> {
        let link = self.link;
        let slots = self.bundles_of(link, record, found).await?.iter().map(|it| it.slot).collect();
        self.try_edit_promoting(slots, change).await
    }

    /// The same, for the bundles in `slots`, which were found in the ledger as it now stands.
    pub(crate) async fn try_edit_promoting<T>(
        &mut self,
        slots: BTreeSet<Slot>,
        change: impl FnOnce(&mut Change<'_>, PagedKeys<'_>) -> Option<T>,
    ) -> Result<Attempt<T>> {
        let (tag, floor) = (self.tag, self.floor);
        let pages = self.ledger.pages(&self.cache).filter(|(entry, _)| entry.spans(&slots));
        let early = Early { pages: pages.map(|(entry, _)| entry.key).collect(), slots };
        if !self.load_for(&early).await? || self.tag != tag {
            return Ok(Attempt::Collided);
        }
        self.try_edit(|next| {
            let paged = next.ledger.paged_keys(next.cache)?;
            next.promote(&early)?;
            next.ledger.overtake(floor);
            change(next, paged)
        })
        .await
    }

    /// Takes the events that a forced trim has removed out of the pages, and counts them as missed.
    pub(crate) async fn drop_trimmed(&mut self) -> Result<()> {
        let mut found = PageResults::new();
        while self.ledger.paged().lowest_unsettled.is_some_and(|lowest| lowest <= self.floor) {
            let (tag, floor) = (self.tag, self.floor);
            let early = self.next_trimmed(&mut found).await?;
            if !early.slots.is_empty() && self.load_for(&early).await? && self.tag == tag {
                let overtake = |next: &mut Change<'_>| {
                    next.promote(&early)?;
                    next.ledger.overtake(floor);
                    Some(())
                };
                if let Attempt::Declined = self.try_edit(overtake).await? {
                    break;
                }
                self.tidy().await;
            } else if early.slots.is_empty() && self.tag == tag {
                break;
            }
        }
        Ok(())
    }

    /// Some of the slots that have trimmed events, from one page. `found` has those of the page
    /// that was chosen last, each with whether it is a key's.
    async fn next_trimmed(&mut self, found: &mut PageResults<Vec<(Slot, bool)>>) -> Result<Early> {
        let (link, floor) = (self.link, self.floor);
        let trimmed = |it: Option<u64>| it.is_some_and(|lowest| lowest <= floor);
        self.fill(link, |ledger, cache| ledger.missing_pages(cache, None, true)).await?;
        // A page that has been begun may have had its trimmed events promoted already.
        let has_trimmed =
            |&(entry, start): &_| self.cache.has_unsettled_through(entry, start, floor);
        let chosen = self.ledger.pages(&self.cache).find(has_trimmed).map(|(entry, _)| entry.key);
        let read = |bundles: &[Bundle]| -> Vec<_> {
            let bundles = bundles.iter().filter(|it| trimmed(it.summary().lowest_unsettled));
            bundles.map(|bundle| (bundle.slot, bundle.key.is_some())).collect()
        };
        self.map_pages(link, found, |entry: &PageEntry| Some(entry.key) == chosen, read).await?;

        let mut early = Early { slots: BTreeSet::new(), pages: Vec::from_iter(chosen) };
        for &(slot, keyed) in found.iter().flatten() {
            if early.pages.len() > REWRITES {
                break;
            }
            early.slots.insert(slot);
            let pages = self.ledger.pages(&self.cache).filter(|_| keyed).map(|(entry, _)| entry);
            let pages = pages.filter(|it| it.has_slot(slot) && !early.pages.contains(&it.key));
            early.pages.extend(pages.map(|entry| entry.key).collect::<Vec<_>>());
        }
        Ok(early)
    }

    /// Has the cache hold all that `early` needs. If a page has gone, it says no.
    async fn load_for(&mut self, early: &Early) -> Result<bool> {
        let link = self.link;
        self.fill(link, |ledger, cache| ledger.missing_pages(cache, None, true)).await?;
        self.rewrites.keep_for(&self.reader.ledger, &early.slots);
        let lacks = |&key: &PageKey| !self.rewrites.has(key) && self.cache.page(key).is_none();
        let lacking = Vec::from_iter(early.pages.iter().copied().filter(lacks));
        if !lacking.is_empty() {
            let Some(loaded) = self.load(link, &lacking).await? else { return Ok(false) };
            self.cache.insert(loaded);
        }
        Ok(true)
    }
}

impl Change<'_> {
    fn promote(&mut self, early: &Early) -> Option<()> {
        if !early.slots.is_empty() {
            let Early { slots, pages } = early;
            let known = (self.cache, &mut self.rewrites);
            self.pages = Some(self.ledger.promote_early(&self.turn, known, slots, pages)?);
        }
        Some(())
    }
}
