//! `rheo lag`.

use anyhow::{Result, bail};
use rheo_core::{ErrorKind, Log};

use crate::{
    database::Database,
    output::{Output, Row, text},
    reader_group::is_reader_group,
};

/// Show how far behind each group is, and why
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo lag
  rheo lag orders billing --fail-above 10000")]
pub(crate) struct Lag {
    /// Only this stream's groups
    stream: Option<String>,

    /// Only this group
    group: Option<String>,

    /// Print a line for each partition
    #[arg(long)]
    partitions: bool,

    /// Exit 1 if any group's lag is more than this, for monitoring
    #[arg(long, value_name = "N")]
    fail_above: Option<u64>,
}

impl Lag {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let mut lags = self.read(database.open().await?).await?;
        lags.retain(|lag| self.group.is_some() || !is_reader_group(&lag.group));
        for lag in &lags {
            match self.partitions {
                true => by_partition(lag).for_each(|row| output.push(&row)),
                false => output.push(&whole(lag)),
            }
        }
        if lags.is_empty() {
            output.remark("There are no groups. `rheo group create` makes one.");
        }
        // A schedule's lag includes the events that are not due yet.
        lags.retain(|lag| self.stream.is_some() || !lag.stream.ends_with(".rheo-scheduled"));
        if let Some(most) = self.fail_above
            && let Some(worst) = lags.iter().max_by_key(|lag| lag.lag())
            && worst.lag() > most
        {
            let (group, stream, lag) = (&worst.group, &worst.stream, worst.lag());
            bail!("group {group:?} of stream {stream:?} lags by {lag}, which is above {most}");
        }
        Ok(())
    }

    async fn read(&self, log: &Log) -> Result<Vec<rheo_core::Lag>> {
        match (&self.stream, &self.group) {
            (Some(stream), Some(group)) => return Ok(vec![log.lag(stream, group).await?]),
            (Some(stream), None) => return Ok(log.lags(stream).await?),
            (None, _) => {}
        }
        let mut lags = Vec::new();
        for stream in log.streams().await? {
            match log.lags(&stream.name).await {
                // It was deleted after it was listed.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                found => lags.extend(found?),
            }
        }
        Ok(lags)
    }
}

fn whole(lag: &rheo_core::Lag) -> Row {
    Row::json(|object| object.lag(lag))
        .cell("stream", lag.stream.as_str())
        .cell("group", lag.group.as_str())
        .cell("lag", lag.lag())
        .cell("in_flight", lag.in_flight())
        .cell("waiting", lag.waiting())
        .cell("dead", lag.dead())
        .cell("age", lag.age().map(text::duration))
        .cell("held_up", lag.held_up().map(ToString::to_string))
}

fn by_partition(group: &rheo_core::Lag) -> impl Iterator<Item = Row> {
    group.partitions.iter().enumerate().map(|(partition, lag)| {
        Row::json(|object| object.partition_lag(group, partition))
            .cell("stream", group.stream.as_str())
            .cell("group", group.group.as_str())
            .cell("partition", partition)
            .cell("lag", lag.lag)
            .cell("in_flight", lag.in_flight)
            .cell("waiting", lag.waiting)
            .cell("dead", lag.dead)
            .cell("age", lag.age.map(text::duration))
            .cell("held_up", lag.held_up.as_ref().map(ToString::to_string))
    })
}
