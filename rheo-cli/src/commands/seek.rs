//! `rheo group seek`.

use anyhow::Result;
use rheo_core::{Sought, Start, parse};

use crate::{
    confirm::Confirm,
    database::Database,
    output::{Output, Row, text},
};

/// Move a group, to replay events or to skip them. Its consumers may keep running
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo group seek orders billing --to '2026-04-03 13:00' --dry-run
  rheo group seek orders billing --to 0:42,1:17 --yes")]
pub(crate) struct Seek {
    /// The stream
    stream: String,

    /// The group
    group: String,

    /// The next event for the group to receive. If you give positions, the group does not move in
    /// the other partitions
    #[arg(long, value_name = "beginning|end|TIME|POSITION,...", value_parser = parse::seek_target)]
    #[arg(allow_negative_numbers = true)]
    to: Start,

    #[command(flatten)]
    confirm: Confirm,
}

impl Seek {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let Self { stream, group, to, confirm } = self;
        let seek = database.open().await?.seek_group(&stream, &group, to.clone());
        let what = |sought: Sought| {
            let (replayed, skipped) = (text::count(sought.replayed, "event"), sought.skipped);
            format!(
                "group {group:?} of stream {stream:?} to {to}, replaying {replayed} and skipping \
                 {skipped}"
            )
        };
        let row = |sought: Sought| {
            let row = Row::new().with("stream", stream.as_str()).with("group", group.as_str());
            let row = row.with("to", to.to_string());
            row.with("replayed", sought.replayed).with("skipped", sought.skipped)
        };
        let plan = seek.clone().dry_run().await?;
        if confirm.allows(&format!("move {}", what(plan)), &row(plan), output).await? {
            let sought = seek.await?;
            output.done(format!("Moved {}.", what(sought)), &row(sought));
        }
        Ok(())
    }
}
