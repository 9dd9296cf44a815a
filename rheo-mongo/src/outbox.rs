//! Events staged in the caller's transaction.

use mongodb::{
    ClientSession,
    bson::{RawDocumentBuf, Timestamp, oid::ObjectId, rawdoc},
    options::CollectionOptions,
};
use rheo_core::{
    Due, Event, Result,
    store::{Batch, Scheduling, StreamRef},
};

use crate::{
    MongoLog, catalog,
    connection::Connection,
    document,
    error::{self, Effect},
    transaction,
};

/// Events staged by one command, which must go within one timeout.
const STAGED_AT_ONCE: usize = 5000;

impl MongoLog {
    /// Appends `events` if, and only if, the transaction that `session` is in commits. Returns
    /// their ids.
    ///
    /// The events wait in an outbox, so an open transaction holds up no other writer. After the
    /// commit, whoever next appends to the stream or reads it gives them their positions, in the
    /// order in which they were staged, and drops any whose id the partition already has.
    ///
    /// The events are as durable as the transaction: give it a majority write concern.
    ///
    /// ```no_run
    /// # use rheo_mongo::{mongodb::{bson::doc, options::WriteConcern}, prelude::*};
    /// # async fn run(log: MongoLog) -> Result<(), rheo_mongo::BoxError> {
    /// let shop = log.database();
    /// let mut session = shop.client().start_session().await?;
    /// session.start_transaction().write_concern(WriteConcern::majority()).await?;
    /// shop.collection("orders").insert_one(doc! { "_id": 7 }).session(&mut session).await?;
    /// log.append_in(&mut session, "orders", [Event::json("order_placed", &7)?]).await?;
    /// session.commit_transaction().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on a standalone server,
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such stream, and
    /// [`Invalid`](crate::ErrorKind::Invalid) if an event is past a [limit](crate::limits) or the
    /// session is another client's. These leave the transaction as it was. After any other error,
    /// abort it, and run it again if the error [is transient](crate::Error::is_transient).
    ///
    /// # Cancel safety
    /// Some of the events may have been staged. Abort the transaction.
    pub async fn append_in(
        &self,
        session: &mut ClientSession,
        stream: &str,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<Vec<String>> {
        stage(&self.store.db, session, stream, events.into_iter().collect()).await
    }

    /// [Schedules](rheo_core::Log::schedule) `events` if, and only if, the transaction that `session`
    /// is in commits, as [`append_in`](Self::append_in) appends them. A delay counts from this call.
    ///
    /// # Errors
    /// As for `append_in`.
    ///
    /// # Cancel safety
    /// As for `append_in`.
    pub async fn schedule_in(
        &self,
        session: &mut ClientSession,
        stream: &str,
        due: impl Into<Due>,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<()> {
        self.store.db.check_replicated("schedule_in")?;
        let rows = Scheduling::rows_now(self, stream, due.into(), Vec::from_iter(events)).await?;
        Scheduling::enable(self, stream).await?;
        self.append_in(session, &Scheduling::name(stream)?, rows).await.map(drop)
    }
}

async fn stage(
    db: &Connection,
    session: &mut ClientSession,
    name: &str,
    events: Vec<Event>,
) -> Result<Vec<String>> {
    db.check_replicated("append_in")?;
    let stream = catalog::load(db, name).await?.ok_or_else(|| StreamRef::missing(name))?.stream;
    let ids = events.iter().map(|event| event.id().to_owned()).collect();
    let batch = Batch::new(&stream, events)?;
    // The driver leaves this concern out inside a transaction, where the commit's own counts.
    let options = CollectionOptions::builder().write_concern(transaction::durable()).build();
    let outbox = db.database().collection_with_options::<RawDocumentBuf>(&db.names.outbox, options);
    for entries in batch.entries().chunks(STAGED_AT_ONCE) {
        let staged = |index: usize| {
            // The server replaces an empty timestamp with one that is later than all before it, so
            // the order does not depend on any client's clock.
            let staged = Timestamp { time: 0, increment: 0 };
            let place = rawdoc! { "_id": ObjectId::new(), "stream": stream.id.0, "staged": staged };
            document::joined(place, &document::event(&entries[index].event))
        };
        let insert = outbox.insert_many((0..entries.len()).map(staged)).session(&mut *session);
        db.in_time(insert).await.map_err(|error| error::from_driver(error, Effect::Write))?;
    }
    Ok(ids)
}
