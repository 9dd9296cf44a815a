//! What an erasure does to a ledger: it removes failure reasons, which often quote a payload.

use super::{Ledger, Now, Sequences, Stage, Standing};

impl Ledger {
    /// Forgets why `events` failed, and marks the leased ones so that no later reason is kept either.
    /// Leases stay, since the one who erases may be an event's own handler.
    ///
    /// The caller sees to the dying events, whose reasons are erased with their dead letters.
    pub(crate) fn erase(&mut self, events: &Sequences) {
        self.erasures = self.erasures.wrapping_add(1);
        let alive = |standing: &Standing| !matches!(standing.stage, Stage::Dying { .. });
        for (standing, erased) in self.take(alive, Some(events)) {
            if standing.holder().is_some() {
                self.erased.add(&erased);
            }
            self.put(Standing { failure: None, ..standing }, &erased);
        }
    }

    pub(crate) fn erasures(&self) -> u64 {
        self.erasures
    }

    /// Whether the event has been erased since it was leased.
    pub(crate) fn is_erased(&self, sequence: u64) -> bool {
        self.erased.contains(sequence)
    }

    /// Whether an erased event is under a live lease, whose holder has not written since it saw the
    /// ledger at `version`.
    pub(crate) fn has_erased_out(&self, version: u64, now: Now) -> bool {
        self.open.iter().any(|(standing, leased)| {
            // What is under a receipt has been handed out, so only its handler can be waited for.
            let holder = standing.holder().filter(|id| !id.is_deadline() || version == u64::MAX);
            let holder = holder.and_then(|id| self.holders.get(&id));
            holder.is_some_and(|it| it.over < version && it.deadline >= now.earliest)
                && leased.without(&self.erased) != *leased
        })
    }

    /// The stage of each lease that has not run out.
    pub(crate) fn live_leases(&self, now: Now) -> impl Iterator<Item = Stage> {
        let is_live = move |standing: &&Standing| {
            let holder = standing.holder().and_then(|id| self.holders.get(&id));
            holder.is_some_and(|it| it.deadline >= now.earliest)
        };
        self.open.keys().filter(is_live).map(|standing| standing.stage)
    }

    /// Unmarks the events whose leases have ended.
    pub(super) fn forget_erased(&mut self) {
        if !self.erased.is_empty() {
            let leases = self.open.iter().take_while(|(standing, _)| standing.holder().is_some());
            let leased: Sequences = leases.flat_map(|(_, sequences)| sequences.ranges()).collect();
            self.erased = self.erased.take(&leased);
        }
    }
}
