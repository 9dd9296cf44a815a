//! Streams and their catalogues.

use rheo_core::{
    Error, ErrorKind, Result,
    store::{CatalogRow, StreamId, StreamRef, StreamRow, Swap, Tag},
};
use serde_json::{Value, json};

use crate::{
    call::Call,
    connection::Database,
    field,
    retention::STEP_ROWS,
    row::{Columns, bigint},
};

pub(crate) async fn create(
    db: &Database,
    stream: &StreamRef,
    catalog: &CatalogRow,
) -> Result<StreamRow> {
    let call = Call::write("CALL rheo._create_stream($1, $2, $3, $4, $5, $6, $7, $8)")
        .bind(&*stream.name)
        .bind_each(catalog.floors.iter().copied().map(bigint))
        .bind(groups_json(catalog))
        .bind(stream.id.0)
        .bind(stream.partitions.cast_signed())
        .bind(i32::try_from(stream.max_payload).unwrap_or(i32::MAX))
        .bind(catalog.blob.tag.0)
        .bind(&*catalog.blob.bytes);
    db.one(call, |row| read(&stream.name, row)).await?.ok_or_else(|| stream.gone())
}

pub(crate) async fn load(db: &Database, name: &str) -> Result<Option<StreamRow>> {
    let call = Call::read(
        "SELECT id, partitions, max_payload, tag, catalog FROM rheo.streams WHERE name = $1",
    );
    Ok(db.all(call.bind(name), |row| read(name, row)).await?.pop().flatten())
}

pub(crate) async fn list(db: &Database) -> Result<Vec<StreamRow>> {
    let call = Call::read(
        "SELECT name, id, partitions, max_payload, tag, catalog FROM rheo.streams \
         WHERE name IS NOT NULL",
    );
    Ok(db.all(call, |row| read(row.next()?, row)).await?.into_iter().flatten().collect())
}

pub(crate) async fn swap(
    db: &Database,
    stream: &StreamRef,
    expected: Tag,
    next: &CatalogRow,
) -> Result<Swap> {
    let call = Call::write("CALL rheo._swap_catalog($1, $2, $3, $4, $5, $6)")
        .bind(stream.id.0)
        .bind(expected.0)
        .bind_each(next.floors.iter().copied().map(bigint))
        .bind(groups_json(next))
        .bind(next.blob.tag.0)
        .bind(&*next.blob.bytes);
    match db.one(call, |row| Ok((row.blob()?, row.next()?))).await? {
        (_, true) => Ok(Swap::Applied),
        (None, false) => Err(stream.gone()),
        (current, false) => Ok(Swap::Conflict(current)),
    }
}

pub(crate) async fn delete(db: &Database, stream: &StreamRef) -> Result<()> {
    let call = Call::write("CALL rheo._delete_stream($1)").bind(stream.id.0);
    if let Some(table) = db.one(call, |row| row.next::<Option<String>>()).await? {
        let message = format!(
            "stream {:?} captures the changes of table {table}; stop that first, with \
             PostgresLog::remove_capture or `rheo capture remove`",
            stream.name
        );
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    // Any that has lost its name: nobody can ask for one whose deleter died halfway.
    let call = Call::write("SELECT number FROM rheo.streams WHERE name IS NULL");
    for number in db.all(call, |row| row.next()).await? {
        field::drop_indexes(db, number).await;
        purge(db, number).await?;
    }
    Ok(())
}

async fn purge(db: &Database, number: i32) -> Result<()> {
    let (mut partition, mut sequence, mut done) = (0_i16, 0_i64, false);
    while !done {
        let call = Call::write("CALL rheo._purge_stream($1, $2, $3, $4)")
            .bind(number)
            .bind(STEP_ROWS)
            .bind(partition)
            .bind(sequence);
        (partition, sequence, done) =
            db.one(call, |row| Ok((row.next()?, row.next()?, row.next()?))).await?;
    }
    Ok(())
}

/// Reads an id, a partition count and a payload limit.
pub(crate) fn read_ref(name: &str, row: &mut Columns<'_>) -> Result<Option<StreamRef>> {
    let Some(id) = row.next()? else { return Ok(None) };
    Ok(Some(StreamRef {
        id: StreamId(id),
        name: name.into(),
        partitions: row.next::<i32>()?.cast_unsigned(),
        max_payload: row.next::<i32>()?.cast_unsigned() as usize,
    }))
}

fn read(name: &str, row: &mut Columns<'_>) -> Result<Option<StreamRow>> {
    let Some(stream) = read_ref(name, row)? else { return Ok(None) };
    Ok(row.blob()?.map(|catalog| StreamRow { stream, catalog }))
}

fn groups_json(catalog: &CatalogRow) -> String {
    let groups = catalog.groups.iter().map(|group| {
        json!({ "id": group.id.0, "name": group.name, "epoch": group.epoch, "start": group.start })
    });
    groups.collect::<Value>().to_string()
}
