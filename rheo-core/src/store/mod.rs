//! The seam for backend authors. Applications do not need it.
//!
//! A backend is storage only: it implements [`Store`] and hands it to [`Log::new`](crate::Log::new).
//! Leases, retries, ordering and query semantics are core's, and reach the backend as opaque
//! values to compare and swap.

mod batch;
mod condition;
mod key_query;
mod key_scan;
mod ladder;
mod last_seen;
mod memory;
mod notifier;
mod page;
pub(crate) mod projection;
mod row;
mod select;
mod signals;
mod state;

use std::{fmt::Debug, ops::RangeInclusive, sync::Arc};

pub use async_trait::async_trait;
pub use batch::{Batch, Entry, Head, Pin, Plan, Slot};
pub use bytes::Bytes;
pub use condition::{Condition, KeyState};
pub use key_query::KeyQuery;
pub use key_scan::{KeyScan, LatestRows};
pub use ladder::{Ladder, Level, Migrator, Step};
pub use last_seen::{LastSeen, Unchanged};
pub use memory::MemoryStore;
pub use notifier::{Channel, Notifier};
pub use page::{PageKey, PageRow};
pub use projection::{CheckpointLock, InboxRow, ReadModel, Work};
pub use row::{DeadCount, DeadKey, DeadRow, DeadSource, Mark, Row, headers_json};
pub use select::{Rows, Select, narrowing};
pub use signals::{Hint, Signals, Watch};
pub use state::{
    Blob, CatalogRow, GroupRow, LedgerBlob, LedgerRow, Ledgers, Snapshot, StreamRef, StreamRow,
    Swap,
};

#[cfg(feature = "test-hooks")]
#[doc(hidden)]
pub use crate::model::ids::seeded::seed_ids;
use crate::{Appended, Field, Position, Problem, Record, Result};
pub use crate::{
    inbox::{Inbox, InboxRows},
    model::ids::{DeathId, GroupId, PageId, StreamId, Tag},
    query::{Narrowing, Test, Wildcard},
    schedule::Scheduling,
};

/// Storage for streams: their events, catalogue, ledgers, pages and dead letters.
///
/// # What every call must do
///
/// - **Be durable.** `Ok` from a write means committed at the database's strongest ordinary
///   setting, and a read never shows what could still be rolled back. A read sees every write that
///   had returned before it began.
/// - **End.** The store owns its timeouts: core awaits each call to its end, in a task of its own,
///   and never drops one halfway while the runtime lives.
/// - **Say what is known.** A write that may have happened, or may yet, fails with
///   [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown). Any other error means that it did not
///   happen. Core retries that kind and [`Unavailable`](crate::ErrorKind::Unavailable), with
///   backoff, so a store need not.
/// - **Hold no lock across a round trip**, so that a frozen client blocks nobody.
/// - **Tell streams by id.** Once a stream is deleted, `append`, `snapshot` and `swap_catalog` fail
///   with [`StreamRef::gone`], even if its name is in use again. Other calls may do the same or
///   find nothing.
///
/// Text that core passes has no NUL, but for the inside of payloads, and every number fits an
/// `i64`. Times are microseconds since 1970.
///
/// # Floors
///
/// A partition's floor is the last sequence that has been trimmed. It lives in the catalogue, and
/// the rows go later. Reads may return rows at or below it, and core hides them. An append must
/// honour it: the head is never below the floor, and a row at or below it is neither a duplicate
/// nor a key's last event.
///
/// # Staged events
///
/// A store with an outbox moves committed staged events into the log, in staging order, at the
/// start of `append` and `snapshot`. One with no right to write skips the move.
///
/// # Later releases
///
/// A release adds a required method where users gain by it, and `CHANGELOG.md` then says what the
/// author of a store must do. A method has a default only where the other methods give one: core
/// keeps no second path for a store that lacks something. What a store has stored with one release
/// must open in every later one, for which there is the [`Ladder`].
#[async_trait]
pub trait Store: Debug + Send + Sync + 'static {
    /// Applies the steps of the store's [`Ladder`] that the database lacks, or says who must.
    async fn migrate(&self) -> Result<()>;

    /// Makes a durable write that changes nothing in the log, and says what needs an operator. If
    /// the write fails, that is the error, or else one of the problems.
    async fn health(&self) -> Result<Vec<Problem>>;

    /// Those of the problems that concern captures. It writes nothing.
    async fn broken_captures(&self) -> Result<Vec<Problem>> {
        Ok(Vec::new())
    }

    /// Creates the stream unless its name is taken. Either way, returns the stream of that name.
    async fn create_stream(&self, stream: &StreamRef, catalog: &CatalogRow) -> Result<StreamRow>;

    /// The stream called `name`.
    async fn load_stream(&self, name: &str) -> Result<Option<StreamRow>>;

    /// Every stream, in any order.
    async fn list_streams(&self) -> Result<Vec<StreamRow>>;

    /// Removes the stream and all that it holds. The name goes first, in one step, so that nobody
    /// sees half a stream. Deleting one that is gone finishes what an earlier try left.
    async fn delete_stream(&self, stream: &StreamRef) -> Result<()>;

    /// Replaces the catalogue if its tag is `expected`.
    async fn swap_catalog(
        &self,
        stream: &StreamRef,
        expected: Tag,
        next: &CatalogRow,
    ) -> Result<Swap>;

    /// Reads the clock, the catalogue, the chosen ledgers and the heads: at one instant, or else
    /// in that order. A consumer makes this call once a second, unless it is idle.
    ///
    /// A value whose tag is in `known` may come back with its bytes left out.
    ///
    /// A store with an outbox first moves its committed events into the log. Only a consumer's poll
    /// has `known` tags, and it may leave some of those events for the next.
    async fn snapshot(
        &self,
        stream: &StreamRef,
        ledgers: Ledgers,
        known: &[Tag],
    ) -> Result<Snapshot>;

    /// Says which of `seen` a [`snapshot`](Self::snapshot) would show no change in, with no staged
    /// event to move. It writes nothing. All of a log's idle consumers share one such call a second,
    /// so it should be one round trip.
    ///
    /// It may answer no wherever it is in doubt, as for a deleted stream: core then takes that
    /// snapshot. The default answers no for all.
    async fn unchanged(&self, _seen: &[LastSeen]) -> Result<Unchanged> {
        Ok(Unchanged::default())
    }

    /// Numbers and stores the batch as [`Batch::plan`] lays down, while holding the heads, so that
    /// sequences have no gaps and become visible in order. Answers for each entry in turn, with
    /// the plan's outcomes: a call whose condition fails is refused there, and the rest is stored.
    /// Where an answer [has its time](Appended::recorded), core caches the event, so that time must
    /// be the stored one.
    ///
    /// A batch that is not [atomic](Batch::is_atomic), or whose entries are [pinned](Pin), may be
    /// left as a prefix of each partition's entries. The error is then `OutcomeUnknown`.
    ///
    /// Where a caller's transaction can lock a key, only a [lone condition](Batch::lone_condition)
    /// waits for that lock. Any other batch fails at once, and core sends its calls one by one.
    async fn append(&self, stream: &StreamRef, batch: Arc<Batch>) -> Result<Vec<Result<Appended>>>;

    /// How many concurrent calls of `append`, each with other partitions, would store so many events
    /// soonest. Core asks only about events that have no condition and need not be stored together.
    fn append_concurrency(&self, _events: usize) -> usize {
        1
    }

    /// Does ahead of time the part of `append` that needs no database, and leaves the result
    /// [in the batch](Batch::keep_encoding). Under load, core calls it while the batch before is being
    /// committed. `append` must work without it.
    async fn encode(&self, _stream: &StreamRef, _batch: &Batch) {}

    /// The records of one partition in `ranges`, which ascend and do not overlap. The answer
    /// ascends too. It may stop short, and should once its payloads reach `max_bytes`, but it has
    /// the first row if there is one, and skips none.
    async fn scan(
        &self,
        stream: &StreamRef,
        partition: u32,
        ranges: &[RangeInclusive<u64>],
        max_bytes: usize,
    ) -> Result<Vec<Record>>;

    /// The next rows that may match `select`, in its order.
    async fn query(&self, stream: &StreamRef, select: &Select) -> Result<Rows>;

    /// The latest row of each of the next keys. It may stop after any key.
    async fn latest_by_key(&self, stream: &StreamRef, scan: &KeyScan) -> Result<LatestRows>;

    /// A mark for each of `positions` that has a row, in any order, without reading payloads.
    async fn marks(&self, stream: &StreamRef, positions: &[Position]) -> Result<Vec<Mark>>;

    /// Deletes up to `limit` of a partition's oldest rows, none past `through`, which is at or
    /// below the floor. Returns how many went; fewer than `limit` means that it is done.
    async fn delete_events(
        &self,
        stream: &StreamRef,
        through: Position,
        limit: usize,
    ) -> Result<u64>;

    /// Empties the payloads and headers of `key` and marks them [`Erased`](crate::Format::Erased):
    /// in staged events, then in the log, then in dead letters, whose reasons it empties too.
    /// Returns how many events of the log changed.
    async fn erase(&self, stream: &StreamRef, key: &str) -> Result<u64>;

    /// Removes what has been erased or deleted from the database's own files: its journal and its
    /// free space. Says whether it could. A store whose files are a server's does nothing.
    async fn scrub(&self) -> Result<bool>;

    /// Gives a payload field an index for `query` to use, unless it has one.
    async fn index_field(&self, stream: &StreamRef, field: &Field) -> Result<()>;

    /// The payload fields that have an index, in any order.
    async fn indexed_fields(&self, stream: &StreamRef) -> Result<Vec<Field>>;

    /// Replaces a ledger if its tag is `expected`, or creates it if `expected` is `None` and there
    /// is none.
    async fn swap_ledger(
        &self,
        stream: &StreamRef,
        expected: Option<Tag>,
        next: &LedgerRow,
    ) -> Result<Swap>;

    /// Stores pages of one ledger. A key that has a page keeps it, so sending them again is
    /// harmless. It need not be atomic: after an error of any kind, some of them may be stored.
    async fn put_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        pages: &[PageRow],
    ) -> Result<()>;

    /// The pages that exist under `keys`, in any order. No key is given twice.
    async fn load_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<Vec<PageRow>>;

    /// The keys of all of one ledger's pages, in any order, without reading their bytes.
    async fn list_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
    ) -> Result<Vec<PageKey>>;

    /// Removes the pages that exist under `keys`. It need not be atomic.
    async fn delete_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<()>;

    /// Removes a deleted group's ledgers, pages, dead letters and tombstones.
    async fn delete_group(&self, stream: &StreamRef, group: GroupId) -> Result<()>;

    /// Stores dead letters, but for those whose [`DeadKey`] has a dead letter or a tombstone in
    /// this group already.
    ///
    /// It stores none, and answers `false`, if one of them is at or below the floor and its
    /// [source](DeadRow::source) is gone: that is the event, or a dead letter that the group no
    /// longer has. So a trimmed event needs no tombstone.
    async fn put_dead(&self, stream: &StreamRef, group: GroupId, dead: &[DeadRow]) -> Result<bool>;

    /// Up to `limit` of a group's dead letters that sort after `after`, in key order. It may stop
    /// short, as `scan` does; only an empty answer means that there are no more.
    async fn list_dead(
        &self,
        stream: &StreamRef,
        group: GroupId,
        after: Option<DeadKey>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<DeadRow>>;

    /// Leaves a tombstone under each key, in place of its dead letter if it has one, and in one
    /// step. A `put_dead` can arrive any time after it was sent, and would otherwise bring back an
    /// event that has been redriven and acked.
    ///
    /// A tombstone holds nothing but its key. It is not listed or counted, and should slow neither
    /// down.
    async fn remove_dead(&self, stream: &StreamRef, group: GroupId, keys: &[DeadKey])
    -> Result<()>;

    /// Deletes a group's tombstones for `sequences`, which are at or below the floor. It need not be
    /// atomic.
    async fn delete_tombstones(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        sequences: RangeInclusive<u64>,
    ) -> Result<()>;

    /// How many dead letters each group has in each partition, leaving out zeros.
    async fn count_dead(&self, stream: &StreamRef) -> Result<Vec<DeadCount>>;

    /// Hints to the stream's watchers, in this process and in others, that there is something new
    /// to read. Core calls it after a write. It must not block, and hints may be merged or lost.
    fn signal(&self, stream: &StreamRef);

    /// The same after an append, whose last position in each partition is in `heads`.
    ///
    /// Pass this on as [`Hint::Appended`] to spare consumers a snapshot. They then scan as far as
    /// the hint says, and a hint from another process can be forged. So send it between processes
    /// only if `scan` never shows an event that a snapshot's heads would not.
    fn signal_appended(&self, stream: &StreamRef, _heads: &[Position]) {
        self.signal(stream);
    }

    /// Subscribes to those hints. Polling backs them.
    fn watch(&self, stream: &StreamRef) -> Watch;

    /// Sends any hint still waiting, and releases what the store itself opened.
    async fn close(&self) -> Result<()>;
}
