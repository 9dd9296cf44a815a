//! `rheo tail`.

use anyhow::Result;
use futures::{FutureExt, StreamExt, TryStreamExt};
use rheo_core::{Start, parse};

use crate::{
    database::Database,
    filter::FilterArgs,
    output::{Output, reader_gone},
    stop,
};

/// Print events as they are appended. This needs no group, and acks nothing
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo tail orders --type-like 'refund.>'
  rheo tail orders --key ann --start beginning")]
pub(crate) struct Tail {
    /// The stream
    stream: String,

    /// Where to begin [default: the time of --from, or else the end]
    #[arg(long, value_name = "beginning|end|TIME", value_parser = parse::start)]
    start: Option<Start>,

    /// Exit after this many events
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    #[command(flatten)]
    filter: FilterArgs,
}

impl Tail {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let start = self.start.or(self.filter.earliest().map(Start::Time)).unwrap_or(Start::End);
        let tail = database.open().await?.tail(&self.stream).matching(self.filter.to_filter()?);
        let mut records = tail.start(start).await?.take(self.limit.unwrap_or(usize::MAX));
        let stop = stop::on_signal()?;
        output.remark(format!("Following {:?}. Ctrl-C ends it.", self.stream));
        let mut gone = std::pin::pin!(reader_gone());
        while output.flush_unless_stalled(&stop).await? {
            let first = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                () = &mut gone => break,
                record = records.try_next() => record?,
            };
            let Some(first) = first else { break };
            output.push(&first);
            while !output.is_full()
                && let Some(Some(record)) = records.next().now_or_never()
            {
                output.push(&record?);
            }
        }
        Ok(())
    }
}
