//! What a capture needs of the server, the role and the table, each with how to mend it.

use rheo_core::{Error, ErrorKind, Result};
use serde::Deserialize;

use crate::{
    catalog::{self, ColumnFacts},
    parts::Parts,
    session::{Query, Session},
    status::would_be_synchronous,
};

/// The first whose `pgoutput` sends the messages that a backfill is made of.
const OLDEST_VERSION: u32 = 140_000;

/// What the source says of itself and of a table.
pub(crate) struct Facts {
    pub(crate) server: Server,
    pub(crate) table: Table,
    pub(crate) columns: Vec<ColumnFacts>,
    parts: Parts,
}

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
    keeps_any_amount: bool,
    role: String,
    pub(crate) database: String,
    may_replicate: bool,
    may_publish: bool,
}

/// See `sql/table.sql`.
#[derive(Debug, Deserialize)]
pub(crate) struct Table {
    pub(crate) id: u32,
    pub(crate) name: String,
    is_table: bool,
    is_rheos: bool,
    is_owned: bool,
    may_lock_rows: bool,
    hides_rows: bool,
    pub(crate) rows: u64,
    pub(crate) key: Option<Vec<i16>>,
}

/// The id of the table that is spelled `table` in SQL, on a server that is new enough.
pub(crate) async fn find_table(session: &mut Session, table: &str) -> Result<u32> {
    let version = catalog::version(session).await?;
    if version < OLDEST_VERSION {
        let message = format!(
            "{} has version {}, and capture from the WAL needs 14 or later. Upgrade it, or \
             capture with triggers",
            session.place,
            version / 10_000
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    catalog::find_table(session, table).await?.ok_or_else(|| missing(table))
}

fn missing(table: &str) -> Error {
    let message = format!(
        "table {table:?} does not exist; spell it as in SQL, with its schema if that is not on the \
         search path, and in double quotes if it has capitals"
    );
    Error::new(ErrorKind::NotFound, message)
}

impl Server {
    pub(crate) async fn read(session: &mut Session) -> Result<Self> {
        session.one(Query::rows(include_str!("../sql/server.sql"))).await
    }

    fn faults(&self) -> Vec<String> {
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

impl Facts {
    /// Those of the table that [was found](find_table) under `name` to have this `id`.
    pub(crate) async fn read(session: &mut Session, id: u32, name: &str) -> Result<Self> {
        let query = Query::rows(include_str!("../sql/table.sql")).bind(i64::from(id));
        let table = session.all::<Table>(query).await?.pop().ok_or_else(|| missing(name))?;
        let columns = catalog::columns(session, id).await?;
        let parts = Parts::read(session, id).await?;
        Ok(Self { server: Server::read(session).await?, table, columns, parts })
    }

    /// Why there can be no new capture that leaves out the columns `omit`.
    pub(crate) fn faults(&self, omit: &[String]) -> Vec<String> {
        let mut faults = self.server.faults();
        let Table { name, key, is_table, is_rheos, is_owned, .. } = &self.table;
        match key {
            _ if !is_table => faults.push("it is not a table".to_owned()),
            _ if *is_rheos => faults.push("it is one of Rheo's own".to_owned()),
            None => faults.push(
                "its events need a key. Give it a primary key that is not deferrable".to_owned(),
            ),
            Some(key) => {
                if !is_owned {
                    faults.push(format!(
                        "only its owner may publish it. Connect as the owner, or run `ALTER TABLE \
                         {name} OWNER TO {}`",
                        self.server.role
                    ));
                }
                faults.extend(self.parts.faults());
                faults.extend(self.parts.mixed_identities());
                faults.extend(self.column_faults(key, omit));
            }
        }
        faults
    }

    /// Why the columns `include` cannot be in the events.
    pub(crate) fn include_faults(&self, include: &[String], omit: &[String]) -> Vec<String> {
        let fault = |name: &String| match self.columns.iter().find(|it| it.name == *name) {
            None => Some(format!("it has no column {name:?} to include")),
            Some(_) if omit.contains(name) => {
                Some(format!("{name:?} cannot be both included and left out"))
            }
            Some(column) if column.is_published(self.server.version) => None,
            Some(_) => Some(format!("the generated column {name:?} is not in the WAL")),
        };
        include.iter().filter_map(fault).collect()
    }

    pub(crate) fn backfill_faults(&self) -> Vec<String> {
        let (table, name, role) = (&self.table, &self.table.name, &self.server.role);
        let faults = [
            (!table.may_lock_rows).then(|| {
                format!("a backfill locks rows. Run `GRANT SELECT, UPDATE ON {name} TO {role}`")
            }),
            table.hides_rows.then(|| {
                let remedy = format!("ALTER ROLE {role} BYPASSRLS");
                format!("row security would hide rows from a backfill. Run `{remedy}`")
            }),
        ];
        faults.into_iter().flatten().collect()
    }

    /// Warns of what works, but could be better.
    pub(crate) fn advise(&self) {
        if let Some(remedy) = self.parts.same_identity() {
            tracing::warn!(
                "updates and deletes of {} will come without the old row. To have it, run {remedy}",
                self.table.name
            );
        }
        if self.server.keeps_any_amount {
            tracing::warn!(
                "while no reader runs, the source keeps its WAL, and can fill its disk. Set \
                 max_slot_wal_keep_size to put a limit on that"
            );
        }
    }

    fn column_faults(&self, key: &[i16], omit: &[String]) -> Vec<String> {
        let unknown = omit.iter().filter(|name| self.columns.iter().all(|it| it.name != **name));
        let mut faults =
            Vec::from_iter(unknown.map(|name| format!("it has no column {name:?} to leave out")));
        for column in &self.columns {
            let (name, is_key) = (&column.name, key.contains(&column.number));
            let is_published = column.is_published(self.server.version);
            faults.push(match (is_key, omit.contains(name), is_published) {
                (true, true, _) => {
                    format!("{name:?} is part of the primary key, and cannot be left out")
                }
                (true, false, false) => format!(
                    "its key has the generated column {name:?}, which is in the WAL only from \
                     Postgres 18 on. Capture it with triggers"
                ),
                (false, false, false) => format!(
                    "the generated column {name:?} is not in the WAL. Leave it out with --omit"
                ),
                (false, true, _) | (_, false, true) => continue,
            });
        }
        faults
    }
}
