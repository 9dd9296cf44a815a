//! Moves a ledger to another database.

use std::mem;

use super::{AT_ONCE, ImportedPages, Ledger, NewPages, Stage, Turn};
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

    /// Unmarks the redriven events whose dead letters are lost. They go as any trimmed event does.
    pub(crate) fn unmark_redriven(&mut self, is_lost: impl Fn(u64, DeathId) -> bool) {
        self.redriven.retain(|&sequence, &mut death| !is_lost(sequence, death));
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
            revisions: self.revisions.wrapping_add(1),
            erasures: self.erasures,
            imported: true,
            paging: mem::take(&mut self.paging),
            ..source.clone().exported()
        };
        self.replace_pages(turn, pages)
    }
}
