//! Reading by position, and snapshots.

use std::ops::RangeInclusive;

use rheo_core::{
    Position, Record, Result,
    store::{
        Blob, GroupId, LastSeen, LedgerBlob, Ledgers, Mark, Snapshot, StreamRef, Tag, Unchanged,
    },
};

use crate::{
    call::Call,
    connection::Database,
    error, packed_scan,
    row::{Columns, bigint, record_columns, smallint},
};

/// A scan of so many sequences is packed. Core asks for rows that exist, so the table is past the
/// size at which a plan could go wrong. A far longer range may be an open one, and shows nothing.
const PACKED: RangeInclusive<u64> = 1024..=16_384;

/// Also says whether staged events were moved into the log.
pub(crate) async fn snapshot(
    db: &Database,
    stream: &StreamRef,
    ledgers: Ledgers,
    known: &[Tag],
) -> Result<(Snapshot, bool)> {
    let (ledgers_of, group) = match ledgers {
        Ledgers::None => ("none", None),
        Ledgers::Group(group) => ("group", Some(group.0)),
        Ledgers::All => ("all", None),
    };
    let (mut through, mut moved, mut is_advancing) = (None::<i64>, false, false);
    loop {
        let call = Call::read("CALL rheo._snapshot($1, $2, $3, $4, $5, $6)")
            .bind(stream.id.0)
            .bind(ledgers_of)
            .bind(group)
            .bind_each(known.iter().map(|tag| tag.0))
            .bind(db.has_met_primary())
            .bind(through);
        let read = |row: &mut Columns<'_>| {
            if row.next()? {
                db.met_primary();
            }
            through = row.next()?;
            let step: Option<&str> = row.next()?;
            moved |= step.is_some_and(|step| step != "none");
            if step == Some("some") { Ok(None) } else { read_snapshot(stream, row).map(Some) }
        };
        match db.one(call, read).await {
            Ok(Some(snapshot)) => return Ok((snapshot, moved)),
            Ok(None) => is_advancing = true,
            // A long move that gets on is no outage, though a slow step now and then times out.
            Err(error) if is_advancing && error::was_cancelled(&error) => is_advancing = false,
            Err(error) => return Err(error),
        }
    }
}

fn read_snapshot(stream: &StreamRef, row: &mut Columns<'_>) -> Result<Snapshot> {
    let catalog = row.blob()?.ok_or_else(|| stream.gone())?;
    let now = row.time()?;
    let heads = row.array()?.into_iter().map(i64::cast_unsigned).collect();
    let staged = row.count()?;
    let owners = row.array::<i64>()?.into_iter().zip(row.array::<i16>()?);
    let blobs = row.array::<i64>()?.into_iter().zip(row.array::<Vec<u8>>()?);
    let ledgers = owners.zip(blobs).map(|((group, partition), (tag, bytes))| LedgerBlob {
        group: GroupId(group),
        partition: partition.cast_unsigned().into(),
        blob: Blob { tag: Tag(tag), bytes: bytes.into() },
    });
    Ok(Snapshot { now, catalog, ledgers: ledgers.collect(), heads, staged })
}

pub(crate) async fn unchanged(db: &Database, seen: &[LastSeen]) -> Result<Unchanged> {
    if !db.is_migrated() {
        return Ok(Unchanged::default());
    }
    let rows = (0_i32..).zip(seen).flat_map(|(place, seen)| {
        (0..seen.stream.partitions).map(move |partition| (place, seen, partition as usize))
    });
    let call = Call::read("SELECT * FROM rheo._changed($1, $2, $3, $4, $5, $6, $7)")
        .bind_each(rows.clone().map(|(place, ..)| place))
        .bind_each(rows.clone().map(|(_, seen, _)| seen.stream.id.0))
        .bind_each(rows.clone().map(|(_, seen, _)| seen.catalog.0))
        .bind_each(rows.clone().map(|(_, seen, _)| seen.group.0))
        .bind_each(rows.clone().map(|(.., partition)| smallint(partition as u32)))
        .bind_each(rows.clone().map(|(_, seen, at)| seen.heads.get(at).copied().map(bigint)))
        .bind_each(rows.map(|(_, seen, at)| Some((*seen.ledgers.get(at)?)?.0)));
    let (now, changed) = db.one(call, |row| Ok((row.time()?, row.array::<i32>()?))).await?;
    let mut holds = vec![true; seen.len()];
    changed.into_iter().for_each(|place| holds[place as usize] = false);
    Ok(Unchanged { now, holds })
}

pub(crate) async fn scan(
    db: &Database,
    stream: &StreamRef,
    partition: u32,
    ranges: &[RangeInclusive<u64>],
    max_bytes: usize,
) -> Result<Vec<Record>> {
    let lengths = ranges.iter().map(|it| it.end().saturating_sub(*it.start()).saturating_add(1));
    if PACKED.contains(&lengths.fold(0, u64::saturating_add)) {
        return packed_scan::scan(db, stream, partition, ranges, max_bytes).await;
    }
    let call =
        Call::read(concat!("SELECT ", record_columns!(), " FROM rheo._scan($1, $2, $3, $4, $5)"))
            .bind(stream.id.0)
            .bind(smallint(partition))
            .bind_each(ranges.iter().map(|range| bigint(*range.start())))
            .bind_each(ranges.iter().map(|range| bigint(*range.end())))
            .bind(bigint(max_bytes));
    db.all(call, |row| row.record(stream, partition)).await
}

pub(crate) async fn marks(
    db: &Database,
    stream: &StreamRef,
    positions: &[Position],
) -> Result<Vec<Mark>> {
    let call = Call::read(
        "SELECT partition, sequence, id, time, recorded_at, bytes_before, \
                octet_length(payload)::bigint \
         FROM rheo._marks($1, $2, $3)",
    )
    .bind(stream.id.0)
    .bind_each(positions.iter().map(|position| smallint(position.partition())))
    .bind_each(positions.iter().map(|position| bigint(position.sequence())));
    let read = |row: &mut Columns<'_>| {
        Ok(Mark {
            position: Position::new(row.partition()?, row.count()?),
            id: row.next()?,
            time: row.time()?,
            recorded_at: row.time()?,
            offset: row.count()?,
            payload_bytes: row.count()?,
        })
    };
    db.all(call, read).await
}
