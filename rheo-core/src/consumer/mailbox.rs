//! The lock around a desk, and the wake-ups that follow from changing it.

use std::{
    mem,
    sync::{Arc, Mutex},
};

use tokio::{sync::Notify, time::Instant};

use super::desk::Desk;
use crate::sync::lock;

#[derive(Debug)]
pub(super) struct Mailbox {
    pub(super) stream: Arc<str>,
    pub(super) group: Arc<str>,
    desk: Mutex<Desk>,
    pub(super) session: Notify,
    pub(super) watchers: Notify,
}

impl Mailbox {
    pub(super) fn new(stream: Arc<str>, group: Arc<str>, partitions: u32) -> Self {
        let desk = Mutex::new(Desk::new(partitions, Instant::now()));
        Self { stream, group, desk, session: Notify::new(), watchers: Notify::new() }
    }

    /// Works on the desk from the user's side.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Desk, Instant) -> T) -> T {
        let (result, wake_session) = self.run(work);
        if wake_session {
            self.session.notify_one();
        }
        result
    }

    /// Works on the desk, and says whether that leaves the session something new to look at.
    pub(super) fn run<T>(&self, work: impl FnOnce(&mut Desk, Instant) -> T) -> (T, bool) {
        let mut desk = lock(&self.desk);
        // Read under the lock, so that the desk never sees time go backwards.
        let result = work(&mut desk, Instant::now());
        let wakes = mem::take(&mut desk.wakes);
        drop(desk);
        if let Some(stream) = wakes.stream {
            stream.wake();
        }
        if wakes.watchers {
            self.watchers.notify_waiters();
        }
        (result, wakes.session)
    }
}
