//! Wakes consumers in other processes.
//!
//! A hint replaces the stream's document in the signals collection. One change stream follows that
//! collection and the outbox, whose events appear when their transaction commits. Following the
//! events themselves would send each process a message for each event.

use std::{sync::Arc, time::Duration};

use mongodb::bson::{oid::ObjectId, rawdoc};
use rheo_core::{
    BoxError, Result,
    store::{Channel, Hint, Notifier, Signals, StreamId, async_trait},
};

use crate::{connection::Connection, document::array};

/// The least time between two sends. Each is a journaled write, beside the appends that it tells of.
const SPACING: Duration = Duration::from_millis(10);

/// The store's notifier. A standalone server has no change streams, so its hints stay here.
pub(crate) fn start(db: &Arc<Connection>, listen: bool) -> Notifier {
    let channel = || Arc::new(ChangeStream { db: db.clone(), origin: ObjectId::new() }) as _;
    Notifier::start(db.is_replicated().then(channel), listen)
}

#[derive(Debug)]
struct ChangeStream {
    db: Arc<Connection>,
    /// Marks this store's own hints, which have woken its watchers already.
    origin: ObjectId,
}

#[async_trait]
impl Channel for ChangeStream {
    fn spacing(&self) -> Duration {
        SPACING
    }

    /// Every hint goes as [`Hint::Changed`]. A scan on a false hint's word could show part of an open
    /// batch, which only a snapshot knows to hide.
    async fn send(&self, hints: &[(StreamId, Hint)]) -> Result<()> {
        let updates = array(hints.iter().map(|&(StreamId(id), _)| {
            // A replacement that changed nothing would not reach the change stream.
            let hint = rawdoc! { "stream": id, "origin": self.origin, "nonce": fastrand::i64(..) };
            rawdoc! { "q": { "_id": id }, "u": hint, "upsert": true }
        }));
        let signals = self.db.names.signals.as_str();
        let update = rawdoc! { "update": signals, "updates": updates, "ordered": false };
        self.db.write(update).await.map(drop)
    }

    /// Starts from the present each time: a resume token that has left the oplog fails for ever.
    async fn listen(&self, signals: &Signals) -> Result<(), BoxError> {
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
        signals.wake_all();
        loop {
            for change in self.db.next(&mut changes).await?.documents()? {
                if let Ok(stream) = change?.get_i64("stream") {
                    signals.wake(StreamId(stream));
                }
            }
        }
    }
}
