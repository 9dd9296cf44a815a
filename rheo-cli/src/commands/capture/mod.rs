//! `rheo capture`.

pub(super) mod wal;

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use anyhow::{Result, bail};
use clap::ArgGroup;
use indicatif::{HumanBytes, ProgressBar};
use rheo_any::Location;
use rheo_core::ErrorKind;
use rheo_postgres::{Options, PostgresLog};

use self::wal::Sources;
use crate::{
    confirm::Confirm,
    database::Database,
    exit::Usage,
    output::{Output, Row, progress, text},
    stop,
};

/// How long `capture run` waits for the log's database, as a log does by default.
const PATIENCE: Duration = Duration::from_secs(30);

/// Turn a Postgres table's changes into events
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  rheo capture add shop.users --stream users --backfill")]
pub(crate) enum Capture {
    Add(Add),
    Run(Run),
    List(List),
    Remove(Remove),
}

/// A way to capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Via {
    /// With triggers, in the transaction that changes the row. The log must be in the table's
    /// database
    Trigger,
    /// From Postgres's write-ahead log (WAL), while `rheo capture run` or `rheo serve` runs. Rheo's
    /// log can be in any database
    Wal,
}

impl Capture {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        match self {
            Self::Add(command) if command.via == Via::Wal => {
                command.via_wal(database, output).await
            }
            Self::Add(command) => command.via_trigger(database, output).await,
            Self::Run(command) => command.run(database, output).await,
            Self::List(command) => command.run(database, output).await,
            Self::Remove(command) => command.run(database, output).await,
        }
    }
}

/// Lends `work` the log as Postgres has it, which triggers need. It is `None` on another backend.
async fn with_triggers<T>(
    database: &Database,
    create: bool,
    work: impl AsyncFnOnce(&PostgresLog) -> rheo_core::Result<T>,
) -> rheo_core::Result<Option<T>> {
    let Location::Postgres(url) = database.location() else { return Ok(None) };
    let log = Options::new().create(create).connect(url).await?;
    let outcome = work(&log).await;
    let closed = log.close().await;
    outcome.and_then(|answer| closed.map(|()| Some(answer)))
}

/// Capture each insert, update and delete of a table, from now on
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo capture add shop.users --stream users --backfill --omit password_hash
  rheo capture add '\"Orders\"' --stream orders --via wal
  rheo capture add users --stream users --via wal --source postgres://app@localhost/shop")]
pub(crate) struct Add {
    /// The table, spelled as in SQL. It needs a primary key
    table: String,

    /// The stream for its events, which is created if it is missing
    #[arg(long, value_name = "STREAM")]
    stream: String,

    /// How to find the changes
    #[arg(long, value_enum, default_value = "trigger")]
    via: Via,

    /// Also append an insert event for each row that the table already has
    #[arg(long)]
    backfill: bool,

    /// Clear a WAL capture's reported gap without a backfill. A gap is a change that made no event,
    /// such as dropping a partition of the table
    #[arg(long)]
    accept_gap: bool,

    /// Leave a column out of every event. Repeat it, or list several with commas
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    omit: Vec<String>,

    /// Start capturing a new column, which a WAL capture that uses --omit has left out. Repeat it,
    /// or list several with commas
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    include: Vec<String>,

    #[command(flatten)]
    sources: Sources,
}

impl Add {
    async fn via_trigger(self, database: &Database, output: &mut Output) -> Result<()> {
        let Self { table, stream, backfill, accept_gap, omit, include, sources, .. } = self;
        if sources.has_flag() || accept_gap || !include.is_empty() {
            bail!(Usage("--source, --accept-gap and --include need --via wal".into()));
        }
        let added = with_triggers(database, true, async |log| {
            let bar = progress(None);
            let add = log.add_capture(&table, &stream).omit(omit);
            let add = if backfill { add.backfill() } else { add };
            add.on_progress(move |rows| bar.set_message(text::count(rows, "row"))).await
        });
        let Some(rows) = added.await? else {
            let message = "only a log on Postgres can capture with triggers; give --db a \
                           postgres:// URL, or add --via wal --source URL";
            bail!(Usage(message.into()));
        };

        let mut sentence = format!("Capturing {table} into stream {stream:?}.");
        if backfill {
            sentence += &format!(" Backfilled {}.", text::count(rows, "row"));
        }
        let row = Row::new().with("table", table).with("stream", stream).with("backfilled", rows);
        output.done(sentence, &row);
        Ok(())
    }

    async fn via_wal(self, database: &Database, output: &mut Output) -> Result<()> {
        let Self { table, stream, backfill, accept_gap, omit, include, sources, .. } = self;
        let is_postgres = matches!(database.location(), Location::Postgres(_));
        let count = sources.urls().len();
        if count > 1 || count == 0 && !is_postgres {
            bail!(Usage("give the table's database as one --source postgres://…".into()));
        }
        let captures = sources.captures(database, database.open_or_create().await?)?;
        let add = captures.add(&table, &stream).omit(omit).include(include);
        let add = if backfill { add.backfill() } else { add };
        let add = if accept_gap { add.accept_gap() } else { add };
        let capture = add.await?;
        let sentence = format!(
            "Capturing {} into stream {stream:?}. Its events arrive while `rheo capture run` or \
             `rheo serve` runs.",
            capture.table
        );
        output.done(sentence, &wal::row(&capture));
        Ok(())
    }
}

/// Run every WAL capture, appending its table's changes and any backfill to its stream.
/// `rheo serve` does this too
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  rheo capture run\n  rheo capture run --until-caught-up")]
pub(crate) struct Run {
    /// Exit once every change so far is stored, and every backfill has finished
    #[arg(long)]
    until_caught_up: bool,

    #[command(flatten)]
    sources: Sources,
}

impl Run {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let log = match self.until_caught_up {
            true => database.open().await?,
            false => database.open_within(PATIENCE).await?,
        };
        let (captures, stop) = (self.sources.captures(database, log)?, stop::on_signal()?);
        let run = captures.run().stop_on(stop.clone()).on_progress(show_backfills());
        if !self.until_caught_up {
            output.remark("Reading the WAL captures. Ctrl-C ends it.");
            // Nobody need be reading: a service often has its output closed.
            output.flush().await.ok();
            return Ok(run.until_all_have_failed().await?);
        }
        run.until_caught_up().await?;
        if stop.is_cancelled() {
            bail!("stopped before it had caught up; nothing is lost, so run it again");
        }
        output.done("Every WAL capture has caught up.", &Row::new().with("caught_up", true));
        Ok(())
    }
}

/// Shows a line for each backfill, until that has finished.
fn show_backfills() -> impl Fn(&str, Option<rheo_wal::Backfill>) + Send + Sync + 'static {
    let bars = Mutex::new(BTreeMap::<String, ProgressBar>::new());
    move |table, backfill| {
        let Ok(mut bars) = bars.lock() else { return };
        let Some(backfill) = backfill else { return drop(bars.remove(table)) };
        let bar = bars.entry(table.to_owned()).or_insert_with(|| progress(backfill.estimate));
        bar.set_position(backfill.rows);
        bar.set_message(format!("{}: {}", text::safe(table), text::count(backfill.rows, "row")));
    }
}

/// List the captured tables, and say how to fix any broken capture
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo capture list")]
pub(crate) struct List {
    #[command(flatten)]
    sources: Sources,
}

impl List {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let by_trigger = with_triggers(database, false, async |log| log.captures().await);
        let by_trigger = by_trigger.await?.unwrap_or_default();
        for capture in &by_trigger {
            let row = Row::new().with("table", capture.table()).with("stream", capture.stream());
            let row = row.with("omitted", capture.omitted()).with("broken", capture.fault());
            output.push(&row.with("via", "trigger"));
        }
        let by_wal = self.sources.list(database, database.open().await?).await?;
        for capture in &by_wal {
            output.push(&wal::row(capture));
        }
        if by_trigger.is_empty() && by_wal.is_empty() {
            output.remark("No table is captured. `rheo capture add` creates a capture.");
        }
        Ok(())
    }
}

/// Stop capturing a table. This drops the capture's triggers, or its replication slot and
/// publication. A WAL capture first stores its unread changes. The stream keeps its events
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo capture remove shop.users")]
#[command(group(ArgGroup::new("lossy").args(["discard_unread", "keep_slot"]).multiple(true)))]
#[command(mut_arg("dry_run", |flag| flag.requires("lossy")))]
pub(crate) struct Remove {
    /// The table, spelled as in SQL
    table: String,

    /// Which capture to remove, if the name matches both a trigger capture and a WAL capture
    #[arg(long, value_enum)]
    via: Option<Via>,

    /// Remove a WAL capture at once, as when the server's disk is filling. The changes that no
    /// reader has stored are lost
    #[arg(long)]
    discard_unread: bool,

    /// Remove a WAL capture without dropping its replication slot, when its server is permanently
    /// gone. On a server that still runs, the slot would keep WAL and could fill the disk
    #[arg(long)]
    keep_slot: bool,

    #[command(flatten)]
    confirm: Confirm,

    #[command(flatten)]
    sources: Sources,
}

impl Remove {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let Self { table, via, discard_unread, keep_slot, confirm, sources } = self;
        if discard_unread || keep_slot {
            // With --keep-slot the source is gone, and cannot be asked.
            let bytes =
                if keep_slot { None } else { retained_bytes(database, &sources, &table).await? };
            let size = bytes.map(|bytes| format!(", from up to {} of WAL", HumanBytes(bytes)));
            let action = format!(
                "remove the capture of {table} and lose its unread changes{}",
                size.unwrap_or_default()
            );
            let plan = Row::new().with("table", table.as_str()).with("retained_wal_bytes", bytes);
            if !confirm.allows(&action, &plan, output).await? {
                return Ok(());
            }
        }
        // With a source, it is a table of that database which is meant, and not its namesake here.
        let via = via.or((sources.has_flag() || discard_unread || keep_slot).then_some(Via::Wal));
        if via.is_none() && is_captured_both_ways(database, &sources, &table).await? {
            bail!(
                "the name {table:?} matches both a trigger capture and a WAL capture; add --via \
                 trigger or --via wal"
            );
        }
        let mut is_removed = false;
        if via != Some(Via::Wal) {
            let removed =
                with_triggers(database, false, async |log| log.remove_capture(&table).await);
            is_removed = unless_missing(removed.await)?.flatten().is_some();
        }
        if !is_removed {
            if via == Some(Via::Trigger) {
                bail!("table {table:?} is not captured with triggers; see `rheo capture list`");
            }
            let remove = sources.captures(database, database.open().await?)?.remove(&table);
            let remove = if keep_slot { remove.keep_slot() } else { remove };
            let remove = if discard_unread { remove.discard_unread() } else { remove };
            let _spinner = (!discard_unread && !keep_slot).then(|| {
                progress(None).with_message("Storing unread changes (--discard-unread skips this)")
            });
            remove.await?;
        }
        let sentence = format!("{table} is no longer captured.");
        output.done(sentence, &Row::new().with("table", table).with("removed", true));
        Ok(())
    }
}

/// The two may be different tables, of other schemas or databases, so neither is a safe guess.
async fn is_captured_both_ways(
    database: &Database,
    sources: &Sources,
    table: &str,
) -> Result<bool> {
    let by_trigger = with_triggers(database, false, async |log| log.captures().await).await?;
    if !by_trigger.unwrap_or_default().iter().any(|capture| is_called(capture.table(), table)) {
        return Ok(false);
    }
    let by_wal = sources.list(database, database.open().await?).await?;
    Ok(by_wal.iter().any(|capture| is_called(&capture.table, table)))
}

/// The most WAL that a capture of `table` keeps, if its source says.
async fn retained_bytes(
    database: &Database,
    sources: &Sources,
    table: &str,
) -> Result<Option<u64>> {
    let all = sources.list(database, database.open().await?).await?;
    let named = all.iter().filter(|capture| is_called(&capture.table, table));
    Ok(named.filter_map(|capture| capture.retained_bytes).max())
}

/// Whether `name` is `full_name`, with or without its schema.
fn is_called(full_name: &str, name: &str) -> bool {
    full_name == name || full_name.ends_with(&format!(".{name}"))
}

fn unless_missing<T>(outcome: rheo_core::Result<T>) -> rheo_core::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
