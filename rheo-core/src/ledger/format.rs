//! A ledger's stored form. The wire types are frozen: postcard stores fields and variants by their
//! place. Every released version is read, and only the newest is written.

use std::{collections::BTreeMap, mem, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Draws, Holder, KeyHash, Ledger, Parked, Sequences, Stage, Standing, Token,
    paging::{MOST_OPEN, PagingV2},
    suspects::ALONE,
};
use crate::{
    Position, Result,
    catalog::OrderV1,
    model::{envelope, ids::HolderId, time::Micros},
    store::{Blob, DeathId, GroupId, LedgerRow},
};

const VERSION: u8 = 2;

/// What both versions have. `P` is the form of a parked range.
#[derive(Serialize, Deserialize)]
struct Body<'a, P> {
    epoch: u64,
    version: u64,
    order: OrderV1,
    cursor: u64,
    anchor: Option<(u64, KeyHash)>,
    missed: u64,
    holders: Vec<(HolderId, HolderV1<'a>)>,
    /// In version 2, each sequence is the distance from the one before.
    keys: Vec<(u64, KeyHash)>,
    parked: Vec<(KeyHash, P)>,
    redriven: Vec<(u64, DeathId)>,
    spent: Vec<(u64, DeathId)>,
    revisions: u64,
    #[serde(borrow)]
    reasons: Vec<&'a str>,
    entries: Vec<EntryV1>,
}

type LedgerV1<'a> = Body<'a, ParkedV1>;
type LedgerV2<'a> = (Body<'a, ParkedV2>, PagingV2, MarksV2);

#[derive(Serialize, Deserialize)]
struct MarksV2 {
    erasures: u64,
    erased: Sequences,
    imported: bool,
    forgotten: u64,
}

#[derive(Serialize, Deserialize)]
struct HolderV1<'a> {
    name: &'a str,
    token: u64,
    over: u64,
    seen: Micros,
    deadline: Micros,
    hungry: bool,
}

#[derive(Serialize, Deserialize)]
struct EntryV1 {
    stage: StageV1,
    attempts: u32,
    suspicion: SuspicionV1,
    reason: Option<usize>,
    sequences: Sequences,
}

/// The level of suspicion in the low four bits, and the weight of interruptions in the high four.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SuspicionV1(u8);

#[derive(Serialize, Deserialize)]
enum StageV1 {
    Leased { holder: HolderId, token: u64, since: Micros, solo: bool },
    Waiting { until: Micros },
    Dying { death: DeathId, by: HolderId, at: Micros },
}

#[derive(Serialize, Deserialize)]
struct ParkedV1 {
    first: u64,
    last: u64,
    count: u64,
    trimmed: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ParkedV2 {
    first: u64,
    span: u64,
    count: u64,
    trimmed: bool,
    check: Option<[u8; 4]>,
}

/// The different reasons in a value, so that each is written once.
#[derive(Default)]
pub(super) struct Reasons<'a> {
    list: Vec<&'a str>,
    indexes: BTreeMap<&'a str, usize>,
}

impl SuspicionV1 {
    pub(super) fn new(expiries: u8, interruptions: u8) -> Self {
        Self(expiries | interruptions << 4)
    }

    pub(super) fn split(self) -> (u8, u8) {
        (self.0 & 0xf, self.0 >> 4)
    }
}

impl<'a> Reasons<'a> {
    pub(super) fn index(&mut self, reason: Option<&'a str>) -> Option<usize> {
        Some(*self.indexes.entry(reason?).or_insert_with_key(|reason| {
            self.list.push(reason);
            self.list.len() - 1
        }))
    }

    pub(super) fn into_list(self) -> Vec<&'a str> {
        self.list
    }
}

impl Ledger {
    /// Counts one more write, and gives what to store, under a new tag.
    pub(crate) fn next_row(&mut self, group: GroupId, partition: u32, draws: Draws) -> LedgerRow {
        self.version = self.version.saturating_add(1);
        LedgerRow {
            group,
            partition,
            blob: Blob { tag: draws.tag, bytes: self.encode() },
            epoch: self.epoch,
            cursor: self.cursor,
            frontier: self.frontier(),
            unsettled: self.unsettled(),
            in_flight: self.in_flight(),
        }
    }

    pub(crate) fn encode(&self) -> Bytes {
        let Self { erasures, imported, forgotten, .. } = *self;
        let marks = MarksV2 { erasures, erased: self.erased.clone(), imported, forgotten };
        let stored: LedgerV2<'_> = (self.body(), (&self.paging).into(), marks);
        envelope::seal(VERSION, &stored)
    }

    fn body(&self) -> Body<'_, ParkedV2> {
        let (mut reasons, mut before) = (Reasons::default(), 0);
        let entries = self.open.iter().map(|(standing, sequences)| EntryV1 {
            stage: standing.stage.into(),
            attempts: standing.attempts,
            suspicion: SuspicionV1::new(standing.expiries, standing.interruptions),
            reason: reasons.index(standing.failure.as_deref()),
            sequences: sequences.clone(),
        });
        let entries = entries.collect();
        let holders = self.holders.iter().map(|(&id, holder)| {
            let Holder { ref name, token: Token(token), over, seen, deadline, hungry } = *holder;
            (id, HolderV1 { name, token, over, seen, deadline, hungry })
        });
        let keys = self.keys.iter().map(|&(at, key)| (at - mem::replace(&mut before, at), key));
        Body {
            epoch: self.epoch,
            version: self.version,
            order: self.order.into(),
            cursor: self.cursor,
            anchor: self.anchor.map(Into::into),
            missed: self.missed,
            holders: holders.collect(),
            keys: keys.collect(),
            parked: self.parked.iter().map(|(&key, &parked)| (key, parked.into())).collect(),
            redriven: self.redriven.iter().map(|(&sequence, &death)| (sequence, death)).collect(),
            spent: self.spent.iter().copied().collect(),
            revisions: self.revisions,
            reasons: reasons.into_list(),
            entries,
        }
    }

    /// The caller says whose ledger it was, with [`Error::about`](crate::Error::about).
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let ledger = match envelope::open(bytes, VERSION)? {
            (1, bytes) => {
                let mut body: LedgerV1<'_> = envelope::parse(bytes)?;
                // A suspect that is out alone has reached the last stage of suspicion.
                for entry in &mut body.entries {
                    if matches!(entry.stage, StageV1::Leased { solo: true, .. }) {
                        entry.suspicion = SuspicionV1::new(ALONE, 0);
                    }
                }
                Self::from_body(body)
            }
            (_, bytes) => {
                let (mut body, paging, marks): LedgerV2<'_> = envelope::parse(bytes)?;
                let mut before = 0u64;
                for (sequence, _) in &mut body.keys {
                    before = before.saturating_add(*sequence);
                    *sequence = before;
                }
                let (MarksV2 { erasures, erased, imported, forgotten }, paging) =
                    (marks, paging.into());
                Self { erasures, erased, imported, forgotten, paging, ..Self::from_body(body) }
            }
        };
        // A lease that was signed over a version yet to come could never be judged overdue.
        let in_time = ledger.version <= i64::MAX.cast_unsigned()
            && ledger.holders.values().all(|holder| holder.over < ledger.version);
        match in_time && ledger.is_sound() {
            true => Ok(ledger),
            false => Err(envelope::damaged("it contradicts itself")),
        }
    }

    fn from_body(body: Body<'_, impl Into<Parked>>) -> Self {
        let holders = body.holders.into_iter().map(|(id, holder)| {
            let HolderV1 { name, token, over, seen, deadline, hungry } = holder;
            (
                id,
                Holder { name: name.to_owned(), token: Token(token), over, seen, deadline, hungry },
            )
        });
        let mut ledger = Self {
            epoch: body.epoch,
            version: body.version,
            order: body.order.into(),
            cursor: body.cursor,
            anchor: body.anchor.map(Into::into),
            missed: body.missed,
            holders: holders.collect(),
            keys: body.keys,
            parked: body.parked.into_iter().map(|(key, parked)| (key, parked.into())).collect(),
            redriven: body.redriven.into_iter().collect(),
            spent: body.spent.into_iter().collect(),
            revisions: body.revisions,
            ..Self::default()
        };
        let reasons: Vec<Arc<str>> = body.reasons.into_iter().map(Arc::from).collect();
        for EntryV1 { stage, attempts, suspicion, reason, sequences } in body.entries {
            let (expiries, interruptions) = suspicion.split();
            let failure = reason.and_then(|index| reasons.get(index).cloned());
            ledger.put(
                Standing { stage: stage.into(), attempts, expiries, interruptions, failure },
                &sequences,
            );
        }
        ledger
    }

    /// Fails if what its pages have said would make it unreadable. Only damage can do that.
    pub(crate) fn check_pages(&self) -> Result<()> {
        match self.paging.is_sound(self.cursor) {
            true => Ok(()),
            false => Err(envelope::damaged("its pages contradict it")),
        }
    }

    /// Whether the rules that the rest of this module relies on hold.
    fn is_sound(&self) -> bool {
        let open = self.all_open();
        let handed_out = 1..self.cursor;
        (1..=Position::LAST_SEQUENCE).contains(&self.cursor)
            && [open.first(), open.last()].iter().flatten().all(|end| handed_out.contains(end))
            && open.len() <= 2 * MOST_OPEN
            && open.len() == self.count(|_| true)
            && self.anchor.is_none_or(|anchor| anchor.sequence == self.cursor - 1)
            && self.keys.is_sorted_by(|a, b| a.0 < b.0)
            && self.redriven.keys().all(|&sequence| open.contains(sequence))
            && self.parked.values().all(|parked| parked.is_sound() && parked.last < self.cursor)
            && self.paging.is_sound(self.cursor)
    }
}

impl From<Stage> for StageV1 {
    fn from(stage: Stage) -> Self {
        match stage {
            Stage::Leased { holder, token: Token(token), since, solo } => {
                Self::Leased { holder, token, since, solo }
            }
            Stage::Waiting { until } => Self::Waiting { until },
            Stage::Dying { death, by, at } => Self::Dying { death, by, at },
        }
    }
}

impl From<StageV1> for Stage {
    fn from(stored: StageV1) -> Self {
        match stored {
            StageV1::Leased { holder, token, since, solo } => {
                Self::Leased { holder, token: Token(token), since, solo }
            }
            StageV1::Waiting { until } => Self::Waiting { until },
            StageV1::Dying { death, by, at } => Self::Dying { death, by, at },
        }
    }
}

impl From<ParkedV1> for Parked {
    fn from(ParkedV1 { first, last, count, trimmed }: ParkedV1) -> Self {
        Self { first, last, count, trimmed, check: None }
    }
}

impl From<ParkedV2> for Parked {
    fn from(ParkedV2 { first, span, count, trimmed, check }: ParkedV2) -> Self {
        let (last, check) = (first.saturating_add(span), check.map(u32::from_le_bytes));
        Self { first, last, count, trimmed, check }
    }
}

impl From<Parked> for ParkedV2 {
    fn from(Parked { first, last, count, trimmed, check }: Parked) -> Self {
        Self { first, span: last - first, count, trimmed, check: check.map(u32::to_le_bytes) }
    }
}
