//! The first of a group's unfinished events and dead letters, and of a stream's scheduled events.

use futures::{Stream, TryStreamExt};
use rheo_core::{
    DeadLetter, ErrorKind, Event, EventState, GroupInfo, Lag, Log, PendingEvent, ScheduledEvent,
    Timestamp,
};

use super::rows::{Allowance, Preview, Row};
use crate::problem::Result;

/// What the group's screen reads at each refresh.
const WAITING: usize = 200;
const IN_FLIGHT: usize = 10;
const BLOCKING: usize = 50;

/// The dead letters that are read to be counted by reason.
const DEAD: usize = 10_000;

const SCHEDULED: usize = 50;

/// What follows a stream's name in that of the stream where its scheduled events wait.
pub(crate) const SCHEDULE_SUFFIX: &str = ".rheo-scheduled";

/// Listing scheduled events reads much of that stream, so it is not done past this size.
const SCHEDULE_EVENTS: u64 = 50_000;

/// The first items of a list.
pub(crate) struct First<T> {
    pub(crate) items: Vec<T>,
    /// Whether there are no others.
    pub(crate) is_all: bool,
}

pub(crate) struct Unfinished {
    pub(crate) settings: GroupInfo,
    pub(crate) waiting: First<(Row, EventState)>,
    pub(crate) in_flight: First<(Row, EventState)>,
    /// Dead letters, if any of them hold back their keys.
    pub(crate) blocking: Vec<Dead>,
}

pub(crate) struct Dead {
    pub(crate) row: Row,
    pub(crate) reason: String,
    pub(crate) attempts: u32,
    pub(crate) died_at: Timestamp,
}

pub(crate) struct Scheduled {
    pub(crate) id: String,
    pub(crate) event_type: String,
    pub(crate) key: Option<String>,
    pub(crate) due: Timestamp,
    pub(crate) payload: Preview,
}

async fn first<I, T>(
    mut items: impl Stream<Item = rheo_core::Result<I>> + Unpin,
    most: usize,
    event: fn(&I) -> &Event,
    keep: fn(I) -> T,
) -> Result<First<T>> {
    let (mut kept, mut allowance, mut goes_on) = (Vec::new(), Allowance::new(most), true);
    while let Some(item) = items.try_next().await? {
        if !goes_on {
            return Ok(First { items: kept, is_all: false });
        }
        goes_on = allowance.spend(event(&item));
        kept.push(keep(item));
    }
    Ok(First { items: kept, is_all: true })
}

pub(super) async fn unfinished(log: &Log, lag: &Lag) -> Result<Unfinished> {
    let pending = log.pending(&lag.stream, &lag.group);
    let list = |pending: rheo_core::Pending, most: usize| {
        let keep = |it: PendingEvent| (Row::of(&it.record), it.state);
        first(pending.limit(most + 1).into_stream(), most, |it| it.event(), keep)
    };
    Ok(Unfinished {
        settings: log.group(&lag.stream, &lag.group).await?,
        waiting: list(pending.clone().waiting(), WAITING).await?,
        in_flight: list(pending.in_flight(), IN_FLIGHT).await?,
        blocking: match lag.blocking() {
            0 => Vec::new(),
            _ => some_dead(log, &lag.stream, &lag.group, BLOCKING).await?.items,
        },
    })
}

pub(super) async fn dead(log: &Log, stream: &str, group: &str) -> Result<First<Dead>> {
    some_dead(log, stream, group, DEAD).await
}

async fn some_dead(log: &Log, stream: &str, group: &str, most: usize) -> Result<First<Dead>> {
    let keep = |it: DeadLetter| {
        let DeadLetter { record, reason, attempts, died_at, .. } = it;
        Dead { row: Row::of(&record), reason, attempts, died_at }
    };
    first(log.dead_letters(stream, group).into_stream(), most, |it| it.event(), keep).await
}

/// `None` if there are too many to list at little cost.
pub(super) async fn scheduled(log: &Log, stream: &str) -> Result<Option<First<Scheduled>>> {
    match log.stream(&format!("{stream}{SCHEDULE_SUFFIX}")).await {
        Ok(schedule) if schedule.events() > SCHEDULE_EVENTS => return Ok(None),
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => {
            return Err(error.into());
        }
        _ => {}
    }
    let keep = |ScheduledEvent { event, due, .. }| Scheduled {
        id: event.id().to_owned(),
        event_type: event.event_type().to_owned(),
        key: event.key().map(str::to_owned),
        due,
        payload: Preview::short(&event),
    };
    first(log.scheduled(stream), SCHEDULED, |it| &it.event, keep).await.map(Some)
}
