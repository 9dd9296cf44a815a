//! Adding a capture, in an order that leaves nothing unlisted if it is cut short.

use std::{collections::BTreeSet, time::Duration};

use futures::future::BoxFuture;
use rheo_core::{Error, ErrorKind, Result};
use uuid::Uuid;

use crate::{
    Capture, Captures,
    catalog::{self, ColumnFacts},
    requirements::{self, Facts, Server},
    session::Session,
    slot,
    state::{self, Address, Checkpoint, Cursor, Definition},
    status::Status,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A capture about to be added, from [`Captures::add`]. Await it.
#[derive(Debug)]
#[must_use = "nothing is captured until this is awaited"]
pub struct Add {
    captures: Captures,
    table: String,
    stream: String,
    omit: Vec<String>,
    include: Vec<String>,
    backfill: bool,
    accepts_gap: bool,
    timeout: Duration,
}

impl Captures {
    /// Has each change to `table` that commits from now on become an event of `stream`, which is
    /// created if it is missing. The events arrive while some process [runs](Self::run) the captures.
    ///
    /// `table` is spelled as in SQL. It is in the one [`source`](Self::source) that was given, or else
    /// in the log's [own database](Self::own_database). Everything is checked before anything is made.
    /// Adding the same capture again changes nothing, but to start a backfill if none is under way.
    /// Such a backfill also mends a capture that has a [gap](Add::accept_gap). Adding it again is also
    /// how to [omit](Add::omit) or [include](Add::include) a new column.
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
            include: Vec::new(),
            backfill: false,
            accepts_gap: false,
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

    /// Has a capture that exists no longer count as broken for a gap: a partition that was truncated,
    /// attached, detached or dropped, which makes no event, or a publication that was altered.
    pub fn accept_gap(mut self) -> Self {
        self.accepts_gap = true;
        self
    }

    /// Leaves these columns out of every payload. Their names are taken as they are, unquoted.
    pub fn omit(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let all = self.omit.into_iter().chain(columns.into_iter().map(Into::into));
        self.omit = Vec::from_iter(BTreeSet::from_iter(all));
        self
    }

    /// Puts these new columns into the events of a capture that exists. One that [omits](Self::omit)
    /// anything leaves out each new column, and counts as broken until that is omitted or included.
    pub fn include(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.include.extend(columns.into_iter().map(Into::into));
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
            ([source], _) => {
                let (url, place) = (source.url_without_secrets(), source.to_string());
                (source, Some(Address { url, place }))
            }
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
        let table_id = requirements::find_table(session, &self.table).await?;
        slot::take_turn(session, table_id, self.timeout * 2).await?;
        let mut facts = Facts::read(session, table_id, &self.table).await?;
        let mut faults = if self.backfill { facts.backfill_faults() } else { Vec::new() };
        faults.extend(facts.include_faults(&self.include, &self.omit));
        let estimate = facts.table.rows;
        let backfill = self.backfill.then(|| Cursor { estimate, ..Cursor::default() });

        if let Some((capture, checkpoint)) = self.existing(session, &facts, &source).await? {
            self.refuse(faults)?;
            log.create_stream(&self.stream).await?;
            self.renew(session, &capture, &checkpoint, backfill).await?;
            return Ok(capture);
        }
        // Read again, since clearing away a half-made capture frees a slot.
        facts.server = Server::read(session).await?;
        self.refuse([facts.faults(&self.omit), faults].concat())?;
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
        facts.advise();
        Ok(capture)
    }

    /// The table's capture, if it has one. One that is half made or half removed is cleared away.
    async fn existing(
        &self,
        session: &mut Session,
        facts: &Facts,
        source: &Option<Address>,
    ) -> Result<Option<(Definition, Checkpoint)>> {
        let (log, Facts { server, table, .. }) = (&self.captures.log, facts);
        for capture in state::definitions(log).await? {
            let is_same_database =
                capture.system == server.system && capture.database == server.database;
            let is_same_table = is_same_database && capture.table_id == table.id;
            let has_its_name =
                (is_same_database || capture.source == *source) && capture.table == table.name;
            if !is_same_table && !has_its_name {
                continue;
            }
            self.refuse_copy(session, &capture).await?;
            let saved = capture.load(log).await?;
            let Some(saved) = saved.filter(|saved| !saved.checkpoint.is_removed) else {
                self.captures.dismantle(&capture, session).await?;
                continue;
            };
            if capture.stream != self.stream {
                return Err(already(&capture, &format!("into stream {:?}", capture.stream)));
            }
            return Ok(Some((capture, saved.checkpoint)));
        }
        Ok(None)
    }

    /// A server that was copied from another has the same ids, for itself and for its tables. So at
    /// another address than that of `capture`, only the slot shows that it is the same server.
    async fn refuse_copy(&self, session: &mut Session, capture: &Definition) -> Result<()> {
        let place = self.captures.source_of(capture).ok().map(|source| source.to_string());
        let is_same_place = place.as_ref() == Some(&session.place);
        if is_same_place || Status::read(session, capture).await?.slot.is_some() {
            return Ok(());
        }
        let message = format!(
            "table {} is already captured through another address, and {} lacks that capture's \
             slot. To capture both a server and its copy, give each a log of its own. Otherwise \
             remove that capture first",
            capture.table, session.place
        );
        Err(Error::new(ErrorKind::Conflict, message))
    }

    /// Starts the `backfill` of a capture that exists, and takes its columns and partitions as they
    /// now are. It changes nothing if the slot or the table would still be at fault.
    async fn renew(
        &self,
        session: &mut Session,
        capture: &Definition,
        checkpoint: &Checkpoint,
        backfill: Option<Cursor>,
    ) -> Result<()> {
        let status = Status::read(session, capture).await?;
        let next = self.choose_columns(&status, capture, checkpoint)?;
        if status.usable_slot(capture).is_err() || status.table_fault(capture, &next).is_some() {
            return Ok(());
        }
        // One that is under way may have passed the rows of a partition that was attached since.
        let backfill = backfill.filter(|_| checkpoint.backfill.is_none());
        if self.backfill && backfill.is_none() && next.included != checkpoint.included {
            let message = "a backfill without the new column is under way; include the column once \
                           that has finished";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let keeps_gap = status.may_have_gap(checkpoint) && backfill.is_none() && !self.accepts_gap;
        let versions = catalog::column_versions(session, capture).await?;
        let change = move |it: &mut Checkpoint| {
            it.versions.update(&versions);
            it.omitted.clone_from(&next.omitted);
            it.included.clone_from(&next.included);
            if backfill.is_some() {
                it.backfill.clone_from(&backfill);
            }
        };
        capture.update(&self.captures.log, change).await?;
        if keeps_gap { Ok(()) } else { status.set_baseline(session, capture).await }
    }

    /// `checkpoint`, with the new columns that this names. One that it does not name stays undecided,
    /// so that a script which adds its captures at each start cannot let a secret out.
    fn choose_columns(
        &self,
        status: &Status,
        capture: &Definition,
        checkpoint: &Checkpoint,
    ) -> Result<Checkpoint> {
        let (before, mut next) = (capture.amended(checkpoint), checkpoint.clone());
        let mut names = Vec::new();
        for column in status.left_out(&before) {
            if before.knows(column.number) || self.omit.contains(&column.name) {
                names.push(column.name.clone());
                next.omitted.extend(Some(column).filter(|it| !before.omitted.contains(it)));
            } else if self.include.contains(&column.name) {
                next.included.push(column.number);
            }
        }
        names.sort();
        // The command that first added it stays valid, whatever has been renamed or dropped since.
        let listed = status.commands(&before).omitted;
        let omits_same = [&names, &listed, &capture.omitted_names()].contains(&&self.omit);
        let left_out = status.left_out(&capture.amended(&next));
        if !omits_same || left_out.iter().any(|column| self.include.contains(&column.name)) {
            return Err(already(capture, &format!("leaving out the columns {listed:?}")));
        }
        Ok(next)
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
        let columns = facts.columns.iter().map(ColumnFacts::column);
        let (omitted, kept): (Vec<_>, Vec<_>) =
            columns.partition(|it| self.omit.contains(&it.name));
        Definition {
            id: String::new(),
            source,
            system: facts.server.system.clone(),
            database: facts.server.database.clone(),
            table: facts.table.name.clone(),
            table_id: facts.table.id,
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
        let version = facts.server.version;
        // Before the slot is made, so that none of its changes is older than these.
        checkpoint.versions = catalog::column_versions(session, capture).await?;
        checkpoint.position = slot::create(session, capture, version, self.timeout).await?;
        let status = Status::read(session, capture).await?;
        status.set_baseline(session, capture).await?;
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

fn already(capture: &Definition, setting: &str) -> Error {
    let table = &capture.table;
    let message =
        format!("table {table} is already captured, {setting}; remove that capture first");
    Error::new(ErrorKind::Conflict, message)
}

impl IntoFuture for Add {
    type Output = Result<Capture>;
    type IntoFuture = BoxFuture<'static, Result<Capture>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
