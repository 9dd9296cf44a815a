//! `rheo dead`.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use futures::TryStreamExt;
use rheo_core::{DeadLetter, json::Object};

use crate::{
    confirm::Confirm,
    database::Database,
    filter::FilterArgs,
    output::{Output, Printable, Row, note, progress, text},
};

/// List, redrive and discard dead letters: the events that a group gave up on
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  rheo dead list orders billing --by-reason")]
pub(crate) enum Dead {
    List(List),
    Redrive(Redrive),
    Discard(Discard),
}

impl Dead {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        match self {
            Self::List(command) => command.run(database, output).await,
            Self::Redrive(command) => command.run(database, output).await,
            Self::Discard(command) => command.run(database, output).await,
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

    /// Count the dead letters for each reason, the most common reason first
    #[arg(long)]
    by_reason: bool,

    #[command(flatten)]
    filter: FilterArgs,
}

impl List {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let letters = database.open().await?.dead_letters(&self.stream, &self.group);
        let mut letters = letters.matching(self.filter.to_filter()?).into_stream();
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

/// Deliver dead letters to their group again, each with a full set of attempts
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo dead redrive orders billing --id o-7
  rheo dead redrive orders billing --type placed --limit 100")]
pub(crate) struct Redrive {
    /// The stream
    stream: String,

    /// The group
    group: String,

    /// Only the first N, by position
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    /// Count the dead letters that match, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    filter: FilterArgs,
}

impl Redrive {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let letters = database.open().await?.dead_letters(&self.stream, &self.group);
        let letters =
            letters.matching(self.filter.to_filter()?).limit(self.limit.unwrap_or(usize::MAX));
        let row = Row::new().with("stream", self.stream).with("group", self.group);
        let _spinner = progress(None);
        if self.dry_run {
            let count = letters.count().await?;
            let sentence = format!("This would redrive {}.", text::count(count, "dead letter"));
            output.done(sentence, &row.with("redriven", count).with("dry_run", true));
            return Ok(());
        }
        let done = letters.redrive().await?;
        for (left, why) in [
            (
                done.no_room,
                "the group has too many unsettled events; redrive again once it has caught up",
            ),
            (done.already_due, "the group is already due to receive the same events"),
        ] {
            if left > 0 {
                note(format_args!("left {}: {why}", text::count(left, "dead letter")));
            }
        }
        let row = row.with("redriven", done.events).with("no_room", done.no_room);
        let sentence = format!("Redrove {}.", text::count(done.events, "dead letter"));
        output.done(sentence, &row.with("already_due", done.already_due));
        Ok(())
    }
}

/// Delete dead letters permanently. If an event has been trimmed, its dead letter is the only copy
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo dead discard orders billing --to 2026-01-01 --dry-run")]
pub(crate) struct Discard {
    /// The stream
    stream: String,

    /// The group
    group: String,

    /// Only the first N, by position
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    #[command(flatten)]
    confirm: Confirm,

    #[command(flatten)]
    filter: FilterArgs,
}

impl Discard {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let Self { stream, group, limit, confirm, filter } = self;
        let letters = database.open().await?.dead_letters(&stream, &group);
        let letters = letters.matching(filter.to_filter()?).limit(limit.unwrap_or(usize::MAX));
        let what = |count| format!("{} of group {group:?}", text::count(count, "dead letter"));
        let row = Row::new().with("stream", stream.as_str()).with("group", group.as_str());
        let count = letters.clone().count().await?;
        let plan = row.clone().with("discarded", count);
        if confirm.allows(&format!("discard {}", what(count)), &plan, output).await? {
            let _spinner = progress(None).with_message("discarding");
            // No more than was agreed to, though others may have died since.
            let count = letters.limit(count.try_into()?).discard().await?;
            output.done(format!("Discarded {}.", what(count)), &row.with("discarded", count));
        }
        Ok(())
    }
}

impl Printable for DeadLetter {
    fn write_json(&self, json: &mut Vec<u8>) {
        Object::new(json).dead_letter(self).end();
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
