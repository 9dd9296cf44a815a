//! `rheo stream retain`, `trim` and `erase`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use rheo_core::{Erased, Retention, Trimmed, builders, parse};
use serde_json::Value;

use crate::{
    confirm::Confirm,
    database::Database,
    output::{Output, Row, note, progress, text},
    size,
};

/// Set or show a stream's retention policy. The limits that you give replace all earlier limits
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Processes that use the stream enforce the limits in the background. They never remove an event that
a group has not settled.

Examples:
  rheo stream retain orders --max-age 30d --max-bytes 20GiB
  rheo stream retain orders --forever")]
pub(crate) struct Retain {
    /// The stream
    stream: String,

    /// Keep an event for this long after it was stored
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    max_age: Option<Duration>,

    /// Keep this many events, over all partitions
    #[arg(long, value_name = "N")]
    max_events: Option<u64>,

    /// Keep this many bytes of payloads, over all partitions, as in 20GiB
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_bytes: Option<u64>,

    /// Remove every limit
    #[arg(long, conflicts_with_all = ["max_age", "max_events", "max_bytes"])]
    forever: bool,

    /// Say what these limits would remove now, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Retain {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let (log, stream) = (database.open().await?, &self.stream);
        let mut retain = log.retain(stream);
        retain = self.max_age.into_iter().fold(retain, builders::Retain::max_age);
        retain = self.max_events.into_iter().fold(retain, builders::Retain::max_events);
        retain = self.max_bytes.into_iter().fold(retain, builders::Retain::max_bytes);
        let is_limited = self.max_age.is_some() || self.max_events.or(self.max_bytes).is_some();
        let retention = if !is_limited && !self.forever {
            log.stream(stream).await?.retention
        } else if self.dry_run {
            let plan = retain.dry_run().await?;
            let sentence = format!("This would remove {}.", loss(stream, &plan));
            output.done(sentence, &trim_row(stream, &plan).with("dry_run", true));
            return Ok(());
        } else {
            retain.await?
        };
        let row = Row::json(|object| object.member("stream", stream).retention(&retention));
        let limit = if retention == Retention::default() { "" } else { "at most " };
        output.done(format!("Stream {stream:?} keeps {limit}{retention}."), &row);
        Ok(())
    }
}

/// Remove a stream's oldest events now, except those that a group has not settled
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo stream trim orders --keep 1000000 --dry-run
  rheo stream trim orders --yes")]
pub(crate) struct Trim {
    /// The stream
    stream: String,

    /// Keep the newest N events [default: follow the stream's retention policy]
    #[arg(long, value_name = "N")]
    keep: Option<u64>,

    /// Also remove events that a group has not settled
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    confirm: Confirm,
}

impl Trim {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let (log, stream) = (database.open().await?, &self.stream);
        if self.keep.is_none() && log.stream(stream).await?.retention == Retention::default() {
            note(format_args!(
                "stream {stream:?} keeps everything; pass --keep N, or set limits with \
                 `rheo stream retain`"
            ));
        }
        let trim = self.keep.into_iter().fold(log.trim(stream), builders::Trim::keep);
        let trim = if self.force { trim.force() } else { trim };
        let plan = trim.clone().dry_run().await?;
        let action = format!("remove {}", loss(stream, &plan));
        if self.confirm.allows(&action, &trim_row(stream, &plan), output).await? {
            let _spinner = progress(None).with_message("deleting");
            let trimmed = trim.await?;
            output
                .done(format!("Removed {}.", loss(stream, &trimmed)), &trim_row(stream, &trimmed));
        }
        Ok(())
    }
}

fn loss(stream: &str, trimmed: &Trimmed) -> String {
    let (events, retained) = (text::count(trimmed.events, "event"), trimmed.retained);
    let held =
        trimmed.held_back.iter().map(|(it, n)| format!("; group {it:?} holds back {n} more"));
    let missed = trimmed.overtaken.iter().map(|(it, n)| format!("; group {it:?} misses up to {n}"));
    let groups: String = held.chain(missed).collect();
    format!("{events} of stream {stream:?}, leaving {retained}{groups}")
}

fn trim_row(stream: &str, trimmed: &Trimmed) -> Row {
    let by_group = |counts: &BTreeMap<String, u64>| Value::from_iter(counts.clone());
    Row::new()
        .with("stream", stream)
        .with("removed", trimmed.events)
        .with("retained", trimmed.retained)
        .with("held_back", by_group(&trimmed.held_back))
        .with("overtaken", by_group(&trimmed.overtaken))
}

/// Permanently erase the payloads of one key's events and dead letters. The events keep their
/// positions
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo stream erase orders --key customer-42")]
pub(crate) struct Erase {
    /// The stream
    stream: String,

    /// The key, exactly as it is stored
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    key: String,

    #[command(flatten)]
    confirm: Confirm,
}

impl Erase {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let Self { stream, key, confirm } = self;
        let erase = database.open().await?.erase(&stream, &key);
        let what = |events| {
            format!("{} of key {key:?} in stream {stream:?}", text::count(events, "payload"))
        };
        let row = Row::new().with("stream", stream.as_str()).with("key", key.as_str());
        let events = erase.clone().dry_run().await?;
        let plan = row.clone().with("erased", events);
        if confirm
            .allows(&format!("erase {}, and in any dead letters", what(events)), &plan, output)
            .await?
        {
            let _spinner = progress(None).with_message("erasing");
            let Erased { events, derived_in, in_journal, .. } = erase.with_report().await?;
            let mut text = format!("Erased {}.", what(events));
            if !derived_in.is_empty() {
                text +=
                    &format!(" Events derived from them are still in the streams {derived_in:?}.");
            }
            if in_journal {
                text += " The server's journal and free space keep the old bytes for now.";
            }
            let row = row.with("erased", events).with("derived_in", derived_in);
            output.done(text, &row.with("in_journal", in_journal));
        }
        Ok(())
    }
}
