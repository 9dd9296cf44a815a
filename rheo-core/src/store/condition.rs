//! What a conditional append expects, and the rule that judges it.

use std::ops::Range;

use super::Entry;
use crate::{Error, ErrorKind, Position, Result};

/// What one conditional call of a [`Batch`](super::Batch) expects of the key that all its events have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Condition {
    /// The key.
    pub key: String,
    /// The key's partition.
    pub partition: u32,
    /// The sequence of the key's last retained event, or `None` if it must have none.
    pub last: Option<u64>,
    /// The indexes of the call's entries in the batch. No other entry has their key or any of their ids.
    pub entries: Range<usize>,
}

/// What the log holds above the floor that bears on one [`Condition`]. The store finds it out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyState {
    /// The sequence of the key's last event.
    pub last: Option<u64>,
    /// The index in the batch of one of the call's entries whose id the partition has under another
    /// key, or under none.
    pub taken: Option<usize>,
}

impl Condition {
    /// The condition on `key` for `entries`, unless there are none.
    pub(crate) fn on(entries: &[Entry], key: &str, last: Option<Position>) -> Result<Option<Self>> {
        let Some(&Entry { partition, .. }) = entries.first() else { return Ok(None) };
        if let Some(index) = entries.iter().position(|entry| entry.event.key() != Some(key)) {
            let message = format!(
                "the condition is on key {key:?}, which event {index} lacks; give every event of \
                 the append that key"
            );
            return Err(Error::invalid(message));
        }
        // Sequence 0 is one that no key has, as is any position in another partition.
        let possible = |last: &Position| {
            last.partition() == partition && last.sequence() <= Position::LAST_SEQUENCE
        };
        let last = last.map(|last| if possible(&last) { last.sequence() } else { 0 });
        Ok(Some(Self { key: key.to_owned(), partition, last, entries: 0..entries.len() }))
    }

    /// Why its call is refused, if it is. `stored` is as for [`Batch::plan`](super::Batch::plan).
    ///
    /// The condition counts only if some event is new, and it also holds if the key's last event is
    /// one of the call's own. Both make it safe to send a call again, and both are sound only because
    /// an id that another key has is refused first.
    pub(super) fn refusal(
        &self,
        entries: &[Entry],
        stored: impl FnMut(usize) -> Option<u64>,
        state: KeyState,
    ) -> Option<Error> {
        if let Some(entry) = state.taken {
            return Some(self.id_taken(entries[entry].event.id()));
        }
        let copies = Vec::from_iter(self.entries.clone().filter_map(stored));
        let is_resent = copies.len() == self.entries.len()
            || state.last.is_some_and(|last| copies.contains(&last));
        (!is_resent && state.last != self.last).then(|| self.failed(state.last))
    }

    /// The error for an event whose `id` the partition has under another key, or under none. It is
    /// no conflict, since to read the key and try again would not help.
    pub fn id_taken(&self, id: &str) -> Error {
        Error::invalid(format!(
            "the id {id:?} belongs to an event of another key than {:?}; give each event an id of \
             its own",
            self.key
        ))
    }

    /// The error for a key that has an event in the outbox, which has no position yet.
    pub fn staged(&self) -> Error {
        let message = format!(
            "key {:?} has a later event, which is still in the outbox; read the key again in a new \
             transaction before you append",
            self.key
        );
        Error::new(ErrorKind::Conflict, message)
    }

    /// The error for a key whose last sequence turned out to be `found`.
    pub fn failed(&self, found: Option<u64>) -> Error {
        let state = |last: Option<u64>| match last {
            Some(sequence) => format!("its last event at {}:{sequence}", self.partition),
            None => "no events".to_owned(),
        };
        let (key, expected, found) = (&self.key, state(self.last), state(found));
        let message = format!(
            "key {key:?} was expected to have {expected}, but has {found}; read the key again \
             before you append"
        );
        Error::new(ErrorKind::Conflict, message)
    }
}
