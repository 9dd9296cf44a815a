//! Dead letters, and the tombstones of those that have been removed.

use rheo_core::{
    Position,
    store::{DeadCount, DeadKey, DeadRow, DeadSource, DeathId, GroupId, StreamRef},
};
use rusqlite::Connection;

use crate::{
    error::Outcome,
    place::Places,
    row::{self, COLUMNS, columns, signed, unsigned},
};

pub(crate) fn put(
    connection: &Connection,
    stream: &StreamRef,
    group: GroupId,
    dead: &[DeadRow],
) -> Outcome<bool> {
    let places = Places::of(connection, stream)?;
    if !have_sources(connection, places, group, dead)? {
        return Ok(false);
    }
    let mut insert = connection.prepare_cached(concat!(
        "INSERT INTO rheo_dead (",
        columns!(),
        ", stream, group_id, partition, sequence, death, attempts, died_at, reason)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    ))?;
    let reason = insert.parameter_count();
    let mut tombstone = connection.prepare_cached(
        "SELECT 1 FROM rheo_tombstones
         WHERE (stream, group_id, partition, sequence, death) = (?, ?, ?, ?, ?)",
    )?;
    for letter in dead {
        let key = values(places, group, letter.key());
        if tombstone.exists(key)? {
            continue;
        }
        row::bind(&mut insert, &letter.record, letter.record.recorded_at().as_microsecond())?;
        let numbers = key.into_iter().chain([letter.attempts.into(), letter.died_at]);
        for (parameter, number) in (COLUMNS + 1..).zip(numbers) {
            insert.raw_bind_parameter(parameter, number)?;
        }
        insert.raw_bind_parameter(reason, &letter.reason)?;
        insert.raw_execute()?;
    }
    Ok(true)
}

fn have_sources(
    connection: &Connection,
    places: Places,
    group: GroupId,
    dead: &[DeadRow],
) -> Outcome<bool> {
    let floors: Vec<_> = connection
        .prepare_cached(
            "SELECT floor FROM rheo_partitions WHERE number BETWEEN ? AND ? ORDER BY number",
        )?
        .query_map(places.numbers(), |row| row.get(0).map(i64::cast_unsigned))?
        .collect::<Result<_, _>>()?;
    let Some(needed) = DeadRow::needed_letters(dead, &floors) else { return Ok(false) };
    let mut letter = connection.prepare_cached(
        "SELECT 1 FROM rheo_dead
         WHERE (stream, group_id, partition, sequence, death) = (?, ?, ?, ?, ?)",
    )?;
    needed
        .into_iter()
        .try_fold(true, |all, key| Ok(all && letter.exists(values(places, group, key))?))
}

pub(crate) fn list(
    connection: &Connection,
    stream: &StreamRef,
    group: GroupId,
    after: Option<DeadKey>,
    limit: usize,
    max_bytes: usize,
) -> Outcome<Vec<DeadRow>> {
    let places = Places::of(connection, stream)?;
    let mut select = connection.prepare_cached(concat!(
        "SELECT ",
        columns!(),
        ", partition, sequence, death, attempts, reason, died_at FROM rheo_dead
         WHERE stream = ? AND group_id = ? AND (partition, sequence, death) > (?, ?, ?)
         ORDER BY partition, sequence, death"
    ))?;
    let start = [places.stream, group.0, -1, 0, 0];
    let mut rows = select.query(after.map_or(start, |key| values(places, group, key)))?;
    let (mut dead, mut bytes) = (Vec::new(), 0);
    while dead.len() < limit
        && (dead.is_empty() || bytes < max_bytes)
        && let Some(row) = rows.next()?
    {
        let position = Position::new(row.get(COLUMNS)?, unsigned(row, COLUMNS + 1)?);
        let record = row::read(row, stream, position)?;
        bytes += record.payload().len();
        dead.push(DeadRow {
            record,
            death: DeathId(row.get(COLUMNS + 2)?),
            attempts: row.get(COLUMNS + 3)?,
            reason: row.get(COLUMNS + 4)?,
            died_at: row.get(COLUMNS + 5)?,
            source: DeadSource::Listed,
        });
    }
    Ok(dead)
}

pub(crate) fn remove(
    connection: &Connection,
    stream: &StreamRef,
    group: GroupId,
    keys: &[DeadKey],
) -> Outcome<()> {
    let places = Places::of(connection, stream)?;
    let mut delete = connection.prepare_cached(
        "DELETE FROM rheo_dead
         WHERE (stream, group_id, partition, sequence, death) = (?, ?, ?, ?, ?)",
    )?;
    let mut mark = connection.prepare_cached(
        "INSERT INTO rheo_tombstones (stream, group_id, partition, sequence, death)
         VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
    )?;
    for &key in keys {
        let key = values(places, group, key);
        delete.execute(key)?;
        mark.execute(key)?;
    }
    Ok(())
}

pub(crate) fn count(connection: &Connection, stream: &StreamRef) -> Outcome<Vec<DeadCount>> {
    let places = Places::of(connection, stream)?;
    let mut select = connection.prepare_cached(
        "SELECT group_id, partition, count(*) FROM rheo_dead
         WHERE stream = ? GROUP BY group_id, partition",
    )?;
    let counts = select.query_map([places.stream], |row| {
        let (group, partition) = (GroupId(row.get(0)?), row.get(1)?);
        Ok(DeadCount { group, partition, count: unsigned(row, 2)? })
    })?;
    Ok(counts.collect::<Result<_, _>>()?)
}

/// The columns of either table's primary key.
fn values(places: Places, group: GroupId, DeadKey { position, death }: DeadKey) -> [i64; 5] {
    [places.stream, group.0, position.partition().into(), signed(position.sequence()), death.0]
}
