//! Moves events from the pages back to the ledger: when they are due, or early for an operator.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
};

use super::{Bundle, NewPages, PageCache, Paged, Rewrites, Slot, Summary};
use crate::{
    ledger::{Demand, Ledger, Sequences, Stage, Standing, Turn, caps},
    store::PageKey,
};

/// The fewest events to have ready when more are due, so that slow handlers need no swap for each.
const LEAST_READY: usize = 16;

/// Open events past which nothing is promoted. Only a consumer that stops at a target comes near
/// it, since it must get past the due events that lie beyond that.
pub(in crate::ledger) const MOST_OPEN: u64 = 512 * 1024;

impl Ledger {
    /// Promotes enough of what is due for the next two claims of `demand`, as far as `cache` has the
    /// pages. Says whether that was anything.
    pub(crate) fn promote(&mut self, turn: &Turn<'_>, demand: Demand, cache: &PageCache) -> bool {
        let Some(paged) = self.paging.paged.clone() else { return false };
        if paged.due > turn.now.earliest || paged.summary.lowest > Some(demand.last) {
            return false;
        }
        let (Some(root), budget) = (cache.root(&paged), self.promotion_budget(turn, demand, cache))
        else {
            return false;
        };
        // A slot leaves all pages at once, so none may go that a page which is not here could have.
        let mut end = Slot { due: turn.now.earliest.saturating_add(1), sequence: 0 };
        let mut fronts = Vec::new();
        for entry in paged.live(root) {
            match cache.page(entry.key).filter(|_| entry.first < end) {
                Some(page) => fronts.push(page.from(paged.start(entry))),
                None => {
                    end = end.min(entry.first);
                    break;
                }
            }
        }
        let due = earliest(&fronts, end, budget);
        let Some(last) = due.last() else { return false };
        let paged = Paged { from: last.slot.next(), ..paged };
        let Some(rest) = paged.summed_up(cache) else { return false };
        self.put_bundles(due);
        match rest {
            Some(rest) => self.paging.paged = Some(rest),
            None => self.paging = self.paging.emptied(),
        }
        self.plan_upkeep(turn, root, false);
        true
    }

    fn promotion_budget(&self, turn: &Turn<'_>, demand: Demand, cache: &PageCache) -> usize {
        let Some(keys) = self.paged_keys(cache) else { return 0 };
        let waiting = self.open.iter().filter(|(it, _)| matches!(it.stage, Stage::Waiting { .. }));
        let waiting: u64 = waiting.map(|(_, sequences)| sequences.len_through(demand.last)).sum();
        // Half of the room is kept for fresh events.
        let room = (self.open_cap() / 2 + self.keyed_redriven()).saturating_sub(waiting) as usize;
        if self.count(|_| true) >= MOST_OPEN || self.parked.len() >= 2 * caps().keyed {
            return 0;
        }
        let wanted = (demand.count * 2).max(LEAST_READY);
        let (due, parked) = self.ready(turn, Demand { count: wanted, ..demand }, keys);
        // Keys that have been freed come first, or they would pile up. But they may never run out.
        wanted.saturating_sub(due + parked).max((wanted / 8).saturating_sub(due)).min(room)
    }

    fn put_bundles<'a>(&mut self, bundles: impl IntoIterator<Item = &'a Bundle>) {
        let mut sets: BTreeMap<Standing, Vec<u64>> = BTreeMap::new();
        for bundle in bundles {
            for waiting in &bundle.waiting {
                sets.entry(waiting.standing()).or_default().push(waiting.sequence);
                self.redriven.extend(waiting.redriven.map(|death| (waiting.sequence, death)));
                self.keys.extend(bundle.key.map(|key| (waiting.sequence, key)));
            }
            if let Some((key, parked)) = bundle.key.zip(bundle.parked) {
                self.parked.entry(key).and_modify(|it| *it = it.joined(parked)).or_insert(parked);
            }
        }
        self.keys.sort();
        self.keys.dedup_by_key(|&mut (sequence, _)| sequence);
        // Only a damaged page has an event that is open already, or that the cursor has not passed.
        let mut open = self.all_open();
        open.add(&Sequences::range(self.cursor..=u64::MAX));
        for (standing, sequences) in sets {
            let new = sequences.into_iter().filter(|&sequence| open.insert(sequence));
            self.put(standing, &new.collect());
        }
        self.parked.retain(|_, parked| parked.last < self.cursor);
        self.forget_settled();
    }

    /// Promotes the bundles in `slots` before their time, by rewriting those of `pages` that have
    /// one. For a key, that must be every page whose slots span its own. `None` if `cache` lacks a
    /// page.
    pub(crate) fn promote_early(
        &mut self,
        turn: &Turn<'_>,
        (cache, rewrites): (&PageCache, &mut Rewrites),
        slots: &BTreeSet<Slot>,
        pages: &[PageKey],
    ) -> Option<NewPages> {
        rewrites.keep_for(self, slots);
        let mut edit = self.edit_root(turn, cache)?;
        let mut promoted = Vec::new();
        for entry in edit.entries.clone().iter().filter(|entry| pages.contains(&entry.key)) {
            let stays = |bundle: &Bundle| !slots.contains(&bundle.slot);
            let split = |bundles: &[Bundle]| {
                (!bundles.iter().all(stays)).then(|| bundles.iter().cloned().partition(stays))
            };
            promoted.extend(rewrites.apply(&mut edit, (entry, cache), split)?);
        }
        self.put_bundles(&promoted);
        let (written, root) = self.set_root(edit);
        self.plan_upkeep(turn, &root, false);
        Some(written)
    }
}

impl Paged {
    /// The same with its summary made true, or nothing if the pages are used up. `None` if `cache`
    /// lacks a page that has been begun.
    fn summed_up(self, cache: &PageCache) -> Option<Option<Self>> {
        let mut rests = Vec::new();
        for entry in self.live(cache.root(&self)?) {
            if self.has_begun(entry) {
                let page = cache.page(entry.key)?;
                let first = page.from(self.from).first()?.slot;
                rests.push((entry.key, first, page.summary_from(first)));
            } else {
                rests.push((entry.key, entry.first, entry.summary));
            }
        }
        let summary = rests.iter().map(|rest| rest.2).fold(Summary::default(), Summary::plus);
        let lowest_in = rests.iter().min_by_key(|rest| rest.2.lowest).map(|rest| rest.0);
        let due = rests.iter().map(|rest| rest.1.due).min();
        Some(lowest_in.zip(due).map(|(lowest_in, due)| Self { due, summary, lowest_in, ..self }))
    }
}

/// The first bundles of `fronts` before the slot `end`: whole slots, of about `budget` events.
fn earliest<'a>(fronts: &[&'a [Bundle]], end: Slot, budget: usize) -> Vec<&'a Bundle> {
    let next = |front: usize, at: usize| Some(Reverse((fronts[front].get(at)?.slot, front, at)));
    let mut heap: BinaryHeap<_> = (0..fronts.len()).filter_map(|front| next(front, 0)).collect();
    let (mut taken, mut size) = (Vec::<&Bundle>::new(), 0);
    while let Some(Reverse((slot, front, at))) = heap.pop()
        && slot < end
        && (size < budget || taken.last().is_some_and(|last| last.slot == slot))
    {
        size += fronts[front][at].size();
        taken.push(&fronts[front][at]);
        heap.extend(next(front, at + 1));
    }
    taken
}
