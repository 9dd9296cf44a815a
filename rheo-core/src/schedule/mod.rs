//! Scheduled events. They need nothing of a backend: they wait as rows of a [companion] stream.
//!
//! | Module | Job |
//! |---|---|
//! | `row` | The stored form of each kind of row |
//! | `setup` | Making the companion, and rows for it |
//! | `outcome` | Deciding once what becomes of a waiting row: it is sent, cancelled or carried forward |
//! | `repeat` | Knowing an id again after its first row has been carried forward and trimmed |
//! | `sender` | Sending what is due, in order, when the companion's group delivers it |
//! | `host` | Running one sender for all of a log's consumers of a stream |

mod host;
mod outcome;
mod repeat;
mod row;
mod sender;
mod setup;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{Stream, TryFutureExt, TryStreamExt, future::ready};
pub(crate) use host::{Senders, nothing_is_due};
use outcome::Outcome;
pub(crate) use row::waiting;
pub use setup::Scheduling;
pub(crate) use setup::enable;

use crate::{
    Error, ErrorKind, Event, Format, Log, Result, Timestamp, Totals, companion,
    ledger::Sequences,
    link::Link,
    model::time::{self, Micros},
    store::StreamRef,
};

/// When scheduled events enter their stream. A [`Timestamp`] or a [`Duration`] converts into one.
/// Both go by the database's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Due {
    micros: Micros,
    is_delay: bool,
    keeps_times: bool,
}

impl Due {
    /// Leaves each event's own time as it is. Otherwise that becomes the moment when it was due.
    #[must_use]
    pub fn keep_times(self) -> Self {
        Self { keeps_times: true, ..self }
    }
}

impl From<Timestamp> for Due {
    fn from(time: Timestamp) -> Self {
        Self { micros: time::floor(time), is_delay: false, keeps_times: false }
    }
}

impl From<Duration> for Due {
    fn from(delay: Duration) -> Self {
        Self { micros: time::micros(delay), is_delay: true, keeps_times: false }
    }
}

/// An event that is yet to be sent, from [`Log::scheduled`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScheduledEvent {
    /// The event, as it will be appended.
    pub event: Event,
    /// The stream that it will enter. Only a workflow's can be another than the one that was listed.
    pub stream: String,
    /// When it is due.
    pub due: Timestamp,
}

/// # Scheduled events
impl Log {
    /// Stores `events`, all or none, to be appended to `stream` when they are `due`.
    ///
    /// Each is appended once and never early, in the order in which they are due, by any process
    /// that consumes or tails the stream. Its time becomes the moment when it was due.
    ///
    /// An id is scheduled once. While it waits, and for at least a day after it was scheduled,
    /// scheduling it again changes nothing and counts as a duplicate. To move an event, cancel it and
    /// schedule a new id.
    ///
    /// ```
    /// # use {rheo_core::prelude::*, std::time::Duration};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rheo_core::Result<()> {
    /// # let log = Log::memory();
    /// # log.create_stream("mail").await?;
    /// let reminder = Event::json("remind", &"ada")?.with_id("reminder-7");
    /// log.schedule("mail", Duration::from_hours(24), [reminder]).await?;
    /// assert!(log.unschedule("mail", "reminder-7").await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`append`](Self::append).
    ///
    /// # Cancel safety
    /// The events may still be scheduled. Scheduling the same events again is safe.
    pub async fn schedule(
        &self,
        stream: &str,
        due: impl Into<Due>,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<Totals> {
        let (due, events) = (due.into(), Vec::from_iter(events));
        let mut rows = Scheduling::rows_now(self, stream, due, events).await?;
        let carried = match self.carried_among(stream, &rows).await {
            // A role that may only append leaves its repeats for the sender to drop.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => {
                BTreeSet::new()
            }
            carried => carried?,
        };
        let given = rows.len() as u64;
        rows.retain(|row| row.correlation().is_none_or(|id| !carried.contains(id)));
        let Totals { appended, .. } = self.append_waiting(stream, rows).await?;
        Ok(Totals { appended, duplicates: given - appended })
    }

    /// The ids of the events in `rows` that wait in carried rows already.
    async fn carried_among(&self, stream: &str, rows: &[Event]) -> Result<BTreeSet<String>> {
        let name = Scheduling::name(stream)?;
        let find = |link: Arc<Link>| async move { link.known_stream(&name).await };
        let schedule = self.link.run(find).await?;
        repeat::carried(self, &schedule, rows.iter().filter_map(Event::correlation).collect()).await
    }

    /// Appends rows from [`waiting`] to the companion of `stream`, which is made if need be.
    pub(crate) async fn append_waiting(&self, stream: &str, rows: Vec<Event>) -> Result<Totals> {
        let name = Scheduling::name(stream)?;
        let answers = match self.append(&name, rows.clone()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Scheduling::enable(self, stream).await?;
                self.append(&name, rows).await?
            }
            answers => answers?,
        };
        let duplicates = answers.iter().filter(|answer| answer.is_duplicate()).count() as u64;
        Ok(Totals { appended: answers.len() as u64 - duplicates, duplicates })
    }

    /// The events of `stream` that have been neither sent nor cancelled, the soonest first.
    pub fn scheduled(
        &self,
        stream: &str,
    ) -> impl Stream<Item = Result<ScheduledEvent>> + Send + Unpin + use<> {
        let (log, stream) = (self.clone(), stream.to_owned());
        let begin = async move {
            let mut rows = None;
            if let Some(schedule) = log.schedule_of(&stream).await? {
                let (decided, carried) = log.decided(&schedule).await?;
                let waiting = log.query(&schedule.name).type_like(row::WAITING).into_stream();
                rows = Some(waiting.try_filter_map(move |row| {
                    let waits = row.format() != Format::Erased
                        && !decided.contains(row.sequence())
                        && row::new_id(&row).is_none_or(|id| !carried.contains(id));
                    ready(waits.then(|| row::open(&row, &stream)).transpose())
                }));
            }
            Ok(futures::StreamExt::flatten(futures::stream::iter(rows)))
        };
        Box::pin(begin.try_flatten_stream())
    }

    /// The waiting rows that have an outcome, and the ids of the events that have been carried forward.
    async fn decided(&self, schedule: &StreamRef) -> Result<(Sequences, BTreeSet<String>)> {
        let (mut decided, mut carried) = (Sequences::default(), BTreeSet::new());
        for outcome in [row::SENT, row::CANCELLED, row::CARRIED, row::REPEATED] {
            let mut rows = self.query(&schedule.name).event_type(outcome).into_stream();
            while let Some(outcome) = rows.try_next().await? {
                row::subject(&outcome).map(|sequence| decided.insert(sequence));
                // Of the outcomes, only a carried row has one.
                carried.extend(outcome.correlation().map(str::to_owned));
            }
        }
        Ok((decided, carried))
    }

    /// Cancels the scheduled event with this id. The answer is `true` if it will never be sent, and
    /// `false` if it is too late: the event is in its stream, or is on its way there.
    ///
    /// # Errors
    /// [`NotFound`](ErrorKind::NotFound) if the id is neither scheduled nor in the stream. A
    /// cancelled event is remembered for at least a day after it was scheduled.
    ///
    /// # Cancel safety
    /// The event may still be cancelled. Call it again for the answer.
    pub async fn unschedule(&self, stream: &str, id: &str) -> Result<bool> {
        let mut tried = Sequences::default();
        let mut cancelled = None;
        if let Some(schedule) = self.schedule_of(stream).await? {
            // A row that is carried forward meanwhile has a copy, which the next round finds.
            loop {
                let mut rows = self.query(&schedule.name).correlation(id).await?;
                rows.retain(|row| tried.insert(row.sequence()));
                if rows.is_empty() {
                    break;
                }
                for outcome in outcome::decide(self, &schedule, &rows, row::cancelled).await? {
                    match outcome {
                        Outcome::Other(row) if row.event_type() == row::SENT => return Ok(false),
                        Outcome::Other(row) if row.event_type() != row::CANCELLED => {}
                        Outcome::Trimmed => {}
                        Outcome::Own | Outcome::Other(_) => cancelled = Some(true),
                    }
                }
            }
        }
        if cancelled.is_none() && self.query(stream).id(id).first().await?.is_some() {
            return Ok(false);
        }
        cancelled.ok_or_else(|| {
            let message = format!("stream {stream:?} has no scheduled event with the id {id:?}");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// The companion of `stream`, if it has ever had a scheduled event.
    async fn schedule_of(&self, stream: &str) -> Result<Option<StreamRef>> {
        let stream = stream.to_owned();
        let find = async move |link: Arc<Link>| {
            link.stream(&stream).await?;
            let name = stream + companion::SCHEDULED;
            Ok(link.retry(|| link.store.load_stream(&name)).await?.map(|row| row.stream))
        };
        self.link.run(find).await
    }
}
