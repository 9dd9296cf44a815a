//! The [`Store`], which hands each call to the module for it.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use mongodb::bson::rawdoc;
use rheo_core::{
    Appended, Field, Position, Problem, Record, Result,
    store::{
        Batch, CatalogRow, DeadCount, DeadKey, DeadRow, GroupId, Hint, KeyScan, LastSeen,
        LatestRows, LedgerRow, Ledgers, Mark, Migrator, Notifier, PageKey, PageRow, Rows, Select,
        Snapshot, Store, StreamRef, StreamRow, Swap, Tag, Unchanged, Watch, async_trait,
    },
};
use tokio::{sync::OnceCell, time::timeout};

use crate::{
    append, catalog,
    connection::Connection,
    dead, deletion, erasure, indexes,
    journal::Journaled,
    key_scan, ledger, notify, open_batch,
    page::Pages,
    query,
    read::{self, Sizes},
    retention, unchanged, unfinished, writer,
};

/// How long closing waits to send the last hints. Other processes poll about as often.
const FLUSH_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct MongoStore {
    pub(crate) db: Arc<Connection>,
    notifier: Notifier,
    sizes: Sizes,
    journaled: Journaled,
    /// Set once the database is known to have every step.
    migrated: OnceCell<()>,
}

impl MongoStore {
    pub(crate) fn new(db: Connection, listen: bool) -> Self {
        let db = Arc::new(db);
        Self {
            notifier: notify::start(&db, listen),
            db,
            sizes: Sizes::default(),
            journaled: Journaled::default(),
            migrated: OnceCell::new(),
        }
    }
}

#[async_trait]
impl Store for MongoStore {
    async fn migrate(&self) -> Result<()> {
        self.migrated.get_or_try_init(|| self.db.migrate()).await.copied()
    }

    async fn health(&self) -> Result<Vec<Problem>> {
        // A write that changed nothing would not wait for the other members.
        let touch = rawdoc! {
            "q": { "_id": "health" }, "u": { "$inc": { "checks": 1_i64 } }, "upsert": true,
        };
        self.db.update(&self.db.names.meta, touch).await?;
        Ok(Vec::new())
    }

    async fn create_stream(&self, stream: &StreamRef, catalog: &CatalogRow) -> Result<StreamRow> {
        catalog::create(&self.db, stream, catalog).await
    }

    async fn load_stream(&self, name: &str) -> Result<Option<StreamRow>> {
        catalog::load(&self.db, name).await
    }

    async fn list_streams(&self) -> Result<Vec<StreamRow>> {
        catalog::list(&self.db).await
    }

    async fn delete_stream(&self, stream: &StreamRef) -> Result<()> {
        self.sizes.forget(stream);
        deletion::stream(&self.db, stream).await
    }

    async fn swap_catalog(
        &self,
        stream: &StreamRef,
        expected: Tag,
        next: &CatalogRow,
    ) -> Result<Swap> {
        catalog::swap(&self.db, stream, expected, next).await
    }

    async fn snapshot(
        &self,
        stream: &StreamRef,
        ledgers: Ledgers,
        known: &[Tag],
    ) -> Result<Snapshot> {
        let snapshot = unfinished::snapshot(&self.db, stream, ledgers, known).await?;
        self.journaled.wait_for(&self.db, &snapshot).await?;
        Ok(snapshot)
    }

    async fn unchanged(&self, seen: &[LastSeen]) -> Result<Unchanged> {
        unchanged::unchanged(&self.db, seen).await
    }

    async fn append(&self, stream: &StreamRef, batch: Arc<Batch>) -> Result<Vec<Result<Appended>>> {
        append::append(&self.db, stream, &batch).await
    }

    fn append_concurrency(&self, events: usize) -> usize {
        append::concurrency(events)
    }

    async fn encode(&self, _: &StreamRef, batch: &Batch) {
        batch.keep_encoding(writer::bodies(batch).await);
    }

    async fn scan(
        &self,
        stream: &StreamRef,
        partition: u32,
        ranges: &[RangeInclusive<u64>],
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        read::scan(&self.db, &self.sizes, stream, partition, ranges, max_bytes).await
    }

    async fn query(&self, stream: &StreamRef, select: &Select) -> Result<Rows> {
        query::query(&self.db, &self.sizes, stream, select).await
    }

    async fn latest_by_key(&self, stream: &StreamRef, scan: &KeyScan) -> Result<LatestRows> {
        key_scan::latest(&self.db, stream, scan).await
    }

    async fn marks(&self, stream: &StreamRef, positions: &[Position]) -> Result<Vec<Mark>> {
        read::marks(&self.db, stream, positions).await
    }

    async fn delete_events(
        &self,
        stream: &StreamRef,
        through: Position,
        limit: usize,
    ) -> Result<u64> {
        open_batch::delete_abandoned(&self.db, stream).await?;
        retention::delete_events(&self.db, stream, through, limit).await
    }

    async fn erase(&self, stream: &StreamRef, key: &str) -> Result<u64> {
        open_batch::clear(&self.db, stream).await?;
        erasure::erase(&self.db, stream, key).await
    }

    async fn scrub(&self) -> Result<bool> {
        Ok(false)
    }

    async fn indexed_fields(&self, stream: &StreamRef) -> Result<Vec<Field>> {
        indexes::indexed_fields(&self.db, stream).await
    }

    async fn index_field(&self, stream: &StreamRef, field: &Field) -> Result<()> {
        query::index_field(&self.db, stream, field).await
    }

    async fn swap_ledger(
        &self,
        stream: &StreamRef,
        expected: Option<Tag>,
        next: &LedgerRow,
    ) -> Result<Swap> {
        // A ledger may need pages at any time, and a bad day is no time to learn that it cannot.
        self.migrate().await?;
        ledger::swap(&self.db, stream, expected, next).await
    }

    async fn put_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        pages: &[PageRow],
    ) -> Result<()> {
        self.migrate().await?;
        Pages::of(&self.db, stream, group, partition).put(pages).await
    }

    async fn load_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<Vec<PageRow>> {
        Pages::of(&self.db, stream, group, partition).load(keys).await
    }

    async fn list_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
    ) -> Result<Vec<PageKey>> {
        Pages::of(&self.db, stream, group, partition).list().await
    }

    async fn delete_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<()> {
        self.migrate().await?;
        Pages::of(&self.db, stream, group, partition).delete(keys).await
    }

    async fn delete_group(&self, stream: &StreamRef, group: GroupId) -> Result<()> {
        deletion::group(&self.db, stream, Some(group)).await
    }

    async fn put_dead(&self, stream: &StreamRef, group: GroupId, dead: &[DeadRow]) -> Result<bool> {
        dead::put(&self.db, stream, group, dead).await
    }

    async fn list_dead(
        &self,
        stream: &StreamRef,
        group: GroupId,
        after: Option<DeadKey>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<DeadRow>> {
        dead::list(&self.db, stream, group, after, limit, max_bytes).await
    }

    async fn remove_dead(
        &self,
        stream: &StreamRef,
        group: GroupId,
        keys: &[DeadKey],
    ) -> Result<()> {
        dead::remove(&self.db, stream, group, keys).await
    }

    async fn delete_tombstones(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        sequences: RangeInclusive<u64>,
    ) -> Result<()> {
        dead::delete_tombstones(&self.db, stream, group, partition, sequences).await
    }

    async fn count_dead(&self, stream: &StreamRef) -> Result<Vec<DeadCount>> {
        dead::count(&self.db, stream).await
    }

    fn signal(&self, stream: &StreamRef) {
        self.notifier.signal(stream.id, &Hint::Changed);
    }

    fn signal_appended(&self, stream: &StreamRef, heads: &[Position]) {
        self.notifier.signal(stream.id, &Hint::Appended(heads.to_vec()));
    }

    fn watch(&self, stream: &StreamRef) -> Watch {
        self.notifier.watch(stream.id)
    }

    async fn close(&self) -> Result<()> {
        let _ = timeout(FLUSH_WAIT, self.notifier.flush()).await;
        self.notifier.stop().await;
        self.db.close().await;
        Ok(())
    }
}
