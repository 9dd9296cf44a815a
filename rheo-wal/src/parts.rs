//! A table with its partitions, and what each must be like for as long as it is captured.

use rheo_core::Result;
use serde::Deserialize;

use crate::{
    error,
    session::{Query, Session},
};

/// The table itself, and then all that are beneath it. It is empty if the table has been dropped.
#[derive(Debug, Default)]
pub(crate) struct Parts(Vec<Part>);

/// See `sql/parts.sql`.
#[derive(Debug, Deserialize)]
pub(crate) struct Part {
    pub(crate) id: u32,
    pub(crate) name: String,
    /// Whether it inherits from the table, and is no partition.
    is_heir: bool,
    is_logged: bool,
    identity: Identity,
    virtual_column: Option<String>,
    /// The transaction that put it beneath its parent.
    pub(crate) joined_by: Option<u32>,
    /// Whether it may have brought rows: it was made before that transaction, or was
    /// [filled](Parts::find_filled) earlier in it.
    pub(crate) joined_late: bool,
    /// Whether a lock or a lack of rights kept that from being found out.
    #[serde(skip)]
    pub(crate) is_unread: bool,
    /// The number of the file that has its rows, unless it is partitioned. It starts as the `id`.
    pub(crate) file: Option<u32>,
    /// The transaction that last changed its key's index, as any that gives it a new file does.
    pub(crate) indexed_by: Option<u32>,
}

/// What the WAL has of a row before its change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Identity {
    Full,
    Key,
    /// Nothing, or the columns of some other index.
    Other,
}

impl Parts {
    pub(crate) async fn read(session: &mut Session, table: u32) -> Result<Self> {
        let query = Query::rows(include_str!("../sql/parts.sql")).bind(i64::from(table));
        session.all(query).await.map(Self)
    }

    /// Finds the new partitions that one transaction made, filled and then attached. Such rows are
    /// at the start of the file, and come from an earlier command of that transaction.
    pub(crate) async fn find_filled(
        &mut self,
        session: &mut Session,
        is_new: impl Fn(&Part) -> bool + Send + Sync,
    ) -> Result<()> {
        for part in self.0.iter_mut().skip(1) {
            if part.joined_late || part.file.is_none() || !is_new(part) {
                continue;
            }
            let query = Query::new(format!(
                "SELECT EXISTS (
                     SELECT FROM ONLY {} r, pg_inherits i
                     WHERE i.inhrelid = $1::bigint::oid AND r.ctid < '(64,0)' AND r.xmin = i.xmin
                       AND r.cmin::text::bigint < i.cmin::text::bigint
                 )::text",
                part.name
            ));
            // A reader must not wait behind the application's DDL.
            session.run("SET lock_timeout = '100ms'").await?;
            match session.one(query.bind(i64::from(part.id))).await {
                Ok(is_filled) => part.joined_late = is_filled,
                Err(why) if error::code(&why).is_some() => part.is_unread = true,
                Err(why) => return Err(why),
            }
            session.run("RESET lock_timeout").await?;
        }
        Ok(())
    }

    pub(crate) fn partitions(&self) -> &[Part] {
        self.0.get(1..).unwrap_or_default()
    }

    /// What loses changes, or fails the application's writes, once the table is published.
    pub(crate) fn faults(&self) -> Vec<String> {
        let unlogged = self.0.iter().find(|part| !part.is_logged).map(|Part { name, .. }| {
            format!("the changes to {name} are not in the WAL. Make it an ordinary, logged table")
        });
        let heirs = self.0.iter().any(|part| part.is_heir).then(|| {
            "writes to the tables that inherit from it are not captured. Make them partitions"
                .to_owned()
        });
        let keyless = self.same_identity().filter(|_| self.has(Identity::Other)).map(|remedy| {
            format!(
                "its replica identity is not its primary key, and the updates and deletes of such \
                 a table fail once it is captured, or come with no key. Run {remedy}"
            )
        });
        let refused = self.virtual_column().filter(|_| self.has(Identity::Full)).map(|column| {
            format!(
                "with REPLICA IDENTITY FULL and the virtual column {column:?}, a capture from the \
                 WAL makes Postgres refuse its updates and deletes. Replace that column with a \
                 STORED one, or set REPLICA IDENTITY DEFAULT, or capture with triggers"
            )
        });
        [unlogged, heirs, keyless, refused].into_iter().flatten().collect()
    }

    /// The fault, if only some of them have whole old rows. A capture that has begun goes on, since
    /// a new partition does not inherit the replica identity.
    pub(crate) fn mixed_identities(&self) -> Option<String> {
        let is_mixed = self.has(Identity::Full) && self.has(Identity::Key);
        let remedy = self.same_identity().filter(|_| is_mixed)?;
        Some(format!(
            "it and its partitions do not all have the same replica identity. Run {remedy}"
        ))
    }

    /// The statements that give all of them the best replica identity that is safe, if any lacks it.
    pub(crate) fn same_identity(&self) -> Option<String> {
        const MOST: usize = 5;
        let (best, word) = match self.virtual_column() {
            Some(_) => (Identity::Key, "DEFAULT"),
            None => (Identity::Full, "FULL"),
        };
        let lacking = Vec::from_iter(self.with_identity().filter(|part| part.identity != best));
        let statements = lacking
            .iter()
            .take(MOST)
            .map(|part| format!("ALTER TABLE {} REPLICA IDENTITY {word}", part.name));
        let mut remedy = format!("`{}`", Vec::from_iter(statements).join("; "));
        if lacking.len() > MOST {
            remedy += &format!(", and the same for {} more partitions", lacking.len() - MOST);
        }
        (!lacking.is_empty()).then_some(remedy)
    }

    /// Those whose replica identity counts: the table, and the partitions that hold its rows.
    fn with_identity(&self) -> impl Iterator<Item = &Part> {
        let holds_rows = |part: &Part| part.file.is_some() && !part.is_heir;
        self.0.iter().filter(move |part| part.joined_by.is_none() || holds_rows(part))
    }

    fn has(&self, identity: Identity) -> bool {
        self.with_identity().any(|part| part.identity == identity)
    }

    fn virtual_column(&self) -> Option<&str> {
        self.with_identity().find_map(|part| part.virtual_column.as_deref())
    }
}
