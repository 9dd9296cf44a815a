//! Checkpoints and inbox documents, written in the same transaction as the application's own.
//!
//! The server keeps a dead client's transaction open for a minute, and with it the checkpoint. So
//! each transaction's session is first noted outside it, and whoever finds the checkpoint taken ends
//! those that have been noted for longer than a lease.

use std::time::Duration;

use mongodb::{
    ClientSession, Collection,
    bson::{Binary, Document, doc, rawdoc, spec::BinarySubtype},
    error::Error as DriverError,
    options::{CollectionOptions, ReadConcern, ReadPreference, WriteConcern},
};
use rheo_core::{
    Error, ErrorKind, Lag, Record, Result,
    store::{CheckpointLock, Inbox, InboxRow, InboxRows, ReadModel, Work},
};
use serde::Deserialize;

use crate::{
    MongoLog,
    command::find,
    connection::Connection,
    deletion,
    document::array,
    error::{self, DUPLICATE_KEY, Effect},
    transaction::durable,
};

/// The server's code for a transaction that it has aborted.
const NO_SUCH_TRANSACTION: i32 = 251;

/// The most sessions that are ended at a time. There is one for each process that has died.
const STALE_SESSIONS: usize = 100;

/// A [`Projector`](rheo_core::Projector) gets a session of the [database](MongoLog::database)'s
/// client, to pass to each of its operations. It needs a replica set or a sharded cluster.
impl ReadModel for MongoLog {
    type Tx = ClientSession;

    async fn transact(&self, lock: &CheckpointLock, work: Work<ClientSession>) -> Result<()> {
        let db = &*self.store.db;
        db.check_replicated("a projector")?;
        let mut session =
            db.in_time(db.database().client().start_session()).await.map_err(unsent)?;
        // Only a hint, so it need not wait for a majority or the journal.
        let sessions = collection(db, &db.names.sessions, WriteConcern::nodes(1));
        let own = doc! { "_id": session.id() };
        let note = doc! { "$set": { "of": id(lock) }, "$currentDate": { "since": true } };
        let noted = db.in_time(sessions.update_one(own.clone(), note).upsert(true)).await;

        let result = match noted {
            Ok(_) => project(db, &mut session, lock, work).await,
            Err(error) => Err(unsent(error)),
        };
        if result.as_ref().is_err_and(Error::is_transient) {
            // It may still be open, so it must stay noted until it has been ended.
            if end(db, vec![session.id().clone()]).await.is_err() {
                db.abandoned.lock().await.push(session);
                return result;
            }
            // If this fails too, the next try does it again.
            _ = end_stale(db, lock).await;
        } else if db.in_time(sessions.delete_one(own)).await.is_err() {
            // Back in the driver's pool, it could be ended in the middle of somebody else's work.
            db.abandoned.lock().await.push(session);
        }
        result
    }
}

async fn project(
    db: &Connection,
    session: &mut ClientSession,
    lock: &CheckpointLock,
    work: Work<ClientSession>,
) -> Result<()> {
    let start = (session.start_transaction())
        .read_concern(ReadConcern::snapshot())
        .write_concern(durable())
        .selection_criteria(ReadPreference::Primary.into())
        .max_commit_time(db.timeout);
    db.in_time(start).await.map_err(unsent)?;

    // Only a write locks a document.
    let (checkpoints, key) =
        (collection(db, &db.names.checkpoints, durable()), doc! { "_id": id(lock) });
    let take = checkpoints.find_one_and_update(key.clone(), doc! { "$inc": { "turn": 1i64 } });
    let found = db.in_time(take.upsert(true).session(&mut *session)).await.map_err(unsent)?;
    let stored = found.map(|found| found.get_binary_generic("checkpoint").cloned());
    let stored = stored.transpose().map_err(error::damaged)?;

    let Some(bytes) = work(session, stored).await else {
        return db.in_time(session.abort_transaction()).await.map_err(unsent);
    };
    let set = doc! { "$set": { "checkpoint": Binary { subtype: BinarySubtype::Generic, bytes } } };
    // A failed write aborts the transaction, even if the projector ignores the error. Calling that
    // an outage would bring the same batch back for ever.
    let aborted = |error: DriverError| match error::has_code(&error, NO_SUCH_TRANSACTION) {
        true => Error::new(
            ErrorKind::Database,
            "the projector's transaction was aborted; return every error from apply",
        ),
        false => unsent(error),
    };
    db.in_time(checkpoints.update_one(key, set).session(&mut *session)).await.map_err(aborted)?;
    let committed = db.in_time(session.commit_transaction()).await;
    committed.map_err(|error| error::unconfirmed(&error.kind.to_string()))
}

/// Ends the transactions that have had, or waited for, this checkpoint for longer than a lease.
async fn end_stale(db: &Connection, lock: &CheckpointLock) -> Result<()> {
    #[derive(Deserialize)]
    struct Noted {
        #[serde(rename = "_id")]
        session: Document,
    }
    let filter = rawdoc! {
        "of": { "stream": lock.stream.as_str(), "name": lock.name.as_str() },
        "$expr": { "$gt": [{ "$subtract": ["$$NOW", "$since"] }, milliseconds(lock.lease)] },
    };
    let stale: Vec<Noted> = db.all(find(&db.names.sessions, filter, STALE_SESSIONS)).await?;
    if stale.is_empty() {
        return Ok(());
    }
    end(db, stale.into_iter().map(|noted| noted.session).collect()).await
}

/// Aborts whatever these sessions have open, and forgets them.
async fn end(db: &Connection, sessions: Vec<Document>) -> Result<()> {
    let admin = db.database().client().database("admin");
    db.in_time(admin.run_command(doc! { "killSessions": &sessions })).await.map_err(unsent)?;
    let noted = collection(db, &db.names.sessions, WriteConcern::nodes(1));
    db.in_time(noted.delete_many(doc! { "_id": { "$in": sessions } }))
        .await
        .map(drop)
        .map_err(unsent)
}

fn id(lock: &CheckpointLock) -> Document {
    doc! { "stream": &lock.stream, "name": &lock.name }
}

fn collection(db: &Connection, name: &str, concern: WriteConcern) -> Collection<Document> {
    let options = CollectionOptions::builder().write_concern(concern).build();
    db.database().collection_with_options(name, options)
}

fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// The error for a step of a transaction that will not commit.
fn unsent(error: DriverError) -> Error {
    let raced = error::has_code(&error, DUPLICATE_KEY);
    let error = error::from_driver(error, Effect::None);
    if raced { error::as_kind(ErrorKind::Unavailable, error) } else { error }
}

impl MongoLog {
    /// Notes in the transaction that `session` is in that `group` has dealt with `record`, and says
    /// whether this is the first time. Do the work only if it is, commit with a majority write
    /// concern, and then ack: it takes effect exactly once.
    ///
    /// The record may come from a log in any database. Start the transaction first; the driver
    /// gives Rheo no way to check.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) on a standalone server. After any other error, or if
    /// this is cancelled, abort the transaction. The error [is transient](Error::is_transient) if
    /// another transaction is at work on the same record.
    pub async fn first_time(
        &self,
        session: &mut ClientSession,
        group: &str,
        record: &Record,
    ) -> Result<bool> {
        let db = &*self.store.db;
        db.check_replicated("first_time")?;
        let InboxRow { stream, group, partition, sequence, id, .. } = InboxRow::new(group, record)?;
        self.noted(group, record);
        let key = doc! { "_id": { "stream": stream, "group": group, "partition": partition, "sequence": sequence, "id": id } };
        // An insert that met a duplicate would abort the transaction.
        let inbox = collection(db, &db.names.inbox, durable());
        let note = inbox.update_one(key, doc! { "$currentDate": { "noted": true } }).upsert(true);
        Ok(db.in_time(note.session(session)).await.map_err(unsent)?.upserted_id.is_some())
    }

    /// Removes what [`first_time`](Self::first_time) noted for the group of `lag`, where that is
    /// behind its frontier and older than `keep`. A stream with a retention policy needs no such
    /// call: what has been trimmed is pruned unasked. Returns how many documents went.
    ///
    /// An event counts as new once its document has gone, so `keep` should outlast your slowest
    /// handler, and any redrive or seek that must not repeat the work.
    pub async fn prune_inbox(&self, lag: &Lag, keep: Duration) -> Result<u64> {
        self.delete_behind(lag, keep).await
    }
}

impl Inbox for MongoLog {
    async fn delete(&self, rows: &InboxRows) -> Result<u64> {
        let InboxRows { stream, group, partition, sequences, but, age, .. } = rows;
        let (db, stream, group) = (&*self.store.db, stream.as_str(), group.as_str());
        // Documents compare field by field, so this is one range of the index on `_id`.
        let bound = |sequence: i64| {
            rawdoc! { "stream": stream, "group": group, "partition": *partition, "sequence": sequence }
        };
        let filter = rawdoc! {
            "_id": { "$gte": bound(*sequences.start()), "$lt": bound(sequences.end().saturating_add(1)) },
            "_id.sequence": { "$nin": array(but.iter().copied()) },
            "$expr": { "$gte": [{ "$subtract": ["$$NOW", "$noted"] }, milliseconds(*age)] },
        };
        deletion::in_steps(db, &db.names.inbox, filter).await
    }
}
