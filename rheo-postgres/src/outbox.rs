//! Appending inside the application's own transaction.

use rheo_core::{
    Error, ErrorKind, Event, Result,
    store::{Batch, StreamRef},
};
use sqlx::{Connection, PgConnection};

use crate::{
    PostgresLog,
    call::Call,
    catalog,
    row::{batch_argument, bind_events},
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
        check_transaction(transaction, "append_in")?;
        let events: Vec<Event> = events.into_iter().collect();
        let ids = events.iter().map(|event| event.id().to_owned()).collect();
        let db = &self.store.db;

        // Postgres would refuse a NUL by aborting the transaction.
        let name = Some(stream).filter(|name| !name.contains('\0'));
        let call =
            Call::read("SELECT id, partitions, max_payload FROM rheo.streams WHERE name = $1");
        let found = db.all_on(transaction, call.bind(name), |row| catalog::read_ref(stream, row));
        let stream = found.await?.pop().flatten().ok_or_else(|| StreamRef::missing(stream))?;

        let batch = Batch::new(&stream, events)?;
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
}

/// A pooled connection has the same type as a transaction, and would commit at once.
pub(crate) fn check_transaction(connection: &PgConnection, call: &str) -> Result<()> {
    if connection.is_in_transaction() {
        return Ok(());
    }
    let message = format!("{call} would commit without your own rows; begin a transaction first");
    Err(Error::new(ErrorKind::Invalid, message))
}
