//! Dead letters.

use std::ops::RangeInclusive;

use rheo_core::{
    Result,
    store::{DeadCount, DeadKey, DeadRow, DeadSource, DeathId, GroupId, StreamRef},
};

use crate::{
    call::Call,
    connection::Database,
    retention::STEP_ROWS,
    row::{Columns, Time, batch_argument, bigint, bind_events, record_columns, smallint},
};

/// What `_copy_dead` takes for a source that is no dead letter. No death has a negative id.
const FROM_EVENT: i64 = -1;
const FROM_LISTING: i64 = -2;

pub(crate) async fn put(
    db: &Database,
    stream: &StreamRef,
    group: GroupId,
    dead: &[DeadRow],
) -> Result<bool> {
    let call = Call::write(concat!(
        "CALL rheo._copy_dead(",
        batch_argument!(),
        ", $13, $14, $15, $16, $17, $18, $19, $20, $21)"
    ));
    let events = dead.iter().map(|row| (row.record.position().partition(), row.record.event()));
    let call = bind_events(call, events)
        .bind(stream.id.0)
        .bind(group.0)
        .bind_each(dead.iter().map(|row| bigint(row.record.position().sequence())))
        .bind_each(dead.iter().map(|row| Time(row.record.recorded_at().as_microsecond())))
        .bind_each(dead.iter().map(|row| row.death.0))
        .bind_each(dead.iter().map(|row| i64::from(row.attempts)))
        .bind_each(dead.iter().map(|row| row.reason.as_str()))
        .bind_each(dead.iter().map(|row| Time(row.died_at)))
        .bind_each(dead.iter().map(|row| match row.source {
            DeadSource::Letter(death) => death.0,
            DeadSource::Event => FROM_EVENT,
            DeadSource::Listed => FROM_LISTING,
        }));
    db.one(call, |row| row.next()).await
}

pub(crate) async fn list(
    db: &Database,
    stream: &StreamRef,
    group: GroupId,
    after: Option<DeadKey>,
    limit: usize,
    max_bytes: usize,
) -> Result<Vec<DeadRow>> {
    let call = Call::read(concat!(
        "SELECT partition, ",
        record_columns!(),
        ", death, attempts, reason, died_at FROM rheo._list_dead($1, $2, $3, $4, $5, $6, $7)"
    ))
    .bind(stream.id.0)
    .bind(group.0)
    .bind(after.map_or(-1, |key| smallint(key.position.partition())))
    .bind(after.map_or(0, |key| bigint(key.position.sequence())))
    .bind(after.map_or(0, |key| key.death.0))
    .bind(bigint(limit))
    .bind(bigint(max_bytes));
    let read = |row: &mut Columns<'_>| {
        let partition = row.partition()?;
        Ok(DeadRow {
            record: row.record(stream, partition)?,
            death: DeathId(row.next()?),
            attempts: row.count()?.try_into().unwrap_or(u32::MAX),
            reason: row.next()?,
            died_at: row.time()?,
            source: DeadSource::Listed,
        })
    };
    db.all(call, read).await
}

pub(crate) async fn remove(
    db: &Database,
    stream: &StreamRef,
    group: GroupId,
    keys: &[DeadKey],
) -> Result<()> {
    let call = Call::write("CALL rheo._remove_dead($1, $2, $3, $4, $5)")
        .bind(stream.id.0)
        .bind(group.0)
        .bind_each(keys.iter().map(|key| smallint(key.position.partition())))
        .bind_each(keys.iter().map(|key| bigint(key.position.sequence())))
        .bind_each(keys.iter().map(|key| key.death.0));
    db.run(call).await
}

pub(crate) async fn delete_tombstones(
    db: &Database,
    stream: &StreamRef,
    group: GroupId,
    partition: u32,
    sequences: RangeInclusive<u64>,
) -> Result<()> {
    loop {
        let call = Call::write("CALL rheo._delete_tombstones($1, $2, $3, $4, $5, $6)")
            .bind(stream.id.0)
            .bind(group.0)
            .bind(smallint(partition))
            .bind(bigint(*sequences.start()))
            .bind(bigint(*sequences.end()))
            .bind(STEP_ROWS);
        if db.one(call, |row| row.count()).await? < STEP_ROWS as u64 {
            return Ok(());
        }
    }
}

pub(crate) async fn count(db: &Database, stream: &StreamRef) -> Result<Vec<DeadCount>> {
    let call = Call::read(
        "SELECT group_id, partition, count(*) FROM rheo.dead \
         WHERE stream = (SELECT number FROM rheo.streams WHERE id = $1 AND name IS NOT NULL) \
         GROUP BY group_id, partition",
    );
    let read = |row: &mut Columns<'_>| {
        Ok(DeadCount {
            group: GroupId(row.next()?),
            partition: row.partition()?,
            count: row.count()?,
        })
    };
    db.all(call.bind(stream.id.0), read).await
}
