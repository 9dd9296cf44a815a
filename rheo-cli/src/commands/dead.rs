//! `rheo dead`.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use futures::TryStreamExt;
use rheo_core::DeadLetter;

use crate::{
    database::Database,
    filter::FilterArgs,
    output::{Line, Output, Printable, Row, line},
};

/// Work with the events that a group gave up on
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  rheo dead list orders billing --by-reason")]
pub(crate) enum Dead {
    List(List),
}

impl Dead {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        match self {
            Self::List(command) => command.run(database, output).await,
        }
    }
}

/// Print a group's dead letters, each with its attempts and reason
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo dead list orders billing --key ann
  rheo dead list orders billing --by-reason")]
pub(crate) struct List {
    /// The stream
    stream: String,

    /// The group
    group: String,

    /// Print how many there are for each reason, the most common first
    #[arg(long)]
    by_reason: bool,

    #[command(flatten)]
    filter: FilterArgs,
}

impl List {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let letters = database.open().await?.dead_letters(&self.stream, &self.group);
        let mut letters = letters.matching(self.filter.to_filter()).stream();
        let (mut reasons, mut any) = (BTreeMap::<String, u64>::new(), false);
        while let Some(letter) = letters.try_next().await? {
            any = true;
            match self.by_reason {
                true => *reasons.entry(letter.reason).or_default() += 1,
                false => output.print(&letter).await?,
            }
        }
        let mut reasons = Vec::from_iter(reasons);
        reasons.sort_by_key(|(_, count)| Reverse(*count));
        for (reason, count) in reasons {
            output.print(&Row::new().with("count", count).with("reason", reason)).await?;
        }
        if !any {
            output.remark("No dead letters.");
        }
        Ok(())
    }
}

impl Printable for DeadLetter {
    fn write_json(&self, json: &mut Vec<u8>) {
        Line::new(&self.record).write_open(json);
        line::member(json, "attempts", &self.attempts);
        line::member(json, "reason", &self.reason);
        line::member(json, "died_at", &self.died_at);
        json.push(b'}');
    }

    fn cells(&self) -> Vec<(&'static str, String)> {
        vec![
            ("position", self.position().to_string()),
            ("died_at", format!("{:.0}", self.died_at)),
            ("key", self.key().unwrap_or("-").into()),
            ("attempts", self.attempts.to_string()),
            ("reason", self.reason.clone()),
        ]
    }
}
