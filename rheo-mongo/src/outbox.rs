//! Events staged in the caller's transaction.

use std::collections::HashSet;

use futures::TryStreamExt;
use mongodb::{
    ClientSession,
    bson::{RawDocumentBuf, Timestamp, doc, oid::ObjectId, rawdoc},
};
use rheo_core::{
    Due, Event, Position, Result,
    store::{Batch, Condition, Entry, Scheduling, StreamRef},
};

use crate::{
    MongoLog, catalog,
    connection::Connection,
    contention::Contention,
    document,
    error::{self, Effect},
    key_lock, open_batch,
    snapshot::{self, Ends},
    staged, transaction,
    writer::Writer,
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
    /// session is another client's or in no transaction. These leave the transaction as it was. After any other error,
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
        stage(&self.store.db, session, stream, events.into_iter().collect(), None).await
    }

    /// As [`append_in`](Self::append_in), but only if the last retained event of `key` is at `last`
    /// or, given `None`, if the key has no event. Every event must have that key.
    ///
    /// It locks the key and the events' ids until the transaction ends. A conditional `Log::append`
    /// that has either waits, and this call in another transaction fails with a transient error. An
    /// append with no condition does not wait. If it commits first, its events come first, and any of
    /// these that has the id of one in its partition is dropped as a duplicate, whatever its key.
    ///
    /// # Errors
    /// [`Conflict`](crate::ErrorKind::Conflict) if the key has moved on, which includes an event that
    /// this transaction has staged. That does not harm the transaction. Otherwise as for `append_in`.
    ///
    /// # Cancel safety
    /// As for `append_in`.
    pub async fn append_in_if(
        &self,
        session: &mut ClientSession,
        stream: &str,
        events: impl IntoIterator<Item = Event>,
        key: &str,
        last: Option<Position>,
    ) -> Result<Vec<String>> {
        stage(&self.store.db, session, stream, events.into_iter().collect(), Some((key, last)))
            .await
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
    expected: Option<(&str, Option<Position>)>,
) -> Result<Vec<String>> {
    db.check_replicated("append_in")?;
    transaction::check_open(session, "append_in").await?;
    let stream = catalog::load(db, name).await?.ok_or_else(|| StreamRef::missing(name))?.stream;
    let ids = events.iter().map(|event| event.id().to_owned()).collect();
    let batch = match expected {
        Some((key, last)) => Batch::conditional(&stream, events, key, last)?,
        None => Batch::new(&stream, events)?,
    };
    if let Some(condition) = batch.lone_condition() {
        check_condition(db, session, &stream, &batch, condition).await?;
    }
    let outbox = db.database().collection::<RawDocumentBuf>(&db.names.outbox);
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

/// Locks the condition's key, and fails unless the batch may be staged.
async fn check_condition(
    db: &Connection,
    session: &mut ClientSession,
    stream: &StreamRef,
    batch: &Batch,
    condition: &Condition,
) -> Result<()> {
    key_lock::take_in(db, session, stream, batch).await?;
    staged::promote(db, stream).await?;
    let ends = ends_between_batches(db, stream, condition.partition).await?;
    let new = unstored(db, stream, batch, &ends).await?;

    // The transaction's snapshot also has events that have been moved since, and are now in the log.
    let seen = seen_in_outbox(db, session, stream, batch, &condition.key).await?;
    let mut own = unstored(db, stream, &seen, &ends).await?;
    own.retain(|entry| entry.partition == condition.partition);
    let own_ids: HashSet<_> = own.iter().map(|entry| entry.event.id()).collect();
    match own.iter().find(|entry| entry.event.key() != Some(&condition.key)) {
        Some(taken) => Err(condition.id_taken(taken.event.id())),
        None if own.is_empty() || new.iter().all(|it| own_ids.contains(it.event.id())) => Ok(()),
        None => Err(condition.staged()),
    }
}

async fn ends_between_batches(db: &Connection, stream: &StreamRef, partition: u32) -> Result<Ends> {
    let mut contention = Contention::new(db, stream);
    loop {
        let ends = snapshot::ends(db, stream, &[partition]).await?;
        if !ends.batches.block(&[partition]) {
            contention.leave().await;
            return Ok(ends);
        }
        open_batch::wait(db, stream, &ends, &[partition], &mut contention).await?;
    }
}

/// The entries that an append at `ends` would store. Fails where that append would.
async fn unstored<'a>(
    db: &Connection,
    stream: &StreamRef,
    batch: &'a Batch,
    ends: &Ends,
) -> Result<Vec<&'a Entry>> {
    let mut writer = Writer::new(db, stream, batch).await.checking_ids();
    let round = writer.plan(ends).await?;
    writer.outcomes.into_iter().flatten().try_for_each(|outcome| outcome.map(drop))?;
    Ok(round.slots.iter().map(|slot| &batch.entries()[slot.entry]).collect())
}

/// The staged events that the transaction sees, and that have `key` or one of the batch's ids.
async fn seen_in_outbox(
    db: &Connection,
    session: &mut ClientSession,
    stream: &StreamRef,
    batch: &Batch,
    key: &str,
) -> Result<Batch> {
    let ids: Vec<_> = batch.entries().iter().map(|entry| entry.event.id()).collect();
    let filter = doc! { "stream": stream.id.0, "$or": [{ "key": key }, { "id": { "$in": ids } }] };
    let outbox = db.database().collection::<RawDocumentBuf>(&db.names.outbox);
    let found = db.in_time(async {
        let mut cursor = outbox.find(filter).session(&mut *session).await?;
        cursor.stream(session).try_collect::<Vec<_>>().await
    });
    let found = found.await.map_err(|error| error::from_driver(error, Effect::None))?;
    let events = found.iter().map(|found| Ok(document::record(stream, found)?.event().clone()));
    Batch::new(stream, events.collect::<Result<Vec<_>>>()?)
}
