//! Following a stream with no group.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, future::BoxFuture, stream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::DropGuard;

use super::Records;
use crate::{
    ErrorKind, Filter, Position, Record, Result, Start,
    backoff::Backoff,
    companion::SCHEDULED,
    ledger::{Anchor, Sequences},
    ledger_io::Fetch,
    link::{Link, POLL_INTERVAL, SIGHTINGS, View, check_poll_interval, diverged},
    query::filter_methods,
    store::{Ledgers, Watch},
};

/// What one step reads of one partition.
const STEP: usize = 2048;
const STEP_BYTES: usize = 4 << 20;

/// A tail about to start, from [`Log::tail`](crate::Log::tail). Await it for its [`Records`].
///
/// It yields each partition in order, by position, and stores nothing: there are no acks, and it
/// holds back no trim. It rides out passing faults, and ends when the log is closed. If a trim
/// overtakes it, it logs a warning and goes on from the oldest event left.
///
/// It sends the stream's scheduled events, unless the stream is an [imported](crate::Log::import)
/// copy in which nothing has been appended or scheduled since.
#[derive(Debug)]
#[must_use = "nothing is followed until this is awaited"]
pub struct Tail {
    link: Arc<Link>,
    stream: String,
    filter: Filter,
    start: Start,
    resumes: bool,
    read_only: bool,
    poll_interval: Duration,
}

/// One step of a tail, from [`Tail::pages`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TailPage {
    /// How many events a trim removed before the tail could read them, since the last page.
    pub missed: u64,
    /// The records that passed the filter, if any. They are all of one partition.
    pub records: Vec<Record>,
    /// For each partition, the first position that has not been read: what [`Tail::resume`] takes.
    pub next: Vec<Position>,
}

impl Tail {
    pub(crate) fn new(link: Arc<Link>, stream: &str) -> Self {
        let (stream, filter) = (stream.to_owned(), Filter::new());
        let (start, poll_interval) = (Start::End, POLL_INTERVAL);
        Self { link, stream, filter, start, resumes: false, read_only: false, poll_interval }
    }

    filter_methods!(filter);

    /// Where to begin. The default is the end, as it stands when this is awaited.
    pub fn start(mut self, start: Start) -> Self {
        (self.start, self.resumes) = (start, false);
        self
    }

    /// Begins where a [`TailPage`] ended. Unlike with [`start`](Self::start), those positions may
    /// have been trimmed since.
    pub fn resume(mut self, next: Vec<Position>) -> Self {
        (self.start, self.resumes) = (Start::Positions(next), true);
        self
    }

    /// Leaves it to others to send the stream's scheduled events, which is all that a tail writes.
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// How often to look for events that no notification told of. The default is one second.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// Follows the stream in pages of at most `records`, and about `bytes` of payload, for a reader
    /// that stores its place or must know of gaps. The first page has no records, and comes at once.
    pub async fn pages(
        self,
        records: usize,
        bytes: usize,
    ) -> Result<impl Stream<Item = Result<TailPage>> + Send + Unpin> {
        let mut follower = self.link.clone().run(|link| self.begin(link)).await?;
        follower.step = (records.clamp(1, STEP), bytes.clamp(1, STEP_BYTES));
        let first = follower.page(Vec::new());
        let rest = stream::try_unfold(follower, |mut follower| async move {
            match follower.next().await {
                Err(error) if error.kind() == ErrorKind::Closed => Ok(None),
                records => Ok(Some((follower.page(records?), follower))),
            }
        });
        Ok(stream::iter([Ok(first)]).chain(rest).boxed())
    }

    async fn begin(mut self, link: Arc<Link>) -> Result<Follower> {
        self.filter.check()?;
        let poll_interval = check_poll_interval(self.poll_interval)?;
        let stream = link.stream(&self.stream).await?;
        let hints = link.store.watch(&stream);
        let view = link.view_of(&stream, Ledgers::None).await?;
        let mut missed = 0;
        if let (true, Start::Positions(next)) = (self.resumes, &mut self.start) {
            for next in next.iter_mut().filter(|next| next.partition() < stream.partitions) {
                let first = (view.catalog.floor(next.partition()) + 1).max(next.sequence());
                missed += first - next.sequence().max(1);
                *next = Position::new(next.partition(), first);
            }
        }
        let skipped = link.resolve(&view, &self.start).await?.into_iter().zip(&view.catalog.floors);
        let places = skipped.map(|(skipped, &floor)| (skipped.unwrap_or(floor), None)).collect();
        let Self { filter, read_only, .. } = self;
        let mut follower = Follower {
            link,
            view,
            hints,
            poll_interval,
            filter,
            places,
            turn: 0,
            read_only,
            sending: None,
            step: (STEP, STEP_BYTES),
            missed,
        };
        if follower.keep_sending().await {
            tracing::warn!(
                stream = &*stream.name,
                "the stream is an imported copy that is not in use yet, so a tail does not send \
                 its scheduled events; to start them, consume the stream or append to it"
            );
        }
        Ok(follower)
    }
}

impl IntoFuture for Tail {
    type Output = Result<Records>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let pages = self.pages(STEP, STEP_BYTES).await?;
            Ok(Records::new(pages.map(|page| Ok(page?.records))))
        })
    }
}

struct Follower {
    link: Arc<Link>,
    view: View,
    hints: Watch,
    poll_interval: Duration,
    filter: Filter,
    /// For each partition, the last sequence that has been passed, and the event that was there.
    places: Vec<(u64, Option<Anchor>)>,
    /// The next partition to read. The heads are read afresh after the last.
    turn: u32,
    read_only: bool,
    sending: Option<Arc<DropGuard>>,
    /// The most records, and about the most bytes, to read at a time.
    step: (usize, usize),
    /// Events that trims have taken since the last page.
    missed: u64,
}

impl Follower {
    /// Has the scheduled events sent if it may. Says whether it holds them back for a further import.
    async fn keep_sending(&mut self) -> bool {
        let holds_back = !self.read_only && is_unused_copy(&self.link, &self.view).await;
        if holds_back {
            self.sending = None;
        } else if self.sending.is_none() && !self.read_only {
            self.sending = self.link.keep_sending(&self.view.stream, self.view.catalog.policy);
        }
        holds_back
    }

    fn page(&mut self, records: Vec<Record>) -> TailPage {
        let places = self.view.partitions().zip(&self.places);
        let next = places.map(|(partition, place)| Position::new(partition, place.0 + 1)).collect();
        TailPage { missed: std::mem::take(&mut self.missed), records, next }
    }

    async fn next(&mut self) -> Result<Vec<Record>> {
        let (mut backoff, mut sightings) = (Backoff::for_faults(), 0);
        let mut result = self.step(false).await;
        while let Err(error) = &result {
            sightings += u32::from(error.kind() == ErrorKind::Diverged);
            let doubted = error.kind() == ErrorKind::Diverged && sightings < SIGHTINGS;
            if error.is_fatal() && !doubted {
                break;
            }
            sleep(backoff.next()).await;
            result = self.step(true).await;
        }
        result
    }

    async fn step(&mut self, refresh: bool) -> Result<Vec<Record>> {
        if refresh {
            self.refresh().await?;
        }
        while self.missed == 0 {
            while self.turn < self.view.stream.partitions {
                let partition = self.turn;
                if self.has_news(partition) {
                    let records = self.read(partition).await?;
                    self.turn += 1;
                    return Ok(records);
                }
                self.turn += 1;
            }
            if !self.view.partitions().any(|partition| self.has_news(partition)) {
                let wait = timeout(self.poll_interval, self.hints.changed());
                self.link.closed.run_until_cancelled(wait).await;
            }
            self.refresh().await?;
            self.turn = 0;
        }
        Ok(Vec::new())
    }

    fn has_news(&self, partition: u32) -> bool {
        self.places[partition as usize].0 < self.view.head(partition)
    }

    async fn refresh(&mut self) -> Result<()> {
        let stream = self.view.stream.clone();
        let view = self.link.run(|link| async move { link.view_of(&stream, Ledgers::None).await });
        self.view = view.await?;
        self.keep_sending().await;
        for (partition, place) in self.view.partitions().zip(&mut self.places) {
            let (floor, stream) = (self.view.catalog.floor(partition), &self.view.stream);
            if self.view.head(partition) < place.0 {
                let evidence =
                    format_args!("partition {partition} has lost events up to {}", place.0);
                return Err(diverged(stream, evidence));
            }
            if place.0 < floor {
                let missed = floor - place.0;
                tracing::warn!(
                    stream = &*stream.name,
                    partition,
                    missed,
                    "a trim removed events before the tail had read them"
                );
                self.missed += missed;
            }
            if place.0 <= floor {
                *place = (floor, None);
            }
        }
        Ok(())
    }

    async fn read(&mut self, partition: u32) -> Result<Vec<Record>> {
        let (passed, anchor) = self.places[partition as usize];
        let (most, bytes) = self.step;
        let wanted = Sequences::range(passed + 1..=self.view.head(partition)).lowest(most);
        let stream = self.view.stream.clone();
        let read = self.link.run(|link| async move {
            let records = Fetch::new(partition, wanted).run(&*link.store, &stream, bytes).await?;
            // Read after the records, so that it vouches for the log that they came from.
            let before = [Position::new(partition, passed)];
            if let Some(anchor) = anchor
                && let Some(mark) = link.store.marks(&stream, &before).await?.pop()
                && Anchor::new(passed, &mark.id) != anchor
            {
                return Err(diverged(
                    &stream,
                    format_args!("the event at {} has changed", before[0]),
                ));
            }
            Ok(records)
        });
        let mut records = read.await?;
        if let Some(last) = records.last() {
            self.places[partition as usize] = (last.sequence(), Some(Anchor::of(last)));
        }
        records.retain(|record| self.filter.matches(record));
        Ok(records)
    }
}

/// Whether a stream and its scheduled events are as an import left them. Sending one would make the
/// copy differ from its source, and no later export could be imported into it.
async fn is_unused_copy(link: &Arc<Link>, view: &View) -> bool {
    let is_as_imported = |view: &View| {
        let imported = &view.catalog.imported_heads;
        !imported.is_empty() && view.heads.iter().zip(imported).all(|(head, end)| head <= end)
    };
    if !is_as_imported(view) {
        return false;
    }
    let name = format!("{}{SCHEDULED}", view.stream.name);
    let schedule = link.run(|link| async move { link.view(&name, Ledgers::None).await }).await;
    // After a fault, the next poll looks again.
    schedule.ok().is_none_or(|schedule| is_as_imported(&schedule))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Event, Log};

    const DELAY: Duration = Duration::from_secs(5);

    async fn copy(from: &Log, to: &Log) {
        let export = from.export("s").await.unwrap();
        to.import("s", export.manifest(), export).await.unwrap();
    }

    /// The ids that arrive until the tail has been quiet for much longer than [`DELAY`], sorted.
    async fn arrivals(tail: &mut Records) -> Vec<String> {
        let mut ids = Vec::new();
        while let Ok(record) = timeout(DELAY * 10, tail.next()).await {
            ids.push(record.unwrap().unwrap().id().to_owned());
        }
        ids.sort();
        ids
    }

    #[tokio::test(start_paused = true)]
    async fn a_tail_sends_the_scheduled_events_of_a_copy_only_once_that_is_in_use() {
        let event = |id: &str| [Event::bytes("t", "").with_id(id)];
        for is_scheduled in [false, true] {
            let (old, new) = (Log::memory(), Log::memory());
            old.create_stream("s").await.unwrap();
            old.schedule("s", DELAY, event("a")).await.unwrap();
            copy(&old, &new).await;
            let mut tail = new.tail("s").await.unwrap();
            assert!(arrivals(&mut tail).await.is_empty());

            old.append("s", event("b")).await.unwrap();
            assert_eq!(arrivals(&mut old.tail("s").await.unwrap()).await, ["a"]);
            old.schedule("s", DELAY, event("c")).await.unwrap();
            copy(&old, &new).await;
            assert_eq!(arrivals(&mut tail).await, ["a", "b"]);

            if is_scheduled {
                new.schedule("s", DELAY, event("d")).await.unwrap();
            } else {
                new.append("s", event("d")).await.unwrap();
            }
            assert_eq!(arrivals(&mut tail).await, ["c", "d"]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_import_does_not_keep_a_tail_from_sending_scheduled_events() {
        let event = |id: &str| [Event::bytes("t", "").with_id(id)];
        let (old, new) = (Log::memory(), Log::memory());
        old.create_stream("s").await.unwrap();
        old.append("s", event("shared")).await.unwrap();
        old.schedule("s", DELAY, event("a")).await.unwrap();
        copy(&old, &new).await;
        old.append("s", event("there")).await.unwrap();
        new.append("s", event("here")).await.unwrap();

        let export = old.export("s").await.unwrap();
        let refusal = new.import("s", export.manifest(), export).await.unwrap_err();
        assert_eq!(refusal.kind(), crate::ErrorKind::Conflict);
        assert_eq!(arrivals(&mut new.tail("s").await.unwrap()).await, ["a"]);
    }
}
