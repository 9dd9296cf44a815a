//! Streams, catalogues and ledgers, as a store sees them.

use std::sync::Arc;

use bytes::Bytes;

use super::{GroupId, StreamId, Tag};
use crate::{Error, ErrorKind};

/// What never changes about a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamRef {
    /// Its id.
    pub id: StreamId,
    /// Its name.
    pub name: Arc<str>,
    /// How many partitions it has.
    pub partitions: u32,
    /// The most bytes that a payload may have.
    pub max_payload: usize,
}

impl StreamRef {
    /// The error for a stream that has been deleted.
    pub fn gone(&self) -> Error {
        Error::new(ErrorKind::NotFound, format!("stream {:?} has been deleted", self.name))
    }

    /// The error for a name that no stream has.
    pub fn missing(name: &str) -> Error {
        let remedy = "create it with Log::create_stream or `rheo stream create`";
        Error::new(ErrorKind::NotFound, format!("stream {name:?} does not exist; {remedy}"))
    }
}

/// A stream as it is loaded.
#[derive(Clone, Debug)]
pub struct StreamRow {
    /// The stream.
    pub stream: StreamRef,
    /// Its catalogue.
    pub catalog: Blob,
}

/// An opaque value and its compare-and-swap key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    /// New at each write.
    pub tag: Tag,
    /// Meaningful to core alone.
    pub bytes: Bytes,
}

/// The definite answer to a compare-and-swap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Swap {
    /// The new value is durable.
    Applied,
    /// The tag was not the expected one. This is the value that beat it, a later one, or `None` if
    /// there is no value.
    Conflict(Option<Blob>),
}

/// A catalogue to write, with plain copies of what a database needs to know or show.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CatalogRow {
    /// The catalogue itself.
    pub blob: Blob,
    /// The last trimmed sequence of each partition. A new stream's are 0 unless it is imported.
    pub floors: Vec<u64>,
    /// Its groups.
    pub groups: Vec<GroupRow>,
}

/// A plain copy of what a view of lag needs to know about a group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupRow {
    /// Its id.
    pub id: GroupId,
    /// Its name.
    pub name: String,
    /// A ledger of a lower epoch, like one that is absent, stands at `start`.
    pub epoch: u64,
    /// For each partition, the last sequence that this epoch skips.
    pub start: Vec<u64>,
}

/// A ledger to write, with plain copies of its counts.
///
/// The partition's lag is `head - max(cursor - 1, floor) + unsettled`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LedgerRow {
    /// The group that it belongs to.
    pub group: GroupId,
    /// The partition that it covers.
    pub partition: u32,
    /// The ledger itself.
    pub blob: Blob,
    /// The group's epoch when it was written.
    pub epoch: u64,
    /// The first sequence never handed out.
    pub cursor: u64,
    /// The highest sequence with everything up to it settled.
    pub frontier: u64,
    /// Events below the cursor that are not settled.
    pub unsettled: u64,
    /// How many of those are leased.
    pub in_flight: u64,
}

/// Which ledgers a snapshot should hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ledgers {
    /// No ledgers.
    None,
    /// Those of one group.
    Group(GroupId),
    /// Those of every group.
    All,
}

/// A ledger as it is loaded.
#[derive(Clone, Debug)]
pub struct LedgerBlob {
    /// The group that it belongs to.
    pub group: GroupId,
    /// The partition that it covers.
    pub partition: u32,
    /// The ledger itself.
    pub blob: Blob,
}

/// A stream's changing state.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The database's clock, read during the call. It may be rounded down to the millisecond.
    pub now: i64,
    /// The catalogue.
    pub catalog: Blob,
    /// The ledgers that were asked for and exist.
    pub ledgers: Vec<LedgerBlob>,
    /// The last sequence of each partition, or its floor if that is higher.
    pub heads: Vec<u64>,
    /// Committed staged events that this call did not move into the log. A consumer's poll may
    /// stop counting at some thousands.
    pub staged: u64,
}
