//! `rheo export`.

use anyhow::Result;
use futures::TryStreamExt;
use rheo_core::Manifest;

use crate::{
    database::Database,
    output::{Line, Output, Printable, progress},
};

/// Print a whole stream, for `import` to store in another database
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo export orders > orders.jsonl
  rheo export orders | rheo --db postgres://localhost/shop import orders")]
pub(crate) struct Export {
    /// The stream
    stream: String,
}

impl Export {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let mut export = database.open().await?.export(&self.stream).await?;
        let manifest = export.manifest();
        output.push_json(&manifest);
        let bar = progress(Some(manifest.events())).with_message("exported");
        while let Some(record) = export.try_next().await? {
            output.push_json(&Line::exact(&record));
            bar.inc(1);
            if output.is_full() {
                output.flush().await?;
            }
        }
        Ok(())
    }
}

impl Printable for Manifest {
    fn write_json(&self, line: &mut Vec<u8>) {
        serde_json::to_writer(line, self).expect("text and numbers can be written to memory");
    }

    fn cells(&self) -> Vec<(&'static str, String)> {
        vec![("events", self.events().to_string())]
    }
}
