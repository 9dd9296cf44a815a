//! `rheo scheduled`.

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt};

use crate::{
    confirm::Confirm,
    database::Database,
    output::{Output, Row},
};

/// List and cancel scheduled events, which enter a stream when they are due
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  rheo scheduled list mail")]
pub(crate) enum Scheduled {
    List(List),
    Cancel(Cancel),
}

impl Scheduled {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        match self {
            Self::List(command) => command.run(database, output).await,
            Self::Cancel(command) => command.run(database, output).await,
        }
    }
}

/// Print a stream's scheduled events, the soonest first
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo scheduled list mail --limit 10")]
pub(crate) struct List {
    /// The stream
    stream: String,

    /// Only the first N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl List {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let events = database.open().await?.scheduled(&self.stream);
        let (mut events, mut any) = (events.take(self.limit.unwrap_or(usize::MAX)), false);
        while let Some(event) = events.try_next().await? {
            any = true;
            output.print(&event).await?;
        }
        if !any {
            output.remark("No scheduled events.");
        }
        Ok(())
    }
}

/// Cancel a scheduled event. This fails if the event has already been sent to the stream
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo scheduled cancel mail --id reminder-7")]
pub(crate) struct Cancel {
    /// The stream
    stream: String,

    /// The event's id
    #[arg(long, value_name = "ID")]
    id: String,

    #[command(flatten)]
    confirm: Confirm,
}

impl Cancel {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let (Self { stream, id, confirm }, log) = (self, database.open().await?);
        let what = format!("the scheduled event {id:?} of stream {stream:?}");
        let row = Row::new().with("stream", stream.as_str()).with("id", id.as_str());
        if confirm.allows(&format!("cancel {what}"), &row, output).await? {
            if !log.unschedule(&stream, &id).await? {
                bail!("{what} has already been sent to the stream, and cannot be cancelled");
            }
            output.done(format!("Cancelled {what}."), &row.with("cancelled", true));
        }
        Ok(())
    }
}
