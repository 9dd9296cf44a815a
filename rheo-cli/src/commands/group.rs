//! `rheo group`.

use std::time::Duration;

use anyhow::Result;
use rheo_core::{
    GroupInfo, Order, Start,
    builders::{CreateGroup, UpdateGroup},
    parse,
};

use super::seek::Seek;
use crate::{
    confirm::Confirm,
    database::Database,
    filter::FilterArgs,
    output::{Output, Row, text},
};

/// Create, update, pause, seek and delete consumer groups
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  rheo group create orders billing --order key")]
pub(crate) enum Group {
    Create(Box<Create>),
    List(List),
    Show(Show),
    Update(Box<Update>),
    Pause(Pause),
    Resume(Resume),
    Seek(Seek),
    Delete(Delete),
}

impl Group {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        match self {
            Self::Create(command) => command.run(database, output).await,
            Self::List(command) => command.run(database, output).await,
            Self::Show(command) => command.run(database, output).await,
            Self::Update(command) => command.run(database, output).await,
            Self::Pause(command) => command.run(database, output).await,
            Self::Resume(command) => command.run(database, output).await,
            Self::Seek(command) => command.run(database, output).await,
            Self::Delete(command) => command.run(database, output).await,
        }
    }
}

/// Create a consumer group, unless it already exists
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo group create orders billing --order key --max-attempts 5
  rheo group create orders audit --start end --where 'total>=1000'")]
pub(crate) struct Create {
    /// The stream
    stream: String,

    /// The group's name
    group: String,

    #[command(flatten)]
    settings: Settings,

    /// Where in the stream the group starts [default: beginning]
    #[arg(long, value_name = "beginning|end|TIME", value_parser = parse::start)]
    start: Option<Start>,

    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(Debug, clap::Args)]
struct Settings {
    /// The order in which events are delivered [default for a new group: any]
    #[arg(long)]
    order: Option<OrderArg>,

    /// How many times an event may fail before it is a dead letter [default for a new group: 10]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,

    /// How long the events of a crashed consumer wait before they are delivered again. A running
    /// consumer renews its leases by itself [default for a new group: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    lease: Option<Duration>,

    /// How long a running consumer may work on one event before it loses the lease
    /// [default for a new group: 15m]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    longest_hold: Option<Duration>,

    /// The delay before an event's first retry. It doubles with each further failure
    /// [default for a new group: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    retry_delay: Option<Duration>,

    /// The longest delay before a retry [default for a new group: 5m]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    max_retry_delay: Option<Duration>,

    /// Hold back the later events of a dead letter's key until the dead letter is redriven or
    /// discarded [default for a new group: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    block_on_dead: Option<bool>,
}

/// Sets on a builder only what was given.
macro_rules! given {
    ($settings:expr, $builder:expr, $kind:ty) => {{
        let (given, mut builder): (Settings, $kind) = ($settings, $builder);
        builder = given.order.map(Order::from).into_iter().fold(builder, <$kind>::order);
        builder = given.max_attempts.into_iter().fold(builder, <$kind>::max_attempts);
        builder = given.lease.into_iter().fold(builder, <$kind>::lease);
        builder = given.longest_hold.into_iter().fold(builder, <$kind>::longest_hold);
        builder = given.retry_delay.into_iter().fold(builder, <$kind>::retry_delay);
        builder = given.block_on_dead.into_iter().fold(builder, <$kind>::block_on_dead);
        given.max_retry_delay.into_iter().fold(builder, <$kind>::max_retry_delay)
    }};
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum OrderArg {
    /// No order: any events may be handled at the same time
    Any,
    /// One event of each key at a time, in order
    Key,
    /// One event of each partition at a time, in order
    Strict,
}

impl From<OrderArg> for Order {
    fn from(order: OrderArg) -> Self {
        match order {
            OrderArg::Any => Self::Any,
            OrderArg::Key => Self::PerKey,
            OrderArg::Strict => Self::Strict,
        }
    }
}

impl Create {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        // Only what was given is set, since a group that exists is compared on those settings.
        let filter = Some(self.filter.to_filter()?).filter(|filter| !filter.is_empty());
        let create = database.open().await?.create_group(&self.stream, &self.group);
        let mut create = given!(self.settings, create, CreateGroup);
        create = self.start.into_iter().fold(create, CreateGroup::start);
        create = filter.into_iter().fold(create, CreateGroup::filter);
        output.details(&details(&create.await?));
        Ok(())
    }
}

/// List a stream's groups
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo group list orders")]
pub(crate) struct List {
    /// The stream
    stream: String,
}

impl List {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let groups = database.open().await?.groups(&self.stream).await?;
        groups.iter().for_each(|group| output.push(&summary(group)));
        if groups.is_empty() {
            output.remark(format!("Stream {:?} has no groups.", self.stream));
        }
        Ok(())
    }
}

/// Show a group's settings
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo group show orders billing")]
pub(crate) struct Show {
    /// The stream
    stream: String,

    /// The group
    group: String,
}

impl Show {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        output.details(&details(&database.open().await?.group(&self.stream, &self.group).await?));
        Ok(())
    }
}

/// Change a group's settings. Those that you leave out keep their values, and running consumers
/// need no restart
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo group update orders billing --max-attempts 3 --lease 10s")]
pub(crate) struct Update {
    /// The stream
    stream: String,

    /// The group
    group: String,

    #[command(flatten)]
    settings: Settings,

    /// Remove the group's filter. To replace the whole filter, give the filter flags instead
    #[arg(long, conflicts_with = "FilterArgs")]
    no_filter: bool,

    #[command(flatten)]
    filter: FilterArgs,
}

impl Update {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let filter = Some(self.filter.to_filter()?);
        let filter = filter.filter(|filter| self.no_filter || !filter.is_empty());
        if filter.is_some() && !self.no_filter {
            crate::output::note(
                "events that do not match the new filter are skipped; to get them later, widen the \
                 filter and run `rheo group seek`",
            );
        }
        let update = database.open().await?.update_group(&self.stream, &self.group);
        let update = given!(self.settings, update, UpdateGroup);
        output.details(&details(&filter.into_iter().fold(update, UpdateGroup::filter).await?));
        Ok(())
    }
}

/// Stop delivering a group's events. Running handlers finish their events
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo group pause orders billing")]
pub(crate) struct Pause {
    /// The stream
    stream: String,

    /// The group
    group: String,
}

impl Pause {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let group = database.open().await?.pause_group(&self.stream, &self.group).await?;
        output.done(format!("Group {:?} is paused.", group.name), &summary(&group));
        Ok(())
    }
}

/// Start delivering a paused group's events again
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo group resume orders billing")]
pub(crate) struct Resume {
    /// The stream
    stream: String,

    /// The group
    group: String,
}

impl Resume {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let group = database.open().await?.resume_group(&self.stream, &self.group).await?;
        output.done(format!("Group {:?} is running.", group.name), &summary(&group));
        Ok(())
    }
}

/// Delete a group, with its progress and dead letters. The stream keeps its events
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rheo group delete orders billing --dry-run")]
pub(crate) struct Delete {
    /// The stream
    stream: String,

    /// The group
    group: String,

    #[command(flatten)]
    confirm: Confirm,
}

impl Delete {
    async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let (log, Self { stream, group, confirm }) = (database.open().await?, self);
        let lag = log.lag(&stream, &group).await?;
        let what = format!(
            "group {group:?} of stream {stream:?}, with {} and {}",
            text::count(lag.lag(), "unsettled event"),
            text::count(lag.dead(), "dead letter")
        );
        let row = Row::new().with("stream", stream.as_str()).with("group", group.as_str());
        let row = row.with("lag", lag.lag()).with("dead", lag.dead());
        if confirm.allows(&format!("delete {what}"), &row, output).await? {
            log.delete_group(&stream, &group).await?;
            output.done(format!("Deleted {what}."), &row.with("deleted", true));
        }
        Ok(())
    }
}

fn summary(group: &GroupInfo) -> Row {
    summary_cells(Row::json(|object| object.group_summary(group)), group)
}

fn details(group: &GroupInfo) -> Row {
    summary_cells(Row::json(|object| object.group(group)), group)
        .cell("start", group.start.to_string())
        .cell("longest_hold", text::duration(group.longest_hold))
        .cell("retry_delay", text::duration(group.retry_delay))
        .cell("max_retry_delay", text::duration(group.max_retry_delay))
}

fn summary_cells(row: Row, group: &GroupInfo) -> Row {
    row.cell("stream", group.stream.as_str())
        .cell("group", group.name.as_str())
        .cell("order", group.order.to_string())
        .cell("max_attempts", group.max_attempts)
        .cell("lease", text::duration(group.lease))
        .cell("paused", group.paused)
        .cell("filter", (!group.filter.is_empty()).then(|| group.filter.to_string()))
}
