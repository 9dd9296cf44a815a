//! An append, as a store sees it, and the rule that numbers it.

use std::{
    any::Any,
    collections::{HashMap, hash_map},
    sync::Mutex,
};

use super::{Condition, KeyState, StreamRef};
use crate::{
    Appended, Error, ErrorKind, Event, Position, Result,
    model::{limits, partition_of, time::CLOCK_TOLERANCE},
    sync::lock,
};

/// The events of one commit, which may come from many calls. They are within the limits and routed
/// to their partitions, and no two have the same partition and id.
#[derive(Debug)]
pub struct Batch {
    entries: Vec<Entry>,
    /// For each event given, the entry that stands for it. It may be empty if none was repeated.
    given: Vec<usize>,
    /// The events that were dropped for repeating an id.
    repeats: Vec<Entry>,
    atomic: bool,
    conditions: Vec<Condition>,
    encoding: Mutex<Option<Box<dyn Any + Send>>>,
}

/// One event of a [`Batch`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The event.
    pub event: Event,
    /// The partition that it belongs in.
    pub partition: u32,
    /// Set on every entry of an import, and on no other.
    pub pin: Option<Pin>,
}

/// What an imported event keeps from the log that it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pin {
    /// The sequence that it must get, or already have.
    pub sequence: u64,
    /// When it was first recorded.
    pub recorded_at: i64,
}

/// The end of a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// The last sequence, or the floor if that is higher.
    pub sequence: u64,
    /// When the last event was recorded.
    pub recorded_at: i64,
    /// The [`Slot::offset`] that the next event gets.
    pub offset: u64,
}

/// What [`Batch::plan`] decided.
#[derive(Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The rows to insert, in the batch's order.
    pub inserts: Vec<Slot>,
    /// The answer for each entry, once those rows are committed. Every entry of a call that is
    /// refused has that call's error.
    pub outcomes: Vec<Result<Appended>>,
}

/// A row to insert.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Slot {
    /// The index of its entry.
    pub entry: usize,
    /// Its position.
    pub position: Position,
    /// Its [`recorded_at`](crate::Record::recorded_at).
    pub recorded_at: i64,
    /// Payload bytes in the partition before this row. The difference of two offsets gives the
    /// size of a range without a scan.
    pub offset: u64,
}

impl Head {
    /// A small step back of the clock is smoothed over. But a head that is far ahead was recorded by
    /// a wrong clock, and later events must not inherit its time.
    fn next_recorded_at(&self, now: i64) -> i64 {
        let ahead = self.recorded_at.saturating_sub(now);
        if (0..=CLOCK_TOLERANCE).contains(&ahead) { self.recorded_at } else { now }
    }
}

impl Entry {
    pub(crate) fn new(stream: &StreamRef, event: Event) -> Result<Self> {
        limits::check_event(&event, stream.max_payload)?;
        Ok(Self { partition: partition_of(&event, stream.partitions), event, pin: None })
    }

    /// Checks and routes the events of one all-or-nothing append.
    pub(crate) fn all(
        stream: &StreamRef,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<Vec<Self>> {
        let mut bytes = 0;
        let entries = events.into_iter().enumerate().map(|(index, event)| {
            let entry = Self::new(stream, event).map_err(|error| {
                error.about(format_args!("event {index} for stream {:?}", stream.name))
            })?;
            bytes += entry.event.size();
            if index >= limits::BATCH_EVENTS || bytes > limits::BATCH_BYTES {
                return Err(Error::invalid(format!(
                    "one append takes at most {} events and {} bytes; split the batch, or send \
                     it through an Appender",
                    limits::BATCH_EVENTS,
                    limits::BATCH_BYTES
                )));
            }
            Ok(entry)
        });
        entries.collect()
    }
}

impl Batch {
    /// Checks and routes events for a store's own use, as in an outbox. A repeated id is dropped.
    ///
    /// # Errors
    /// If an event or the batch is past a [limit](crate::limits).
    pub fn new(stream: &StreamRef, events: impl IntoIterator<Item = Event>) -> Result<Self> {
        Ok(Self::of(Entry::all(stream, events)?, true, Vec::new()))
    }

    /// The same, on condition that the last retained event of `key` is at `last`, or that it has
    /// none. An empty batch has no condition.
    ///
    /// # Errors
    /// Also if an event has another key.
    pub fn conditional(
        stream: &StreamRef,
        events: impl IntoIterator<Item = Event>,
        key: &str,
        last: Option<Position>,
    ) -> Result<Self> {
        let entries = Entry::all(stream, events)?;
        let condition = Condition::on(&entries, key, last)?;
        Ok(Self::of(entries, true, Vec::from_iter(condition)))
    }

    /// `conditions` refer to `entries` as they are given, and are in that order.
    pub(crate) fn of(
        mut entries: Vec<Entry>,
        atomic: bool,
        mut conditions: Vec<Condition>,
    ) -> Self {
        let (mut given, mut repeats) = (Vec::new(), Vec::new());
        // Generated ids ascend, which shows at a glance that none is repeated.
        if !entries.is_sorted_by(|a, b| a.event.id() < b.event.id()) {
            let mut seen = HashMap::with_capacity(entries.len());
            given.extend(entries.iter().map(|entry| {
                let next = seen.len();
                match seen.entry((entry.partition, entry.event.id())) {
                    hash_map::Entry::Occupied(first) => *first.get(),
                    hash_map::Entry::Vacant(place) => *place.insert(next),
                }
            }));
            let mut firsts = firsts(&given);
            repeats.extend(entries.extract_if(.., |_| firsts.next() == Some(false)));
            for condition in &mut conditions {
                let own = &given[condition.entries.clone()];
                condition.entries = own[0]..own.iter().fold(0, |end, entry| end.max(entry + 1));
            }
        }
        Self { entries, given, repeats, atomic, conditions, encoding: Mutex::default() }
    }

    /// The events, in the order in which each partition must store them.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Whether it must be stored whole or not at all, but for the calls that are refused.
    ///
    /// If it has conditions, no call that is all or nothing spans partitions. It is then enough to
    /// store each partition's entries whole.
    pub fn is_atomic(&self) -> bool {
        self.atomic
    }

    /// The condition of each call that has one, in the order of their entries. Unless one is
    /// [alone](Self::lone_condition), they have at most 64 entries in all.
    pub fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    /// The condition, if the batch is one conditional call and nothing else.
    pub fn lone_condition(&self) -> Option<&Condition> {
        self.conditions.first().filter(|condition| condition.entries == (0..self.entries.len()))
    }

    /// Refuses the calls whose conditions fail, drops duplicates and numbers the rest.
    ///
    /// `heads` has one head for each partition of the stream, though only the batch's own are
    /// read, and is moved past the new rows. `stored` gives, for an entry's index, the sequence
    /// above the floor that already has its id. `keys` has a state for each of the
    /// [conditions](Self::conditions). All three describe the log before any of the batch. A store
    /// that leaves the times to its database gives 0 for `now`, and the outcomes then have none.
    ///
    /// # Errors
    /// [`Pin::misplaced`]. `heads` may have moved, and is then of no use.
    ///
    /// # Panics
    /// If `keys` has another length.
    pub fn plan(
        &self,
        now: i64,
        heads: &mut [Head],
        mut stored: impl FnMut(usize) -> Option<u64>,
        keys: &[KeyState],
    ) -> Result<Plan> {
        assert_eq!(keys.len(), self.conditions.len(), "each condition needs its key's state");
        let refusals = self.conditions.iter().zip(keys).filter_map(|(condition, &state)| {
            Some((&condition.entries, condition.refusal(&self.entries, &mut stored, state)?))
        });
        let refusals = Vec::from_iter(refusals);

        let count = self.entries.len();
        let mut plan =
            Plan { inserts: Vec::with_capacity(count), outcomes: Vec::with_capacity(count) };
        for (index, entry) in self.entries.iter().enumerate() {
            if let Some((_, refusal)) = refusals.iter().find(|(call, _)| call.contains(&index)) {
                plan.outcomes.push(Err(refusal.clone()));
                continue;
            }
            let head = &mut heads[entry.partition as usize];
            let first = stored(index);
            let position = Position::new(entry.partition, first.unwrap_or(head.sequence + 1));
            if entry.pin.is_some_and(|pin| pin.sequence != position.sequence()) {
                return Err(Pin::misplaced());
            }
            if first.is_some() {
                plan.outcomes.push(Ok(Appended::new(position, true)));
                continue;
            }
            let recorded_at = entry.pin.map_or(head.next_recorded_at(now), |pin| pin.recorded_at);
            plan.outcomes.push(Ok(match now {
                0 => Appended::new(position, false),
                _ => Appended::recorded(position, recorded_at),
            }));
            plan.inserts.push(Slot { entry: index, position, recorded_at, offset: head.offset });
            let offset = head.offset + entry.event.payload().len() as u64;
            *head = Head { sequence: position.sequence(), recorded_at, offset };
        }
        Ok(plan)
    }

    /// Keeps what [`Store::encode`](super::Store::encode) has made of the batch.
    pub fn keep_encoding(&self, encoding: impl Any + Send) {
        *lock(&self.encoding) = Some(Box::new(encoding));
    }

    /// Gives that back, once.
    pub fn take_encoding<T: Any>(&self) -> Option<T> {
        Some(*lock(&self.encoding).take()?.downcast().ok()?)
    }

    /// A copy of the entries as they were given, with the repeats among them.
    pub(crate) fn as_given(&self) -> Vec<Entry> {
        if self.repeats.is_empty() {
            return self.entries.clone();
        }
        let (mut entries, mut repeats) = (self.entries.iter(), self.repeats.iter());
        let next = |first| if first { entries.next() } else { repeats.next() };
        firsts(&self.given).filter_map(next).cloned().collect()
    }

    /// Turns the answers for the entries into answers for the events as they were given.
    pub fn answers(&self, outcomes: Vec<Result<Appended>>) -> Vec<Result<Appended>> {
        if self.repeats.is_empty() {
            return outcomes;
        }
        let answers = self.given.iter().zip(firsts(&self.given)).map(|(&entry, first)| {
            let outcome = outcomes[entry].clone()?;
            Ok(Appended::new(outcome.position(), outcome.is_duplicate() || !first))
        });
        answers.collect()
    }
}

/// Whether each index, of indexes handed out in order, is being seen for the first time.
fn firsts(given: &[usize]) -> impl Iterator<Item = bool> {
    given.iter().scan(0, |next, &entry| {
        let first = entry == *next;
        *next += usize::from(first);
        Some(first)
    })
}

impl Pin {
    /// The error for an imported event that cannot have its position.
    pub fn misplaced() -> Error {
        let message = "the stream holds other events where the imported ones belong; \
                       import into a new stream";
        Error::new(ErrorKind::Conflict, message)
    }
}
