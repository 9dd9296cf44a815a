//! Leased events that have not been yielded, and the gates that keep each key in order.

use std::collections::{HashMap, VecDeque, hash_map::Entry};

use tokio::time::Instant;

use crate::ledger::{Grant, KeyHash, Token};

#[derive(Debug)]
pub(super) struct Item {
    pub(super) grant: Grant,
    pub(super) partition: u32,
    pub(super) token: Token,
    /// When it became ready to be yielded.
    pub(super) ready_at: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    ready: VecDeque<Item>,
    gates: HashMap<(u32, KeyHash), Gate>,
    /// How many items wait behind gates.
    gated: usize,
    bytes: usize,
}

/// Exists while a key has an event that is ready or out.
#[derive(Debug)]
struct Gate {
    /// How many: one, or more in a batch.
    busy: usize,
    behind: VecDeque<Item>,
}

impl Item {
    pub(super) fn sequence(&self) -> u64 {
        self.grant.record.sequence()
    }

    fn bytes(&self) -> usize {
        self.grant.record.payload().len()
    }
}

impl Queue {
    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn len(&self) -> usize {
        self.ready.len() + self.gated
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// When the item that is next became ready.
    pub(super) fn waiting_since(&self) -> Option<Instant> {
        self.ready.front().map(|item| item.ready_at)
    }

    pub(super) fn push(&mut self, item: Item) {
        self.bytes += item.bytes();
        match item.grant.key.map(|key| self.gates.entry((item.partition, key))) {
            Some(Entry::Occupied(gate)) => {
                self.gated += 1;
                gate.into_mut().behind.push_back(item);
            }
            Some(Entry::Vacant(place)) => {
                place.insert(Gate { busy: 1, behind: VecDeque::new() });
                self.ready.push_back(item);
            }
            None => self.ready.push_back(item),
        }
    }

    pub(super) fn pop(&mut self) -> Option<Item> {
        self.ready.pop_front().inspect(|item| self.bytes -= item.bytes())
    }

    /// The next item of a key that is already out, for the same batch.
    pub(super) fn pop_behind(&mut self, partition: u32, key: KeyHash) -> Option<Item> {
        let gate = self.gates.get_mut(&(partition, key))?;
        let item = gate.behind.pop_front()?;
        gate.busy += 1;
        self.gated -= 1;
        self.bytes -= item.bytes();
        Some(item)
    }

    /// Notes that one of a key's events is no longer out, and lets the next go if it was the last.
    pub(super) fn pass(&mut self, partition: u32, key: KeyHash, now: Instant) {
        let Entry::Occupied(mut entry) = self.gates.entry((partition, key)) else { return };
        let gate = entry.get_mut();
        if gate.busy > 1 {
            gate.busy -= 1;
        } else if let Some(next) = gate.behind.pop_front() {
            self.gated -= 1;
            self.ready.push_back(Item { ready_at: now, ..next });
        } else {
            entry.remove();
        }
    }

    /// Whether several of a key's events are out.
    pub(super) fn is_batched(&self, partition: u32, key: KeyHash) -> bool {
        self.gates.get(&(partition, key)).is_some_and(|gate| gate.busy > 1)
    }

    /// Removes the items that wait behind a key's gate.
    pub(super) fn clear_behind(&mut self, partition: u32, key: KeyHash) -> VecDeque<Item> {
        let gate = self.gates.get_mut(&(partition, key));
        let behind = gate.map(|gate| std::mem::take(&mut gate.behind)).unwrap_or_default();
        self.gated -= behind.len();
        self.bytes -= behind.iter().map(Item::bytes).sum::<usize>();
        behind
    }

    /// Removes a partition's items, in no particular order.
    pub(super) fn clear(&mut self, partition: u32, now: Instant) -> Vec<Item> {
        let keys = self.gates.keys().filter(|gate| gate.0 == partition);
        let keys: Vec<_> = keys.map(|gate| gate.1).collect();
        let mut items: Vec<_> =
            keys.into_iter().flat_map(|key| self.clear_behind(partition, key)).collect();
        let (cleared, kept): (VecDeque<_>, _) =
            self.ready.drain(..).partition(|item| item.partition == partition);
        self.ready = kept;
        for item in cleared {
            self.bytes -= item.bytes();
            if let Some(key) = item.grant.key {
                self.pass(partition, key, now);
            }
            items.push(item);
        }
        items
    }
}
