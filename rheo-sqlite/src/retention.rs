//! Deleting and erasing. Whatever can be large goes in steps, each a short transaction, so that
//! other writes get their turns in between and the WAL stays small.

use std::ops::RangeInclusive;

use rheo_core::{
    Position,
    store::{GroupId, StreamRef},
};
use rusqlite::{Connection, OptionalExtension, Params};

use crate::{
    error::Outcome,
    field,
    place::Places,
    row::{signed, unsigned},
};

/// Rows in one step. Each may dirty a page of the key index, so this is 8 MiB of WAL at worst.
const STEP_ROWS: usize = 2000;

/// Payload bytes in one step of an erasure.
const STEP_BYTES: u64 = 16 << 20;

pub(crate) fn delete_events(
    connection: &Connection,
    stream: &StreamRef,
    through: Position,
    limit: usize,
) -> Outcome<u64> {
    let places = Places::of(connection, stream)?;
    let first = places.at(through.partition(), 0);
    Ok(delete_records(connection, first, places.place(through), limit)? as u64)
}

fn delete_records(connection: &Connection, first: i64, last: i64, limit: usize) -> Outcome<usize> {
    let mut delete = connection.prepare_cached(
        "DELETE FROM rheo_records WHERE place IN (
            SELECT place FROM rheo_records WHERE place BETWEEN ? AND ? ORDER BY place LIMIT ?)",
    )?;
    Ok(delete.execute([first, last, signed(limit)])?)
}

/// Deletes one step's worth of the rows of `table` that meet `condition`. Says whether any went.
fn delete_some(
    connection: &Connection,
    table: &str,
    condition: &str,
    values: impl Params,
) -> Outcome<bool> {
    let rows = format!("SELECT rowid FROM {table} WHERE {condition} LIMIT {STEP_ROWS}");
    Ok(connection.execute(&format!("DELETE FROM {table} WHERE rowid IN ({rows})"), values)? > 0)
}

/// One step in deleting tombstones. Says whether another is needed.
pub(crate) fn delete_tombstones(
    connection: &Connection,
    stream: &StreamRef,
    group: GroupId,
    partition: u32,
    sequences: &RangeInclusive<u64>,
) -> Outcome<bool> {
    let (stream, first, last) =
        (Places::of(connection, stream)?.stream, *sequences.start(), *sequences.end());
    let chosen = "(stream, group_id, partition) = (?, ?, ?) AND sequence BETWEEN ? AND ?";
    delete_some(
        connection,
        "rheo_tombstones",
        chosen,
        (stream, group.0, partition, signed(first), signed(last)),
    )
}

/// One step in removing a deleted group's rows. Says whether another is needed.
pub(crate) fn sweep_group(
    connection: &Connection,
    stream: &StreamRef,
    group: GroupId,
) -> Outcome<bool> {
    let Some(places) = Places::find(connection, stream)? else { return Ok(false) };
    let delete = |table| {
        delete_some(connection, table, "stream = ? AND group_id = ?", [places.stream, group.0])
    };
    Ok(delete("rheo_ledgers")?
        | delete("rheo_pages")?
        | delete("rheo_dead")?
        | delete("rheo_tombstones")?)
}

/// One step in removing the rows of deleted streams, including those that a crash left behind.
/// Says whether another is needed.
pub(crate) fn sweep_streams(connection: &Connection) -> Outcome<bool> {
    let deleted = connection
        .prepare_cached("SELECT number, partitions FROM rheo_streams WHERE name IS NULL")?
        .query_row([], |row| Ok(Places { stream: row.get(0)?, partitions: row.get(1)? }))
        .optional()?;
    let Some(places) = deleted else { return Ok(false) };
    let (first, last) = places.all().into_inner();
    let delete = |table| delete_some(connection, table, "stream = ?", [places.stream]);
    if delete_records(connection, first, last, STEP_ROWS)? == 0
        && !delete("rheo_ledgers")?
        && !delete("rheo_pages")?
        && !delete("rheo_dead")?
        && !delete("rheo_tombstones")?
    {
        field::drop_indexes(connection, places)?;
        let sql = "DELETE FROM rheo_partitions WHERE number BETWEEN ? AND ?";
        connection.execute(sql, places.numbers())?;
        connection.execute("DELETE FROM rheo_streams WHERE number = ?", [places.stream])?;
    }
    Ok(true)
}

/// How far the erasure of a key has got.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Erasure {
    /// Events of the log erased so far.
    pub(crate) events: u64,
    pub(crate) done: bool,
    /// The key's events before this time are all erased.
    time: i64,
}

impl Erasure {
    pub(crate) const START: Self = Self { events: 0, done: false, time: i64::MIN };

    /// Erases the next of the key's events or, once there are none, its dead letters.
    pub(crate) fn step(
        mut self,
        connection: &Connection,
        stream: &StreamRef,
        key: &str,
    ) -> Outcome<Self> {
        let places = Places::of(connection, stream)?;
        let mut select = connection.prepare_cached(
            "SELECT place, time, coalesce(octet_length(payload), 0)
             FROM rheo_records INDEXED BY rheo_records_by_key
             WHERE stream = ? AND key = ? AND time >= ? AND (payload IS NOT NULL OR headers IS NOT NULL)
             ORDER BY time",
        )?;
        let mut rows = select.query((places.stream, key, self.time))?;
        let (mut chosen, mut bytes) = (Vec::<i64>::new(), 0);
        while chosen.len() < STEP_ROWS
            && bytes < STEP_BYTES
            && let Some(row) = rows.next()?
        {
            chosen.push(row.get(0)?);
            self.time = row.get(1)?;
            bytes += unsigned(row, 2)?;
        }
        drop(rows);
        let mut update = connection.prepare_cached(
            "UPDATE rheo_records SET payload = NULL, headers = NULL WHERE place = ?",
        )?;
        for &place in &chosen {
            self.events += update.execute([place])? as u64;
        }
        if chosen.is_empty() {
            let sql = "UPDATE rheo_dead SET payload = NULL, headers = NULL, reason = ''
                       WHERE stream = ? AND key = ?";
            connection.execute(sql, (places.stream, key))?;
            self.done = true;
        }
        Ok(self)
    }
}
