//! The lines of a history. Times are nanoseconds on a clock that all clients share.

use std::fmt;

use rheo_core::{Error, ErrorKind, Event, Order, Position, Record, Verdict};
use serde::{Deserialize, Serialize};

/// One fact, with who recorded it and when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// No two lines of one client have the same time, so a later line can name an earlier one by it.
    pub at: u64,
    /// The recorder that wrote it.
    pub client: u32,
    /// What happened.
    pub fact: Fact,
}

/// Something that a client did or saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Fact {
    /// A group's configuration. If it is recorded again with other values, the laxest of each counts.
    Group { group: String, config: GroupConfig },
    /// An append is about to start.
    Sending { via: Via, events: Vec<Label> },
    /// How the append that `began` then ended. A sink learns no `positions`.
    Sent { began: u64, outcome: Outcome, positions: Vec<Position> },
    /// Events that were read. A `reader` that is named takes each partition in order, whole.
    Read { reader: Option<u64>, events: Vec<Seen> },
    /// A consumer yielded these events: one, or a batch.
    Delivered { group: String, events: Vec<DeliveredEvent> },
    /// The lease of a delivery was still live after this moment.
    Holding { ticket: Ticket },
    /// A delivery is about to be handed back, to stay away for `delay`.
    Delaying { ticket: Ticket, delay: u64 },
    /// A guard is about to go. If `live`, so was its lease after this moment.
    Settling { ticket: Ticket, exit: Exit, live: bool },
    /// What the database made of that verdict.
    Confirmed { ticket: Ticket, outcome: Outcome },
    /// A group's frontiers, lag and count of missed events, at some moment since `began`.
    Lag { group: String, began: u64, frontiers: Vec<u64>, lag: u64, missed: u64 },
    /// Since `began` the group has had a healthy consumer, and no fault or change. That consumer is
    /// quick enough to take any event within `bound` of its being free to go.
    Healthy { group: String, began: u64, bound: u64 },
    /// Since `began` the group's consumers have used this `amount` of what `budget` limits.
    Used { group: String, began: u64, amount: u64, budget: Budget },
    /// These events have been dead letters. With `last`, they still are at the end.
    Dead { group: String, events: Vec<Seen>, last: bool },
    /// Something is about to bend the rules, for one group or for all.
    Changing { group: Option<String>, change: Change },
    /// The change that `began` then can no longer take effect, and every consumer has had the
    /// chance to hear of it. Without this line, it excuses what it can until the end.
    Changed { began: u64, outcome: Outcome },
    /// A client met a fault that it should never meet.
    Broke { message: String },
    /// A part of the stream as it is at the end.
    Kept { events: Vec<Seen> },
    /// Each partition's floor and head at the end.
    End { floors: Vec<u64>, heads: Vec<u64> },
}

/// What a group promises.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupConfig {
    /// Its order.
    pub order: Order,
    /// The length of its leases.
    pub lease: u64,
    /// The event types that its filter lets through, if it has one.
    pub types: Option<Vec<String>>,
    /// For each partition, the last sequence before its start. Empty if it starts at the first.
    pub skips: Vec<u64>,
}

/// How much of a resource may be used. It grows with the work done, and with nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// What is limited.
    pub resource: Resource,
    /// What is allowed with no delivery at all.
    pub fixed: u64,
    /// What each delivery adds.
    pub per_delivery: u64,
}

/// What consuming costs the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    /// The bytes of all the ledgers and pages that were sent.
    BytesWritten,
    /// The bytes of the largest ledger that was sent.
    LargestLedger,
    /// The events that were read.
    RowsRead,
    /// The pages that were read.
    PagesRead,
}

/// Enough of an event to know it again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// Its id, which no other event of the history may have.
    pub id: String,
    /// Its key.
    pub key: Option<String>,
    /// Its type.
    pub kind: String,
    /// A checksum of its payload.
    pub sum: u32,
}

/// An event at its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen(pub Position, pub Label);

/// One event of a delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveredEvent {
    /// The event.
    pub seen: Seen,
    /// Whether it came back from the dead letters.
    pub redriven: bool,
    /// Whether its lease was still live after the line's time.
    pub live: bool,
}

/// Names a client's delivery: the time of its line, and its index there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64, pub usize);

/// What an append promises beyond each event's own fate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Via {
    /// All of its events or none.
    Atomic,
    /// Each key's events in order, across all that the client sends through the sink so numbered.
    Sink(u64),
    /// Nothing, as for a batch on a store with no transactions.
    Loose,
}

/// What a client knows of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// It happened.
    Ok,
    /// It did not, and never will.
    Failed,
    /// It may have.
    Unknown,
}

/// How a guard went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// With an ack.
    Ack,
    /// With a rejection.
    Reject,
    /// With a retry, a release or a snooze.
    Back,
    /// With no verdict.
    Dropped,
}

/// What bends the rules, and how far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Leases may end before their holders know: the database's clock jumps forward, or an
    /// operator takes events back.
    CutLeases,
    /// The same, and these partitions start afresh at these positions.
    Seek(Vec<Position>),
    /// Dead letters may be delivered again.
    Redrive,
    /// Dead letters may vanish.
    Discard,
    /// Unsettled events may be trimmed, if the group is told how many.
    ForcedTrim,
    /// The group goes, and owes nothing more.
    Delete,
}

impl Label {
    /// The label of `event`.
    pub fn of(event: &Event) -> Self {
        Self {
            id: event.id().to_owned(),
            key: event.key().map(str::to_owned),
            kind: event.event_type().to_owned(),
            sum: crc32fast::hash(event.payload()),
        }
    }
}

impl Seen {
    /// The place and the label of `record`.
    pub fn of(record: &Record) -> Self {
        Self(record.position(), Label::of(record))
    }
}

impl Outcome {
    /// What `result` claims.
    pub fn of<T>(result: &Result<T, Error>) -> Self {
        match result {
            Ok(_) => Self::Ok,
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => Self::Unknown,
            Err(_) => Self::Failed,
        }
    }
}

impl From<&Verdict> for Exit {
    fn from(verdict: &Verdict) -> Self {
        match verdict {
            Verdict::Ack => Self::Ack,
            Verdict::Reject(_) => Self::Reject,
            _ => Self::Back,
        }
    }
}

/// For people to read. Violations give times in the same form.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>12} #{} {:?}", self.at, self.client, self.fact)
    }
}
