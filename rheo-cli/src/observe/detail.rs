//! What the pages below the overview are about, and the bounded read that fills each.

use std::{collections::BTreeMap, time::Duration};

use futures::{Stream, TryStreamExt};
use rheo_core::{
    DeadLetter, Error, ErrorKind, EventState, Explanation, GroupInfo, Log, PendingEvent, Position,
    Record, Result,
};

use crate::reader_group::is_reader_group;

/// A stream's latest events: a few screens of them.
const LATEST: usize = 200;
/// Pending events or dead letters. This many take the library one step.
const LISTED: usize = 1000;
/// A list ends early once its payloads pass this, which is what one such step may hold.
const LISTED_BYTES: usize = 4 << 20;

/// What a page is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    Stream(String),
    Group {
        stream: String,
        group: String,
        tab: Tab,
    },
    /// With its id, an event is found even if only a dead letter is left of it.
    Event {
        stream: String,
        position: Position,
        id: Option<String>,
    },
}

/// The lists of a group's page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tab {
    Consumers,
    Pending,
    Dead,
    Partitions,
}

/// What was read about a subject.
#[derive(Clone, Debug)]
pub(super) struct Detail {
    pub(super) settings: Option<GroupInfo>,
    pub(super) rows: Rows,
    /// How many events were read, if there may be more.
    pub(super) cut_at: Option<usize>,
}

#[derive(Clone, Debug)]
pub(super) enum Rows {
    Latest(Vec<Record>),
    Consumers(Vec<Holder>),
    Pending(Vec<PendingEvent>),
    Dead(Vec<DeadLetter>),
    /// The overview has them already.
    Partitions,
    Event(Explanation),
}

/// A consumer and what it holds.
#[derive(Clone, Debug)]
pub(super) struct Holder {
    pub(super) name: String,
    pub(super) events: u64,
    /// How many of them are under a lease that has run out.
    pub(super) expired: u64,
    /// The one that it has had for longest, for how long, and on which attempt.
    pub(super) oldest: Record,
    pub(super) held: Duration,
    pub(super) attempt: u32,
}

impl Subject {
    pub(super) fn event(record: &Record) -> Self {
        let (stream, id) = (record.stream().into(), Some(record.id().into()));
        Self::Event { stream, position: record.position(), id }
    }
}

impl Tab {
    pub(super) const ALL: [Self; 4] =
        [Self::Consumers, Self::Pending, Self::Dead, Self::Partitions];
}

impl Rows {
    /// The event that each row leads to. Those of an event are its lineage, causes first.
    pub(super) fn records(&self) -> Vec<&Record> {
        match self {
            Self::Latest(records) => records.iter().collect(),
            Self::Consumers(holders) => holders.iter().map(|holder| &holder.oldest).collect(),
            Self::Pending(events) => events.iter().map(|event| &event.record).collect(),
            Self::Dead(letters) => letters.iter().map(|letter| &letter.record).collect(),
            Self::Partitions => Vec::new(),
            Self::Event(story) => {
                story.causes.iter().rev().chain([&story.record]).chain(&story.effects).collect()
            }
        }
    }
}

pub(super) async fn read(log: &Log, subject: &Subject) -> Result<Detail> {
    match subject {
        Subject::Stream(stream) => {
            let latest = log.query(stream).descending().limit(LATEST).into_stream();
            let (records, cut_at) = first(latest, LATEST, |record| record).await?;
            Ok(Detail { settings: None, rows: Rows::Latest(records), cut_at })
        }
        Subject::Group { stream, group, tab } => read_group(log, stream, group, *tab).await,
        Subject::Event { stream, position, id } => {
            let id = match id {
                Some(id) => id.clone(),
                None => id_at(log, stream, *position).await?,
            };
            let mut story = log.explain(stream, &id).partition(position.partition()).await?;
            story.groups.retain(|group, _| !is_reader_group(group));
            Ok(Detail { settings: None, rows: Rows::Event(story), cut_at: None })
        }
    }
}

async fn read_group(log: &Log, stream: &str, group: &str, tab: Tab) -> Result<Detail> {
    let settings = Some(log.group(stream, group).await?);
    let (rows, cut_at) = match tab {
        Tab::Consumers | Tab::Pending => {
            let pending = log.pending(stream, group).limit(LISTED).into_stream();
            let (events, cut_at) = first(pending, LISTED, |event| &event.record).await?;
            match tab {
                Tab::Consumers => (Rows::Consumers(holders(events)), cut_at),
                _ => (Rows::Pending(events), cut_at),
            }
        }
        Tab::Dead => {
            let dead = log.dead_letters(stream, group).limit(LISTED).into_stream();
            let (letters, cut_at) = first(dead, LISTED, |letter| &letter.record).await?;
            (Rows::Dead(letters), cut_at)
        }
        Tab::Partitions => (Rows::Partitions, None),
    };
    Ok(Detail { settings, rows, cut_at })
}

async fn id_at(log: &Log, stream: &str, position: Position) -> Result<String> {
    let found = log.query(stream).positions(position..=position).by_position().first().await?;
    found.map(|record| record.id().to_owned()).ok_or_else(|| {
        let message = format!("stream {stream:?} has no event at {position}; was it trimmed?");
        Error::new(ErrorKind::NotFound, message)
    })
}

/// The first `most` items, or fewer if they are large, and their number if more may follow.
async fn first<T>(
    mut items: impl Stream<Item = Result<T>> + Unpin,
    most: usize,
    record: impl Fn(&T) -> &Record,
) -> Result<(Vec<T>, Option<usize>)> {
    let (mut taken, mut bytes) = (Vec::new(), 0);
    while taken.len() < most && bytes < LISTED_BYTES {
        let Some(item) = items.try_next().await? else { return Ok((taken, None)) };
        bytes += record(&item).payload().len();
        taken.push(item);
    }
    let cut_at = Some(taken.len());
    Ok((taken, cut_at))
}

/// Those that hold any of `events`, by name.
fn holders(events: Vec<PendingEvent>) -> Vec<Holder> {
    let mut holders = BTreeMap::new();
    for PendingEvent { record, state, .. } in events {
        let EventState::InFlight { consumer, held, attempt, expired, .. } = state else { continue };
        let holder = holders.entry(consumer).or_insert_with_key(|name| {
            let (name, oldest) = (name.clone(), record.clone());
            Holder { name, events: 0, expired: 0, oldest, held, attempt }
        });
        holder.events += 1;
        holder.expired += u64::from(expired);
        if held > holder.held {
            (holder.oldest, holder.held, holder.attempt) = (record, held, attempt);
        }
    }
    holders.into_values().collect()
}
