//! The delayed events that the first release kept in a stream of each workflow's own. Each is handed
//! to the scheduled events when its group next delivers it, which is no later than it is due.

use std::time::Duration;

use tokio::time::sleep;

use super::{emit, flow};
use crate::{
    BatchStreamExt, Consumer, ErrorKind, Failure, Format, Record, Result, companion,
    ext::processor::{ProcessorContext, context::blame},
    model::time,
    schedule,
    store::Ledgers,
};

const GROUP: &str = "timers";

/// Timers that share a commit.
const BATCH: usize = 1000;

/// How often a workflow that ends once it has caught up looks whether what is due has been moved.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

fn name(context: &ProcessorContext) -> String {
    format!("{}.{}{}", context.stream(), context.name, companion::TIMERS)
}

/// A consumer of the workflow's old timers, if it has such a stream.
pub(super) async fn join(context: &ProcessorContext) -> Result<Option<Consumer>> {
    let name = name(context);
    if name.len() > crate::limits::NAME_BYTES {
        return Ok(None);
    }
    match context.log().consumer(&name, GROUP).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        consumer => consumer.map(Some),
    }
}

/// Moves timers until the consumer is closed.
pub(super) async fn forward(context: &ProcessorContext, timers: Consumer) -> Result<()> {
    let forward = |batch: Vec<((), Record)>| async move {
        let (mut rows, mut ids) = (Vec::new(), Vec::new());
        for ((), timer) in batch.iter().filter(|((), timer)| timer.format() != Format::Erased) {
            emit::check_schema(timer)?;
            let emit: emit::StoredEmit = timer.decode().map_err(Failure::reject)?;
            let (key, from) = (timer.key().unwrap_or(timer.id()), time::floor(timer.recorded_at()));
            ids.push(emit.id.clone());
            rows.push(flow::timer(context.stream(), key, emit, from).map_err(Failure::reject)?);
        }
        context.log().append_waiting(context.stream(), rows).await.map_err(blame)?;
        context.runner.follow(ids);
        Ok(())
    };
    let control = timers.control();
    context.run_to_close(&control, timers.in_batches(BATCH).handle(1, forward)).await
}

/// Waits until every timer has been moved, or is put off until later.
pub(super) async fn none_due(context: &ProcessorContext) {
    let is_none_due = async || {
        let view = context.view(&name(context), Ledgers::All).await?;
        schedule::nothing_is_due(&view, GROUP, &view.heads, view.clock.reading)
    };
    // A fault that lasts ends the consumer, which the caller watches.
    while !is_none_due().await.unwrap_or(false) {
        sleep(LOOK_AGAIN).await;
    }
}
