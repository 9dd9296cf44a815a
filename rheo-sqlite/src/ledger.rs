//! Loading and swapping ledgers.

use rheo_core::store::{Blob, GroupId, LedgerBlob, LedgerRow, Ledgers, StreamRef, Swap, Tag};
use rusqlite::{Connection, OptionalExtension, params};

use crate::{catalog::blob, error::Outcome, place::Places, row::signed};

/// The chosen ledgers. The bytes of those whose tags are among `known` are left unread.
pub(crate) fn load(
    connection: &Connection,
    places: Places,
    wanted: Ledgers,
    known: &[Tag],
) -> Outcome<Vec<LedgerBlob>> {
    let (first, last) = match wanted {
        Ledgers::None => return Ok(Vec::new()),
        Ledgers::Group(group) => (group.0, group.0),
        Ledgers::All => (i64::MIN, i64::MAX),
    };
    let mut select = connection.prepare_cached(
        "SELECT group_id, partition, tag, rowid FROM rheo_ledgers
         WHERE stream = ? AND group_id BETWEEN ? AND ?",
    )?;
    let mut whole =
        connection.prepare_cached("SELECT tag, ledger FROM rheo_ledgers WHERE rowid = ?")?;
    let ledgers = select.query_map([places.stream, first, last], |row| {
        let tag = Tag(row.get(2)?);
        let blob = match known.contains(&tag) {
            true => Blob { tag, bytes: Default::default() },
            false => whole.query_row([row.get::<_, i64>(3)?], blob)?,
        };
        Ok(LedgerBlob { group: GroupId(row.get(0)?), partition: row.get(1)?, blob })
    })?;
    Ok(ledgers.collect::<Result<_, _>>()?)
}

pub(crate) fn swap(
    connection: &Connection,
    stream: &StreamRef,
    expected: Option<Tag>,
    next: &LedgerRow,
) -> Outcome<Swap> {
    let places = Places::of(connection, stream)?;
    let mut write = connection.prepare_cached(match expected {
        Some(_) => {
            "UPDATE rheo_ledgers
             SET (tag, epoch, cursor, frontier, unsettled, in_flight, ledger)
               = (?4, ?5, ?6, ?7, ?8, ?9, ?10)
             WHERE stream = ?1 AND group_id = ?2 AND partition = ?3 AND tag = ?11"
        }
        None => {
            "INSERT INTO rheo_ledgers (stream, group_id, partition,
                tag, epoch, cursor, frontier, unsettled, in_flight, ledger)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT DO NOTHING"
        }
    })?;
    let values = params![
        places.stream,
        next.group.0,
        next.partition,
        next.blob.tag.0,
        signed(next.epoch),
        signed(next.cursor),
        signed(next.frontier),
        signed(next.unsettled),
        signed(next.in_flight),
        &*next.blob.bytes,
        expected.map(|tag| tag.0),
    ];
    let wanted = write.parameter_count();
    if write.execute(&values[..wanted])? == 1 {
        return Ok(Swap::Applied);
    }
    let mut select = connection.prepare_cached(
        "SELECT tag, ledger FROM rheo_ledgers WHERE stream = ? AND group_id = ? AND partition = ?",
    )?;
    Ok(Swap::Conflict(select.query_row(&values[..3], blob).optional()?))
}
