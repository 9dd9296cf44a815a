//! Building a query, and the ways to take its answer.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::{
    Latest, Records,
    search::{After, Question, Search},
};
use crate::{
    Bookmark, Position, Record, Result,
    link::Link,
    model::time,
    query::{Test, filter_methods},
};

/// A search of one stream's history, from [`Log::query`](crate::Log::query). It needs no group and
/// changes nothing.
///
/// Records come by (time, partition, sequence), oldest first, and the same on every backend. A
/// query sees the events that were there when it began. Await it for a `Vec`, or finish it with
/// [`into_stream`](Self::into_stream), [`page`](Self::page), [`first`](Self::first),
/// [`count`](Self::count), [`as_of`](Self::as_of) or [`per_key`](Self::per_key).
///
/// ```
/// # use rheo_core::prelude::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), rheo_core::BoxError> {
/// # let log = Log::memory();
/// # log.create_stream("rates").await?;
/// let tick = Event::json("rate", &2.5)?.with_key("EUR").with_time("2026-03-02T13:00Z".parse()?);
/// log.append("rates", [tick]).await?;
///
/// let then = log.query("rates").key("EUR").as_of("2026-03-02T13:04Z".parse()?).await?;
/// assert_eq!(then.map(|tick| tick.decode::<f64>()).transpose()?, Some(2.5));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited or finished"]
pub struct Query {
    link: Arc<Link>,
    question: Question,
}

/// One page of a query's results.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The records.
    pub records: Vec<Record>,
    /// What to give [`Query::resume`] for the next page, or `None` if this is the last.
    pub next: Option<Bookmark>,
}

impl Query {
    pub(crate) fn new(link: Arc<Link>, stream: &str) -> Self {
        Self { link, question: Question { stream: stream.to_owned(), ..Question::default() } }
    }

    filter_methods!(question.filter);

    /// Sorts by (partition, sequence) instead: for one key, the order of appending.
    pub fn by_position(mut self) -> Self {
        self.question.by_position = true;
        self
    }

    /// Reverses the order.
    pub fn descending(mut self) -> Self {
        self.question.descending = true;
        self
    }

    /// Stops after this many records.
    pub fn limit(mut self, limit: usize) -> Self {
        self.question.limit = Some(limit);
        self
    }

    /// Starts after the event at `position`, in this query's order. Unless the query is
    /// [`by_position`](Self::by_position), that event must still be retained.
    pub fn after(mut self, position: Position) -> Self {
        self.question.after = Some(After::Position(position));
        self
    }

    /// Starts where an earlier [`page`](Self::page) of the same query ended.
    pub fn resume(mut self, bookmark: Bookmark) -> Self {
        self.question.after = Some(After::Bookmark(bookmark));
        self
    }

    /// The records, in constant memory.
    pub fn into_stream(self) -> Records {
        let link = self.link.clone();
        Records::new(self.begin().map_ok(|search| steps(link, search)).try_flatten_stream())
    }

    /// The same, each with its [variant](crate::Event::decode_typed) of `T`. A record that does not
    /// decode is an error, after which the stream goes on.
    pub fn decode_typed<T: DeserializeOwned>(
        self,
    ) -> impl Stream<Item = Result<(T, Record)>> + Unpin {
        self.into_stream().map(|record| record.and_then(|it| Ok((it.decode_typed()?, it))))
    }

    /// The first `size` records, and a bookmark if there are more. It replaces any `limit`.
    pub async fn page(self, size: usize) -> Result<Page> {
        let size = size.max(1);
        let mut records = self.limit(size.saturating_add(1)).await?;
        let more = records.len() > size;
        records.truncate(size);
        Ok(Page { next: records.last().filter(|_| more).map(Bookmark::from), records })
    }

    /// The first record.
    pub async fn first(self) -> Result<Option<Record>> {
        Ok(self.limit(1).await?.pop())
    }

    /// The latest match whose own time is `time` or earlier: the value as it stood then. Of several
    /// with that same time, the one at the highest position.
    pub async fn as_of(mut self, time: Timestamp) -> Result<Option<Record>> {
        (self.question.by_position, self.question.descending) = (false, true);
        self.test(Test::To(time::floor(time) + 1)).first().await
    }

    /// The latest match of every key, as [`as_of`](Self::as_of) gives that of one. Events with no key
    /// are left out. It seeks from key to key, so its cost does not grow with their histories.
    ///
    /// ```
    /// # async fn example(log: rheo_core::Log) -> Result<(), rheo_core::BoxError> {
    /// let curve = log.query("rates").per_key().as_of("2026-03-02T13:04Z".parse()?).await?;
    /// # Ok(()) }
    /// ```
    pub fn per_key(self) -> Latest {
        Latest::new(self.link, self.question)
    }

    /// How many records match. With a filter, this reads them.
    pub async fn count(self) -> Result<u64> {
        let link = self.link.clone();
        let search = self.begin().await?;
        if let Some(count) = search.known_count() {
            return Ok(count);
        }
        let add = |count, page: Vec<Record>| async move { Ok(count + page.len() as u64) };
        steps(link, search).try_fold(0, add).await
    }

    async fn begin(self) -> Result<Search> {
        self.link.run(|link| async move { Search::begin(&link, self.question).await }).await
    }
}

fn steps(link: Arc<Link>, search: Search) -> impl Stream<Item = Result<Vec<Record>>> {
    stream::try_unfold(search, move |search| search.step(link.clone()))
}

impl IntoFuture for Query {
    type Output = Result<Vec<Record>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.into_stream().try_collect())
    }
}
