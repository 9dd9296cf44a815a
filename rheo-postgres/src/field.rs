//! Indexes on payload fields: partial indexes of the log, one for each stream and field.

use rheo_core::{Field, Result, store::StreamRef};

use crate::{call::Call, connection::Database, error, index_lock::IndexLock};

/// A build that is caught in a deadlock starts again, this many times in all.
const TRIES: u32 = 5;

/// How a field's index names its stream. A query that does the same can use no other index.
pub(crate) const STREAM: &str = "stream + 0";

/// Builds the index without holding up writers.
pub(crate) async fn index(db: &Database, stream: &StreamRef, field: &Field) -> Result<()> {
    // No payload that Postgres can read has such a name, and no query asks for it.
    if field.path().iter().any(|name| name.contains('\0')) {
        return Ok(());
    }
    if is_indexed(db, stream, field).await? {
        return Ok(());
    }
    let mut lock = IndexLock::take(db).await?;
    let call = Call::read(
        "SELECT s.number, rheo._field_index(s.number, $2), i.valid FROM rheo.streams s \
         LEFT JOIN rheo._field_indexes i ON i.name = rheo._field_index(s.number, $2) \
         WHERE s.id = $1 AND s.name IS NOT NULL",
    );
    let call = call.bind(stream.id.0).bind(field.path());
    let found = db.all(call, |row| Ok((row.next()?, row.next()?, row.next()?))).await?.pop();
    let (number, name, valid): (i32, String, Option<bool>) = found.ok_or_else(|| stream.gone())?;
    let create = format!(
        "CREATE INDEX CONCURRENTLY {name} ON rheo.log ({}) WHERE {STREAM} = {number}",
        expression(field)
    );
    let mut outcome = Ok(());
    for _ in (0..TRIES).filter(|_| valid != Some(true)) {
        lock.run(drop_index(&name)).await?;
        outcome = lock.run(create.clone()).await;
        // The lock does not cover a build whose client has died, or an older Rheo's.
        if outcome.as_ref().err().and_then(error::code) != Some("40P01") {
            break;
        }
    }
    if outcome.is_err() {
        // An unfinished index would slow every append. Failing this, the next call drops it.
        let _ = lock.run(drop_index(&name)).await;
    }
    outcome
}

/// The SQL for a row's place in the field's index. An index's definition can take no argument, so
/// the names are written out, each character but the plainest as an escape.
pub(crate) fn expression(field: &Field) -> String {
    let escape = |character: char| match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    };
    let literal = |name: &String| format!("E'{}'", name.chars().map(escape).collect::<String>());
    let names: Vec<_> = field.path().iter().map(literal).collect();
    format!("rheo._field(format, payload, ARRAY[{}]::text[])", names.join(", "))
}

/// Whether the stream has a finished index on `field`.
pub(crate) async fn is_indexed(db: &Database, stream: &StreamRef, field: &Field) -> Result<bool> {
    let call = Call::read(
        "SELECT FROM rheo.streams s \
         JOIN rheo._field_indexes i ON i.name = rheo._field_index(s.number, $2) \
         WHERE s.id = $1 AND i.valid",
    );
    Ok(!db.all(call.bind(stream.id.0).bind(field.path()), |_| Ok(())).await?.is_empty())
}

/// Reads each field back from its index's definition. The SQL is no routine, since an export only
/// looks, and so may meet a schema that has not been migrated.
pub(crate) async fn list(db: &Database, stream: &StreamRef) -> Result<Vec<Field>> {
    let call = Call::read(include_str!("../sql/indexed_fields.sql")).bind(stream.id.0);
    db.all(call, |row| Ok(Field::nested(row.array::<String>()?))).await
}

/// Drops a deleted stream's indexes. Only the table's owner can, and one left behind stays empty.
pub(crate) async fn drop_indexes(db: &Database, number: i32) {
    let dropped: Result<()> = async {
        let call = Call::read("SELECT name FROM rheo._field_indexes WHERE stream = $1::text");
        for name in db.all(call.bind(number), |row| row.next::<String>()).await? {
            IndexLock::take(db).await?.run(drop_index(&name)).await?;
        }
        Ok(())
    }
    .await;
    if let Err(error) = dropped {
        tracing::warn!(%error, "could not drop the field indexes of a deleted stream");
    }
}

fn drop_index(name: &str) -> String {
    format!("DROP INDEX CONCURRENTLY IF EXISTS rheo.\"{}\"", name.replace('"', "\"\""))
}
