//! `rheo stream`.

use anyhow::{Result, ensure};
use rheo_core::{Field, Retention, StreamInfo};

use super::retention::{Erase, Retain, Trim};
use crate::{
    confirm::Confirm,
    database::Database,
    output::{Output, Row, progress, text},
    size,
};

/// Create, list, trim and delete streams
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  rheo stream create orders --partitions 8")]
pub(crate) enum Stream {
    Create(Create),
    List(List),
    Show(Show),
    Retain(Retain),
    Trim(Trim),
    Erase(Erase),
    Index(Index),
    Delete(Delete),
}

impl Stream {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        match self {
            Self::Create(command) => command.run(database, output).await,
            Self::List(command) => command.run(database, output).await,
            Self::Show(command) => command.run(database, output).await,
            Self::Retain(command) => command.run(database, output).await,
            Self::Trim(command) => command.run(database, output).await,
            Self::Erase(command) => command.run(database, output).await,
            Self::Index(command) => command.run(database, output).await,
            Self::Delete(command) => command.run(database, output).await,
        }
    }
}

/// Create a stream, unless it already exists
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo stream create orders --partitions 8")]
pub(crate) struct Create {
    /// The stream's name
    stream: String,

    /// The number of partitions. It cannot be changed later [default: 1]
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,

    /// The largest payload allowed, up to 12MiB. It cannot be changed later [default: 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_payload: Option<u64>,

    /// Set up scheduled events now. This is needed only to schedule from SQL, or with a role that
    /// may only append
    #[arg(long)]
    scheduled_events: bool,
}

impl Create {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let mut create = database.open_or_create().await?.create_stream(&self.stream);
        if let Some(partitions) = self.partitions {
            create = create.partitions(partitions);
        }
        if let Some(bytes) = self.max_payload {
            create = create.max_payload(bytes.try_into()?);
        }
        if self.scheduled_events {
            create = create.scheduled_events();
        }
        output.details(&details(&create.await?));
        Ok(())
    }
}

/// List the streams
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo stream list")]
pub(crate) struct List {}

impl List {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let streams = database.open().await?.streams().await?;
        streams.iter().for_each(|stream| output.push(&summary(stream)));
        if streams.is_empty() {
            output.remark("There are no streams. `rheo append` creates one.");
        }
        Ok(())
    }
}

/// Show one stream
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo stream show orders")]
pub(crate) struct Show {
    /// The stream
    stream: String,
}

impl Show {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        output.details(&details(&database.open().await?.stream(&self.stream).await?));
        Ok(())
    }
}

/// Index a payload field, so that --where on that field needs no scan. Each index slows appends
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo stream index orders customer.country")]
pub(crate) struct Index {
    /// The stream
    stream: String,

    /// The field, as a dotted path
    field: String,
}

impl Index {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let (log, Self { stream, field }) = (database.open().await?, self);
        let _spinner = progress(None).with_message("indexing");
        log.index_field(&stream, Field::new(&field)).await?;
        let sentence = format!("Field {field:?} of stream {stream:?} has an index.");
        output.done(sentence, &Row::new().with("stream", stream).with("indexed", field));
        Ok(())
    }
}

/// Delete a stream, with its events, groups and dead letters
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo stream delete orders --dry-run")]
pub(crate) struct Delete {
    /// The stream
    stream: String,

    #[command(flatten)]
    confirm: Confirm,
}

impl Delete {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        // Without these streams, nothing could find a capture's slot, which would then keep WAL for ever.
        ensure!(
            !self.stream.starts_with("rheo.wal-captures"),
            "stream {:?} records this log's WAL captures; end a capture with `rheo capture remove`",
            self.stream
        );
        let log = database.open().await?;
        let stream = log.stream(&self.stream).await?;
        let events = text::count(stream.events(), "event");
        let groups = text::count(stream.groups.len() as u64, "group");
        let what =
            format!("stream {:?}, with {events} and {groups}, and any dead letters", stream.name);
        if self.confirm.allows(&format!("delete {what}"), &summary(&stream), output).await? {
            log.delete_stream(&self.stream).await?;
            output.done(format!("Deleted {what}."), &summary(&stream).with("deleted", true));
        }
        Ok(())
    }
}

fn summary(stream: &StreamInfo) -> Row {
    summary_cells(Row::json(|object| object.stream_summary(stream)), stream)
}

fn details(stream: &StreamInfo) -> Row {
    let Retention { max_age, max_events, max_bytes, .. } = stream.retention;
    let partitions = || stream.partitions.iter();
    summary_cells(Row::json(|object| object.stream(stream)), stream)
        .cell("max_age", max_age.map(text::duration))
        .cell("max_events", max_events)
        .cell("max_bytes", max_bytes)
        .cell("max_payload", stream.max_payload)
        .cell("heads", Vec::from_iter(partitions().map(|partition| partition.head)))
        .cell("floors", Vec::from_iter(partitions().map(|partition| partition.floor)))
}

fn summary_cells(row: Row, stream: &StreamInfo) -> Row {
    row.cell("stream", stream.name.as_str())
        .cell("partitions", stream.partitions.len())
        .cell("events", stream.events())
        .cell("groups", stream.groups.clone())
}
