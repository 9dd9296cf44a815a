//! A store that misbehaves on request, on top of any real one.

mod traffic;

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use jiff::SignedDuration;
use rheo_core::{
    Appended, Error, ErrorKind, Field, Position, Problem, Record, Result,
    store::{
        Batch, CatalogRow, DeadCount, DeadKey, DeadRow, GroupId, KeyScan, LastSeen, LatestRows,
        LedgerRow, Ledgers, Mark, PageKey, PageRow, Rows, Select, Signals, Snapshot, Store,
        StreamRef, StreamRow, Swap, Tag, Unchanged, Watch, async_trait,
    },
};
use tokio::sync::{Semaphore, watch};
pub use traffic::{Seen, Traffic};

/// A method of [`Store`] that reaches the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each is the method of that name")]
pub enum Call {
    Migrate,
    Health,
    CreateStream,
    LoadStream,
    ListStreams,
    DeleteStream,
    SwapCatalog,
    Snapshot,
    Unchanged,
    Append,
    Scan,
    Query,
    LatestByKey,
    Marks,
    DeleteEvents,
    Erase,
    Scrub,
    IndexField,
    IndexedFields,
    SwapLedger,
    PutPages,
    LoadPages,
    ListPages,
    DeletePages,
    DeleteGroup,
    PutDead,
    ListDead,
    RemoveDead,
    DeleteTombstones,
    CountDead,
}

impl Call {
    fn is_poll(self) -> bool {
        matches!(self, Self::Snapshot | Self::Unchanged)
    }
}

/// What goes wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It fails with this kind, and never reaches the database.
    Fail(ErrorKind),
    /// It takes effect, and fails with [`ErrorKind::OutcomeUnknown`].
    LoseReply,
    /// It waits for [`FaultyStore::heal`] before it reaches the database.
    Freeze,
    /// It takes effect, and its reply waits for [`FaultyStore::heal`].
    FreezeReply,
    /// It starts this much later.
    Delay(Duration),
}

/// A [`Store`] that counts the calls of one client, and fails, stalls or loses those it is told to.
#[derive(Debug)]
pub struct FaultyStore {
    inner: Arc<dyn Store>,
    state: Mutex<State>,
    healed: watch::Sender<()>,
    /// Never woken.
    silence: Signals,
}

#[derive(Debug, Default)]
struct State {
    rules: Vec<Rule>,
    calls: HashMap<Call, usize>,
    frozen: usize,
    skew: i64,
    deaf: bool,
    /// The server's cores, and how long each call keeps one.
    server: Option<(Arc<Semaphore>, Duration)>,
    seen: Seen,
    traffic: Traffic,
    /// Calls that have ended, other than polls.
    ended: usize,
}

#[derive(Debug)]
struct Rule {
    /// `None` is every call.
    call: Option<Call>,
    fault: Fault,
    left: usize,
}

impl FaultyStore {
    /// Wraps `inner`, with no fault yet.
    pub fn new(inner: Arc<dyn Store>) -> Arc<Self> {
        let (state, healed, silence) = Default::default();
        Arc::new(Self { inner, state, healed, silence })
    }

    /// Every call meets `fault`, until [`heal`](Self::heal).
    pub fn on_all(&self, fault: Fault) {
        self.state().rules.push(Rule { call: None, fault, left: usize::MAX });
    }

    /// Every such call meets `fault`, until [`heal`](Self::heal).
    pub fn on_every(&self, call: Call, fault: Fault) {
        self.on_next(usize::MAX, call, fault);
    }

    /// The next `count` such calls meet `fault`. Of two rules for one call, the older goes first.
    pub fn on_next(&self, count: usize, call: Call, fault: Fault) {
        self.state().rules.push(Rule { call: Some(call), fault, left: count });
    }

    /// Drops every rule, and lets frozen calls go on.
    pub fn heal(&self) {
        self.state().rules.clear();
        self.thaw();
    }

    /// Lets frozen calls go on, and keeps the rules.
    pub fn thaw(&self) {
        let mut state = self.state();
        state.frozen = 0;
        self.healed.send_replace(());
    }

    /// Moves the database's clock as snapshots report it. To core, that is the same as this
    /// machine's clock being off the other way.
    pub fn skew_clock(&self, by: SignedDuration) {
        self.state().skew = by.as_micros().try_into().unwrap();
    }

    /// Watches made from now on get no hints.
    pub fn lose_hints(&self) {
        self.state().deaf = true;
    }

    /// Every call first waits for one of `cores`, and keeps it for `cost`, as on a busy server.
    pub fn take_turns(&self, cores: Arc<Semaphore>, cost: Duration) {
        self.state().server = Some((cores, cost));
    }

    /// How many such calls have begun.
    pub fn calls(&self, call: Call) -> usize {
        self.state().calls.get(&call).copied().unwrap_or(0)
    }

    /// How many calls have begun in all.
    pub fn all_calls(&self) -> usize {
        self.state().calls.values().sum()
    }

    /// How many calls are waiting for [`heal`](Self::heal).
    pub fn frozen(&self) -> usize {
        self.state().frozen
    }

    /// What core last passed.
    pub fn seen(&self) -> Seen {
        self.state().seen.clone()
    }

    /// How much has been written and read.
    pub fn traffic(&self) -> Traffic {
        self.state().traffic
    }

    /// How many calls other than polls have been made, unless one is under way.
    pub fn work_done(&self) -> Option<usize> {
        let state = self.state();
        let begun = state.calls.iter().filter(|(call, _)| !call.is_poll());
        Some(begun.map(|(_, count)| count).sum()).filter(|&begun| begun == state.ended)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    async fn run<T>(&self, call: Call, real: impl Future<Output = Result<T>>) -> Result<T> {
        // Subscribed under the lock, so that a heal comes either before the rule or after both.
        let (fault, healed, server) = {
            let mut state = self.state();
            (state.begin(call), self.healed.subscribe(), state.server.clone())
        };
        if let Some((cores, cost)) = server {
            let _core = cores.acquire().await;
            tokio::time::sleep(cost).await;
        }
        let answer = match fault {
            None => real.await,
            Some(Fault::Fail(kind)) => Err(Error::new(kind, format!("{call:?} was made to fail"))),
            Some(Fault::LoseReply) => {
                let _ = real.await;
                let message = format!("the reply to {call:?} was lost");
                Err(Error::new(ErrorKind::OutcomeUnknown, message))
            }
            Some(Fault::Freeze) => {
                self.freeze(healed).await;
                real.await
            }
            Some(Fault::FreezeReply) => {
                let reply = real.await;
                self.freeze(healed).await;
                reply
            }
            Some(Fault::Delay(delay)) => {
                tokio::time::sleep(delay).await;
                real.await
            }
        };
        self.state().ended += usize::from(!call.is_poll());
        answer
    }

    async fn freeze(&self, mut healed: watch::Receiver<()>) {
        {
            let mut state = self.state();
            state.frozen += usize::from(!healed.has_changed().unwrap());
        }
        healed.changed().await.unwrap();
    }
}

impl State {
    fn begin(&mut self, call: Call) -> Option<Fault> {
        *self.calls.entry(call).or_default() += 1;
        let applies = |rule: &&mut Rule| rule.left > 0 && rule.call.is_none_or(|its| its == call);
        let rule = self.rules.iter_mut().find(applies)?;
        rule.left -= 1;
        Some(rule.fault)
    }
}

#[async_trait]
impl Store for FaultyStore {
    async fn migrate(&self) -> Result<()> {
        self.run(Call::Migrate, self.inner.migrate()).await
    }

    async fn health(&self) -> Result<Vec<Problem>> {
        self.run(Call::Health, self.inner.health()).await
    }

    async fn create_stream(&self, stream: &StreamRef, catalog: &CatalogRow) -> Result<StreamRow> {
        self.state().seen.catalog = Some(catalog.clone());
        self.run(Call::CreateStream, self.inner.create_stream(stream, catalog)).await
    }

    async fn load_stream(&self, name: &str) -> Result<Option<StreamRow>> {
        self.run(Call::LoadStream, self.inner.load_stream(name)).await
    }

    async fn list_streams(&self) -> Result<Vec<StreamRow>> {
        self.run(Call::ListStreams, self.inner.list_streams()).await
    }

    async fn delete_stream(&self, stream: &StreamRef) -> Result<()> {
        self.run(Call::DeleteStream, self.inner.delete_stream(stream)).await
    }

    async fn swap_catalog(
        &self,
        stream: &StreamRef,
        expected: Tag,
        next: &CatalogRow,
    ) -> Result<Swap> {
        self.state().seen.catalog = Some(next.clone());
        self.run(Call::SwapCatalog, self.inner.swap_catalog(stream, expected, next)).await
    }

    async fn snapshot(
        &self,
        stream: &StreamRef,
        ledgers: Ledgers,
        known: &[Tag],
    ) -> Result<Snapshot> {
        let real = self.inner.snapshot(stream, ledgers, known);
        let mut snapshot = self.run(Call::Snapshot, real).await?;
        snapshot.now += self.state().skew;
        Ok(snapshot)
    }

    async fn unchanged(&self, seen: &[LastSeen]) -> Result<Unchanged> {
        let mut found = self.run(Call::Unchanged, self.inner.unchanged(seen)).await?;
        found.now += self.state().skew;
        Ok(found)
    }

    async fn append(&self, stream: &StreamRef, batch: Arc<Batch>) -> Result<Vec<Result<Appended>>> {
        self.run(Call::Append, self.inner.append(stream, batch)).await
    }

    fn append_concurrency(&self, events: usize) -> usize {
        self.inner.append_concurrency(events)
    }

    async fn encode(&self, stream: &StreamRef, batch: &Batch) {
        self.inner.encode(stream, batch).await;
    }

    async fn scan(
        &self,
        stream: &StreamRef,
        partition: u32,
        ranges: &[RangeInclusive<u64>],
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        let records =
            self.run(Call::Scan, self.inner.scan(stream, partition, ranges, max_bytes)).await?;
        self.state().traffic.rows_read += records.len();
        Ok(records)
    }

    async fn query(&self, stream: &StreamRef, select: &Select) -> Result<Rows> {
        self.state().seen.select = Some(select.clone());
        let rows = self.run(Call::Query, self.inner.query(stream, select)).await?;
        self.state().traffic.rows_read += rows.records.len();
        Ok(rows)
    }

    async fn latest_by_key(&self, stream: &StreamRef, scan: &KeyScan) -> Result<LatestRows> {
        let rows = self.run(Call::LatestByKey, self.inner.latest_by_key(stream, scan)).await?;
        self.state().traffic.rows_read += rows.records.len();
        Ok(rows)
    }

    async fn marks(&self, stream: &StreamRef, positions: &[Position]) -> Result<Vec<Mark>> {
        self.run(Call::Marks, self.inner.marks(stream, positions)).await
    }

    async fn delete_events(
        &self,
        stream: &StreamRef,
        through: Position,
        limit: usize,
    ) -> Result<u64> {
        self.run(Call::DeleteEvents, self.inner.delete_events(stream, through, limit)).await
    }

    async fn erase(&self, stream: &StreamRef, key: &str) -> Result<u64> {
        self.run(Call::Erase, self.inner.erase(stream, key)).await
    }

    async fn scrub(&self) -> Result<bool> {
        self.run(Call::Scrub, self.inner.scrub()).await
    }

    async fn indexed_fields(&self, stream: &StreamRef) -> Result<Vec<Field>> {
        self.run(Call::IndexedFields, self.inner.indexed_fields(stream)).await
    }

    async fn index_field(&self, stream: &StreamRef, field: &Field) -> Result<()> {
        self.run(Call::IndexField, self.inner.index_field(stream, field)).await
    }

    async fn swap_ledger(
        &self,
        stream: &StreamRef,
        expected: Option<Tag>,
        next: &LedgerRow,
    ) -> Result<Swap> {
        self.state().seen.ledger = Some(next.clone());
        self.state().traffic.add_ledger(next);
        let swap =
            self.run(Call::SwapLedger, self.inner.swap_ledger(stream, expected, next)).await?;
        self.state().traffic.conflicts += usize::from(swap != Swap::Applied);
        Ok(swap)
    }

    async fn put_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        pages: &[PageRow],
    ) -> Result<()> {
        self.state().traffic.add_pages(pages);
        self.run(Call::PutPages, self.inner.put_pages(stream, group, partition, pages)).await
    }

    async fn load_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<Vec<PageRow>> {
        self.run(Call::LoadPages, self.inner.load_pages(stream, group, partition, keys)).await
    }

    async fn list_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
    ) -> Result<Vec<PageKey>> {
        self.run(Call::ListPages, self.inner.list_pages(stream, group, partition)).await
    }

    async fn delete_pages(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        keys: &[PageKey],
    ) -> Result<()> {
        self.run(Call::DeletePages, self.inner.delete_pages(stream, group, partition, keys)).await
    }

    async fn delete_group(&self, stream: &StreamRef, group: GroupId) -> Result<()> {
        self.run(Call::DeleteGroup, self.inner.delete_group(stream, group)).await
    }

    async fn put_dead(&self, stream: &StreamRef, group: GroupId, dead: &[DeadRow]) -> Result<bool> {
        self.state().traffic.add_dead(dead);
        self.run(Call::PutDead, self.inner.put_dead(stream, group, dead)).await
    }

    async fn list_dead(
        &self,
        stream: &StreamRef,
        group: GroupId,
        after: Option<DeadKey>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<DeadRow>> {
        self.run(Call::ListDead, self.inner.list_dead(stream, group, after, limit, max_bytes)).await
    }

    async fn remove_dead(
        &self,
        stream: &StreamRef,
        group: GroupId,
        keys: &[DeadKey],
    ) -> Result<()> {
        self.run(Call::RemoveDead, self.inner.remove_dead(stream, group, keys)).await
    }

    async fn delete_tombstones(
        &self,
        stream: &StreamRef,
        group: GroupId,
        partition: u32,
        sequences: RangeInclusive<u64>,
    ) -> Result<()> {
        let delete = self.inner.delete_tombstones(stream, group, partition, sequences);
        self.run(Call::DeleteTombstones, delete).await
    }

    async fn count_dead(&self, stream: &StreamRef) -> Result<Vec<DeadCount>> {
        self.run(Call::CountDead, self.inner.count_dead(stream)).await
    }

    fn signal(&self, stream: &StreamRef) {
        self.inner.signal(stream);
    }

    fn signal_appended(&self, stream: &StreamRef, heads: &[Position]) {
        self.inner.signal_appended(stream, heads);
    }

    fn watch(&self, stream: &StreamRef) -> Watch {
        if self.state().deaf { self.silence.watch(stream.id) } else { self.inner.watch(stream) }
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }
}
