//! Writing an export into a stream, with each record at the position that it had.

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use futures::{Stream, StreamExt, future::join};

use super::{
    Manifest,
    export::{VERSION, ids_after},
    stream::{check, find_or_create},
};
use crate::{
    Error, ErrorKind, Event, Format, Position, Record, Result, Totals,
    append::{Writer, Writers},
    link::Link,
    model::time::{self, Micros},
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
    let (name, checked) = (name.to_owned(), manifest.clone());
    let (stream, heads) = link.run(|link| prepare(link, name, checked)).await?;
    let writer = writers.of(link, stream.clone());
    let target = Target { link, stream: stream.clone(), heads, writer };
    let reached = manifest.floors.iter().map(|&floor| (floor, *time::STORABLE.start())).collect();
    let mut intake = Intake { stream, heads: manifest.heads, reached, end: None };

    let (mut records, mut totals, mut batch) = (pin!(records), Totals::default(), Vec::new());
    // What came before a fault in the input is stored, so that a second run has less to do.
    while intake.end.is_none() {
        let (written, next) =
            join(target.write(batch, &mut totals), intake.batch(&mut records)).await;
        written?;
        batch = next;
    }
    target.write(batch, &mut totals).await?;
    intake.end.unwrap_or(Ok(())).map(|()| totals).map_err(|error| {
        let stored = totals.appended + totals.duplicates;
        let message = format!("{error} (events stored so far: {stored})");
        error.reworded(error.kind(), message)
    })
}

/// Creates the stream, or checks that the one there holds nothing but a part of this export.
async fn prepare(
    link: Arc<Link>,
    name: String,
    manifest: Manifest,
) -> Result<(StreamRef, Vec<u64>)> {
    let Manifest { version, partitions, floors, heads, first_ids, max_payload, .. } = manifest;
    if version != VERSION {
        let message =
            format!("the export has version {version} and this Rheo reads {VERSION}; upgrade Rheo");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let wanted = StreamRef { id: StreamId::random(), name: name.into(), partitions, max_payload };
    check(&wanted)?;
    let possible = |(floor, head): (&u64, &u64)| floor <= head && *head < Position::LAST_SEQUENCE;
    if [floors.len(), heads.len(), first_ids.len()] != [partitions as usize; 3]
        || !floors.iter().zip(&heads).all(possible)
    {
        return Err(Error::invalid("the export's header contradicts itself; export it again"));
    }

    let stream = find_or_create(&link, &wanted, floors.clone()).await?;
    let refusal = |why: String| {
        let message = format!("stream {:?} {why}; import into a new stream", stream.name);
        Err(Error::new(ErrorKind::Conflict, message))
    };
    if stream.partitions != partitions {
        return refusal(format!(
            "has {} partitions and the export {partitions}",
            stream.partitions
        ));
    }
    let view = link.view_of(&stream, Ledgers::None).await?;
    let ids = ids_after(&link, &view, &floors).await?;
    for (partition, at) in view.partitions().zip(0..) {
        let (floor, head) = (view.catalog.floor(partition), view.head(partition));
        if head > heads[at] || ids[at].is_some() && ids[at] != first_ids[at] {
            return refusal("holds other events".to_owned());
        }
        // Raising the floor to meet the export could hide an event that is being appended.
        if !(floor..=head).contains(&floors[at]) {
            let (here, there) = (if head < floors[at] { head } else { floor } + 1, floors[at] + 1);
            return refusal(format!(
                "goes on from {partition}:{here} and the export from {partition}:{there}"
            ));
        }
    }
    Ok((stream, view.heads))
}

/// The stream that is imported into.
struct Target<'a> {
    link: &'a Arc<Link>,
    stream: StreamRef,
    /// Its heads when the import began.
    heads: Vec<u64>,
    writer: Arc<Writer>,
}

impl Target<'_> {
    async fn write(&self, batch: Vec<Entry>, totals: &mut Totals) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        self.check_copies(&batch).await?;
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
    /// Ids cannot show that: two unrelated streams may both count theirs from 1.
    async fn check_copies(&self, batch: &[Entry]) -> Result<()> {
        let times = batch.iter().filter_map(|entry| {
            let pin =
                entry.pin.filter(|pin| pin.sequence <= self.heads[entry.partition as usize])?;
            let times = (pin.recorded_at, entry.event.time().as_microsecond());
            Some((Position::new(entry.partition, pin.sequence), times))
        });
        let times: BTreeMap<_, _> = times.collect();
        if times.is_empty() {
            return Ok(());
        }
        let (stream, positions) = (self.stream.clone(), times.keys().copied().collect::<Vec<_>>());
        let read = |link: Arc<Link>| async move {
            link.retry(|| link.store.marks(&stream, &positions)).await
        };
        let same = |mark: &Mark| times.get(&mark.position) == Some(&(mark.recorded_at, mark.time));
        if self.link.run(read).await?.iter().all(same) { Ok(()) } else { Err(Pin::misplaced()) }
    }
}

/// Checks that the records are those that the manifest promised.
struct Intake {
    stream: StreamRef,
    heads: Vec<u64>,
    /// The last sequence of each partition so far, and when it was recorded.
    reached: Vec<(u64, Micros)>,
    /// How the input ended, once it has.
    end: Option<Result<()>>,
}

impl Intake {
    async fn batch(
        &mut self,
        records: &mut (impl Stream<Item = Result<Record>> + Unpin),
    ) -> Vec<Entry> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_EVENTS && bytes < BATCH_BYTES && self.end.is_none() {
            match records.next().await.map(|record| self.admit(&record?)) {
                Some(Ok(entry)) => {
                    bytes += entry.event.size();
                    batch.push(entry);
                }
                Some(Err(error)) => self.end = Some(Err(error)),
                None => self.end = Some(self.check_complete()),
            }
        }
        batch
    }

    fn admit(&mut self, record: &Record) -> Result<Entry> {
        let position = record.position();
        self.pin(record).map_err(|error| error.about(format_args!("the record at {position}")))
    }

    fn pin(&mut self, record: &Record) -> Result<Entry> {
        match record.format() {
            Format::Json => drop(Event::raw_json("", record.payload.clone())?),
            Format::Erased if !record.payload().is_empty() => {
                return Err(Error::invalid("it is marked as erased, but has a payload"));
            }
            Format::Erased | Format::Bytes => {}
        }
        let entry = Entry::new(&self.stream, record.event().clone())?;
        let (partition, sequence) = (entry.partition, record.sequence());
        let (last, last_recorded) = self.reached[partition as usize];
        let recorded_at = time::floor(record.recorded_at());
        let fault = if partition != record.position().partition() {
            format!("its key or id belongs in partition {partition}")
        } else if sequence != last + 1 {
            format!(
                "{partition}:{} should come next; a record is missing or out of order",
                last + 1
            )
        } else if sequence > self.heads[partition as usize] {
            "it is past the end that the export's header gives".to_owned()
        } else if recorded_at < last_recorded {
            "it was recorded earlier than the one before it".to_owned()
        } else {
            self.reached[partition as usize] = (sequence, recorded_at);
            return Ok(Entry { pin: Some(Pin { sequence, recorded_at }), ..entry });
        };
        Err(Error::invalid(fault))
    }

    fn check_complete(&self) -> Result<()> {
        match self
            .heads
            .iter()
            .zip(&self.reached)
            .map(|(head, (last, _))| head - last)
            .fold(0, u64::saturating_add)
        {
            0 => Ok(()),
            missing => Err(Error::invalid(format!(
                "the export ends {missing} events early; import the whole of it to finish"
            ))),
        }
    }
}
