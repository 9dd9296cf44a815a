//! Streams and their catalogues.

use rheo_core::{
    Error, ErrorKind,
    store::{Blob, CatalogRow, StreamId, StreamRef, StreamRow, Swap, Tag},
};
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::Value;

use crate::{
    error::Outcome,
    notify,
    place::{self, Places},
    row::{signed, unsigned},
};

macro_rules! select_streams {
    ($condition:literal) => {
        concat!(
            "SELECT tag, catalog, id, name, partitions, max_payload FROM rheo_streams WHERE ",
            $condition
        )
    };
}

pub(crate) fn create(
    connection: &Connection,
    stream: &StreamRef,
    catalog: &CatalogRow,
) -> Outcome<StreamRow> {
    if let Some(taken) = load(connection, &stream.name)? {
        return Ok(taken);
    }
    let places = allot(connection, stream)?;
    connection.execute(
        "INSERT INTO rheo_streams (number, id, name, partitions, max_payload, tag, catalog)
         VALUES (?, ?, ?, ?, ?, 0, x'')",
        (places.stream, stream.id.0, &*stream.name, stream.partitions, signed(stream.max_payload)),
    )?;
    connection.execute("INSERT INTO rheo_signals (stream_id) VALUES (?)", [stream.id.0])?;
    let mut insert = connection.prepare("INSERT INTO rheo_partitions (number) VALUES (?)")?;
    for partition in 0..stream.partitions {
        insert.execute([places.number(partition)])?;
    }
    write(connection, stream, places, catalog)?;
    Ok(StreamRow { stream: stream.clone(), catalog: catalog.blob.clone() })
}

/// The lowest run of free partition numbers that is long enough. Low numbers take fewer bytes in
/// every index entry.
fn allot(connection: &Connection, stream: &StreamRef) -> Outcome<Places> {
    let (mut first, wanted) = (0, i64::from(stream.partitions));
    let mut select = connection
        .prepare_cached("SELECT number, number + partitions FROM rheo_streams ORDER BY number")?;
    let mut taken = select.query([])?;
    while let Some(run) = taken.next()?
        && run.get::<_, i64>(0)? < first + wanted
    {
        first = run.get(1)?;
    }
    if first + wanted > place::PARTITIONS {
        let message = format!(
            "there is no room for stream {:?}: one SQLite file holds {} partitions in all; \
             delete a stream, or use another file",
            stream.name,
            place::PARTITIONS
        );
        return Err(Error::new(ErrorKind::Invalid, message).into());
    }
    Ok(Places { stream: first, partitions: stream.partitions })
}

pub(crate) fn load(connection: &Connection, name: &str) -> Outcome<Option<StreamRow>> {
    let mut select = connection.prepare_cached(select_streams!("name = ?"))?;
    Ok(select.query_row([name], stream_row).optional()?)
}

pub(crate) fn list(connection: &Connection) -> Outcome<Vec<StreamRow>> {
    let mut select = connection.prepare_cached(select_streams!("name IS NOT NULL"))?;
    Ok(select.query_map([], stream_row)?.collect::<Result<_, _>>()?)
}

/// The catalogue. If its tag is among `known`, its bytes are left unread.
pub(crate) fn current(connection: &Connection, places: Places, known: &[Tag]) -> Outcome<Blob> {
    let mut select = connection.prepare_cached("SELECT tag FROM rheo_streams WHERE number = ?")?;
    let tag = Tag(select.query_row([places.stream], |row| row.get(0))?);
    if known.contains(&tag) {
        return Ok(Blob { tag, bytes: Default::default() });
    }
    let mut select = connection.prepare_cached(select_streams!("number = ?"))?;
    Ok(select.query_row([places.stream], blob)?)
}

pub(crate) fn swap(
    connection: &Connection,
    stream: &StreamRef,
    expected: Tag,
    next: &CatalogRow,
) -> Outcome<Swap> {
    let places = Places::of(connection, stream)?;
    let current = current(connection, places, &[expected])?;
    if current.tag != expected {
        return Ok(Swap::Conflict(Some(current)));
    }
    write(connection, stream, places, next)?;
    Ok(Swap::Applied)
}

/// Stores the catalogue with its plain copies.
fn write(
    connection: &Connection,
    stream: &StreamRef,
    places: Places,
    catalog: &CatalogRow,
) -> Outcome<()> {
    connection
        .prepare_cached("UPDATE rheo_streams SET tag = ?, catalog = ? WHERE number = ?")?
        .execute((catalog.blob.tag.0, &*catalog.blob.bytes, places.stream))?;
    let mut update = connection.prepare_cached(
        "UPDATE rheo_partitions SET floor = ?1, head = max(head, ?1)
         WHERE number = ?2 AND floor != ?1",
    )?;
    for (partition, &floor) in (0..stream.partitions).zip(&catalog.floors) {
        place::check_sequence(stream, floor)?;
        update.execute([signed(floor), places.number(partition)])?;
    }
    connection
        .prepare_cached("DELETE FROM rheo_groups WHERE stream = ?")?
        .execute([places.stream])?;
    let mut insert = connection.prepare_cached(
        "INSERT INTO rheo_groups (stream, id, name, epoch, start) VALUES (?, ?, ?, ?, ?)",
    )?;
    for group in &catalog.groups {
        let (epoch, start) = (signed(group.epoch), Value::from(&*group.start).to_string());
        insert.execute(params![places.stream, group.id.0, group.name, epoch, start])?;
    }
    notify::announce(connection, stream.id)
}

/// Takes the stream out of sight, and frees its name. Its rows are swept up afterwards.
pub(crate) fn unname(connection: &Connection, stream: &StreamRef) -> Outcome<()> {
    let Some(places) = Places::find(connection, stream)? else { return Ok(()) };
    connection.execute("DELETE FROM rheo_signals WHERE stream_id = ?", [stream.id.0])?;
    connection.execute("DELETE FROM rheo_groups WHERE stream = ?", [places.stream])?;
    let sql = "UPDATE rheo_streams SET id = NULL, name = NULL WHERE number = ?";
    connection.execute(sql, [places.stream])?;
    Ok(())
}

/// Reads a tag and its value from the first two columns.
pub(crate) fn blob(row: &rusqlite::Row<'_>) -> rusqlite::Result<Blob> {
    Ok(Blob { tag: Tag(row.get(0)?), bytes: row.get::<_, Vec<u8>>(1)?.into() })
}

fn stream_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<StreamRow> {
    let stream = StreamRef {
        id: StreamId(row.get(2)?),
        name: row.get(3)?,
        partitions: row.get(4)?,
        max_payload: unsigned(row, 5)? as usize,
    };
    Ok(StreamRow { stream, catalog: blob(row)? })
}
