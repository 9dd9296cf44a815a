//! Indexes on payload fields: partial indexes of the log, one for each stream and field.

use rheo_core::{Field, Result, store::StreamRef};

use crate::{call::Call, connection::Database};

/// An hour by default. A build reads the whole table twice, and waits for older transactions.
const BUILD_PATIENCE: u32 = 360;

/// How a field's index names its stream. A query that does the same can use no other index.
pub(crate) const STREAM: &str = "stream + 0";

/// Builds the index without holding up writers.
pub(crate) async fn index(db: &Database, stream: &StreamRef, field: &Field) -> Result<()> {
    // No payload that Postgres can read has such a name, and no query asks for it.
    if field.path().iter().any(|name| name.contains('\0')) {
        return Ok(());
    }
    let call = Call::read(
        "SELECT s.number, rheo._field_index(s.number, $2), i.valid FROM rheo.streams s \
         LEFT JOIN rheo._field_indexes i ON i.name = rheo._field_index(s.number, $2) \
         WHERE s.id = $1 AND s.name IS NOT NULL",
    );
    let call = call.bind(stream.id.0).bind(field.path());
    let found = db.all(call, |row| Ok((row.next()?, row.next()?, row.next()?))).await?.pop();
    let (number, name, valid): (i32, String, Option<bool>) = found.ok_or_else(|| stream.gone())?;
    match valid {
        Some(true) => return Ok(()),
        Some(false) => drop_index(db, &name).await?,
        None => {}
    }
    let sql = format!(
        "CREATE INDEX CONCURRENTLY IF NOT EXISTS {name} ON rheo.log ({}) WHERE {STREAM} = {number}",
        expression(field)
    );
    db.run(Call::script(sql).patience(BUILD_PATIENCE)).await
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

/// Drops a deleted stream's indexes. Only the table's owner can, and one left behind stays empty.
pub(crate) async fn drop_indexes(db: &Database, number: i32) {
    let dropped: Result<()> = async {
        let call = Call::read("SELECT name FROM rheo._field_indexes WHERE stream = $1::text");
        for name in db.all(call.bind(number), |row| row.next::<String>()).await? {
            drop_index(db, &name).await?;
        }
        Ok(())
    }
    .await;
    if let Err(error) = dropped {
        tracing::warn!(%error, "could not drop the field indexes of a deleted stream");
    }
}

async fn drop_index(db: &Database, name: &str) -> Result<()> {
    let sql = format!("DROP INDEX CONCURRENTLY IF EXISTS rheo.\"{}\"", name.replace('"', "\"\""));
    db.run(Call::script(sql).patience(BUILD_PATIENCE)).await
}
