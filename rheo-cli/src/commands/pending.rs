//! `rheo pending`, `reclaim` and `reject`.

use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use rheo_core::{PendingEvent, builders, parse};

use crate::{
    confirm::Confirm,
    database::Database,
    output::{Output, Row, text},
};

/// List a group's events that consumers hold or that wait for a retry, and the keys that are parked
/// behind an earlier event
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo pending orders billing --limit 20")]
pub(crate) struct Pending {
    /// The stream
    stream: String,

    /// The group
    group: String,

    /// Print at most this many lines
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Pending {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let pending = database.open().await?.pending(&self.stream, &self.group);
        let (mut events, mut any) =
            (pending.limit(self.limit.unwrap_or(usize::MAX)).into_stream(), false);
        while let Some(event) = events.try_next().await? {
            any = true;
            output.print(&row(&event)).await?;
        }
        if !any {
            output.remark("Nothing is in flight, waiting or parked.");
        }
        Ok(())
    }
}

fn row(event: &PendingEvent) -> Row {
    Row::json(|object| object.pending_event(event))
        .cell("position", event.position().to_string())
        .cell("id", event.id())
        .cell("key", event.key())
        .cell("state", event.state.to_string())
}

/// End consumers' leases, so that their events are delivered again. This does not count as a failed
/// attempt
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo reclaim orders billing --idle 10m
  rheo reclaim orders billing --consumer worker-3:4711")]
pub(crate) struct Reclaim {
    /// The stream
    stream: String,

    /// The group
    group: String,

    /// Only the leases of the consumer with this name, as `rheo pending` shows it
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,

    /// Only the leases that have been held for at least this long
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    idle: Option<Duration>,

    /// Count the leases that would end, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Reclaim {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let mut reclaim = database.open().await?.reclaim(&self.stream, &self.group);
        reclaim = self.consumer.into_iter().fold(reclaim, builders::Reclaim::consumer);
        reclaim = self.idle.into_iter().fold(reclaim, builders::Reclaim::idle);
        let events = if self.dry_run { reclaim.dry_run().await? } else { reclaim.await? };
        let row = Row::new().with("stream", self.stream).with("group", self.group);
        let (row, events) = (row.with("reclaimed", events), text::count(events, "event"));
        match self.dry_run {
            true => {
                output.done(format!("This would take back {events}."), &row.with("dry_run", true))
            }
            false => output.done(format!("Took back {events}."), &row),
        }
        Ok(())
    }
}

/// Move one stuck event to a group's dead letters, so that the group stops trying it
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  rheo reject orders billing --id o-7 --reason 'no such customer'"
)]
pub(crate) struct Reject {
    /// The stream
    stream: String,

    /// The group
    group: String,

    /// The event's id
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    id: String,

    /// The event's partition, if several partitions have an event with that id
    #[arg(long, value_name = "N")]
    partition: Option<u32>,

    /// The dead letter's reason [default: rejected by an operator]
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    #[command(flatten)]
    confirm: Confirm,
}

impl Reject {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let mut reject = database.open().await?.reject(&self.stream, &self.group, &self.id);
        reject = self.partition.into_iter().fold(reject, builders::Reject::partition);
        reject = self.reason.as_deref().into_iter().fold(reject, builders::Reject::reason);
        let what = |event: &PendingEvent| {
            let (id, position, state, group) =
                (event.id(), event.position(), &event.state, &self.group);
            format!(
                "1 event, {id:?} at {position} ({state}), to the dead letters of group {group:?}"
            )
        };
        let plan = reject.clone().dry_run().await?;
        if self.confirm.allows(&format!("move {}", what(&plan)), &row(&plan), output).await? {
            let event = reject.await?;
            output.done(format!("Moved {}.", what(&event)), &row(&event).with("rejected", true));
        }
        Ok(())
    }
}
