//! The collections and their indexes: the steps that make them, and applying those steps.

use mongodb::bson::{Bson, Document, RawDocumentBuf, doc, rawdoc};
use rheo_core::{
    ErrorKind, Result,
    store::{Ladder, Level, Migrator, Step, StreamRef, async_trait},
};
use serde::Deserialize;

use crate::{
    connection::Connection,
    document,
    error::{self, NAMESPACE_EXISTS},
    names::Names,
};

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

/// What a step makes. Each can be made twice, and by several processes at once.
pub(crate) enum Object<'a> {
    Collection(&'a str),
    Index(&'a str, Document),
}

type Change = fn(&Names) -> Vec<Object<'_>>;

const LADDER: Ladder<Change> =
    Ladder(&[Step { format: 1, change: step_1 }, Step { format: 1, change: step_2 }]);

/// The other shared collections are read by `_id` alone, and their first write makes them.
fn step_1(names: &Names) -> Vec<Object<'_>> {
    let staged = doc! { "name": "staged", "key": { "stream": 1, "staged": 1 } };
    let letters = doc! {
        "name": LETTERS,
        "key": { "_id": 1, "attempts": 1 },
        "partialFilterExpression": { "attempts": { "$gte": 0 } },
    };
    vec![
        // A transaction that spans shards cannot make a collection.
        Object::Collection(&names.checkpoints),
        Object::Collection(&names.inbox),
        Object::Index(&names.outbox, staged),
        Object::Index(&names.dead, letters),
    ]
}

fn step_2(names: &Names) -> Vec<Object<'_>> {
    vec![Object::Collection(&names.pages)]
}

/// The update that records a level. A process that is late, or older, cannot lower it.
fn record(Level { step, format }: Level) -> Document {
    doc! { "$max": { "version": document::int(format), "step": document::int(step) } }
}

#[async_trait]
impl Migrator for Connection {
    type Change = Change;

    const LADDER: Ladder<Change> = LADDER;

    fn subject(&self) -> String {
        format!(
            "MongoDB database {:?}, under the prefix {:?},",
            self.database().name(),
            self.names.prefix
        )
    }

    async fn level(&self) -> Result<Level> {
        #[derive(Deserialize)]
        struct Meta {
            version: u32,
            /// The first release recorded no step.
            step: Option<u32>,
        }
        let meta: Option<Meta> = self.one(&self.names.meta, rawdoc! { "_id": "format" }).await?;
        let level = |meta: Meta| Level { step: meta.step.unwrap_or(1), format: meta.version };
        Ok(meta.map(level).unwrap_or_default())
    }

    async fn apply(&self, steps: &[(Level, &'static Change)]) -> Result<()> {
        for &(level, change) in steps {
            apply_step(self, level, *change).await.map_err(|error| match error.kind() {
                // A step can be repeated, so nothing is in doubt.
                ErrorKind::OutcomeUnknown => error::as_kind(ErrorKind::Unavailable, error),
                ErrorKind::Denied => {
                    let message = format!(
                        "{} lacks collections that this user may not make; as a user with the role \
                         readWrite, run `rheo migrate`, or what `rheo migrate --print` shows",
                        self.subject()
                    );
                    error.reworded(ErrorKind::Denied, message)
                }
                _ => error,
            })?;
        }
        Ok(())
    }
}

/// The level goes last, and so vouches for the rest.
async fn apply_step(db: &Connection, level: Level, change: Change) -> Result<()> {
    let raw = |command| RawDocumentBuf::from_document(&command).map_err(error::damaged);
    for object in change(&db.names) {
        let command = match object {
            Object::Collection(name) => doc! { "create": name },
            Object::Index(name, index) => doc! { "createIndexes": name, "indexes": [index] },
        };
        db.write_unless(raw(command)?, Some(NAMESPACE_EXISTS)).await?;
    }
    let update = raw(doc! { "q": { "_id": "format" }, "u": record(level), "upsert": true })?;
    // An upsert that loses a race with an insert finds the document the next time.
    while db.update(&db.names.meta, update.clone()).await?.collided() {}
    Ok(())
}

/// Every step, for `mongosh`.
pub(crate) fn script(names: &Names) -> String {
    let json = |document| Bson::Document(document).into_relaxed_extjson();
    let mut lines = vec![
        "// Sets up or upgrades Rheo in the current database. It is safe to run twice.".to_owned(),
    ];
    for (level, change) in LADDER.steps() {
        lines.push(format!("\n// Step {}.", level.step));
        lines.extend(change(names).into_iter().map(|object| match object {
            Object::Collection(name) => format!(
                "if (!db.getCollectionNames().includes({name:?})) db.createCollection({name:?});"
            ),
            Object::Index(name, index) => {
                format!(
                    "db.runCommand({});",
                    json(doc! { "createIndexes": name, "indexes": [index] })
                )
            }
        }));
        let options = doc! { "upsert": true, "writeConcern": { "w": "majority", "j": true } };
        lines.push(format!(
            "db.getCollection({:?}).updateOne({{\"_id\":\"format\"}}, {}, {});",
            names.meta,
            json(record(level)),
            json(options)
        ));
    }
    lines.join("\n") + "\n"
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
