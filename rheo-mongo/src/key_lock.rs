//! Keeps conditions on one key, or with one id, apart, where one is inside a caller's transaction.
//!
//! The lock is an uncommitted write of documents that never exist, for the key and for each id: any
//! other transaction that writes one has a write conflict. A conditional `Log::append` takes it in a
//! transaction of its own, which it aborts. That is slow, so it does so only on a stream that has had
//! such a caller. [Fences](crate::fence) stop an append that has no lock, or has lost it.

use std::time::Duration;

use mongodb::{
    ClientSession, Collection,
    bson::{Document, doc, rawdoc},
    error::Result as DriverResult,
    options::ReadPreference,
};
use rheo_core::{
    Error, ErrorKind, Result,
    store::{Batch, StreamRef},
};
use tokio::time::{Instant, sleep};

use crate::{
    connection::Connection,
    error::{self, Effect, WRITE_CONFLICT},
    fence, transaction,
};

/// Documents in one command. At 512 bytes for each id, they fill a fifth of it.
const LOCKED_AT_ONCE: usize = 5000;

/// The longest pause between tries for a lock.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// A lock that Rheo's own append holds.
pub(crate) struct KeyLock(ClientSession);

impl KeyLock {
    /// Locks the keys and ids of all the batch's conditions. A lone condition waits for that, for at
    /// most one timeout.
    pub(crate) async fn take(db: &Connection, stream: &StreamRef, batch: &Batch) -> Result<Self> {
        let (began, documents) = (Instant::now(), documents(stream, batch));
        loop {
            let session = db.in_time(db.database().client().start_session()).await;
            let mut lock = Self(session.map_err(unsent)?);
            let taken = match lock.begin(db, &documents).await {
                Ok(()) => catch_up(db).await.map(|()| true),
                Err(error) if error::has_code(&error, WRITE_CONFLICT) => Ok(false),
                Err(error) => Err(unsent(error)),
            };
            match taken {
                Ok(true) => return Ok(lock),
                Ok(false) => lock.release(db).await,
                Err(error) => {
                    db.abandoned.lock().await.push(lock.0);
                    return Err(error);
                }
            }
            let key = match batch.lone_condition() {
                Some(_) if began.elapsed() < db.timeout => None,
                Some(condition) => Some(format!("key {:?}", condition.key)),
                None => Some("one of these keys".to_owned()),
            };
            if let Some(key) = key {
                let message = format!(
                    "an open transaction has a condition on {key}, or one of these ids; end that \
                     transaction, and try again"
                );
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            sleep(began.elapsed().min(LONGEST_PAUSE).mul_f32(fastrand::f32())).await;
        }
    }

    async fn begin(&mut self, db: &Connection, documents: &[Document]) -> DriverResult<()> {
        let start = self.0.start_transaction().write_concern(transaction::durable());
        start.selection_criteria(ReadPreference::Primary.into()).await?;
        write(db, &mut self.0, documents).await
    }

    /// Fails if the lock has lapsed, as it does after a minute or an election.
    pub(crate) async fn confirm(&mut self, db: &Connection) -> Result<()> {
        let (locks, nothing) = (locks(db), doc! { "_id": null });
        let held = db.in_time(locks.delete_one(nothing).session(&mut self.0)).await;
        held.map(drop).map_err(|error| error::as_kind(ErrorKind::Unavailable, unsent(error)))
    }

    pub(crate) async fn release(mut self, db: &Connection) {
        if db.in_time(self.0.abort_transaction()).await.is_err() {
            db.abandoned.lock().await.push(self.0);
        }
    }
}

/// Takes the lock for the rest of the caller's transaction.
pub(crate) async fn take_in(
    db: &Connection,
    session: &mut ClientSession,
    stream: &StreamRef,
    batch: &Batch,
) -> Result<()> {
    fence::unlocked_appends(db, stream).await?;
    let (locks, documents) = (locks(db), documents(stream, batch));
    write(db, session, &documents).await.map_err(unsent)?;
    for documents in documents.chunks(LOCKED_AT_ONCE) {
        let ids = Vec::from_iter(documents.iter().filter_map(|it| it.get("_id").cloned()));
        let remove = locks.delete_many(doc! { "_id": { "$in": ids } }).session(&mut *session);
        db.in_time(remove).await.map_err(unsent)?;
    }
    catch_up(db).await?;
    fence::planned_batches(db, stream).await
}

async fn write(
    db: &Connection,
    session: &mut ClientSession,
    documents: &[Document],
) -> DriverResult<()> {
    let locks = locks(db);
    for documents in documents.chunks(LOCKED_AT_ONCE) {
        db.in_time(locks.insert_many(documents).session(&mut *session)).await?;
    }
    Ok(())
}

/// The lock is free once its holder has committed, which can be before a majority read shows that. A
/// write that changes nothing waits for a majority to have all that came before.
async fn catch_up(db: &Connection) -> Result<()> {
    match db.delete(&db.names.outbox, rawdoc! { "_id": null }).await {
        Err(error) if error.is_transient() => Err(error::as_kind(ErrorKind::Unavailable, error)),
        waited => waited.map(drop),
    }
}

/// A transaction that spans shards cannot make a collection, and this one exists.
fn locks(db: &Connection) -> Collection<Document> {
    db.database().collection(&db.names.outbox)
}

fn documents(stream: &StreamRef, batch: &Batch) -> Vec<Document> {
    let each = batch.conditions().iter().flat_map(|condition| {
        let ids = batch.entries()[condition.entries.clone()].iter().map(|entry| {
            doc! { "stream": stream.id.0, "partition": entry.partition, "id": entry.event.id() }
        });
        std::iter::once(doc! { "stream": stream.id.0, "key": &condition.key }).chain(ids)
    });
    each.map(|id| doc! { "_id": id }).collect()
}

fn unsent(error: mongodb::error::Error) -> Error {
    error::from_driver(error, Effect::None)
}
