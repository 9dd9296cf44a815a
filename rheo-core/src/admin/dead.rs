//! Dead letters.

use std::{ops::Deref, sync::Arc};

use futures::{
    Stream, StreamExt, TryFutureExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, try_unfold},
};
use jiff::Timestamp;

use crate::{
    Filter, Record, Result,
    ledger::Ledger,
    link::Link,
    model::time,
    query::filter_methods,
    store::{DeadKey, DeadRow, GroupId, StreamRef},
};

/// What one step lists.
const STEP: usize = 1024;
const STEP_BYTES: usize = 4 << 20;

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
    stream: String,
    group: String,
    filter: Filter,
    limit: usize,
}

impl DeadLetters {
    pub(crate) fn new(link: Arc<Link>, stream: &str, group: &str) -> Self {
        let (stream, group) = (stream.to_owned(), group.to_owned());
        Self { link, stream, group, filter: Filter::new(), limit: usize::MAX }
    }

    filter_methods!(filter);

    /// Only the first `limit` of them.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }

    /// The dead letters, in constant memory. An error is the last item.
    pub fn stream(self) -> impl Stream<Item = Result<DeadLetter>> + Send + Unpin {
        let (link, limit) = (self.link.clone(), self.limit);
        let listing = async move { link.run(|link| self.begin(link)).await };
        let pages =
            listing.map_ok(|listing| try_unfold(listing, Listing::step)).try_flatten_stream();
        pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().take(limit).boxed()
    }

    async fn begin(self, link: Arc<Link>) -> Result<Listing> {
        self.filter.check()?;
        let (view, group) = link.group_view(&self.stream, &self.group).await?;
        let ledgers = view.partitions().map(|partition| Ok(view.ledger(&group, partition)?.1));
        let ledgers = ledgers.collect::<Result<_>>()?;
        let (stream, filter) = (view.stream, self.filter);
        Ok(Listing { link, stream, group: group.id, ledgers, filter, after: None })
    }
}

impl IntoFuture for DeadLetters {
    type Output = Result<Vec<DeadLetter>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.stream().try_collect())
    }
}

struct Listing {
    link: Arc<Link>,
    stream: StreamRef,
    group: GroupId,
    ledgers: Vec<Ledger>,
    filter: Filter,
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
            let letters = rows.into_iter().filter(|row| self.shows(row)).map(|row| DeadLetter {
                record: row.record,
                attempts: row.attempts,
                reason: row.reason,
                died_at: time::timestamp(row.died_at),
            });
            let letters = letters.collect();
            Ok(self.after.map(|_| (letters, self)))
        };
        link.run(work).await
    }

    fn shows(&self, row: &DeadRow) -> bool {
        let ledger = self.ledgers.get(row.record.position().partition() as usize);
        ledger.is_some_and(|ledger| ledger.is_dead(row.record.sequence(), row.death))
            && self.filter.matches(&row.record)
    }
}
