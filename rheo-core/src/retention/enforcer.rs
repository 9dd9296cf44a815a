//! Enforces retention policies in the background.
//!
//! A process enforces a stream's policy while it has a consumer of it, or has lately appended to it. Nobody is
//! elected: an enforcer that finds nothing to do rests twice as long as before, so of many processes
//! one ends up doing the work, and an idle stream costs each of them a look every half minute. An
//! enforcer is also woken by the volume of its own process's appends, so whoever fills a stream
//! fastest also empties it most.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    delete_tombstones,
    trim::{TrimOptions, delete_trimmed, raise_floors},
};
use crate::{
    ErrorKind, Result,
    backoff::Backoff,
    catalog::Catalog,
    link::Link,
    store::{Ledgers, StreamRef, StreamRow},
    sync::lock,
};

/// The rests between passes. The longest is also how long a writer goes on believing that a stream
/// has no policy.
const SHORTEST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);

/// How long a process enforces a policy after its last append.
const RECENTLY: Duration = Duration::from_secs(60);

/// Appends that call for a pass at once: two full commits.
const VOLUME_EVENTS: usize = 8192;
const VOLUME_BYTES: usize = 8 << 20;

/// How often such a volume makes a writer look for a policy that it has not heard of.
const BUSY_LOOK: Duration = Duration::from_secs(1);

/// The enforcer of each stream that a log has used, by name. The `Log` owns it, and its
/// writers and consumers report to it.
#[derive(Debug, Default)]
pub(crate) struct Enforcers(Mutex<BTreeMap<Arc<str>, Arc<Enforcer>>>);

#[derive(Debug)]
struct Enforcer {
    stream: StreamRef,
    state: Mutex<Demand>,
    wake: Notify,
}

/// Whether a pass is wanted, and how soon.
#[derive(Debug, Default)]
struct Demand {
    /// Whether the stream had limits when its catalogue was last read, and when that was.
    limited: bool,
    looked: Option<Instant>,
    /// Live consumers whose own copy of the catalogue has limits.
    consumers: usize,
    appended: Option<Instant>,
    /// Appended since the last pass began.
    events: usize,
    bytes: usize,
    running: bool,
}

/// Keeps a stream's policy enforced for as long as a consumer holds it.
#[derive(Debug)]
pub(crate) struct EnforcerGuard(Arc<Enforcer>);

impl Drop for EnforcerGuard {
    fn drop(&mut self) {
        lock(&self.0.state).consumers -= 1;
    }
}

impl Enforcers {
    fn enforcer(&self, stream: &StreamRef) -> Arc<Enforcer> {
        let mut enforcers = lock(&self.0);
        if let Some(enforcer) = enforcers.get(&stream.name).filter(|it| it.stream.id == stream.id) {
            return enforcer.clone();
        }
        let enforcer =
            Enforcer { stream: stream.clone(), state: Mutex::default(), wake: Notify::new() };
        let enforcer = Arc::new(enforcer);
        enforcers.insert(stream.name.clone(), enforcer.clone());
        enforcer
    }

    /// Takes note of a policy that this process has set.
    pub(crate) fn policy_changed(&self, link: &Arc<Link>, stream: &StreamRef, limited: bool) {
        let enforcer = self.enforcer(stream);
        enforcer.saw(limited);
        if lock(&enforcer.state).is_wanted() {
            enforcer.request_pass(link);
        }
    }

    /// For a consumer whose catalogue has limits.
    pub(crate) fn hold(&self, link: &Arc<Link>, stream: &StreamRef) -> EnforcerGuard {
        let enforcer = self.enforcer(stream);
        lock(&enforcer.state).consumers += 1;
        enforcer.saw(true);
        enforcer.request_pass(link);
        EnforcerGuard(enforcer)
    }

    /// For a writer, after each commit, and after each that failed for lack of room.
    pub(crate) fn appended(
        &self,
        link: &Arc<Link>,
        stream: &StreamRef,
        events: usize,
        bytes: usize,
    ) {
        let (enforcer, now) = (self.enforcer(stream), Instant::now());
        let mut state = lock(&enforcer.state);
        // A catalogue that came with a look-up saves a writer its own look.
        if let Some(known) = link.remembered(&stream.name)
            && known.row.stream.id == stream.id
            && state.looked.is_none_or(|at| at < known.loaded_at)
        {
            (state.limited, state.looked) = (has_limits(&known.row), Some(known.loaded_at));
        }
        state.appended = Some(now);
        state.events = state.events.saturating_add(events);
        state.bytes = state.bytes.saturating_add(bytes);
        let busy = state.events >= VOLUME_EVENTS || state.bytes >= VOLUME_BYTES;
        let trust = if busy { BUSY_LOOK } else { LONGEST_REST };
        let due = match state.limited {
            true => busy || !state.running,
            false => !state.running && state.looked.is_none_or(|at| now >= at + trust),
        };
        drop(state);
        if due {
            enforcer.request_pass(link);
        }
    }
}

/// A catalogue that cannot be read is reported by whoever needs it.
fn has_limits(row: &StreamRow) -> bool {
    Catalog::decode(&row.stream, &row.catalog.bytes).is_ok_and(|it| it.policy.has_limits())
}

impl Demand {
    fn is_wanted(&self) -> bool {
        self.consumers > 0
            || self.limited && self.appended.is_some_and(|at| at.elapsed() < RECENTLY)
    }
}

impl Enforcer {
    fn saw(&self, limited: bool) {
        let mut state = lock(&self.state);
        (state.limited, state.looked) = (limited, Some(Instant::now()));
    }

    /// Has a pass made soon.
    fn request_pass(self: &Arc<Self>, link: &Arc<Link>) {
        // Taken before the check, so that a close either refuses this or waits for it.
        let _starting = link.tasks.token();
        if link.closed.is_cancelled() {
            return;
        }
        if std::mem::replace(&mut lock(&self.state).running, true) {
            return self.wake.notify_one();
        }
        let (enforcer, link_left) = (self.clone(), Arc::downgrade(link));
        let task = EnforcerTask {
            enforcer,
            link: link_left,
            floors: Vec::new(),
            deleted: false,
            over: false,
        };
        link.tasks.spawn(task.run(link.impatient()));
    }
}

/// An enforcer's task.
struct EnforcerTask {
    enforcer: Arc<Enforcer>,
    /// Weak, so that a log that is dropped without a close lets go of its database.
    link: Weak<Link>,
    /// The floors that the last pass left, and whether the rows under them are known to be gone.
    floors: Vec<u64>,
    deleted: bool,
    over: bool,
}

impl EnforcerTask {
    /// The first pass is made even if the log is closing by then. Otherwise a program that appends
    /// and exits would never trim.
    async fn run(mut self, first: Link) {
        let (closed, mut next) = (first.closed.clone(), Some(first));
        let (mut rest, mut failing) = (Backoff::new(SHORTEST_REST, LONGEST_REST), false);
        while let Some(link) = next.take() {
            let result = self.pass(link).await;
            match &result {
                Ok(true) => rest.reset(),
                Ok(false) => {}
                Err(error) if error.kind() == ErrorKind::NotFound => return,
                // A role that may only append leaves the trimming to others.
                Err(error) if failing || error.kind() == ErrorKind::Denied => {
                    tracing::debug!(stream = &*self.enforcer.stream.name, "cannot trim: {error}");
                }
                Err(error) => {
                    tracing::warn!(stream = &*self.enforcer.stream.name, "cannot trim: {error}");
                }
            }
            failing = result.is_err();
            if self.ends() {
                return;
            }
            tokio::select! {
                biased;
                () = closed.cancelled() => return,
                () = self.enforcer.wake.notified(), if !failing => {}
                () = sleep(rest.next()) => {}
            }
            next = self.link.upgrade().map(|link| link.impatient());
        }
    }

    /// Decided under the lock, so that whoever wants a pass either prevents it or starts anew.
    fn ends(&mut self) -> bool {
        let mut state = lock(&self.enforcer.state);
        state.running = state.is_wanted();
        self.over = !state.running;
        self.over
    }

    /// Says whether it removed anything.
    async fn pass(&mut self, link: Link) -> Result<bool> {
        let link = Arc::new(link);
        let Enforcer { stream, state, .. } = &*self.enforcer;
        let expected = {
            let mut state = lock(state);
            (state.events, state.bytes, state.looked) = (0, 0, Some(Instant::now()));
            state.limited || state.consumers > 0
        };
        if !expected {
            let row = link.store.load_stream(&stream.name).await?;
            if !row.is_some_and(|row| row.stream.id == stream.id && has_limits(&row)) {
                return Ok(false);
            }
        }
        let view = link.view_of(stream, Ledgers::All).await?;
        let limited = view.catalog.policy.has_limits();
        self.enforcer.saw(limited);
        if !limited {
            return Ok(false);
        }
        let (trimmed, floors) = raise_floors(&link, view.clone(), TrimOptions::default()).await?;
        // A first pass also deletes those that an interrupted trim has left.
        let since =
            if self.floors.is_empty() { &vec![0; floors.len()] } else { &view.catalog.floors };
        delete_tombstones(&link, &view, since, &floors).await?;
        // Floors that others are moving are theirs to delete under. Once those stand still, whoever moved
        // them has finished or died. A first pass cannot tell, and may be the only one.
        let others_at_work = !self.floors.is_empty() && floors != self.floors;
        self.deleted &= floors == self.floors;
        self.floors = floors;
        if trimmed.events > 0 || !others_at_work && !self.deleted {
            delete_trimmed(&link, stream, &self.floors).await?;
            self.deleted = true;
        }
        Ok(trimmed.events > 0)
    }
}

impl Drop for EnforcerTask {
    fn drop(&mut self) {
        if !self.over {
            lock(&self.enforcer.state).running = false;
        }
    }
}
