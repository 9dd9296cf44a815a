//! Questions about single events, answered from a ledger and its pages alike.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::reader::{LedgerReader, PageResults};
use crate::{
    Record, Result,
    ledger::{Bundle, KeyHash, PageEntry, Parked, Standing},
    link::Link,
    store::DeathId,
};

/// What a group has of an event that it has reached and not settled.
#[derive(Clone, Debug)]
pub(crate) enum Unsettled {
    /// With the dead letter that it came back from, if it did.
    Open(Standing, Option<DeathId>),
    /// With how many events of its key are.
    Parked(u64),
}

/// Stored dead letters that no longer are any: they have been redriven or discarded.
#[derive(Debug, Default)]
pub(crate) struct Revised {
    pub(crate) redriven: BTreeMap<u64, DeathId>,
    spent: BTreeSet<(u64, DeathId)>,
}

/// What each page has of one event, or of its `key`. Given again, it spares reading them again.
#[derive(Debug, Default)]
pub(crate) struct FoundBundles {
    key: Option<KeyHash>,
    pages: PageResults<Vec<Bundle>>,
}

impl Unsettled {
    /// `None` for an event that is only open to block its key, since that is a dead letter.
    fn open(standing: Standing, redriven: Option<DeathId>) -> Option<Self> {
        (!standing.is_blocking()).then_some(Self::Open(standing, redriven))
    }

    pub(crate) fn is_leased(&self) -> bool {
        matches!(self, Self::Open(standing, _) if standing.holder().is_some())
    }
}

impl Revised {
    pub(crate) fn is_dead(&self, sequence: u64, death: DeathId) -> bool {
        self.redriven.get(&sequence) != Some(&death) && !self.spent.contains(&(sequence, death))
    }
}

impl LedgerReader {
    /// Where the event stands, unless it is settled, dead or past the cursor. An event that fails the
    /// group's filter may be given as parked.
    pub(crate) async fn find(&mut self, link: &Link, record: &Record) -> Result<Option<Unsettled>> {
        let bundles = self.bundles_of(link, record, &mut FoundBundles::default()).await?;
        let (sequence, unpaged) = (record.sequence(), self.ledger.unpaged());
        if let Some(standing) = unpaged.standing(sequence) {
            let redriven = unpaged.redriven().get(&sequence).copied();
            return Ok(Unsettled::open(standing.clone(), redriven));
        }
        let mut waiting = bundles.iter().flat_map(|bundle| &bundle.waiting);
        if let Some(waiting) = waiting.find(|it| it.sequence == sequence) {
            let is_kept = sequence > self.floor || waiting.redriven.is_some();
            return Ok(Unsettled::open(waiting.standing(), waiting.redriven).filter(|_| is_kept));
        }
        let parked = self.parked(record, &bundles);
        let parked = parked.filter(|it| it.first <= sequence && sequence < self.ledger.cursor());
        Ok(parked.map(|parked| Unsettled::Parked(parked.count)))
    }

    /// For an event that has never been handed out, the first that stands in line with it.
    pub(crate) async fn first_in_line(
        &mut self,
        link: &Link,
        record: &Record,
    ) -> Result<Option<u64>> {
        let bundles = self.bundles_of(link, record, &mut FoundBundles::default()).await?;
        let first = self.parked(record, &bundles).map_or(self.ledger.cursor(), |it| it.first);
        Ok(Some(first).filter(|&first| first <= record.sequence()))
    }

    /// All that is parked of the record's key, which has `bundles` in the pages.
    fn parked(&self, record: &Record, bundles: &[Bundle]) -> Option<Parked> {
        let own =
            self.ledger.key_of(record).and_then(|key| self.ledger.unpaged().parked().get(&key));
        let parts = bundles.iter().filter_map(|it| it.parked).chain(own.copied());
        // Pages may still have events that a forced trim has removed.
        let mut parked = parts.reduce(Parked::joined).filter(|it| it.last > self.floor)?;
        parked.first = parked.first.max(self.floor + 1);
        Some(parked)
    }

    /// What the pages have of the event, or under per-key order, of its key.
    pub(super) async fn bundles_of(
        &mut self,
        link: &Link,
        record: &Record,
        found: &mut FoundBundles,
    ) -> Result<Vec<Bundle>> {
        loop {
            let (sequence, order) = (record.sequence(), self.ledger.order());
            let key = KeyHash::of(record, order);
            let wanted =
                |entry: &PageEntry| key.is_some() || entry.summary.overlaps(sequence, sequence);
            let own = |bundle: &&Bundle| match key {
                Some(_) => bundle.key == key,
                None => bundle.waiting.iter().any(|it| it.sequence == sequence),
            };
            if found.key != key {
                *found = FoundBundles { key, ..FoundBundles::default() };
            }
            let read = |bundles: &[Bundle]| bundles.iter().filter(own).cloned().collect();
            self.map_pages(link, &mut found.pages, wanted, read).await?;
            if self.ledger.order() == order {
                return Ok(found.pages.iter().flatten().cloned().collect());
            }
        }
    }

    /// The standing of the first unsettled event, if it is open. It reads one page at most.
    pub(crate) async fn first_standing(&mut self, link: &Link) -> Result<Option<Standing>> {
        loop {
            let first = self.ledger.first_unsettled();
            let Some(key) = self.ledger.page_of_first_unsettled() else {
                return Ok(self.ledger.unpaged().standing(first).cloned());
            };
            let Some(loaded) = self.load(link, &[key]).await? else { continue };
            let page = loaded.into_iter().find_map(|(_, it)| it.into_page());
            let mut waiting = page.iter().flat_map(|it| it.bundles()).flat_map(|it| &it.waiting);
            return Ok(waiting.rfind(|it| it.sequence == first).map(|it| it.standing()));
        }
    }

    pub(crate) async fn revised(&mut self, link: &Link) -> Result<Revised> {
        self.revised_within(link, &mut PageResults::new(), 0, u64::MAX).await
    }

    /// The same, for sure only in `first..=last`.
    pub(crate) async fn revised_within(
        &mut self,
        link: &Link,
        paged: &mut PageResults<Vec<(u64, DeathId)>>,
        first: u64,
        last: u64,
    ) -> Result<Revised> {
        let wanted = |it: &PageEntry| it.summary.redriven > 0 && it.summary.overlaps(first, last);
        let read = |bundles: &[Bundle]| {
            let waiting = bundles.iter().flat_map(|bundle| &bundle.waiting);
            waiting.filter_map(|it| Some((it.sequence, it.redriven?))).collect()
        };
        self.map_pages(link, paged, wanted, read).await?;
        let mut redriven = self.ledger.unpaged().redriven().clone();
        redriven
            .extend(paged.iter().flatten().filter(|(at, _)| (first..=last).contains(at)).copied());
        Ok(Revised { redriven, spent: self.ledger.spent().clone() })
    }

    /// The most events up to `last` that can be unsettled, handed out or not. Those that a dead
    /// letter has a copy of are left out.
    pub(crate) async fn unsettled_through(&mut self, link: &Link, last: u64) -> Result<u64> {
        let count = |bundles: &[Bundle]| {
            let waiting = bundles.iter().flat_map(|bundle| &bundle.waiting);
            let waiting = waiting.filter(|it| it.sequence <= last && !it.has_copy()).count();
            let parked = bundles.iter().filter_map(|it| Some(it.parked?.count_through(last)));
            parked.fold(waiting as u64, u64::saturating_add)
        };
        let (mut counts, cut) = (PageResults::new(), self.ledger.paged().highest > last);
        self.map_pages(link, &mut counts, |it| cut && it.summary.overlaps(0, last), count).await?;
        let (paged, unpaged) = (self.ledger.paged(), self.ledger.unpaged());
        let whole = if cut {
            0
        } else {
            (paged.waiting - paged.redriven - paged.blocking).saturating_add(paged.parked)
        };
        let open = unpaged.open().iter().filter(|(standing, _)| !standing.is_blocking());
        let open: u64 = open.map(|(_, set)| set.len_through(last)).sum();
        let open = open.saturating_sub(unpaged.redriven().range(..=last).count() as u64);
        let parked = unpaged.parked().values().map(|parked| parked.count_through(last));
        let fresh = (last + 1).saturating_sub(self.ledger.cursor());
        Ok(parked.chain(counts.into_values()).chain([whole, open]).fold(fresh, u64::saturating_add))
    }

    /// The events that are under a lease. No page has any.
    pub(crate) fn leased(&self) -> BTreeMap<u64, Unsettled> {
        let unpaged = self.ledger.unpaged();
        let leases = unpaged.open().iter().filter(|(standing, _)| standing.holder().is_some());
        let events = leases.flat_map(|(standing, set)| set.iter().map(move |at| (at, standing)));
        let redriven = |at| unpaged.redriven().get(&at).copied();
        events.map(|(at, standing)| (at, Unsettled::Open(standing.clone(), redriven(at)))).collect()
    }

    /// The first unsettled events from the sequence `from` on: about `count` of those in pages,
    /// and the others among them. A key's parked events are given once, by the last of them. Also
    /// returns the sequence to go on from, unless that was all.
    pub(crate) async fn unsettled_from(
        &mut self,
        link: &Link,
        from: u64,
        count: usize,
    ) -> Result<(BTreeMap<u64, Unsettled>, Option<u64>)> {
        // The answer ends here. It falls as soon as `count` lower events have been seen.
        let (end, mut lowest) = (AtomicU64::new(u64::MAX), BTreeSet::new());
        let wanted =
            |it: &PageEntry| it.summary.parked > 0 || it.summary.overlaps(from, end.load(Relaxed));
        let read = |bundles: &[Bundle]| {
            let waiting = bundles.iter().flat_map(|bundle| &bundle.waiting);
            let waiting = waiting.filter(|it| (from..=end.load(Relaxed)).contains(&it.sequence));
            lowest.extend(waiting.clone().map(|it| it.sequence));
            if let Some(&last) = lowest.iter().nth(count) {
                lowest.split_off(&last);
                end.store(last, Relaxed);
            }
            let parked: Vec<_> = bundles.iter().filter_map(|it| it.key.zip(it.parked)).collect();
            (waiting.cloned().collect::<Vec<_>>(), parked)
        };
        let mut paged = PageResults::new();
        self.map_pages(link, &mut paged, wanted, read).await?;

        let (within, unpaged) = (from..=end.into_inner(), self.ledger.unpaged());
        let (mut events, mut parked) = (BTreeMap::new(), unpaged.parked().clone());
        for (waiting, parts) in paged.into_values() {
            events.extend(
                waiting.iter().map(|it| (it.sequence, Unsettled::Open(it.standing(), it.redriven))),
            );
            for (key, part) in parts {
                parked.entry(key).and_modify(|it| *it = it.joined(part)).or_insert(part);
            }
        }
        for (standing, sequences) in unpaged.open() {
            let open = |at| Unsettled::Open(standing.clone(), unpaged.redriven().get(&at).copied());
            events
                .extend(sequences.iter().filter(|at| within.contains(at)).map(|at| (at, open(at))));
        }
        events.extend(parked.values().map(|it| (it.last, Unsettled::Parked(it.count))));
        events.retain(|sequence, event| {
            within.contains(sequence)
                && !matches!(event, Unsettled::Open(it, _) if it.is_blocking())
        });
        Ok((events, within.end().checked_add(1)))
    }
}
