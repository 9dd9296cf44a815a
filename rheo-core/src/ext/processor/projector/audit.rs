//! Holds a checkpoint against what its group has passed.
//!
//! A group can pass an event that the read model lacks: another consumer took it, the group was sought,
//! or the model's database was restored. So the group is not taken at its word. Each event that it has
//! passed must have been applied, fail the filter, or be known to have become a dead letter.

use std::sync::Arc;

use futures::TryStreamExt;

use super::checkpoint::{Checkpoint, Progress};
use crate::{
    Filter, Position, Query, Result,
    ext::processor::group::is_narrower,
    ledger::Sequences,
    link::{Link, View},
    store::{Ledgers, StreamRef},
};

/// What the log says of the events that a group has passed and a checkpoint did not know.
#[derive(Debug)]
pub(super) struct Audit {
    /// The group's filter.
    pub(super) filter: Filter,
    partitions: Vec<Passed>,
}

#[derive(Debug, Default)]
struct Passed {
    /// Those that the model must have.
    wanted: Sequences,
    dead: Sequences,
    /// Those that fail the filter. Of trimmed ones, only the last that passed it is known to have.
    filtered_out: Sequences,
    floor: u64,
}

/// Events that a read model lacks.
#[derive(Debug)]
pub(super) struct Gap {
    /// The first in each partition that has any.
    pub(super) firsts: Vec<Position>,
    /// Whether some have been trimmed, or may have been.
    pub(super) is_trimmed: bool,
    /// Whether later events have been applied.
    pub(super) is_overtaken: bool,
}

impl Audit {
    /// Its cost follows the events that `known` does not know, and is one call if there are none.
    pub(super) async fn take(
        link: Arc<Link>,
        stream: StreamRef,
        name: String,
        known: Arc<Checkpoint>,
    ) -> Result<Self> {
        let view = link.view_of(&stream, Ledgers::All).await?;
        let (group, mut partitions) = (view.group(&name)?, Vec::new());
        let filter = group.settings.filter.clone();
        for (partition, progress) in view.partitions().zip(&known.partitions) {
            let frontier = view.ledger(group, partition)?.1.frontier();
            let (unknown, floor) = (progress.unknown(frontier), view.catalog.floor(partition));
            let mut passed = Passed { floor, ..Passed::default() };
            if let (Some(first), Some(last)) = (unknown.first(), unknown.last()) {
                let range = Position::new(partition, first)..=Position::new(partition, last);
                passed.dead = link.dead_sequences(&stream, group.id, range.clone()).await?;
                passed.wanted = unknown.without(&passed.dead);
                if !filter.is_empty() {
                    let query = Query::new(link.clone(), &stream.name).matching(filter.clone());
                    let mut matches = query.positions(range).by_position().into_stream();
                    let mut matching = Sequences::default();
                    while let Some(record) = matches.try_next().await? {
                        matching.insert(record.sequence());
                    }
                    passed.filtered_out = passed.wanted.without(&matching);
                    passed.wanted.take(&passed.filtered_out);
                }
            }
            partitions.push(passed);
        }
        if partitions.iter().any(|passed| !passed.filtered_out.is_empty()) {
            // Read after the events, so that it knows of any trim that hid some.
            let view = link.view_of(&stream, Ledgers::None).await?;
            let trimmed = view.group(&name)?.last_trimmed.iter().zip(&view.catalog.floors);
            for (passed, (&last, &floor)) in partitions.iter_mut().zip(trimmed) {
                passed.wanted.add(&passed.filtered_out.take(&Sequences::range(last..=last)));
                passed.floor = floor;
            }
        }
        Ok(Self { filter, partitions })
    }

    /// Notes in `checkpoint` what has been explained, or else says what its model lacks. It must have
    /// been read after the audit was taken, so that it has every event whose ack the audit saw.
    pub(super) fn explain(
        &self,
        checkpoint: &mut Checkpoint,
        accept_gaps: bool,
    ) -> Result<(), Gap> {
        let mut gap = Gap { firsts: Vec::new(), is_trimmed: false, is_overtaken: false };
        for ((partition, passed), progress) in
            (0..).zip(&self.partitions).zip(&checkpoint.partitions)
        {
            if let Some(first) = passed.missing(progress).first() {
                gap.firsts.push(Position::new(partition, first));
                gap.is_trimmed |= first <= passed.floor;
                gap.is_overtaken |= progress.anchor.is_some_and(|last| last.sequence > first);
            }
        }
        if !gap.firsts.is_empty() && !accept_gaps {
            return Err(gap);
        }
        for (passed, progress) in self.partitions.iter().zip(&mut checkpoint.partitions) {
            let missing = passed.missing(progress);
            progress.done.add(&passed.filtered_out);
            progress.excused.add(&passed.dead.without(&progress.done));
            progress.excused.add(&missing);
        }
        Ok(())
    }
}

impl Passed {
    fn missing(&self, progress: &Progress) -> Sequences {
        self.wanted.without(&progress.done).without(&progress.excused)
    }
}

/// Has trims note the last event that they take from the group. `view` is the latest that was read.
pub(super) async fn track_trims(link: Arc<Link>, view: View, name: String) -> Result<()> {
    let mut next = view.catalog.clone();
    for group in next.groups.iter_mut().filter(|group| group.name == name) {
        group.last_trimmed = vec![0; group.origins.len()];
    }
    link.swap_catalog(&view, &next).await.map(drop)
}

/// What the model lacks because its group's filter is no longer `old`, if anything. `view` has the
/// group's ledgers.
pub(super) async fn left_out(
    link: Arc<Link>,
    view: View,
    name: String,
    old: Filter,
    known: Arc<Checkpoint>,
) -> Result<Option<Gap>> {
    let group = view.group(&name)?;
    let new = &group.settings.filter;
    if is_narrower(new, &old) {
        return Ok(None);
    }
    for (partition, progress) in view.partitions().zip(&known.partitions) {
        let frontier = view.ledger(group, partition)?.1.frontier();
        let first = Position::new(partition, progress.start.unwrap_or(0) + 1);
        let last = Position::new(partition, frontier.max(progress.done.last().unwrap_or(0)));
        let gap = |at, is_trimmed| Gap { firsts: vec![at], is_trimmed, is_overtaken: true };
        if first.sequence() <= view.catalog.floor(partition) {
            return Ok(Some(gap(first, true)));
        }
        let query = Query::new(link.clone(), &view.stream.name).matching(new.clone());
        let mut matches = query.positions(first..=last).by_position().into_stream();
        while let Some(record) = matches.try_next().await? {
            let was_passed =
                record.sequence() <= frontier || progress.done.contains(record.sequence());
            if was_passed && !old.matches(&record) {
                return Ok(Some(gap(record.position(), false)));
            }
        }
    }
    Ok(None)
}
