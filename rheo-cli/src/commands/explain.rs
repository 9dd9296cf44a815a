//! `rheo explain`.

use anyhow::Result;
use rheo_core::{Explanation, Record, builders, json::Object};

use crate::{
    database::Database,
    output::{Output, Printable, Row},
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

    /// The event's partition, if several partitions have an event with that id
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
        for (group, state) in &story.groups {
            output.push(&Row::new().cell("group", group.as_str()).cell("state", state.to_string()));
        }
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

impl Printable for Explanation {
    fn write_json(&self, json: &mut Vec<u8>) {
        Object::new(json).explanation(self).end();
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
        [id].into_iter().chain(record.cells()).chain(rest.into_iter().flatten()).collect()
    }
}
