//! The [`Store`], which hands each call to the module that does it.

use std::{
    fmt,
    ops::RangeInclusive,
    sync::{Arc, Once},
};

use rheo_core::{
    Appended, Field, Position, Problem, Record, Result,
    store::{
        Batch, CatalogRow, DeadCount, DeadKey, DeadRow, GroupId, Hint, KeyScan, LastSeen,
        LatestRows, LedgerRow, Ledgers, Mark, Migrator, PageKey, PageRow, Rows, Select, Snapshot,
        Store, StreamRef, StreamRow, Swap, Tag, Unchanged, Watch, async_trait,
    },
};
use tokio::{
    sync::{Mutex, OnceCell},
    time::{Instant, timeout_at},
};

use crate::{
    append,
    call::Call,
    capture::{self, Capture},
    catalog,
    commits::Commits,
    connection::Database,
    dead, field, key_scan, ledger,
    notify::Hints,
    page::Pages,
    query, read,
    retention::{self, Vacuum},
    schema,
    tasks::Tasks,
};

pub(crate) struct PostgresStore {
    pub(crate) db: Arc<Database>,
    pub(crate) commits: Arc<Commits>,
    hints: Hints,
    tasks: Tasks,
    vacuum: Arc<Vacuum>,
    /// Builds take turns, and only the one whose turn is next needs connections.
    indexing: Mutex<()>,
    window: query::Window,
    /// Starts the watch on captures.
    watching: Once,
    /// Set once the schema is known to have every step.
    migrated: OnceCell<()>,
}

impl PostgresStore {
    pub(crate) fn new(db: Arc<Database>, listen: bool) -> Self {
        let (tasks, hints) = (Tasks::new(), Hints::start(&db, listen));
        let commits = Arc::new(Commits::new(db.clone(), hints.notifier.clone()));
        tasks.spawn(commits.clone().watch());
        let (vacuum, indexing, migrated) = Default::default();
        Self {
            db,
            commits,
            hints,
            tasks,
            vacuum,
            window: query::Window::default(),
            watching: Once::new(),
            indexing,
            migrated,
        }
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresStore").field(&self.db).finish()
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn migrate(&self) -> Result<()> {
        self.migrated.get_or_try_init(|| self.db.migrate()).await.copied()
    }

    async fn health(&self) -> Result<Vec<Problem>> {
        self.migrate().await?;
        let broken = self.broken_captures().await?;
        let refusal = self.db.run(Call::write("CALL rheo._try_write()")).await.err();
        Ok(refusal.map(Problem::Database).into_iter().chain(broken).collect())
    }

    async fn broken_captures(&self) -> Result<Vec<Problem>> {
        // The first step keeps no record of captures to check them against.
        if !self.db.is_migrated() {
            return Ok(Vec::new());
        }
        Ok(capture::list(&self.db).await?.iter().filter_map(Capture::problem).collect())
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
        catalog::delete(&self.db, stream).await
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
        let (snapshot, moved) = read::snapshot(&self.db, stream, ledgers, known).await?;
        if moved {
            self.signal(stream);
        }
        Ok(snapshot)
    }

    async fn unchanged(&self, seen: &[LastSeen]) -> Result<Unchanged> {
        read::unchanged(&self.db, seen).await
    }

    async fn append(&self, stream: &StreamRef, batch: Arc<Batch>) -> Result<Vec<Result<Appended>>> {
        if append::shares_conditions(&batch) && !self.db.is_migrated() {
            // Until the schema has the routine for it, core sends the calls one by one.
            schema::check_current(&self.db).await?;
        }
        append::append(&self.db, &self.hints, stream, &batch).await
    }

    fn append_concurrency(&self, events: usize) -> usize {
        append::concurrency(events)
    }

    async fn encode(&self, stream: &StreamRef, batch: &Batch) {
        batch.keep_encoding(append::call(stream, batch));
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
        query::query(&self.db, &self.window, stream, select).await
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
        let deleted = retention::delete_events(&self.db, stream, through, limit).await?;
        if self.vacuum.is_due(deleted) {
            self.tasks.spawn(self.vacuum.clone().run(self.db.clone()));
        }
        Ok(deleted)
    }

    async fn erase(&self, stream: &StreamRef, key: &str) -> Result<u64> {
        retention::erase(&self.db, stream, key).await
    }

    async fn scrub(&self) -> Result<bool> {
        Ok(false)
    }

    async fn indexed_fields(&self, stream: &StreamRef) -> Result<Vec<Field>> {
        field::list(&self.db, stream).await
    }

    async fn index_field(&self, stream: &StreamRef, field: &Field) -> Result<()> {
        let _turn = self.indexing.lock().await;
        field::index(&self.db, stream, field).await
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
        ledger::delete_group(&self.db, stream, group).await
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
        self.hints.notifier.signal(stream.id, &Hint::Changed);
    }

    fn signal_appended(&self, stream: &StreamRef, heads: &[Position]) {
        self.hints.signal_appended(stream.id, heads);
    }

    fn watch(&self, stream: &StreamRef) -> Watch {
        self.watching.call_once(|| self.tasks.spawn(capture::watch(self.db.clone())));
        self.hints.notifier.watch(stream.id)
    }

    async fn close(&self) -> Result<()> {
        self.tasks.stop().await;
        // Neither hints nor goodbyes are worth an error, or a long wait for a server that is down.
        let deadline = Instant::now() + self.db.timeout;
        let _ = timeout_at(deadline, self.commits.check()).await;
        let _ = timeout_at(deadline, self.hints.notifier.flush()).await;
        self.hints.notifier.stop().await;
        let _ = timeout_at(deadline, self.db.pool.close()).await;
        Ok(())
    }
}
