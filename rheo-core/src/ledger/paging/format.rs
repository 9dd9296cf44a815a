//! The stored form of pages, and of what a ledger says about them. The wire types are frozen.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Bundle, Loaded, Page, PageEntry, Paged, Paging, Slot, Summary, page::Waiting};
use crate::{
    Position, Result,
    ledger::{
        KeyHash,
        format::{ParkedV2, Reasons, SuspicionV1},
    },
    model::{envelope, ids::HolderId, time::Micros},
    store::{DeathId, PageId, PageKey},
};

const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
enum PageV1<'a> {
    Root(Vec<PageEntryV1>),
    /// The different reasons, and the bundles.
    Bundles(#[serde(borrow)] Vec<&'a str>, Vec<BundleV1>),
}

#[derive(Serialize, Deserialize)]
struct PageEntryV1 {
    key: KeyV1,
    level: u8,
    first: SlotV1,
    last: SlotV1,
    size: usize,
    summary: SummaryV1,
}

/// Its slot is stored as the distance from the slot before, and its events as distances from that.
#[derive(Serialize, Deserialize)]
struct BundleV1 {
    slot: (i64, i64),
    key: Option<KeyHash>,
    waiting: Vec<WaitingV1>,
    parked: Option<ParkedV2>,
}

#[derive(Serialize, Deserialize)]
struct WaitingV1 {
    /// From the event before it in the bundle, or from the slot.
    sequence: u64,
    /// From the slot's time, or `None` if it was handed back.
    until: Option<i64>,
    attempts: u32,
    suspicion: SuspicionV1,
    reason: Option<usize>,
    redriven: Option<DeathId>,
}

#[derive(Serialize, Deserialize)]
pub(in crate::ledger) struct PagingV2 {
    paged: Option<PagedV2>,
    generation: u64,
    unused: u32,
    sweeping: bool,
    upkeep: Option<(HolderId, Micros)>,
    carried: u64,
}

#[derive(Serialize, Deserialize)]
struct PagedV2 {
    root: KeyV1,
    pages: u32,
    from: Option<SlotV1>,
    due: Micros,
    summary: SummaryV1,
    lowest_in: KeyV1,
    backlogged: bool,
}

#[derive(Serialize, Deserialize)]
struct SummaryV1 {
    waiting: u64,
    behind: u64,
    parked: u64,
    redriven: u64,
    blocking: u64,
    keys: u64,
    lowest: u64,
    highest: u64,
    lowest_unsettled: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct KeyV1(u64, PageId);

#[derive(Serialize, Deserialize)]
struct SlotV1(Micros, u64);

/// Some of a page's bundles, as a page of their own.
pub(crate) fn encode_bundles(bundles: &[Bundle]) -> Bytes {
    encode(&Loaded::Page(Arc::new(Page::new(bundles.to_vec()))))
}

pub(super) fn encode(page: &Loaded) -> Bytes {
    let page = match page {
        Loaded::Root(entries) => {
            return envelope::seal(
                VERSION,
                &PageV1::Root(entries.iter().map(Into::into).collect()),
            );
        }
        Loaded::Page(page) => page,
    };
    let (mut reasons, mut before) = (Reasons::default(), Slot { due: 0, sequence: 0 });
    let bundles = page.bundles().iter().map(|bundle| {
        let (slot, mut sequence) = (bundle.slot, bundle.slot.sequence);
        let waiting = bundle.waiting.iter().map(|it| WaitingV1 {
            sequence: it.sequence.wrapping_sub(std::mem::replace(&mut sequence, it.sequence)),
            until: (it.until != 0).then(|| it.until.wrapping_sub(slot.due)),
            attempts: it.attempts,
            suspicion: SuspicionV1::new(it.expiries, it.interruptions),
            reason: reasons.index(it.failure.as_deref()),
            redriven: it.redriven,
        });
        let waiting = waiting.collect();
        let Slot { due, sequence } = std::mem::replace(&mut before, slot);
        let slot = (slot.due.wrapping_sub(due), slot.sequence.wrapping_sub(sequence).cast_signed());
        BundleV1 { slot, key: bundle.key, waiting, parked: bundle.parked.map(Into::into) }
    });
    let bundles = bundles.collect();
    envelope::seal(VERSION, &PageV1::Bundles(reasons.into_list(), bundles))
}

/// The caller says whose page it was, with [`Error::about`](crate::Error::about).
pub(crate) fn decode(bytes: &[u8]) -> Result<Loaded> {
    let loaded = match envelope::parse(envelope::open(bytes, VERSION)?.1)? {
        PageV1::Root(entries) => Loaded::Root(entries.into_iter().map(Into::into).collect()),
        PageV1::Bundles(reasons, bundles) => {
            let reasons: Vec<Arc<str>> = reasons.into_iter().map(Arc::from).collect();
            let mut slot = Slot { due: 0, sequence: 0 };
            let bundles = bundles.into_iter().map(|bundle| {
                slot.due = slot.due.wrapping_add(bundle.slot.0);
                slot.sequence = slot.sequence.wrapping_add_signed(bundle.slot.1);
                bundle.at(slot, &reasons)
            });
            Loaded::Page(Arc::new(Page::new(bundles.collect())))
        }
    };
    let sound = match &loaded {
        Loaded::Root(entries) => {
            entries.is_sorted_by_key(|entry| entry.first)
                && entries.iter().all(|it| it.first <= it.last && it.summary.is_sound())
        }
        Loaded::Page(page) => {
            page.bundles().is_sorted_by(|a, b| (a.slot, a.key) < (b.slot, b.key))
                && page.bundles().iter().all(Bundle::is_sound)
        }
    };
    if sound { Ok(loaded) } else { Err(envelope::damaged("it contradicts itself")) }
}

impl BundleV1 {
    fn at(self, slot: Slot, reasons: &[Arc<str>]) -> Bundle {
        let mut sequence = slot.sequence;
        let waiting = self.waiting.into_iter().map(|it| {
            sequence = sequence.wrapping_add(it.sequence);
            let (expiries, interruptions) = it.suspicion.split();
            Waiting {
                sequence,
                until: it.until.map_or(0, |until| slot.due.wrapping_add(until)),
                attempts: it.attempts,
                expiries,
                interruptions,
                failure: it.reason.and_then(|index| reasons.get(index).cloned()),
                redriven: it.redriven,
            }
        });
        Bundle {
            slot,
            key: self.key,
            waiting: waiting.collect(),
            parked: self.parked.map(Into::into),
        }
    }
}

impl Bundle {
    fn is_sound(&self) -> bool {
        self.waiting.is_sorted_by(|a, b| a.sequence < b.sequence)
            && self.parked.is_none_or(|parked| self.key.is_some() && parked.is_sound())
            && self.summary().is_sound()
            && self.summary().lowest >= Some(self.slot.sequence)
    }
}

impl Summary {
    fn is_sound(&self) -> bool {
        let possible = |sequence: u64| (1..=self.highest).contains(&sequence);
        self.lowest.is_some_and(possible)
            && self.lowest_unsettled.is_none_or(possible)
            && self.highest < Position::LAST_SEQUENCE
            && self.behind.max(self.redriven.saturating_add(self.blocking)) <= self.waiting
    }
}

impl Paging {
    /// Whether it fits a ledger with this cursor.
    pub(in crate::ledger) fn is_sound(&self, cursor: u64) -> bool {
        let fits = |paged: &Paged| paged.summary.is_sound() && paged.summary.highest < cursor;
        self.generation < i64::MAX.cast_unsigned() && self.paged.as_ref().is_none_or(fits)
    }
}

impl From<&Paging> for PagingV2 {
    fn from(paging: &Paging) -> Self {
        let Paging { generation, unused, sweeping, upkeep, carried, .. } = *paging;
        let paged = paging.paged.as_ref().map(|paged| PagedV2 {
            root: paged.root.into(),
            pages: paged.pages,
            from: (paged.from != Slot::FIRST).then(|| paged.from.into()),
            due: paged.due,
            summary: paged.summary.into(),
            lowest_in: paged.lowest_in.into(),
            backlogged: paged.backlogged,
        });
        Self { paged, generation, unused, sweeping, upkeep, carried }
    }
}

impl From<PagingV2> for Paging {
    fn from(stored: PagingV2) -> Self {
        let PagingV2 { paged, generation, unused, sweeping, upkeep, carried } = stored;
        let paged = paged.map(|paged| Paged {
            root: paged.root.into(),
            pages: paged.pages,
            from: paged.from.map_or(Slot::FIRST, Into::into),
            due: paged.due,
            summary: paged.summary.into(),
            lowest_in: paged.lowest_in.into(),
            backlogged: paged.backlogged,
        });
        Self { paged, generation, unused, sweeping, upkeep, carried }
    }
}

impl From<&PageEntry> for PageEntryV1 {
    fn from(entry: &PageEntry) -> Self {
        let PageEntry { key, level, first, last, size, summary } = entry.clone();
        let (key, first, last, summary) = (key.into(), first.into(), last.into(), summary.into());
        Self { key, level, first, last, size, summary }
    }
}

impl From<PageEntryV1> for PageEntry {
    fn from(stored: PageEntryV1) -> Self {
        let PageEntryV1 { key, level, first, last, size, summary } = stored;
        let (key, first, last, summary) = (key.into(), first.into(), last.into(), summary.into());
        Self { key, level, first, last, size, summary }
    }
}

impl From<Summary> for SummaryV1 {
    fn from(summary: Summary) -> Self {
        let Summary {
            waiting,
            behind,
            parked,
            redriven,
            blocking,
            keys,
            highest,
            lowest_unsettled,
            ..
        } = summary;
        let lowest = summary.lowest.unwrap_or(0);
        Self {
            waiting,
            behind,
            parked,
            redriven,
            blocking,
            keys,
            lowest,
            highest,
            lowest_unsettled,
        }
    }
}

impl From<SummaryV1> for Summary {
    fn from(stored: SummaryV1) -> Self {
        let SummaryV1 {
            waiting,
            behind,
            parked,
            redriven,
            blocking,
            keys,
            highest,
            lowest_unsettled,
            ..
        } = stored;
        let lowest = Some(stored.lowest);
        Self {
            waiting,
            behind,
            parked,
            redriven,
            blocking,
            keys,
            lowest,
            highest,
            lowest_unsettled,
        }
    }
}

impl From<PageKey> for KeyV1 {
    fn from(key: PageKey) -> Self {
        Self(key.generation, key.id)
    }
}

impl From<KeyV1> for PageKey {
    fn from(KeyV1(generation, id): KeyV1) -> Self {
        Self { generation, id }
    }
}

impl From<Slot> for SlotV1 {
    fn from(slot: Slot) -> Self {
        Self(slot.due, slot.sequence)
    }
}

impl From<SlotV1> for Slot {
    fn from(SlotV1(due, sequence): SlotV1) -> Self {
        Self { due, sequence }
    }
}
