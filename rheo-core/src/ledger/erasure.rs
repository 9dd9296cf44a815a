//! What an erasure does to a ledger: it removes failure reasons, which often quote a payload.

use super::{HANDOVER, Holder, Ledger, Now, Sequences, Stage, Standing, Token};
use crate::model::time::Micros;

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

    /// Whether an erased event may yet be handed out as it was. It is under a live lease whose holder
    /// has not written since it saw the ledger at `version`, or under a receipt that is new.
    pub(crate) fn has_erased_out(&self, version: u64, now: Now) -> bool {
        self.open.iter().any(|(standing, leased)| {
            let Stage::Leased { holder: id, since, .. } = standing.stage else { return false };
            let is_unaware = |holder: &Holder| match id.is_deadline() {
                true => since.saturating_add(HANDOVER) >= now.earliest,
                false => holder.over < version,
            };
            self.holders.get(&id).is_some_and(|it| it.deadline >= now.earliest && is_unaware(it))
                && leased.without(&self.erased) != *leased
        })
    }

    /// Each lease that has not run out, by what stays the same when it is extended.
    pub(crate) fn live_leases(&self, now: Now) -> impl Iterator<Item = (Token, Micros)> {
        self.open.keys().filter_map(move |standing| {
            let Stage::Leased { holder, token, since, .. } = standing.stage else { return None };
            (self.holders.get(&holder)?.deadline >= now.earliest).then_some((token, since))
        })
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
