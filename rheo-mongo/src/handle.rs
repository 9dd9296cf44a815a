//! The handle that applications hold.

use std::{ops::Deref, sync::Arc};

use mongodb::{ClientSession, Database};
use rheo_core::{Event, Log, Result, store::Store};

use crate::{mongo_store::MongoStore, outbox};

/// A [`Log`] in MongoDB, to which it derefs, with what needs the driver's types. Cheap to clone.
#[derive(Clone, Debug)]
pub struct MongoLog {
    log: Log,
    pub(crate) store: Arc<MongoStore>,
}

impl MongoLog {
    pub(crate) fn new(store: MongoStore) -> Self {
        let store = Arc::new(store);
        Self { log: Log::new(store.clone()), store }
    }

    /// The database that holds the log. Its client starts the sessions for
    /// [`append_in`](Self::append_in).
    ///
    /// If the log was opened from a URL, closing it shuts that client down.
    pub fn database(&self) -> &Database {
        self.store.db.database()
    }

    /// The storage under the log, for code that wraps or tests a [`Store`].
    pub fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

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
        outbox::stage(&self.store.db, session, stream, events.into_iter().collect()).await
    }
}

impl Deref for MongoLog {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.log
    }
}

impl From<MongoLog> for Log {
    fn from(handle: MongoLog) -> Self {
        handle.log
    }
}
