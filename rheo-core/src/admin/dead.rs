//! Dead letters.

use std::{fmt, ops::Deref, sync::Arc};

use futures::{
    Stream, StreamExt, TryFutureExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, try_unfold},
};
use jiff::Timestamp;

use super::redrive::{Action, Redriven, revise};
use crate::{
    Filter, Record, Result,
    ledger_io::{LedgerReader, Revised},
    link::Link,
    model::time,
    query::filter_methods,
    store::{DeadKey, DeadRow, GroupId, StreamRef},
};

/// What one step lists.
pub(super) const STEP: usize = 1024;
pub(super) const STEP_BYTES: usize = 4 << 20;

/// An event that a group gave up on. It derefs to its [`Record`], a copy that outlives any trim.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The event.
    pub record: Record,
    /// How many attempts it had.
    pub attempts: u32,
    /// Why the last one failed.
    pub reason: String,
    /// When, by the database's clock.
    pub died_at: Timestamp,
}

impl DeadLetter {
    fn of(row: DeadRow) -> Self {
        let DeadRow { record, attempts, reason, died_at, .. } = row;
        Self { record, attempts, reason, died_at: time::timestamp(died_at) }
    }
}

impl Deref for DeadLetter {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

/// A choice of one group's dead letters, from [`Log::dead_letters`](crate::Log::dead_letters). Await
/// it for a `Vec`, by position.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited or finished"]
pub struct DeadLetters {
    link: Arc<Link>,
    pub(super) stream: String,
    pub(super) group: String,
    pub(super) filter: Filter,
    predicates: Vec<Predicate>,
    pub(super) limit: usize,
}

#[derive(Clone)]
struct Predicate(Arc<dyn Fn(&DeadLetter) -> bool + Send + Sync>);

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Predicate")
    }
}

impl DeadLetters {
    pub(crate) fn new(link: Arc<Link>, stream: &str, group: &str) -> Self {
        let (stream, group) = (stream.to_owned(), group.to_owned());
        Self {
            link,
            stream,
            group,
            filter: Filter::new(),
            predicates: Vec::new(),
            limit: usize::MAX,
        }
    }

    filter_methods!(filter);

    /// Only those for which `predicate` holds, such as those with one reason.
    pub fn satisfying(
        mut self,
        predicate: impl Fn(&DeadLetter) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.predicates.push(Predicate(Arc::new(predicate)));
        self
    }

    pub(super) fn takes(&self, row: &DeadRow) -> bool {
        self.filter.matches(&row.record)
            && self.predicates.iter().all(|predicate| predicate.0(&DeadLetter::of(row.clone())))
    }

    /// Only the first `limit` of them.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }

    /// The dead letters, in constant memory. An error is the last item.
    pub fn into_stream(self) -> impl Stream<Item = Result<DeadLetter>> + Send + Unpin {
        let (link, limit) = (self.link.clone(), self.limit);
        let listing = async move { link.run(|link| self.begin(link)).await };
        let pages =
            listing.map_ok(|listing| try_unfold(listing, Listing::step)).try_flatten_stream();
        pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().take(limit).boxed()
    }

    /// How many there are: what [`redrive`](Self::redrive) or [`discard`](Self::discard) would
    /// take. This reads them.
    pub async fn count(self) -> Result<u64> {
        self.into_stream().try_fold(0, |count, _| std::future::ready(Ok(count + 1))).await
    }

    /// Gives them back to this group, and to no other, with no attempts spent. Unless they were
    /// blocking their keys, they come out of order. [`Delivery::is_redriven`](crate::Delivery::is_redriven) marks them. It works even for
    /// events that have been trimmed.
    ///
    /// # Errors
    /// It goes a page at a time, so some may have been redriven. Calling it again does the rest.
    pub async fn redrive(self) -> Result<Redriven> {
        self.link.clone().run(|link| revise(link, self, Action::Redrive)).await
    }

    /// Removes them for good, and returns how many there were. The log is not touched, but once
    /// an event is trimmed, its dead letter is the only copy.
    ///
    /// # Errors
    /// As for [`redrive`](Self::redrive).
    pub async fn discard(self) -> Result<u64> {
        Ok(self.link.clone().run(|link| revise(link, self, Action::Discard)).await?.events)
    }

    async fn begin(self, link: Arc<Link>) -> Result<Listing> {
        self.filter.check()?;
        let (view, group) = link.group_view(&self.stream, &self.group).await?;
        let mut revised = Vec::new();
        for partition in view.partitions() {
            revised.push(LedgerReader::new(&view, &group, partition)?.revised(&link).await?);
        }
        let stream = view.stream;
        Ok(Listing { link, stream, group: group.id, revised, chosen: self, after: None })
    }
}

impl IntoFuture for DeadLetters {
    type Output = Result<Vec<DeadLetter>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.into_stream().try_collect())
    }
}

struct Listing {
    link: Arc<Link>,
    stream: StreamRef,
    group: GroupId,
    revised: Vec<Revised>,
    chosen: DeadLetters,
    after: Option<DeadKey>,
}

impl Listing {
    async fn step(mut self) -> Result<Option<(Vec<DeadLetter>, Self)>> {
        let link = self.link.clone();
        let work = |link: Arc<Link>| async move {
            let list =
                || link.store.list_dead(&self.stream, self.group, self.after, STEP, STEP_BYTES);
            let rows = link.retry(list).await?;
            self.after = rows.last().map(DeadRow::key);
            let letters = rows.into_iter().filter(|row| self.shows(row)).map(DeadLetter::of);
            let letters = letters.collect();
            Ok(self.after.map(|_| (letters, self)))
        };
        link.run(work).await
    }

    fn shows(&self, row: &DeadRow) -> bool {
        let revised = self.revised.get(row.record.position().partition() as usize);
        revised.is_some_and(|revised| revised.is_dead(row.record.sequence(), row.death))
            && self.chosen.takes(row)
    }
}
