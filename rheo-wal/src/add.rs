//! Adding a capture: the checks, the publication and the slot.

use std::{collections::BTreeSet, time::Duration};

use futures::future::BoxFuture;
use rheo_core::{Error, ErrorKind, Result};
use rheo_postgres::source::Source;
use serde::Deserialize;
use uuid::Uuid;

use crate::{
    Capture, Captures,
    catalog::{self, ColumnFacts},
    error,
    protocol::Lsn,
    requirements::{OLDEST_VERSION, Server, Table},
    session::{Query, Session},
    state::{self, Address, Checkpoint, Cursor, Definition},
    status::Status,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// The first that can copy a slot to its standbys.
const FAILOVER_VERSION: u32 = 170_000;

/// Processes that add the same table take turns. The first number is `rheo` in ASCII.
const TAKE_TURN: &str = "SELECT pg_advisory_lock(1919444335, $1::oid::integer)::text";

/// A capture about to be added, from [`Captures::add`]. Await it.
#[derive(Debug)]
#[must_use = "nothing is captured until this is awaited"]
pub struct Add {
    captures: Captures,
    table: String,
    stream: String,
    omit: Vec<String>,
    backfill: bool,
    timeout: Duration,
}

/// What the source says of itself and of the table.
struct Facts {
    server: Server,
    table_id: u32,
    table: Table,
    columns: Vec<ColumnFacts>,
}

/// See `sql/writers.sql`.
#[derive(Deserialize)]
struct Writer {
    name: String,
}

impl Captures {
    /// Has each change to `table` that commits from now on become an event of `stream`, which is
    /// created if it is missing. The events arrive while some process [runs](Self::run) the captures.
    ///
    /// `table` is spelled as in SQL. It is in the one [`source`](Self::source) that was given, or else
    /// in the log's [own database](Self::own_database). Everything is checked before anything is made.
    /// Adding the same capture again changes nothing, but to start a backfill if none is under way.
    ///
    /// # Errors
    /// - [`NotFound`](ErrorKind::NotFound): there is no such table.
    /// - [`Invalid`](ErrorKind::Invalid): the server, the role or the table lacks something. The
    ///   message lists all of it, and how to mend each.
    /// - [`Unsupported`](ErrorKind::Unsupported): the server is older than version 14.
    /// - [`Conflict`](ErrorKind::Conflict): it is captured already, with other settings or broken.
    /// - [`Unavailable`](ErrorKind::Unavailable): a transaction that has written stayed open for the
    ///   whole [timeout](Add::timeout). The message names it.
    ///
    /// # Cancel safety
    /// The capture may be left half made, and is then listed as broken. Add it again, or remove it.
    pub fn add(&self, table: &str, stream: &str) -> Add {
        Add {
            captures: self.clone(),
            table: table.to_owned(),
            stream: stream.to_owned(),
            omit: Vec::new(),
            backfill: false,
            timeout: DEFAULT_TIMEOUT,
        }
    }
}

impl Add {
    /// Has the reader make `insert` events of the rows that the table already has too, each with the
    /// header `backfill`. The table stays in use, and no older version of a row follows a newer one.
    pub fn backfill(mut self) -> Self {
        self.backfill = true;
        self
    }

    /// Leaves these columns out of every payload. Their names are taken as they are, unquoted.
    pub fn omit(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let all = self.omit.into_iter().chain(columns.into_iter().map(Into::into));
        self.omit = Vec::from_iter(BTreeSet::from_iter(all));
        self
    }

    /// How long to wait for each transaction that has written and is still open, anywhere on the
    /// server. Postgres makes a slot only once they have ended. The default is 10 seconds, and more
    /// than a day counts as a day.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.clamp(Duration::from_millis(1), Duration::from_hours(24));
        self
    }

    async fn run(self) -> Result<Capture> {
        let invalid = |message: &str| Err(Error::new(ErrorKind::Invalid, message));
        let (source, address) = match (&self.captures.sources[..], &self.captures.own_database) {
            _ if self.stream.starts_with(state::LIST) => {
                return invalid("that stream is Rheo's own");
            }
            ([], Some(own)) => (own, None),
            ([source], _) => (source, Some(address_of(source))),
            _ => {
                return invalid(
                    "give the URL of the table's database, and no other, as the source",
                );
            }
        };
        let mut session = Session::open(source).await?;
        let added = self.add_over(&mut session, address).await;
        session.close().await;
        let capture = self.captures.inspect(&added?).await?;
        if let Some(problem) = capture.problem() {
            return Err(Error::new(ErrorKind::Conflict, problem.to_string()));
        }
        if capture.source.is_some() && source.has_secret() {
            tracing::warn!(
                "the source's password is not stored. Give it to each reader: in the same source \
                 URL, in PGPASSWORD or in a password file"
            );
        }
        Ok(capture)
    }

    async fn add_over(&self, session: &mut Session, source: Option<Address>) -> Result<Definition> {
        let log = &self.captures.log;
        let facts = self.gather(session).await?;
        let Facts { server, table, columns, .. } = &facts;
        let mut faults = if self.backfill { table.backfill_faults(server) } else { Vec::new() };
        let backfill = self.backfill.then(|| Cursor { estimate: table.rows, ..Cursor::default() });

        if let Some(capture) = self.existing(session, &facts, &source).await? {
            self.refuse(faults)?;
            log.create_stream(&self.stream).await?;
            capture
                .update(log, move |it| it.backfill = it.backfill.take().or(backfill.clone()))
                .await?;
            return Ok(capture);
        }
        // Read again, since clearing away a half-made capture frees a slot.
        let server = &read_server(session).await?;
        faults = [server.faults(), table.faults(server, columns, &self.omit), faults].concat();
        self.refuse(faults)?;
        // This also shows that a replication connection gets through, as it would not a pooler.
        let mut connection = session.replicate().await?;
        let timeline = connection.timeline().await?;
        connection.close().await;

        log.create_stream(&self.stream).await?;
        // Listed first, so that no slot can be left behind that `remove` would not find.
        let capture = self.define(&facts, source).register(log).await?;
        let start = Checkpoint { timeline, backfill, ..Checkpoint::default() };
        if let Err(error) = self.set_up(session, &capture, &facts, start).await {
            self.undo(&capture).await;
            return Err(error);
        }
        advise(&facts);
        Ok(capture)
    }

    async fn gather(&self, session: &mut Session) -> Result<Facts> {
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
        let Some(table_id) = catalog::find_table(session, &self.table).await? else {
            let message = format!(
                "table {:?} does not exist; spell it as in SQL, with its schema if that is not on \
                 the search path, and in double quotes if it has capitals",
                self.table
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        let id = i64::from(table_id);
        session.texts(Query::new(TAKE_TURN).bind(id).allow(self.timeout * 2)).await?;
        let table =
            session.one::<Table>(Query::rows(include_str!("../sql/table.sql")).bind(id)).await?;
        let columns = catalog::columns(session, table_id).await?;
        Ok(Facts { server: read_server(session).await?, table_id, table, columns })
    }

    /// The table's capture, if it has one with these settings. One that is half made or half removed
    /// is cleared away.
    async fn existing(
        &self,
        session: &mut Session,
        facts: &Facts,
        source: &Option<Address>,
    ) -> Result<Option<Definition>> {
        let (log, Facts { server, table, table_id, .. }) = (&self.captures.log, facts);
        for capture in state::definitions(log).await? {
            let is_same_database =
                capture.system == server.system && capture.database == server.database;
            let is_same_table = is_same_database && capture.table_id == *table_id;
            let has_its_name =
                (is_same_database || capture.source == *source) && capture.table == table.name;
            if !is_same_table && !has_its_name {
                continue;
            }
            if capture.load(log).await?.is_none_or(|saved| saved.checkpoint.is_removed) {
                self.captures.dismantle(&capture, session).await?;
                continue;
            }
            let setting = if capture.stream != self.stream {
                format!("into stream {:?}", capture.stream)
            } else if capture.omitted_names() != self.omit {
                format!("leaving out the columns {:?}", capture.omitted_names())
            } else {
                return Ok(Some(capture));
            };
            let message = format!(
                "table {} is already captured, {setting}; remove that first",
                capture.table
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(None)
    }

    fn refuse(&self, faults: Vec<String>) -> Result<()> {
        if faults.is_empty() {
            return Ok(());
        }
        let message = format!(
            "{:?} cannot be captured from the WAL: {}",
            self.table,
            faults.join(". Also, ")
        );
        Err(Error::new(ErrorKind::Invalid, message))
    }

    fn define(&self, facts: &Facts, source: Option<Address>) -> Definition {
        let (mut omitted, kept): (Vec<_>, Vec<_>) = facts
            .columns
            .iter()
            .map(ColumnFacts::column)
            .partition(|it| self.omit.contains(&it.name));
        omitted.sort_by(|a, b| a.name.cmp(&b.name));
        Definition {
            id: String::new(),
            source,
            system: facts.server.system.clone(),
            database: facts.server.database.clone(),
            table: facts.table.name.clone(),
            table_id: facts.table_id,
            stream: self.stream.clone(),
            key: facts.table.key.clone().unwrap_or_default(),
            omitted,
            kept: kept.iter().map(|column| column.number).collect(),
            nonce: Uuid::new_v4().simple().to_string(),
        }
    }

    async fn set_up(
        &self,
        session: &mut Session,
        capture: &Definition,
        facts: &Facts,
        mut checkpoint: Checkpoint,
    ) -> Result<()> {
        let (name, version) = (capture.slot(), facts.server.version);
        // Neither of the two waits holds up the table's writers.
        session.run(&format!("SET lock_timeout = {}", self.timeout.as_millis())).await?;
        // A list of columns, or a generated one that is left out, would make updates fail under
        // REPLICA IDENTITY FULL. And the publication must be older than all that the slot will read.
        let generated = if catalog::publishes_generated(version) {
            ", publish_generated_columns = stored"
        } else {
            ""
        };
        let publish = format!(
            "CREATE PUBLICATION {name} FOR TABLE ONLY {} WITH (publish_via_partition_root = true{generated})",
            capture.table
        );
        let failover = if version >= FAILOVER_VERSION { ", failover => true" } else { "" };
        let create = format!(
            "SELECT to_json(lsn)::text FROM pg_create_logical_replication_slot($1::name, 'pgoutput'{failover})"
        );
        // It may wait for several transactions in turn.
        let patience = self.timeout * 6;
        let created = match session.texts(Query::new(publish).allow(patience)).await {
            Ok(_) => session.one::<Lsn>(Query::new(create).bind(name).allow(patience)).await,
            Err(error) => Err(error),
        };
        checkpoint.position = match created {
            Err(why) if error::code(&why) == Some("55P03") => {
                return Err(name_writers(session, why).await);
            }
            created => created?,
        };

        let status = Status::read(session, capture).await?;
        let renamed =
            || Error::new(ErrorKind::Conflict, "the table was replaced meanwhile; try again");
        checkpoint.membership = status.membership.ok_or_else(renamed)?;
        checkpoint.as_of = status.now;
        let published = facts.columns.iter().filter(|column| column.is_published(version));
        checkpoint.columns = published.map(ColumnFacts::column).collect();
        let stream = self.captures.log.stream(&self.stream).await?;
        checkpoint.heads = stream.partitions.iter().map(|partition| partition.head).collect();
        capture.save(&self.captures.log, &checkpoint, None).await.map(drop)
    }

    /// Over a new connection, since the first may be stuck. What it cannot undo stays on the list.
    async fn undo(&self, capture: &Definition) {
        let Ok(source) = self.captures.source_of(capture) else { return };
        let Ok(mut session) = Session::open(&source).await else { return };
        self.captures.dismantle(capture, &mut session).await.ok();
        session.close().await;
    }
}

impl IntoFuture for Add {
    type Output = Result<Capture>;
    type IntoFuture = BoxFuture<'static, Result<Capture>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

fn address_of(source: &Source) -> Address {
    Address { url: source.url_without_secrets(), place: source.to_string() }
}

async fn read_server(session: &mut Session) -> Result<Server> {
    session.one(Query::rows(include_str!("../sql/server.sql"))).await
}

async fn name_writers(session: &mut Session, timed_out: Error) -> Error {
    let writers = session.all::<Writer>(Query::rows(include_str!("../sql/writers.sql"))).await;
    let names = Vec::from_iter(writers.unwrap_or_default().into_iter().map(|writer| writer.name));
    let who = if names.is_empty() { "see pg_stat_activity".to_owned() } else { names.join(", ") };
    let message = format!(
        "{}: a new capture waits for the transactions that have written to end, and one has stayed \
         open: {who}. Try again once it has ended",
        session.place
    );
    timed_out.reworded(ErrorKind::Unavailable, message)
}

fn advise(Facts { server, table, .. }: &Facts) {
    if let Some(remedy) = table.make_identity_full() {
        tracing::warn!(
            "updates and deletes of {} will come without the old row. To have it, run {remedy}",
            table.name
        );
    }
    if server.keeps_any_amount {
        tracing::warn!(
            "while no reader runs, the source keeps its WAL, and can fill its disk. Set \
             max_slot_wal_keep_size to put a limit on that"
        );
    }
}
