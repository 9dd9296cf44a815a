//! Wakes consumers in other processes.
//!
//! A hint replaces the stream's document in the signals collection. One change stream follows that
//! collection and the outbox, whose events appear when their transaction commits. Following the
//! events themselves would send each process a message for each event.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use mongodb::bson::{oid::ObjectId, rawdoc};
use rheo_core::{
    Result,
    store::{Signals, StreamId, Watch},
};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::{connection::Connection, document::array};

/// The least time between two sends. Each is a journaled write, beside the appends that it tells of.
const SPACING: Duration = Duration::from_millis(10);
/// The time before a failed change stream is opened again. Consumers poll about as often.
const REOPEN: Duration = Duration::from_secs(1);

/// A store's hints, with the tasks that send and receive them.
#[derive(Debug)]
pub(crate) struct Notifier {
    shared: Arc<Shared>,
    tasks: Vec<AbortOnDropHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    db: Arc<Connection>,
    /// Marks this store's own hints, which have woken its watchers already.
    origin: ObjectId,
    signals: Signals,
    unsent: Mutex<BTreeSet<StreamId>>,
    /// Held while hints are on their way, so that closing waits for them.
    sending: tokio::sync::Mutex<()>,
    signalled: Notify,
    watched: Notify,
}

impl Notifier {
    pub(crate) fn start(db: Arc<Connection>, listen: bool) -> Self {
        let shared = Arc::new(Shared {
            db,
            origin: ObjectId::new(),
            signals: Signals::default(),
            unsent: Mutex::default(),
            sending: tokio::sync::Mutex::default(),
            signalled: Notify::new(),
            watched: Notify::new(),
        });
        let mut tasks = Vec::new();
        if shared.db.is_replicated() {
            tasks.push(tokio::spawn(shared.clone().keep_sending()));
            tasks.extend(listen.then(|| tokio::spawn(shared.clone().keep_listening())));
        }
        Self { shared, tasks: tasks.into_iter().map(AbortOnDropHandle::new).collect() }
    }

    pub(crate) fn signal(&self, stream: StreamId) {
        self.shared.signals.wake(stream);
        if self.shared.db.is_replicated() {
            self.shared.unsent.lock().unwrap_or_else(PoisonError::into_inner).insert(stream);
            self.shared.signalled.notify_one();
        }
    }

    pub(crate) fn watch(&self, stream: StreamId) -> Watch {
        let watch = self.shared.signals.watch(stream);
        self.shared.watched.notify_one();
        watch
    }

    pub(crate) async fn close(&self) {
        // A hint is not worth a long wait for a database that is down.
        let _ = tokio::time::timeout(REOPEN, self.shared.send()).await;
        self.tasks.iter().for_each(AbortOnDropHandle::abort);
    }
}

impl Shared {
    async fn keep_sending(self: Arc<Self>) {
        loop {
            self.signalled.notified().await;
            self.send().await;
            tokio::time::sleep(SPACING).await;
        }
    }

    async fn send(&self) {
        let _sending = self.sending.lock().await;
        let streams =
            std::mem::take(&mut *self.unsent.lock().unwrap_or_else(PoisonError::into_inner));
        if streams.is_empty() {
            return;
        }
        let updates = array(streams.into_iter().map(|StreamId(id)| {
            // A replacement that changed nothing would not reach the change stream.
            let hint = rawdoc! { "stream": id, "origin": self.origin, "nonce": fastrand::i64(..) };
            rawdoc! { "q": { "_id": id }, "u": hint, "upsert": true }
        }));
        let signals = self.db.names.signals.as_str();
        let update = rawdoc! { "update": signals, "updates": updates, "ordered": false };
        if let Err(error) = self.db.write(update).await {
            tracing::debug!(%error, "a hint to other processes was lost; they will poll");
        }
    }

    async fn keep_listening(self: Arc<Self>) {
        self.watched.notified().await;
        loop {
            let Err(error) = self.listen().await;
            tracing::debug!(%error, "the change stream ended; consumers poll until it is back");
            tokio::time::sleep(REOPEN).await;
        }
    }

    /// Starts from the present each time: a resume token that has left the oplog fails for ever.
    async fn listen(&self) -> Result<Infallible> {
        let names = &self.db.names;
        let watch = rawdoc! { "aggregate": 1, "cursor": {}, "pipeline": [
            { "$changeStream": {} },
            { "$match": {
                "ns.coll": { "$in": [names.signals.as_str(), names.outbox.as_str()] },
                "operationType": { "$in": ["insert", "replace"] },
                "fullDocument.origin": { "$ne": self.origin },
            } },
            { "$project": { "stream": "$fullDocument.stream" } },
        ] };
        let mut changes = self.db.changes(watch).await?;
        self.signals.wake_all();
        loop {
            for change in self.db.next(&mut changes).await?.documents()? {
                if let Ok(stream) = change?.get_i64("stream") {
                    self.signals.wake(StreamId(stream));
                }
            }
        }
    }
}
