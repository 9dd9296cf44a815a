//! One call's events, or a run of one sink's, on their way through a stream's writer.

use std::sync::Arc;

use tokio::{sync::oneshot, time::Instant};

use super::progress::Progress;
use crate::{
    Appended, Error, ErrorKind, Event, Result,
    link::Link,
    store::{Condition, Entry},
};

/// What waits in a writer's queue. It gets exactly one answer.
#[derive(Debug)]
pub(super) struct Request {
    /// Empty while they are in a [`Commit`](super::commit::Commit).
    pub(super) entries: Vec<Entry>,
    pub(super) load: Load,
    /// Whether it has several events that are all or nothing.
    pub(super) atomic: bool,
    pub(super) condition: Option<Condition>,
    pub(super) queued: Instant,
    /// Whether a commit that has failed may yet have stored any of it.
    pub(super) in_doubt: bool,
    pub(super) reply: Reply,
}

#[derive(Debug)]
pub(super) enum Reply {
    Caller(oneshot::Sender<Result<Vec<Appended>, Refused>>),
    Sink(Arc<Progress>),
}

#[derive(Debug)]
pub(super) struct Refused {
    pub(super) error: Error,
    /// The caller's events, if the stream was gone: another may have taken its name.
    pub(super) events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub(super) events: usize,
    pub(super) bytes: usize,
}

impl Request {
    /// A request with no condition, whose events need not be stored together.
    pub(super) fn new(entries: Vec<Entry>, reply: Reply) -> Self {
        let (load, queued) = (Load::of(&entries), Instant::now());
        Self { entries, load, atomic: false, condition: None, queued, in_doubt: false, reply }
    }

    /// Whether its sink has failed. Writing that sink's later events would reorder them.
    pub(super) fn is_doomed(&self) -> bool {
        matches!(&self.reply, Reply::Sink(sink) if sink.has_failed())
    }

    pub(super) fn succeed(self, link: &Link, answers: Vec<Appended>) {
        match self.reply {
            Reply::Caller(caller) => drop(caller.send(Ok(answers))),
            Reply::Sink(sink) => sink.finish(link, self.load.events, Ok(&answers)),
        }
    }

    pub(super) fn fail(self, link: &Link, error: &Error) {
        let error = match self.in_doubt && error.kind() != ErrorKind::OutcomeUnknown {
            true => {
                let message = format!("{error} (another write may have stored some of the events)");
                error.reworded(ErrorKind::OutcomeUnknown, message)
            }
            false => error.clone(),
        };
        match self.reply {
            Reply::Caller(caller) => {
                let is_gone = error.kind() == ErrorKind::NotFound;
                let events = self.entries.into_iter().filter(|_| is_gone).map(|entry| entry.event);
                drop(caller.send(Err(Refused { error, events: events.collect() })));
            }
            Reply::Sink(sink) => sink.finish(link, self.load.events, Err(&error)),
        }
    }
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self { error, events: Vec::new() }
    }
}

impl Load {
    pub(super) fn of(entries: &[Entry]) -> Self {
        Self { events: entries.len(), bytes: entries.iter().map(|entry| entry.event.size()).sum() }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self { events: self.events + other.events, bytes: self.bytes + other.bytes }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self { events: self.events - other.events, bytes: self.bytes - other.bytes }
    }

    pub(super) fn fits(self, limit: Self) -> bool {
        self.events <= limit.events && self.bytes <= limit.bytes
    }
}
