//! The latest event of every key, by two seeks of the key index for each.

use rheo_core::store::{KeyScan, LatestRows, StreamRef};
use rusqlite::{Connection, OptionalExtension};

use crate::{
    error::Outcome,
    place::Places,
    read::{Collector, select_records},
};

pub(crate) const NEXT_KEY: &str = "SELECT key FROM rheo_records INDEXED BY rheo_records_by_key
                        WHERE stream = ? AND key >= ? ORDER BY key LIMIT 1";

pub(crate) const LATEST: &str = concat!(
    select_records!(),
    " INDEXED BY rheo_records_by_key WHERE stream = ? AND key = ? AND time < ?
     ORDER BY time DESC, place DESC LIMIT 1"
);

pub(crate) fn latest(
    connection: &Connection,
    stream: &StreamRef,
    scan: &KeyScan,
) -> Outcome<LatestRows> {
    let places = Places::of(connection, stream)?;
    let mut next_key = connection.prepare_cached(NEXT_KEY)?;
    let mut latest = connection.prepare_cached(LATEST)?;
    let mut page = Collector::new(stream, places, scan.limit, scan.max_bytes);
    let mut reached: Option<String> = None;
    for _ in 0..scan.limit {
        let from = reached.as_deref().map_or_else(|| scan.from.clone(), KeyScan::successor);
        let key = next_key.query_row((places.stream, from), |row| row.get(0)).optional()?;
        if key.is_none() || page.room() == 0 {
            break;
        }
        page.take(latest.query((places.stream, &key, scan.before))?)?;
        reached = key;
    }
    Ok(LatestRows { records: page.records, reached })
}
