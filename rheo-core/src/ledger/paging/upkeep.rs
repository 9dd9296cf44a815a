//! What each swap does about pages, and the work that is done for them between swaps.

use std::collections::BTreeSet;

use super::{
    Merge, NewPages, PageCache, PageEntry, Paging, Spill,
    merge::{Merged, candidates},
};
use crate::{
    ledger::{Ledger, Turn, caps},
    model::{ids::HolderId, time::Micros},
    store::PageKey,
};

/// One step of upkeep. Making it twice, or late, does no harm.
#[derive(Debug)]
pub(crate) enum Upkeep {
    Merge(Merge),
    Sweep(Sweep),
    /// There is nothing to read or write, but the ledger must be told.
    Review,
}

/// Which pages to delete.
#[derive(Debug)]
pub(crate) struct Sweep {
    generation: u64,
    in_use: BTreeSet<PageKey>,
}

/// What a step of upkeep got done, for the next swap to take in.
#[derive(Debug)]
pub(crate) enum UpkeepDone {
    Merged(Merged),
    /// No unused page is left from before this generation.
    Swept(u64),
    Reviewed,
}

impl Sweep {
    pub(crate) fn deletes(&self, key: &PageKey) -> bool {
        key.generation < self.generation && !self.in_use.contains(key)
    }

    pub(crate) fn done(&self) -> UpkeepDone {
        UpkeepDone::Swept(self.generation)
    }
}

impl UpkeepDone {
    /// The pages that it has stored.
    pub(crate) fn into_pages(self) -> NewPages {
        if let Self::Merged(merged) = self { merged.outputs } else { NewPages::default() }
    }
}

impl Ledger {
    /// The last change of a swap: spills what should be spilled, and takes in `done`. Returns the
    /// pages to store first. If `cache` lacks a page for that, it does neither, and returns `None`.
    pub(crate) fn update_pages(
        &mut self,
        turn: &Turn<'_>,
        cache: &PageCache,
        spill: Spill,
        done: Option<&UpkeepDone>,
    ) -> Option<NewPages> {
        let chosen = self.choose_spill(turn, self.paged_keys(cache)?, spill);
        let root = match &self.paging.paged {
            Some(_) if chosen.is_none() && done.is_none() => return Some(NewPages::default()),
            Some(paged) => cache.root(paged)?,
            None => &[],
        };
        let merged = if let Some(UpkeepDone::Merged(merged)) = done { Some(merged) } else { None };
        let in_time = done.is_some_and(|done| self.is_in_time(done, root));
        let (merged, late) = if in_time { (merged, None) } else { (None, merged) };
        let rewrites = chosen.is_some() || merged.is_some() || self.lists_used_up(root);
        let edit = if rewrites { Some(self.edit_root(turn, cache)?) } else { None };
        self.note_unused_pages(late.map_or(0, |late| late.outputs.len()));
        if in_time && matches!(done, Some(UpkeepDone::Swept(_))) {
            self.paging.sweeping = false;
        }
        let Some(mut edit) = edit else {
            self.plan_upkeep(turn, root, in_time);
            return Some(NewPages::default());
        };
        if let Some(merged) = merged {
            merged.apply(&mut edit);
        }
        if let Some(chosen) = chosen {
            edit.add(self.take_bundles(chosen), 0);
        }
        let (written, root) = self.set_root(edit);
        self.plan_upkeep(turn, &root, in_time);
        Some(written)
    }

    /// Whether a step is still of use. One that is not must change no plan: if it raised the generation,
    /// consumers that all make slow steps would spoil each other's for ever.
    fn is_in_time(&self, done: &UpkeepDone, root: &[PageEntry]) -> bool {
        let Paging { paged, generation, sweeping, .. } = &self.paging;
        match done {
            UpkeepDone::Merged(merged) => {
                paged.as_ref().is_some_and(|paged| merged.fits(paged.live(root), *generation))
            }
            UpkeepDone::Swept(swept) => *sweeping && swept == generation,
            UpkeepDone::Reviewed => true,
        }
    }

    /// Whether enough of the pages in `root` are used up to write it again without them.
    fn lists_used_up(&self, root: &[PageEntry]) -> bool {
        let live = self.paging.paged.as_ref().map(|paged| paged.live(root).count());
        live.is_some_and(|live| root.len() - live >= caps().merge_pages)
    }

    /// Notes whether the pages in `root` need upkeep. `between_steps` if this holder has just made a
    /// step, and so has no merge under way that a new generation would waste.
    pub(super) fn plan_upkeep(&mut self, turn: &Turn<'_>, root: &[PageEntry], between_steps: bool) {
        let (caps, used_up) = (caps(), self.lists_used_up(root));
        let paging = &mut self.paging;
        let mut mergeable = 0;
        if let Some(paged) = &mut paging.paged {
            mergeable = candidates(paged.live(root)).0.len();
            paged.backlogged = mergeable >= 2 * caps.merge_pages;
        }
        let merging = mergeable >= caps.merge_pages;
        let enough = if paging.paged.is_some() { caps.unused_pages } else { 1 };
        if !paging.sweeping && paging.unused >= enough && (between_steps || !merging) {
            paging.begin_sweep();
        }
        let owner = paging.upkeep.filter(|_| !between_steps);
        paging.upkeep = (merging || used_up || paging.sweeping)
            .then(|| owner.unwrap_or((turn.holder, turn.now.latest)));
    }

    /// Counts pages that were written for a swap that lost.
    pub(crate) fn note_unused_pages(&mut self, pages: usize) {
        self.paging.unused = self.paging.unused.saturating_add(pages as u32);
    }

    pub(crate) fn has_upkeep_for(&self, holder: HolderId) -> bool {
        self.paging.upkeep.is_some_and(|(owner, _)| owner == holder)
    }

    /// When the holder of `turn` should next make a step of upkeep, if there is one to make.
    pub(crate) fn upkeep_at(&self, turn: &Turn<'_>) -> Option<Micros> {
        let ((owner, since), grace) = (self.paging.upkeep?, caps().upkeep_grace);
        // An owner that goes on writing is still at it.
        let since = self.holders.get(&owner).map_or(since, |owner| owner.seen.max(since));
        // A time that is yet to come shows that the clock has been set back.
        let ours = owner == turn.holder || since > turn.now.latest.saturating_add(grace);
        Some(if ours { Micros::MIN } else { since.saturating_add(grace) })
    }

    /// The next step of upkeep, for a ledger that is known to be stored. `None` if `cache` lacks the
    /// root. `seed` names any new pages.
    pub(crate) fn upkeep(&self, cache: &PageCache, seed: u64) -> Option<Upkeep> {
        let (paged, generation) = (self.paging.paged.as_ref(), self.paging.generation);
        let root = paged.map_or(Some(&[][..]), |paged| cache.root(paged))?;
        if self.paging.sweeping {
            let in_use = root.iter().map(|entry| entry.key).chain(paged.map(|it| it.root));
            return Some(Upkeep::Sweep(Sweep { generation, in_use: in_use.collect() }));
        }
        let Some(paged) = paged else { return Some(Upkeep::Review) };
        let (entries, level) = candidates(paged.live(root));
        Some(entries.get(..caps().merge_pages).map_or(Upkeep::Review, |entries| {
            let inputs = entries.iter().map(|entry| (entry.key, paged.start(entry))).collect();
            Upkeep::Merge(Merge { inputs, level, generation, seed })
        }))
    }
}
