//! The [`Store`] that a process has: it takes every liberty that the trait allows.

use std::{ops::RangeInclusive, sync::Arc};

use bytes::Bytes;
use rheo_core::{
    Appended, Field, Position, Problem, Record, Result,
    store::{
        Batch, Blob, CatalogRow, DeadCount, DeadKey, DeadRow, GroupId, Hint, KeyScan, LastSeen,
        LatestRows, LedgerRow, Ledgers, Mark, PageKey, PageRow, Rows, Select, Snapshot, Store,
        StreamRef, StreamRow, Swap, Tag, Unchanged, Watch, async_trait,
    },
};

use super::{
    coverage::Reached,
    database::at_once,
    network::{Network, unknown},
    random::{one_in, percent, pick, up_to, wait},
    world::World,
};

impl Network {
    /// The clock, the catalogue, the ledgers and the heads, each at a moment of its own.
    async fn snapshot_in_steps(&self, stream: &StreamRef, wanted: Ledgers) -> Result<Snapshot> {
        let stepwise = self.occurs(self.world().rates().cut_short);
        let read = async || {
            if stepwise {
                self.transit().await;
            }
            self.store().snapshot(stream, wanted, &[]).await
        };
        let now = self.world().database.now();
        let mut snapshot = Snapshot { now, ..read().await? };
        if stepwise {
            snapshot.ledgers = read().await?.ledgers;
            snapshot.heads = read().await?.heads;
        }
        Ok(snapshot)
    }

    /// Brings `hint` to each process, unless it is lost. It may come late, or after a false one.
    fn spread(&self, stream: &StreamRef, hint: &Hint) {
        let (world, rates, id) = (self.world(), self.world().rates(), stream.id);
        for process in world.processes() {
            if self.occurs(rates.hint_forged) {
                world.reach(Reached::ForgedHint);
                let partition = fastrand::u32(..=stream.partitions);
                let head = fastrand::u64(..=pick(&[10, 100, u64::MAX]));
                process.signals.hint(id, &Hint::Appended(vec![Position::new(partition, head)]));
            }
            if percent(rates.hint_dropped) {
                world.reach(Reached::LostHint);
                continue;
            } else if !self.occurs(rates.hint_late) {
                process.signals.hint(id, hint);
                continue;
            }
            world.reach(Reached::LateHint);
            let (hint, delay, task) =
                (hint.clone(), up_to(world.scenario.lease), world.begin_task());
            tokio::spawn(async move {
                wait(delay).await;
                process.signals.hint(id, &hint);
                drop(task);
            });
        }
    }
}

/// A prefix of each partition's part of `batch`, which is not atomic, as a batch for each event.
fn prefix(stream: &StreamRef, batch: &Batch) -> Vec<Arc<Batch>> {
    let mut going = vec![true; stream.partitions as usize];
    let kept = batch.entries().iter().enumerate().filter(|(_, entry)| {
        going[entry.partition as usize] &= !one_in(3);
        going[entry.partition as usize]
    });
    let alone = kept.map(|(index, entry)| {
        let events = [entry.event.clone()];
        match batch.conditions().iter().find(|it| it.entries.contains(&index)) {
            Some(condition) => {
                let last = condition.last.map(|last| Position::new(condition.partition, last));
                Batch::conditional(stream, events, &condition.key, last)
            }
            None => Batch::new(stream, events),
        }
    });
    alone.map(|batch| Arc::new(batch.unwrap())).collect()
}

#[async_trait]
impl Store for Network {
    async fn migrate(&self) -> Result<()> {
        self.read(self.store().migrate()).await
    }

    async fn health(&self) -> Result<Vec<Problem>> {
        self.read(self.store().health()).await
    }

    async fn create_stream(&self, stream: &StreamRef, catalog: &CatalogRow) -> Result<StreamRow> {
        let catalog = catalog.clone();
        self.write(stream, move |world, stream| {
            at_once(world.database.store.create_stream(stream, &catalog))
        })
        .await
    }

    async fn load_stream(&self, name: &str) -> Result<Option<StreamRow>> {
        self.read(self.store().load_stream(name)).await
    }

    async fn list_streams(&self) -> Result<Vec<StreamRow>> {
        self.read(self.store().list_streams()).await
    }

    async fn delete_stream(&self, stream: &StreamRef) -> Result<()> {
        self.write(stream, World::delete_stream).await
    }

    async fn swap_catalog(&self, stream: &StreamRef, tag: Tag, next: &CatalogRow) -> Result<Swap> {
        let next = next.clone();
        self.write(stream, move |world, stream| world.swap_catalog(stream, tag, &next)).await
    }

    async fn snapshot(
        &self,
        stream: &StreamRef,
        which: Ledgers,
        known: &[Tag],
    ) -> Result<Snapshot> {
        let asked = self.0.recorder.now();
        self.send().await?;
        let snapshot = self.snapshot_in_steps(stream, which).await;
        let mut snapshot = self.reply(snapshot).await?;
        let blobs = snapshot.ledgers.iter_mut().map(|row| &mut row.blob);
        for Blob { tag, bytes } in blobs.chain([&mut snapshot.catalog]) {
            if known.contains(tag) && !one_in(4) {
                *bytes = Bytes::new();
            }
        }
        // Only a running consumer names tags.
        if let (Ledgers::Group(group), [_, ..]) = (which, known) {
            self.world().saw_snapshot(self.0.id, group, asked);
        }
        Ok(snapshot)
    }

    async fn unchanged(&self, seen: &[LastSeen]) -> Result<Unchanged> {
        let (asked, world) = (self.0.recorder.now(), self.world());
        let read = async {
            let found = self.store().unchanged(seen).await?;
            Ok(Unchanged { now: world.database.now(), ..found })
        };
        let mut found = self.read(read).await?;
        self.cut_short(&mut found.holds);
        for (seen, _) in seen.iter().zip(&found.holds).filter(|(_, holds)| **holds) {
            world.reach(Reached::SharedPoll);
            world.saw_snapshot(self.0.id, seen.group, asked);
        }
        Ok(found)
    }

    async fn append(&self, stream: &StreamRef, batch: Arc<Batch>) -> Result<Vec<Result<Appended>>> {
        // It can outlive its process, and bring work to groups that had drained.
        let _task = self.world().begin_task();
        let torn = !batch.is_atomic() && self.occurs(self.world().rates().cut_short);
        let prefix = torn.then(|| prefix(stream, &batch));
        let is_shared = !batch.conditions().is_empty() && batch.lone_condition().is_none();
        self.write(stream, move |world, stream| {
            let append = |batch| at_once(world.database.store.append(stream, batch));
            let Some(prefix) = prefix else {
                let outcomes = append(batch)?;
                let refuses = is_shared && outcomes.iter().any(Result::is_err);
                world.state().shared_refusals += u64::from(refuses);
                return Ok(outcomes);
            };
            prefix.into_iter().try_for_each(|batch| append(batch).map(drop))?;
            Err(unknown())
        })
        .await
    }

    fn append_concurrency(&self, _: usize) -> usize {
        fastrand::usize(1..=3)
    }

    async fn scan(
        &self,
        stream: &StreamRef,
        partition: u32,
        ranges: &[RangeInclusive<u64>],
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        let mut rows = self.read(self.store().scan(stream, partition, ranges, max_bytes)).await?;
        self.world().state().usage.rows_read += rows.len();
        self.cut_short(&mut rows);
        Ok(rows)
    }

    async fn query(&self, stream: &StreamRef, select: &Select) -> Result<Rows> {
        let mut rows = self.read(self.store().query(stream, select)).await?;
        self.world().state().usage.rows_read += rows.records.len();
        rows.more |= self.cut_short(&mut rows.records);
        Ok(rows)
    }

    async fn latest_by_key(&self, stream: &StreamRef, scan: &KeyScan) -> Result<LatestRows> {
        self.read(self.store().latest_by_key(stream, scan)).await
    }

    async fn marks(&self, stream: &StreamRef, positions: &[Position]) -> Result<Vec<Mark>> {
        let mut marks = self.read(self.store().marks(stream, positions)).await?;
        fastrand::shuffle(&mut marks);
        Ok(marks)
    }

    async fn delete_events(&self, stream: &StreamRef, to: Position, limit: usize) -> Result<u64> {
        self.write(stream, move |world, stream| world.delete_events(stream, to, limit)).await
    }

    async fn erase(&self, stream: &StreamRef, key: &str) -> Result<u64> {
        let key = key.to_owned();
        self.write(stream, move |world, stream| at_once(world.database.store.erase(stream, &key)))
            .await
    }

    async fn scrub(&self) -> Result<bool> {
        self.read(self.store().scrub()).await
    }

    async fn indexed_fields(&self, stream: &StreamRef) -> Result<Vec<Field>> {
        self.read(self.store().indexed_fields(stream)).await
    }

    async fn index_field(&self, stream: &StreamRef, field: &Field) -> Result<()> {
        self.read(self.store().index_field(stream, field)).await
    }

    async fn swap_ledger(
        &self,
        stream: &StreamRef,
        expected: Option<Tag>,
        next: &LedgerRow,
    ) -> Result<Swap> {
        let next = next.clone();
        self.world().state().usage.add_ledger(next.blob.bytes.len());
        self.write(stream, move |world, stream| world.swap_ledger(stream, expected, &next)).await
    }

    async fn put_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        pages: &[PageRow],
    ) -> Result<()> {
        let (mut pages, bytes) = (pages.to_vec(), pages.iter().map(|page| page.bytes.len()));
        self.world().state().usage.bytes_written += bytes.sum::<usize>();
        let torn = self.cut_short(&mut pages);
        self.write(stream, move |world, stream| {
            at_once(world.database.store.put_pages(stream, group, partition, &pages))?;
            if torn { Err(unknown()) } else { Ok(()) }
        })
        .await?;
        if self.occurs(self.world().rates().slow_pages) {
            wait(up_to(self.world().scenario.lease)).await;
            self.0.unfrozen().await;
        }
        Ok(())
    }

    async fn load_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<Vec<PageRow>> {
        let mut pages = self.read(self.store().load_pages(stream, group, partition, keys)).await?;
        self.world().state().usage.pages_read += pages.len();
        fastrand::shuffle(&mut pages);
        Ok(pages)
    }

    async fn list_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
    ) -> Result<Vec<PageKey>> {
        let mut keys = self.read(self.store().list_pages(stream, group, partition)).await?;
        fastrand::shuffle(&mut keys);
        Ok(keys)
    }

    async fn delete_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<()> {
        let mut keys = keys.to_vec();
        let torn = self.cut_short(&mut keys);
        self.write(stream, move |world, stream| {
            world.delete_pages(stream, group, partition, &keys)?;
            if torn { Err(unknown()) } else { Ok(()) }
        })
        .await
    }

    async fn delete_group(&self, stream: &StreamRef, group: GroupId) -> Result<()> {
        self.write(stream, move |world, stream| world.delete_group(stream, group)).await
    }

    async fn put_dead(&self, stream: &StreamRef, group: GroupId, dead: &[DeadRow]) -> Result<bool> {
        let dead = dead.to_vec();
        self.write(stream, move |world, stream| world.put_dead(stream, group, &dead)).await
    }

    async fn list_dead(
        &self,
        stream: &StreamRef,
        group: GroupId,
        after: Option<DeadKey>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<DeadRow>> {
        let list = self.store().list_dead(stream, group, after, limit, max_bytes);
        let mut rows = self.read(list).await?;
        self.cut_short(&mut rows);
        Ok(rows)
    }

    async fn remove_dead(
        &self,
        stream: &StreamRef,
        group: GroupId,
        keys: &[DeadKey],
    ) -> Result<()> {
        let keys = keys.to_vec();
        self.write(stream, move |world, stream| {
            at_once(world.database.store.remove_dead(stream, group, &keys))
        })
        .await
    }

    async fn delete_tombstones(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        sequences: RangeInclusive<u64>,
    ) -> Result<()> {
        self.write(stream, move |world, stream| {
            at_once(world.database.store.delete_tombstones(
                stream,
                group,
                partition,
                sequences.clone(),
            ))
        })
        .await
    }

    async fn count_dead(&self, stream: &StreamRef) -> Result<Vec<DeadCount>> {
        self.read(self.store().count_dead(stream)).await
    }

    fn signal(&self, stream: &StreamRef) {
        self.spread(stream, &Hint::Changed);
    }

    fn signal_appended(&self, stream: &StreamRef, heads: &[Position]) {
        self.spread(stream, &Hint::Appended(heads.to_vec()));
    }

    fn watch(&self, stream: &StreamRef) -> Watch {
        self.0.signals.watch(stream.id)
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
