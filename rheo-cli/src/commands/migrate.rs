//! `rheo migrate`.

use anyhow::Result;

use crate::{
    database::Database,
    output::{Output, Row},
};

/// Set up or upgrade Rheo's tables
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo migrate --db postgres://owner@localhost/app
  rheo migrate --db postgres://localhost/app --print > rheo.sql")]
pub(crate) struct Migrate {
    /// Print the statements for you to apply, without connecting to the database
    #[arg(long)]
    print: bool,
}

impl Migrate {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        if self.print {
            output.verbatim(&database.location().setup_script()?);
        } else {
            database.open_or_create().await?.migrate().await?;
            output.done("The schema is up to date.", &Row::new().with("up_to_date", true));
        }
        Ok(())
    }
}
