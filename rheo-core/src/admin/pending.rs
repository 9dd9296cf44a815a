//! Listing what a group has begun and not finished.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use futures::{
    Stream, StreamExt, TryFutureExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, try_unfold},
};
use tokio::time::Instant;

use super::EventState;
use crate::{
    ErrorKind, Record, Result,
    catalog::Group,
    ledger::{Ledger, Sequences},
    ledger_io::Fetch,
    link::{Link, View},
};

/// What one step reads.
const STEP: usize = 1024;
const STEP_BYTES: usize = 4 << 20;

/// An event that a group has reached and not settled. It derefs to its [`Record`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingEvent {
    /// The event.
    pub record: Record,
    /// Who has it, or what it waits for.
    pub state: EventState,
}

impl Deref for PendingEvent {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

/// A group's unfinished events as they stood at one moment, from
/// [`Log::pending`](crate::Log::pending). Await it for a `Vec`, by position.
///
/// The events that are parked behind one key are listed once, by the newest of them.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited or finished"]
pub struct Pending {
    link: Arc<Link>,
    stream: String,
    group: String,
    limit: usize,
}

impl Pending {
    pub(crate) fn new(link: Arc<Link>, stream: &str, group: &str) -> Self {
        Self { link, stream: stream.to_owned(), group: group.to_owned(), limit: usize::MAX }
    }

    /// Only the first `limit` of them.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }

    /// The events, read a page at a time. An error is the last item.
    pub fn into_stream(self) -> impl Stream<Item = Result<PendingEvent>> + Send + Unpin {
        let (link, limit) = (self.link.clone(), self.limit);
        let listing = async move { link.run(|link| self.begin(link)).await };
        let pages =
            listing.map_ok(|listing| try_unfold(listing, Listing::step)).try_flatten_stream();
        pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().take(limit).boxed()
    }

    async fn begin(self, link: Arc<Link>) -> Result<Listing> {
        let (view, group) = link.group_view(&self.stream, &self.group).await?;
        let (step, ledger, left) = (self.limit.min(STEP), Ledger::default(), BTreeMap::new());
        Ok(Listing { link, view, group, step, entered: 0, ledger, left })
    }
}

impl IntoFuture for Pending {
    type Output = Result<Vec<PendingEvent>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.into_stream().try_collect())
    }
}

struct Listing {
    link: Arc<Link>,
    view: View,
    group: Group,
    step: usize,
    /// How many partitions have been entered. The last has this ledger, and these left to read.
    entered: u32,
    ledger: Ledger,
    left: BTreeMap<u64, Arc<EventState>>,
}

impl Listing {
    async fn step(mut self) -> Result<Option<(Vec<PendingEvent>, Self)>> {
        while self.left.is_empty() {
            if self.entered == self.view.stream.partitions {
                return Ok(None);
            }
            self.enter_next()?;
        }
        let link = self.link.clone();
        link.run(|_| async move { Ok(Some((self.read().await?, self))) }).await
    }

    fn enter_next(&mut self) -> Result<()> {
        let (_, ledger) = self.view.ledger(&self.group, self.entered)?;
        let now = self.view.clock.at(Instant::now());
        for (standing, sequences) in &ledger.open {
            let state = Arc::new(EventState::of(&ledger, standing, now));
            self.left.extend(sequences.iter().map(|sequence| (sequence, state.clone())));
        }
        for parked in ledger.parked.values() {
            self.left.insert(parked.last, Arc::new(EventState::Parked { events: parked.count }));
        }
        (self.entered, self.ledger) = (self.entered + 1, ledger);
        Ok(())
    }

    /// Reads the next of them. One that has gone since, by being settled and trimmed, is left out.
    async fn read(&mut self) -> Result<Vec<PendingEvent>> {
        let (link, stream, partition) = (&self.link, &self.view.stream, self.entered - 1);
        let floor = self.view.catalog.floor(partition);
        let wanted: Sequences = self.left.keys().copied().take(self.step).collect();
        let (records, done) = if wanted.first() <= Some(floor) {
            let first = wanted.first();
            let fetch =
                Fetch::new(partition, wanted).with_copies(self.group.id, &self.ledger, floor);
            match link.retry(|| fetch.run(&*link.store, stream, STEP_BYTES)).await {
                Err(error) if error.kind() == ErrorKind::Diverged => (Vec::new(), first),
                records => (records?, first),
            }
        } else {
            let ranges: Vec<_> = wanted.ranges().collect();
            let scan = || link.store.scan(stream, partition, &ranges, STEP_BYTES);
            (link.retry(scan).await?, wanted.last())
        };
        let done = records.last().map(Record::sequence).or(done).unwrap_or(0);
        let rest = self.left.split_off(&(done + 1));
        let states = std::mem::replace(&mut self.left, rest);
        let events = records.into_iter().filter_map(|record| {
            let state = EventState::clone(states.get(&record.sequence())?);
            Some(PendingEvent { record, state })
        });
        Ok(events.collect())
    }
}
