//! The ledger: all that one group knows about one partition, in one small value.
//!
//! Everything below the cursor is settled unless it is open or parked. This module is a pure state
//! machine. It is told the time and does no I/O; a change takes effect when its caller wins the
//! compare-and-swap that stores the result.

mod align;
#[cfg(test)]
mod bounds;
mod claim;
mod format;
mod intervene;
mod keys;
#[cfg(test)]
mod model;
mod read_buffer;
mod sequences;
mod settle;
mod summary;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) use claim::{Demand, Grant, ON_PROBATION};
use fastrand::Rng;
pub(crate) use read_buffer::ReadBuffer;
pub(crate) use sequences::Sequences;
use serde::{Deserialize, Serialize};
pub(crate) use settle::{Intents, Outcome};

use crate::{
    Order, Record,
    catalog::Settings,
    model::{ids::HolderId, key_hash, time::Micros},
    store::{DeathId, Tag},
};

/// Open events in one ledger. It bounds the value that every swap rewrites: about 250 KB if no two
/// are neighbours, which 1% of retries reaches at 13 million events.
const MAX_OPEN: u64 = 128 * 1024;

/// Open events under per-key order, and parked keys. Each costs a further eight bytes of hash.
const MAX_KEYED: usize = 32 * 1024;

/// Expiries after which an event goes out alone. One could be anybody's crash or deploy.
const SUSPECT_AFTER: u8 = 2;

/// How long a holder with no lease is remembered, so that it can recognise a swap that it resends.
/// Twice the default patience with an unreachable database.
pub(crate) const HOLDER_MEMORY: Micros = 60_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// The group's epoch when this was written.
    pub(crate) epoch: u64,
    /// How many times it has been written. If it falls, the database has gone backwards.
    pub(crate) version: u64,
    /// The order that the open events went out under. A new one waits until they have drained.
    pub(crate) order: Order,
    /// The first sequence never handed out.
    pub(crate) cursor: u64,
    /// The event before the cursor, unless the cursor got here without reading it.
    pub(crate) anchor: Option<Anchor>,
    /// Events that a forced trim took before they were settled.
    pub(crate) missed: u64,
    pub(crate) holders: BTreeMap<HolderId, Holder>,
    /// Stored apart, so that equal reasons are written once.
    #[serde(skip)]
    pub(crate) open: BTreeMap<Standing, Sequences>,
    /// Under per-key order, the key of each open event that has one, by ascending sequence.
    pub(crate) keys: Vec<(u64, KeyHash)>,
    pub(crate) parked: BTreeMap<KeyHash, Parked>,
    /// Open events that came back from the dead letters. Their copy stays until they settle.
    pub(crate) redriven: BTreeMap<u64, DeathId>,
    /// Dead letters that are settled or discarded, and only wait to be removed from the store.
    pub(crate) spent: BTreeSet<(u64, DeathId)>,
    /// How many dead letters have been redriven or discarded. While it stays the same, a listing
    /// that was made after reading it still holds.
    pub(crate) revisions: u64,
}

/// The state and the history that a set of open events shares.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(crate) stage: Stage,
    /// Attempts that have failed.
    pub(crate) attempts: u32,
    /// Leases that ran out under it, counted up to [`SUSPECT_AFTER`].
    pub(crate) expiries: u8,
    /// The last failure. For a dying event, the reason.
    #[serde(skip)]
    pub(crate) failure: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// `solo` marks a suspect that went out alone.
    Leased { holder: HolderId, token: Token, since: Micros, solo: bool },
    /// `until` is [`AT_ONCE`] for an event that was handed back, not put off.
    Waiting { until: Micros },
    /// On its way to the dead letters, where `by` is copying it.
    Dying { death: DeathId, by: HolderId, at: Micros },
}

pub(crate) const AT_ONCE: Micros = 0;

/// The number of one of a holder's swaps. With the holder's id, it fences what that swap leased.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Token(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct KeyHash(#[serde(with = "postcard::fixint::le")] pub(crate) u64);

/// A consumer that has written this ledger lately.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// The events of one key that the cursor has passed and that must wait their turn. However many
/// they are, they cost one entry; a scan of `first..=last` finds them again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Parked {
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) count: u64,
    /// A forced trim has cut into the range, so `count` may be too high.
    pub(crate) trimmed: bool,
}

/// Enough of an event to tell whether the log still has that very one at its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    pub(crate) draws: Draws,
}

/// The random numbers of one swap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Draws {
    /// From 0 to 1. One draw serves the whole swap, so that events that fail together stay one set.
    jitter: f64,
    death: DeathId,
    tag: Tag,
}

impl Draws {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        Self { jitter: rng.f64(), death: DeathId(rng.i64(0..)), tag: Tag(rng.i64(0..)) }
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
        Self { holder, token, now, timed_after: u64::MAX, settings, draws }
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
        Self { stage, attempts: 0, expiries: 0, failure: None }
    }

    fn moved_to(&self, stage: Stage) -> Self {
        Self { stage, ..self.clone() }
    }

    pub(crate) fn is_suspect(&self) -> bool {
        self.expiries >= SUSPECT_AFTER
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
        self.holders.retain(|id, holder| holder.seen >= forget_before || leasing.contains(id));
    }

    /// Whether the swap that `holder` signed with `token` was stored. `None` if the holder is not
    /// known here: it has never written, or has not for [`HOLDER_MEMORY`].
    pub(crate) fn bears(&self, holder: HolderId, token: Token) -> Option<bool> {
        self.holders.get(&holder).map(|known| known.token == token)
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

    /// Every open event.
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
