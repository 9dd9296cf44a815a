//! Writes a client's part of a history.

use std::{
    fmt::Display,
    hash::{BuildHasher, RandomState},
    path::Path,
    sync::Arc,
};

use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use rheo_core::{
    Appended, Appender, Delivery, Event, GroupInfo, Lag, Log, Position, Record, Result, Start,
};

use super::{
    Change, Fact, GroupConfig, Held, Label, Line, Outcome, Seen, Via, held, journal::Journal,
};

/// Events on one line of a read-back.
const PAGE: usize = 1024;

/// Writes one client's lines. Clones write as the same client.
#[derive(Clone, Debug)]
pub struct Recorder {
    journal: Arc<Journal>,
    stream: Arc<str>,
    client: u32,
}

/// An append that has been announced. If this is dropped, its outcome is unknown.
#[derive(Debug)]
#[must_use]
pub struct Sending(Recorder, u64);

/// A change that has been announced. If this is dropped, the change may strike at any later time.
#[derive(Debug)]
#[must_use]
pub struct Changing(Recorder, u64);

impl Recorder {
    /// Records in a new file of `directory`, for [`load`](super::load). Keep that off any disk that
    /// the test fills.
    pub fn in_directory(directory: &Path, stream: &str) -> Self {
        // From the operating system: processes that seed their own generators alike must differ.
        let client = RandomState::new().hash_one(()) as u32;
        Self { journal: Arc::new(Journal::file(directory, client)), stream: stream.into(), client }
    }

    /// Records in memory and on Tokio's clock, for [`take`](Self::take).
    pub fn in_memory(stream: &str) -> Self {
        Self { journal: Arc::new(Journal::memory()), stream: stream.into(), client: 0 }
    }

    /// A recorder that writes to the same place as another client.
    pub fn as_client(&self, client: u32) -> Self {
        Self { client, ..self.clone() }
    }

    /// Removes and returns what all clients have recorded in memory.
    pub fn take(&self) -> Vec<Line> {
        self.journal.take()
    }

    /// The time on the history's clock. No two calls give the same, so it can also name a sink or
    /// a reader.
    pub fn now(&self) -> u64 {
        self.journal.now()
    }

    /// Records any fact, and returns its time.
    pub fn record(&self, fact: Fact) -> u64 {
        let at = self.now();
        self.record_at(at, fact);
        at
    }

    pub(super) fn record_at(&self, at: u64, fact: Fact) {
        self.journal.write(Line { at, client: self.client, fact });
    }

    /// Declares a group that takes every event. For any other, record a [`Fact::Group`].
    pub fn group(&self, info: &GroupInfo) {
        assert!(info.filter.is_empty() && info.start == Start::Beginning, "{info:?} skips events");
        let lease = info.lease.as_nanos() as u64;
        let config = GroupConfig { order: info.order, lease, ..GroupConfig::default() };
        self.record(Fact::Group { group: info.name.clone(), config });
    }

    /// Announces an append. The same events may be sent any number of times.
    pub fn sending(&self, via: Via, events: &[Event]) -> Sending {
        let events = events.iter().map(Label::of).collect();
        Sending(self.clone(), self.record(Fact::Sending { via, events }))
    }

    /// [`Log::append`], recorded as all or nothing.
    pub async fn append(&self, log: &Log, events: Vec<Event>) -> Result<Vec<Appended>> {
        let sending = self.sending(Via::Atomic, &events);
        let result = log.append(&self.stream, events).await;
        sending.answered(&result);
        result
    }

    /// Feeds and flushes `appender`, recorded as the sink numbered `sink`.
    pub async fn send(&self, appender: &mut Appender, sink: u64, events: Vec<Event>) -> Result<()> {
        let sending = self.sending(Via::Sink(sink), &events);
        let result = appender.send_all(&mut stream::iter(events).map(Ok)).await;
        sending.flushed(&result);
        result
    }

    /// Records what was read. Name a `reader` that follows positions with no filter, as a tail
    /// does, and it is also held to skipping nothing.
    pub fn read(&self, reader: Option<u64>, records: &[Record]) {
        self.record(Fact::Read { reader, events: records.iter().map(Seen::of).collect() });
    }

    /// Records a delivery. Settle it through what this returns.
    pub fn delivered(&self, group: &str, delivery: Delivery) -> Held {
        self.delivered_together(group, vec![delivery]).remove(0)
    }

    /// Records the deliveries of one batch, in which a key may appear several times.
    pub fn delivered_together(&self, group: &str, deliveries: Vec<Delivery>) -> Vec<Held> {
        held::hold(self, group, deliveries)
    }

    /// [`Log::lag`], recorded. Call it now and then, so that frontiers are checked under way.
    pub async fn lag(&self, log: &Log, group: &str) -> Result<Lag> {
        let began = self.now();
        let lag = log.lag(&self.stream, group).await?;
        self.record(Fact::Lag {
            group: group.to_owned(),
            began,
            frontiers: lag.partitions.iter().map(|partition| partition.frontier).collect(),
            lag: lag.lag(),
            missed: lag.missed(),
        });
        Ok(lag)
    }

    /// Announces a change to one group, or to all.
    pub fn changing(&self, group: Option<&str>, change: Change) -> Changing {
        let group = group.map(str::to_owned);
        Changing(self.clone(), self.record(Fact::Changing { group, change }))
    }

    /// Records a fault that should never happen, such as a consumer's fatal error.
    pub fn broke(&self, why: impl Display) {
        self.record(Fact::Broke { message: why.to_string() });
    }

    /// Ends the history with the stream's events, and each group's lag and dead letters. Call it
    /// once, when no append can still land and the groups have had time to drain.
    pub async fn read_back(&self, log: &Log) -> Result<()> {
        let info = log.stream(&self.stream).await?;
        let mut pages = log.query(&self.stream).by_position().into_stream().try_chunks(PAGE);
        while let Some(page) = pages.try_next().await.map_err(|error| error.1)? {
            self.record(Fact::Kept { events: page.iter().map(Seen::of).collect() });
        }
        for group in info.groups {
            self.lag(log, &group).await?;
            let dead = log.dead_letters(&self.stream, &group).await?;
            let events = dead.iter().map(|dead| Seen::of(dead)).collect();
            self.record(Fact::Dead { group, events, last: true });
        }
        let (floors, heads) = info.partitions.iter().map(|it| (it.floor, it.head)).unzip();
        self.record(Fact::End { floors, heads });
        Ok(())
    }
}

impl Sending {
    /// Records the answer of an append.
    pub fn answered(self, result: &Result<Vec<Appended>>) {
        let positions = result.iter().flatten().map(|answer| answer.position()).collect();
        self.ended(Outcome::of(result), positions);
    }

    /// Records the answer of a flush. A sink that fails may have stored some of its events.
    pub fn flushed(self, result: &Result<()>) {
        self.ended(if result.is_ok() { Outcome::Ok } else { Outcome::Unknown }, Vec::new());
    }

    /// Records any outcome, such as that of a transaction with an outbox. `positions` may be empty.
    pub fn ended(self, outcome: Outcome, positions: Vec<Position>) {
        self.0.record(Fact::Sent { began: self.1, outcome, positions });
    }
}

impl Changing {
    /// Records a [`Fact::Changed`].
    pub fn ended(self, outcome: Outcome) {
        self.0.record(Fact::Changed { began: self.1, outcome });
    }
}
