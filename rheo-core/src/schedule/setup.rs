//! Making a stream's companion, and the rows that wait in it.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Due, row};
use crate::{
    Event, Filter, Log, Result, Start,
    catalog::{Catalog, Group, Origin, Settings},
    companion,
    link::Link,
    model::{limits, time},
    store::{CatalogRow, GroupId, Ledgers, StreamRef, StreamRow},
};

/// The companion's group. It snoozes each waiting row until it is due.
pub(super) const GROUP: &str = "sender";

/// How long a row is kept once it is settled, so that its id is known and a cancellation answered.
const KEPT: Duration = Duration::from_hours(24);

/// How late the events that a sender had in hand are when it dies.
const LEASE: Duration = Duration::from_secs(10);

/// How often an event is tried again when its stream is missing, at the least.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// What a backend needs to schedule events inside the application's transaction. It appends the
/// [`rows`](Self::rows) to the stream of that [`name`](Self::name), as it would any events.
#[derive(Debug)]
#[non_exhaustive]
pub struct Scheduling {
    /// The catalogue to give the parent, unless it has that already. This comes first.
    pub parent_catalog: Option<CatalogRow>,
    /// The stream to create, unless its name is taken.
    pub stream: StreamRef,
    /// That stream's catalogue.
    pub catalog: CatalogRow,
}

impl Scheduling {
    /// The name of the stream in which the scheduled events of `parent` wait.
    pub fn name(parent: &str) -> Result<Arc<str>> {
        Ok(companion::wanted(parent, companion::SCHEDULED)?.name)
    }

    /// Makes that stream if it is missing, through the log's own connections.
    pub async fn enable(log: &Log, parent: &str) -> Result<()> {
        let parent = parent.to_owned();
        log.link.run(|link| async move { enable(&link, &parent).await }).await
    }

    /// The writes that [`enable`](Self::enable) makes, for a backend that must make them itself.
    pub fn new(parent: &StreamRow) -> Result<Self> {
        let mut marked = Catalog::decode(&parent.stream, &parent.catalog.bytes)?;
        let was_marked = std::mem::replace(&mut marked.policy.has_scheduled, true);
        let mut catalog = Catalog::new(vec![0]);
        catalog.policy.max_age = Some(time::micros(KEPT));
        catalog.groups.push(Group {
            id: GroupId::random(),
            name: GROUP.into(),
            epoch: 1,
            start: Start::Beginning,
            origins: vec![Origin { skipped: 0, epoch: 1 }],
            settings: Settings {
                max_attempts: u32::MAX,
                lease: time::micros(LEASE),
                max_retry_delay: time::micros(MAX_RETRY_DELAY),
                filter: Filter::new().type_like(row::WAITING),
                ..Settings::default()
            },
            paused: false,
            last_trimmed: Vec::new(),
        });
        Ok(Self {
            parent_catalog: (!was_marked).then(|| marked.row()),
            stream: companion::wanted(&parent.stream.name, companion::SCHEDULED)?,
            catalog: catalog.row(),
        })
    }

    /// The rows in which `events` wait. `now` is the database's clock, in microseconds since 1970.
    ///
    /// # Errors
    /// If `parent` would refuse one of the events.
    pub fn rows(
        parent: &StreamRef,
        due: Due,
        now: i64,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<Vec<Event>> {
        let at = if due.is_delay { now.saturating_add(due.micros) } else { due.micros };
        let rows = events.into_iter().enumerate().map(|(index, event)| {
            limits::check_event(&event, parent.max_payload).map_err(|error| {
                error.about(format_args!("event {index} for stream {:?}", parent.name))
            })?;
            Ok(row::waiting(event, None, at, due.keeps_times))
        });
        rows.collect()
    }

    /// The same, reading the stream and the clock through the log's own connections.
    pub async fn rows_now(
        log: &Log,
        parent: &str,
        due: Due,
        events: Vec<Event>,
    ) -> Result<Vec<Event>> {
        let parent = parent.to_owned();
        let read = |link: Arc<Link>| async move {
            // A role that may only append can look a stream up, but cannot read the clock.
            if !due.is_delay {
                return Ok((link.stream(&parent).await?, 0));
            }
            let view = link.view(&parent, Ledgers::None).await?;
            Ok((view.stream, view.clock.at(Instant::now()).latest))
        };
        let (parent, now) = log.link.run(read).await?;
        Self::rows(&parent, due, now, events)
    }
}

/// Marks `parent` as having scheduled events, which its consumers notice, and makes the companion.
/// In that order, so that whoever finds the companion may append to it with no further look.
pub(crate) async fn enable(link: &Link, parent: &str) -> Result<()> {
    loop {
        let row = link.retry(|| link.store.load_stream(parent)).await?;
        let row = row.ok_or_else(|| StreamRef::missing(parent))?;
        let Scheduling { parent_catalog, stream, catalog } = Scheduling::new(&row)?;
        if let Some(marked) = parent_catalog {
            link.retry(|| link.store.swap_catalog(&row.stream, row.catalog.tag, &marked)).await?;
            link.store.signal(&row.stream);
            continue;
        }
        if link.retry(|| link.store.load_stream(&stream.name)).await?.is_none() {
            link.retry(|| link.store.create_stream(&stream, &catalog)).await?;
        }
        return Ok(());
    }
}
