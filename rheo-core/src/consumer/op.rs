//! The calls that a session asks its driver to make, and their answers.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    Record, Result,
    ledger_io::{DeadLetterProgress, DeadLetterStep, Fetch, LedgerWrite},
    store::{GroupId, Ledgers, Snapshot, Store, StreamRef, Swap, Tag},
};

/// Payload bytes in one read. A window of small events fits, and large ones come one at a time.
const READ_BYTES: usize = 3 << 20;

#[derive(Debug)]
pub(super) enum Op {
    Snapshot(GroupId, Vec<Tag>),
    Swap(Arc<LedgerWrite>),
    Read(Fetch),
    DeadLetters(u32, DeadLetterStep),
}

#[derive(Debug)]
pub(super) enum Answer {
    Snapshot(Result<Snapshot>),
    Swap(u32, Result<Swap>),
    Read(u32, Result<Vec<Record>>),
    DeadLetters(u32, Result<DeadLetterProgress>),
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
            Self::DeadLetters(partition, step) => {
                Answer::DeadLetters(partition, step.run(store, stream).await)
            }
        };
        (answer, sent)
    }
}
