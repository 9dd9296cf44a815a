//! Erasing a key's payloads.

use std::{future::ready, sync::Arc};

use futures::TryStreamExt;

use super::awaitable;
use crate::{
    Event, Format, Query, Result,
    ledger_io::Editor,
    link::Link,
    model::{limits, partition_of},
    store::{Ledgers, StreamRef},
};

/// An erasure about to be made, from [`Log::erase`](crate::Log::erase). Await it for the number of
/// retained events that had a payload when it began.
#[derive(Clone, Debug)]
#[must_use = "nothing is erased until this is awaited"]
pub struct Erase {
    link: Arc<Link>,
    stream: String,
    key: String,
}

impl Erase {
    pub(crate) fn new(link: Arc<Link>, stream: &str, key: &str) -> Self {
        Self { link, stream: stream.to_owned(), key: key.to_owned() }
    }

    /// Counts those events, and changes nothing.
    pub async fn dry_run(self) -> Result<u64> {
        limits::check_text("the key", &self.key, limits::KEY_BYTES)?;
        let records = Query::new(self.link, &self.stream).key(self.key).into_stream();
        records.try_fold(0, |n, it| ready(Ok(n + u64::from(it.format() != Format::Erased)))).await
    }

    async fn run(self, link: Arc<Link>) -> Result<u64> {
        let stream = link.stream(&self.stream).await?;
        // The store's own count falls short if a try is cut off halfway, or its reply is lost.
        let events = self.clone().dry_run().await?;
        let erase = || link.store.erase(&stream, &self.key);
        link.retry(erase).await?;
        self.copy_dying(&link, &stream).await?;
        link.retry(erase).await?;
        Ok(events)
    }

    /// A consumer may have read a dying event before it was erased, and be about to store it as a
    /// dead letter. So every dying event is copied here, blank. A copy that comes later is then
    /// ignored, even if the dead letter has been removed by then, and one that came earlier is there
    /// for the second erasure to find.
    async fn copy_dying(&self, link: &Link, stream: &StreamRef) -> Result<()> {
        let partition = partition_of(&Event::bytes("", "").with_key(&self.key), stream.partitions);
        let view = link.view_of(stream, Ledgers::All).await?;
        for group in &view.catalog.groups {
            let mut editor = Editor::new(link, &view, group, partition)?;
            let known: Vec<_> = editor.ledger.dying().map(|(standing, _)| standing.stage).collect();
            while editor.ledger.dying().any(|(standing, _)| known.contains(&standing.stage)) {
                editor.update_dead_letters(|_, _| true).await?;
            }
        }
        Ok(())
    }
}

awaitable!(Erase => u64);
