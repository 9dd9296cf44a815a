//! The records that hold a stream's state in an export. Their types and payloads are frozen.
//!
//! A stream's state is its catalogue and its fields. Then, for each group in the catalogue and each
//! partition, come any dead letters, any pages, and the ledger.

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Event, Field, Position, Record, Result,
    model::{
        limits,
        time::{self, Micros},
    },
    store::{DeadRow, DeadSource, DeathId},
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
    /// The record of each follows.
    DeadLetters(Vec<Death>),
    Page(Bytes),
    Ledger(Bytes),
}

/// A dead letter without its record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Death {
    /// As text, since many JSON tools round a number of this size.
    death: String,
    attempts: u32,
    reason: String,
    died_at: Micros,
}

impl Part {
    pub(super) fn into_record(self, stream: &str) -> Result<Record> {
        let event = match self {
            Self::Catalog(bytes) => Event::bytes(CATALOG, bytes),
            Self::Fields(fields) => {
                Event::json(FIELDS, &Vec::from_iter(fields.iter().map(Field::path)))?
            }
            Self::DeadLetters(deaths) => Event::json(DEAD_LETTERS, &deaths)?,
            Self::Page(bytes) => Event::bytes(PAGE, bytes),
            Self::Ledger(bytes) => Event::bytes(LEDGER, bytes),
        };
        let event = event.with_id("state").with_time(Timestamp::UNIX_EPOCH);
        Ok(Record::new(event, stream.into(), Position::new(0, 0), Timestamp::UNIX_EPOCH))
    }

    pub(super) fn of(record: &Record) -> Result<Self> {
        let bytes = record.payload.clone();
        Ok(match record.event_type() {
            CATALOG => Self::Catalog(bytes),
            FIELDS => {
                let paths: Vec<Vec<String>> = record.decode()?;
                Self::Fields(paths.into_iter().map(Field::nested).collect())
            }
            DEAD_LETTERS => Self::DeadLetters(record.decode()?),
            PAGE => Self::Page(bytes),
            LEDGER => Self::Ledger(bytes),
            _ => return Err(out_of_place()),
        })
    }
}

impl Death {
    pub(super) fn of(row: &DeadRow) -> Self {
        let DeadRow { death, attempts, died_at, .. } = *row;
        Self { death: death.0.to_string(), attempts, reason: row.reason.clone(), died_at }
    }

    pub(super) fn with(self, record: Record) -> Result<DeadRow> {
        let Self { death, attempts, reason, died_at } = self;
        let death = death.parse().ok().filter(|&id| id >= 0).map(DeathId);
        let death = death.filter(|_| time::STORABLE.contains(&died_at));
        let death =
            death.ok_or_else(|| Error::invalid("a dead letter has an impossible id or time"))?;
        let reason = limits::clean_reason(&reason).to_string();
        Ok(DeadRow { record, death, attempts, reason, died_at, source: DeadSource::Listed })
    }
}

pub(super) fn out_of_place() -> Error {
    Error::invalid("a record that follows the events is missing or out of order")
}
