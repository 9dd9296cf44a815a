//! The lock around a [`LeaseState`], and the wake-ups that follow from changing it.

use std::{
    mem,
    sync::{Arc, Mutex},
};

use tokio::{sync::Notify, time::Instant};

use super::lease_state::{DROPPED, LeaseState};
use crate::{catalog::Settings, sync::lock};

/// Shared by one consumer's stream, its guards, its controls and its driver.
#[derive(Debug)]
pub(super) struct Mailbox {
    pub(super) stream: Arc<str>,
    pub(super) group: Arc<str>,
    /// The group's settings, as the session last loaded them.
    pub(super) settings: Mutex<Option<Arc<Settings>>>,
    state: Mutex<LeaseState>,
    pub(super) session: Notify,
    pub(super) watchers: Notify,
}

impl Mailbox {
    pub(super) fn new(stream: Arc<str>, group: Arc<str>, partitions: u32) -> Self {
        let state = Mutex::new(LeaseState::new(partitions, Instant::now()));
        let settings = Mutex::default();
        Self { stream, group, settings, state, session: Notify::new(), watchers: Notify::new() }
    }

    /// Works on the state from the user's side.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut LeaseState, Instant) -> T) -> T {
        let (result, wake_session) = self.run(work);
        if wake_session {
            self.session.notify_one();
        }
        result
    }

    /// Works on the state, and says whether that leaves the session something new to look at.
    pub(super) fn run<T>(&self, work: impl FnOnce(&mut LeaseState, Instant) -> T) -> (T, bool) {
        let mut state = lock(&self.state);
        // Read under the lock, so that the state never sees time go backwards.
        let result = work(&mut state, Instant::now());
        let wakes = mem::take(&mut state.wakes);
        drop(state);
        if let Some(stream) = wakes.stream {
            stream.wake();
        }
        if wakes.watchers {
            self.watchers.notify_waiters();
        }
        let (stream, group) = (&*self.stream, &*self.group);
        for position in wakes.dropped {
            tracing::warn!(stream, group, %position, "a delivery was {DROPPED}");
        }
        (result, wakes.session)
    }
}
