//! The ledger: all that one group knows about one partition.
//!
//! Everything below the cursor is settled unless it is open or parked. What is leased, dying or due
//! soon is in one small value, which every swap rewrites. What waits longer is in pages (`paging`).
//!
//! This module is a pure state machine. It is given the time and its random numbers, and does no
//! I/O. A change takes effect when its caller wins the compare-and-swap that stores the result.

mod align;
mod blocking;
#[cfg(test)]
mod bounds;
mod caps;
mod claim;
mod clock;
mod erasure;
mod format;
mod intervene;
mod keys;
#[cfg(test)]
mod model;
mod paging;
mod parked;
mod read_buffer;
mod receipts;
mod sequences;
mod settle;
mod summary;
mod suspects;
mod transfer;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) use caps::caps;
#[cfg(all(test, not(feature = "test-hooks")))]
pub(crate) use caps::scaled::scale_ledgers;
#[cfg(feature = "test-hooks")]
pub use caps::scaled::{scale_ledgers, unscale_searches};
pub(crate) use claim::{Demand, Grant, Wanted};
use fastrand::Rng;
pub(crate) use intervene::{InLine, Refusal};
use paging::Paging;
#[cfg(feature = "test-hooks")]
pub use paging::test_hooks::{listed_pages, root_page};
pub(crate) use paging::{
    Bundle, ImportedPages, Loaded, Merge, NewPages, PageCache, PageEntry, PagedKeys, Rewrites,
    Slot, Spill, Summary, Sweep, Upkeep, UpkeepDone, decode_page, encode_bundles,
};
pub(crate) use parked::{Found, KeySearch, Parked};
pub(crate) use read_buffer::ReadBuffer;
pub use receipts::Settled;
pub(crate) use receipts::{Action, HANDOVER, RECEIPT_HOLDER, ReceiptLeases, Settlement};
pub(crate) use sequences::Sequences;
use serde::{Deserialize, Serialize};
pub(crate) use settle::{Intents, Outcome};
pub(crate) use suspects::{Allowance, Interruption, ON_PROBATION};

use crate::{
    Order, Record,
    catalog::Settings,
    model::{ids::HolderId, key_hash, time::Micros},
    store::{DeathId, Tag},
};

/// Different last failures that the ledger itself remembers: 32 KB at most. A dead letter's reason
/// is not among them, and is always kept.
const MAX_FAILURES: usize = 64;

/// How long a holder with no lease is remembered, so that it can recognise a swap that it resends.
/// Twice the default patience with an unreachable database.
const HOLDER_MEMORY: Micros = 60_000_000;

/// One group's progress in one partition.
///
/// A claimer or an editor copies the stored ledger, changes the copy, [signs](Self::sign) it and
/// swaps it in. Its counts cover its pages too. To look at single events, which may be in pages, go
/// through a `LedgerReader`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ledger {
    /// The group's epoch when this was written.
    epoch: u64,
    /// How many times it has been written. If it falls, the database has gone backwards.
    version: u64,
    /// The order that the open events went out under. A new one waits until they have drained.
    order: Order,
    /// The first sequence never handed out.
    cursor: u64,
    /// The event before the cursor, unless the cursor got here without reading it.
    anchor: Option<Anchor>,
    /// Events that a forced trim took before they were settled.
    missed: u64,
    holders: BTreeMap<HolderId, Holder>,
    /// The latest version that was written by a holder who has been forgotten since.
    forgotten: u64,
    open: BTreeMap<Standing, Sequences>,
    /// Under per-key order, the key of each open event that has one, by ascending sequence.
    keys: Vec<(u64, KeyHash)>,
    parked: BTreeMap<KeyHash, Parked>,
    /// Open events that came back from the dead letters. Their copy stays until they settle.
    redriven: BTreeMap<u64, DeathId>,
    /// Dead letters that are settled or discarded, and only wait to be removed from the store.
    spent: BTreeSet<(u64, DeathId)>,
    /// How many dead letters have been redriven or discarded. While it stays the same, a listing
    /// that was made after reading it still holds.
    revisions: u64,
    /// How many erasures have reached it. Records that were read before the last are not handed out.
    erasures: u64,
    /// Leased events that have been erased since they went out. Their reasons are not kept.
    erased: Sequences,
    /// It is as an import left it: the group has done nothing here since.
    imported: bool,
    paging: Paging,
}

/// The state and the history that a set of open events shares.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Standing {
    pub(crate) stage: Stage,
    /// Attempts that have failed.
    pub(crate) attempts: u32,
    /// How far the leases that ran out under it have made it a suspect. See `suspects`.
    pub(crate) expiries: u8,
    /// The weight of the shutdowns that it was in flight at.
    pub(crate) interruptions: u8,
    /// The last failure. For a dying event, the reason.
    pub(crate) failure: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// `solo` marks a suspect that went out alone.
    Leased { holder: HolderId, token: Token, since: Micros, solo: bool },
    /// `until` is [`AT_ONCE`] for an event that was handed back, not put off, and [`NEVER`] for a
    /// dead letter that blocks its key.
    Waiting { until: Micros },
    /// On its way to the dead letters, where `by` is copying it.
    Dying { death: DeathId, by: HolderId, at: Micros },
}

pub(crate) const AT_ONCE: Micros = 0;

/// No delay comes to this, since none is longer than a century.
const NEVER: Micros = Micros::MAX;

/// The number of one of a holder's swaps. With the holder's id, it fences what that swap leased.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Token(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct KeyHash(#[serde(with = "postcard::fixint::le")] pub(crate) u64);

/// A consumer that has written this ledger lately.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Holder {
    pub(crate) name: String,
    /// Its last swap.
    pub(crate) token: Token,
    /// The version of the ledger that this swap replaced.
    pub(crate) over: u64,
    pub(crate) seen: Micros,
    /// When all its leases end. Any swap of its own renews them.
    pub(crate) deadline: Micros,
    /// Whether it would take more work.
    pub(crate) hungry: bool,
}

/// Enough of an event to tell whether the log still has that very one at its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Anchor {
    pub(crate) sequence: u64,
    id: KeyHash,
}

/// The database's clock, known to within a round trip. Whatever must not happen early is checked
/// against `earliest`, and counted from `latest`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) earliest: Micros,
    pub(crate) latest: Micros,
}

/// Who is preparing a swap, when, and under which settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn<'a> {
    pub(crate) holder: HolderId,
    pub(crate) token: Token,
    pub(crate) now: Now,
    /// The version of the ledger that was known before the clock was read. A later one may hold
    /// deadlines from a clock that has been set back since, which would all look overdue.
    pub(crate) timed_after: u64,
    pub(crate) settings: &'a Settings,
    /// How many partitions the holder takes events from.
    pub(crate) partitions: u32,
    pub(crate) draws: Draws,
}

/// The random numbers of one swap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Draws {
    /// From 0 to 1. One draw serves the whole swap, so that events that fail together stay one set.
    jitter: f64,
    death: DeathId,
    tag: Tag,
    page_seed: u64,
}

impl Draws {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let (death, tag) = (DeathId(rng.i64(0..)), Tag(rng.i64(0..)));
        Self { jitter: rng.f64(), death, tag, page_seed: rng.u64(..) }
    }
}

impl<'a> Turn<'a> {
    pub(crate) fn new(
        holder: HolderId,
        token: Token,
        now: Now,
        settings: &'a Settings,
        draws: Draws,
    ) -> Self {
        Self { holder, token, now, timed_after: u64::MAX, settings, partitions: 1, draws }
    }
}

impl Anchor {
    pub(crate) fn new(sequence: u64, id: &str) -> Self {
        Self { sequence, id: KeyHash(key_hash(id)) }
    }

    pub(crate) fn of(record: &Record) -> Self {
        Self::new(record.sequence(), record.id())
    }
}

impl From<(u64, KeyHash)> for Anchor {
    fn from((sequence, id): (u64, KeyHash)) -> Self {
        Self { sequence, id }
    }
}

impl From<Anchor> for (u64, KeyHash) {
    fn from(anchor: Anchor) -> Self {
        (anchor.sequence, anchor.id)
    }
}

impl Standing {
    fn fresh(stage: Stage) -> Self {
        Self { stage, attempts: 0, expiries: 0, interruptions: 0, failure: None }
    }

    fn moved_to(&self, stage: Stage) -> Self {
        Self { stage, ..self.clone() }
    }

    pub(crate) fn holder(&self) -> Option<HolderId> {
        match self.stage {
            Stage::Leased { holder, .. } => Some(holder),
            _ => None,
        }
    }
}

impl Ledger {
    /// Records the swap that `turn` prepares, which renews all its holder's leases.
    pub(crate) fn sign(&mut self, turn: &Turn<'_>, name: &str, hungry: bool) {
        let seen = turn.now.latest;
        let deadline = seen.saturating_add(turn.settings.lease);
        // A lease that was promised under a longer setting is never cut short.
        let deadline =
            self.holders.get(&turn.holder).map_or(deadline, |old| old.deadline.max(deadline));
        let (name, token, over) = (name.to_owned(), turn.token, self.version);
        let holder = Holder { name, token, over, seen, deadline, hungry };
        self.holders.insert(turn.holder, holder);

        let leasing: Vec<_> = self.leasing().collect();
        let forget_before = turn.now.earliest.saturating_sub(HOLDER_MEMORY);
        self.holders.retain(|id, holder| {
            let kept = holder.seen >= forget_before && !id.is_deadline() || leasing.contains(id);
            if !kept && !id.is_deadline() {
                self.forgotten = self.forgotten.max(holder.over + 1);
            }
            kept
        });
        self.limit_failures();
        self.forget_erased();
    }

    fn limit_failures(&mut self) {
        if self.open.keys().filter(|standing| standing.failure.is_some()).count() <= MAX_FAILURES {
            return;
        }
        let mut kept = BTreeSet::new();
        for (mut standing, sequences) in std::mem::take(&mut self.open) {
            if !matches!(standing.stage, Stage::Dying { .. }) {
                standing.failure.take_if(|failure| {
                    if kept.len() < MAX_FAILURES {
                        kept.insert(failure.clone());
                    }
                    !kept.contains(failure)
                });
            }
            self.put(standing, &sequences);
        }
    }

    /// Whether the swap that `holder` signed with `token` was stored. `None` if the holder is not
    /// known here: it has never written, or has not for [`HOLDER_MEMORY`].
    pub(crate) fn bears(&self, holder: HolderId, token: Token) -> Option<bool> {
        self.holders.get(&holder).map(|known| known.token == token)
    }

    /// Whether whoever wrote `version` is sure to be among the holders. The time since then cannot
    /// tell, because a rival may have seen the database's clock jump ahead.
    pub(crate) fn remembers_writer_of(&self, version: u64) -> bool {
        self.forgotten < version
    }

    fn put(&mut self, standing: Standing, sequences: &Sequences) {
        if !sequences.is_empty() {
            self.open.entry(standing).or_default().add(sequences);
        }
    }

    /// Removes and returns the part of each chosen entry that is `among` these, or all of it.
    fn take(
        &mut self,
        chosen: impl Fn(&Standing) -> bool,
        among: Option<&Sequences>,
    ) -> Vec<(Standing, Sequences)> {
        let mut taken = Vec::new();
        self.open.retain(|standing, sequences| {
            if chosen(standing) {
                let part = match among {
                    Some(among) => sequences.take(among),
                    None => std::mem::take(sequences),
                };
                taken.extend((!part.is_empty()).then(|| (standing.clone(), part)));
            }
            !sequences.is_empty()
        });
        taken
    }

    /// Every open event that is not in a page.
    fn all_open(&self) -> Sequences {
        self.open.values().flat_map(Sequences::ranges).collect()
    }

    /// Drops what was kept about events that are no longer open.
    fn forget_settled(&mut self) {
        if self.keys.is_empty() && self.redriven.is_empty() {
            return;
        }
        let open = self.all_open();
        self.keys.retain(|&(sequence, _)| open.contains(sequence));
        self.spent.extend(self.redriven.extract_if(.., |&sequence, _| !open.contains(sequence)));
    }
}
