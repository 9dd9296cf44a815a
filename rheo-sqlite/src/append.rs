//! Numbering and storing a batch. The write lock stands in for a lock on each head.

use rheo_core::{
    Appended, Result,
    store::{Batch, Condition, Head, KeyState, StreamRef},
};
use rusqlite::{Connection, OptionalExtension};

use crate::{
    connection::now,
    error::Outcome,
    notify,
    place::{self, Places},
    row::{self, COLUMNS, columns, signed, unsigned},
};

/// How far back from the head to look for a key's last event before turning to the key index.
const RECENT: u64 = 64;

/// Appends within the connection's write transaction. A refusal comes before the first write.
pub(crate) fn append(
    connection: &Connection,
    stream: &StreamRef,
    batch: &Batch,
) -> Outcome<Vec<Result<Appended>>> {
    let places = Places::of(connection, stream)?;
    let Ends { floors, heads: before } = Ends::read(connection, places, batch)?;
    let stored = duplicates(connection, places, batch, &floors)?;
    let keys = batch.conditions().iter().map(|condition| {
        let partition = condition.partition as usize;
        Ok(KeyState {
            last: last_of_key(connection, places, condition, floors[partition], before[partition])?,
            taken: taken_id(connection, places, condition, &stored)?,
        })
    });
    let keys = keys.collect::<Outcome<Vec<_>>>()?;
    let mut heads = before.clone();
    let plan = batch.plan(now(), &mut heads, |index| *stored.get(index)?, &keys)?;
    if plan.inserts.is_empty() {
        return Ok(plan.outcomes);
    }
    heads.iter().try_for_each(|head| place::check_sequence(stream, head.sequence))?;

    let mut insert = connection.prepare_cached(concat!(
        "INSERT INTO rheo_records (",
        columns!(),
        ", stream, place, bytes_before) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    ))?;
    insert.raw_bind_parameter(COLUMNS + 1, places.stream)?;
    for slot in &plan.inserts {
        row::bind(&mut insert, &batch.entries()[slot.entry].event, slot.recorded_at)?;
        insert.raw_bind_parameter(COLUMNS + 2, places.place(slot.position))?;
        insert.raw_bind_parameter(COLUMNS + 3, signed(slot.offset))?;
        insert.raw_execute()?;
    }

    let mut update = connection.prepare_cached(
        "UPDATE rheo_partitions SET head = ?, recorded_at = ?, bytes = ? WHERE number = ?",
    )?;
    for (partition, (head, before)) in (0..).zip(heads.iter().zip(&before)) {
        if head != before {
            let (sequence, bytes) = (signed(head.sequence), signed(head.offset));
            update.execute([sequence, head.recorded_at, bytes, places.number(partition)])?;
        }
    }
    notify::announce(connection, stream.id)?;
    Ok(plan.outcomes)
}

/// The floor and the head of each partition. Only those that the batch touches are read.
struct Ends {
    floors: Vec<u64>,
    heads: Vec<Head>,
}

impl Ends {
    fn read(connection: &Connection, places: Places, batch: &Batch) -> Outcome<Self> {
        let count = places.partitions as usize;
        let mut ends = Self { floors: vec![0; count], heads: vec![Head::default(); count] };
        let mut wanted = vec![false; count];
        for entry in batch.entries() {
            wanted[entry.partition as usize] = true;
        }
        let mut select = connection.prepare_cached(
            "SELECT floor, head, recorded_at, bytes FROM rheo_partitions WHERE number = ?",
        )?;
        for partition in (0..count).filter(|&partition| wanted[partition]) {
            select.query_row([places.number(partition as u32)], |row| {
                let (sequence, offset) = (unsigned(row, 1)?, unsigned(row, 3)?);
                ends.floors[partition] = unsigned(row, 0)?;
                ends.heads[partition] = Head { sequence, recorded_at: row.get(2)?, offset };
                Ok(())
            })?;
        }
        Ok(ends)
    }
}

/// For each entry, the retained sequence that already has its id. Empty if none can have.
fn duplicates(
    connection: &Connection,
    places: Places,
    batch: &Batch,
    floors: &[u64],
) -> Outcome<Vec<Option<u64>>> {
    // Generated ids ascend, so one look at the range that they span usually clears them all.
    let ids = || batch.entries().iter().map(|entry| entry.event.id());
    let mut overlap = connection.prepare_cached(
        "SELECT 1 FROM rheo_records INDEXED BY rheo_records_by_id
         WHERE stream = ? AND id BETWEEN ? AND ?",
    )?;
    if !overlap.exists((places.stream, ids().min(), ids().max()))? {
        return Ok(Vec::new());
    }
    let mut select = connection.prepare_cached(
        "SELECT place FROM rheo_records INDEXED BY rheo_records_by_id
         WHERE stream = ? AND id = ? AND place > ? AND place < ?",
    )?;
    let found = batch.entries().iter().map(|entry| {
        let floor = places.at(entry.partition, floors[entry.partition as usize]);
        let values = (places.stream, entry.event.id(), floor, places.at(entry.partition, u64::MAX));
        let place = select.query_row(values, |row| row.get(0)).optional()?;
        Ok(place.map(|place| places.position(place).sequence()))
    });
    found.collect()
}

/// The first of the condition's entries whose id is `stored` under another key.
fn taken_id(
    connection: &Connection,
    places: Places,
    condition: &Condition,
    stored: &[Option<u64>],
) -> Outcome<Option<usize>> {
    for entry in condition.entries.clone() {
        if let Some(&Some(sequence)) = stored.get(entry)
            && connection
                .prepare_cached("SELECT 1 FROM rheo_records WHERE place = ? AND key IS NOT ?")?
                .exists((places.at(condition.partition, sequence), &condition.key))?
        {
            return Ok(Some(entry));
        }
    }
    Ok(None)
}

/// The last retained sequence of the condition's key.
///
/// The key index is in order of time, so it must be read through for that key. A second index in
/// order of position would double the cost of every append. Instead, the keys with the most
/// entries to read are the likeliest to be found near the head.
fn last_of_key(
    connection: &Connection,
    places: Places,
    condition: &Condition,
    floor: u64,
    head: Head,
) -> Outcome<Option<u64>> {
    let at = |sequence| places.at(condition.partition, sequence);
    let recent = floor.max(head.sequence.saturating_sub(RECENT));
    let mut last: Option<i64> = connection
        .prepare_cached(
            "SELECT place FROM rheo_records NOT INDEXED
             WHERE place > ? AND place <= ? AND key = ? ORDER BY place DESC LIMIT 1",
        )?
        .query_row((at(recent), at(head.sequence), &condition.key), |row| row.get(0))
        .optional()?;
    if last.is_none() && recent > floor {
        last = connection
            .prepare_cached(
                "SELECT max(place) FROM rheo_records INDEXED BY rheo_records_by_key
                 WHERE stream = ? AND key = ? AND place > ?",
            )?
            .query_row((places.stream, &condition.key, at(floor)), |row| row.get(0))?;
    }
    Ok(last.map(|place| places.position(place).sequence()))
}
