//! Brings a ledger in line with the catalogue.

use std::mem;

use super::{Ledger, Sequences, Stage, Standing};
use crate::catalog::Group;

impl Ledger {
    /// Applies a seek or a forced trim that this ledger has not seen. An empty ledger comes out at
    /// the group's start. Everybody does this on loading, so nobody has to write it.
    pub(crate) fn align(&mut self, group: &Group, partition: u32, floor: u64) {
        let origin = group.origins[partition as usize];
        if self.epoch < origin.epoch {
            self.abandon_dying();
            // The holders stay, so that a swap that was in doubt can still be recognised.
            *self = Self {
                version: self.version,
                order: group.settings.order,
                cursor: origin.skipped + 1,
                holders: mem::take(&mut self.holders),
                forgotten: self.forgotten,
                spent: mem::take(&mut self.spent),
                revisions: self.revisions,
                erasures: self.erasures,
                paging: self.paging.emptied(),
                ..Self::default()
            };
        }
        self.epoch = self.epoch.max(group.epoch);
        self.overtake(floor);
    }

    /// Events that died while a seek was being made do not become dead letters. A copy of one may be
    /// on its way, which only a tombstone can keep from arriving after an erasure.
    fn abandon_dying(&mut self) {
        for (standing, sequences) in self.take(|it| matches!(it.stage, Stage::Dying { .. }), None) {
            let Stage::Dying { death, .. } = standing.stage else { continue };
            self.spent.extend(sequences.iter().map(|sequence| (sequence, death)));
            self.note_revision();
        }
    }

    /// Gives up, and counts, what can no longer be read. What is in pages goes when it is promoted.
    pub(crate) fn overtake(&mut self, floor: u64) {
        let mut missed = (floor + 1).saturating_sub(self.cursor);
        self.cursor += missed;
        self.anchor.take_if(|anchor| anchor.sequence <= floor);

        if self.open.values().any(|sequences| sequences.first() <= Some(floor)) {
            // A holder has read its events, and a redriven or blocking one has its dead letter's copy.
            let gone =
                Sequences::range(0..=floor).without(&self.redriven.keys().copied().collect());
            let needs_row = |it: &Standing| it.holder().is_none() && !it.is_blocking();
            let lost = self.take(needs_row, Some(&gone));
            missed += lost.iter().map(|(_, sequences)| sequences.len()).sum::<u64>();
            self.forget_settled();
        }
        self.parked.retain(|_, parked| {
            if parked.last <= floor {
                missed = missed.saturating_add(parked.count);
            } else if parked.first <= floor {
                (parked.first, parked.trimmed) = (floor + 1, true);
            }
            parked.last > floor
        });
        self.missed = self.missed.saturating_add(missed);
    }
}
