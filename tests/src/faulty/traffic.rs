//! What a [`FaultyStore`](super::FaultyStore) has seen go by.

use rheo_core::store::{CatalogRow, DeadRow, LedgerRow, PageRow, Select};

/// The latest arguments that core passed, of the types that only core can make.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Seen {
    /// From `create_stream` or `swap_catalog`.
    pub catalog: Option<CatalogRow>,
    /// From `swap_ledger`.
    pub ledger: Option<LedgerRow>,
    /// From `query`.
    pub select: Option<Select>,
}

/// How much one client has sent and read, in calls that failed too.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Traffic {
    /// The bytes of ledgers, of pages, and of dead letters' payloads and reasons.
    pub bytes_written: usize,
    /// The pages that have been written, roots included.
    pub pages_written: usize,
    /// Events that scans and queries have returned.
    pub rows_read: usize,
    /// Swaps of a ledger that lost.
    pub conflicts: usize,
}

impl Traffic {
    pub(super) fn add_ledger(&mut self, ledger: &LedgerRow) {
        self.bytes_written += ledger.blob.bytes.len();
    }

    pub(super) fn add_pages(&mut self, pages: &[PageRow]) {
        self.pages_written += pages.len();
        self.bytes_written += pages.iter().map(|page| page.bytes.len()).sum::<usize>();
    }

    pub(super) fn add_dead(&mut self, dead: &[DeadRow]) {
        let bytes = dead.iter().map(|row| row.record.payload().len() + row.reason.len());
        self.bytes_written += bytes.sum::<usize>();
    }
}
