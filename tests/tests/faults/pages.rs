//! Evidence that a run's ledgers were paged while the faults struck.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use rheo_core::{
    Result,
    store::{GroupId, Ledgers, PageKey, Store},
};

use crate::STREAM;

/// The pages that the run has seen. Many more come and go between its looks.
#[derive(Debug, Default)]
pub(crate) struct PageCensus(RefCell<BTreeMap<(GroupId, u32), Seen>>);

/// The pages of one ledger.
#[derive(Debug, Default)]
struct Seen {
    ever: BTreeSet<PageKey>,
    now: usize,
}

impl PageCensus {
    pub(crate) async fn look(&self, store: &dyn Store) -> Result<()> {
        let stream = store.load_stream(STREAM).await?.unwrap().stream;
        for ledger in store.snapshot(&stream, Ledgers::All, &[]).await?.ledgers {
            let keys = store.list_pages(&stream, ledger.group, ledger.partition).await?;
            let mut ledgers = self.0.borrow_mut();
            let seen = ledgers.entry((ledger.group, ledger.partition)).or_default();
            seen.now = keys.len();
            seen.ever.extend(keys);
        }
        Ok(())
    }

    /// How many pages it has seen so far.
    pub(crate) fn count(&self) -> usize {
        self.0.borrow().values().map(|seen| seen.ever.len()).sum()
    }

    /// Sees that so many groups have had pages written, and have had some of those deleted.
    pub(crate) fn assert_written_and_deleted(&self, groups: usize) {
        let ledgers = self.0.borrow();
        let swept = ledgers.iter().filter(|(_, seen)| seen.ever.len() > seen.now);
        let swept: BTreeSet<_> = swept.map(|((group, _), _)| group).collect();
        let (ever, now) = (self.count(), ledgers.values().map(|seen| seen.now).sum::<usize>());
        // Each sweep begins a generation.
        let sweeps = ledgers.values().filter_map(|it| it.ever.last()).map(|key| key.generation);
        eprintln!(
            "{ever} pages seen, {} of them deleted; {} sweeps",
            ever - now,
            sweeps.sum::<u64>()
        );
        assert_eq!(swept.len(), groups, "too few groups had pages written and deleted");
    }
}
