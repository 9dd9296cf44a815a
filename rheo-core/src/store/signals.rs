//! Wakes the watchers of a stream within one process.

use std::{collections::BTreeMap, sync::Mutex};

use tokio::sync::watch;

use super::StreamId;
use crate::sync::lock;

/// The watchers in this process. A store feeds it from its own writes and from its database's
/// notifications.
#[derive(Debug, Default)]
pub struct Signals(Mutex<BTreeMap<StreamId, watch::Sender<()>>>);

/// A subscription to one stream's hints. It remembers a hint that comes while nobody waits, and
/// takes no more room for a million than for one.
#[derive(Debug)]
pub struct Watch(watch::Receiver<()>);

impl Signals {
    /// Subscribes to the hints for `stream` from now on.
    pub fn watch(&self, stream: StreamId) -> Watch {
        Watch(lock(&self.0).entry(stream).or_default().subscribe())
    }

    /// Wakes the watchers of `stream`.
    pub fn wake(&self, stream: StreamId) {
        let mut streams = lock(&self.0);
        if streams.get(&stream).is_some_and(|watchers| watchers.send(()).is_err()) {
            streams.remove(&stream);
        }
    }

    /// Wakes every watcher, as after a reconnect, when hints may have been missed.
    pub fn wake_all(&self) {
        lock(&self.0).retain(|_, watchers| watchers.send(()).is_ok());
    }

    /// The streams that somebody is watching.
    pub fn watched(&self) -> Vec<StreamId> {
        let mut streams = lock(&self.0);
        streams.retain(|_, watchers| !watchers.is_closed());
        streams.keys().copied().collect()
    }
}

impl Watch {
    /// Waits for a hint that came after the last one that this returned for. Cancel safe.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
