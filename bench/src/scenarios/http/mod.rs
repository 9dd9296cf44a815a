//! Consuming over HTTP: pull and push beside what they are held to, and the cost of idle clients.

pub(crate) mod server;
mod speed;
mod waiting;

use anyhow::Result;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

use crate::{lab::Lab, report::Sheet};

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    // A thousand clients need more files than is usual. The server inherits the limit.
    let (_, most) = getrlimit(RLIMIT_NOFILE)?;
    setrlimit(RLIMIT_NOFILE, most, most)?;
    lab.with_backlog(async |database, events| {
        speed::pull(lab, sheet, database, events).await?;
        speed::push(lab, sheet, database, events).await?;
        waiting::long_polls(lab, sheet, database).await?;
        waiting::stalled_readers(lab, sheet, database).await
    })
    .await
}
