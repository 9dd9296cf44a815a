//! Dead letters that block their keys, in a group that has `block_on_dead`.
//!
//! Such an event stays open once it has been copied, as one that waits for ever. So the later events
//! of its key are parked, and move to pages, as they do behind any retry. It has its dead letter's
//! copy, so it holds back neither the frontier nor a trim. A redrive or a discard ends its wait.

use std::collections::BTreeMap;

use super::{KeyHash, Ledger, NEVER, PagedKeys, Sequences, Stage, Standing, paging::Paged};
use crate::{Order, model::ids::HolderId};

impl Standing {
    pub(crate) fn is_blocking(&self) -> bool {
        self.stage == Stage::Waiting { until: NEVER }
    }
}

impl Ledger {
    /// Keeps open those of the events that have a key. Their dead letters have just been stored.
    pub(super) fn block(&mut self, dead: &Sequences) {
        let keyed: Sequences = dead.iter().filter(|&at| self.key_at(at).is_some()).collect();
        self.spent.extend(self.redriven.extract_if(.., |&at, _| keyed.contains(at)));
        self.put(Standing::fresh(Stage::Waiting { until: NEVER }), &keyed);
    }

    /// Settles the event if it blocks its key, and says whether it did.
    pub(super) fn unblock(&mut self, sequence: u64) -> bool {
        let one = Sequences::range(sequence..=sequence);
        let blocked = self.open.contains_key(&Standing::fresh(Stage::Waiting { until: NEVER }))
            && !self.take(Standing::is_blocking, Some(&one)).is_empty();
        if blocked && let Ok(index) = self.keys.binary_search_by_key(&sequence, |&(at, _)| at) {
            self.keys.remove(index);
        }
        blocked
    }

    /// The blocking events that are not in pages.
    pub(super) fn unpaged_blocking(&self) -> Option<&Sequences> {
        self.open.get(&Standing::fresh(Stage::Waiting { until: NEVER }))
    }

    /// How many dead letters block their keys.
    pub(crate) fn blocking(&self) -> u64 {
        self.paging
            .summary()
            .blocking
            .saturating_add(self.unpaged_blocking().map_or(0, Sequences::len))
    }

    /// Whether everything up to `last` is settled, leased by `holder`, or blocked by a dead letter.
    pub(crate) fn is_done_but_for(
        &self,
        holder: HolderId,
        last: u64,
        paged: PagedKeys<'_>,
    ) -> bool {
        let is_shut = self.order == Order::Strict && self.unpaged_blocking().is_some();
        if self.cursor <= last && !is_shut {
            return false;
        }
        let mut firsts = BTreeMap::new();
        for sequence in self.unpaged_blocking().into_iter().flat_map(Sequences::iter) {
            firsts.entry(self.key_at(sequence)).or_insert(sequence);
        }
        let is_blocked = |key: Option<KeyHash>, sequence: u64| {
            let in_page = key.and_then(|key| paged.first_blocking(key));
            firsts.get(&key).into_iter().chain(&in_page).any(|&first| first <= sequence)
        };
        let others = self.open.iter().filter(|(standing, _)| standing.holder() != Some(holder));
        let mut others = others.flat_map(|(_, set)| set.iter().take_while(|&at| at <= last));
        let is_past = |paged: &Paged| paged.summary.lowest > Some(last) || paged.due == NEVER;
        self.paging.paged.as_ref().is_none_or(is_past)
            && others.all(|at| is_blocked(self.key_at(at), at))
            && (self.parked.iter())
                .all(|(&key, it)| it.first > last || is_blocked(Some(key), it.first))
    }
}
