//! Watches the stored pages: those that a ledger needs must be there, and the others must go.

use std::collections::{BTreeMap, BTreeSet};

use rheo_core::{
    Result, listed_pages, root_page,
    store::{GroupId, LedgerRow, Ledgers, PageKey, Store, StreamRef, Swap, Tag},
};

use super::{database::at_once, scenario::Operation, world::World};

/// The ledgers that have had pages, by group and partition.
#[derive(Debug, Default)]
pub(super) struct PagedLedgers {
    ledgers: BTreeMap<(GroupId, u32), PagedLedger>,
    /// Each group's epoch in its catalogue.
    pub(super) epochs: BTreeMap<GroupId, u64>,
    /// A late swap may still write a ledger for one of these, whose pages have gone.
    deleted: BTreeSet<GroupId>,
}

#[derive(Debug, Default)]
struct PagedLedger {
    epoch: u64,
    /// How many events below the cursor are settled.
    settled: u64,
    /// The root, and then the pages that it lists.
    in_use: Vec<PageKey>,
    /// What was stored when the root last changed. Once no page is in use, a sweep must take all of
    /// these. Only a write whose swap never landed can have come later.
    to_delete: Vec<PageKey>,
}

impl World {
    pub(super) fn swap_ledger(
        &self,
        stream: &StreamRef,
        expected: Option<Tag>,
        next: &LedgerRow,
    ) -> Result<Swap> {
        let (store, id) = (&self.database.store, (next.group, next.partition));
        let swap = at_once(store.swap_ledger(stream, expected, next))?;
        let pages = &mut self.state().pages;
        if swap != Swap::Applied || pages.deleted.contains(&next.group) {
            return Ok(swap);
        }
        let root = root_page(&next.blob.bytes).unwrap();
        if root.as_ref() != pages.ledgers.get(&id).and_then(|ledger| ledger.in_use.first()) {
            let in_use = self.pages_under(stream, id, root)?;
            let mut stored = at_once(store.list_pages(stream, id.0, id.1))?;
            // After a seek, a swap that has not heard of it names pages that are out of use.
            let current = pages.epochs.get(&next.group) <= Some(&next.epoch);
            if let Some(key) = in_use.iter().find(|key| current && !stored.contains(key)) {
                self.recorder.broke(format_args!("a swap named {key:?}, which is not stored"));
            }
            let ledger = pages.ledgers.entry(id).or_default();
            // A swap that never landed may have raised the generation, and written pages of that.
            let generation = root.or(ledger.in_use.first().copied()).map(|root| root.generation);
            stored.retain(|key| Some(key.generation) <= generation);
            (ledger.in_use, ledger.to_delete) = (in_use, stored);
        }
        if let Some(ledger) = pages.ledgers.get_mut(&id) {
            let settled = (next.cursor - 1).saturating_sub(next.unsettled);
            if settled < ledger.settled && next.epoch == ledger.epoch && !self.may_unsettle() {
                let count = ledger.settled - settled;
                self.recorder.broke(format_args!("a swap brought {count} settled events back"));
            }
            (ledger.epoch, ledger.settled) = (next.epoch, settled);
        }
        Ok(swap)
    }

    /// The `root`, and then the pages that it lists.
    fn pages_under(
        &self,
        stream: &StreamRef,
        (group, partition): (GroupId, u32),
        root: Option<PageKey>,
    ) -> Result<Vec<PageKey>> {
        let mut keys = Vec::from_iter(root);
        for root in at_once(self.database.store.load_pages(stream, group, partition, &keys))? {
            keys.extend(listed_pages(&root.bytes).unwrap());
        }
        Ok(keys)
    }

    /// The pages that the stored ledger needs. The run's own log swaps ledgers unwatched, as when it
    /// resumes a group, so these may not be the ones that the last watched swap named.
    fn pages_in_use(&self, stream: &StreamRef, id: (GroupId, u32)) -> Result<Vec<PageKey>> {
        let stored = at_once(self.database.store.snapshot(stream, Ledgers::Group(id.0), &[]))?;
        let ledger = stored.ledgers.iter().find(|ledger| ledger.partition == id.1);
        self.pages_under(stream, id, ledger.and_then(|it| root_page(&it.blob.bytes).unwrap()))
    }

    /// Whether a ledger's count of settled events may fall without a seek. A redrive lowers it, and
    /// a new filter can let through events that were not counted when their key was parked.
    fn may_unsettle(&self) -> bool {
        let lowers = |it: &Operation| matches!(it, Operation::Redrive | Operation::Update);
        self.scenario.operations.iter().any(lowers) || !self.scenario.processors.is_empty()
    }

    pub(super) fn delete_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<()> {
        let PagedLedgers { ledgers, epochs, .. } = &mut self.state().pages;
        if let Some(ledger) = ledgers.get_mut(&(group, partition)) {
            // A seek takes the pages out of use before any swap says so.
            let current = epochs.get(&group) <= Some(&ledger.epoch);
            let in_use = self.pages_in_use(stream, (group, partition))?;
            if let Some(key) = keys.iter().find(|key| current && in_use.contains(key)) {
                self.recorder.broke(format_args!("{key:?} was deleted while it was in use"));
            }
            ledger.to_delete.retain(|key| !keys.contains(key));
        }
        at_once(self.database.store.delete_pages(stream, group, partition, keys))
    }

    pub(super) fn delete_group(&self, stream: &StreamRef, group: GroupId) -> Result<()> {
        let pages = &mut self.state().pages;
        pages.ledgers.retain(|id, _| id.0 != group);
        pages.deleted.insert(group);
        at_once(self.database.store.delete_group(stream, group))
    }

    /// Whether the ledgers that need no page any more have had theirs deleted.
    pub(super) fn unused_pages_are_gone(&self) -> bool {
        let state = self.state();
        let gone = |group| state.groups.values().any(|it| it.deleted && it.id == Some(group));
        state.stream_deleted
            || state.pages.ledgers.iter().all(|(id, ledger)| {
                gone(id.0) || !ledger.in_use.is_empty() || ledger.to_delete.is_empty()
            })
    }
}
