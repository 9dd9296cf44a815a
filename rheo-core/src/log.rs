//! The handle that everything starts from.

use std::{
    fmt,
    sync::{Arc, LazyLock},
    time::Duration,
};

use tokio::{
    runtime::Handle,
    sync::{OnceCell, Semaphore},
    time::Instant,
};

use crate::{
    Error, Event, Health, Problem, Result,
    admin::{self, CreateGroup, CreateStream, DeadLetters, GroupInfo, Lag, StreamInfo},
    append::{Append, Appender, Writers},
    consumer::{ConsumerBuilder, Sessions},
    link::Link,
    model::time,
    pull::Dispatchers,
    read::{Query, Tail},
    retention::Enforcers,
    schedule::Senders,
    store::{MemoryStore, Store},
    sync::lock,
};

/// How long a close waits for guards. It leaves time to flush within the 30 s that Kubernetes gives
/// a pod after SIGTERM.
pub(crate) const DEFAULT_GRACE: Duration = Duration::from_secs(10);

/// An event log with consumer groups, stored in a database. Cheap to clone.
///
/// It comes from a backend crate's `open` or `connect`, or from [`memory`](Self::memory) in tests.
///
/// # Cancel safety
/// All database work runs in Rheo's own Tokio tasks, so any future here can be dropped at any time.
/// What it had begun may still complete.
#[derive(Clone)]
pub struct Log {
    pub(crate) link: Arc<Link>,
    sessions: Arc<Sessions>,
    pub(crate) writers: Arc<Writers>,
    pub(crate) enforcers: Arc<Enforcers>,
    pub(crate) dispatchers: Arc<Dispatchers>,
    closed: Arc<OnceCell<Result<()>>>,
}

impl Log {
    /// A log over `store`. Applications call their backend's `open` or `connect` instead.
    pub fn new(store: Arc<dyn Store>) -> Self {
        static SUSPECTS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(1)));
        Self::over(Link::new(store, SUSPECTS.clone()))
    }

    /// A log that shares nothing with the others of this process, for tests that play many.
    #[cfg(feature = "test-hooks")]
    #[doc(hidden)]
    pub fn as_own_process(store: Arc<dyn Store>) -> Self {
        Self::apart(store)
    }

    pub(crate) fn apart(store: Arc<dyn Store>) -> Self {
        Self::over(Link::new(store, Arc::new(Semaphore::new(1))))
    }

    pub(crate) fn over(mut link: Link) -> Self {
        link.scheduler = Some(Box::<Senders>::default());
        let enforcers = Arc::<Enforcers>::default();
        let writers = Arc::new(Writers::new(enforcers.clone()));
        let link = Arc::new(link);
        let sessions = Arc::new(Sessions::new(link.clone(), enforcers.clone()));
        let dispatchers = Arc::new(Dispatchers::new(link.clone(), enforcers.clone()));
        Self { link, sessions, writers, enforcers, dispatchers, closed: Arc::default() }
    }

    /// An empty log that lives in memory, for tests. It keeps every promise but durability, and
    /// follows Tokio's clock when that is paused.
    pub fn memory() -> Self {
        Self::apart(Arc::new(MemoryStore::default()))
    }

    /// How long appends, queries and other calls keep trying while the database is unreachable,
    /// before they fail. It holds for all clones, and the default is 30 s. Consumers and tails never
    /// stop trying.
    pub fn set_patience(&self, patience: Duration) {
        self.link.set_patience(patience);
    }

    /// Upgrades tables that an older release made. Opening a log does so where it may, and opens it
    /// for reading and appending where it may not; this call reports why not.
    ///
    /// # Errors
    /// [`Denied`](crate::ErrorKind::Denied), with what to run, if the role may not change tables.
    pub async fn migrate(&self) -> Result<()> {
        self.link.run(|link| async move { link.retry(|| link.store.migrate()).await }).await
    }

    /// Checks that the database answers and takes writes from this log, and that no capture is
    /// broken. It makes one small write, and tries nothing twice.
    ///
    /// ```
    /// # async fn example(log: rheo_core::Log) {
    /// for problem in log.health().await.problems() {
    ///     tracing::error!("{problem}");
    /// }
    /// # }
    /// ```
    ///
    /// # Cancel safety
    /// It may be dropped at any time, as by a timeout of your own.
    pub async fn health(&self) -> Health {
        Health::new(self.link.run(|link| async move { link.store.health().await }).await)
    }

    /// The part of [`health`](Self::health) that writes nothing: the captures that are broken.
    ///
    /// # Errors
    /// The database's, at the first try.
    pub async fn broken_captures(&self) -> Result<Vec<Problem>> {
        self.link.run(|link| async move { link.store.broken_captures().await }).await
    }

    /// Creates a stream. One that exists will do, unless a setting that you give differs from its
    /// own: that is a [`Conflict`](crate::ErrorKind::Conflict) that names the setting.
    pub fn create_stream(&self, name: &str) -> CreateStream {
        CreateStream::new(self.link.clone(), name)
    }

    /// Describes a stream.
    pub async fn stream(&self, name: &str) -> Result<StreamInfo> {
        self.link.run(|link| admin::stream_info(link, name.to_owned())).await
    }

    /// Describes every stream, by name.
    pub async fn streams(&self) -> Result<Vec<StreamInfo>> {
        self.link.run(admin::streams).await
    }

    /// Deletes a stream with its events, groups and dead letters, and its scheduled events,
    /// snapshots and workflows' state. Its consumers, appenders and tails fail
    /// with [`NotFound`](crate::ErrorKind::NotFound), even if the name is used again.
    pub async fn delete_stream(&self, name: &str) -> Result<()> {
        self.link.run(|link| admin::delete_stream(link, name.to_owned())).await
    }

    /// Creates a group: named, durable delivery state on one stream. Its consumers compete for
    /// events; other groups are not affected. One that exists will do, as for a stream.
    pub fn create_group(&self, stream: &str, name: &str) -> CreateGroup {
        CreateGroup::new(self.link.clone(), stream, name)
    }

    /// A group's settings.
    pub async fn group(&self, stream: &str, name: &str) -> Result<GroupInfo> {
        let one = |link| admin::groups(link, stream.to_owned(), Some(name.to_owned()));
        Ok(self.link.run(one).await?.swap_remove(0))
    }

    /// The settings of each of a stream's groups, by name.
    pub async fn groups(&self, stream: &str) -> Result<Vec<GroupInfo>> {
        self.link.run(|link| admin::groups(link, stream.to_owned(), None)).await
    }

    /// Deletes a group with its progress and dead letters. The events stay.
    pub async fn delete_group(&self, stream: &str, name: &str) -> Result<()> {
        self.link.run(|link| admin::delete_group(link, stream.to_owned(), name.to_owned())).await
    }

    /// Appends `events`, all or none, and answers for each once the database has committed them.
    ///
    /// An id that its partition already has is not stored again; its answer is the first position,
    /// marked as a duplicate. Concurrent calls share commits, and each keeps its own answer.
    ///
    /// # Errors
    /// After [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) the batch may be stored; after
    /// any other error it is not. Either way, sending the same events again is safe.
    ///
    /// # Cancel safety
    /// The batch may still commit.
    pub fn append(&self, stream: &str, events: impl IntoIterator<Item = Event>) -> Append {
        Append::new(self.link.clone(), self.writers.clone(), stream, events)
    }

    /// A `Sink<Event>` for a stream.
    pub async fn appender(&self, stream: &str) -> Result<Appender> {
        Ok(Appender::new(self.writers.find(&self.link, stream).await?, Handle::current()))
    }

    /// Joins a group, as a `Stream<Item = Delivery>`. The consumers of one group that come from one
    /// log, or its clones, share their calls to the database.
    pub fn consumer(&self, stream: &str, group: &str) -> ConsumerBuilder {
        ConsumerBuilder::new(self.sessions.clone(), stream, group)
    }

    /// Searches a stream's history.
    pub fn query(&self, stream: &str) -> Query {
        Query::new(self.link.clone(), stream)
    }

    /// Follows a stream with no group.
    pub fn tail(&self, stream: &str) -> Tail {
        Tail::new(self.link.clone(), stream)
    }

    /// How far behind a group is, and why. The cost does not grow with the stream.
    pub async fn lag(&self, stream: &str, group: &str) -> Result<Lag> {
        let one = |link| admin::lags(link, stream.to_owned(), Some(group.to_owned()));
        Ok(self.link.run(one).await?.swap_remove(0))
    }

    /// The lag of each of a stream's groups, by name.
    pub async fn lags(&self, stream: &str) -> Result<Vec<Lag>> {
        self.link.run(|link| admin::lags(link, stream.to_owned(), None)).await
    }

    /// The events that a group gave up on.
    pub fn dead_letters(&self, stream: &str, group: &str) -> DeadLetters {
        DeadLetters::new(self.link.clone(), stream, group)
    }

    /// Completes when any of this log's consumers meets a fatal fault, or an appender finds that the
    /// log has gone backwards. Select on it when consumers are merged, since the merged stream
    /// would go on without the one that ended.
    pub async fn failed(&self) -> Error {
        let mut failure = self.link.failure.subscribe();
        let first = failure.wait_for(Option::is_some).await;
        first.ok().and_then(|first| first.clone()).unwrap_or_else(Error::closed)
    }

    /// Closes the log and all its clones, giving live guards ten seconds.
    ///
    /// Consumers' streams end at once. Guards that are not settled in time are released at no cost.
    /// Then verdicts and queued appends are stored, and the database's connections are closed.
    ///
    /// # Errors
    /// The first fatal fault of a consumer, or a failed write that no flush reported.
    pub async fn close(&self) -> Result<()> {
        self.close_within(DEFAULT_GRACE).await
    }

    /// As [`close`](Self::close), giving live guards `grace`.
    pub async fn close_within(&self, grace: Duration) -> Result<()> {
        let ends = Instant::now() + time::bounded(grace);
        self.link.closing.send_modify(|at| *at = Some(at.map_or(ends, |at| at.min(ends))));
        let (link, closed) = (self.link.clone(), self.closed.clone());
        let close = tokio::spawn(async move { closed.get_or_init(|| shut(&link)).await.clone() });
        close.await.unwrap_or_else(|_| Err(Link::runtime_gone()))
    }
}

async fn shut(link: &Link) -> Result<()> {
    link.finish_tasks().await;
    let closed = link.store.close().await;
    let failure = link.failure.borrow().clone();
    failure.or_else(|| lock(&link.untold).values().next().cloned()).map_or(closed, Err)
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Log").field(&self.link).finish()
    }
}
