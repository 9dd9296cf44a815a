//! What a projector has applied. It is stored with the read model, in the same transaction.
//!
//! It is a set, not a high-water mark. A mark would hide every event that arrives below it: one that
//! is redriven from the dead letters, or any at all if the group is not in strict order.

use serde::{Deserialize, Serialize};

use crate::{
    Error, ErrorKind, Position, Record, Result,
    ledger::{Anchor, KeyHash, Sequences},
    ledger_io::LedgerReader,
    link::{Link, View},
    model::envelope,
    store::{Mark, StreamId, StreamRef, Tag},
};

/// What one step of listing dead letters reads.
const DEAD_STEP: usize = 1024;
const DEAD_STEP_BYTES: usize = 4 << 20;

const VERSION: u8 = 1;

/// The stored form, which is frozen. To change it, add a version, and convert this one as it is read.
#[derive(Serialize, Deserialize)]
struct CheckpointV1 {
    stream: StreamId,
    generation: Tag,
    replay_due: bool,
    done: Vec<Sequences>,
    anchors: Vec<Option<(u64, KeyHash)>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Checkpoint {
    stream: StreamId,
    /// Drawn anew at each rebuild. It fences out deliveries that were made before one.
    pub(super) generation: Tag,
    /// The model is empty, and the group may not have been sent back to the start yet.
    pub(super) replay_due: bool,
    /// For each partition, the events that have been applied or never will be.
    done: Vec<Sequences>,
    /// For each partition, the last event that has been applied.
    anchors: Vec<Option<Anchor>>,
}

impl Checkpoint {
    pub(super) fn new(stream: &StreamRef, generation: Tag, replay_due: bool) -> Self {
        let done = vec![Sequences::default(); stream.partitions as usize];
        let anchors = vec![None; done.len()];
        Self { stream: stream.id, generation, replay_due, done, anchors }
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let stored = envelope::open(bytes, VERSION).and_then(|(_, body)| envelope::parse(body));
        let CheckpointV1 { stream, generation, replay_due, done, anchors } =
            stored.map_err(|error| error.about("its checkpoint"))?;
        let anchors = anchors.into_iter().map(|it| it.map(Anchor::from)).collect();
        Ok(Self { stream, generation, replay_due, done, anchors })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let Self { stream, generation, replay_due, done, anchors } = self.clone();
        let anchors = anchors.into_iter().map(|it| it.map(Into::into)).collect();
        envelope::seal(VERSION, &CheckpointV1 { stream, generation, replay_due, done, anchors })
            .into()
    }

    /// Fails if the positions in here are not those of `stream`.
    pub(super) fn check(&self, stream: &StreamRef) -> Result<()> {
        let lengths = [self.done.len(), self.anchors.len()];
        if self.stream == stream.id && lengths == [stream.partitions as usize; 2] {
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
    pub(super) async fn check_log(&self, link: &Link, view: &View) -> Result<()> {
        // After a restore, new events may have filled the log up to the checkpoint again.
        let anchor = |at: Position| self.anchors[at.partition() as usize];
        let anchored = view.partitions().zip(&self.anchors);
        let anchored = anchored.filter_map(|(at, it)| Some(Position::new(at, (*it)?.sequence)));
        let retained: Vec<_> =
            anchored.filter(|at| at.sequence() > view.catalog.floor(at.partition())).collect();
        let marks = match retained.is_empty() {
            true => Vec::new(),
            false => link.retry(|| link.store.marks(&view.stream, &retained)).await?,
        };
        let same = |mark: &Mark| {
            anchor(mark.position) == Some(Anchor::new(mark.position.sequence(), &mark.id))
        };
        let reached = |(done, &head): (&Sequences, &u64)| done.last() <= Some(head);
        if marks.iter().all(same) && self.done.iter().zip(&view.heads).all(reached) {
            return Ok(());
        }
        let message = "its read model has events that the log lacks, which must have been restored \
                       from a backup; rebuild it with Processor::rebuild";
        Err(Error::new(ErrorKind::Diverged, message))
    }

    /// Notes an event as applied, and says whether it was new.
    pub(super) fn insert(&mut self, record: &Record) -> bool {
        let position = record.position();
        let anchor = &mut self.anchors[position.partition() as usize];
        if anchor.is_none_or(|anchor| anchor.sequence < position.sequence()) {
            *anchor = Some(Anchor::of(record));
        }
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
    let mut behind = Vec::new();
    for (partition, origin) in view.partitions().zip(&group.origins) {
        let mut reader = LedgerReader::new(view, group, partition)?;
        let redriven = reader.revised(link).await?.redriven.into_keys().collect();
        // The reader may have moved on to a ledger from after a seek.
        let sought = reader.group.origins[partition as usize] != *origin;
        let frontier = if sought { 0 } else { reader.ledger.frontier() };
        behind.push(Sequences::range(origin.skipped + 1..=frontier).without(&redriven));
    }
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
