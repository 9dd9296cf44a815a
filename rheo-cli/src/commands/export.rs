//! `rheo export`.

use anyhow::Result;
use futures::TryStreamExt;
use rheo_core::json::Object;

use crate::{
    database::Database,
    output::{Output, progress},
};

/// Print a whole stream, with its groups and settings, in the format that `rheo import` reads
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo export orders > orders.jsonl
  rheo export orders | rheo --db postgres://localhost/shop import orders")]
pub(crate) struct Export {
    /// The stream
    stream: String,

    /// Leave out groups, dead letters, settings, workflow state and scheduled events
    #[arg(long)]
    events_only: bool,
}

impl Export {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let export = database.open().await?.export(&self.stream);
        let mut export = if self.events_only { export.events_only() } else { export }.await?;
        let manifest = export.manifest();
        output.push_line(|line| {
            serde_json::to_writer(line, &manifest).expect("a manifest can be written to memory");
        });
        let bar = progress(Some(manifest.events())).with_message("exported");
        while let Some(record) = export.try_next().await? {
            output.push_line(|line| Object::new(line).exported_record(&record).end());
            bar.inc(1);
            if output.is_full() {
                output.flush().await?;
            }
        }
        Ok(())
    }
}
