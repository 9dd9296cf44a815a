//! The [`Store`], which hands each call to the module for it.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use redis::cmd;
use rheo_core::{
    Appended, Field, Position, Problem, Record, Result,
    store::{
        Batch, CatalogRow, DeadCount, DeadKey, DeadRow, GroupId, Hint, KeyScan, LastSeen,
        LatestRows, LedgerRow, Ledgers, Mark, Migrator, Notifier, PageKey, PageRow, Rows, Select,
        Snapshot, Store, StreamRef, StreamRow, Swap, Tag, Unchanged, Watch, async_trait,
    },
};
use tokio::time::timeout;

use crate::{
    append::{self, Newest},
    catalog,
    database::Database,
    dead, erasure,
    error::Effect,
    field, key_scan, ledger, notify,
    page::Pages,
    query, read, retention,
};

/// How long closing waits to send the last hints. Other processes poll about as often.
const FLUSH_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct RedisStore {
    db: Arc<Database>,
    notifier: Notifier,
    newest: Newest,
}

impl RedisStore {
    pub(crate) fn new(db: Database, listen: bool) -> Self {
        let db = Arc::new(db);
        Self { notifier: notify::start(&db, listen), db, newest: Newest::default() }
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn migrate(&self) -> Result<()> {
        Migrator::migrate(&*self.db).await
    }

    async fn health(&self) -> Result<Vec<Problem>> {
        // Settings can be changed under a connection that was checked long ago.
        self.db.connection.check_servers().await?;
        let key = self.db.names.log.as_str();
        self.db.send(key, Effect::Write, cmd("HINCRBY").arg(key).arg("checks").arg(1)).await?;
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
        catalog::delete(&self.db, stream).await.inspect(|()| self.newest.forget(stream))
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
        read::snapshot(&self.db, stream, ledgers, known).await
    }

    async fn unchanged(&self, seen: &[LastSeen]) -> Result<Unchanged> {
        read::unchanged(&self.db, seen).await
    }

    async fn append(&self, stream: &StreamRef, batch: Arc<Batch>) -> Result<Vec<Result<Appended>>> {
        append::append(&self.db, &self.newest, stream, &batch).await
    }

    async fn encode(&self, _: &StreamRef, batch: &Batch) {
        if let Ok(encoded) = append::encode(batch) {
            batch.keep_encoding(encoded);
        }
    }

    async fn scan(
        &self,
        stream: &StreamRef,
        partition: u32,
        ranges: &[RangeInclusive<u64>],
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        read::scan(&self.db, stream, partition, ranges, max_bytes).await
    }

    async fn query(&self, stream: &StreamRef, select: &Select) -> Result<Rows> {
        query::query(&self.db, stream, select).await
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
        retention::delete_events(&self.db, stream, through, limit).await
    }

    async fn erase(&self, stream: &StreamRef, key: &str) -> Result<u64> {
        erasure::erase(&self.db, stream, key).await
    }

    async fn scrub(&self) -> Result<bool> {
        Ok(false)
    }

    async fn index_field(&self, stream: &StreamRef, field: &Field) -> Result<()> {
        field::remember(&self.db, stream, field).await
    }

    async fn indexed_fields(&self, stream: &StreamRef) -> Result<Vec<Field>> {
        field::list(&self.db, stream).await
    }

    async fn swap_ledger(
        &self,
        stream: &StreamRef,
        expected: Option<Tag>,
        next: &LedgerRow,
    ) -> Result<Swap> {
        ledger::swap(&self.db, stream, expected, next).await
    }

    async fn put_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        pages: &[PageRow],
    ) -> Result<()> {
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
        Pages::of(&self.db, stream, group, partition).delete(keys).await
    }

    async fn delete_group(&self, stream: &StreamRef, group: GroupId) -> Result<()> {
        retention::delete_group(&self.db, stream, group).await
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
        retention::delete_tombstones(&self.db, stream, group, partition, sequences).await
    }

    async fn count_dead(&self, stream: &StreamRef) -> Result<Vec<DeadCount>> {
        dead::count(&self.db, stream).await
    }

    fn signal(&self, stream: &StreamRef) {
        self.notifier.signal(stream.id, &Hint::Changed);
    }

    /// A batch becomes visible whole, so a scan never shows what a snapshot would hide.
    fn signal_appended(&self, stream: &StreamRef, heads: &[Position]) {
        self.notifier.signal(stream.id, &Hint::Appended(heads.to_vec()));
    }

    fn watch(&self, stream: &StreamRef) -> Watch {
        self.notifier.watch(stream.id)
    }

    async fn close(&self) -> Result<()> {
        let _ = timeout(FLUSH_WAIT, self.notifier.flush()).await;
        self.notifier.stop().await;
        self.db.connection.close();
        Ok(())
    }
}
