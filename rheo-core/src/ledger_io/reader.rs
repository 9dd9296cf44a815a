//! Reads a ledger with its pages, from outside any consumer.

use std::collections::BTreeMap;

use tokio::time::{Instant, sleep};

use super::pages::Pages;
use crate::{
    Error, ErrorKind, Result,
    backoff::Backoff,
    catalog::Group,
    ledger::{Bundle, Ledger, Loaded, Now, PageCache, PageEntry, Slot},
    link::{Clock, Link, SIGHTINGS, View},
    store::{Ledgers, PageKey, StreamRef, Tag},
};

/// Pages that are read in one call.
pub(super) const BATCH: usize = 8;

/// One group's ledger for one partition, as it was last seen.
///
/// Consumers go on meanwhile, and delete the pages that they have done with. A reader that finds one
/// gone moves on to the latest ledger, so any call that reads pages may change `ledger`.
#[derive(Debug)]
pub(crate) struct LedgerReader {
    pub(crate) stream: StreamRef,
    pub(crate) group: Group,
    pub(crate) partition: u32,
    pub(crate) floor: u64,
    pub(crate) ledger: Ledger,
    pub(super) tag: Option<Tag>,
    /// The epoch of the ledger as it is stored, before it was aligned.
    pub(super) stored_epoch: u64,
    /// Whether its times have been moved back with the clock, since it was stored.
    pub(super) set_back: bool,
    pub(super) cache: PageCache,
    pub(super) clock: Clock,
    /// The last sign of a diverged log, and how often in a row it has been seen.
    sightings: (String, u32, Backoff),
}

/// What [`LedgerReader::map_pages`] has made of each page. Given again, it spares reading them again.
#[derive(Debug, Default)]
pub(crate) struct PageResults<T>(BTreeMap<(PageKey, Slot), T>);

impl<T> PageResults<T> {
    pub(crate) fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }

    pub(crate) fn into_values(self) -> impl Iterator<Item = T> {
        self.0.into_values()
    }
}

impl LedgerReader {
    /// `view` has the group's ledgers.
    pub(crate) fn new(view: &View, group: &Group, partition: u32) -> Result<Self> {
        let (tag, mut ledger) = view.stored_ledger(group, partition)?;
        let (stored_epoch, floor) = (ledger.epoch(), view.catalog.floor(partition));
        ledger.align(group, partition, floor);
        let set_back =
            ledger.follow_clock(view.clock.at(Instant::now()), &group.settings, |_, _| true);
        Ok(Self {
            stream: view.stream.clone(),
            group: group.clone(),
            partition,
            floor,
            ledger,
            tag,
            stored_epoch,
            set_back,
            cache: PageCache::default(),
            clock: view.clock,
            sightings: (String::new(), 0, Backoff::for_faults()),
        })
    }

    pub(crate) fn now(&self) -> Now {
        self.clock.at(Instant::now())
    }

    pub(super) async fn reload(&mut self, link: &Link) -> Result<()> {
        let view = link.view_of(&self.stream, Ledgers::Group(self.group.id)).await?;
        self.adopt(&view)
    }

    /// Moves on to the ledger in a later `view`.
    pub(super) fn adopt(&mut self, view: &View) -> Result<()> {
        let Some(group) = view.catalog.groups.iter().find(|it| it.id == self.group.id) else {
            return Err(self.error(ErrorKind::NotFound, "the group has been deleted"));
        };
        let mut fresh = Self::new(view, group, self.partition)?;
        if fresh.ledger.version() >= self.ledger.version() {
            std::mem::swap(&mut fresh.cache, &mut self.cache);
        }
        std::mem::swap(&mut fresh.sightings, &mut self.sightings);
        *self = fresh;
        Ok(())
    }

    /// Passes a result on, but for a sign of a diverged log that has yet to last. A trim, a deleted
    /// page or a stale read can give that for a moment, so it reloads and answers `None`.
    pub(super) async fn unless_stale<T>(
        &mut self,
        link: &Link,
        result: Result<T>,
    ) -> Result<Option<T>> {
        let error = match result {
            Err(error) if error.kind() == ErrorKind::Diverged => error,
            result => return result.map(Some),
        };
        let (evidence, sightings, rest) = &mut self.sightings;
        if *evidence != error.to_string() {
            (*evidence, *sightings) = (error.to_string(), 0);
            rest.reset();
        }
        *sightings += 1;
        match *sightings {
            1 => {}
            SIGHTINGS.. => return Err(error),
            _ => sleep(rest.next()).await,
        }
        self.reload(link).await.map(|()| None)
    }

    /// The pages under `keys`, or `None` if it has moved on to a later ledger.
    pub(super) async fn load(
        &mut self,
        link: &Link,
        keys: &[PageKey],
    ) -> Result<Option<Vec<(PageKey, Loaded)>>> {
        let (pages, root) =
            (Pages::of(&self.group, self.partition), self.ledger.missing_root(&self.cache));
        let loaded = link.retry(|| pages.load(&*link.store, &self.stream, keys, root)).await;
        self.unless_stale(link, loaded).await
    }

    /// Fills the cache with what `missing` names, until it names nothing.
    pub(super) async fn fill(
        &mut self,
        link: &Link,
        missing: impl Fn(&Ledger, &PageCache) -> Vec<PageKey>,
    ) -> Result<()> {
        loop {
            self.cache.follow(&self.ledger, self.now());
            let keys = missing(&self.ledger, &self.cache);
            if keys.is_empty() {
                return Ok(());
            }
            let loaded = self.load(link, &keys).await?;
            self.cache.insert(loaded.into_iter().flatten());
        }
    }

    /// Leaves in `results` what `read` makes of each page of `self.ledger` that is `wanted`. It
    /// holds only a few pages at a time.
    pub(crate) async fn map_pages<T>(
        &mut self,
        link: &Link,
        results: &mut PageResults<T>,
        wanted: impl Fn(&PageEntry) -> bool,
        mut read: impl FnMut(&[Bundle]) -> T,
    ) -> Result<()> {
        loop {
            self.fill(link, |ledger, cache| Vec::from_iter(ledger.missing_root(cache))).await?;
            let mut pages: Vec<_> =
                self.ledger.pages(&self.cache).filter(|(it, _)| wanted(it)).collect();
            pages.sort_by_key(|(entry, _)| entry.summary.lowest);
            let pages = pages.into_iter().map(|(entry, start)| (entry.key, start));
            // Where a begun page starts moves with each promotion, but the cache may have that page.
            for (key, start) in pages.clone() {
                if let Some(page) = self.cache.page(key) {
                    results.0.entry((key, start)).or_insert_with(|| read(page.from(start)));
                }
            }
            let (done, lacking): (Vec<_>, Vec<_>) =
                pages.partition(|it| results.0.contains_key(it));
            if lacking.is_empty() {
                results.0 = done.iter().filter_map(|it| results.0.remove_entry(it)).collect();
                return Ok(());
            }
            let batch = &lacking[..lacking.len().min(BATCH)];
            let keys: Vec<_> = batch.iter().map(|&(key, _)| key).collect();
            let loaded = self.load(link, &keys).await?.into_iter().flatten();
            for (page, &(key, start)) in loaded.filter_map(|(_, it)| it.into_page()).zip(batch) {
                results.0.insert((key, start), read(page.from(start)));
            }
        }
    }

    pub(super) fn error(&self, kind: ErrorKind, why: &str) -> Error {
        let (group, stream, partition) = (&self.group.name, &self.stream.name, self.partition);
        Error::new(
            kind,
            format!("partition {partition} of group {group:?} of stream {stream:?}: {why}"),
        )
    }
}
