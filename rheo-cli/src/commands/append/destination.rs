//! Where `rheo append` puts its events: in the stream now, or in its schedule.

use anyhow::{Result, anyhow};
use futures::SinkExt;
use rheo_core::{Appender, Due, Error, ErrorKind, Event, Log, Totals};

use crate::input;

#[derive(Debug)]
pub(super) enum Destination {
    Stream(Appender),
    Schedule(Schedule),
}

#[derive(Debug)]
pub(super) struct Schedule {
    log: Log,
    stream: String,
    due: Due,
    totals: Totals,
}

impl Destination {
    pub(super) async fn open(log: &Log, stream: &str, due: Option<Due>) -> Result<Self> {
        let Some(due) = due else { return Ok(Self::Stream(log.appender(stream).await?)) };
        let (log, stream) = (log.clone(), stream.to_owned());
        Ok(Self::Schedule(Schedule { log, stream, due, totals: Totals::default() }))
    }

    /// Takes events, each with its line in the input `name`, up to the first that is refused.
    pub(super) async fn feed(&mut self, events: Vec<(u64, Event)>, name: &str) -> Result<()> {
        let placed = |error: Error, line| match error.kind() {
            ErrorKind::Invalid => anyhow!(error).context(input::place(name, line)),
            _ => error.into(),
        };
        match self {
            Self::Stream(appender) => {
                for (line, event) in events {
                    appender.feed(event).await.map_err(|error| placed(error, line))?;
                }
            }
            Self::Schedule(schedule) => match schedule.add(&events).await {
                // A batch is all or nothing, so the events before the bad one go singly.
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    for one in events.chunks(1) {
                        schedule.add(one).await.map_err(|error| placed(error, one[0].0))?;
                    }
                }
                added => added?,
            },
        }
        Ok(())
    }

    /// Returns once all that it has taken is durable.
    pub(super) async fn flush(&mut self) -> Result<(), Error> {
        match self {
            Self::Stream(appender) => appender.flush().await,
            Self::Schedule(_) => Ok(()),
        }
    }

    pub(super) fn totals(&self) -> Totals {
        match self {
            Self::Stream(appender) => appender.totals(),
            Self::Schedule(schedule) => schedule.totals,
        }
    }
}

impl Schedule {
    async fn add(&mut self, events: &[(u64, Event)]) -> Result<(), Error> {
        if !events.is_empty() {
            let events = Vec::from_iter(events.iter().map(|(_, event)| event.clone()));
            let added = self.log.schedule(&self.stream, self.due, events).await?;
            self.totals.appended += added.appended;
            self.totals.duplicates += added.duplicates;
        }
        Ok(())
    }
}
