//! Keeps conditions on one key apart, where one of them is inside a caller's transaction.
//!
//! The lock is an uncommitted write of a document that never exists: any other transaction that writes
//! it has a write conflict. A conditional `Log::append` takes it in a transaction of its own, which it
//! aborts. That costs three round trips, so it does so only on a stream that has had such a caller.

use std::time::Duration;

use mongodb::{
    ClientSession, Collection,
    bson::{Document, doc, rawdoc},
    error::Result as DriverResult,
    options::ReadPreference,
};
use rheo_core::{Error, ErrorKind, Result, store::StreamRef};
use tokio::time::{Instant, sleep};

use crate::{
    catalog,
    connection::Connection,
    error::{self, Effect, WRITE_CONFLICT},
    snapshot, transaction,
};

/// How long a stream's first such caller waits, in microseconds, for appends that began before they
/// had to lock.
const NOTICE: i64 = 1_000_000;

/// The longest pause between tries for a lock.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// A lock that Rheo's own append holds.
pub(crate) struct KeyLock(ClientSession);

impl KeyLock {
    /// Waits for the lock, for at most one timeout.
    pub(crate) async fn take(db: &Connection, stream: &StreamRef, key: &str) -> Result<Self> {
        let began = Instant::now();
        loop {
            let session = db.in_time(db.database().client().start_session()).await;
            let mut lock = Self(session.map_err(unsent)?);
            let taken = match lock.begin(db, stream, key).await {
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
            if began.elapsed() >= db.timeout {
                let message = format!("an open transaction has a condition on key {key:?}; end it");
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            sleep(began.elapsed().min(LONGEST_PAUSE).mul_f32(fastrand::f32())).await;
        }
    }

    async fn begin(&mut self, db: &Connection, stream: &StreamRef, key: &str) -> DriverResult<()> {
        let start = self.0.start_transaction().write_concern(transaction::durable());
        start.selection_criteria(ReadPreference::Primary.into()).await?;
        write(db, &mut self.0, stream, key).await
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
    key: &str,
) -> Result<()> {
    require(db, stream).await?;
    write(db, session, stream, key).await.map_err(unsent)?;
    let remove = db.in_time(locks(db).delete_one(id(stream, key)).session(session)).await;
    remove.map_err(unsent)?;
    catch_up(db).await
}

/// Returns once every conditional append to the stream takes the lock.
async fn require(db: &Connection, stream: &StreamRef) -> Result<()> {
    loop {
        let ends = snapshot::ends(db, stream, &[]).await?;
        let Some(since) = ends.key_locks_since else {
            let note = rawdoc! { "$max": { "key_locks_since": ends.now } };
            db.update(&db.names.streams, rawdoc! { "q": catalog::this(stream), "u": note }).await?;
            continue;
        };
        if (since..since + NOTICE).contains(&ends.now) {
            sleep(Duration::from_micros((since + NOTICE - ends.now).cast_unsigned())).await;
        }
        return Ok(());
    }
}

async fn write(
    db: &Connection,
    session: &mut ClientSession,
    stream: &StreamRef,
    key: &str,
) -> DriverResult<()> {
    let (locks, change) = (locks(db), doc! { "$inc": { "taken": 1 } });
    db.in_time(locks.update_one(id(stream, key), change).upsert(true).session(session))
        .await
        .map(drop)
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

fn id(stream: &StreamRef, key: &str) -> Document {
    doc! { "_id": { "stream": stream.id.0, "key": key } }
}

fn unsent(error: mongodb::error::Error) -> Error {
    error::from_driver(error, Effect::None)
}
