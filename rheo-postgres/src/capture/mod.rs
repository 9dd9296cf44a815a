//! Table capture: a table's changes as events.

mod list;

use std::{collections::BTreeSet, fmt, time::Duration};

use futures::future::BoxFuture;
use rheo_core::{
    Error, ErrorKind, Result,
    store::{Ledgers, Store, StreamRef},
};
use sqlx::postgres::types::Oid;
use tokio::time::{Instant, sleep};

pub use self::list::Capture;
pub(crate) use self::list::{list, watch};
use crate::{PostgresLog, call::Call, connection::Database, error, row::Columns};

/// The pause between tries for a table's lock, in which the writers that queued behind it go ahead.
const LOCK_PAUSE: Duration = Duration::from_millis(500);

/// A capture about to be added; see [`PostgresLog::add_capture`]. Awaiting it gives the number of
/// rows that were backfilled.
#[must_use = "nothing is captured until this is awaited"]
pub struct AddCapture<'a> {
    log: &'a PostgresLog,
    table: &'a str,
    stream: &'a str,
    omit: BTreeSet<String>,
    backfill: bool,
    progress: Box<dyn FnMut(u64) + Send + 'a>,
}

impl PostgresLog {
    /// Turns each committed change to `table` into an event of `stream`, which is created if it is
    /// missing. `table` is spelled as in SQL, and needs a primary key.
    ///
    /// An event is keyed by the row's primary key, has the type `insert`, `update` or `delete`, and
    /// the payload `{"old":…,"new":…}`. Changes to one row arrive in order. A changed key is a
    /// `delete` and an `insert`; `TRUNCATE` is a `truncate` in each partition; and a row too large
    /// for the stream is cut down to its key, with `"oversized":true`.
    ///
    /// Adding the same capture again changes nothing, but for a backfill, which starts over. If the
    /// capture is [broken](Capture::fault), adding it again puts its triggers back, and a backfill
    /// makes up for the changes that it missed.
    ///
    /// ```no_run
    /// # async fn example(log: rheo_postgres::PostgresLog) -> rheo_postgres::Result<()> {
    /// log.add_capture("shop.users", "users").omit(["password_hash"]).backfill().await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// - [`NotFound`](ErrorKind::NotFound): there is no such table.
    /// - [`Invalid`](ErrorKind::Invalid): it has no primary key, some of its changes would fire no
    ///   trigger, or a column cannot be left out.
    /// - [`Conflict`](ErrorKind::Conflict): it is already captured with other settings.
    /// - [`Unavailable`](ErrorKind::Unavailable): transactions that write to it stayed open for the
    ///   whole [timeout](crate::Options::timeout).
    ///
    /// # Cancel safety
    /// The capture may have been added, and the backfill left unfinished. Add it again.
    pub fn add_capture<'a>(&'a self, table: &'a str, stream: &'a str) -> AddCapture<'a> {
        let (omit, progress) = (BTreeSet::new(), Box::new(drop));
        AddCapture { log: self, table, stream, omit, backfill: false, progress }
    }

    /// Every capture, sorted by table, each with what is wrong with it.
    pub async fn captures(&self) -> Result<Vec<Capture>> {
        self.store.migrate().await?;
        list(&self.store.db).await
    }

    /// Stops capturing `table`, which may have been dropped. The stream and its events stay.
    ///
    /// # Errors
    /// [`NotFound`](ErrorKind::NotFound) if the table is not captured, and
    /// [`Unavailable`](ErrorKind::Unavailable) if transactions that use it stayed open for the whole
    /// [timeout](crate::Options::timeout).
    pub async fn remove_capture(&self, table: &str) -> Result<()> {
        let (db, captures) = (&self.store.db, self.captures().await?);
        let oid = look_up(db, table).await?;
        let ended: Vec<_> = captures.iter().filter(|it| it.has_ended_on(table, oid)).collect();
        for capture in &ended {
            db.run(Call::write("CALL rheo._remove_ended_capture($1)").bind(&capture.id)).await?;
        }
        if oid.is_some() && captures.iter().any(|capture| capture.relation == oid) {
            let call = || Call::write("CALL rheo._remove_capture($1::regclass)").bind(oid);
            with_table_lock(db, table, call).await?;
        } else if ended.is_empty() {
            let message = format!("table {table:?} is not captured; see `rheo capture list`");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(())
    }
}

impl<'a> AddCapture<'a> {
    /// Makes `insert` events of the rows that the table already has too, each with the header
    /// `backfill`.
    ///
    /// The table stays in use meanwhile. No row is missed, and no older version of a row follows a
    /// newer one; a row that changes first is seen as an `update`, and then as an `insert` of the
    /// same values. The backfill waits for any row that a transaction has locked.
    pub fn backfill(mut self) -> Self {
        self.backfill = true;
        self
    }

    /// Leaves these columns out of every payload. Their names are taken as they are, unquoted.
    pub fn omit(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.omit.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Calls `progress` with the number of rows backfilled so far, after each step.
    pub fn on_progress(mut self, progress: impl FnMut(u64) + Send + 'a) -> Self {
        self.progress = Box::new(progress);
        self
    }

    async fn run(mut self) -> Result<u64> {
        let (log, table, name) = (self.log, self.table, self.stream);
        let db = &log.store.db;
        let omit: Vec<String> = std::mem::take(&mut self.omit).into_iter().collect();

        log.store.migrate().await?;
        // Every check comes before the stream is made, so that a slip leaves nothing behind.
        let oid = find_table(db, table).await?;
        let call = Call::read("SELECT rheo._capture_fault($1::regclass, $2)").bind(oid).bind(&omit);
        if let Some(fault) = db.one(call, |row| row.next::<Option<String>>()).await? {
            let message = format!("{table:?} cannot be captured: {fault}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let existing = existing(db, oid, name, &omit).await?;
        log.create_stream(name).await?;
        let stream = log.store.load_stream(name).await?;
        let stream = stream.ok_or_else(|| StreamRef::missing(name))?.stream;

        if !existing.is_some_and(|capture| capture.is_complete) {
            let call = || {
                let call = Call::write("CALL rheo._add_capture($1::regclass, $2, $3)");
                call.bind(oid).bind(stream.id.0).bind(&omit)
            };
            match with_table_lock(db, table, call).await?.as_deref() {
                Some("gone") => return Err(stream.gone()),
                Some("exists") => drop(self::existing(db, oid, name, &omit).await?),
                _ => {}
            }
        }
        if self.backfill { self.copy_rows(oid, &stream).await } else { Ok(0) }
    }

    async fn copy_rows(mut self, table: Oid, stream: &StreamRef) -> Result<u64> {
        let store = &self.log.store;
        let (mut rows, mut after) = (0, None::<Vec<String>>);
        let gaps = Call::read(
            "SELECT id FROM rheo.capture_gaps \
             WHERE capture IN (SELECT capture FROM rheo._capture_triggers() WHERE relation = $1)",
        );
        let gaps: Vec<String> = store.db.all(gaps.bind(table), |row| row.next()).await?;
        loop {
            // A step is a count of rows, and rows can be large.
            let call = Call::write("CALL rheo._backfill($1::regclass, $2)").patience(30);
            let read = |row: &mut Columns<'_>| Ok((row.next()?, row.next::<Option<i64>>()?));
            let (last, count) = store.db.one(call.bind(table).bind(after), read).await?;
            after = last;
            let Some(count) = count else { continue };
            // Moves the step into the log, so that the outbox never holds the whole table.
            store.snapshot(stream, Ledgers::None, &[]).await?;
            rows += count.cast_unsigned();
            (self.progress)(rows);
            if after.is_none() {
                store.db.run(Call::write("CALL rheo._close_gaps($1)").bind(gaps)).await?;
                return Ok(rows);
            }
        }
    }
}

impl<'a> IntoFuture for AddCapture<'a> {
    type Output = Result<u64>;
    type IntoFuture = BoxFuture<'a, Result<u64>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl fmt::Debug for AddCapture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AddCapture")
            .field("table", &self.table)
            .field("stream", &self.stream)
            .field("omit", &self.omit)
            .field("backfill", &self.backfill)
            .finish_non_exhaustive()
    }
}

async fn find_table(db: &Database, table: &str) -> Result<Oid> {
    let missing = || {
        let message = format!(
            "table {table:?} does not exist; spell it as in SQL, with its schema if that is not on \
             the search path, and in double quotes if it has capitals"
        );
        Error::new(ErrorKind::NotFound, message)
    };
    look_up(db, table).await?.ok_or_else(missing)
}

async fn look_up(db: &Database, table: &str) -> Result<Option<Oid>> {
    let call = Call::read("SELECT to_regclass($1)::oid").bind(table);
    match db.one(call, |row| row.next::<Option<Oid>>()).await {
        // Before version 16, a name that does not parse is an error.
        Err(error) if matches!(error::code(&error), Some("42601" | "42602" | "0A000")) => Ok(None),
        found => found,
    }
}

/// The table's capture, if this log has one. It is an error if that has other settings.
async fn existing(
    db: &Database,
    table: Oid,
    stream: &str,
    omit: &[String],
) -> Result<Option<Capture>> {
    let found = list(db).await?.into_iter().find(|it| it.relation == Some(table) && it.is_recorded);
    let Some(capture) = found else { return Ok(None) };
    let setting = if capture.stream != stream {
        format!("into stream {:?}", capture.stream)
    } else if capture.omitted != omit {
        format!("leaving out the columns {:?}", capture.omitted)
    } else {
        return Ok(Some(capture));
    };
    let message = format!(
        "table {} is already captured, {setting}; remove that capture first",
        capture.table
    );
    Err(Error::new(ErrorKind::Conflict, message))
}

/// Runs a call that needs the table's lock, trying again while others hold it.
async fn with_table_lock(
    db: &Database,
    table: &str,
    call: impl Fn() -> Call,
) -> Result<Option<String>> {
    let deadline = Instant::now() + db.timeout;
    loop {
        match db.all(call(), |row| row.next()).await {
            Err(error) if error::code(&error) == Some("55P03") => {
                if Instant::now() >= deadline {
                    let message = format!(
                        "table {table:?} is held by an open transaction; try again once that has \
                         ended (see pg_stat_activity)"
                    );
                    return Err(error.reworded(ErrorKind::Unavailable, message));
                }
                sleep(LOCK_PAUSE).await;
            }
            outcome => return outcome.map(|mut rows| rows.pop()),
        }
    }
}
