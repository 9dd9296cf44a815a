//! Writing an export into a stream, with each record at the position that it had.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::{Stream, StreamExt, future::join};

use super::{
    Manifest,
    erase::erase_key,
    export::{EVENTS_ONLY, WITH_STATE, ids_after},
    export_parts::{PartReader, misplaced},
    import_state::{StateImport, update_catalog},
    stream::{check, find_or_create},
};
use crate::{
    Error, ErrorKind, Event, Format, Position, Query, Record, Result, Totals,
    append::{Writer, Writers},
    catalog::Catalog,
    companion::SCHEDULED,
    link::{Link, View},
    model::time,
    store::{Entry, Ledgers, Mark, Pin, StreamId, StreamRef},
};

/// What one commit holds. The next is gathered while it is written.
const BATCH_EVENTS: usize = 2048;
const BATCH_BYTES: usize = 4 << 20;

pub(crate) async fn import(
    link: &Arc<Link>,
    writers: &Writers,
    name: &str,
    manifest: Manifest,
    records: impl Stream<Item = Result<Record>>,
) -> Result<Totals> {
    if ![EVENTS_ONLY, WITH_STATE].contains(&manifest.version) {
        let version = manifest.version;
        let message = format!(
            "the export has version {version} and this Rheo reads {WITH_STATE}; upgrade Rheo"
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    if manifest.companions.iter().any(|companion| !companion.stream.starts_with('.')) {
        return Err(contradiction());
    }
    // Every stream is checked before any is written to.
    let suffixes = [""].into_iter().chain(manifest.companions.iter().map(|it| it.stream.as_str()));
    let mut targets = Vec::new();
    for (section, suffix) in manifest.sections().zip(suffixes) {
        let (name, checked) = (format!("{name}{suffix}"), section.clone());
        let View { stream, heads, catalog, .. } =
            link.run(|link| prepare(link, name, checked)).await?;
        let (writer, has_erased) = (writers.of(link, stream.clone()), AtomicBool::new(false));
        let (imported_heads, copied) = (catalog.imported_heads, section.floors.clone());
        let target = Target { link, stream, heads, imported_heads, copied, writer, has_erased };
        targets.push((section, target));
    }
    // Before any event is stored, so that a tail never takes one for a sign that the copy is in use.
    let has_scheduled = manifest.companions.iter().any(|companion| companion.stream == SCHEDULED);
    if has_scheduled {
        for (section, target) in &targets {
            target.set_imported_heads(section.heads.clone()).await?;
        }
    }

    let (mut records, mut totals) = (pin!(records), Vec::new());
    while let Some((section, target)) = targets.get_mut(totals.len()) {
        match target.copy(section, &mut records).await {
            Ok(total) => totals.push(total),
            Err(error) => {
                // After any other error, it is not known how much has been stored.
                let is_refusal = matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Invalid);
                if has_scheduled && is_refusal {
                    for (section, target) in &targets[totals.len()..] {
                        target.lower_imported_heads(&section.floors).await;
                    }
                }
                return Err(error);
            }
        }
    }
    let (mut parts, mut states) = (PartReader::new(records), Vec::new());
    for (section, Target { stream, .. }) in
        targets.iter().filter(|_| manifest.version == WITH_STATE)
    {
        let mut state = StateImport { link, stream, floors: &section.floors, parts: &mut parts };
        let staged = state.stage(section.source).await;
        states.push((stream, staged.map_err(|error| about_state(&error, stream))?));
    }
    parts.end().await?;
    for (stream, state) in states {
        state.finish(link, stream).await.map_err(|error| about_state(&error, stream))?;
    }
    if targets.iter().any(|(_, target)| target.has_erased.load(Relaxed)) {
        link.run(|link| async move { link.retry(|| link.store.scrub()).await }).await?;
    }
    Ok(totals[0])
}

fn about_state(error: &Error, stream: &StreamRef) -> Error {
    error.about(format_args!("the groups and settings of stream {:?}", stream.name))
}

fn contradiction() -> Error {
    Error::invalid("the export's header contradicts itself; export it again")
}

/// Creates the stream, or checks that the one there holds nothing but a part of this export.
async fn prepare(link: Arc<Link>, name: String, manifest: Manifest) -> Result<View> {
    let Manifest { partitions, floors, heads, first_ids, max_payload, source, .. } = manifest;
    let wanted = StreamRef { id: StreamId::random(), name: name.into(), partitions, max_payload };
    check(&wanted)?;
    let possible = |(floor, head): (&u64, &u64)| floor <= head && *head < Position::LAST_SEQUENCE;
    if [floors.len(), heads.len(), first_ids.len()] != [partitions as usize; 3]
        || !floors.iter().zip(&heads).all(possible)
    {
        return Err(contradiction());
    }

    let stream = find_or_create(&link, &wanted, floors.clone()).await?;
    let refusal = |why: String| {
        let message = format!("stream {:?} {why}; import into a new stream", stream.name);
        Err(Error::new(ErrorKind::Conflict, message))
    };
    if stream.partitions != partitions {
        return refusal(format!(
            "has {} partitions and the export has {partitions}",
            stream.partitions
        ));
    }
    let view = link.view_of(&stream, Ledgers::None).await?;
    let ids = ids_after(&link, &view, &floors).await?;
    // The policy that came with an earlier import may have trimmed more here than at the source.
    let is_copy = source.is_some() && source == view.catalog.imported_from;
    for (partition, at) in view.partitions().zip(0..) {
        let (floor, head) = (view.catalog.floor(partition), view.head(partition));
        if head > heads[at] || floor <= floors[at] && ids[at].is_some() && ids[at] != first_ids[at]
        {
            return refusal("holds other events".to_owned());
        }
        // Raising the floor to meet the export could hide an event that is being appended.
        if head < floors[at] || floor > floors[at] && !is_copy {
            let (here, there) = (if head < floors[at] { head } else { floor } + 1, floors[at] + 1);
            return refusal(format!(
                "continues from {partition}:{here}, but the export starts at {partition}:{there}"
            ));
        }
    }
    Ok(view)
}

/// The stream that is imported into.
struct Target<'a> {
    link: &'a Arc<Link>,
    stream: StreamRef,
    /// Its heads when the import began.
    heads: Vec<u64>,
    /// Its catalogue's [`imported_heads`](Catalog::imported_heads) at that time.
    imported_heads: Vec<u64>,
    /// How far each partition is known to have the export's events.
    copied: Vec<u64>,
    writer: Arc<Writer>,
    /// Whether it has had events that the source has erased, whose bytes may be in the files.
    has_erased: AtomicBool,
}

impl Target<'_> {
    async fn set_imported_heads(&self, heads: Vec<u64>) -> Result<()> {
        let set = move |catalog: &mut Catalog| {
            catalog.imported_heads.clone_from(&heads);
            Ok(())
        };
        update_catalog(self.link, &self.stream, set).await
    }

    /// After a refusal, counts as imported only what really was. Otherwise a tail would take a stream
    /// that is in use for an unused copy, and send none of its scheduled events.
    async fn lower_imported_heads(&self, floors: &[u64]) {
        let mut heads = self.imported_heads.clone();
        if self.copied != floors {
            heads.resize(floors.len(), 0);
            for (head, &copied) in heads.iter_mut().zip(&self.copied) {
                *head = copied.max(*head);
            }
        }
        if let Err(error) = self.set_imported_heads(heads).await {
            let stream = &*self.stream.name;
            tracing::warn!(
                stream,
                "the imported stream's scheduled events may be sent only while a consumer runs, \
                 and not by a tail: {error}"
            );
        }
    }

    /// Stores the events that `manifest` promises, and takes no more from `records`.
    async fn copy(
        &mut self,
        manifest: &Manifest,
        records: &mut (impl Stream<Item = Result<Record>> + Unpin),
    ) -> Result<Totals> {
        let reached = manifest.floors.clone();
        let (stream, heads, left) =
            (self.stream.clone(), manifest.heads.clone(), manifest.events());
        let mut intake = Intake { stream, heads, reached, left, fault: None };
        let (mut totals, mut batch) = (Totals::default(), Vec::new());
        // What came before a fault in the input is stored, so that a second run has less to do.
        while intake.has_more() {
            let end_of_batch = intake.reached.clone();
            let (written, next) = join(self.write(batch, &mut totals), intake.batch(records)).await;
            written?;
            (self.copied, batch) = (end_of_batch, next);
        }
        self.write(batch, &mut totals).await?;
        self.copied = intake.reached;
        let Some(error) = intake.fault else { return Ok(totals) };
        let message =
            format!("{error} (events stored so far: {})", totals.appended + totals.duplicates);
        Err(error.reworded(error.kind(), message))
    }

    async fn write(&self, batch: Vec<Entry>, totals: &mut Totals) -> Result<()> {
        let is_copy = |it: &Entry| {
            it.pin.is_some_and(|pin| pin.sequence <= self.heads[it.partition as usize])
        };
        let (copies, batch): (Vec<_>, Vec<_>) = batch.into_iter().partition(is_copy);
        self.check_copies(&copies).await?;
        self.erase_copies(&copies).await?;
        totals.duplicates += copies.len() as u64;
        if batch.is_empty() {
            return Ok(());
        }
        let pins: Vec<_> = batch.iter().filter_map(|entry| entry.pin).collect();
        for (answer, pin) in self.writer.import(batch).await?.into_iter().zip(pins) {
            // An id that is repeated within the batch is dropped before the store sees its pin.
            if answer.position().sequence() != pin.sequence {
                return Err(Pin::misplaced());
            }
            totals.duplicates += u64::from(answer.is_duplicate());
            totals.appended += u64::from(!answer.is_duplicate());
        }
        Ok(())
    }

    /// What the stream has at these positions must come from an earlier import of the same events.
    /// Ids alone cannot show that: two unrelated streams may both count theirs from 1.
    async fn check_copies(&self, copies: &[Entry]) -> Result<()> {
        let traits = copies.iter().filter_map(|Entry { event, partition, pin }| {
            let traits = (event.id(), (*pin)?.recorded_at, event.time().as_microsecond());
            Some((Position::new(*partition, (*pin)?.sequence), traits))
        });
        let traits: BTreeMap<_, _> = traits.collect();
        if traits.is_empty() {
            return Ok(());
        }
        let (stream, positions) = (self.stream.clone(), traits.keys().copied().collect::<Vec<_>>());
        let read = |link: Arc<Link>| async move {
            link.retry(|| link.store.marks(&stream, &positions)).await
        };
        let same = |mark: &Mark| {
            traits.get(&mark.position) == Some(&(&*mark.id, mark.recorded_at, mark.time))
        };
        if self.link.run(read).await?.iter().all(same) { Ok(()) } else { Err(Pin::misplaced()) }
    }

    /// Erases the keys whose newest events here are erased at the source. It does so at each import
    /// until the key has a later event, since the last may have been cut off halfway.
    async fn erase_copies(&self, copies: &[Entry]) -> Result<()> {
        let erased = copies.iter().filter(|it| it.event.format() == Format::Erased);
        let lasts = erased.filter_map(|it| {
            Some((it.event.key()?.to_owned(), Position::new(it.partition, it.pin?.sequence)))
        });
        for (key, last) in lasts.collect::<BTreeMap<_, _>>() {
            let here = Query::new(self.link.clone(), &self.stream.name).key(key.as_str());
            if here
                .by_position()
                .descending()
                .first()
                .await?
                .is_some_and(|it| it.position() == last)
            {
                let stream = self.stream.clone();
                let erase = |link| async move { erase_key(&link, &stream, &key, |_| false).await };
                self.link.run(erase).await?;
            }
            self.has_erased.store(true, Relaxed);
        }
        Ok(())
    }
}

/// Checks that the records are those that the manifest promised.
struct Intake {
    stream: StreamRef,
    heads: Vec<u64>,
    /// The last sequence of each partition so far.
    reached: Vec<u64>,
    /// How many are still to come.
    left: u64,
    fault: Option<Error>,
}

impl Intake {
    fn has_more(&self) -> bool {
        self.left > 0 && self.fault.is_none()
    }

    async fn batch(
        &mut self,
        records: &mut (impl Stream<Item = Result<Record>> + Unpin),
    ) -> Vec<Entry> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_EVENTS && bytes < BATCH_BYTES && self.has_more() {
            match records.next().await.map(|record| self.admit(&record?)) {
                Some(Ok(entry)) => {
                    bytes += entry.event.size();
                    self.left -= 1;
                    batch.push(entry);
                }
                Some(Err(error)) => self.fault = Some(error),
                None => {
                    let left = self.left;
                    let message = format!(
                        "the export ends {left} events early; import the complete export to finish"
                    );
                    self.fault = Some(Error::invalid(message));
                }
            }
        }
        batch
    }

    fn admit(&mut self, record: &Record) -> Result<Entry> {
        let position = record.position();
        // Only a record of state has that.
        if position.sequence() == 0 {
            return Err(misplaced("an event", record));
        }
        self.pin(record).map_err(|error| error.about(format_args!("the record at {position}")))
    }

    fn pin(&mut self, record: &Record) -> Result<Entry> {
        let entry = check_record(&self.stream, record)?;
        let (partition, sequence) = (entry.partition, record.sequence());
        let last = self.reached[partition as usize];
        let recorded_at = time::floor(record.recorded_at());
        let fault = if sequence != last + 1 {
            format!(
                "{partition}:{} should come next; a record is missing or out of order",
                last + 1
            )
        } else if sequence > self.heads[partition as usize] {
            "it is past the end that the export's header gives".to_owned()
        } else {
            self.reached[partition as usize] = sequence;
            return Ok(Entry { pin: Some(Pin { sequence, recorded_at }), ..entry });
        };
        Err(Error::invalid(fault))
    }
}

/// Fails unless `stream` can hold the record's event in the partition that the record names.
pub(super) fn check_record(stream: &StreamRef, record: &Record) -> Result<Entry> {
    match record.format() {
        Format::Json => drop(Event::raw_json("", record.payload.clone())?),
        Format::Erased if !record.payload().is_empty() => {
            return Err(Error::invalid("it is marked as erased, but has a payload"));
        }
        Format::Erased | Format::Bytes => {}
    }
    match Entry::new(stream, record.event().clone())? {
        entry if entry.partition == record.position().partition() => Ok(entry),
        Entry { partition, .. } => {
            Err(Error::invalid(format!("its key or id belongs in partition {partition}")))
        }
    }
}
