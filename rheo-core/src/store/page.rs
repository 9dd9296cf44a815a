//! Pages: immutable values that hold the part of a ledger that is not needed soon.

use std::fmt;

use bytes::Bytes;

use super::PageId;

/// Names one page among those of a group and partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageKey {
    /// The ledger's page generation when the page was written.
    pub generation: u64,
    /// Random, so that no two writers choose one key.
    pub id: PageId,
}

/// A page. It never changes once it is stored.
#[derive(Clone, PartialEq, Eq)]
pub struct PageRow {
    /// Its key.
    pub key: PageKey,
    /// Up to about 1 MiB, meaningful to core alone.
    pub bytes: Bytes,
}

impl fmt::Debug for PageRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PageRow").field("key", &self.key).field("len", &self.bytes.len()).finish()
    }
}
