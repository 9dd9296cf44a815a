//! Rheo on Redis, beside Redis's own streams on the same server.

use std::sync::Arc;

use anyhow::Result;
use rheo_core::{Event, Log, Order};

use crate::{
    databases::STREAM,
    drive,
    lab::Lab,
    queues::{Queue, load, redis::Redis, tuning::BULK},
    report::{Finding, Series, Sheet, Target, Unit},
    rounds::{Side, interleave, rate},
    workload,
};

const BACKLOG: usize = 300_000;
const APPENDS: usize = 200_000;

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let server = Arc::new(Redis::start(true).await?);
    let native: Arc<dyn Queue> = server.clone();
    let log = Log::from(rheo_redis::connect(server.url()).await?);
    let (backlog, appends) = (lab.size.count(BACKLOG), lab.size.count(APPENDS));
    sheet.note(format!(
        "Redis {}. A backlog of {backlog}; {appends} events are appended.",
        native.describe().await?
    ));

    let events = workload::events(backlog)?;
    fill(sheet, &server, &log, &events).await?;
    let sides = [
        load::draining(sheet, native.clone(), &BULK, &events).await?,
        Side::new("Rheo", async || {
            let rate = drive::drain(&log, Order::Any, &events).await?;
            native.rest().await.map(|()| rate)
        }),
    ];
    let [redis, rheo] = interleave(lab.size.rounds, sides).await?;
    let finding = Finding::rate("Consume and ack on Redis", &rheo).beside(redis);
    sheet.add(finding.target(Target::AtLeast(1.2)));
    log.delete_stream(STREAM).await?;
    native.rest().await?;

    let events = workload::events(appends)?;
    let sides = [
        load::appending(sheet, native.clone(), &BULK, &events, load::append).await?,
        Side::new("Rheo", async || {
            log.create_stream(STREAM).await?;
            let rate = rate(events.len(), drive::append(&log, STREAM, &events)).await?;
            // This checks that each event arrived.
            drive::drain(&log, Order::Any, &events).await?;
            log.delete_stream(STREAM).await?;
            native.rest().await.map(|()| rate)
        }),
    ];
    let [redis, rheo] = interleave(lab.size.rounds, sides).await?;
    let finding = Finding::rate("Append in batches on Redis", &rheo).beside(redis);
    sheet.add(finding.target(Target::AtLeast(0.7)));
    Ok(log.close().await?)
}

/// Gives each side the backlog, and notes the memory that it takes.
async fn fill(
    sheet: &mut Sheet<'_>,
    server: &Arc<Redis>,
    log: &Log,
    events: &Arc<[Event]>,
) -> Result<()> {
    let native: Arc<dyn Queue> = server.clone();
    let empty = server.used_memory().await?;
    load::stock(&native, events).await?;
    let with_native = server.used_memory().await?;
    log.create_stream(STREAM).await?;
    drive::append(log, STREAM, events).await?;
    native.rest().await?;
    let with_both = server.used_memory().await?;

    let each = |label: &str, bytes: f64| Series::new(label, [bytes / events.len() as f64]);
    let rheo = each("Rheo", with_both - with_native);
    let finding = Finding::new("Memory in Redis", Unit::BytesPerEvent, &rheo);
    sheet.add(finding.beside(each(native.name(), with_native - empty)));
    sheet.note(
        "Redis's own stream holds only each payload. Rheo also holds its labels and indexes.",
    );
    Ok(())
}
