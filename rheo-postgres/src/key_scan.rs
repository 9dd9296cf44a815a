//! The latest event of every key, by a few seeks of the key index for each.

use rheo_core::{
    Result,
    store::{KeyScan, LatestRows, StreamRef},
};

use crate::{
    call::Call,
    connection::Database,
    error::was_cancelled,
    plan::LOG_COLUMNS,
    row::{Time, bigint, record_columns},
};

/// Looks at fewer keys if a role's `statement_timeout` cancels the step.
pub(crate) async fn latest(
    db: &Database,
    stream: &StreamRef,
    scan: &KeyScan,
) -> Result<LatestRows> {
    let mut limit = scan.limit;
    loop {
        match step(db, stream, scan, limit).await {
            Err(error) if was_cancelled(&error) && limit > 1 => limit = limit.div_ceil(4),
            outcome => return outcome,
        }
    }
}

async fn step(
    db: &Database,
    stream: &StreamRef,
    scan: &KeyScan,
    limit: usize,
) -> Result<LatestRows> {
    let sql = include_str!("../sql/key_scan.sql").replace("{columns}", LOG_COLUMNS);
    let call = Call::read(concat!(
        "SELECT key AS reached, id IS NOT NULL, partition, ",
        record_columns!(),
        " FROM rheo._select($1, $2, false, $3, $4, $5, NULL)"
    ));
    let call = (call.bind(stream.id.0).bind(db.schema.qualify(&sql)))
        .bind([scan.from.as_str()])
        .bind([bigint(limit), bigint(scan.max_bytes)])
        .bind([Time(scan.before)]);
    let mut rows = LatestRows::default();
    db.all(call.bulk(), |row| {
        rows.reached = row.next()?;
        if row.next()? {
            let partition = row.partition()?;
            rows.records.push(row.record(stream, partition)?);
        }
        Ok(())
    })
    .await?;
    Ok(rows)
}
