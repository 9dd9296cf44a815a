//! What `capture`, `health` and `serve` share of the captures from the WAL.

use std::env;

use anyhow::Result;
use rheo_any::Location;
use rheo_core::{ErrorKind, Log};
use rheo_postgres::source::Source;
use rheo_wal::{Capture, Captures, State};

use crate::{
    database::Database,
    exit::Usage,
    output::{Row, text},
};

#[derive(clap::Args)]
pub(crate) struct Sources {
    /// The postgres:// URL of a WAL capture's source database, if that is not the log's database.
    /// Rheo never stores the password, so give the URL each time, unless PGPASSWORD or ~/.pgpass
    /// has the password. The default is the environment's RHEO_SOURCE
    // Left as text, since clap would quote a URL that it refused, password and all.
    #[arg(long = "source", value_name = "URL")]
    urls: Vec<String>,
}

impl Sources {
    /// Whether `--source` was typed. `RHEO_SOURCE` does not say that a WAL capture is meant.
    pub(crate) fn has_flag(&self) -> bool {
        !self.urls.is_empty()
    }

    /// Those of `--source`, or else that of `RHEO_SOURCE`.
    pub(crate) fn urls(&self) -> Vec<String> {
        if self.has_flag() {
            return self.urls.iter().map(|url| with_password(url)).collect();
        }
        Vec::from_iter(env::var("RHEO_SOURCE").ok().filter(|url| !url.is_empty()))
    }

    /// The WAL captures of `log`, which is that of `database`.
    pub(crate) fn captures(&self, database: &Database, log: &Log) -> Result<Captures> {
        let mut captures = Captures::new(log.clone());
        if let Location::Postgres(url) = database.location() {
            captures = captures.own_database(url)?;
        }
        for url in self.urls() {
            captures = captures.source(&url).map_err(|why| Usage(format!("--source: {why}")))?;
        }
        Ok(captures)
    }

    /// The same, listed. A role that may only append sees none.
    pub(crate) async fn list(&self, database: &Database, log: &Log) -> Result<Vec<Capture>> {
        match self.captures(database, log)?.list().await {
            Err(error) if error.kind() == ErrorKind::Denied => Ok(Vec::new()),
            listed => Ok(listed?),
        }
    }
}

/// A printed remedy has a `--source` with no password, which must not hide the one in `RHEO_SOURCE`.
fn with_password(url: &str) -> String {
    let is_same = |it: &String| Source::parse(it).is_ok_and(|it| it.url_without_secrets() == url);
    env::var("RHEO_SOURCE").ok().filter(is_same).unwrap_or_else(|| url.to_owned())
}

impl std::fmt::Debug for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sources").finish_non_exhaustive()
    }
}

/// Why `health` fails for a capture, if it does.
pub(crate) fn problem(capture: &Capture) -> Option<String> {
    if capture.state != State::NoReader {
        return capture.problem().map(|problem| problem.to_string());
    }
    Some(format!(
        "the capture of {} has no reader, so its source keeps ever more WAL; keep `rheo capture \
         run` or `rheo serve` running",
        capture.table
    ))
}

/// A capture's line of `capture list`.
pub(crate) fn row(capture: &Capture) -> Row {
    let Capture { table, stream, omitted, state, delay, retained_bytes, .. } = capture;
    let backfilled = capture.backfill.map(|backfill| backfill.rows);
    let json = Row::json(|object| {
        (object.member("table", table).member("stream", stream).member("omitted", omitted))
            .member("broken", &capture.fault)
            .member("via", "wal")
            .member("state", state.name())
            .member("delay_seconds", &delay.map(|delay| delay.as_secs_f64()))
            .member("retained_wal_bytes", retained_bytes)
            .member("backfilled", &backfilled)
            .member("source", &capture.source)
            .member("slot", &capture.slot)
    });
    (json.cell("table", table.as_str()).cell("stream", stream.as_str()).cell("via", "wal"))
        .cell("state", state.name().replace('_', " "))
        .cell("delay", delay.map(text::duration))
        .cell("retained_wal", retained_bytes.map(|bytes| indicatif::HumanBytes(bytes).to_string()))
        .cell("backfilled", backfilled)
        .cell("omitted", omitted.clone())
        .cell("broken", capture.fault.clone())
}
