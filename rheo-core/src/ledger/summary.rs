//! What can be read off a ledger without reading its pages.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Anchor, Holder, KeyHash, Ledger, NEVER, Now, Parked, Sequences, Stage, Standing, Summary, Token,
};
use crate::{
    Order,
    model::{ids::HolderId, time::Micros},
    store::DeathId,
};

/// About what a dying entry takes beside its reason, and what a spent dead letter's mark takes.
const DYING_BYTES: usize = 32;
const SPENT_BYTES: usize = 11;

impl Ledger {
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn order(&self) -> Order {
        self.order
    }

    pub(crate) fn cursor(&self) -> u64 {
        self.cursor
    }

    pub(crate) fn anchor(&self) -> Option<Anchor> {
        self.anchor
    }

    pub(crate) fn missed(&self) -> u64 {
        self.missed
    }

    pub(crate) fn revisions(&self) -> u64 {
        self.revisions
    }

    pub(crate) fn holders(&self) -> &BTreeMap<HolderId, Holder> {
        &self.holders
    }

    /// The highest sequence with everything up to it settled. An event that has been a dead letter
    /// does not hold it back, whether it is redriven or blocks its key.
    pub(crate) fn frontier(&self) -> u64 {
        let open = self.open.iter().filter(|(standing, _)| !standing.is_blocking());
        let open = open.filter_map(|(_, sequences)| {
            sequences.iter().find(|sequence| !self.redriven.contains_key(sequence))
        });
        let parked = self.parked.values().map(|parked| parked.first);
        let paged = self.paging.summary().lowest_unsettled;
        open.chain(parked).chain(paged).fold(self.cursor, u64::min) - 1
    }

    /// The lowest sequence that is not settled, dead letters included. It may be past the head.
    pub(crate) fn first_unsettled(&self) -> u64 {
        let redriven = self.redriven.keys().copied().take(1);
        let dead = redriven.chain(self.unpaged_blocking().and_then(Sequences::first));
        dead.chain(self.paging.summary().lowest).fold(self.frontier() + 1, u64::min)
    }

    /// How many open events outside the pages are at a stage that `counts`.
    pub(super) fn count(&self, counts: impl Fn(&Stage) -> bool) -> u64 {
        let counted = self.open.iter().filter(|(standing, _)| counts(&standing.stage));
        counted.map(|(_, sequences)| sequences.len()).sum()
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.count(|stage| matches!(stage, Stage::Leased { .. }))
    }

    /// Those of them whose lease has not run out.
    pub(crate) fn under_live_leases(&self, now: Now) -> u64 {
        let live = |id| self.holders.get(id).is_some_and(|it: &Holder| it.deadline >= now.earliest);
        let leases = self.open.iter().filter(|(standing, _)| match &standing.stage {
            Stage::Leased { holder, .. } => live(holder),
            _ => false,
        });
        leases.map(|(_, sequences)| sequences.len()).sum()
    }

    /// The name of each live holder that takes work or has some, and how many events it holds.
    pub(crate) fn consumers(&self, now: Now) -> impl Iterator<Item = (&str, u64)> {
        let live = self.holders.iter().filter(move |(_, it)| it.deadline >= now.earliest);
        live.filter_map(|(&id, holder)| {
            let own = self.open.iter().filter(|(standing, _)| standing.holder() == Some(id));
            let held = own.map(|(_, sequences)| sequences.len()).sum();
            (holder.hungry || held > 0).then_some((&*holder.name, held))
        })
    }

    /// Events below the cursor that are not settled.
    pub(crate) fn unsettled(&self) -> u64 {
        let paged = self.paging.summary();
        let parked = self.parked.values().map(|parked| parked.count);
        parked.chain([paged.waiting, paged.parked]).fold(self.count(|_| true), u64::saturating_add)
    }

    /// Stored dead letters that no longer are any: they have been redriven or discarded.
    pub(crate) fn revised_dead_letters(&self) -> u64 {
        self.redriven_dead_letters().saturating_add(self.spent.len() as u64)
    }

    /// Those of them that have been redriven, and stay stored until their events settle.
    pub(crate) fn redriven_dead_letters(&self) -> u64 {
        self.paging.summary().redriven.saturating_add(self.redriven.len() as u64)
    }

    /// The events that are on their way to the dead letters. They are never in a page.
    pub(crate) fn dying(&self) -> impl Iterator<Item = (&Standing, &Sequences)> {
        self.open
            .iter()
            .rev()
            .take_while(|(standing, _)| matches!(standing.stage, Stage::Dying { .. }))
    }

    /// Dead letters that only wait to be removed from the store.
    pub(crate) fn spent(&self) -> &BTreeSet<(u64, DeathId)> {
        &self.spent
    }

    /// About how many bytes the two take in each swap.
    pub(crate) fn dead_letter_backlog(&self) -> usize {
        let reason = |standing: &Standing| standing.failure.as_ref().map_or(0, |it| it.len());
        let dying: usize = self.dying().map(|(standing, _)| DYING_BYTES + reason(standing)).sum();
        dying + self.spent.len() * SPENT_BYTES
    }

    /// What `holder` has under each of its leases.
    pub(crate) fn leases(&self, holder: HolderId) -> BTreeMap<Token, Sequences> {
        let mut leases: BTreeMap<_, Sequences> = BTreeMap::new();
        for (standing, sequences) in &self.open {
            let Stage::Leased { holder: owner, token, .. } = standing.stage else { break };
            if owner == holder {
                leases.entry(token).or_default().add(sequences);
            }
        }
        leases
    }

    /// The holder of each leased entry. Leases sort before every other stage.
    pub(crate) fn leasing(&self) -> impl Iterator<Item = HolderId> {
        self.open.keys().map_while(Standing::holder)
    }

    /// Whether anything below the cursor may need `holder` to claim or expire it.
    pub(crate) fn has_work_for(&self, holder: HolderId) -> bool {
        self.has_parked()
            || self.paging.paged.is_some()
            || self.open.keys().any(|standing| standing.holder() != Some(holder))
    }

    /// Whether a key that is not in a page has parked events.
    pub(crate) fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    /// Whether every open event waits until after `now`.
    pub(crate) fn is_all_put_off(&self, now: Micros) -> bool {
        self.open.keys().all(|it| matches!(it.stage, Stage::Waiting { until } if until > now))
            && self.paging.paged.as_ref().is_none_or(|paged| paged.due > now)
    }

    /// The next time after `now` at which a wait or a lease runs out.
    pub(crate) fn next_change(&self, now: Micros) -> Option<Micros> {
        let times = self.open.keys().filter_map(|standing| match standing.stage {
            Stage::Leased { holder, .. } => {
                Some(self.holders.get(&holder)?.deadline.saturating_add(1))
            }
            Stage::Waiting { until } => Some(until),
            Stage::Dying { .. } => None,
        });
        let paged = self.paging.paged.as_ref().map(|paged| paged.due);
        times.chain(paged).filter(|&time| time > now && time < NEVER).min()
    }

    pub(crate) fn paged(&self) -> Summary {
        self.paging.summary()
    }

    /// The part of it that is not in pages.
    pub(crate) fn unpaged(&self) -> Unpaged<'_> {
        Unpaged(self)
    }
}

/// The events that a ledger has in itself. Whoever looks at them must look at its pages too, unless
/// it is after events that are leased, dying or about to be claimed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unpaged<'a>(&'a Ledger);

impl<'a> Unpaged<'a> {
    pub(crate) fn open(self) -> &'a BTreeMap<Standing, Sequences> {
        &self.0.open
    }

    pub(crate) fn standing(self, sequence: u64) -> Option<&'a Standing> {
        self.0.open.iter().find(|(_, sequences)| sequences.contains(sequence)).map(|entry| entry.0)
    }

    pub(crate) fn parked(self) -> &'a BTreeMap<KeyHash, Parked> {
        &self.0.parked
    }

    pub(crate) fn redriven(self) -> &'a BTreeMap<u64, DeathId> {
        &self.0.redriven
    }
}
