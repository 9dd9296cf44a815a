//! Reads one key's events into a state, and makes sure that none is missing.

use std::sync::Arc;

use super::{Entities, Entity, partition, snapshot::Snapshot};
use crate::{
    Error, ErrorKind, Filter, Format, Position, Record, Result,
    link::Link,
    model::limits,
    read::Lookup,
    store::{Ledgers, StreamRef},
};

/// The header that numbers an entity's event among those of its key. If the last event's number is the
/// count of those that were read, none has been trimmed, and no further call is needed to know it.
pub(super) const VERSION: &str = "rheo-version";

/// Events read at a time.
const PAGE: usize = 512;

pub(super) struct History<E: Entity> {
    pub(super) state: E,
    /// How many events the key has had, and how many of them the snapshot stood for.
    pub(super) version: u64,
    pub(super) from_snapshot: u64,
    /// The position and the id of the last.
    pub(super) last: Option<(Position, String)>,
    /// Where the key's last entry among the snapshots was, before its events were read.
    pub(super) last_snapshot: Option<Position>,
    /// The events of the command that was asked about.
    pub(super) of_command: Vec<E::Event>,
    is_whole: bool,
}

impl<E: Entity> History<E> {
    /// Unless it is `exact`, it may lack the newest events: those that are still in the outbox.
    pub(super) async fn read(
        entities: &Entities<E>,
        key: &str,
        command_id: Option<&str>,
        exact: bool,
    ) -> Result<Self> {
        limits::check_text("the key", key, limits::KEY_BYTES)?;
        let (link, name) = (&entities.log.link, &entities.stream);
        let view = || {
            let name = name.clone();
            link.run(|link| async move { link.view(&name, Ledgers::None).await })
        };
        let remembered = link.remembered(name).filter(|_| !exact).map(|known| known.row.stream);
        let (mut stream, mut floors) = match remembered {
            Some(stream) => (stream, Vec::new()),
            None => view().await.map(|view| (view.stream, view.catalog.floors))?,
        };
        loop {
            let (snapshot, last_snapshot) = match &entities.snapshots {
                Some(snapshots) => snapshots.find(&entities.log, name, key).await?,
                None => (None, None),
            };
            let read = Self::read_from(link, &stream, key, command_id, snapshot).await;
            let read = read.map(|history| Self { last_snapshot, ..history });
            let partition = partition(key, stream.partitions) as usize;
            // A condition cannot see a trimmed event, so the last one must be retained as well.
            let is_retained =
                |(last, _): &(Position, _)| floors.get(partition) < Some(&last.sequence());
            match read {
                Ok(history) if history.is_whole && history.last.iter().all(is_retained) => {
                    return Ok(history);
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
            // Rows are deleted only after the floor has passed them, so it is read after the rows.
            let after = view().await?;
            if after.stream != stream {
                (stream, floors) = (after.stream, after.catalog.floors);
                continue;
            }
            return match after.catalog.floors[partition] {
                0 => read,
                _ => Err(trimmed(&stream, key)),
            };
        }
    }

    async fn read_from(
        link: &Arc<Link>,
        stream: &StreamRef,
        key: &str,
        command_id: Option<&str>,
        snapshot: Option<Snapshot<E>>,
    ) -> Result<Self> {
        let of_key = Filter::new().key(key);
        if let Some(Snapshot { state, version, sequence, id }) = snapshot {
            let at = |sequence| Position::new(partition(key, stream.partitions), sequence);
            let since = of_key.clone().positions(at(sequence)..=at(u64::MAX));
            let mut lookup = Lookup::new(stream, since, PAGE).by_position();
            let page = lookup.page(link).await?.unwrap_or_default();
            // It counts only while its last event is there as it was: not restored away, or erased.
            if let [anchor, rest @ ..] = &page[..]
                && (anchor.sequence(), anchor.id()) == (sequence, &id)
                && anchor.format() != Format::Erased
            {
                let last = Some((anchor.position(), id));
                let mut history = Self {
                    state,
                    version,
                    from_snapshot: version,
                    last,
                    is_whole: true,
                    ..Self::new()
                };
                history.fold(rest, None)?;
                while let Some(page) = lookup.page(link).await? {
                    history.fold(&page, None)?;
                }
                // Looked for last, so that it finds the command of any event that has been folded.
                if let Some(id) = command_id {
                    let mut lookup =
                        Lookup::new(stream, of_key.clone().causation(id), PAGE).by_position();
                    while let Some(page) = lookup.page(link).await? {
                        page.iter().try_for_each(|record| history.note_command(record, id))?;
                    }
                    // A snapshot has no command ids, so it cannot stand for trimmed events here.
                    if history.of_command.is_empty() {
                        let first =
                            Lookup::new(stream, of_key, 1).by_position().first(link).await?;
                        history.is_whole &= first.is_some_and(|it| it.header(VERSION) == Some("1"));
                    }
                }
                return Ok(history);
            }
        }
        let (mut lookup, mut history) =
            (Lookup::new(stream, of_key, PAGE).by_position(), Self::new());
        while let Some(page) = lookup.page(link).await? {
            history.fold(&page, command_id)?;
        }
        Ok(history)
    }

    fn new() -> Self {
        let (state, of_command) = (E::default(), Vec::new());
        Self {
            state,
            version: 0,
            from_snapshot: 0,
            last: None,
            last_snapshot: None,
            of_command,
            is_whole: false,
        }
    }

    fn fold(&mut self, records: &[Record], command_id: Option<&str>) -> Result<()> {
        for record in records.iter().filter(|record| record.format() != Format::Erased) {
            self.state.evolve(&decode::<E>(record)?);
            command_id.map_or(Ok(()), |id| self.note_command(record, id))?;
        }
        self.version += records.len() as u64;
        if let Some(last) = records.last() {
            self.last = Some((last.position(), last.id().to_owned()));
            self.is_whole =
                last.header(VERSION).and_then(|it| it.parse().ok()) == Some(self.version);
        }
        Ok(())
    }

    /// A workflow's events have causes too, but no number.
    fn note_command(&mut self, record: &Record, id: &str) -> Result<()> {
        let is_own = record.causation() == Some(id) && record.header(VERSION).is_some();
        if is_own && record.format() != Format::Erased {
            self.of_command.push(decode::<E>(record)?);
        }
        Ok(())
    }
}

fn decode<E: Entity>(record: &Record) -> Result<E::Event> {
    let (position, stream) = (record.position(), record.stream());
    record
        .decode_typed()
        .map_err(|error| error.about(format_args!("at {position} of stream {stream:?}")))
}

fn trimmed(stream: &StreamRef, key: &str) -> Error {
    let message = format!(
        "stream {:?} has been trimmed, so the history of key {key:?} may be incomplete; keep \
         entities in a stream that has no retention policy",
        stream.name
    );
    Error::new(ErrorKind::Conflict, message)
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use crate::{Entity, ErrorKind, Log};

    #[derive(Debug, Default, Serialize, Deserialize)]
    struct Count(u32);

    #[derive(Debug, Serialize, Deserialize)]
    enum Change {
        Raised,
    }

    impl Entity for Count {
        type Command = ();
        type Event = Change;
        type Error = ();

        fn decide(&self, (): &()) -> Result<Vec<Change>, ()> {
            Ok(vec![Change::Raised])
        }

        fn evolve(&mut self, _: &Change) {
            self.0 += 1;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_snapshot_does_not_let_a_trimmed_command_be_carried_out_again() {
        let log = Log::memory();
        log.create_stream("s").await.unwrap();
        let counts = log.entities::<Count>("s").with_snapshots("v1", 1);
        for (key, id) in [("cut", "1"), ("cut", "2"), ("whole", "1")] {
            counts.execute_once(key, id, ()).await.unwrap().unwrap();
        }
        log.trim("s").keep(2).await.unwrap();
        let refused = counts.execute_once("cut", "1", ()).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Conflict);
        assert!(counts.execute_once("cut", "2", ()).await.unwrap().unwrap().is_duplicate);
        assert_eq!(counts.execute_once("whole", "2", ()).await.unwrap().unwrap().state.0, 2);
    }
}
