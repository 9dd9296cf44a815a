//! Appending inside the application's own transaction.

use std::path::Path;

use rheo_core::{
    Appended, Due, ErrorKind, Event, Position, Result,
    store::{Batch, Scheduling, StreamRef, StreamRow},
};
use rusqlite::{Connection, Transaction};

use crate::{
    SqliteLog, append, catalog,
    connection::{now, run},
    error::{Outcome, about},
};

impl SqliteLog {
    /// Appends `events` inside your own transaction on the same file, so that they commit or roll
    /// back with your rows. Consumers in every process are woken once you commit.
    ///
    /// This blocks, as all of rusqlite does. It takes SQLite's one write lock, waiting as your
    /// connection's busy timeout says, and every other write waits until your transaction ends: keep
    /// it short, and await nothing of Rheo's inside it. If it reads before it writes, begin it as
    /// [`Immediate`](rusqlite::TransactionBehavior::Immediate). The commit is as durable as your
    /// connection's `synchronous` setting, which is `FULL` unless you lowered it.
    ///
    /// The answer has the position of each event, which holds if you commit.
    ///
    /// ```
    /// # use rheo_sqlite::{BoxError, prelude::*, rusqlite::Connection};
    /// fn place_order(log: &SqliteLog, shop: &mut Connection, id: i64) -> Result<(), BoxError> {
    ///     let transaction = shop.transaction()?;
    ///     transaction.execute("INSERT INTO orders (id) VALUES (?)", [id])?;
    ///     log.append_in(&transaction, "orders", [Event::json("placed", &id)?])?;
    ///     Ok(transaction.commit()?)
    /// }
    /// ```
    ///
    /// # Errors
    /// If the stream does not exist, an event is past a [limit](rheo_core::limits), or the
    /// transaction is on another file or cannot write. No event is then stored, and your transaction
    /// is as it was. The exception is a full or failing disk, on which SQLite may roll back all of
    /// it; the message then says so.
    pub fn append_in(
        &self,
        transaction: &Transaction<'_>,
        stream: &str,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<Vec<Appended>> {
        self.write_in(transaction, stream, |row| append_all(transaction, &row.stream, events))
    }

    /// As [`append_in`](Self::append_in), but only if the last retained event of `key` is at `last`
    /// or, given `None`, if the key has no event. Every event must have that key.
    ///
    /// # Errors
    /// [`Conflict`](ErrorKind::Conflict) if the key has moved on, and otherwise as for `append_in`.
    pub fn append_in_if(
        &self,
        transaction: &Transaction<'_>,
        stream: &str,
        events: impl IntoIterator<Item = Event>,
        key: &str,
        last: Option<Position>,
    ) -> Result<Vec<Appended>> {
        self.write_in(transaction, stream, |StreamRow { stream, .. }| {
            append_batch(transaction, stream, &Batch::conditional(stream, events, key, last)?)
        })
    }

    /// [Schedules](rheo_core::Log::schedule) `events` inside your own transaction, as
    /// [`append_in`](Self::append_in) appends them. A delay counts from this call.
    ///
    /// # Errors
    /// As for `append_in`.
    pub fn schedule_in(
        &self,
        transaction: &Transaction<'_>,
        stream: &str,
        due: impl Into<Due>,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<()> {
        self.write_in(transaction, stream, |parent| {
            let setup = Scheduling::new(parent)?;
            if let Some(marked) = &setup.parent_catalog {
                catalog::swap(transaction, &parent.stream, parent.catalog.tag, marked)?;
            }
            let schedule = catalog::create(transaction, &setup.stream, &setup.catalog)?.stream;
            let rows = Scheduling::rows(&parent.stream, due.into(), now(), events)?;
            append_all(transaction, &schedule, rows).map(drop)
        })
    }

    /// Does all of `work` on the stream of that name, or none of it.
    fn write_in<T>(
        &self,
        transaction: &Transaction<'_>,
        stream: &str,
        work: impl FnOnce(&StreamRow) -> Outcome<T>,
    ) -> Result<T> {
        self.check_transaction(transaction)?;
        let appended = all_or_nothing(transaction, || {
            // A write comes first. SQLite waits for the lock only if nothing has been read yet.
            run(transaction, "UPDATE rheo_format SET version = version WHERE false")?;
            work(&catalog::load(transaction, stream)?.ok_or_else(|| StreamRef::missing(stream))?)
        });
        self.store.notifier.expect_news();
        appended.map_err(|fault| match fault.explain(self.path()) {
            error if transaction.is_autocommit() => {
                let message = format!("SQLite rolled back the whole transaction: {error}");
                error.reworded(error.kind(), message)
            }
            error => error,
        })
    }

    pub(crate) fn check_transaction(&self, transaction: &Transaction<'_>) -> Result<()> {
        let same = |theirs: &Path| {
            theirs == self.path() || theirs.canonicalize().is_ok_and(|path| path == self.path())
        };
        // rusqlite gives no path that is not UTF-8.
        let text = match transaction.path().map(Path::new) {
            Some(theirs) if !same(theirs) => format!(
                "is not the one that the transaction is on, {theirs:?}; open both on one file"
            ),
            // The events would commit at once, without the rows that they belong with.
            _ if transaction.is_autocommit() => {
                "has already ended this transaction, after an earlier error; begin another".into()
            }
            _ => return Ok(()),
        };
        Err(about(self.path(), ErrorKind::Invalid, &text))
    }
}

fn append_all(
    connection: &Connection,
    stream: &StreamRef,
    events: impl IntoIterator<Item = Event>,
) -> Outcome<Vec<Appended>> {
    append_batch(connection, stream, &Batch::new(stream, events)?)
}

fn append_batch(
    connection: &Connection,
    stream: &StreamRef,
    batch: &Batch,
) -> Outcome<Vec<Appended>> {
    let answers = batch.answers(append::append(connection, stream, batch)?);
    Ok(answers.into_iter().collect::<Result<_>>()?)
}

/// Runs `work` under a savepoint, so that a failure halfway leaves nothing for the caller to commit.
fn all_or_nothing<T>(connection: &Connection, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    run(connection, "SAVEPOINT rheo_append")?;
    let outcome = work();
    if !connection.is_autocommit() {
        if outcome.is_err() {
            run(connection, "ROLLBACK TO rheo_append")?;
        }
        run(connection, "RELEASE rheo_append")?;
    }
    outcome
}
