//! The latest matching event of every key.
//!
//! The store gives each key's latest row, many keys at a time. That is nearly always the answer. Where
//! it fails the filter, or was appended after the query began, a search of that key goes on from it.

use std::sync::Arc;

use futures::{StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream};
use jiff::Timestamp;

use super::{
    Records,
    search::{After, Question, Search, shows},
};
use crate::{
    Error, Filter, Record, Result,
    link::{Link, View},
    model::time,
    store::{KeyScan, Ledgers, Test},
};

/// Keys in the first step, and in the largest.
const FIRST_STEP: usize = 64;
const LARGEST_STEP: usize = 1024;

/// Searches of single keys that run at once. Most of a pool is left for other work.
const SEARCHES: usize = 3;

/// The latest matching event of every key, from [`Query::per_key`](super::Query::per_key).
///
/// Records come in the order of their keys' UTF-8 bytes. Await it for a `Vec`, or finish it with
/// [`into_stream`](Self::into_stream) or [`count`](Self::count).
///
/// # Errors
/// [`Invalid`](crate::ErrorKind::Invalid) if the query was given an order or a place to start.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited or finished"]
pub struct Latest {
    link: Arc<Link>,
    question: Question,
    /// The lowest key to give.
    from: String,
}

impl Latest {
    pub(super) fn new(link: Arc<Link>, question: Question) -> Self {
        Self { link, question, from: String::new() }
    }

    /// Starts after `key`, such as the last of the page before.
    pub fn after_key(mut self, key: &str) -> Self {
        self.from = KeyScan::successor(key);
        self
    }

    /// Leaves out events whose own time is after `time`, which gives each key as it stood then.
    pub fn as_of(mut self, time: Timestamp) -> Self {
        self.question.filter.push(Test::To(time::floor(time) + 1));
        self
    }

    /// The records, in constant memory.
    pub fn into_stream(self) -> Records {
        let link = self.link.clone();
        let begun =
            async move { self.link.run(|link| Scan::begin(link, self.question, self.from)).await };
        let steps = |scan| stream::try_unfold(scan, move |scan: Scan| scan.step(link.clone()));
        Records::new(begun.map_ok(steps).try_flatten_stream())
    }

    /// How many keys have a match.
    pub async fn count(self) -> Result<u64> {
        self.into_stream().try_fold(0, |count, _| async move { Ok(count + 1) }).await
    }
}

impl IntoFuture for Latest {
    type Output = Result<Vec<Record>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.into_stream().try_collect())
    }
}

/// The query under way.
struct Scan {
    view: Arc<View>,
    filter: Filter,
    /// If the filter names its keys, those that are left, the lowest last.
    named: Option<Vec<Test>>,
    /// What every matching key starts with.
    prefix: String,
    /// The next step, or `None` at the end.
    next: Option<KeyScan>,
    left: usize,
}

impl Scan {
    async fn begin(link: Arc<Link>, question: Question, from: String) -> Result<Self> {
        let Question { stream, filter, by_position, descending, after, limit } = question;
        if by_position || descending || after.is_some() {
            return Err(Error::invalid(
                "the latest events of every key come in the order of their keys; remove \
                 by_position, descending, after and resume from the query",
            ));
        }
        filter.check()?;
        let view = Arc::new(link.view(&stream, Ledgers::None).await?);
        let (mut named, mut prefix, mut before) = (None, "", time::floor(Timestamp::MAX) + 1);
        for test in filter.tests() {
            match test {
                Test::Key(_) | Test::Keys(_) => {
                    let is_left = |it: &Test| !matches!(it, Test::Key(key) if *key < from);
                    named = Some(test.alternatives().into_iter().rev().filter(is_left).collect());
                }
                Test::KeyLike(pattern) => prefix = prefix.max(pattern.prefix()),
                Test::To(time) => before = before.min(*time),
                _ => {}
            }
        }
        let (prefix, left) = (prefix.to_owned(), limit.unwrap_or(usize::MAX));
        let from = from.max(prefix.clone());
        let next = KeyScan::new(from, before.max(*time::STORABLE.start()), FIRST_STEP);
        Ok(Self { view, filter, named, prefix, next: Some(next), left })
    }

    /// The next matches, perhaps none, and the rest of the scan. `None` at the end.
    async fn step(mut self, link: Arc<Link>) -> Result<Option<(Vec<Record>, Self)>> {
        if self.left == 0 || self.next.is_none() {
            return Ok(None);
        }
        link.run(|link| async move {
            let mut found = match self.named.as_mut().map(Vec::pop) {
                Some(Some(key)) => self.search(&link, key, None).await?.into_iter().collect(),
                Some(None) => return Ok(None),
                None => self.scan_keys(&link).await?,
            };
            found.truncate(self.left);
            self.left -= found.len();
            Ok(Some((found, self)))
        })
        .await
    }

    async fn scan_keys(&mut self, link: &Link) -> Result<Vec<Record>> {
        let Some(scan) = self.next.take() else { return Ok(Vec::new()) };
        let rows = link.retry(|| link.store.latest_by_key(&self.view.stream, &scan)).await?;
        self.next = rows.reached.filter(|key| key.starts_with(&self.prefix)).map(|key| {
            KeyScan::new(KeyScan::successor(&key), scan.before, (scan.limit * 4).min(LARGEST_STEP))
        });
        let matches: Vec<_> =
            rows.records.into_iter().map(|row| self.match_from(link, row)).collect();
        // Collected whole before any error is looked at, since no call may be dropped halfway.
        let matches: Vec<_> = stream::iter(matches).buffered(SEARCHES).collect().await;
        matches.into_iter().filter_map(Result::transpose).collect()
    }

    /// The latest match of a key, given its latest row.
    async fn match_from(&self, link: &Link, row: Record) -> Result<Option<Record>> {
        if shows(&self.view, &self.filter, &row) {
            return Ok(Some(row));
        }
        // Every earlier event of the key fails these too.
        let rules_out =
            |test: &Test| matches!(test, Test::KeyLike(_) | Test::From(_)) && !test.matches(&row);
        match row.key().filter(|_| !self.filter.tests().iter().any(rules_out)) {
            Some(key) => {
                let after = After::Bookmark((&row).into());
                self.search(link, Test::Key(key.to_owned()), Some(after)).await
            }
            None => Ok(None),
        }
    }

    async fn search(&self, link: &Link, key: Test, after: Option<After>) -> Result<Option<Record>> {
        let filter = Filter::all_of([&[key], self.filter.tests()].concat());
        let question =
            Question { filter, descending: true, after, limit: Some(1), ..Question::default() };
        Search::within(link, self.view.clone(), question).await?.first(link).await
    }
}
