//! Moves a ledger to another database.

use std::{collections::BTreeSet, mem};

use super::{AT_ONCE, ImportedPages, Ledger, NewPages, Sequences, Stage, Standing, Turn};
use crate::{catalog::Origin, store::DeathId};

impl Ledger {
    /// What an export has of it, beside its pages. A leased event is waiting there.
    pub(crate) fn exported(mut self) -> Self {
        for (standing, leased) in self.take(|standing| standing.holder().is_some(), None) {
            self.put(standing.moved_to(Stage::Waiting { until: AT_ONCE }), &leased);
        }
        let Self { order, cursor, anchor, missed, open, keys, parked, redriven, spent, .. } = self;
        Self {
            order,
            cursor,
            anchor,
            missed,
            open,
            keys,
            parked,
            redriven,
            spent,
            ..Self::default()
        }
    }

    /// Makes a plain waiting event of each that is redriven or blocking, and is not among `letters`.
    /// An export reads dead letters after ledgers, by when some may have been dealt with.
    pub(crate) fn match_letters(&mut self, letters: &BTreeSet<(u64, DeathId)>) {
        self.redriven.retain(|&sequence, &mut death| letters.contains(&(sequence, death)));
        let blocking = self.unpaged_blocking().into_iter().flat_map(Sequences::iter);
        let freed: Sequences = blocking.filter(|&at| !has_letter(letters, at)).collect();
        self.take(|_| true, Some(&freed));
        self.put(Standing::fresh(Stage::Waiting { until: AT_ONCE }), &freed);
    }

    /// Whether the group has done nothing here since it was created at `origin`, or imported.
    pub(crate) fn is_unused(&self, origin: Origin) -> bool {
        self.imported || origin.epoch == 1 && self.cursor == origin.skipped + 1
    }

    /// Takes note that a consumer is writing it.
    pub(crate) fn note_use(&mut self) {
        self.imported = false;
    }

    /// Takes on the events of an [`exported`](Self::exported) ledger. Returns the root to store.
    pub(crate) fn import(
        &mut self,
        turn: &Turn<'_>,
        source: &Self,
        pages: &ImportedPages,
    ) -> NewPages {
        *self = Self {
            epoch: self.epoch,
            version: self.version,
            holders: mem::take(&mut self.holders),
            forgotten: self.forgotten,
            revisions: self.revisions.wrapping_add(1),
            erasures: self.erasures,
            imported: true,
            paging: mem::take(&mut self.paging),
            ..source.clone().exported()
        };
        self.replace_pages(turn, pages)
    }
}

pub(super) fn has_letter(letters: &BTreeSet<(u64, DeathId)>, sequence: u64) -> bool {
    letters.range((sequence, DeathId(i64::MIN))..=(sequence, DeathId(i64::MAX))).next().is_some()
}
