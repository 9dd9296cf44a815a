//! The lock around a consumer's state, and the wake-ups that follow from changing it.

use std::{
    mem,
    sync::{Arc, Mutex, OnceLock},
};

use tokio::{sync::Notify, time::Instant};

use super::{
    lease_state::{DROPPED, LeaseState, Wakes},
    member::Member,
};
use crate::{catalog::Settings, sync::lock};

/// Shared by one consumer's stream, its guards, its controls and its driver.
#[derive(Debug)]
pub(super) struct Mailbox {
    pub(super) stream: Arc<str>,
    pub(super) group: Arc<str>,
    /// The group's settings, as the session last loaded them.
    pub(super) settings: Mutex<Option<Arc<Settings>>>,
    member: Mutex<Member>,
    /// Wakes the driver, which sets it before it first looks.
    pub(super) driver: OnceLock<Arc<Notify>>,
    pub(super) watchers: Notify,
}

impl Mailbox {
    pub(super) fn new(stream: Arc<str>, group: Arc<str>, member: Member) -> Self {
        let (member, (settings, driver, watchers)) = (Mutex::new(member), Default::default());
        Self { stream, group, settings, member, driver, watchers }
    }

    /// Works on the state from the user's side.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut LeaseState, Instant) -> T) -> T {
        let mut member = lock(&self.member);
        // Read under the lock, so that the state never sees time go backwards.
        let result = work(&mut member.leases, Instant::now());
        let wakes = mem::take(&mut member.leases.wakes);
        member.has_news |= wakes.session;
        drop(member);
        if self.wake(wakes)
            && let Some(driver) = self.driver.get()
        {
            driver.notify_one();
        }
        result
    }

    /// Works on all of a session's members, and says whether that leaves it something new to look at.
    /// Only their driver ever holds more than one of these locks.
    pub(super) fn with_all<'a, T>(
        mailboxes: impl Iterator<Item = &'a Self> + Clone,
        work: impl FnOnce(&mut [&mut Member], Instant) -> T,
    ) -> (T, bool) {
        let mut locked: Vec<_> = mailboxes.clone().map(|mailbox| lock(&mailbox.member)).collect();
        let result =
            work(&mut Vec::from_iter(locked.iter_mut().map(|it| &mut **it)), Instant::now());
        let wakes: Vec<_> =
            locked.into_iter().map(|mut it| mem::take(&mut it.leases.wakes)).collect();
        (result, mailboxes.zip(wakes).fold(false, |again, (it, wakes)| it.wake(wakes) | again))
    }

    /// Wakes the user's side, and says whether the session should look too.
    fn wake(&self, wakes: Wakes) -> bool {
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
        wakes.session
    }
}
