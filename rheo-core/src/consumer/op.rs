//! The calls that a session asks its driver to make, and their answers.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Record, Result,
    ledger::{KeySearch, Loaded, Upkeep, UpkeepDone},
    ledger_io::{
        DeadLetterProgress, DeadLetterStep, Fetch, LedgerWrite, Pages, Searched, search_parked,
    },
    link::{IdlePoller, Link, TailCache},
    store::{LastSeen, PageKey, Snapshot, Store, StreamRef, Swap},
};

/// Payload bytes in one read. A window of small events fits, and large ones come one at a time.
const READ_BYTES: usize = 3 << 20;

#[derive(Debug)]
pub(super) enum Op {
    /// If it is likely to find nothing, with how long it may wait to share a call.
    Snapshot(LastSeen, Option<Duration>),
    Swap(Arc<LedgerWrite>),
    Read(Fetch),
    /// A read of events that a hint has told of, and that may not be there.
    Peek(Fetch),
    Search(u32, Vec<KeySearch>),
    DeadLetters(u32, DeadLetterStep),
    /// The pages, and which of them is the root.
    LoadPages(Pages, Vec<PageKey>, Option<PageKey>),
    Upkeep(Pages, Upkeep),
}

/// All but a snapshot are for one partition.
#[derive(Debug)]
pub(super) enum Answer {
    Snapshot(Result<Snapshot>),
    Swap(u32, Result<Swap>),
    Read(u32, Result<Vec<Record>>),
    Search(u32, Result<Searched>),
    DeadLetters(u32, Result<DeadLetterProgress>),
    LoadPages(u32, Result<Vec<(PageKey, Loaded)>>),
    Upkeep(u32, Result<UpkeepDone>),
}

/// What a driver makes its calls through.
#[derive(Debug)]
pub(super) struct Caller {
    store: Arc<dyn Store>,
    pub(super) stream: StreamRef,
    pub(super) cache: Arc<TailCache>,
    poller: IdlePoller,
}

impl Caller {
    pub(super) fn new(link: &Link, stream: StreamRef) -> Self {
        let cache = link.tails.open(stream.id);
        Self { store: link.store.clone(), stream, cache, poller: link.idle_polls.poller() }
    }
}

impl Op {
    /// Returns the answer, with the instant from before the call was made.
    pub(super) async fn run(self, caller: &Caller) -> (Answer, Instant) {
        let Caller { store, stream, cache, poller } = caller;
        let (store, sent) = (&**store, Instant::now());
        let answer = match self {
            Self::Snapshot(seen, gather) => match poller.snapshot(store, seen, gather).await {
                Ok((snapshot, sent)) => return (Answer::Snapshot(Ok(snapshot)), sent),
                Err(error) => Answer::Snapshot(Err(error)),
            },
            Self::Swap(write) => Answer::Swap(write.partition(), write.send(store, stream).await),
            Self::Read(fetch) => {
                let records = fetch.read_through(cache, store, stream, READ_BYTES).await;
                Answer::Read(fetch.partition, records.and_then(|it| fetch.not_missing(stream, it)))
            }
            Self::Peek(fetch) => {
                let records = fetch.read_through(cache, store, stream, READ_BYTES).await;
                Answer::Read(fetch.partition, records)
            }
            Self::Search(partition, searches) => {
                let searched = search_parked(store, stream, partition, &searches, READ_BYTES);
                Answer::Search(partition, searched.await)
            }
            Self::DeadLetters(partition, step) => {
                Answer::DeadLetters(partition, step.run(store, stream).await)
            }
            Self::LoadPages(pages, keys, root) => {
                Answer::LoadPages(pages.partition, pages.load(store, stream, &keys, root).await)
            }
            Self::Upkeep(pages, step) => {
                Answer::Upkeep(pages.partition, pages.keep_up(store, stream, &step).await)
            }
        };
        (answer, sent)
    }
}
