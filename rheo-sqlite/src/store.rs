//! The [`Store`]: it hands each call to the writer or to a reader.

use std::{fmt, ops::RangeInclusive, path::Path, sync::Arc, time::Duration};

use rheo_core::{
    Appended, Field, Position, Problem, Record, Result,
    store::{
        Batch, CatalogRow, DeadCount, DeadKey, DeadRow, GroupId, Hint, KeyScan, LastSeen,
        LatestRows, LedgerRow, Ledgers, Mark, PageKey, PageRow, Rows, Select, Snapshot, Store,
        StreamRef, StreamRow, Swap, Tag, Unchanged, Watch, async_trait,
    },
};

use crate::{
    append, catalog,
    connection::File,
    dead, field, key_scan, ledger,
    notify::{self, Notifier, Unannounced},
    page::Pages,
    query, read,
    readers::Readers,
    retention::{self, Erasure},
    schema, scrub,
    writer::Writer,
};

pub(crate) struct SqliteStore {
    pub(crate) file: Arc<File>,
    pub(crate) notifier: Notifier,
    unannounced: Unannounced,
    readers: Readers,
    writer: Writer,
}

impl SqliteStore {
    /// Opens the file and starts the threads. It blocks.
    pub(crate) fn open(path: &Path, create: bool, timeout: Duration) -> Result<Self> {
        let file = Arc::new(File::find(path, create, timeout)?);
        Ok(Self {
            writer: Writer::start(file.clone(), create)?,
            readers: Readers::new(file.clone()),
            notifier: Notifier::start(file.clone())?,
            unannounced: Unannounced::default(),
            file,
        })
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteStore").field("path", &self.file.path).finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn migrate(&self) -> Result<()> {
        let file = self.file.clone();
        if self.readers.read(move |db| Ok(schema::pending(db, &file)?.is_empty())).await? {
            return Ok(());
        }
        // The writer migrates before it does anything else.
        self.writer.write(|_| Ok(())).await
    }

    async fn health(&self) -> Result<Vec<Problem>> {
        let touch = "UPDATE rheo_format SET version = version";
        self.writer.write(move |db| Ok(db.execute(touch, [])?)).await?;
        Ok(Vec::new())
    }

    async fn create_stream(&self, stream: &StreamRef, catalog: &CatalogRow) -> Result<StreamRow> {
        let (stream, catalog) = (stream.clone(), catalog.clone());
        self.writer.write(move |db| catalog::create(db, &stream, &catalog)).await
    }

    async fn load_stream(&self, name: &str) -> Result<Option<StreamRow>> {
        let name = name.to_owned();
        self.readers.read(move |db| catalog::load(db, &name)).await
    }

    async fn list_streams(&self) -> Result<Vec<StreamRow>> {
        self.readers.read(catalog::list).await
    }

    async fn delete_stream(&self, stream: &StreamRef) -> Result<()> {
        let stream = stream.clone();
        self.writer.write(move |db| catalog::unname(db, &stream)).await?;
        while self.writer.write(retention::sweep_streams).await? {}
        Ok(())
    }

    async fn swap_catalog(
        &self,
        stream: &StreamRef,
        expected: Tag,
        next: &CatalogRow,
    ) -> Result<Swap> {
        let (stream, next) = (stream.clone(), next.clone());
        self.writer.write(move |db| catalog::swap(db, &stream, expected, &next)).await
    }

    async fn snapshot(
        &self,
        stream: &StreamRef,
        ledgers: Ledgers,
        known: &[Tag],
    ) -> Result<Snapshot> {
        let (stream, known) = (stream.clone(), known.to_vec());
        self.readers.read(move |db| read::snapshot(db, &stream, ledgers, &known)).await
    }

    async fn unchanged(&self, seen: &[LastSeen]) -> Result<Unchanged> {
        let seen = seen.to_vec();
        self.readers.read(move |db| read::unchanged(db, &seen)).await
    }

    async fn append(&self, stream: &StreamRef, batch: Arc<Batch>) -> Result<Vec<Result<Appended>>> {
        let (stream, unannounced) = (stream.clone(), self.unannounced.clone());
        let own_appends = self.notifier.own_appends(stream.id);
        let appended = self.writer.write(move |db| {
            let appended = append::append(db, &stream, &batch)?;
            if appended.iter().flatten().any(|outcome| !outcome.is_duplicate()) {
                unannounced.streams().remove(&stream.id);
                own_appends.iter().try_for_each(|own| own.note(db, stream.id))?;
            }
            Ok(appended)
        });
        appended.await
    }

    async fn scan(
        &self,
        stream: &StreamRef,
        partition: u32,
        ranges: &[RangeInclusive<u64>],
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        let (stream, ranges) = (stream.clone(), ranges.to_vec());
        self.readers.read(move |db| read::scan(db, &stream, partition, &ranges, max_bytes)).await
    }

    async fn query(&self, stream: &StreamRef, select: &Select) -> Result<Rows> {
        let (stream, select) = (stream.clone(), select.clone());
        self.readers.search(move |db| query::query(db, &stream, &select)).await
    }

    async fn latest_by_key(&self, stream: &StreamRef, scan: &KeyScan) -> Result<LatestRows> {
        let (stream, scan) = (stream.clone(), scan.clone());
        self.readers.search(move |db| key_scan::latest(db, &stream, &scan)).await
    }

    async fn marks(&self, stream: &StreamRef, positions: &[Position]) -> Result<Vec<Mark>> {
        let (stream, positions) = (stream.clone(), positions.to_vec());
        self.readers.read(move |db| read::marks(db, &stream, &positions)).await
    }

    async fn delete_events(
        &self,
        stream: &StreamRef,
        through: Position,
        limit: usize,
    ) -> Result<u64> {
        let stream = stream.clone();
        self.writer.write(move |db| retention::delete_events(db, &stream, through, limit)).await
    }

    async fn erase(&self, stream: &StreamRef, key: &str) -> Result<u64> {
        let mut erasure = Erasure::START;
        while !erasure.done {
            let (stream, key) = (stream.clone(), key.to_owned());
            erasure = self.writer.write(move |db| erasure.step(db, &stream, &key)).await?;
        }
        Ok(erasure.events)
    }

    async fn scrub(&self) -> Result<bool> {
        self.writer.alone(scrub::scrub).await.map(|()| true)
    }

    async fn indexed_fields(&self, stream: &StreamRef) -> Result<Vec<Field>> {
        let stream = stream.clone();
        self.readers.read(move |db| field::list(db, &stream)).await
    }

    async fn index_field(&self, stream: &StreamRef, field: &Field) -> Result<()> {
        let (stream, field) = (stream.clone(), field.clone());
        self.writer.write(move |db| field::create_index(db, &stream, &field)).await
    }

    async fn swap_ledger(
        &self,
        stream: &StreamRef,
        expected: Option<Tag>,
        next: &LedgerRow,
    ) -> Result<Swap> {
        let (stream, next, unannounced) = (stream.clone(), next.clone(), self.unannounced.clone());
        let swap = self.writer.write(move |db| {
            unannounced.streams().insert(stream.id);
            ledger::swap(db, &stream, expected, &next)
        });
        swap.await
    }

    async fn put_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        pages: &[PageRow],
    ) -> Result<()> {
        let (ledger, pages) = (Pages::of(stream, group, partition), pages.to_vec());
        self.writer.write(move |db| ledger.put(db, &pages)).await
    }

    async fn load_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<Vec<PageRow>> {
        let (ledger, keys) = (Pages::of(stream, group, partition), keys.to_vec());
        self.readers.read(move |db| ledger.load(db, &keys)).await
    }

    async fn list_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
    ) -> Result<Vec<PageKey>> {
        let ledger = Pages::of(stream, group, partition);
        self.readers.read(move |db| ledger.list(db)).await
    }

    async fn delete_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<()> {
        let (ledger, keys) = (Pages::of(stream, group, partition), keys.to_vec());
        self.writer.write(move |db| ledger.delete(db, &keys)).await
    }

    async fn delete_group(&self, stream: &StreamRef, group: GroupId) -> Result<()> {
        loop {
            let stream = stream.clone();
            if !self.writer.write(move |db| retention::sweep_group(db, &stream, group)).await? {
                return Ok(());
            }
        }
    }

    async fn put_dead(&self, stream: &StreamRef, group: GroupId, dead: &[DeadRow]) -> Result<bool> {
        let (stream, dead) = (stream.clone(), dead.to_vec());
        self.writer.write(move |db| dead::put(db, &stream, group, &dead)).await
    }

    async fn list_dead(
        &self,
        stream: &StreamRef,
        group: GroupId,
        after: Option<DeadKey>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<DeadRow>> {
        let stream = stream.clone();
        self.readers.read(move |db| dead::list(db, &stream, group, after, limit, max_bytes)).await
    }

    async fn remove_dead(
        &self,
        stream: &StreamRef,
        group: GroupId,
        keys: &[DeadKey],
    ) -> Result<()> {
        let (stream, keys) = (stream.clone(), keys.to_vec());
        self.writer.write(move |db| dead::remove(db, &stream, group, &keys)).await
    }

    async fn delete_tombstones(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        sequences: RangeInclusive<u64>,
    ) -> Result<()> {
        loop {
            let (stream, sequences) = (stream.clone(), sequences.clone());
            let step = move |db: &_| {
                retention::delete_tombstones(db, &stream, group, partition, &sequences)
            };
            if !self.writer.write(step).await? {
                return Ok(());
            }
        }
    }

    async fn count_dead(&self, stream: &StreamRef) -> Result<Vec<DeadCount>> {
        let stream = stream.clone();
        self.readers.read(move |db| dead::count(db, &stream)).await
    }

    fn signal(&self, &StreamRef { id, .. }: &StreamRef) {
        self.notifier.wake(id, &Hint::Changed);
        if self.unannounced.streams().remove(&id) {
            // It is only a hint, so nobody waits to hear how it went.
            drop(self.writer.write(move |db| notify::announce(db, id)));
        }
    }

    /// The append has told other processes in its own transaction.
    fn signal_appended(&self, stream: &StreamRef, heads: &[Position]) {
        self.notifier.wake(stream.id, &Hint::Appended(heads.to_vec()));
    }

    fn watch(&self, stream: &StreamRef) -> Watch {
        self.notifier.watch(stream.id)
    }

    async fn close(&self) -> Result<()> {
        self.notifier.close().await;
        let readers = self.readers.close().await;
        // The last connection to close folds the WAL into the file.
        self.writer.close().await;
        readers
    }
}
