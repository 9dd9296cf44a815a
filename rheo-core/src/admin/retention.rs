//! Retention policies, and trims that are asked for.

use std::{fmt, sync::Arc, time::Duration};

use super::awaitable;
use crate::{
    ErrorKind, Result, Trimmed,
    catalog::{Catalog, Policy},
    link::Link,
    model::time,
    retention::{
        Enforcers, TrimOptions, delete_tombstones, delete_trimmed, drop_from_pages, holds_state,
        raise_floors,
    },
    store::Ledgers,
};

/// A stream's retention policy. [`Retain`] explains each limit. With none, it keeps everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retention {
    /// How long an event is kept.
    pub max_age: Option<Duration>,
    /// How many events are kept.
    pub max_events: Option<u64>,
    /// How many bytes of payloads are kept.
    pub max_bytes: Option<u64>,
}

impl Retention {
    pub(super) fn of(policy: Policy) -> Self {
        let Policy { max_age, max_events, max_bytes, .. } = policy;
        Self { max_age: max_age.map(time::duration), max_events, max_bytes }
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let age = self.max_age.and_then(|age| jiff::SignedDuration::try_from(age).ok());
        let limits = [
            age.map(|age| format!("{age:#}")),
            self.max_events.map(|events| format!("{events} events")),
            self.max_bytes.map(|bytes| format!("{bytes} bytes")),
        ];
        let limits: Vec<_> = limits.into_iter().flatten().collect();
        if limits.is_empty() { f.write_str("everything") } else { f.write_str(&limits.join(", ")) }
    }
}

/// A retention policy about to be set, from [`Log::retain`](crate::Log::retain). Await it.
///
/// Each limit is for the whole stream, and an event goes once it is past any of them. The events
/// that were recorded first go first, whatever their partition.
#[derive(Debug)]
#[must_use = "no policy is set until this is awaited"]
pub struct Retain {
    link: Arc<Link>,
    enforcers: Arc<Enforcers>,
    stream: String,
    limits: Policy,
}

impl Retain {
    pub(crate) fn new(link: Arc<Link>, enforcers: Arc<Enforcers>, stream: &str) -> Self {
        Self { link, enforcers, stream: stream.to_owned(), limits: Policy::default() }
    }

    /// Keeps an event for this long after it was recorded. Its own time plays no part.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.limits.max_age = Some(time::micros(age));
        self
    }

    /// Keeps this many events.
    pub fn max_events(mut self, events: u64) -> Self {
        self.limits.max_events = Some(events);
        self
    }

    /// Keeps this many bytes of payloads, as they were appended. Indexes and the other fields take
    /// a few hundred more for each event.
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.limits.max_bytes = Some(bytes);
        self
    }

    /// Says what this policy would remove now, and changes nothing.
    pub async fn dry_run(self) -> Result<Trimmed> {
        let options = TrimOptions { limits: Some(self.limits), ..TrimOptions::default() };
        Trim { link: self.link, stream: self.stream, options }.dry_run().await
    }

    async fn run(self, link: Arc<Link>) -> Result<Retention> {
        let mut view = link.view(&self.stream, Ledgers::None).await?;
        loop {
            let Policy { max_age, max_events, max_bytes, .. } = self.limits;
            let policy = Policy { max_age, max_events, max_bytes, ..view.catalog.policy };
            if policy.holds_state && self.limits.has_limits() {
                return Err(holds_state(&view.stream));
            }
            let next = Catalog { policy, ..view.catalog.clone() };
            if next == view.catalog || link.swap_catalog(&view, &next).await? {
                self.enforcers.policy_changed(&link, &view.stream, policy.has_limits());
                return Ok(Retention::of(policy));
            }
            view = link.view_of(&view.stream, Ledgers::None).await?;
        }
    }
}

awaitable!(Retain => Retention);

/// A trim about to be made, from [`Log::trim`](crate::Log::trim). Await it.
#[derive(Clone, Debug)]
#[must_use = "nothing is trimmed until this is awaited"]
pub struct Trim {
    link: Arc<Link>,
    stream: String,
    options: TrimOptions,
}

impl Trim {
    pub(crate) fn new(link: Arc<Link>, stream: &str) -> Self {
        Self { link, stream: stream.to_owned(), options: TrimOptions::default() }
    }

    /// Keeps the newest `events` of the stream, whatever its policy says.
    pub fn keep(mut self, events: u64) -> Self {
        self.options.limits = Some(Policy { max_events: Some(events), ..Policy::default() });
        self
    }

    /// Also removes events that groups have not settled. Each counts them as
    /// [`missed`](crate::Lag::missed), and its consumers log a warning.
    pub fn force(mut self) -> Self {
        self.options.force = true;
        self
    }

    /// Says what would go, and changes nothing.
    pub async fn dry_run(mut self) -> Result<Trimmed> {
        self.options.dry_run = true;
        self.await
    }

    async fn run(self, link: Arc<Link>) -> Result<Trimmed> {
        let view = link.view(&self.stream, Ledgers::All).await?;
        let stream = view.stream.clone();
        let (trimmed, floors) = raise_floors(&link, view.clone(), self.options).await?;
        if !self.options.dry_run {
            let finish = async {
                if self.options.force {
                    drop_from_pages(&link, &stream).await?;
                }
                delete_tombstones(&link, &view, &vec![0; floors.len()], &floors).await?;
                delete_trimmed(&link, &stream, &floors).await
            };
            finish.await.map_err(|error| {
                let message = format!(
                    "stream {:?} is trimmed, but not all its old rows are deleted; trim it again \
                     to free their space: {error}",
                    stream.name
                );
                error.reworded(ErrorKind::OutcomeUnknown, message)
            })?;
        }
        Ok(trimmed)
    }
}

awaitable!(Trim => Trimmed);
