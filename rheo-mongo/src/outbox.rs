//! Events staged in the caller's transaction, and their move into the log.
//!
//! The move takes no transaction, which would let a frozen reader block writers. It appends a page
//! of staged events like any other batch, and deletes them only once they are known to be in the
//! log. Ids make it safe to do twice, whether by two processes at once or after a crash.

use mongodb::{
    ClientSession,
    bson::{RawDocumentBuf, Timestamp, oid::ObjectId, rawdoc},
    options::CollectionOptions,
};
use rheo_core::{
    ErrorKind, Event, Result,
    store::{Batch, StreamRef},
};
use serde::Deserialize;

use crate::{
    MongoLog,
    append::Writer,
    catalog,
    command::{aggregate, find},
    connection::Connection,
    document::{self, array, decode},
    error::{self, Effect},
    race::Race,
    snapshot, transaction,
};

/// Events moved at a time: enough that the round trips around the insert cost little.
const PAGE: usize = 2000;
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

/// Moves into the log what the outbox held when the call began, unless this user may not or the
/// disk is full.
pub(crate) async fn promote(db: &Connection, stream: &StreamRef) -> Result<()> {
    let mut race = Race::new(db, stream);
    let moved = move_all(db, stream, &mut race).await;
    race.leave().await;
    match moved {
        Ok(()) => Ok(()),
        Err(error) => match error.kind() {
            ErrorKind::Denied | ErrorKind::Full => Ok(()),
            // The doubt is about the move. What the caller came for has not begun.
            ErrorKind::OutcomeUnknown => Err(error::as_kind(ErrorKind::Unavailable, error)),
            _ => Err(error),
        },
    }
}

async fn move_all(db: &Connection, stream: &StreamRef, race: &mut Race<'_>) -> Result<()> {
    #[derive(Deserialize)]
    struct Place {
        #[serde(rename = "_id")]
        id: ObjectId,
        staged: Timestamp,
    }

    let partitions: Vec<u32> = (0..stream.partitions).collect();
    let mut goal = None;
    loop {
        // The heads are read before the page, and the page afresh after each lost round. A mover
        // that stalls then finds its positions taken, and cannot bring back an event that has been
        // moved, and since erased or trimmed.
        let tip = snapshot::tip(db, stream, &partitions).await?;
        let Some(newest) = tip.staged else { return Ok(()) };
        let goal = *goal.get_or_insert(newest);
        if race.gives_way(&tip, &partitions).await? {
            continue;
        }
        let filter = rawdoc! { "stream": stream.id.0, "staged": { "$lte": goal } };
        let mut find = find(&db.names.outbox, filter, PAGE);
        find.append("sort", rawdoc! { "staged": 1 });
        // A majority read can move on in time as it scans, and show only the later events of a
        // transaction that commits meanwhile.
        let page = db.page_at("snapshot", find).await?;
        let (mut places, mut events) = (Vec::<Place>::new(), Vec::new());
        for document in page.documents()? {
            let document = document?;
            places.push(decode(document)?);
            events.push(document::record(stream, document)?.event().clone());
        }
        let Some(last) = places.last().map(|place| place.staged) else { return Ok(()) };

        let batch = Batch::new(stream, events)?;
        if !Writer::new(db, stream, &batch, false).await.wary().round(&tip).await? {
            race.lost(&tip, &partitions).await?;
            continue;
        }
        let moved = array(places.iter().map(|place| place.id));
        db.delete(&db.names.outbox, rawdoc! { "_id": { "$in": moved } }).await?;
        if last == goal {
            return Ok(());
        }
        race.gained();
    }
}

/// How many committed events wait in the outbox.
pub(crate) async fn count(db: &Connection, stream: &StreamRef) -> Result<u64> {
    #[derive(Deserialize)]
    struct Count {
        staged: u64,
    }
    let stages = [rawdoc! { "$match": { "stream": stream.id.0 } }, rawdoc! { "$count": "staged" }];
    let count: Option<Count> = db.all(aggregate(&db.names.outbox, stages)).await?.pop();
    Ok(count.map_or(0, |count| count.staged))
}
