//! The records that hold a stream's state in an export. Their types and payloads are frozen.
//!
//! A stream's state is its catalogue and its fields. Then, for each group in the catalogue and each
//! partition, come any dead letters, any pages, and the ledger. These parts are numbered from 1
//! through the whole export, so that an import notices one that is missing, repeated or moved.

use std::sync::Arc;

use bytes::Bytes;
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::import::check_record;
use crate::{
    Error, Event, Field, Position, Record, Result,
    model::{
        limits,
        time::{self, Micros},
    },
    store::{DeadRow, DeadSource, DeathId, StreamRef},
};

const CATALOG: &str = "rheo.catalog";
const FIELDS: &str = "rheo.fields";
const DEAD_LETTERS: &str = "rheo.dead_letters";
const PAGE: &str = "rheo.page";
const LEDGER: &str = "rheo.ledger";

/// The bytes are the stored form, which has a version and a checksum of its own.
#[derive(Debug)]
pub(super) enum Part {
    Catalog(Bytes),
    Fields(Vec<Field>),
    /// A record that lists them, and then the record of each.
    DeadLetters(Vec<DeadRow>),
    Page(Bytes),
    Ledger(Bytes),
}

/// A dead letter without its record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Death {
    /// That of its record, which has no number to show that it is in its place.
    position: Position,
    /// As text, since many JSON tools round a number of this size.
    death: String,
    attempts: u32,
    reason: String,
    died_at: Micros,
}

/// The records that hold `parts`, in an export of the stream called `name`.
pub(super) fn numbered(
    parts: Vec<BoxStream<'static, Result<Part>>>,
    name: Arc<str>,
) -> BoxStream<'static, Result<Record>> {
    let parts = stream::iter(parts).flatten().zip(stream::iter(1_u64..));
    let records = parts.map(move |(part, number)| part?.into_records(name.clone(), number));
    records.map_ok(|records| stream::iter(records).map(Ok)).try_flatten().boxed()
}

fn id_of(number: u64) -> String {
    format!("state-{number}")
}

impl Part {
    fn into_records(self, stream: Arc<str>, number: u64) -> Result<Vec<Record>> {
        let mut letters = Vec::new();
        let event = match self {
            Self::Catalog(bytes) => Event::bytes(CATALOG, bytes),
            Self::Fields(fields) => {
                Event::json(FIELDS, &Vec::from_iter(fields.iter().map(Field::path)))?
            }
            Self::DeadLetters(rows) => {
                let deaths = Vec::from_iter(rows.iter().map(Death::of));
                letters.extend(rows.into_iter().map(|row| row.record));
                Event::json(DEAD_LETTERS, &deaths)?
            }
            Self::Page(bytes) => Event::bytes(PAGE, bytes),
            Self::Ledger(bytes) => Event::bytes(LEDGER, bytes),
        };
        let event = event.with_id(id_of(number)).with_time(Timestamp::UNIX_EPOCH);
        let record = Record::new(event, stream, Position::new(0, 0), Timestamp::UNIX_EPOCH);
        Ok([record].into_iter().chain(letters).collect())
    }
}

/// Reads the records that follow an export's events, and refuses any that is not the next.
pub(super) struct PartReader<R> {
    records: R,
    /// The number of the last part.
    number: u64,
}

impl<R: Stream<Item = Result<Record>> + Unpin> PartReader<R> {
    pub(super) fn new(records: R) -> Self {
        Self { records, number: 0 }
    }

    /// The next part, which is to be imported into `stream`.
    pub(super) async fn part(&mut self, stream: &StreamRef) -> Result<Part> {
        self.number += 1;
        let (id, record) = (id_of(self.number), self.record().await?);
        if record.id() != id {
            return Err(misplaced(&format!("record {id:?}"), &record));
        }
        let bytes = record.payload.clone();
        Ok(match record.event_type() {
            CATALOG => Part::Catalog(bytes),
            FIELDS => {
                let paths: Vec<Vec<String>> = record.decode()?;
                Part::Fields(paths.into_iter().map(Field::nested).collect())
            }
            DEAD_LETTERS => {
                let deaths: Vec<Death> = record.decode()?;
                Part::DeadLetters(self.dead_letters(stream, deaths).await?)
            }
            PAGE => Part::Page(bytes),
            LEDGER => Part::Ledger(bytes),
            _ => return Err(out_of_place()),
        })
    }

    /// Fails unless the records end here.
    pub(super) async fn end(mut self) -> Result<()> {
        match self.records.next().await.transpose()? {
            Some(record) => Err(misplaced("the end of the export", &record)),
            None => Ok(()),
        }
    }

    async fn dead_letters(&mut self, of: &StreamRef, deaths: Vec<Death>) -> Result<Vec<DeadRow>> {
        let mut rows = Vec::new();
        for death in deaths {
            let record = self.record().await?;
            if record.position() != death.position {
                return Err(misplaced(&format!("the dead letter at {}", death.position), &record));
            }
            check_record(of, &record)?;
            rows.push(death.with(record)?);
        }
        Ok(rows)
    }

    async fn record(&mut self) -> Result<Record> {
        let cut_short =
            || Error::invalid("the export ends early; import the complete export to finish");
        self.records.next().await.ok_or_else(cut_short)?
    }
}

impl Death {
    fn of(row: &DeadRow) -> Self {
        let DeadRow { death, attempts, died_at, .. } = *row;
        let (position, reason) = (row.record.position(), row.reason.clone());
        Self { position, death: death.0.to_string(), attempts, reason, died_at }
    }

    fn with(self, record: Record) -> Result<DeadRow> {
        let Self { death, attempts, reason, died_at, .. } = self;
        let death = death.parse().ok().filter(|&id| id >= 0).map(DeathId);
        let death = death.filter(|_| time::STORABLE.contains(&died_at));
        let death =
            death.ok_or_else(|| Error::invalid("a dead letter has an impossible id or time"))?;
        let reason = limits::clean_reason(&reason).to_string();
        Ok(DeadRow { record, death, attempts, reason, died_at, source: DeadSource::Listed })
    }
}

pub(super) fn misplaced(wanted: &str, found: &Record) -> Error {
    Error::invalid(format!(
        "{wanted} should come next, not record {:?}; a record is missing, repeated or out of order",
        found.id()
    ))
}

pub(super) fn out_of_place() -> Error {
    Error::invalid("a record that follows the events is missing or out of order")
}
