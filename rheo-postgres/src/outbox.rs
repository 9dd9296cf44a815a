//! Appending inside the application's own transaction.

use rheo_core::{
    Due, Error, ErrorKind, Event, Position, Result,
    store::{Batch, Condition, Scheduling, StreamRef},
};
use sqlx::{Connection, PgConnection};

use crate::{
    PostgresLog,
    call::Call,
    catalog,
    connection::Database,
    row::{Columns, batch_argument, bigint, bind_events, smallint},
};

impl PostgresLog {
    /// Appends `events` inside the caller's transaction, and returns their ids. They reach the log
    /// if it commits, and never if it rolls back.
    ///
    /// It works at any isolation level, and uses no connection but the one given. The events are
    /// only staged, so the transaction holds up no other writer or consumer however long it stays
    /// open. They get their positions after the commit, in the order of staging, and an id that the
    /// partition already has is dropped then. They are as durable as that commit is.
    ///
    /// ```no_run
    /// # use rheo_postgres::{prelude::*, sqlx};
    /// # async fn example(log: PostgresLog) -> Result<(), rheo_postgres::BoxError> {
    /// let mut tx = log.pool().begin().await?;
    /// sqlx::query("INSERT INTO orders (id) VALUES (7)").execute(&mut *tx).await?;
    /// log.append_in(&mut tx, "orders", [Event::json("placed", &7)?]).await?;
    /// tx.commit().await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`NotFound`](crate::ErrorKind::NotFound) if the transaction sees no such stream, and
    /// [`Invalid`](crate::ErrorKind::Invalid) past a [limit](crate::limits) or outside a transaction
    /// begun through sqlx; neither harms the transaction. After any other, roll it back.
    ///
    /// # Cancel safety
    /// The transaction stays usable, and holds all of the events or none. Appending the same events
    /// again stores nothing twice.
    pub async fn append_in(
        &self,
        transaction: &mut PgConnection,
        stream: &str,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<Vec<String>> {
        self.stage(transaction, stream, events.into_iter().collect(), None).await
    }

    /// As [`append_in`](Self::append_in), but only if the last retained event of `key` is at `last`
    /// or, given `None`, if the key has no event. Every event must have that key.
    ///
    /// It locks the key and the events' ids until the transaction ends, and other conditional appends
    /// that have either wait. An append with no condition does not. If it commits first, its events
    /// come first, and any of these that has the id of one in its partition is dropped as a duplicate,
    /// whatever its key. Above `READ COMMITTED`, the key is also read on one of the log's own
    /// connections.
    ///
    /// # Errors
    /// [`Conflict`](ErrorKind::Conflict) if the key has moved on, which includes an event that this
    /// transaction has staged. That does not harm the transaction. Otherwise as for `append_in`.
    ///
    /// # Cancel safety
    /// As for `append_in`. The key may stay locked.
    pub async fn append_in_if(
        &self,
        transaction: &mut PgConnection,
        stream: &str,
        events: impl IntoIterator<Item = Event>,
        key: &str,
        last: Option<Position>,
    ) -> Result<Vec<String>> {
        self.stage(transaction, stream, events.into_iter().collect(), Some((key, last))).await
    }

    async fn stage(
        &self,
        transaction: &mut PgConnection,
        stream: &str,
        events: Vec<Event>,
        expected: Option<(&str, Option<Position>)>,
    ) -> Result<Vec<String>> {
        check_transaction(transaction, "append_in")?;
        let ids = events.iter().map(|event| event.id().to_owned()).collect();
        let db = &self.store.db;

        // Postgres would refuse a NUL by aborting the transaction.
        let name = Some(stream).filter(|name| !name.contains('\0'));
        let call =
            Call::read("SELECT id, partitions, max_payload FROM rheo.streams WHERE name = $1");
        let found = db.all_on(transaction, call.bind(name), |row| catalog::read_ref(stream, row));
        let stream = found.await?.pop().flatten().ok_or_else(|| StreamRef::missing(stream))?;

        let batch = match expected {
            Some((key, last)) => Batch::conditional(&stream, events, key, last)?,
            None => Batch::new(&stream, events)?,
        };
        if let Some(condition) = batch.lone_condition()
            && !check_condition(db, transaction, &stream, &batch, condition).await?
        {
            return Ok(ids);
        }
        if !batch.entries().is_empty() {
            let call = Call::write(concat!("SELECT rheo._stage(", batch_argument!(), ", $13)"));
            let routed = batch.entries().iter().map(|entry| (entry.partition, &entry.event));
            let call = bind_events(call, routed).bind(stream.id.0);
            let staged = db.all_on(transaction, call, |row| row.next::<Option<i64>>()).await?;
            let xid = staged.into_iter().flatten().next().ok_or_else(|| stream.gone())?;
            self.store.commits.signal_after(xid, stream.id);
        }
        Ok(ids)
    }

    /// [Schedules](rheo_core::Log::schedule) `events` inside the caller's transaction, as
    /// [`append_in`](Self::append_in) appends them. A delay counts from this call.
    ///
    /// The first use on a stream readies it, through the log's own connections. A transaction above
    /// READ COMMITTED cannot see that, and a role that may only append cannot do it: for those, create
    /// the stream with [`scheduled_events`](rheo_core::builders::CreateStream::scheduled_events).
    ///
    /// # Errors
    /// As for `append_in`.
    ///
    /// # Cancel safety
    /// As for `append_in`.
    pub async fn schedule_in(
        &self,
        transaction: &mut PgConnection,
        stream: &str,
        due: impl Into<Due>,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<()> {
        check_transaction(transaction, "schedule_in")?;
        let (due, events, schedule) =
            (due.into(), Vec::from_iter(events), Scheduling::name(stream)?);
        let name = Some(stream).filter(|name| !name.contains('\0'));
        let call = Call::read(
            "SELECT id, partitions, max_payload, clock_timestamp(),
                    EXISTS (SELECT FROM rheo.streams WHERE name = $2)
             FROM rheo.streams WHERE name = $1",
        );
        let call = call.bind(name).bind(name.map(|_| &*schedule));
        let found = self.store.db.all_on(transaction, call, |row| {
            Ok((catalog::read_ref(stream, row)?, row.time()?, row.next::<bool>()?))
        });
        let Some((Some(parent), now, is_ready)) = found.await?.pop() else {
            return Err(StreamRef::missing(stream));
        };
        let rows = Scheduling::rows(&parent, due, now, events)?;
        if !is_ready {
            Scheduling::enable(self, stream).await?;
        }
        self.append_in(transaction, &schedule, rows).await.map(drop)
    }
}

/// Locks the condition's key, and fails unless the condition holds. Says whether any event is new:
/// a copy would only be dropped, and until then it would look like a later event of the key.
async fn check_condition(
    db: &Database,
    transaction: &mut PgConnection,
    stream: &StreamRef,
    batch: &Batch,
    condition: &Condition,
) -> Result<bool> {
    let call = |lock: bool| {
        Call::read("SELECT * FROM rheo._check_key($1, $2, $3, $4, $5, $6)")
            .bind(stream.id.0)
            .bind(smallint(condition.partition))
            .bind(&condition.key)
            .bind(condition.last.map(bigint))
            .bind_each(batch.entries().iter().map(|entry| entry.event.id()))
            .bind(lock)
    };
    // Gives whether any event is new, and whether all that has committed was seen.
    let judge = |row: &mut Columns<'_>| {
        let (taken, is_resent, is_staged): (Option<&str>, bool, bool) =
            (row.next()?, row.next()?, row.next()?);
        let last = row.next::<Option<i64>>()?.map(i64::cast_unsigned);
        match taken {
            Some(id) => Err(condition.id_taken(id)),
            None if is_resent => Ok((false, true)),
            None if is_staged => Err(condition.staged()),
            None if last != condition.last => Err(condition.failed(last)),
            None => Ok((true, row.next()?)),
        }
    };
    match db.all_on(transaction, call(true), judge).await?[..] {
        [(is_new, true)] => Ok(is_new),
        // A transaction with a snapshot of its own cannot see what the lock's last holder committed.
        _ => Ok(db.one(call(false), judge).await?.0),
    }
}

/// A pooled connection has the same type as a transaction, and would commit at once.
pub(crate) fn check_transaction(connection: &PgConnection, call: &str) -> Result<()> {
    if connection.is_in_transaction() {
        return Ok(());
    }
    let message = format!("{call} would commit without your own rows; begin a transaction first");
    Err(Error::new(ErrorKind::Invalid, message))
}
