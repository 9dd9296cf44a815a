//! Reading by position.

use std::ops::RangeInclusive;

use rheo_core::{
    Position, Record,
    store::{LastSeen, Ledgers, Mark, Snapshot, StreamRef, Tag, Unchanged},
};
use rusqlite::{Connection, OptionalExtension, Rows};

use crate::{
    catalog,
    connection::now,
    error::Outcome,
    ledger,
    place::Places,
    row::{self, COLUMNS, unsigned},
};

/// The start of a statement whose rows [`Collector::take`] can read.
macro_rules! select_records {
    () => {
        concat!("SELECT ", $crate::row::columns!(), ", place FROM rheo_records")
    };
}
pub(crate) use select_records;

/// Records being gathered, up to a count and a size.
pub(crate) struct Collector<'a> {
    stream: &'a StreamRef,
    places: Places,
    pub(crate) records: Vec<Record>,
    limit: usize,
    bytes_left: usize,
}

impl<'a> Collector<'a> {
    pub(crate) fn new(stream: &'a StreamRef, places: Places, limit: usize, bytes: usize) -> Self {
        Self { stream, places, records: Vec::new(), limit, bytes_left: bytes }
    }

    /// How many more records it may take. The first is taken whatever its size.
    pub(crate) fn room(&self) -> usize {
        let heavy = self.bytes_left == 0 && !self.records.is_empty();
        if heavy { 0 } else { self.limit - self.records.len() }
    }

    /// Takes rows for as long as there is room.
    pub(crate) fn take(&mut self, mut rows: Rows<'_>) -> Outcome<()> {
        while self.room() > 0
            && let Some(row) = rows.next()?
        {
            let position = self.places.position(row.get_ref(COLUMNS)?.as_i64()?);
            let record = row::read(row, self.stream, position)?;
            self.bytes_left = self.bytes_left.saturating_sub(record.payload().len());
            self.records.push(record);
        }
        Ok(())
    }

    /// Takes the rows in each range of places in turn, for as long as there is room.
    pub(crate) fn fetch(
        &mut self,
        connection: &Connection,
        ranges: impl IntoIterator<Item = [i64; 2]>,
    ) -> Outcome<()> {
        let mut select = connection.prepare_cached(concat!(
            select_records!(),
            " WHERE place BETWEEN ? AND ? ORDER BY place"
        ))?;
        for range in ranges {
            if self.room() == 0 {
                break;
            }
            self.take(select.query(range)?)?;
        }
        Ok(())
    }
}

pub(crate) fn scan(
    connection: &Connection,
    stream: &StreamRef,
    partition: u32,
    ranges: &[RangeInclusive<u64>],
    max_bytes: usize,
) -> Outcome<Vec<Record>> {
    let places = Places::of(connection, stream)?;
    let mut page = Collector::new(stream, places, usize::MAX, max_bytes);
    let at = |sequence: &u64| places.at(partition, *sequence);
    page.fetch(connection, ranges.iter().map(|range| [at(range.start()), at(range.end())]))?;
    Ok(page.records)
}

pub(crate) fn snapshot(
    connection: &Connection,
    stream: &StreamRef,
    ledgers: Ledgers,
    known: &[Tag],
) -> Outcome<Snapshot> {
    snapshot_of(connection, Places::of(connection, stream)?, ledgers, known)
}

pub(crate) fn unchanged(connection: &Connection, seen: &[LastSeen]) -> Outcome<Unchanged> {
    let holds = seen.iter().map(|seen| {
        let Some(places) = Places::find(connection, &seen.stream)? else { return Ok(false) };
        Ok(seen.matches(&snapshot_of(
            connection,
            places,
            Ledgers::Group(seen.group),
            &seen.tags(),
        )?))
    });
    Ok(Unchanged { now: now(), holds: holds.collect::<Outcome<_>>()? })
}

fn snapshot_of(
    connection: &Connection,
    places: Places,
    ledgers: Ledgers,
    known: &[Tag],
) -> Outcome<Snapshot> {
    Ok(Snapshot {
        now: now(),
        catalog: catalog::current(connection, places, known)?,
        ledgers: ledger::load(connection, places, ledgers, known)?,
        heads: retained(connection, places)?.iter().map(|range| *range.end()).collect(),
        staged: 0,
    })
}

/// For each partition, the sequences from just above its floor to its head.
pub(crate) fn retained(
    connection: &Connection,
    places: Places,
) -> Outcome<Vec<RangeInclusive<u64>>> {
    let mut select = connection.prepare_cached(
        "SELECT floor + 1, head FROM rheo_partitions WHERE number BETWEEN ? AND ? ORDER BY number",
    )?;
    let rows =
        select.query_map(places.numbers(), |row| Ok(unsigned(row, 0)?..=unsigned(row, 1)?))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

pub(crate) fn marks(
    connection: &Connection,
    stream: &StreamRef,
    positions: &[Position],
) -> Outcome<Vec<Mark>> {
    let places = Places::of(connection, stream)?;
    let mut select = connection.prepare_cached(
        "SELECT id, time, recorded_at, bytes_before, coalesce(octet_length(payload), 0)
         FROM rheo_records WHERE place = ?",
    )?;
    let mut marks = Vec::with_capacity(positions.len());
    for &position in positions {
        let mark = select.query_row([places.place(position)], |row| {
            Ok(Mark {
                position,
                id: row.get(0)?,
                time: row.get(1)?,
                recorded_at: row.get(2)?,
                offset: unsigned(row, 3)?,
                payload_bytes: unsigned(row, 4)?,
            })
        });
        marks.extend(mark.optional()?);
    }
    Ok(marks)
}
