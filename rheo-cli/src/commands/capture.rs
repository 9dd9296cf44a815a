//! `rheo capture`.

use anyhow::{Result, bail};
use rheo_any::Location;
use rheo_postgres::{Options, PostgresLog};

use crate::{
    database::Database,
    exit::Usage,
    output::{Output, Row, progress, text},
};

/// Turn a Postgres table's changes into events
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  rheo capture add shop.users --stream users --backfill")]
pub(crate) enum Capture {
    Add(Add),
    List(List),
    Remove(Remove),
}

impl Capture {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let Location::Postgres(url) = database.location() else {
            bail!(Usage("only Postgres can capture a table; give --db a postgres:// URL".into()));
        };
        let log = Options::new().create(matches!(self, Self::Add(_))).connect(url).await?;
        let outcome = match self {
            Self::Add(command) => command.run(&log, output).await,
            Self::List(command) => command.run(&log, output).await,
            Self::Remove(command) => command.run(&log, output).await,
        };
        let closed = log.close().await;
        outcome.and(closed.map_err(Into::into))
    }
}

/// Capture each insert, update and delete of a table, from now on
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo capture add shop.users --stream users --backfill --omit password_hash
  rheo capture add '\"Orders\"' --stream orders")]
pub(crate) struct Add {
    /// The table, spelled as in SQL. It needs a primary key
    table: String,

    /// The stream for its events, which is created if it is missing
    #[arg(long, value_name = "S")]
    stream: String,

    /// Also append an insert for each row that the table already has
    #[arg(long)]
    backfill: bool,

    /// Leave a column out of every event. Repeat it, or list several with commas
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    omit: Vec<String>,
}

impl Add {
    async fn run(self, log: &PostgresLog, output: &mut Output) -> Result<()> {
        let Self { table, stream, backfill, omit } = self;
        let bar = progress(None);
        let add = log.add_capture(&table, &stream).omit(omit);
        let add = if backfill { add.backfill() } else { add };
        let rows = add.on_progress(move |rows| bar.set_message(text::count(rows, "row"))).await?;

        let mut sentence = format!("Capturing {table} into stream {stream:?}.");
        if backfill {
            sentence += &format!(" Backfilled {}.", text::count(rows, "row"));
        }
        let row = Row::new().with("table", table).with("stream", stream).with("backfilled", rows);
        output.done(sentence, &row);
        Ok(())
    }
}

/// List the tables that are captured, and what to do about any capture that is broken
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo capture list")]
pub(crate) struct List {}

impl List {
    async fn run(self, log: &PostgresLog, output: &mut Output) -> Result<()> {
        let captures = log.captures().await?;
        for capture in &captures {
            let row = Row::new().with("table", capture.table()).with("stream", capture.stream());
            output.push(&row.with("omitted", capture.omitted()).with("broken", capture.fault()));
        }
        if captures.is_empty() {
            output.remark("No table is captured. `rheo capture add` starts that.");
        }
        Ok(())
    }
}

/// Stop capturing a table. Its stream and events stay
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo capture remove shop.users")]
pub(crate) struct Remove {
    /// The table, spelled as in SQL
    table: String,
}

impl Remove {
    async fn run(self, log: &PostgresLog, output: &mut Output) -> Result<()> {
        log.remove_capture(&self.table).await?;
        let sentence = format!("{} is no longer captured.", self.table);
        output.done(sentence, &Row::new().with("table", self.table).with("removed", true));
        Ok(())
    }
}
