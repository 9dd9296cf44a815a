//! How far one sink's events have got.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll},
};

use futures::task::AtomicWaker;

use crate::{Appended, Error, Result, link::Link, sync::lock};

/// Untold failures that a log keeps for its close. One would do, if none were ever told later.
const MAX_UNTOLD: usize = 64;

/// How many of a sink's events have become durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Events that were stored.
    pub appended: u64,
    /// Events whose id was there already.
    pub duplicates: u64,
}

/// Shared by one [`Appender`](super::Appender) and its stream's writer.
#[derive(Debug)]
pub(super) struct Progress {
    id: u64,
    state: Mutex<Counts>,
    waker: AtomicWaker,
}

#[derive(Debug, Default)]
struct Counts {
    /// Events that are durable or have failed.
    finished: u64,
    totals: Totals,
    failure: Option<Error>,
}

impl Progress {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Self { id, state: Mutex::default(), waker: AtomicWaker::new() }
    }

    pub(super) fn totals(&self) -> Totals {
        lock(&self.state).totals
    }

    pub(super) fn has_failed(&self) -> bool {
        lock(&self.state).failure.is_some()
    }

    /// The first failure, for the caller to be told of.
    pub(super) fn check(&self, link: &Link) -> Result<()> {
        let Some(failure) = lock(&self.state).failure.clone() else { return Ok(()) };
        lock(&link.untold).remove(&self.id);
        Err(failure)
    }

    pub(super) fn poll_finished(&self, cx: &Context<'_>, sent: u64) -> Poll<()> {
        self.waker.register(cx.waker());
        if lock(&self.state).finished >= sent { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(super) fn finish(&self, link: &Link, count: usize, result: Result<&[Appended], &Error>) {
        let mut state = lock(&self.state);
        state.finished += count as u64;
        match result {
            Ok(answers) => {
                let duplicates = answers.iter().filter(|answer| answer.is_duplicate()).count();
                state.totals.duplicates += duplicates as u64;
                state.totals.appended += (answers.len() - duplicates) as u64;
            }
            // The sink may be dropped without a flush. Then the log's close has to tell.
            Err(error) if state.failure.is_none() => {
                state.failure = Some(error.clone());
                let mut untold = lock(&link.untold);
                if untold.len() < MAX_UNTOLD {
                    untold.insert(self.id, error.clone());
                }
            }
            Err(_) => {}
        }
        drop(state);
        self.waker.wake();
    }
}
