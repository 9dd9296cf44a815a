//! Calling a [`Store`] directly, with no `Log` in between.

use std::sync::Arc;

use rheo_core::{
    Appended, Event, Log, Record, limits,
    prelude::*,
    store::{
        Batch, Blob, CatalogRow, GroupId, LedgerRow, Ledgers, MemoryStore, Select, Store, StreamId,
        StreamRef, Swap, Tag,
    },
};
use tokio::sync::OnceCell;

use super::data::numbered;
use super::steps::STREAM;
use crate::faulty::{FaultyStore, Seen};

/// One value of each type that only core can make, to copy and edit.
async fn specimens() -> &'static Seen {
    static SEEN: OnceCell<Seen> = OnceCell::const_new();
    SEEN.get_or_init(async || {
        let store = FaultyStore::new(Arc::new(MemoryStore::default()));
        let log = Log::new(store.clone());
        log.create_stream("s").await.unwrap();
        log.create_group("s", "g").await.unwrap();
        log.append("s", numbered(0..1)).await.unwrap();
        log.query("s").await.unwrap();
        log.consumer("s", "g").await.unwrap().next().await.unwrap().ack();
        log.close().await.unwrap();
        store.seen()
    })
    .await
}

/// Bytes that are not text, under a new tag.
fn blob() -> Blob {
    let tag = fastrand::i64(2..);
    Blob { tag: Tag(tag), bytes: [0, 0xff].into_iter().chain(tag.to_be_bytes()).collect() }
}

/// A stream that no store has yet.
pub(super) fn stream(name: &str, partitions: u32) -> StreamRef {
    let (id, max_payload) = (StreamId(fastrand::i64(0..)), limits::DEFAULT_PAYLOAD_BYTES);
    StreamRef { id, name: name.into(), partitions, max_payload }
}

/// A catalogue with a new tag, these floors and no groups.
pub(super) async fn catalog(floors: &[u64]) -> CatalogRow {
    let mut row = specimens().await.catalog.clone().unwrap();
    (row.blob, row.floors, row.groups) = (blob(), floors.to_vec(), Vec::new());
    row
}

/// A ledger with a new tag.
pub(super) async fn ledger(group: GroupId, partition: u32) -> LedgerRow {
    let mut row = specimens().await.ledger.clone().unwrap();
    (row.blob, row.group, row.partition) = (blob(), group, partition);
    row
}

/// The first step of a query for everything.
pub(super) async fn select() -> Select {
    let mut select = specimens().await.select.clone().unwrap();
    (select.tests, select.after) = (Vec::new(), None);
    select
}

pub(super) fn batch(stream: &StreamRef, events: impl IntoIterator<Item = Event>) -> Arc<Batch> {
    Arc::new(Batch::new(stream, events).unwrap())
}

pub(super) async fn create(store: &dyn Store, name: &str, partitions: u32) -> StreamRef {
    let blank = catalog(&vec![0; partitions as usize]).await;
    store.create_stream(&stream(name, partitions), &blank).await.unwrap().stream
}

pub(super) async fn append(
    store: &dyn Store,
    stream: &StreamRef,
    events: impl IntoIterator<Item = Event>,
) -> Vec<Appended> {
    let outcomes = store.append(stream, batch(stream, events)).await.unwrap();
    outcomes.into_iter().map(Result::unwrap).collect()
}

/// Every row of a partition.
pub(super) async fn scan(store: &dyn Store, stream: &StreamRef, partition: u32) -> Vec<Record> {
    let mut all: Vec<Record> = Vec::new();
    loop {
        let from = all.last().map_or(1, |last| last.position().sequence() + 1);
        let more = store.scan(stream, partition, &[from..=i64::MAX as u64], 1 << 20).await.unwrap();
        if more.is_empty() {
            return all;
        }
        all.extend(more);
    }
}

pub(super) async fn heads(store: &dyn Store, stream: &StreamRef) -> Vec<u64> {
    store.snapshot(stream, Ledgers::None, &[]).await.unwrap().heads
}

pub(super) async fn raise_floors(store: &dyn Store, stream: &StreamRef, floors: &[u64]) {
    let tag = store.snapshot(stream, Ledgers::None, &[]).await.unwrap().catalog.tag;
    let swap = store.swap_catalog(stream, tag, &catalog(floors).await).await.unwrap();
    assert_eq!(swap, Swap::Applied);
}

/// How many rows [`STREAM`] has in the database, counting trimmed ones that are not deleted yet.
pub(super) async fn stored(store: &dyn Store) -> usize {
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    let mut rows = 0;
    for partition in 0..stream.partitions {
        rows += scan(store, &stream, partition).await.len();
    }
    rows
}
