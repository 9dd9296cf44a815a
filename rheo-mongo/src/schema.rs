//! The collections, their indexes and the version of their format.

use mongodb::bson::{RawDocumentBuf, rawdoc};
use rheo_core::{Error, ErrorKind, Result, store::StreamRef};
use serde::Deserialize;

use crate::{
    connection::Connection,
    dead, document,
    error::{self, NAMESPACE_EXISTS},
};

/// The stored format that this version reads and writes.
const FORMAT: i32 = 1;

/// Bytes in a prefix, and in the part of a stream's name that its collection shows. With a
/// database's 64 they leave a namespace within the 235 that a sharded collection may have.
const NAME_BYTES: usize = 64;

/// Makes positions unique, and serves scans and heads. A shard key must start each unique index.
pub(crate) const BY_POSITION: &str = "position";
/// Makes an id unique within its partition.
pub(crate) const BY_ID: &str = "id";
/// Serves queries that nothing else narrows.
pub(crate) const BY_TIME: &str = "time";
/// Has the dead letters without the tombstones among them.
pub(crate) const LETTERS: &str = "letters";
/// The fields that have an index of their own name, with whether every event has one. An event
/// pays nothing for the index of a field that it lacks.
const LOOKUPS: [(&str, bool); 4] =
    [("type", true), ("key", false), ("correlation", false), ("causation", false)];

/// The names of one log's collections.
#[derive(Debug)]
pub(crate) struct Names {
    pub(crate) prefix: String,
    pub(crate) meta: String,
    pub(crate) streams: String,
    pub(crate) ledgers: String,
    pub(crate) dead: String,
    pub(crate) outbox: String,
    pub(crate) signals: String,
    pub(crate) checkpoints: String,
    pub(crate) sessions: String,
    pub(crate) inbox: String,
}

impl Names {
    pub(crate) fn new(prefix: &str) -> Result<Self> {
        if prefix.len() > NAME_BYTES || !prefix.chars().all(is_plain) {
            let message = format!(
                "{prefix:?} cannot be a prefix; use up to {NAME_BYTES} ASCII letters, digits and \
                 underscores"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let name = |name| format!("{prefix}{name}");
        Ok(Self {
            prefix: prefix.to_owned(),
            meta: name("meta"),
            streams: name("streams"),
            ledgers: name("ledgers"),
            dead: name("dead"),
            outbox: name("outbox"),
            signals: name("signals"),
            checkpoints: name("checkpoints"),
            sessions: name("sessions"),
            inbox: name("inbox"),
        })
    }

    /// The collection of a stream's events. The name is there for people; the id makes it unique,
    /// and keeps a writer of a deleted stream out of a new one.
    pub(crate) fn events(&self, stream: &StreamRef) -> String {
        let plain = stream.name.chars().map(|c| if is_plain(c) { c } else { '_' });
        let name: String = plain.take(NAME_BYTES).collect();
        format!("{}events_{name}_{:016x}", self.prefix, stream.id.0)
    }
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Checks the stored format, and sets the database up if it has none and `create` allows.
pub(crate) async fn ensure(db: &Connection, create: bool) -> Result<()> {
    let mut found = format(db).await?;
    if found.is_none() && create {
        // Each step can be repeated, so opening can be too.
        set_up(db).await.map_err(|error| match error.kind() {
            ErrorKind::OutcomeUnknown => error::as_kind(ErrorKind::Unavailable, error),
            _ => error,
        })?;
        found = format(db).await?;
    }
    let (name, prefix) = (db.database().name(), &db.names.prefix);
    let (kind, problem) = match found {
        Some(FORMAT) => return Ok(()),
        Some(newer) => (
            ErrorKind::Unsupported,
            format!("is in format {newer}, and this Rheo reads format {FORMAT}; upgrade Rheo"),
        ),
        None => (
            ErrorKind::NotFound,
            "is not set up; check the URL, or create it with `rheo migrate`".to_owned(),
        ),
    };
    Err(Error::new(kind, format!("the log {prefix:?} in MongoDB database {name:?} {problem}")))
}

async fn format(db: &Connection) -> Result<Option<i32>> {
    #[derive(Deserialize)]
    struct Meta {
        version: i32,
    }
    let meta: Option<Meta> = db.one(&db.names.meta, rawdoc! { "_id": "format" }).await?;
    Ok(meta.map(|meta| meta.version))
}

/// Safe beside other processes that do the same. The version goes last, and so vouches for the rest.
async fn set_up(db: &Connection) -> Result<()> {
    let names = &db.names;
    // A transaction that spans shards cannot make a collection.
    for name in [&names.checkpoints, &names.inbox] {
        db.write_unless(rawdoc! { "create": name.as_str() }, Some(NAMESPACE_EXISTS)).await?;
    }
    let index = rawdoc! { "name": "staged", "key": { "stream": 1, "staged": 1 } };
    db.write(rawdoc! { "createIndexes": names.outbox.as_str(), "indexes": [index] }).await?;
    let index = rawdoc! {
        "name": LETTERS,
        "key": { "_id": 1, "attempts": 1 },
        "partialFilterExpression": dead::letters_only(rawdoc! {}),
    };
    db.write(rawdoc! { "createIndexes": names.dead.as_str(), "indexes": [index] }).await?;
    // The other shared collections are read by `_id` alone, and their first write makes them.
    let meta = rawdoc! { "_id": "format", "version": FORMAT };
    db.write(rawdoc! { "insert": names.meta.as_str(), "documents": [meta] }).await?;
    Ok(())
}

/// What [`set_up`] does, for `mongosh`.
pub(crate) fn script(names: &Names) -> String {
    let Names { checkpoints, inbox, outbox, dead, meta, .. } = names;
    format!(
        r#"// Sets up Rheo, format {FORMAT}, in the current database. It is safe to run twice.
// The other collections are made when they are first written.
for (const name of ["{checkpoints}", "{inbox}"]) {{
  if (!db.getCollectionNames().includes(name)) db.createCollection(name);
}}
db.getCollection("{outbox}").createIndex({{ stream: 1, staged: 1 }}, {{ name: "staged" }});
db.getCollection("{dead}").createIndex(
  {{ _id: 1, attempts: 1 }},
  {{ name: "{LETTERS}", partialFilterExpression: {{ attempts: {{ $gte: 0 }} }} }},
);
db.getCollection("{meta}").updateOne(
  {{ _id: "format" }},
  {{ $setOnInsert: {{ version: NumberInt({FORMAT}) }} }},
  {{ upsert: true, writeConcern: {{ w: "majority", j: true }} }},
);
"#
    )
}

/// Makes a stream's collection with its indexes, in one command.
pub(crate) async fn create_events(db: &Connection, stream: &StreamRef) -> Result<()> {
    let fixed = [
        rawdoc! { "name": BY_POSITION, "key": { "partition": 1, "sequence": 1 }, "unique": true },
        rawdoc! { "name": BY_ID, "key": { "partition": 1, "id": 1 }, "unique": true },
        rawdoc! { "name": BY_TIME, "key": { "time": 1, "partition": 1, "sequence": 1 } },
    ];
    let lookups = LOOKUPS.map(|(field, always)| lookup_index(field, always));
    let indexes = document::array(fixed.into_iter().chain(lookups));
    db.write(rawdoc! { "createIndexes": db.names.events(stream), "indexes": indexes }).await?;
    Ok(())
}

/// An index, named for `field`, that gives each value's events in the order of a query.
pub(crate) fn lookup_index(field: &str, always: bool) -> RawDocumentBuf {
    let key = rawdoc! { field: 1, "time": 1, "partition": 1, "sequence": 1 };
    let mut index = rawdoc! { "name": field, "key": key };
    if !always {
        index.append("partialFilterExpression", rawdoc! { field: { "$exists": true } });
    }
    index
}
