//! Listing what a group has begun and not finished.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use futures::{
    Stream, StreamExt, TryFutureExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, try_unfold},
};

use super::EventState;
use crate::{
    ErrorKind, Record, Result,
    ledger::Sequences,
    ledger_io::{Fetch, LedgerReader, Unsettled},
    link::{Link, View},
};

/// What one step reads.
const STEP: usize = 1024;
const STEP_BYTES: usize = 4 << 20;

/// Events that are looked up at a time. Pages are in order of time, so each look-up may read them
/// all: a short listing makes one small one, and a long listing few large ones.
const FIRST_WINDOW: usize = 16 * 1024;
const LARGEST_WINDOW: usize = 512 * 1024;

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

/// A group's unfinished events, from
/// [`Log::pending`](crate::Log::pending). Await it for a `Vec`, by position.
///
/// The events that are parked behind one key are listed once, by the newest of them. Consumers go on
/// meanwhile, so a long listing may show later events as they stood a little later.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited or finished"]
pub struct Pending {
    link: Arc<Link>,
    stream: String,
    group: String,
    limit: usize,
    /// Whether only leased events are wanted, or only the others.
    leased: Option<bool>,
}

impl Pending {
    pub(crate) fn new(link: Arc<Link>, stream: &str, group: &str) -> Self {
        let (stream, group) = (stream.to_owned(), group.to_owned());
        Self { link, stream, group, limit: usize::MAX, leased: None }
    }

    /// Only those that a consumer has. The cost does not grow with the number of others.
    pub fn in_flight(mut self) -> Self {
        self.leased = Some(true);
        self
    }

    /// Only those that no consumer has.
    pub fn waiting(mut self) -> Self {
        self.leased = Some(false);
        self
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
        let (reader, step) = (LedgerReader::new(&view, &group, 0)?, self.limit.min(STEP));
        let (window, left) = (self.limit.min(FIRST_WINDOW), BTreeMap::new());
        Ok(Listing { link, view, step, reader, window, from: Some(1), left, leased: self.leased })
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
    step: usize,
    leased: Option<bool>,
    /// The partition that is being listed.
    reader: LedgerReader,
    /// How many of its events to look up next, and from which sequence, if any are left.
    window: usize,
    from: Option<u64>,
    /// Those that have been looked up, and whose records are yet to be read.
    left: BTreeMap<u64, Unsettled>,
}

impl Listing {
    async fn step(mut self) -> Result<Option<(Vec<PendingEvent>, Self)>> {
        let link = self.link.clone();
        let work = |_| async move {
            Ok(if self.look_up().await? { Some((self.read().await?, self)) } else { None })
        };
        link.run(work).await
    }

    /// Sees to it that some events are left to read, and says whether there were any.
    async fn look_up(&mut self) -> Result<bool> {
        while self.left.is_empty() {
            let next = self.reader.partition + 1;
            if let Some(from) = self.from {
                (self.left, self.from) = match self.leased {
                    Some(true) => (self.reader.leased(), None),
                    _ => self.reader.unsettled_from(&self.link, from, self.window).await?,
                };
                self.left.retain(|_, it| self.leased.is_none_or(|leased| leased == it.is_leased()));
                self.window = (self.window * 4).min(LARGEST_WINDOW);
            } else if next < self.view.stream.partitions {
                let group = self.view.group(&self.reader.group.name)?;
                (self.reader, self.from) = (LedgerReader::new(&self.view, group, next)?, Some(1));
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Reads the next of them. One that has gone since, by being settled and trimmed, is left out.
    async fn read(&mut self) -> Result<Vec<PendingEvent>> {
        let (link, LedgerReader { stream, group, partition, floor, ledger, .. }) =
            (&self.link, &self.reader);
        let next = self.left.iter().take(self.step);
        let wanted: Sequences = next.clone().map(|(&sequence, _)| sequence).collect();
        let (records, done) = if wanted.first() <= Some(*floor) {
            let redriven = next.filter_map(|(&sequence, unsettled)| match unsettled {
                Unsettled::Open(_, death) => Some((sequence, (*death)?)),
                Unsettled::Parked(_) => None,
            });
            let (first, fetch) = (wanted.first(), Fetch::new(*partition, wanted));
            let fetch = fetch.with_copies(group.id, &redriven.collect(), *floor);
            match link.retry(|| fetch.run(&*link.store, stream, STEP_BYTES)).await {
                Err(error) if error.kind() == ErrorKind::Diverged => (Vec::new(), first),
                records => (records?, first),
            }
        } else {
            let ranges: Vec<_> = wanted.ranges().collect();
            let scan = || link.store.scan(stream, *partition, &ranges, STEP_BYTES);
            (link.retry(scan).await?, wanted.last())
        };
        let done = records.last().map(Record::sequence).or(done).unwrap_or(0);
        let (rest, now) = (self.left.split_off(&(done + 1)), self.reader.now());
        let states = std::mem::replace(&mut self.left, rest);
        let events = records.into_iter().filter_map(|record| {
            let state = EventState::of(ledger, states.get(&record.sequence())?, now);
            Some(PendingEvent { record, state })
        });
        Ok(events.collect())
    }
}
