//! Questions about the source's tables and types.

use std::time::Duration;

use rheo_core::Result;
use serde::Deserialize;
use tokio::time::sleep;

use crate::{
    error,
    session::{Query, Session},
    state::{Column, Definition},
    versions::Versions,
};

/// A column as it is now.
#[derive(Debug, Deserialize)]
pub(crate) struct ColumnFacts {
    pub(crate) number: i16,
    pub(crate) name: String,
    /// As it is spelled in SQL.
    pub(crate) quoted: String,
    pub(crate) type_id: u32,
    generated: Option<Generated>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Generated {
    Stored,
    Virtual,
}

/// See `sql/types.sql`.
#[derive(Debug, Deserialize)]
pub(crate) struct TypeFacts {
    pub(crate) id: u32,
    pub(crate) base: u32,
    pub(crate) is_structured: bool,
}

impl ColumnFacts {
    pub(crate) fn column(&self) -> Column {
        Column { number: self.number, name: self.name.clone() }
    }

    /// Whether a server of this `version` has its values in the WAL's changes.
    pub(crate) fn is_published(&self, version: u32) -> bool {
        self.generated.is_none_or(|it| it == Generated::Stored && publishes_generated(version))
    }
}

pub(crate) fn publishes_generated(version: u32) -> bool {
    version >= 180_000
}

pub(crate) async fn version(session: &mut Session) -> Result<u32> {
    session.one(Query::new("SELECT current_setting('server_version_num')")).await
}

/// The id of the table that is spelled `table` in SQL, on the role's own search path.
pub(crate) async fn find_table(session: &mut Session, table: &str) -> Result<Option<u32>> {
    session.run("BEGIN; SET LOCAL search_path TO DEFAULT").await?;
    let query = Query::new("SELECT pg_catalog.to_regclass($1)::oid::text").bind(table);
    let found = match session.one::<Option<u32>>(query).await {
        // Before version 16, a name that does not parse is an error.
        Err(why) if matches!(error::code(&why), Some("42601" | "42602" | "0A000")) => None,
        found => found?,
    };
    session.run("ROLLBACK").await?;
    Ok(found)
}

/// Empty if the table has been dropped.
pub(crate) async fn columns(session: &mut Session, table: u32) -> Result<Vec<ColumnFacts>> {
    session.all(Query::rows(include_str!("../sql/columns.sql")).bind(i64::from(table))).await
}

/// Empty if the table has been dropped, or if `capture` omits nothing and so has no use for them.
pub(crate) async fn column_versions(
    session: &mut Session,
    capture: &Definition,
) -> Result<Versions> {
    if capture.omitted.is_empty() {
        return Ok(Versions::default());
    }
    let query = Query::rows(include_str!("../sql/versions.sql")).bind(i64::from(capture.table_id));
    session.all(query).await.map(Versions)
}

pub(crate) async fn types(session: &mut Session, ids: Vec<i64>) -> Result<Vec<TypeFacts>> {
    session.all(Query::rows(include_str!("../sql/types.sql")).bind(ids)).await
}

/// Waits until queries see what the transaction `xid` did to the catalogue. Its commit reaches the
/// WAL first, and much earlier if it waits for a synchronous standby.
pub(crate) async fn await_visible(session: &mut Session, xid: u32) -> Result<()> {
    const IS_HELD: &str = "SELECT EXISTS (SELECT FROM pg_locks \
        WHERE transactionid = $1::text::xid AND mode = 'ExclusiveLock' AND granted)::text";
    while session.one::<bool>(Query::new(IS_HELD).bind(xid.to_string())).await? {
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
