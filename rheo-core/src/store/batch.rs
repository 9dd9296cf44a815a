//! An append, as a store sees it, and the rule that numbers it.

use std::collections::{HashMap, hash_map};

use super::StreamRef;
use crate::{
    Appended, Error, ErrorKind, Event, Position, Result,
    model::{limits, partition_of, time::CLOCK_TOLERANCE},
};

/// Events that are within the limits and routed to their partitions. No two have the same
/// partition and id.
#[derive(Debug)]
pub struct Batch {
    entries: Vec<Entry>,
    /// For each event given, the entry that stands for it. Empty if none was repeated.
    given: Vec<usize>,
    atomic: bool,
    condition: Option<Condition>,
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

/// What a conditional append expects of the one key that all its events have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Condition {
    /// The key.
    pub key: String,
    /// The key's partition.
    pub partition: u32,
    /// The sequence of the key's last retained event, or `None` if it must have none.
    pub last: Option<u64>,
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
    /// The answer for each entry, once those rows are committed.
    pub outcomes: Vec<Appended>,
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
        Ok(Self::of(Entry::all(stream, events)?, true, None))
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
        Ok(Self::of(entries, true, condition))
    }

    pub(crate) fn of(mut entries: Vec<Entry>, atomic: bool, condition: Option<Condition>) -> Self {
        let mut given = Vec::new();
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
            entries.retain(|_| firsts.next() == Some(true));
        }
        Self { entries, given, atomic, condition }
    }

    /// The events, in the order in which each partition must store them.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Whether it must be stored whole or not at all.
    pub fn is_atomic(&self) -> bool {
        self.atomic
    }

    /// What must hold for it to be stored. A batch with a condition is atomic.
    pub fn condition(&self) -> Option<&Condition> {
        self.condition.as_ref()
    }

    /// Drops duplicates, checks the condition and numbers the rest.
    ///
    /// `heads` has one head for each partition of the stream, though only the batch's own are
    /// read, and is moved past the new rows. `stored` gives, for an entry's index, the sequence
    /// above the floor that already has its id. `key_last` is the last such sequence of the
    /// condition's key.
    ///
    /// The condition counts only if some event is new, and it also holds if the key's last event
    /// is one of this batch's: both make it safe to send a batch again. So before it plans a
    /// conditional batch, a store must refuse an id that is stored under another key, with
    /// [`Condition::id_taken`].
    ///
    /// # Errors
    /// [`Condition::failed`] or [`Pin::misplaced`]. `heads` may have moved, and is then of no use.
    pub fn plan(
        &self,
        now: i64,
        heads: &mut [Head],
        mut stored: impl FnMut(usize) -> Option<u64>,
        key_last: Option<u64>,
    ) -> Result<Plan> {
        let count = self.entries.len();
        let mut plan =
            Plan { inserts: Vec::with_capacity(count), outcomes: Vec::with_capacity(count) };
        let mut resumes = false;
        for (index, entry) in self.entries.iter().enumerate() {
            let head = &mut heads[entry.partition as usize];
            let first = stored(index);
            let position = Position::new(entry.partition, first.unwrap_or(head.sequence + 1));
            if entry.pin.is_some_and(|pin| pin.sequence != position.sequence()) {
                return Err(Pin::misplaced());
            }
            plan.outcomes.push(Appended::new(position, first.is_some()));
            if first.is_some() {
                resumes |= first == key_last;
                continue;
            }
            let recorded_at = entry.pin.map_or(head.next_recorded_at(now), |pin| pin.recorded_at);
            plan.inserts.push(Slot { entry: index, position, recorded_at, offset: head.offset });
            let offset = head.offset + entry.event.payload().len() as u64;
            *head = Head { sequence: position.sequence(), recorded_at, offset };
        }
        match &self.condition {
            Some(condition)
                if !plan.inserts.is_empty() && !resumes && condition.last != key_last =>
            {
                Err(condition.failed(key_last))
            }
            _ => Ok(plan),
        }
    }

    /// The event that stands for the one given at `index`.
    pub(crate) fn given(&self, index: usize) -> &Event {
        &self.entries[self.given.get(index).copied().unwrap_or(index)].event
    }

    /// Turns the answers for the entries into answers for the events as they were given.
    pub fn answers(&self, outcomes: Vec<Appended>) -> Vec<Appended> {
        if self.given.is_empty() {
            return outcomes;
        }
        let answers = self.given.iter().zip(firsts(&self.given)).map(|(&entry, first)| {
            let outcome = outcomes[entry];
            Appended::new(outcome.position(), outcome.is_duplicate() || !first)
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

impl Condition {
    /// The condition on `key` for `entries`, unless there are none.
    pub(crate) fn on(entries: &[Entry], key: &str, last: Option<Position>) -> Result<Option<Self>> {
        let Some(&Entry { partition, .. }) = entries.first() else { return Ok(None) };
        if let Some(index) = entries.iter().position(|entry| entry.event.key() != Some(key)) {
            let message = format!("the condition is on key {key:?}, which event {index} lacks");
            return Err(Error::invalid(message));
        }
        // Sequence 0 is one that no key has, as is any position in another partition.
        let possible = |last: &Position| {
            last.partition() == partition && last.sequence() <= Position::LAST_SEQUENCE
        };
        let last = last.map(|last| if possible(&last) { last.sequence() } else { 0 });
        Ok(Some(Self { key: key.to_owned(), partition, last }))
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
            "key {:?} has a later event, which is on its way through the outbox; read it again in \
             a new transaction and decide afresh",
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
            "key {key:?} was expected to have {expected}, but has {found}; \
             read it again and decide afresh"
        );
        Error::new(ErrorKind::Conflict, message)
    }
}

impl Pin {
    /// The error for an imported event that cannot have its position.
    pub fn misplaced() -> Error {
        let message = "the stream holds other events where the imported ones belong; \
                       import into a new stream";
        Error::new(ErrorKind::Conflict, message)
    }
}
