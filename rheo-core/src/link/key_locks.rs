//! Has a log's commands on one entity take turns. Left to race, each of them would read the key's
//! history again whenever another had won.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::{Mutex as AsyncMutex, OwnedMutexGuard},
    time::timeout,
};

use crate::sync::lock;

/// The locks that are held or awaited, by stream and key.
#[derive(Default)]
pub(crate) struct KeyLocks(Mutex<BTreeMap<(String, String), KeyLock>>);

#[derive(Default)]
struct KeyLock {
    mutex: Arc<AsyncMutex<()>>,
    users: usize,
}

pub(crate) struct KeyGuard<'a> {
    locks: &'a KeyLocks,
    name: (String, String),
    held: Option<OwnedMutexGuard<()>>,
}

impl KeyLocks {
    /// Waits behind the earlier callers, but for no longer than `patience`. The lock only saves work,
    /// so an outage, or a holder that is no longer polled, need not hold up the callers one by one.
    pub(crate) async fn lock(&self, stream: &str, key: &str, patience: Duration) -> KeyGuard<'_> {
        let name = (stream.to_owned(), key.to_owned());
        let mutex = {
            let mut locks = lock(&self.0);
            let entry = locks.entry(name.clone()).or_default();
            entry.users += 1;
            entry.mutex.clone()
        };
        let mut guard = KeyGuard { locks: self, name, held: None };
        guard.held = timeout(patience, mutex.lock_owned()).await.ok();
        guard
    }
}

impl Drop for KeyGuard<'_> {
    fn drop(&mut self) {
        let mut locks = lock(&self.locks.0);
        if let Some(entry) = locks.get_mut(&self.name) {
            entry.users -= 1;
            if entry.users == 0 {
                locks.remove(&self.name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_the_same_key_waits_and_nothing_is_left_behind() {
        let (locks, patience) = (KeyLocks::default(), Duration::from_secs(30));
        let first = locks.lock("s", "a", patience).await;
        assert!(locks.lock("s", "b", patience).await.held.is_some());
        assert!(locks.lock("s", "a", patience).now_or_never().is_none());
        assert!(locks.lock("s", "a", patience).await.held.is_none());
        drop(first);
        assert!(lock(&locks.0).is_empty());
    }
}
