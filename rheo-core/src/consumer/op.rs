//! The calls that a session asks its driver to make, and their answers.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    Record, Result,
    ledger::{KeySearch, Loaded, Upkeep, UpkeepDone},
    ledger_io::{
        DeadLetterProgress, DeadLetterStep, Fetch, LedgerWrite, Pages, Searched, search_parked,
    },
    store::{GroupId, Ledgers, PageKey, Snapshot, Store, StreamRef, Swap, Tag},
};

/// Payload bytes in one read. A window of small events fits, and large ones come one at a time.
const READ_BYTES: usize = 3 << 20;

#[derive(Debug)]
pub(super) enum Op {
    Snapshot(GroupId, Vec<Tag>),
    Swap(Arc<LedgerWrite>),
    Read(Fetch),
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

impl Op {
    /// Returns the answer, with the instant from before the call was made.
    pub(super) async fn run(self, store: &dyn Store, stream: &StreamRef) -> (Answer, Instant) {
        let sent = Instant::now();
        let answer = match self {
            Self::Snapshot(group, known) => {
                Answer::Snapshot(store.snapshot(stream, Ledgers::Group(group), &known).await)
            }
            Self::Swap(write) => Answer::Swap(write.partition(), write.send(store, stream).await),
            Self::Read(fetch) => {
                Answer::Read(fetch.partition, fetch.run(store, stream, READ_BYTES).await)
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
