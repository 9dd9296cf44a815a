//! Erasing a key: from the log, from each group, from the stream's companions, and from the files.

use std::{collections::BTreeSet, future::ready, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};

use super::awaitable;
use crate::{
    ErrorKind, Event, Format, Query, Record, Result,
    companion::{self, Companion, JOURNAL, SCHEDULED, SNAPSHOTS},
    ledger::Sequences,
    ledger_io::Editor,
    link::Link,
    model::{limits, partition_of},
    store::{Batch, Ledgers, StreamRef},
};

/// Streams that are searched for derived events at once.
const SEARCHES: usize = 4;

/// An erasure about to be made, from [`Log::erase`](crate::Log::erase). Await it for the number of
/// retained events that had a payload when it began.
#[derive(Clone, Debug)]
#[must_use = "nothing is erased until this is awaited"]
pub struct Erase {
    link: Arc<Link>,
    stream: String,
    key: String,
}

/// What an erasure did, and what is beyond its reach.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erased {
    /// The retained events that had a payload when it began.
    pub events: u64,
    /// The streams that still have the payload of an event that one of the key's events
    /// [caused](crate::Event::causation), by name. Erase those there.
    pub derived_in: Vec<String>,
    /// Whether the database server keeps the old bytes for now, in its journal and its free space.
    pub in_journal: bool,
}

impl Erase {
    pub(crate) fn new(link: Arc<Link>, stream: &str, key: &str) -> Self {
        Self { link, stream: stream.to_owned(), key: key.to_owned() }
    }

    /// Counts those events, and changes nothing.
    pub async fn dry_run(self) -> Result<u64> {
        limits::check_text("the key", &self.key, limits::KEY_BYTES)?;
        let records = self.events().into_stream();
        records.try_fold(0, |n, it| ready(Ok(n + u64::from(it.format() != Format::Erased)))).await
    }

    /// Erases, and then looks for what is left elsewhere. That takes a look-up in every stream for
    /// each of the key's events.
    pub async fn with_report(self) -> Result<Erased> {
        let link = self.link.clone();
        let work = |link: Arc<Link>| async move {
            let erased = self.erase(&link).await?;
            Ok(Erased { derived_in: self.derived_in(&link).await?, ..erased })
        };
        link.run(work).await
    }

    async fn run(self, link: Arc<Link>) -> Result<u64> {
        Ok(self.erase(&link).await?.events)
    }

    fn events(&self) -> Query {
        Query::new(self.link.clone(), &self.stream).key(self.key.as_str())
    }

    async fn erase(&self, link: &Arc<Link>) -> Result<Erased> {
        let stream = link.stream(&self.stream).await?;
        // The store's own count falls short if a try is cut off halfway, or its reply is lost.
        let events = self.clone().dry_run().await?;
        let companions = companion::of(link, &stream.name).await?;
        let is_workflow =
            |group: &str| companions.iter().any(|it| it.suffix == format!(".{group}{JOURNAL}"));
        // Whoever has read one of the key's scheduled events then finds it cancelled, or sent already.
        self.cancel_scheduled(link, &companions).await?;
        link.send_due(&stream, link.view_of(&stream, Ledgers::None).await?.catalog.policy).await?;
        // The companions go first, so that none gives the old data back to the stream meanwhile, and
        // again last, for what a workflow has stored from the events that it had in hand.
        self.erase_companions(link, &companions).await?;
        erase_key(link, &stream, &self.key, is_workflow).await?;
        // The first snapshot or timer makes its companion.
        let companions = companion::of(link, &stream.name).await?;
        let has_state = |it: &&Companion| it.suffix.ends_with(JOURNAL) || it.suffix == SNAPSHOTS;
        for companion in companions.iter().filter(has_state) {
            self.end_state(link, &companion.stream).await?;
        }
        self.cancel_scheduled(link, &companions).await?;
        self.erase_companions(link, &companions).await?;
        let scrubbed = link.retry(|| link.store.scrub()).await?;
        Ok(Erased { events, derived_in: Vec::new(), in_journal: !scrubbed })
    }

    async fn cancel_scheduled(&self, link: &Arc<Link>, companions: &[Companion]) -> Result<()> {
        match companions.iter().find(|it| it.suffix == SCHEDULED) {
            Some(schedule) => link.cancel_scheduled(&schedule.stream, &self.key).await,
            None => Ok(()),
        }
    }

    /// Gives the key an erased last entry among a workflow's decisions or an entity's snapshots. One that
    /// was made from the old state is appended on condition that nothing has followed, and now fails.
    async fn end_state(&self, link: &Link, stream: &StreamRef) -> Result<()> {
        let entry =
            Event { format: Format::Erased, ..Event::bytes("erased", "").with_key(&self.key) };
        let batch = Arc::new(Batch::new(stream, [entry])?);
        link.retry(|| link.store.append(stream, batch.clone())).await.map(drop)
    }

    async fn erase_companions(&self, link: &Arc<Link>, all: &[Companion]) -> Result<()> {
        for companion in all {
            erase_key(link, &companion.stream, &self.key, |_| true).await?;
        }
        Ok(())
    }

    async fn derived_in(&self, link: &Arc<Link>) -> Result<Vec<String>> {
        let rows = link.retry(|| link.store.list_streams()).await?;
        let mut others: BTreeSet<_> = rows.iter().map(|row| row.stream.name.to_string()).collect();
        let (mut found, mut causes) = (Vec::new(), self.events().into_stream());
        while let Some(cause) = causes.try_next().await? {
            let searches = stream::iter(others.clone()).map(|stream| {
                let (link, cause) = (link.clone(), cause.clone());
                async move { Ok(has_effect(link, &stream, &cause).await?.then_some(stream)) }
            });
            // Collected whole before any error is looked at, since no call may be dropped halfway.
            let answers: Vec<Result<_>> = searches.buffer_unordered(SEARCHES).collect().await;
            for stream in answers.into_iter().filter_map(Result::transpose) {
                found.extend(others.take(&stream?));
            }
        }
        found.sort();
        Ok(found)
    }
}

awaitable!(Erase => u64);

/// Rheo's own consumers store what they have read elsewhere, so it waits for what they have in hand.
/// `is_own` picks their groups.
pub(super) async fn erase_key(
    link: &Arc<Link>,
    stream: &StreamRef,
    key: &str,
    is_own: impl Fn(&str) -> bool,
) -> Result<()> {
    let erase = || link.store.erase(stream, key);
    link.retry(erase).await?;
    let mut events = Sequences::default();
    let mut records = Query::new(link.clone(), &stream.name).key(key).into_stream();
    while let Some(record) = records.try_next().await? {
        events.insert(record.sequence());
    }
    let partition = partition_of(&Event::bytes("", "").with_key(key), stream.partitions);
    let view = link.view_of(stream, Ledgers::All).await?;
    // The log no longer says whose a trimmed event was.
    events.add(&Sequences::range(0..=view.catalog.floor(partition)));
    for group in &view.catalog.groups {
        let mut editor = Editor::new(link, &view, group, partition)?;
        match editor.erase(&events, is_own(&group.name)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            erased => erased?,
        }
    }
    link.retry(erase).await?;
    link.tails.find(stream.id).inspect(|cache| cache.clear());
    Ok(())
}

/// Whether `stream` has the payload of an event that `cause` caused.
async fn has_effect(link: Arc<Link>, stream: &str, cause: &Record) -> Result<bool> {
    let effects = Query::new(link, stream).causation(cause.id()).into_stream();
    match effects.try_any(|effect| ready(effect.format() != Format::Erased)).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        found => found,
    }
}
