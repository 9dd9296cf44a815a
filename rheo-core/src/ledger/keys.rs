//! Which keys a holder may take more of.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{KeyHash, Ledger, Now, PagedKeys, Stage, Turn};
use crate::{
    Order, Record,
    model::{ids::HolderId, key_hash, time::Micros},
};

/// The key of every event under [`Order::Strict`].
const WHOLE_PARTITION: KeyHash = KeyHash(0);

/// How long a holder that asked for work counts when keys are shared out. It asks again at half
/// of this.
const HUNGER: Micros = 3_000_000;

/// The state of each key during one claim. Events must be offered in ascending order.
#[derive(Debug)]
pub(super) struct Keys<'a> {
    states: HashMap<KeyHash, KeyState>,
    paged: PagedKeys<'a>,
    depth: usize,
    per_key: bool,
}

#[derive(Debug, Default)]
struct KeyState {
    /// An earlier event is out of this holder's reach.
    blocked: bool,
    /// The key's first event in the pages, once that has been looked up.
    paged: Option<Option<u64>>,
    /// How many the holder has, and the last of them.
    held: usize,
    last: u64,
    /// One of those has failed before.
    retrying: bool,
}

impl<'a> Keys<'a> {
    /// Takes note of the leases. The holder may then have up to `depth` events of a key.
    pub(super) fn new(
        ledger: &Ledger,
        turn: &Turn<'_>,
        depth: usize,
        paged: PagedKeys<'a>,
    ) -> Self {
        let per_key = ledger.order == Order::PerKey;
        let mut states: HashMap<_, KeyState> = HashMap::with_capacity(ledger.keys.len());
        for (standing, sequences) in ledger.open.iter().filter(|_| ledger.order != Order::Any) {
            let Stage::Leased { holder, solo, .. } = standing.stage else { break };
            for sequence in sequences.iter() {
                let Some(key) = ledger.key_at(sequence) else { continue };
                let state = states.entry(key).or_default();
                state.blocked |= holder != turn.holder || solo;
                state.retrying |= per_key && standing.attempts > 0;
                state.held += 1;
                state.last = state.last.max(sequence);
            }
        }
        for (_, sequences) in ledger.dying().filter(|_| turn.settings.block_on_dead) {
            for key in sequences.iter().filter_map(|sequence| ledger.key_at(sequence)) {
                states.entry(key).or_default().blocked = true;
            }
        }
        Self { states, paged, depth, per_key }
    }

    /// Counts the event as held if its key allows. If not, no later one of that key will be.
    pub(super) fn admit(
        &mut self,
        key: Option<KeyHash>,
        sequence: u64,
        failed_before: bool,
    ) -> bool {
        let Some(key) = key else { return true };
        let state = self.states.entry(key).or_default();
        // An event below one that is held has been redriven, and waits until the key is at rest.
        state.blocked |= state.held >= self.depth || state.last > sequence;
        // What has failed may fail again, and all that was fetched behind it would be wasted.
        state.blocked |= state.retrying && !failed_before;
        if !state.blocked {
            let paged = state.paged.get_or_insert_with(|| self.paged.first_sequence(key));
            state.blocked = paged.is_some_and(|first| first <= sequence);
        }
        if !state.blocked {
            (state.held, state.last) = (state.held + 1, sequence);
            state.retrying |= self.per_key && failed_before;
        }
        !state.blocked
    }

    pub(super) fn block(&mut self, key: Option<KeyHash>) {
        if let Some(key) = key {
            self.states.entry(key).or_default().blocked = true;
        }
    }

    /// Whether the key could take an event that has never been out.
    pub(super) fn is_open(&self, key: KeyHash) -> bool {
        self.states.get(&key).is_none_or(|it| !it.blocked && !it.retrying && it.held < self.depth)
            && self.paged.first(key).is_none()
    }

    /// Whether the whole partition is one key, and closed.
    pub(super) fn is_shut(&self, order: Order) -> bool {
        order == Order::Strict && !self.is_open(WHOLE_PARTITION)
    }
}

impl KeyHash {
    /// What orders `record` under `order`.
    pub(crate) fn of(record: &Record, order: Order) -> Option<Self> {
        match order {
            Order::Any => None,
            Order::PerKey => record.key().map(|key| Self(key_hash(key))),
            Order::Strict => Some(WHOLE_PARTITION),
        }
    }
}

impl Ledger {
    /// What orders an open event that is not in a page.
    pub(super) fn key_at(&self, sequence: u64) -> Option<KeyHash> {
        if self.order == Order::Strict {
            return Some(WHOLE_PARTITION);
        }
        let index = self.keys.binary_search_by_key(&sequence, |&(at, _)| at).ok()?;
        Some(self.keys[index].1)
    }

    /// What would order `record`.
    pub(crate) fn key_of(&self, record: &Record) -> Option<KeyHash> {
        KeyHash::of(record, self.order)
    }

    /// How many other holders have asked for work lately.
    pub(crate) fn rivals(&self, turn: &Turn<'_>) -> u32 {
        self.hungry_holders(turn.now).filter(|&id| id != turn.holder).count() as u32
    }

    /// The holders that have asked for work lately.
    pub(crate) fn hungry_holders(&self, now: Now) -> impl Iterator<Item = HolderId> {
        let since = now.earliest.saturating_sub(HUNGER);
        self.holders.iter().filter(move |(_, it)| it.hungry && it.seen >= since).map(|(&id, _)| id)
    }

    /// Whether a holder that found nothing should write all the same, to be counted in the sharing.
    pub(crate) fn should_ask_for_keys(&self, turn: &Turn<'_>) -> bool {
        let asked_since = turn.now.earliest.saturating_sub(HUNGER / 2);
        let own = self.holders.get(&turn.holder);
        if self.parked.len() < 2 || own.is_some_and(|own| own.hungry && own.seen >= asked_since) {
            return false;
        }
        let mut held: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (standing, sequences) in &self.open {
            let Some(holder) = standing.holder().filter(|&id| id != turn.holder) else { continue };
            let keys = sequences.iter().filter_map(|sequence| self.key_at(sequence));
            held.entry(holder)
                .or_default()
                .extend(keys.filter(|key| self.parked.contains_key(key)));
        }
        held.values().any(|keys| keys.len() > 1)
    }
}
