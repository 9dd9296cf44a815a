//! What a log stores of its captures, as events of streams of their own. See `docs/formats.md`.

use std::collections::BTreeSet;

use rheo_core::{Error, ErrorKind, Event, Log, Position, Record, Result, Timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::{protocol::Lsn, versions::Versions};

/// The stream that lists the captures. Each capture's own has this name, a dot and its id.
pub(crate) const LIST: &str = "rheo.wal-captures";

const DEFINITION_SCHEMA: &str = "rheo-wal-capture/1";
const CHECKPOINT_SCHEMA: &str = "rheo-wal-checkpoint/1";

/// The one key of a capture's own stream, on which each checkpoint is conditional.
const CHECKPOINT: &str = "checkpoint";

/// Only the newest is read.
const CHECKPOINTS_KEPT: u64 = 100;

/// What is fixed when a capture is added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Definition {
    /// The hash of the rest. Changing the rest makes another capture, which has no stream of its
    /// own, so a role that may only append cannot send a reader and its password elsewhere.
    #[serde(skip)]
    pub(crate) id: String,
    /// `None` is the log's own database.
    pub(crate) source: Option<Address>,
    /// The server's system identifier, which its standbys share.
    pub(crate) system: String,
    pub(crate) database: String,
    /// As it was spelled in SQL then, with its schema.
    pub(crate) table: String,
    pub(crate) table_id: u32,
    pub(crate) stream: String,
    /// The numbers of the primary key's columns, in order. A column keeps its number for good.
    pub(crate) key: Vec<i16>,
    /// The columns that are left out, with the names that they had then.
    pub(crate) omitted: Vec<Column>,
    /// The numbers of the others.
    pub(crate) kept: Vec<i16>,
    /// Marks the backfill's messages in the WAL, to which any role can write.
    pub(crate) nonce: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Address {
    /// With no password.
    pub(crate) url: String,
    /// Its hosts and its database.
    pub(crate) place: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) number: i16,
    pub(crate) name: String,
}

/// How far a capture has got. It is stored only after the events that it speaks of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// The id of the table's row in the publication.
    pub(crate) membership: u32,
    pub(crate) timeline: u32,
    /// Every transaction that committed before this is in the stream.
    pub(crate) position: Lsn,
    /// The same as a time, on the source's clock.
    pub(crate) as_of: Timestamp,
    /// The last change that is in the stream. It is past `position` within a large transaction.
    pub(crate) last: Option<Mark>,
    /// The head of each of the stream's partitions. Later changes were stored above them.
    pub(crate) heads: Vec<u64>,
    /// The table's columns, as they were last seen before `position`.
    pub(crate) columns: Vec<Column>,
    /// Their versions, as the catalogue last had them, if the capture omits anything.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub(crate) versions: Versions,
    /// More columns to leave out: new ones, and new names of old ones. A later `add` has named them.
    pub(crate) omitted: Vec<Column>,
    /// The numbers of the new columns that a later `add` has included.
    pub(crate) included: Vec<i16>,
    /// How many steps of any backfill are in the stream.
    pub(crate) steps: u64,
    pub(crate) backfill: Option<Cursor>,
    /// Why the last reader failed, if it has to be mended.
    pub(crate) fault: Option<String>,
    /// Whether the removal of the capture has begun.
    pub(crate) is_removed: bool,
    /// The id of the transaction that made the last `truncate` event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) truncated_by: Option<u32>,
}

/// A change's place in the source's history. Marks sort in the order of the changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// That of its transaction. A change's own LSN is not unique: rows that are copied share one.
    pub(crate) commit: Lsn,
    /// Its place in the transaction.
    pub(crate) ordinal: u64,
    /// When the transaction committed, which tells it from one at that LSN in another history.
    pub(crate) time: Timestamp,
}

/// How far an unfinished backfill has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// `None` is the start of the table.
    pub(crate) after: Option<Key>,
    /// Whether only the `moved` rows are left.
    pub(crate) is_at_end: bool,
    /// The new keys of rows that changed their key in an update that the WAL has only part of. The
    /// steps might never meet such a row, so each gets a step of its own.
    pub(crate) moved: Vec<Vec<String>>,
    pub(crate) rows: u64,
    /// How many rows the server reckoned the table to have, or 0.
    pub(crate) estimate: u64,
}

/// A value of the primary key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Key {
    /// As their types print them.
    pub(crate) values: Vec<String>,
    /// Those types and their collations. Under others, the rows are in another order.
    pub(crate) order: String,
}

/// A checkpoint, and where it is stored.
#[derive(Clone, Debug)]
pub(crate) struct Saved {
    pub(crate) checkpoint: Checkpoint,
    pub(crate) at: Position,
}

/// Every capture of the log, sorted by table.
pub(crate) async fn definitions(log: &Log) -> Result<Vec<Definition>> {
    let mut all = Vec::<Definition>::new();
    for record in unless_missing(log.query(LIST).by_position().await)?.unwrap_or_default() {
        if record.event_type() == "removed" {
            all.retain(|definition| Some(definition.id.as_str()) != record.key());
        } else if record.event_type() == "added" {
            let id = id_of(record.payload());
            all.retain(|definition| definition.id != id);
            all.push(Definition { id, ..decode(&record, DEFINITION_SCHEMA)? });
        }
    }
    all.sort_by(|a, b| a.table.cmp(&b.table));
    Ok(all)
}

impl Definition {
    /// Puts it on the list, gives it its id, and makes its stream.
    pub(crate) async fn register(mut self, log: &Log) -> Result<Self> {
        let event = Event::json("added", &self)?.with_schema(DEFINITION_SCHEMA);
        self.id = id_of(event.payload());
        log.create_stream(LIST).partitions(1).await?;
        log.append(LIST, [event.with_key(&self.id)]).await?;
        let own = self.own_stream();
        log.create_stream(&own).await?;
        log.retain(&own).max_events(CHECKPOINTS_KEPT).await?;
        Ok(self)
    }

    /// Whether [`register`](Self::register) got to its end. If not, the source has nothing of it.
    pub(crate) async fn is_registered(&self, log: &Log) -> Result<bool> {
        Ok(unless_missing(log.stream(&self.own_stream()).await)?.is_some())
    }

    pub(crate) async fn unregister(&self, log: &Log) -> Result<()> {
        unless_missing(log.delete_stream(&self.own_stream()).await)?;
        self.delete_group(log).await?;
        let event = Event::json("removed", &())?.with_schema(DEFINITION_SCHEMA);
        log.append(LIST, [event.with_key(&self.id)]).await.map(drop)
    }

    /// `None` if adding it was cut short, or it has been removed.
    pub(crate) async fn load(&self, log: &Log) -> Result<Option<Saved>> {
        let newest = log.query(&self.own_stream()).by_position().descending().first().await;
        let Some(record) = unless_missing(newest)?.flatten() else { return Ok(None) };
        Ok(Some(Saved { checkpoint: decode(&record, CHECKPOINT_SCHEMA)?, at: record.position() }))
    }

    /// Stores `checkpoint` in place of the one at `last`. It is a
    /// [`Conflict`](ErrorKind::Conflict) if somebody else has stored one since.
    pub(crate) async fn save(
        &self,
        log: &Log,
        checkpoint: &Checkpoint,
        last: Option<Position>,
    ) -> Result<Position> {
        let event = Event::json(CHECKPOINT, checkpoint)?.with_schema(CHECKPOINT_SCHEMA);
        let append = log.append(&self.own_stream(), [event.with_key(CHECKPOINT)]);
        let append = match last {
            Some(last) => append.if_last(CHECKPOINT, last),
            None => append.if_new(CHECKPOINT),
        };
        Ok(append.await?[0].position())
    }

    /// Changes the newest checkpoint, if there is one, and returns it. A reader then starts afresh.
    pub(crate) async fn update(
        &self,
        log: &Log,
        change: impl Fn(&mut Checkpoint),
    ) -> Result<Option<Checkpoint>> {
        loop {
            let Some(Saved { checkpoint, at }) = self.load(log).await? else { return Ok(None) };
            let mut changed = checkpoint.clone();
            change(&mut changed);
            if changed == checkpoint {
                return Ok(Some(changed));
            }
            match self.save(log, &changed, Some(at)).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                saved => return saved.map(|_| Some(changed)),
            }
        }
    }

    /// The name of its slot, and of its publication.
    pub(crate) fn slot(&self) -> String {
        format!("rheo_{}", self.id)
    }

    /// The name of the group by which its readers hold the stream's retention back.
    pub(crate) fn group(&self) -> String {
        format!("rheo.wal-reader.{}", self.id)
    }

    pub(crate) async fn delete_group(&self, log: &Log) -> Result<()> {
        unless_missing(log.delete_group(&self.stream, &self.group()).await).map(drop)
    }

    /// The same capture, with what later `add`s have said of its columns.
    pub(crate) fn amended(&self, checkpoint: &Checkpoint) -> Self {
        let mut amended = self.clone();
        amended.omitted.extend_from_slice(&checkpoint.omitted);
        amended.kept.extend_from_slice(&checkpoint.included);
        amended
    }

    /// Whether the column with this number has been either kept or omitted.
    pub(crate) fn knows(&self, number: i16) -> bool {
        self.kept.contains(&number) || self.omitted.iter().any(|column| column.number == number)
    }

    /// Whether events have this column. A secret may move to a new column, or its name to an old
    /// one, so a capture that omits anything trusts neither.
    pub(crate) fn keeps(&self, number: Option<i16>, name: &str) -> bool {
        let is_among = |numbers: &[i16]| number.is_some_and(|number| numbers.contains(&number));
        self.omitted.is_empty()
            || is_among(&self.key)
            || is_among(&self.kept) && self.omitted.iter().all(|column| column.name != name)
    }

    /// As they were given, sorted.
    pub(crate) fn omitted_names(&self) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter(self.omitted.iter().map(|column| column.name.clone())))
    }

    fn own_stream(&self) -> String {
        format!("{LIST}.{}", self.id)
    }
}

impl Mark {
    /// The id of the event that has this mark, in the capture called `capture`.
    pub(crate) fn id(self, capture: &str) -> String {
        format!("{capture}-{:016x}-{:08x}", self.commit.0, self.ordinal)
    }

    /// The mark of `event`, if that capture made it. An erasure leaves both the id and the time.
    pub(crate) fn of(event: &Event, capture: &str) -> Option<Self> {
        let mut parts = event.id().strip_prefix(capture)?.strip_prefix('-')?.split('-');
        let mut number = || u64::from_str_radix(parts.next()?, 16).ok();
        Some(Self { commit: Lsn(number()?), ordinal: number()?, time: event.time() })
    }
}

fn id_of(definition: &[u8]) -> String {
    hex::encode(&Sha256::digest(definition)[..8])
}

fn decode<T: DeserializeOwned>(record: &Record, schema: &str) -> Result<T> {
    let what = format!("event {} of stream {:?}", record.position(), record.stream());
    if record.schema() != Some(schema) {
        let found = record.schema().unwrap_or("none");
        let message = format!("{what} has the schema {found:?}, and this Rheo reads {schema:?}");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let damaged = |why: Error| Error::new(ErrorKind::Corrupt, format!("{what} is damaged: {why}"));
    record.decode().map_err(damaged)
}

fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Version 1 of each, byte for byte. A later release must go on reading these.
    const DEFINITION: &str = include_str!("../fixtures/capture-1.json");
    const STORED_CHECKPOINT: &str = include_str!("../fixtures/checkpoint-1.json");

    async fn log_with_the_fixtures() -> (Log, Definition) {
        let log = Log::memory();
        let definition: Definition = serde_json::from_str(DEFINITION).unwrap();
        let definition = definition.register(&log).await.unwrap();
        let checkpoint = serde_json::from_str(STORED_CHECKPOINT).unwrap();
        definition.save(&log, &checkpoint, None).await.unwrap();
        (log, definition)
    }

    #[tokio::test]
    async fn version_1_is_read_and_written_as_in_its_fixtures() {
        let (log, definition) = log_with_the_fixtures().await;
        for (stream, schema, fixture) in [
            ("rheo.wal-captures", "rheo-wal-capture/1", DEFINITION),
            ("rheo.wal-captures.385708300a848e96", "rheo-wal-checkpoint/1", STORED_CHECKPOINT),
        ] {
            let stored = log.query(stream).first().await.unwrap().unwrap();
            assert_eq!(stored.schema(), Some(schema));
            assert_eq!(str::from_utf8(stored.payload()).unwrap(), fixture.trim_end());
        }
        let last = definition.load(&log).await.unwrap().unwrap().checkpoint.last.unwrap();
        let id = last.id(&definition.id);
        assert_eq!(id, "385708300a848e96-00000001017dc9e0-00000003");
        let event = Event::bytes("insert", "").with_id(id).with_time(last.time);
        assert_eq!(Mark::of(&event, &definition.id), Some(last));
        assert_eq!(definitions(&log).await.unwrap(), [definition]);
    }

    #[tokio::test]
    async fn a_reader_that_was_overtaken_cannot_store_a_checkpoint() {
        let (log, definition) = log_with_the_fixtures().await;
        let Saved { checkpoint, at } = definition.load(&log).await.unwrap().unwrap();
        definition.save(&log, &checkpoint, Some(at)).await.unwrap();
        let refused = definition.save(&log, &checkpoint, Some(at)).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Conflict);
    }

    #[tokio::test]
    async fn a_definition_that_was_tampered_with_has_no_checkpoint() {
        let (log, real) = log_with_the_fixtures().await;
        let forged =
            Event::raw_json("added", DEFINITION.replace("db.example", "elsewhere")).unwrap();
        log.append(LIST, [forged.with_schema(DEFINITION_SCHEMA).with_key(&real.id)]).await.unwrap();
        for definition in definitions(&log).await.unwrap() {
            assert_eq!(definition.load(&log).await.unwrap().is_some(), definition == real);
        }
    }

    #[tokio::test]
    async fn a_newer_version_is_refused_by_name() {
        let (log, _) = log_with_the_fixtures().await;
        let newer = Event::json("added", &()).unwrap().with_schema("rheo-wal-capture/2");
        log.append(LIST, [newer]).await.unwrap();
        let error = definitions(&log).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("capture/2"));
    }
}
