//! What can be read off a ledger.

use std::collections::BTreeMap;

use super::{Ledger, Sequences, Stage, Standing, Token};
use crate::model::{ids::HolderId, time::Micros};

impl Ledger {
    /// The highest sequence with everything up to it settled. A redriven event has been settled
    /// once, and does not move it back.
    pub(crate) fn frontier(&self) -> u64 {
        let open = self.open.values().filter_map(|sequences| {
            sequences.iter().find(|sequence| !self.redriven.contains_key(sequence))
        });
        let parked = self.parked.values().map(|parked| parked.first);
        open.chain(parked).fold(self.cursor, u64::min) - 1
    }

    /// The lowest sequence that is not settled, redriven ones included. It may be past the head.
    pub(crate) fn first_unsettled(&self) -> u64 {
        self.redriven.keys().copied().take(1).fold(self.frontier() + 1, u64::min)
    }

    /// How many open events are in a state that `counts`.
    pub(crate) fn count(&self, counts: impl Fn(&Stage) -> bool) -> u64 {
        let counted = self.open.iter().filter(|(standing, _)| counts(&standing.stage));
        counted.map(|(_, sequences)| sequences.len()).sum()
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.count(|stage| matches!(stage, Stage::Leased { .. }))
    }

    pub(crate) fn parked_events(&self) -> u64 {
        self.parked.values().fold(0, |sum, parked| sum.saturating_add(parked.count))
    }

    /// Events below the cursor that are not settled.
    pub(crate) fn unsettled(&self) -> u64 {
        self.count(|_| true).saturating_add(self.parked_events())
    }

    /// The most events up to `last` that can be unsettled, handed out or not. Redriven ones have
    /// their copies, and are left out.
    pub(crate) fn unsettled_through(&self, last: u64) -> u64 {
        let open = self.all_open().take(&Sequences::range(0..=last)).len();
        let parked =
            self.parked.values().map(|it| it.count.min((last + 1).saturating_sub(it.first)));
        let fresh = (last + 1).saturating_sub(self.cursor);
        parked.fold(open - self.redriven.range(..=last).count() as u64 + fresh, u64::saturating_add)
    }

    /// The standing of an event, if it is open.
    pub(crate) fn standing(&self, sequence: u64) -> Option<&Standing> {
        self.open.iter().find(|(_, sequences)| sequences.contains(sequence)).map(|entry| entry.0)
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

    /// The holder of each leased entry. Leases sort before every other state.
    pub(crate) fn leasing(&self) -> impl Iterator<Item = HolderId> {
        self.open.keys().map_while(Standing::holder)
    }

    pub(crate) fn has_solo(&self, holder: HolderId) -> bool {
        self.open.keys().any(|standing| {
            matches!(standing.stage, Stage::Leased { holder: own, solo: true, .. } if own == holder)
        })
    }

    /// Whether everything up to `last` is settled, or leased by `holder`.
    pub(crate) fn is_done_but_for(&self, holder: HolderId, last: u64) -> bool {
        let mut others = self.open.iter().filter(|(standing, _)| standing.holder() != Some(holder));
        self.cursor > last
            && others.all(|(_, sequences)| sequences.first() > Some(last))
            && self.parked.values().all(|parked| parked.first > last)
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
        times.filter(|&time| time > now).min()
    }
}
