//! `rheo health`.

use std::time::Duration;

use anyhow::{Result, bail};
use rheo_core::parse;
use tokio::time::timeout;

use crate::{
    database::Database,
    exit,
    output::{Output, Row, text},
};

/// Exit 0 if the database answers and takes writes, and no capture is broken
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  rheo health\n  rheo health --timeout 2s")]
pub(crate) struct Health {
    /// How long to wait for the database
    #[arg(long, value_name = "D", default_value = "10s", value_parser = parse::duration)]
    timeout: Duration,
}

impl Health {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        // The log is not closed, since that would wait for a write that is stuck.
        let check = async { anyhow::Ok(database.location().open_existing().await?.health().await) };
        let problems = match timeout(self.timeout, check).await {
            Ok(Ok(health)) => health.problems().iter().map(ToString::to_string).collect(),
            Ok(Err(error)) => vec![exit::describe(&error)],
            Err(_) => {
                let limit = text::duration(self.timeout);
                vec![format!("the database did not take a write within {limit}")]
            }
        };
        let row = Row::new().with("healthy", problems.is_empty());
        let row = row.with("problems", problems.clone());
        if problems.is_empty() {
            output.done("The log is healthy.", &row);
            return Ok(());
        }
        output.done("The log is not healthy.", &row);
        bail!(problems.join(". Also, "))
    }
}
