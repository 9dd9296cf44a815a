//! `rheo query`.

use anyhow::Result;
use futures::TryStreamExt;
use rheo_core::{Latest, Position, Timestamp, parse};

use crate::{
    database::Database,
    filter::FilterArgs,
    output::{Output, progress},
};

/// Search a stream, and print the matching events, oldest first
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo query fx --key Japan --as-of 2008-09-15
  rheo query fx --per-key --as-of 2008-09-15
  rheo query fx --where 'rate<80' --from 2011-01-01 --desc --limit 10")]
pub(crate) struct Query {
    /// The stream
    stream: String,

    /// Only the latest match at or before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_negative_numbers = true)]
    #[arg(conflicts_with = "after")]
    as_of: Option<Timestamp>,

    /// Only the latest match of every key, in the order of the keys
    #[arg(long, conflicts_with_all = ["after", "desc", "by_position"])]
    per_key: bool,

    /// Sort by partition and sequence, and not by time. For one key, that is the order of appending
    #[arg(long, conflicts_with = "as_of")]
    by_position: bool,

    /// Start after the event at this PARTITION:SEQUENCE, such as the last event of the previous
    /// page
    #[arg(long, value_name = "POSITION")]
    after: Option<Position>,

    /// Newest first
    #[arg(long)]
    desc: bool,

    /// Print at most this many events
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    /// Print only the number of matching events
    #[arg(long)]
    count: bool,

    #[command(flatten)]
    filter: FilterArgs,
}

impl Query {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let mut query =
            database.open().await?.query(&self.stream).matching(self.filter.to_filter()?);
        query = self.after.into_iter().fold(query, rheo_core::Query::after);
        query = self.limit.into_iter().fold(query, rheo_core::Query::limit);
        if self.desc {
            query = query.descending();
        }
        if self.by_position {
            query = query.by_position();
        }
        let bar = progress(None).with_message("searching");
        let mut found = 0;
        let per_key =
            |query: rheo_core::Query| self.as_of.into_iter().fold(query.per_key(), Latest::as_of);
        if let Some(time) = self.as_of.filter(|_| !self.per_key) {
            let latest = query.as_of(time).await?.filter(|_| self.limit != Some(0));
            found = u64::from(latest.is_some());
            if let Some(record) = latest.filter(|_| !self.count) {
                output.push(&record);
            }
        } else if self.count {
            found =
                if self.per_key { per_key(query).count().await? } else { query.count().await? };
        } else {
            let mut records =
                if self.per_key { per_key(query).into_stream() } else { query.into_stream() };
            while let Some(record) = records.try_next().await? {
                // Results are their own progress, and a bar would draw over a pager.
                if found == 0 {
                    bar.finish_and_clear();
                }
                found += 1;
                output.print(&record).await?;
            }
        }
        if self.count {
            output.verbatim(&format!("{found}\n"));
        } else if found == 0 {
            output.remark("No events match.");
        }
        Ok(())
    }
}
