//! `rheo explain`.

use anyhow::Result;
use rheo_core::{Explanation, Record, builders};

use super::pending::with_state;
use crate::{
    database::Database,
    output::{Line, Output, Printable, Row, line},
};

/// Show one event, what caused it, what it caused, and its state in every group
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo explain orders o-7")]
pub(crate) struct Explain {
    /// The stream
    stream: String,

    /// The event's id
    #[arg(allow_negative_numbers = true)]
    id: String,

    /// Which partition's event is meant, if several have that id
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
}

impl Explain {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let explain = database.open().await?.explain(&self.stream, &self.id);
        let story = self.partition.into_iter().fold(explain, builders::Explain::partition).await?;
        output.details(&story);
        if !output.is_table() {
            return Ok(());
        }
        for (heading, records) in [("Caused by:", &story.causes), ("Led to:", &story.effects)] {
            if !records.is_empty() {
                output.verbatim("\n");
                output.remark(heading);
                records.iter().for_each(|record| output.push(&relative(record)));
                output.flush().await?;
            }
        }
        if story.more {
            output.remark("There are more; explain one of these to see further.");
        }
        output.verbatim("\n");
        groups(&story).for_each(|group| output.push(&group));
        if story.groups.is_empty() {
            output.remark("The stream has no groups.");
        }
        Ok(())
    }
}

fn relative(record: &Record) -> Row {
    Row::new()
        .with("stream", record.stream())
        .with("position", record.position().to_string())
        .with("type", record.event_type())
        .with("id", record.id())
        .with("cause", record.causation())
}

fn groups(story: &Explanation) -> impl Iterator<Item = Row> {
    story.groups.iter().map(|(name, state)| with_state(Row::new().with("group", &**name), state))
}

/// Adds a member whose value is an array.
fn array(json: &mut Vec<u8>, name: &str, items: impl Iterator<Item = impl Printable>) {
    json.extend(format!(",\"{name}\":[").bytes());
    for (index, item) in items.enumerate() {
        json.extend((index > 0).then_some(b','));
        item.write_json(json);
    }
    json.push(b']');
}

impl Printable for Explanation {
    fn write_json(&self, json: &mut Vec<u8>) {
        Line::new(&self.record).write_open(json);
        array(json, "causes", self.causes.iter().map(Line::new));
        array(json, "effects", self.effects.iter().map(Line::new));
        line::member(json, "more", &self.more);
        array(json, "groups", groups(self));
        json.push(b'}');
    }

    fn cells(&self) -> Vec<(&'static str, String)> {
        let record = &self.record;
        let headers = record.headers().map(|(name, value)| format!("{name}: {value}"));
        let headers = headers.collect::<Vec<_>>().join(", ");
        let rest = [
            ("recorded_at", Some(&*format!("{:.0}", record.recorded_at()))),
            ("correlation", record.correlation()),
            ("causation", record.causation()),
            ("producer", record.producer()),
            ("schema", record.schema()),
            ("headers", Some(&*headers).filter(|headers| !headers.is_empty())),
        ]
        .map(|(name, text)| Some((name, text?.to_owned())));
        let id = ("id", record.id().to_owned());
        [id].into_iter()
            .chain(Line::new(record).cells())
            .chain(rest.into_iter().flatten())
            .collect()
    }
}
