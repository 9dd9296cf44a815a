//! What a projector has applied. It is stored with the read model, in the same transaction.
//!
//! It is a set, not a high-water mark. A mark would hide every event that arrives below it: one that
//! is redriven from the dead letters, or any at all if the group is not in strict order.

use serde::{Deserialize, Serialize};

use crate::{
    Error, ErrorKind, Filter, Position, Record, Result,
    ledger::{Anchor, KeyHash, Sequences},
    link::{Link, View},
    model::envelope,
    store::{Mark, StreamId, StreamRef, Tag},
};

const VERSION: u8 = 2;

/// The stored forms, which are frozen. To change one, add a version, and convert as it is read.
#[derive(Serialize, Deserialize)]
struct CheckpointV1 {
    stream: StreamId,
    generation: Tag,
    replay_due: bool,
    done: Vec<Sequences>,
    anchors: Vec<Option<(u64, KeyHash)>>,
}

#[derive(Serialize, Deserialize)]
struct CheckpointV2 {
    base: CheckpointV1,
    version: u32,
    /// As JSON.
    filter: Option<String>,
    /// The start and the excused events.
    partitions: Vec<(Option<u64>, Sequences)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Checkpoint {
    stream: StreamId,
    /// Drawn anew at each rebuild. It fences out deliveries that were made before one.
    pub(super) generation: Tag,
    /// The model is empty, and the group may not have been sent back to the start yet.
    pub(super) replay_due: bool,
    /// That of the projector which built the model.
    pub(super) version: u32,
    /// The group's filter, by which events count as done without being applied, once it is known.
    pub(super) filter: Option<Filter>,
    pub(super) partitions: Vec<Progress>,
}

/// A checkpoint's part for one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    /// The last sequence from before the model began. Version 1 does not say.
    pub(super) start: Option<u64>,
    /// The events that have been applied, or that the filter leaves out.
    pub(super) done: Sequences,
    /// Events that are known to have been given up on. One that comes after all is applied.
    pub(super) excused: Sequences,
    /// The last event that has been applied.
    pub(super) anchor: Option<Anchor>,
}

impl Progress {
    /// The events up to `last` of which it knows nothing.
    pub(super) fn unknown(&self, last: u64) -> Sequences {
        let all = Sequences::range(self.start.unwrap_or(0) + 1..=last);
        all.without(&self.done).without(&self.excused)
    }
}

impl Checkpoint {
    /// That of an empty model. `view` has the ledgers of `group`.
    pub(super) fn new(view: &View, group: &str, version: u32) -> Result<Self> {
        let (group, mut partitions, mut replay_due) = (view.group(group)?, Vec::new(), false);
        for (partition, origin) in view.partitions().zip(&group.origins) {
            let ledger = view.ledger(group, partition)?.1;
            // A group that has moved with no checkpoint to show for it was feeding something else,
            // or has been sought past events. Only where it was created to start is meant.
            replay_due |= ledger.cursor() > origin.skipped + 1;
            replay_due |= origin.epoch > 1 && origin.skipped > 0;
            partitions.push(Progress { start: Some(origin.skipped), ..Progress::default() });
        }
        let (stream, generation) = (view.stream.id, Tag::random());
        Ok(Self { stream, generation, replay_due, version, filter: None, partitions })
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        Self::parse(bytes).map_err(|error| error.about("its checkpoint"))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let CheckpointV2 { base, version, filter, partitions } =
            match envelope::open(bytes, VERSION)? {
                (1, body) => {
                    let base: CheckpointV1 = envelope::parse(body)?;
                    let partitions = vec![Default::default(); base.done.len()];
                    CheckpointV2 { base, version: 0, filter: None, partitions }
                }
                (_, body) => envelope::parse(body)?,
            };
        let CheckpointV1 { stream, generation, replay_due, done, anchors } = base;
        let filter = filter.map(|json| serde_json::from_str(&json)).transpose();
        let filter = filter.map_err(|_| envelope::damaged("its filter does not decode"))?;
        let partitions = partitions.into_iter().zip(done).zip(anchors);
        let partitions = partitions.map(|(((start, excused), done), anchor)| Progress {
            start,
            done,
            excused,
            anchor: anchor.map(Anchor::from),
        });
        Ok(Self {
            stream,
            generation,
            replay_due,
            version,
            filter,
            partitions: partitions.collect(),
        })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let Self { stream, generation, replay_due, version, .. } = *self;
        let each = || self.partitions.iter();
        let done = each().map(|it| it.done.clone()).collect();
        let anchors = each().map(|it| it.anchor.map(Into::into)).collect();
        let json = |filter| serde_json::to_string(filter).expect("a filter has a JSON form");
        let stored = CheckpointV2 {
            base: CheckpointV1 { stream, generation, replay_due, done, anchors },
            version,
            filter: self.filter.as_ref().map(json),
            partitions: each().map(|it| (it.start, it.excused.clone())).collect(),
        };
        envelope::seal(VERSION, &stored).into()
    }

    /// Fails if the positions in here are not those of `stream`.
    pub(super) fn check(&self, stream: &StreamRef) -> Result<()> {
        if self.stream == stream.id && self.partitions.len() == stream.partitions as usize {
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
        let anchor = |at: Position| self.partitions[at.partition() as usize].anchor;
        let anchored = view.partitions().zip(&self.partitions);
        let anchored = anchored.filter_map(|(at, it)| Some(Position::new(at, it.anchor?.sequence)));
        let retained: Vec<_> =
            anchored.filter(|at| at.sequence() > view.catalog.floor(at.partition())).collect();
        let marks = match retained.is_empty() {
            true => Vec::new(),
            false => link.retry(|| link.store.marks(&view.stream, &retained)).await?,
        };
        let same = |mark: &Mark| {
            anchor(mark.position) == Some(Anchor::new(mark.position.sequence(), &mark.id))
        };
        let reached = |(it, &head): (&Progress, &u64)| it.done.last() <= Some(head);
        if marks.iter().all(same) && self.partitions.iter().zip(&view.heads).all(reached) {
            return Ok(());
        }
        let message = "its read model has events that the log lacks, which must have been restored \
                       from a backup; rebuild it with Processor::rebuild";
        Err(Error::new(ErrorKind::Diverged, message))
    }

    /// Whether it is `earlier`, or has come from that by applying more.
    pub(super) fn follows(&self, earlier: &Self) -> bool {
        let has_all = |(now, then): (&Progress, &Progress)| then.done.without(&now.done).is_empty();
        (self.generation, &self.filter) == (earlier.generation, &earlier.filter)
            && self.partitions.iter().zip(&earlier.partitions).all(has_all)
    }

    /// Whether any event before the last of `records` is neither among them nor known here.
    pub(super) fn has_gap_before(&self, records: &[Record]) -> bool {
        let mut batch = vec![Sequences::default(); self.partitions.len()];
        for record in records {
            batch[record.position().partition() as usize].insert(record.sequence());
        }
        let has_gap = |(progress, batch): (&Progress, Sequences)| {
            batch.last().is_some_and(|last| !progress.unknown(last).without(&batch).is_empty())
        };
        self.partitions.iter().zip(batch).any(has_gap)
    }

    /// Notes that the event at `position` is being given up on.
    pub(super) fn excuse(&mut self, position: Position) {
        let progress = &mut self.partitions[position.partition() as usize];
        if !progress.done.contains(position.sequence()) {
            progress.excused.insert(position.sequence());
        }
    }

    /// Notes an event as applied, and says whether it was new.
    pub(super) fn insert(&mut self, record: &Record) -> bool {
        let sequence = record.sequence();
        let progress = &mut self.partitions[record.position().partition() as usize];
        if progress.anchor.is_none_or(|anchor| anchor.sequence < sequence) {
            progress.anchor = Some(Anchor::of(record));
        }
        if progress.excused.contains(sequence) {
            progress.excused.take(&Sequences::range(sequence..=sequence));
        }
        progress.done.insert(sequence)
    }
}
