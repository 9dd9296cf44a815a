//! The latest event of every key.

use rheo_core::{
    Result,
    store::{KeyScan, LatestRows, StreamRef},
};

use crate::{database::Database, row, script};

pub(crate) async fn latest(
    db: &Database,
    stream: &StreamRef,
    scan: &KeyScan,
) -> Result<LatestRows> {
    let call = db.call(&script::LATEST_BY_KEY, stream).arg(&scan.from);
    let call = call.arg(&row::ordered(scan.before)[..]).arg(scan.limit).arg(scan.max_bytes);
    let [slices, reached] = call.run().await?.parts()?;
    let reached = Some(reached.text()?).filter(|key| !key.is_empty());
    Ok(LatestRows { records: row::records(stream, slices)?, reached })
}
