//! What all the requests of one API share. None of it is needed by another replica.

use std::{collections::BTreeMap, fmt, time::Duration};

use rheo_core::Log;
use tokio::{
    sync::{Mutex, Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    CaptureStatus, Hook, Limits,
    access::Access,
    limits::Budget,
    problem::{Problem, Result},
};

/// Listings and searches that run at once. Each reads a few megabytes at a time.
const SEARCHES: usize = 16;

/// How long a search waits for its turn.
const SEARCH_WAIT: Duration = Duration::from_secs(10);

/// What the builder of an API gathers.
pub(crate) struct Settings {
    pub(crate) log: Log,
    pub(crate) access: Access,
    pub(crate) hooks: BTreeMap<String, Hook>,
    pub(crate) limits: Limits,
    pub(crate) stop: CancellationToken,
    pub(crate) metrics: Option<Box<dyn Fn() -> String + Send + Sync>>,
    pub(crate) captures: Box<dyn Fn() -> Vec<CaptureStatus> + Send + Sync>,
}

pub(crate) struct State {
    pub(crate) settings: Settings,
    pub(crate) requests: Budget,
    /// Apart from the other requests, since anybody can begin to send one.
    pub(crate) webhooks: Budget,
    pub(crate) answers: Budget,
    pub(crate) tails: Budget,
    searches: Semaphore,
    /// When health was last checked, and the problems that were found.
    pub(crate) health: Mutex<Option<(Instant, Vec<String>)>>,
}

impl State {
    pub(crate) fn new(settings: Settings) -> Self {
        let [requests, webhooks, answers, tails] =
            [settings.limits.buffer_bytes; 4].map(Budget::new);
        let (searches, health) = (Semaphore::new(SEARCHES), Mutex::default());
        Self { settings, requests, webhooks, answers, tails, searches, health }
    }

    /// Waits for a turn at reading many events.
    pub(crate) async fn search_turn(&self) -> Result<SemaphorePermit<'_>> {
        let turn = timeout(SEARCH_WAIT, self.searches.acquire()).await;
        let turn = turn.ok().and_then(std::result::Result::ok);
        turn.ok_or_else(|| {
            Problem::busy("the server has reached its limit of concurrent searches; try again")
        })
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("access", &self.access)
            .field("hooks", &self.hooks)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
