//! `rheo health`.

use std::time::Duration;

use anyhow::{Result, bail};
use rheo_core::{Log, Problem, parse};
use tokio::time::timeout;

use crate::{
    database::Database,
    exit,
    output::{Output, Row, text},
};

/// Exit 0 if the database answers and takes writes, and no capture is broken or lacks a reader
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  rheo health\n  rheo health --timeout 2s")]
pub(crate) struct Health {
    /// How long to wait for the database
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse::duration)]
    timeout: Duration,

    #[cfg(feature = "postgres")]
    #[command(flatten)]
    sources: super::capture::wal::Sources,
}

impl Health {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        // The log is not closed, since that would wait for a write that is stuck.
        let check = async {
            let log = database.location().open_existing().await?;
            anyhow::Ok((log.health().await, log))
        };
        let (problems, captures): (Vec<String>, _) = match timeout(self.timeout, check).await {
            Ok(Ok((health, log))) => {
                let is_down = health.problems().iter().any(|it| matches!(it, Problem::Database(_)));
                let (broken, captures) =
                    if is_down { Default::default() } else { self.captures(database, &log).await };
                (
                    health.problems().iter().map(ToString::to_string).chain(broken).collect(),
                    captures,
                )
            }
            Ok(Err(error)) => (vec![exit::describe(&error)], Vec::new()),
            Err(_) => {
                let limit = text::duration(self.timeout);
                (vec![format!("the database did not take a write within {limit}")], Vec::new())
            }
        };
        let row = Row::new().with("healthy", problems.is_empty());
        let mut row = row.with("problems", problems.clone());
        if output.is_table() {
            captures.iter().for_each(|capture| output.push(capture));
        } else if !captures.is_empty() {
            row = row.with("captures", Vec::from_iter(captures.iter().map(Row::to_json)));
        }
        if problems.is_empty() {
            output.done("The log is healthy.", &row);
            return Ok(());
        }
        output.done("The log is not healthy.", &row);
        bail!(problems.join(". Also, "))
    }

    /// The problems of the WAL captures, and a row for each capture.
    #[cfg(feature = "postgres")]
    async fn captures(&self, database: &Database, log: &Log) -> (Vec<String>, Vec<Row>) {
        let problem = match timeout(self.timeout, self.sources.list(database, log)).await {
            Ok(Ok(captures)) => {
                let problems = captures.iter().filter_map(super::capture::wal::problem);
                return (
                    problems.collect(),
                    captures.iter().map(super::capture::wal::row).collect(),
                );
            }
            Ok(Err(error)) => exit::describe(&error),
            Err(_) => {
                let limit = text::duration(self.timeout);
                format!("the source of a WAL capture did not answer within {limit}")
            }
        };
        (vec![problem], Vec::new())
    }

    #[cfg(not(feature = "postgres"))]
    async fn captures(&self, _: &Database, _: &Log) -> (Vec<String>, Vec<Row>) {
        Default::default()
    }
}
