//! Which tables are captured, and whether their captures work.

use std::{sync::Arc, time::Duration};

use rheo_core::{Problem, Result};
use sqlx::postgres::types::Oid;
use tokio::time::sleep;

use crate::{call::Call, connection::Database, row::Columns};

/// How often a process that consumes looks for broken captures.
const CHECK_EVERY: Duration = Duration::from_secs(60);

/// A table whose changes go to a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capture {
    pub(super) id: String,
    /// The table that has its triggers.
    pub(super) relation: Option<Oid>,
    /// The table that now has the name that it was added under.
    named: Option<Oid>,
    pub(super) table: String,
    pub(super) stream: String,
    pub(super) omitted: Vec<String>,
    fault: Option<String>,
    /// False if its triggers were made for another log.
    pub(super) is_recorded: bool,
    /// False if adding it again would do it any good.
    pub(super) is_complete: bool,
}

impl Capture {
    /// The table, with its schema, as it is spelled in SQL.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// The stream.
    pub fn stream(&self) -> &str {
        &self.stream
    }

    /// The columns that are left out, sorted.
    pub fn omitted(&self) -> &[String] {
        &self.omitted
    }

    /// Why some of the table's changes are not reaching the stream, and the remedy. `None` if the
    /// capture works.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub(crate) fn problem(&self) -> Option<Problem> {
        let Self { table, stream, fault, .. } = self.clone();
        Some(Problem::Capture { table, stream, fault: fault? })
    }

    /// Whether it has no triggers left, and was of the table that is spelled `table`. That is `oid`
    /// if it exists.
    pub(super) fn has_ended_on(&self, table: &str, oid: Option<Oid>) -> bool {
        let is_spelled = self.table == table || self.table.ends_with(&format!(".{table}"));
        self.relation.is_none() && self.named == oid && (oid.is_some() || is_spelled)
    }

    fn read(row: &mut Columns<'_>) -> Result<Self> {
        let (id, relation, named, table) = (row.next()?, row.next()?, row.next()?, row.next()?);
        let (stream, omitted): (String, Vec<String>) = (row.next()?, row.array()?);
        let fault = match (row.next::<Option<String>>()?, row.next::<Option<&str>>()?) {
            (Some(cause), Some(table)) => {
                Some(format!("{cause}; run `{}`", add_command(table, &stream, &omitted)))
            }
            (Some(fault), None) if !omitted.is_empty() => {
                Some(format!("{fault}. If you add it again, repeat `{}`", quoted([], &omitted)))
            }
            (fault, _) => fault,
        };
        let (is_recorded, is_complete) = (row.next()?, row.next()?);
        Ok(Self { id, relation, named, table, stream, omitted, fault, is_recorded, is_complete })
    }
}

/// The command that mends a capture. The first release's triggers do not name their stream.
fn add_command(table: &str, stream: &str, omitted: &[String]) -> String {
    let stream = if stream.is_empty() { "STREAM" } else { stream };
    quoted(["rheo", "capture", "add", table, "--stream", stream, "--backfill"], omitted)
}

/// `words` as a shell takes them, and then a flag for each omitted column.
fn quoted<'a>(words: impl IntoIterator<Item = &'a str>, omitted: &'a [String]) -> String {
    let omit = omitted.iter().flat_map(|column| ["--omit", column]);
    // Only a NUL cannot be quoted, and no name has one.
    shlex::try_join(words.into_iter().chain(omit)).unwrap_or_default()
}

/// Every capture, sorted by table. It also sets the metric.
pub(crate) async fn list(db: &Database) -> Result<Vec<Capture>> {
    let call = Call::read("SELECT * FROM rheo._list_captures() ORDER BY table_name, stream");
    let captures = db.all(call, Capture::read).await?;
    let broken = captures.iter().filter(|capture| capture.fault.is_some()).count();
    let schema = db.schema.name().to_owned();
    metrics::gauge!("rheo_broken_captures", "schema" => schema).set(broken as f64);
    Ok(captures)
}

/// Keeps the metric current, and warns once of each capture that breaks.
pub(crate) async fn watch(db: Arc<Database>) {
    let mut known = Vec::new();
    loop {
        if let Ok(captures) = list(&db).await {
            let new = captures.iter().filter(|capture| !known.contains(*capture));
            new.filter_map(Capture::problem).for_each(|problem| tracing::warn!("{problem}"));
            known = captures;
        }
        sleep(CHECK_EVERY).await;
    }
}
