//! What the benchmark needs from a database.

use anyhow::Result;
use rheo_core::{Event, Log};

use crate::workload::Tally;

/// The stream that every measurement uses. It has one partition.
pub(crate) const STREAM: &str = "bench";

/// A database, with the plain statements that Rheo is measured against.
///
/// The baselines use the driver alone, on Rheo's own table with its indexes, at the same
/// durability. They should be what a careful programmer would write, since a slow baseline
/// flatters Rheo.
pub(crate) trait Backend {
    /// The database's name and version, for the report.
    fn describe(&self) -> String;

    /// Throws away everything stored so far, and opens an empty log. The log that this returned
    /// last time has been closed.
    async fn fresh(&mut self) -> Result<Log>;

    /// Stores `events` as the first rows of [`STREAM`], which exists and is empty, with one commit
    /// for each `batch` of them.
    async fn plain_insert(&mut self, events: &[Event], batch: usize) -> Result<()>;

    /// Reads every row of [`STREAM`] in order, takes its columns as owned values, and shows its
    /// payload to `tally`.
    async fn plain_select(&mut self, tally: &mut Tally) -> Result<()>;
}
