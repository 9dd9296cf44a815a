//! Wakes the watchers of a stream within one process.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::Notify;

use super::StreamId;
use crate::{Position, model::limits, sync::lock};

/// A reason to look at a stream. It may be lost, late or false, so it decides only when and where a
/// reader looks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hint {
    /// Anything may have changed.
    Changed,
    /// Events were appended, up to each of these positions. A consumer then scans for them without
    /// taking a snapshot.
    Appended(Vec<Position>),
}

/// The watchers in this process. A store feeds it from its own writes and from its database's
/// notifications.
#[derive(Debug, Default)]
pub struct Signals(Mutex<BTreeMap<StreamId, Vec<Weak<Watcher>>>>);

/// A subscription to one stream's hints. It merges those that come while nobody waits, and takes no
/// more room for a million than for one in each partition.
#[derive(Debug)]
pub struct Watch(Arc<Watcher>);

#[derive(Debug, Default)]
struct Watcher {
    hint: Mutex<Option<Hint>>,
    hinted: Notify,
}

impl Hint {
    /// Makes it say what `other` says too, with one position for each partition.
    pub(super) fn merge(&mut self, other: &Self) {
        let is_possible = |position: &Position| position.partition() < limits::PARTITIONS;
        match (&mut *self, other) {
            (Self::Appended(heads), Self::Appended(more)) if more.iter().all(is_possible) => {
                for &head in more {
                    match heads.binary_search_by_key(&head.partition(), |it| it.partition()) {
                        Ok(index) => heads[index] = heads[index].max(head),
                        Err(index) => heads.insert(index, head),
                    }
                }
            }
            _ => *self = Self::Changed,
        }
    }

    /// The hint that says nothing, to merge others into.
    pub(super) const EMPTY: Self = Self::Appended(Vec::new());
}

impl Signals {
    /// Subscribes to the hints for `stream` from now on.
    pub fn watch(&self, stream: StreamId) -> Watch {
        let (watcher, mut streams) = (Arc::default(), lock(&self.0));
        let watchers = streams.entry(stream).or_default();
        watchers.retain(|watcher| watcher.strong_count() > 0);
        watchers.push(Arc::downgrade(&watcher));
        Watch(watcher)
    }

    /// Tells the watchers of `stream` that anything may have changed.
    pub fn wake(&self, stream: StreamId) {
        self.hint(stream, &Hint::Changed);
    }

    /// Gives `hint` to the watchers of `stream`.
    pub fn hint(&self, stream: StreamId, hint: &Hint) {
        let mut streams = lock(&self.0);
        if streams.get_mut(&stream).is_some_and(|watchers| !tell(watchers, hint)) {
            streams.remove(&stream);
        }
    }

    /// Wakes every watcher, as after a reconnect, when hints may have been missed.
    pub fn wake_all(&self) {
        lock(&self.0).retain(|_, watchers| tell(watchers, &Hint::Changed));
    }

    /// Whether somebody is watching `stream`.
    pub fn is_watched(&self, stream: StreamId) -> bool {
        lock(&self.0).get(&stream).is_some_and(|watchers| any_left(watchers))
    }

    /// The streams that somebody is watching.
    pub fn watched(&self) -> Vec<StreamId> {
        let mut streams = lock(&self.0);
        streams.retain(|_, watchers| any_left(watchers));
        streams.keys().copied().collect()
    }
}

fn any_left(watchers: &[Weak<Watcher>]) -> bool {
    watchers.iter().any(|watcher| watcher.strong_count() > 0)
}

/// Says whether any of `watchers` is left.
fn tell(watchers: &mut Vec<Weak<Watcher>>, hint: &Hint) -> bool {
    watchers.retain(|watcher| {
        let Some(watcher) = watcher.upgrade() else { return false };
        lock(&watcher.hint).get_or_insert(Hint::EMPTY).merge(hint);
        watcher.hinted.notify_one();
        true
    });
    !watchers.is_empty()
}

impl Watch {
    /// Waits for a hint, and returns all that have come since the last call as one. Cancel safe.
    pub(crate) async fn next(&mut self) -> Hint {
        loop {
            if let Some(hint) = lock(&self.0.hint).take() {
                return hint;
            }
            self.0.hinted.notified().await;
        }
    }

    /// Waits for a hint. Those that have come since the last call count as one. Cancel safe.
    pub async fn changed(&mut self) {
        self.next().await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn appended(heads: &[(u32, u64)]) -> Hint {
        Hint::Appended(heads.iter().map(|&(partition, at)| Position::new(partition, at)).collect())
    }

    fn merged(hints: &[Hint]) -> Option<Hint> {
        let signals = Signals::default();
        let mut watch = signals.watch(StreamId(1));
        hints.iter().for_each(|hint| signals.hint(StreamId(1), hint));
        let merged = watch.next().now_or_never();
        assert_eq!(watch.next().now_or_never(), None);
        merged
    }

    #[test]
    fn hints_merge_into_one_that_says_no_less() {
        let appends = [appended(&[(3, 7), (0, 2)]), appended(&[(3, 5), (0, 4), (0, 3)])];
        assert_eq!(merged(&[]), None);
        assert_eq!(merged(&appends), Some(appended(&[(0, 4), (3, 7)])));
        assert_eq!(merged(&[Hint::Changed, appended(&[(0, 1)])]), Some(Hint::Changed));
        assert_eq!(merged(&[appended(&[(0, 1)]), Hint::Changed]), Some(Hint::Changed));
    }

    #[test]
    fn partitions_that_no_stream_has_take_no_room() {
        assert_eq!(merged(&[appended(&[(limits::PARTITIONS, 1)])]), Some(Hint::Changed));
    }
}
