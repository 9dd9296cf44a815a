//! Trimming: load the catalogue and the ledgers, swap in higher floors, and only then delete.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::cut::Cut;
use crate::{
    Error, ErrorKind, Position, Query, Result,
    catalog::{Catalog, Policy},
    ledger_io::{Editor, LedgerReader},
    link::{Link, View, diverged},
    store::{Ledgers, Mark, StreamRef},
    telemetry,
};

/// The most that one step deletes: twice what a commit appends, so that a trimmer that takes turns
/// with a writer gains on it.
const STEP_ROWS: u64 = 8192;
const STEP_BYTES: u64 = 16 << 20;

/// Partitions that are deleted from at once. Most of a pool is left for other work.
const DELETERS: usize = 3;

/// What a trim removed, or would remove.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trimmed {
    /// Events that go.
    pub events: u64,
    /// Events that stay.
    pub retained: u64,
    /// Each group that held the trim back, with how many events past the limits are kept for it.
    pub held_back: BTreeMap<String, u64>,
    /// Each group that a forced trim overtook, with the most events that it can have missed.
    pub overtaken: BTreeMap<String, u64>,
}

/// What a trim is asked to do.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TrimOptions {
    /// Limits to go by in place of the stream's own.
    pub(crate) limits: Option<Policy>,
    pub(crate) force: bool,
    pub(crate) dry_run: bool,
}

/// Raises the floors. Returns what that hides, and the floors as they now stand. `view` has
/// every ledger.
///
/// A group that is created or sought meanwhile swaps the catalogue too, so either this starts
/// again and sees the group, or the group sees the new floors.
pub(crate) async fn raise_floors(
    link: &Arc<Link>,
    mut view: View,
    options: TrimOptions,
) -> Result<(Trimmed, Vec<u64>)> {
    loop {
        if view.catalog.policy.holds_state && !options.force {
            return Err(holds_state(&view.stream));
        }
        let limits = options.limits.unwrap_or(view.catalog.policy);
        let cut = match find_cut(link, &view, limits).await? {
            Ok(cut) => cut,
            Err(missing) => {
                view = view_past(link, &view, missing).await?;
                continue;
            }
        };
        let (trimmed, floors) = decide(link, &view, &cut, options.force).await?;
        if options.dry_run || trimmed.events == 0 {
            return Ok((trimmed, view.catalog.floors));
        }
        let mut next = Catalog { floors, ..view.catalog.clone() };
        note_last_trimmed(link, &view, &mut next).await?;
        if link.swap_catalog(&view, &next).await? {
            return Ok((trimmed, next.floors));
        }
        view = link.view_of(&view.stream, Ledgers::All).await?;
        // Either the swap landed and its reply was lost, or another trim did the same.
        if view.catalog.floors.iter().zip(&next.floors).all(|(is, asked)| is >= asked) {
            return Ok((trimmed, view.catalog.floors));
        }
    }
}

/// Notes in `next` the last event that its floors take from each group that asks. By that, a projector
/// with a filter can tell whether its read model lacks any that can no longer be read.
async fn note_last_trimmed(link: &Arc<Link>, view: &View, next: &mut Catalog) -> Result<()> {
    for group in next.groups.iter_mut().filter(|group| !group.settings.filter.is_empty()) {
        let partitions = view.partitions().zip(&next.floors).zip(&mut group.last_trimmed);
        for ((partition, &floor), last) in partitions {
            let first = view.catalog.floor(partition) + 1;
            if first > floor {
                continue;
            }
            let range = Position::new(partition, first)..=Position::new(partition, floor);
            let dead = link.dead_sequences(&view.stream, group.id, range.clone()).await?;
            let query = Query::new(link.clone(), &view.stream.name).positions(range);
            let query = query.matching(group.settings.filter.clone()).by_position().descending();
            let mut matches = query.limit(dead.len() as usize + 1).into_stream();
            while let Some(record) = matches.try_next().await? {
                if !dead.contains(record.sequence()) {
                    *last = record.sequence();
                    break;
                }
            }
        }
    }
    Ok(())
}

/// The floors that `limits` ask for, or else a row that was needed and is gone.
async fn find_cut(link: &Link, view: &View, limits: Policy) -> Result<Result<Vec<u64>, Position>> {
    let now = view.clock.at(Instant::now()).earliest;
    let mut cut = Cut::new(limits, now, &view.catalog.floors, &view.heads);
    while let wanted @ [_, ..] = &cut.wanted()[..] {
        let marks = link.retry(|| link.store.marks(&view.stream, wanted)).await?;
        if marks.len() < wanted.len()
            && let Some(&missing) =
                wanted.iter().find(|&&at| marks.iter().all(|mark| mark.position != at))
        {
            return Ok(Err(missing));
        }
        cut.learn(marks);
    }
    Ok(Ok(cut.floors()))
}

/// A fresh view, if another trim explains why a row is `missing`.
async fn view_past(link: &Link, view: &View, missing: Position) -> Result<View> {
    let view = link.view_of(&view.stream, Ledgers::All).await?;
    if view.catalog.floor(missing.partition()) < missing.sequence() {
        return Err(diverged(&view.stream, format_args!("the event at {missing} is missing")));
    }
    Ok(view)
}

/// Deletes the rows at or below `floors`, whoever raised them. If the log is closing, each
/// partition gets one step, and the next trim does the rest.
pub(crate) async fn delete_trimmed(link: &Link, stream: &StreamRef, floors: &[u64]) -> Result<()> {
    let floors = (0..).zip(floors).filter(|&(_, &floor)| floor > 0);
    let floors: Vec<_> = floors.map(|(number, &floor)| Position::new(number, floor)).collect();
    if floors.is_empty() {
        return Ok(());
    }
    // The oldest rows go first, so a partition has work left only while its floor has a row.
    let left = link.retry(|| link.store.marks(stream, &floors)).await?;
    let deletions = stream::iter(left).map(|floor| delete_through(link, stream, floor));
    // Collected whole before any error is looked at, since no call may be dropped halfway.
    let results: Vec<_> = deletions.buffer_unordered(DELETERS).collect().await;
    results.into_iter().collect()
}

async fn delete_through(link: &Link, stream: &StreamRef, floor: Mark) -> Result<()> {
    let typical = floor.payload_bytes.max(floor.offset / floor.position.sequence()).max(1);
    let step = (STEP_BYTES / typical).clamp(1, STEP_ROWS);
    loop {
        let delete = || link.store.delete_events(stream, floor.position, step as usize);
        let deleted = link.retry(delete).await?;
        telemetry::trimmed(&stream.name, deleted);
        if deleted < step || link.closed.is_cancelled() {
            return Ok(());
        }
    }
}

/// How far the groups let each partition go towards `cut`.
async fn decide(link: &Link, view: &View, cut: &[u64], force: bool) -> Result<(Trimmed, Vec<u64>)> {
    let (mut trimmed, mut floors) = (Trimmed::default(), cut.to_vec());
    for (partition, &cut) in view.partitions().zip(cut) {
        if cut <= view.catalog.floor(partition) {
            continue;
        }
        for group in &view.catalog.groups {
            let mut reader = LedgerReader::new(view, group, partition)?;
            // A holder may still have events that an earlier forced trim passed.
            let frontier = reader.ledger.frontier().max(view.catalog.floor(partition));
            if frontier >= cut {
                continue;
            }
            let name = group.name.clone();
            if force {
                let missed = reader.unsettled_through(link, cut).await?;
                *trimmed.overtaken.entry(name).or_default() += missed;
            } else {
                *trimmed.held_back.entry(name).or_default() += cut - frontier;
                floors[partition as usize] = floors[partition as usize].min(frontier);
            }
        }
    }
    for (partition, floor) in view.partitions().zip(&floors) {
        trimmed.events += floor - view.catalog.floor(partition);
        trimmed.retained += view.head(partition).saturating_sub(*floor);
    }
    Ok((trimmed, floors))
}

/// After a forced trim, has each group give up the trimmed events in its pages. Otherwise it would
/// count them as unsettled, and hold their keys back, until each came due.
pub(crate) async fn drop_from_pages(link: &Link, stream: &StreamRef) -> Result<()> {
    let view = link.view_of(stream, Ledgers::All).await?;
    for group in &view.catalog.groups {
        for partition in view.partitions() {
            match Editor::new(link, &view, group, partition)?.drop_trimmed().await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => result?,
            }
        }
    }
    Ok(())
}

pub(crate) fn holds_state(stream: &StreamRef) -> Error {
    let message = format!(
        "a workflow rebuilds its state from stream {:?}, so the stream cannot have a retention \
         policy, and can be trimmed only by a forced trim",
        stream.name
    );
    Error::new(ErrorKind::Conflict, message)
}
