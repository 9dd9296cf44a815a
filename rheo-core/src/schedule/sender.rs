//! Sends the events that are due.
//!
//! The companion's group is the alarm, and sees that no row is forgotten. But it delivers by
//! position, and shares rows among processes. So a sender that is given a due row first goes through
//! the rows that were due before it, by the index on time, whoever holds those.

use std::{
    collections::{BTreeMap, btree_map},
    future::poll_fn,
    time::Duration,
};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    ScheduledEvent,
    outcome::{self, Outcome},
    repeat, row,
    setup::GROUP,
};
use crate::{
    Bookmark, Error, ErrorKind, Event, Filter, Format, Log, Record, Result, Verdict,
    backoff::Backoff,
    companion,
    ledger::Sequences,
    link::View,
    model::{
        ids, limits,
        time::{self, CLOCK_TOLERANCE, Micros},
    },
    query::Test,
    read::Lookup,
    store::{Ledgers, StreamRef, Tag},
};

/// Rows that share a commit.
const BATCH: usize = 1000;

/// A row that has waited this long is carried forward, since it holds back the trimming of every row
/// after it. It is looked at again within twice this, at a random moment, so that rows which were
/// stored together do not all come back together.
const CARRY_AFTER: Duration = Duration::from_hours(3 * 24);

/// Sends one stream's scheduled events.
pub(super) struct Sender {
    log: Log,
    parent: StreamRef,
    schedule: StreamRef,
    stop: CancellationToken,
    /// How far, in order of due time, the senders are known to have been through the rows.
    through: Bookmark,
    /// Rows that it has finished with, and that the group has not delivered to it since.
    finished: Sequences,
}

impl Sender {
    pub(super) async fn new(log: Log, parent: StreamRef, stop: CancellationToken) -> Result<Self> {
        let name = format!("{}{}", parent.name, companion::SCHEDULED);
        let schedule = log.link.run(|link| async move { link.stream(&name).await }).await?;
        let (through, finished) = (row::beginning(), Sequences::default());
        Ok(Self { log, parent, schedule, stop, through, finished })
    }

    pub(super) fn schedule(&self) -> &StreamRef {
        &self.schedule
    }

    /// Works on what the group delivers, until it is stopped or meets a fatal fault.
    pub(super) async fn consume(&mut self) -> Result<()> {
        let mut consumer = self.log.consumer(&self.schedule.name, GROUP).await?;
        let (control, stop, mut rest) =
            (consumer.control(), self.stop.clone(), Backoff::for_faults());
        let result = loop {
            let next = poll_fn(|cx| consumer.poll_many(cx, BATCH));
            let Some(Some(batch)) = stop.run_until_cancelled(next).await else { break Ok(()) };
            let rows: Vec<_> = batch.iter().map(|delivery| delivery.record().clone()).collect();
            match self.verdicts(&rows).await {
                Ok(verdicts) => {
                    batch.into_iter().zip(verdicts).for_each(|(it, verdict)| it.settle(verdict));
                    rest.reset();
                }
                Err(error) => {
                    batch.into_iter().for_each(|delivery| delivery.release());
                    if stop.is_cancelled() {
                        break Ok(());
                    } else if error.is_fatal() {
                        break Err(error);
                    }
                    tracing::warn!("scheduled events are waiting for the database: {error}");
                    stop.run_until_cancelled(sleep(rest.next())).await;
                }
            }
        };
        drop(consumer);
        result.and(control.closed().await)
    }

    /// Does what each delivered row calls for.
    async fn verdicts(&mut self, rows: &[Record]) -> Result<Vec<Verdict>> {
        let view = view_of(&self.log, &self.schedule, Ledgers::None).await?;
        let now = view.clock.at(Instant::now()).earliest;
        let since = |moment| time::duration(now.saturating_sub(time::floor(moment)));
        let longest = CARRY_AFTER.mul_f64(1.0 + ids::rng().f64());
        let (mut due, mut old, mut verdicts) = (Vec::new(), Vec::new(), BTreeMap::new());
        for row in rows.iter().filter(|row| row.format() != Format::Erased) {
            let left = time::duration(time::floor(row.time()).saturating_sub(now));
            if left.is_zero() {
                due.push(row.clone());
                continue;
            } else if left > CARRY_AFTER && since(row.recorded_at()) >= CARRY_AFTER {
                old.push(row.clone());
            }
            verdicts.insert(row.sequence(), Verdict::Snooze(left.min(longest)));
        }

        let waiting = rows.iter().filter(|row| verdicts.contains_key(&row.sequence())).cloned();
        let repeats = repeat::settle(&self.log, &self.schedule, &Vec::from_iter(waiting)).await?;
        verdicts.retain(|&sequence, _| !repeats.contains(sequence));
        let outcomes = outcome::decide(&self.log, &self.schedule, &old, row::carried).await?;
        for (row, outcome) in old.iter().zip(outcomes) {
            // Only if the clock has been set back. Its sender may yet die, so the row must stay.
            if !matches!(outcome, Outcome::Other(other) if other.event_type() == row::SENT) {
                verdicts.remove(&row.sequence());
            }
        }

        due.sort_by_key(|row| Bookmark::from(row));
        if let Some(last) = due.last() {
            self.send_through(last.into(), now).await?;
        }
        // What is left was stored after the senders had passed its time, or was another's to send.
        due.retain(|row| !self.finished.contains(row.sequence()));
        for (row, why) in self.send(&due, self.through).await? {
            if self.is_owed(&row).await? {
                tracing::warn!("a scheduled event cannot be sent yet: {why}");
                verdicts.insert(row.sequence(), Verdict::Retry(why.to_string()));
            }
        }
        self.finished.take(&rows.iter().map(Record::sequence).collect());
        self.finished.take(&Sequences::range(0..=view.catalog.floor(0)));
        Ok(rows
            .iter()
            .map(|row| verdicts.remove(&row.sequence()).unwrap_or(Verdict::Ack))
            .collect())
    }

    /// Sends the rows up to `last`, which must be due by `now`, in order and from where the senders
    /// have got to.
    pub(super) async fn send_through(&mut self, last: Bookmark, now: Micros) -> Result<()> {
        if time::floor(self.through.time()) > now.saturating_add(CLOCK_TOLERANCE) {
            self.through = row::beginning();
        }
        let due = Filter::new().test(Test::To(time::floor(last.time()) + 1));
        loop {
            if self.stop.is_cancelled() {
                return Err(Error::closed());
            }
            self.through = self.through.max(progress(&self.log, &self.schedule, now).await?);
            if self.through >= last {
                return Ok(());
            }
            let mut lookup = Lookup::new(&self.schedule, due.clone(), BATCH).after(self.through);
            let mut rows = lookup.page(&self.log.link).await?.unwrap_or_default();
            let Some(end) = rows.last().map(Bookmark::from) else { return Ok(()) };
            rows.retain(row::is_waiting);
            self.send(&rows, end).await?;
            self.through = end;
            if end >= last {
                return Ok(());
            }
        }
    }

    /// Claims `rows`, appends their events, and notes that as done. Returns those that no stream
    /// would take, unclaimed, so that they can still be cancelled.
    async fn send(&mut self, rows: &[Record], through: Bookmark) -> Result<Vec<(Record, Error)>> {
        let (mut ready, mut events, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        let mut streams = BTreeMap::from([(self.parent.name.to_string(), Ok(self.parent.clone()))]);
        for row in rows.iter().filter(|row| row.format() != Format::Erased) {
            match self.address(row, &mut streams).await {
                Ok(addressed) => {
                    ready.push(row.clone());
                    events.push(addressed);
                }
                Err(error) if error.is_fatal() => refused.push((row.clone(), error)),
                Err(error) => return Err(error),
            }
        }

        repeat::settle(&self.log, &self.schedule, &ready).await?;
        let batch = format!("done:{:x}", Tag::random().0);
        let claim = |row: &Record| row::sent(row, &batch);
        let outcomes = outcome::decide(&self.log, &self.schedule, &ready, claim).await?;
        let (mut sends, mut done) = (BTreeMap::new(), BTreeMap::new());
        for ((stream, event), outcome) in events.into_iter().zip(outcomes) {
            let is_owed = match outcome {
                Outcome::Own => true,
                // Its sender may have died. If it is only slow, the stream drops the second copy.
                Outcome::Other(other) => self.is_unfinished(&other, &mut done).await?,
                Outcome::Trimmed => false,
            };
            if is_owed {
                sends.entry(stream.id).or_insert((stream, Vec::new())).1.push(event);
            }
        }

        let Log { link, writers, .. } = &self.log;
        if !sends.is_empty() {
            for (stream, events) in sends.into_values() {
                writers.of(link, stream).append_each(events).await?;
            }
            let done = vec![row::done(&batch, through)?];
            writers.of(link, self.schedule.clone()).append_each(done).await?;
        }
        self.finished.add(&ready.iter().map(Record::sequence).collect());
        Ok(refused)
    }

    /// A row's event and the stream that will take it.
    async fn address(
        &self,
        row: &Record,
        streams: &mut BTreeMap<String, Result<StreamRef>>,
    ) -> Result<(StreamRef, Event)> {
        let ScheduledEvent { event, stream, .. } = row::open(row, &self.parent.name)?;
        let stream = match streams.entry(stream) {
            btree_map::Entry::Occupied(known) => known.get().clone()?,
            btree_map::Entry::Vacant(place) => {
                let name = place.key().clone();
                let found = self.log.link.run(|link| async move { link.stream(&name).await });
                place.insert(found.await).clone()?
            }
        };
        limits::check_event(&event, stream.max_payload)?;
        Ok((stream, event))
    }

    /// Whether `outcome` is a claim by a batch that is not done. `done` remembers the batches.
    async fn is_unfinished(
        &self,
        outcome: &Record,
        done: &mut BTreeMap<String, bool>,
    ) -> Result<bool> {
        if outcome.event_type() != row::SENT {
            return Ok(false);
        }
        let batch = row::batch_of(outcome);
        if !done.contains_key(&batch) {
            done.insert(batch.clone(), self.find(&batch).await?.is_some());
        }
        Ok(!done[&batch])
    }

    /// Whether a row's event has yet to be sent.
    async fn is_owed(&self, row: &Record) -> Result<bool> {
        match self.find(&row::outcome_id(row)).await? {
            Some(outcome) => self.is_unfinished(&outcome, &mut BTreeMap::new()).await,
            None => Ok(true),
        }
    }

    async fn find(&self, id: &str) -> Result<Option<Record>> {
        Lookup::new(&self.schedule, Filter::new().id(id), 1).first(&self.log.link).await
    }
}

/// How far the senders have been through the rows, in order of due time. A place far past `now` was
/// reached under a clock that ran ahead, and does not count.
pub(super) async fn progress(log: &Log, schedule: &StreamRef, now: Micros) -> Result<Bookmark> {
    let done =
        Filter::new().event_type(row::DONE).test(Test::To(now.saturating_add(CLOCK_TOLERANCE)));
    let latest = Lookup::new(schedule, done, 1).descending();
    let through = latest.first(&log.link).await?.as_ref().map(row::through);
    through.unwrap_or(Ok(row::beginning())).map_err(|why| {
        why.reworded(ErrorKind::Corrupt, format!("stream {:?} is damaged: {why}", schedule.name))
    })
}

pub(super) async fn view_of(log: &Log, stream: &StreamRef, ledgers: Ledgers) -> Result<View> {
    let stream = stream.clone();
    log.link.run(|link| async move { link.view_of(&stream, ledgers).await }).await
}
