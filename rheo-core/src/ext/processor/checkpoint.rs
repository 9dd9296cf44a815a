//! What a projector has applied. It is stored with the read model, in the same transaction.
//!
//! It is a set, not a high-water mark. A mark would hide every event that arrives below it: one that
//! is redriven from the dead letters, or any at all if the group is not in strict order.

use serde::{Deserialize, Serialize};

use crate::{
    Error, ErrorKind, Position, Result,
    ledger::Sequences,
    link::{Link, View},
    model::envelope,
    store::{StreamId, StreamRef, Tag},
};

/// What one step of listing dead letters reads.
const DEAD_STEP: usize = 1024;
const DEAD_STEP_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    stream: StreamId,
    /// Drawn anew at each rebuild. It fences out deliveries that were made before one.
    pub(super) generation: Tag,
    /// The model is empty, and the group may not have been sent back to the start yet.
    pub(super) replay_due: bool,
    /// For each partition, the events that have been applied or never will be.
    done: Vec<Sequences>,
}

impl Checkpoint {
    pub(super) fn new(stream: &StreamRef, generation: Tag, replay_due: bool) -> Self {
        let done = vec![Sequences::default(); stream.partitions as usize];
        Self { stream: stream.id, generation, replay_due, done }
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        envelope::open(bytes).map_err(|error| error.about("its checkpoint"))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        envelope::seal(self).into()
    }

    /// Fails if the positions in here are not those of `stream`.
    pub(super) fn check(&self, stream: &StreamRef) -> Result<()> {
        if self.stream == stream.id && self.done.len() == stream.partitions as usize {
            return Ok(());
        }
        let message = format!(
            "its read model was built from another stream named {:?}; rebuild it with \
             Processor::rebuild, or give the projector another name",
            stream.name
        );
        Err(Error::new(ErrorKind::Conflict, message))
    }

    /// Fails if it has events that the log lacks, whose successors it would then pass over.
    pub(super) fn check_heads(&self, heads: &[u64]) -> Result<()> {
        if self.done.iter().zip(heads).all(|(done, &head)| done.last() <= Some(head)) {
            return Ok(());
        }
        let message = "its read model is ahead of the log, which must have been restored from a \
                       backup; rebuild it with Processor::rebuild";
        Err(Error::new(ErrorKind::Diverged, message))
    }

    /// Notes an event as applied, and says whether it was new.
    pub(super) fn insert(&mut self, position: Position) -> bool {
        let done = &mut self.done[position.partition() as usize];
        let new = !done.contains(position.sequence());
        done.insert(position.sequence());
        new
    }

    pub(super) fn ranges(&self) -> usize {
        self.done.iter().map(|done| done.ranges().count()).sum()
    }

    /// Closes the gaps that a filter leaves, with what [`passed`] returned.
    pub(super) fn absorb(&mut self, passed: &[Sequences]) {
        self.done.iter_mut().zip(passed).for_each(|(done, passed)| done.add(passed));
    }
}

/// The events that a group has left behind for good: those up to its frontier that are not dead.
pub(super) async fn passed(link: &Link, view: &View, group: &str) -> Result<Vec<Sequences>> {
    let group = view.group(group)?;
    let behind = view.partitions().map(|partition| {
        let first = group.origins[partition as usize].skipped + 1;
        let ledger = view.ledger(group, partition)?.1;
        let redriven = ledger.redriven.keys().copied().collect();
        Ok(Sequences::range(first..=ledger.frontier()).without(&redriven))
    });
    let mut behind = behind.collect::<Result<Vec<_>>>()?;
    // Listed after the view was taken. A dead letter that has gone by now was applied or discarded.
    let mut after = None;
    loop {
        let list =
            || link.store.list_dead(&view.stream, group.id, after, DEAD_STEP, DEAD_STEP_BYTES);
        let rows = link.retry(list).await?;
        let Some(last) = rows.last() else { return Ok(behind) };
        after = Some(last.key());
        for (partition, behind) in view.partitions().zip(&mut behind) {
            let dead = rows.iter().map(|row| row.record.position());
            let dead = dead.filter(|at| at.partition() == partition).map(Position::sequence);
            *behind = behind.without(&dead.collect());
        }
    }
}
