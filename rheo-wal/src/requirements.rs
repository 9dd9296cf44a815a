//! What a capture needs of the server, the role and the table, each with how to mend it.

use serde::Deserialize;

use crate::{
    catalog::{self, ColumnFacts, Generated},
    status::would_be_synchronous,
};

/// The first whose `pgoutput` sends the messages that a backfill is made of.
pub(crate) const OLDEST_VERSION: u32 = 140_000;

/// See `sql/server.sql`.
#[derive(Debug, Deserialize)]
pub(crate) struct Server {
    pub(crate) version: u32,
    pub(crate) system: String,
    wal_level: String,
    is_standby: bool,
    slots: u32,
    used_slots: u32,
    senders: u32,
    used_senders: u32,
    synchronous_standbys: String,
    pub(crate) keeps_any_amount: bool,
    role: String,
    pub(crate) database: String,
    may_replicate: bool,
    may_publish: bool,
}

/// See `sql/table.sql`.
#[derive(Debug, Deserialize)]
pub(crate) struct Table {
    pub(crate) name: String,
    is_table: bool,
    has_heirs: bool,
    is_rheos: bool,
    is_owned: bool,
    may_lock_rows: bool,
    hides_rows: bool,
    pub(crate) rows: u64,
    pub(crate) key: Option<Vec<i16>>,
    /// The table itself, and then the partitions that hold its rows.
    parts: Vec<Part>,
}

#[derive(Debug, Deserialize)]
struct Part {
    name: String,
    is_logged: bool,
    identity: Identity,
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

impl Server {
    pub(crate) fn faults(&self) -> Vec<String> {
        let Self { wal_level, slots, senders, role, database, .. } = self;
        let set = |setting: String| {
            format!("As a superuser, run `ALTER SYSTEM SET {setting}`, and restart the server")
        };
        let faults = [
            self.is_standby.then(|| "the server is a standby. Connect to its primary".to_owned()),
            (wal_level != "logical").then(|| {
                format!("wal_level is {wal_level}. {}", set("wal_level = logical".to_owned()))
            }),
            (self.used_slots >= *slots).then(|| {
                let more = set(format!("max_replication_slots = {}", slots + 10));
                format!("all {slots} replication slots are in use. {more}")
            }),
            (self.used_senders >= *senders).then(|| {
                let more = set(format!("max_wal_senders = {}", senders + 10));
                format!("all {senders} WAL senders are in use. {more}")
            }),
            would_be_synchronous(&self.synchronous_standbys).map(str::to_owned),
            (!self.may_replicate).then(|| {
                format!("the role may not read the WAL. Run `ALTER ROLE {role} REPLICATION`")
            }),
            (!self.may_publish).then(|| {
                let grant = format!("GRANT CREATE ON DATABASE {database} TO {role}");
                format!("the role may not create a publication. Run `{grant}`")
            }),
        ];
        faults.into_iter().flatten().collect()
    }
}

impl Table {
    pub(crate) fn faults(
        &self,
        server: &Server,
        columns: &[ColumnFacts],
        omit: &[String],
    ) -> Vec<String> {
        let key = match &self.key {
            _ if !self.is_table => return vec!["it is not a table".to_owned()],
            _ if self.is_rheos => return vec!["it is one of Rheo's own".to_owned()],
            Some(key) => key,
            None => {
                let fault = "its events need a key. Give it a primary key that is not deferrable";
                return vec![fault.to_owned()];
            }
        };
        let (name, role) = (&self.name, &server.role);
        let faults = [
            self.parts.iter().find(|part| !part.is_logged).map(|part| {
                format!("the changes to {} are not in the WAL. Make it an ordinary, logged table", part.name)
            }),
            self.has_heirs.then(|| {
                "writes to the tables that inherit from it would be missed. Make them partitions".to_owned()
            }),
            (!self.is_owned).then(|| {
                format!(
                    "only its owner may publish it. Connect as the owner, or run `ALTER TABLE {name} \
                     OWNER TO {role}`"
                )
            }),
            self.identity_fault(),
        ];
        let mut faults = Vec::from_iter(faults.into_iter().flatten());
        for name in omit {
            match columns.iter().find(|column| column.name == *name) {
                None => faults.push(format!("it has no column {name:?} to leave out")),
                Some(column) if key.contains(&column.number) => {
                    faults.push(format!(
                        "{name:?} is part of the primary key, and cannot be left out"
                    ));
                }
                Some(_) => {}
            }
        }
        let unpublished = columns.iter().filter(|column| !column.is_published(server.version));
        faults.extend(unpublished.filter_map(|it| self.generated_fault(it, server.version, omit)));
        faults
    }

    pub(crate) fn backfill_faults(&self, server: &Server) -> Vec<String> {
        let (name, role) = (&self.name, &server.role);
        let faults = [
            (!self.may_lock_rows).then(|| {
                format!("a backfill locks rows. Run `GRANT SELECT, UPDATE ON {name} TO {role}`")
            }),
            self.hides_rows.then(|| {
                format!("row security would hide rows from a backfill. Run `ALTER ROLE {role} BYPASSRLS`")
            }),
        ];
        faults.into_iter().flatten().collect()
    }

    /// The statements that would have the WAL hold whole old rows, if it does not.
    pub(crate) fn make_identity_full(&self) -> Option<String> {
        const MOST: usize = 5;
        let lacking = Vec::from_iter(self.parts.iter().filter(|it| it.identity != Identity::Full));
        let statements = lacking
            .iter()
            .take(MOST)
            .map(|part| format!("ALTER TABLE {} REPLICA IDENTITY FULL", part.name));
        let mut remedy = format!("`{}`", Vec::from_iter(statements).join("; "));
        if lacking.len() > MOST {
            remedy += &format!(", and the same for {} more partitions", lacking.len() - MOST);
        }
        (!lacking.is_empty()).then_some(remedy)
    }

    fn has_identity(&self, identity: Identity) -> bool {
        self.parts.iter().any(|part| part.identity == identity)
    }

    fn identity_fault(&self) -> Option<String> {
        let cause = if self.has_identity(Identity::Other) {
            "its replica identity is not its primary key, so its updates and deletes would fail, or \
             come with no key"
        } else if self.has_identity(Identity::Full) {
            "it and its partitions do not all have the same replica identity"
        } else {
            return None;
        };
        Some(format!("{cause}. Run {}", self.make_identity_full()?))
    }

    /// The fault of a generated column whose values are not in the WAL.
    fn generated_fault(
        &self,
        column: &ColumnFacts,
        version: u32,
        omit: &[String],
    ) -> Option<String> {
        let name = &column.name;
        let breaks_writes = catalog::publishes_generated(version)
            && column.generated == Some(Generated::Virtual)
            && self.has_identity(Identity::Full);
        if breaks_writes {
            Some(format!(
                "with REPLICA IDENTITY FULL and the virtual column {name:?}, Postgres would refuse its \
                 updates and deletes. Make that column STORED, or capture it with triggers"
            ))
        } else if self.key.as_ref().is_some_and(|key| key.contains(&column.number)) {
            Some(format!(
                "its key has the generated column {name:?}, which is in the WAL only from Postgres 18 \
                 on. Capture it with triggers"
            ))
        } else {
            (!omit.contains(name)).then(|| {
                format!("the generated column {name:?} is not in the WAL. Leave it out with --omit")
            })
        }
    }
}
