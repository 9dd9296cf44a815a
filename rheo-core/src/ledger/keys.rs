//! Which keys a holder may take more of.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{KeyHash, Ledger, Stage, Turn};
use crate::{
    Order, Record,
    model::{key_hash, time::Micros},
};

/// The key of every event under [`Order::Strict`].
const WHOLE_PARTITION: KeyHash = KeyHash(0);

/// How long a holder that asked for work counts when keys are shared out. It asks again at half
/// of this.
const HUNGER: Micros = 3_000_000;

/// The state of each key during one claim. Events must be offered in ascending order.
#[derive(Debug)]
pub(super) struct Keys {
    states: HashMap<KeyHash, KeyState>,
    depth: usize,
}

#[derive(Debug, Default)]
struct KeyState {
    /// An earlier event is out of this holder's reach.
    blocked: bool,
    /// How many the holder has, and the last of them.
    held: usize,
    last: u64,
}

impl Keys {
    /// Takes note of the leases. The holder may then have up to `depth` events of a key.
    pub(super) fn new(ledger: &Ledger, turn: &Turn<'_>, depth: usize) -> Self {
        let mut states: HashMap<_, KeyState> = HashMap::with_capacity(ledger.keys.len());
        for (standing, sequences) in ledger.open.iter().filter(|_| ledger.order != Order::Any) {
            let Stage::Leased { holder, solo, .. } = standing.stage else { break };
            for sequence in sequences.iter() {
                let Some(key) = ledger.key_at(sequence) else { continue };
                let state = states.entry(key).or_default();
                state.blocked |= holder != turn.holder || solo;
                state.held += 1;
                state.last = state.last.max(sequence);
            }
        }
        Self { states, depth }
    }

    /// Counts the event as held if its key allows. If not, no later one of that key will be.
    pub(super) fn admit(&mut self, key: Option<KeyHash>, sequence: u64) -> bool {
        let Some(key) = key else { return true };
        let state = self.states.entry(key).or_default();
        // An event below one that is held has been redriven, and waits until the key is at rest.
        state.blocked |= state.held >= self.depth || state.last > sequence;
        if !state.blocked {
            (state.held, state.last) = (state.held + 1, sequence);
        }
        !state.blocked
    }

    pub(super) fn block(&mut self, key: Option<KeyHash>) {
        if let Some(key) = key {
            self.states.entry(key).or_default().blocked = true;
        }
    }

    pub(super) fn is_open(&self, key: KeyHash) -> bool {
        self.states.get(&key).is_none_or(|state| !state.blocked && state.held < self.depth)
    }

    /// Whether the whole partition is one key, and closed.
    pub(super) fn is_shut(&self, order: Order) -> bool {
        order == Order::Strict && !self.is_open(WHOLE_PARTITION)
    }
}

impl Ledger {
    /// What orders an open event.
    pub(crate) fn key_at(&self, sequence: u64) -> Option<KeyHash> {
        if self.order == Order::Strict {
            return Some(WHOLE_PARTITION);
        }
        let index = self.keys.binary_search_by_key(&sequence, |&(at, _)| at).ok()?;
        Some(self.keys[index].1)
    }

    /// What would order `record`.
    pub(crate) fn key_of(&self, record: &Record) -> Option<KeyHash> {
        match self.order {
            Order::Any => None,
            Order::PerKey => record.key().map(|key| KeyHash(key_hash(key))),
            Order::Strict => Some(WHOLE_PARTITION),
        }
    }

    /// The parked keys that the holder may go on with, each after its first sequence, in order.
    ///
    /// It gets no more than its share. Otherwise it would take each key again in the very swap that
    /// frees it, and no other consumer would ever find one free.
    pub(super) fn unparkable(&self, turn: &Turn<'_>, keys: &Keys) -> Vec<(u64, KeyHash)> {
        let open = self.parked.iter().filter(|(key, _)| keys.is_open(**key));
        let mut open: Vec<_> = open.map(|(&key, parked)| (parked.first, key)).collect();
        open.sort_unstable();
        open.truncate(self.parked.len().div_ceil(self.rivals(turn) as usize + 1));
        open
    }

    /// How many other holders have asked for work lately.
    pub(crate) fn rivals(&self, turn: &Turn<'_>) -> u32 {
        let hungry_since = turn.now.earliest.saturating_sub(HUNGER);
        let rivals = self.holders.iter().filter(|&(&id, holder)| {
            id != turn.holder && holder.hungry && holder.seen >= hungry_since
        });
        rivals.count() as u32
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
