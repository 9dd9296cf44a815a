//! Merges the polls of a log's idle consumers into one call.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    runtime::{self, Handle},
    sync::{Semaphore, oneshot},
    time::{Instant, sleep},
};

use super::clock::timed;
use crate::{
    Error, Result,
    store::{LastSeen, Ledgers, Snapshot, Store},
    sync::lock,
};

/// Partitions that one call asks about: some tens of milliseconds of a server's time.
const PARTITIONS: usize = 4096;

/// Snapshots that one call leads to at a time. The other connections are left to appends and acks.
const SNAPSHOTS: usize = 4;

/// Gathers the polls that fall due together. Whoever comes first waits a moment for the others, and
/// makes the call for all.
#[derive(Debug)]
pub(crate) struct IdlePolls {
    /// Idle polls fall on multiples of their interval from here, and so together.
    pub(crate) origin: Instant,
    /// By runtime, since one that is not being driven must not hold up another.
    gathering: Mutex<HashMap<runtime::Id, Vec<Poll>>>,
    /// Each poller has a clone, which counts them.
    sessions: Arc<()>,
}

/// One session's use of the [`IdlePolls`].
#[derive(Debug)]
pub(crate) struct IdlePoller {
    polls: Arc<IdlePolls>,
    counted: Arc<()>,
}

type Poll = (LastSeen, oneshot::Sender<Result<Finding>>);

#[derive(Debug)]
enum Finding {
    /// With the database's clock, and when that was asked for.
    Unchanged(i64, Instant),
    /// Only a snapshot can tell. It is taken under one of these permits.
    Unknown(Arc<Semaphore>),
}

/// Ends a gathering, even if the runtime drops whoever began it.
struct Gathering<'a>(&'a IdlePolls, runtime::Id);

impl Default for IdlePolls {
    fn default() -> Self {
        Self { origin: Instant::now(), gathering: Mutex::default(), sessions: Arc::default() }
    }
}

impl IdlePolls {
    pub(crate) fn poller(self: &Arc<Self>) -> IdlePoller {
        IdlePoller { polls: self.clone(), counted: self.sessions.clone() }
    }
}

impl IdlePoller {
    /// A snapshot of the group's ledgers, for a session that has `seen` them before. If it expects no
    /// change, it gives the time to `gather` others, with whom it shares a call.
    ///
    /// It comes with the instant at which the store was called, after any wait: see [`timed`].
    pub(crate) async fn snapshot(
        &self,
        store: &dyn Store,
        seen: LastSeen,
        gather: Option<Duration>,
    ) -> Result<(Snapshot, Instant)> {
        let has_company = Arc::strong_count(&self.counted) > 2;
        let finding = match gather.filter(|_| has_company) {
            Some(gather) => self.ask(store, &seen, gather).await?,
            None => None,
        };
        let _permit = match finding {
            Some(Finding::Unchanged(now, sent)) => return Ok((seen.into_snapshot(now), sent)),
            Some(Finding::Unknown(permits)) => permits.acquire_owned().await.ok(),
            None => None,
        };
        let tags = seen.tags();
        timed(|| store.snapshot(&seen.stream, Ledgers::Group(seen.group), &tags)).await
    }

    /// `None` if nobody shared the call, which was then not made.
    async fn ask(
        &self,
        store: &dyn Store,
        seen: &LastSeen,
        gather: Duration,
    ) -> Result<Option<Finding>> {
        let ((sender, finding), runtime) = (oneshot::channel(), Handle::current().id());
        let is_first = {
            let mut gathering = lock(&self.polls.gathering);
            let polls = gathering.entry(runtime).or_default();
            polls.push((seen.clone(), sender));
            polls.len() == 1
        };
        if is_first {
            let gathering = Gathering(&self.polls, runtime);
            sleep(gather).await;
            let polls = gathering.end();
            if polls.len() > 1 {
                answer(store, polls).await;
            }
        }
        finding.await.ok().transpose()
    }
}

impl Gathering<'_> {
    fn take(&self) -> Vec<Poll> {
        lock(&self.0.gathering).remove(&self.1).unwrap_or_default()
    }

    fn end(self) -> Vec<Poll> {
        let polls = self.take();
        // The next gathering may have begun already.
        std::mem::forget(self);
        polls
    }
}

impl Drop for Gathering<'_> {
    fn drop(&mut self) {
        self.take();
    }
}

async fn answer(store: &dyn Store, polls: Vec<Poll>) {
    let (mut polls, permits) = (polls.into_iter().peekable(), Arc::new(Semaphore::new(SNAPSHOTS)));
    while polls.peek().is_some() {
        let mut partitions = 0;
        let fits = || {
            polls.next_if(|(seen, _)| {
                partitions += seen.heads.len();
                partitions <= PARTITIONS
            })
        };
        let (seen, senders): (Vec<_>, Vec<_>) = std::iter::from_fn(fits).unzip();
        let found = timed(|| store.unchanged(&seen)).await.map_err(Error::of_a_read);
        for (index, sender) in senders.into_iter().enumerate() {
            drop(sender.send(match &found {
                Ok((found, sent)) if found.holds.get(index) == Some(&true) => {
                    Ok(Finding::Unchanged(found.now, *sent))
                }
                Err(error) if error.is_transient() => Err(error.clone()),
                // Any other fault may be one stream's, and each one's snapshot will show whose.
                _ => Ok(Finding::Unknown(permits.clone())),
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;
    use crate::{Event, Log};

    #[tokio::test(start_paused = true)]
    async fn the_wait_for_other_polls_is_not_added_to_a_delay() {
        let log = Log::memory();
        log.create_stream("s").await.unwrap();
        for group in ["g", "other"] {
            log.create_group("s", group).await.unwrap();
        }
        log.append("s", [Event::bytes("t", "")]).await.unwrap();
        let _other = log.consumer("s", "other").await.unwrap();
        let mut consumer = log.consumer("s", "g").await.unwrap();
        let delivery = consumer.next().await.unwrap();
        // By then its reading of the clock is from a shared poll, which waited for 20 ms.
        sleep(Duration::from_millis(5500)).await;

        let (delay, start) = (Duration::from_millis(50), Instant::now());
        delivery.snooze(delay);
        consumer.next().await.unwrap().ack();
        let took = start.elapsed();
        assert!((delay..delay + Duration::from_millis(20)).contains(&took), "{took:?}");
    }
}
