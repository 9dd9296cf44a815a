//! A process's way to the database: a [`Store`] that takes every liberty that the trait allows.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use bytes::Bytes;
use rheo_core::{
    Appended, Error, ErrorKind, Field, Position, Problem, Record, Result,
    store::{
        Batch, Blob, CatalogRow, DeadCount, DeadKey, DeadRow, GroupId, LedgerRow, Ledgers, Mark,
        MemoryStore, PageKey, PageRow, Rows, Select, Signals, Snapshot, Store, StreamRef,
        StreamRow, Swap, Tag, Watch, async_trait,
    },
};
use tokio::time::{Instant, sleep};

use super::{
    database::at_once,
    dice::{one_in, percent, up_to, wait},
    process::Process,
    world::World,
};

/// Calls by one process in one second that count as a hot loop. A whole run makes about 150,
/// and a loop that waits for nothing but a quick reply makes more than this.
const HOT: u32 = 1500;

#[derive(Debug)]
pub(super) struct Network(pub(super) Arc<Process>);

fn unavailable() -> Error {
    Error::new(ErrorKind::Unavailable, "the database is out of reach")
}

fn unknown() -> Error {
    Error::new(ErrorKind::OutcomeUnknown, "the database did not answer")
}

impl Network {
    fn world(&self) -> &Arc<World> {
        &self.0.world
    }

    fn store(&self) -> &MemoryStore {
        &self.world().database.store
    }

    /// Whether a fault with this rate strikes now.
    fn strikes(&self, rate: u32) -> bool {
        let strikes = rate > 0 && percent(rate);
        self.world().state().faults += u64::from(strikes);
        strikes
    }

    async fn travel(&self) {
        let world = self.world();
        let slow = self.strikes(world.rates().slow / 2);
        wait(up_to(if slow { world.scenario.lease * 2 } else { world.scenario.latency })).await;
    }

    /// Takes a call as far as the database.
    pub(super) async fn send(&self) -> Result<()> {
        self.0.thawed().await;
        self.count();
        // The error is fatal, so that the dead process's background tasks end too.
        if !self.0.is_alive() {
            return Err(Error::new(ErrorKind::Closed, "the process is dead"));
        }
        self.travel().await;
        let cut_off = Instant::now() < self.0.life().unreachable_until;
        if cut_off || self.strikes(self.world().rates().refused) {
            self.0.thawed().await;
            return Err(unavailable());
        }
        Ok(())
    }

    pub(super) async fn reply<T>(&self, answer: Result<T>) -> Result<T> {
        self.travel().await;
        self.0.thawed().await;
        answer
    }

    fn count(&self) {
        self.world().state().calls += 1;
        let (now, mut life) = (Instant::now(), self.0.life());
        let (since, calls) = life.tally;
        life.tally =
            if now < since + Duration::from_secs(1) { (since, calls + 1) } else { (now, 1) };
        if life.tally.1 == HOT {
            drop(life);
            self.0.recorder.broke(format_args!("a hot loop: {HOT} calls in {:?}", now - since));
            self.0.kill();
        }
    }

    async fn read<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.send().await?;
        let lost = self.strikes(self.world().rates().unanswered);
        self.reply(if lost { Err(unavailable()) } else { at_once(call) }).await
    }

    async fn write<T>(
        &self,
        stream: &StreamRef,
        apply: impl FnOnce(&World, &StreamRef) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.send().await?;
        let (world, rates) = (self.world(), self.world().rates());
        world.state().writes += 1;
        let answer = if self.strikes(rates.late) {
            let (world, stream, errand) = (world.clone(), stream.clone(), world.errand());
            tokio::spawn(async move {
                sleep(up_to(world.scenario.lease * if one_in(2) { 3 } else { 1 } / 2)).await;
                drop((apply(&world, &stream), errand));
            });
            Err(unknown())
        } else if self.strikes(rates.unanswered) {
            drop((!one_in(3)).then(|| apply(world, stream)));
            Err(unknown())
        } else {
            apply(world, stream)
        };
        self.reply(answer).await
    }

    /// Sends the commit of a transaction. Says whether it takes effect, and what the client is told.
    pub(super) async fn commit(&self) -> (bool, Result<()>) {
        match self.send().await {
            Ok(()) if self.strikes(self.world().rates().unanswered) => (!one_in(3), Err(unknown())),
            sent => (sent.is_ok(), sent),
        }
    }

    /// Drops some of the rows at the end, but never the first. Says whether it did.
    fn cut_short<T>(&self, rows: &mut Vec<T>) -> bool {
        let cut = rows.len() > 1 && self.strikes(self.world().rates().cut_short);
        if cut {
            rows.truncate(fastrand::usize(1..rows.len()));
        }
        cut
    }

    /// The clock, the catalogue, the ledgers and the heads, each at a moment of its own.
    async fn snapshot_in_steps(&self, stream: &StreamRef, wanted: Ledgers) -> Result<Snapshot> {
        let stepwise = self.strikes(self.world().rates().cut_short);
        let read = async || {
            if stepwise {
                self.travel().await;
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
}

/// A prefix of each partition's part of `batch`.
fn prefix(stream: &StreamRef, batch: &Batch) -> Arc<Batch> {
    let mut going = vec![true; stream.partitions as usize];
    let kept = batch.entries().iter().filter(|entry| {
        going[entry.partition as usize] &= !one_in(3);
        going[entry.partition as usize]
    });
    Arc::new(Batch::new(stream, kept.map(|entry| entry.event.clone())).unwrap())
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
            self.world().informed(self.0.id, group, asked);
        }
        Ok(snapshot)
    }

    async fn append(&self, stream: &StreamRef, batch: Arc<Batch>) -> Result<Vec<Appended>> {
        // It can outlive its process, and bring work to groups that had drained.
        let _errand = self.world().errand();
        let torn = !batch.is_atomic() && self.strikes(self.world().rates().cut_short);
        let batch = if torn { prefix(stream, &batch) } else { batch };
        self.write(stream, move |world, stream| {
            let answers = at_once(world.database.store.append(stream, batch))?;
            if torn { Err(unknown()) } else { Ok(answers) }
        })
        .await
    }

    async fn scan(
        &self,
        stream: &StreamRef,
        partition: u32,
        ranges: &[RangeInclusive<u64>],
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        let mut rows = self.read(self.store().scan(stream, partition, ranges, max_bytes)).await?;
        self.cut_short(&mut rows);
        Ok(rows)
    }

    async fn query(&self, stream: &StreamRef, select: &Select) -> Result<Rows> {
        let mut rows = self.read(self.store().query(stream, select)).await?;
        rows.more |= self.cut_short(&mut rows.records);
        Ok(rows)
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
        self.write(stream, move |world, stream| {
            at_once(world.database.store.swap_ledger(stream, expected, &next))
        })
        .await
    }

    async fn put_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        pages: &[PageRow],
    ) -> Result<()> {
        let mut pages = pages.to_vec();
        let torn = self.cut_short(&mut pages);
        self.write(stream, move |world, stream| {
            at_once(world.database.store.put_pages(stream, group, partition, &pages))?;
            if torn { Err(unknown()) } else { Ok(()) }
        })
        .await
    }

    async fn load_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<Vec<PageRow>> {
        let mut pages = self.read(self.store().load_pages(stream, group, partition, keys)).await?;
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
            at_once(world.database.store.delete_pages(stream, group, partition, &keys))?;
            if torn { Err(unknown()) } else { Ok(()) }
        })
        .await
    }

    async fn delete_group(&self, stream: &StreamRef, group: GroupId) -> Result<()> {
        self.write(stream, move |world, stream| {
            at_once(world.database.store.delete_group(stream, group))
        })
        .await
    }

    async fn put_dead(&self, stream: &StreamRef, group: GroupId, dead: &[DeadRow]) -> Result<()> {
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

    async fn count_dead(&self, stream: &StreamRef) -> Result<Vec<DeadCount>> {
        self.read(self.store().count_dead(stream)).await
    }

    fn signal(&self, stream: &StreamRef) {
        let dropped = self.world().rates().hint_dropped;
        for process in self.world().processes().iter().filter(|_| !percent(dropped)) {
            process.life().watches.iter().for_each(|watch| watch.wake(stream.id));
        }
    }

    fn watch(&self, stream: &StreamRef) -> Watch {
        let signals = Signals::default();
        let watch = signals.watch(stream.id);
        self.0.life().watches.push(signals);
        watch
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
