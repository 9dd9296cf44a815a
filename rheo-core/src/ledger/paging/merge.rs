//! Keeps the pages few, and few of them overlapping.
//!
//! Small pages are merged with others of their size. Full ones are merged with others of their level
//! that overlap them, and cut up again into narrower pages of the next level. So each step is
//! bounded, an event is rewritten a few times, and only a few pages are coming due at any moment.
//! Pages that do not overlap, as when every event waits equally long, are never rewritten.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    NewPages, Page, PageEntry, Slot,
    root::{PageWriter, RootEdit},
};
use crate::{ledger::caps, store::PageKey};

/// Pages that may be merged with each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Small { tier: u32 },
    Full { level: u8 },
}

/// A merge to be made, apart from any swap.
#[derive(Debug)]
pub(crate) struct Merge {
    /// Each page, with the slot at which what is left of it begins.
    pub(super) inputs: Vec<(PageKey, Slot)>,
    pub(super) level: u8,
    pub(super) generation: u64,
    pub(super) seed: u64,
}

/// A merge that has been made. A swap can use it for as long as the root has all its inputs.
#[derive(Debug)]
pub(crate) struct Merged {
    inputs: Vec<PageKey>,
    level: u8,
    pub(crate) outputs: NewPages,
}

/// The most pages that could be merged with each other, and the level that they would make.
pub(super) fn candidates<'a>(
    pages: impl Iterator<Item = &'a PageEntry>,
) -> (Vec<&'a PageEntry>, u8) {
    let caps = caps();
    let mut classes: BTreeMap<Class, Vec<&PageEntry>> = BTreeMap::new();
    for entry in pages {
        let class = match entry.size < caps.page_events.div_ceil(2) {
            true => Class::Small { tier: entry.size.max(1).ilog(caps.merge_pages) },
            false => Class::Full { level: entry.level },
        };
        classes.entry(class).or_default().push(entry);
    }
    let choices = classes.into_iter().map(|(class, entries)| match class {
        Class::Small { .. } => (entries, 0),
        Class::Full { level } => (deepest_overlap(&entries), level.saturating_add(1)),
    });
    choices.max_by_key(|(entries, _)| entries.len()).unwrap_or_default()
}

/// The most of `entries`, which are in order of their first slots, that have a slot in common.
fn deepest_overlap<'a>(entries: &[&'a PageEntry]) -> Vec<&'a PageEntry> {
    let (mut deepest, mut open) = (Vec::new(), Vec::<&PageEntry>::new());
    for entry in entries {
        open.retain(|earlier| earlier.last >= entry.first);
        open.push(entry);
        if open.len() > deepest.len() {
            deepest.clone_from(&open);
        }
    }
    deepest
}

impl Merge {
    pub(crate) fn inputs(&self) -> Vec<PageKey> {
        self.inputs.iter().map(|&(key, _)| key).collect()
    }

    /// `pages` are its [inputs](Self::inputs), in that order.
    pub(crate) fn run(&self, pages: Vec<Arc<Page>>) -> Merged {
        let mut bundles = Vec::new();
        for (page, &(_, first)) in pages.into_iter().zip(&self.inputs) {
            let all =
                Arc::try_unwrap(page).map_or_else(|it| it.bundles().to_vec(), Page::into_bundles);
            bundles.extend(all.into_iter().filter(|bundle| bundle.slot >= first));
        }
        let mut writer = PageWriter::new(self.generation, self.seed);
        writer.write(bundles, self.level);
        Merged { inputs: self.inputs(), level: self.level, outputs: writer.written }
    }
}

impl Merged {
    /// Whether a ledger of this generation, with these pages in use, can take it in.
    pub(super) fn fits<'a>(
        &self,
        live: impl Iterator<Item = &'a PageEntry>,
        generation: u64,
    ) -> bool {
        live.filter(|entry| self.inputs.contains(&entry.key)).count() == self.inputs.len()
            && self.outputs.0.iter().all(|(key, _)| key.generation == generation)
    }

    /// Puts the outputs in the place of the inputs. It must [fit](Self::fits).
    pub(super) fn apply(&self, edit: &mut RootEdit) {
        edit.replace(&self.inputs, &self.outputs, self.level);
    }
}
