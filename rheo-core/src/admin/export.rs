//! Reading a whole stream out, to be imported elsewhere.

use std::{
    fmt,
    future::ready,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream, try_unfold},
};
use serde::{Deserialize, Serialize};

use super::{awaitable, export_parts::numbered, export_state::State};
use crate::{
    Error, ErrorKind, Position, Record, Result, companion,
    ledger::Sequences,
    ledger_io::Fetch,
    link::{Link, View},
    store::{Ledgers, StreamId, StreamRef},
};

/// The versions of [`Manifest`], and of the order and meaning of the records that follow it. An export
/// that has nothing but events keeps to the first.
pub(super) const EVENTS_ONLY: u32 = 1;
pub(super) const WITH_STATE: u32 = 2;

/// What one step reads.
const STEP: u64 = 4096;
const STEP_BYTES: usize = 4 << 20;

/// What an import must know before the first record. Store it with serde, ahead of the records.
///
/// It has a version. A Rheo that is too old for it refuses the import.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub(super) version: u32,
    // A later version may lack any of these, and must get as far as being refused by number.
    #[serde(default)]
    pub(super) stream: String,
    #[serde(default)]
    pub(super) partitions: u32,
    #[serde(default)]
    pub(super) floors: Vec<u64>,
    /// With these, an import can tell that its input was cut short.
    #[serde(default)]
    pub(super) heads: Vec<u64>,
    /// The id of each partition's first event. With these, an import can refuse a stream that holds
    /// other events before it has written to any partition.
    #[serde(default)]
    pub(super) first_ids: Vec<Option<String>>,
    #[serde(default)]
    pub(super) max_payload: usize,
    /// The stream's own id. With it, an import knows a stream that it has filled before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) source: Option<StreamId>,
    /// One for each companion, whose `stream` is what follows the stream's name in its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) companions: Vec<Manifest>,
}

impl Manifest {
    /// Itself and its companions, in the order of their events, and again of their state.
    pub(super) fn sections(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.companions)
    }

    /// How many events the stream has in the export.
    pub fn events(&self) -> u64 {
        let partitions = self.heads.iter().zip(&self.floors);
        partitions.map(|(head, floor)| head.saturating_sub(*floor)).fold(0, u64::saturating_add)
    }
}

/// An export about to begin, from [`Log::export`](crate::Log::export). Await it.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited"]
pub struct ExportStream {
    link: Arc<Link>,
    stream: String,
    events_only: bool,
}

/// A [`Stream`] of every record that a stream held when the export began, by position. After those come
/// the records that hold its groups and other state, unless it is
/// [`events_only`](ExportStream::events_only). An error is its last item.
#[must_use = "nothing is read until this is polled"]
pub struct Export {
    manifest: Manifest,
    records: BoxStream<'static, Result<Record>>,
}

impl Export {
    /// What [`Log::import`](crate::Log::import) needs beside the records.
    pub fn manifest(&self) -> Manifest {
        self.manifest.clone()
    }
}

impl Stream for Export {
    type Item = Result<Record>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.records.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").field("manifest", &self.manifest).finish_non_exhaustive()
    }
}

impl ExportStream {
    pub(crate) fn new(link: Arc<Link>, stream: &str) -> Self {
        Self { link, stream: stream.to_owned(), events_only: false }
    }

    /// Leaves out all but the stream's own events.
    pub fn events_only(mut self) -> Self {
        self.events_only = true;
        self
    }

    async fn run(self, link: Arc<Link>) -> Result<Export> {
        let stream = link.stream(&self.stream).await?;
        if self.events_only {
            return events(link, &stream).await;
        }
        let (states, others) = loop {
            let mut companions = companion::of(&link, &stream.name).await?;
            // Journals go first, so that every timer which one has noted as sent is exported.
            companions.sort_by_key(|companion| !companion.suffix.ends_with(companion::JOURNAL));
            // The groups are read before any head, so that all that an acked event led to is exported.
            let mut states = vec![State::read(&link, &stream).await?];
            for companion in &companions {
                states.push(State::read(&link, &companion.stream).await?);
            }
            let mut others = Vec::new();
            for companion in &companions {
                let Export { manifest, records } = events(link.clone(), &companion.stream).await?;
                let (stream, source) = (companion.suffix.clone(), Some(companion.stream.id));
                let manifest = Manifest { version: WITH_STATE, stream, source, ..manifest };
                others.push((manifest, records));
            }
            // The first timer or decision makes its companion.
            if companion::of(&link, &stream.name).await?.len() == companions.len() {
                break (states, others);
            }
        };
        let own = events(link.clone(), &stream).await?;
        if others.is_empty() && states[0].is_empty() {
            return Ok(own);
        }
        let (companions, mut sections): (Vec<_>, Vec<_>) = others.into_iter().unzip();
        let manifest =
            Manifest { version: WITH_STATE, source: Some(stream.id), companions, ..own.manifest };
        sections.insert(0, own.records);
        let mut parts = Vec::new();
        for (state, Manifest { heads, .. }) in states.into_iter().zip(manifest.sections()) {
            parts.push(state.into_parts(link.clone(), heads.clone()));
        }
        sections.push(numbered(parts, stream.name.clone()));
        let until_error = |failed: &mut bool, item: Result<Record>| {
            ready((!std::mem::replace(failed, item.is_err())).then_some(item))
        };
        let records = stream::iter(sections).flatten().scan(false, until_error);
        Ok(Export { manifest, records: records.fuse().boxed() })
    }
}

awaitable!(ExportStream => Export);

async fn events(link: Arc<Link>, stream: &StreamRef) -> Result<Export> {
    let (view, stream) = (link.view_of(stream, Ledgers::None).await?, stream.name.to_string());
    // An export that silently lacked committed events could not be trusted to move a stream.
    if view.staged > 0 {
        let message = format!(
            "{} events of stream {stream:?} are committed to the outbox and not yet in the log; \
             run `rheo lag` with a role that may write, then export again",
            view.staged
        );
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    let manifest = Manifest {
        version: EVENTS_ONLY,
        stream,
        partitions: view.stream.partitions,
        floors: view.catalog.floors.clone(),
        heads: view.heads.clone(),
        first_ids: ids_after(&link, &view, &view.catalog.floors).await?,
        max_payload: view.stream.max_payload,
        source: None,
        companions: Vec::new(),
    };
    let reading = Reading { next: Position::new(0, view.catalog.floor(0) + 1), link, view };
    let pages = try_unfold(reading, Reading::step).map_ok(|page| stream::iter(page).map(Ok));
    Ok(Export { manifest, records: pages.try_flatten().fuse().boxed() })
}

/// For each partition, the id of the event that follows its entry in `floors`, if there is one.
pub(super) async fn ids_after(
    link: &Link,
    view: &View,
    floors: &[u64],
) -> Result<Vec<Option<String>>> {
    let filled = view.partitions().zip(floors).filter(|&(at, &floor)| view.head(at) > floor);
    let firsts: Vec<_> = filled.map(|(at, floor)| Position::new(at, floor + 1)).collect();
    let mut ids = vec![None; floors.len()];
    if !firsts.is_empty() {
        for mark in link.retry(|| link.store.marks(&view.stream, &firsts)).await? {
            ids[mark.position.partition() as usize] = Some(mark.id);
        }
    }
    Ok(ids)
}

struct Reading {
    link: Arc<Link>,
    view: View,
    next: Position,
}

impl Reading {
    async fn step(mut self) -> Result<Option<(Vec<Record>, Self)>> {
        while self.next.sequence() > self.view.head(self.next.partition()) {
            let partition = self.next.partition() + 1;
            if partition == self.view.stream.partitions {
                return Ok(None);
            }
            self.next = Position::new(partition, self.view.catalog.floor(partition) + 1);
        }
        let link = self.link.clone();
        link.run(|_| async move { Ok(Some((self.read().await?, self))) }).await
    }

    async fn read(&mut self) -> Result<Vec<Record>> {
        let (link, stream, next) = (&self.link, &self.view.stream, self.next);
        let (partition, first) = (next.partition(), next.sequence());
        let last = self.view.head(partition).min(first + STEP - 1);
        let fetch = Fetch::new(partition, Sequences::range(first..=last));
        let records = match link.retry(|| fetch.run(&*link.store, stream, STEP_BYTES)).await {
            Err(error) if error.kind() == ErrorKind::Diverged => {
                if link.view_of(stream, Ledgers::None).await?.catalog.floor(partition) < first {
                    return Err(error);
                }
                let message = format!(
                    "a trim of stream {:?} removed the event at {next} before it was exported; \
                     create a group, which stops trims until you delete it, and export again",
                    stream.name
                );
                return Err(error.reworded(ErrorKind::Conflict, message));
            }
            records => records?,
        };
        self.next = Position::new(partition, first + records.len() as u64);
        Ok(records)
    }
}
