//! Sends a suspect out alone, so that if the process dies again, the right event is blamed.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

/// How often to ask again for a permit that another consumer has.
const ASK_AGAIN: Duration = Duration::from_millis(20);

/// How long the permit is kept for a stream that has stopped asking for events.
const UNUSED: Duration = Duration::from_secs(1);

/// Which claims may be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Usual,
    /// None: other work is draining, or a suspect is out.
    Hold,
    /// One suspect.
    Solo,
}

/// What isolation needs to know of its consumer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Activity {
    pub(super) suspect_ready: bool,
    /// A suspect is leased, and its verdict is not durable yet.
    pub(super) suspect_out: bool,
    pub(super) has_room: bool,
    pub(super) stream_waiting: bool,
    /// Nothing is out, and every verdict is durable.
    pub(super) drained: bool,
    pub(super) lease: Duration,
}

#[derive(Debug)]
pub(super) struct Isolation {
    permits: Arc<Semaphore>,
    /// The process-wide permit, and since when it has been held.
    permit: Option<(OwnedSemaphorePermit, Instant)>,
    solo_since: Option<Instant>,
}

impl Isolation {
    pub(super) fn new(permits: Arc<Semaphore>) -> Self {
        Self { permits, permit: None, solo_since: None }
    }

    pub(super) fn is_active(&self) -> bool {
        self.permit.is_some()
    }

    pub(super) fn release(&mut self) {
        self.permit = None;
    }

    /// What may be claimed now, and when time alone could change that.
    ///
    /// Neither wait is longer than a lease. A guard that the user keeps until more events come, as
    /// in `chunks`, would otherwise hang the consumer.
    pub(super) fn mode(&mut self, activity: Activity, now: Instant) -> (Mode, Option<Instant>) {
        if activity.suspect_out {
            let until = *self.solo_since.get_or_insert(now) + activity.lease;
            return if now < until { (Mode::Hold, Some(until)) } else { (Mode::Usual, None) };
        }
        self.solo_since = None;
        let idle = activity.drained && !activity.stream_waiting;
        self.permit.take_if(|(_, since)| !activity.suspect_ready || idle && now >= *since + UNUSED);
        let asking = activity.suspect_ready && activity.has_room;
        if asking && self.permit.is_none() {
            self.permit = self.permits.clone().try_acquire_owned().ok().map(|permit| (permit, now));
        }
        let Some((_, since)) = self.permit else {
            return (Mode::Usual, asking.then(|| now + ASK_AGAIN));
        };
        let until = since + activity.lease;
        if activity.stream_waiting && (activity.drained || now >= until) {
            return (Mode::Solo, None);
        }
        (Mode::Hold, [until, since + UNUSED].into_iter().filter(|&at| at > now).min())
    }
}
