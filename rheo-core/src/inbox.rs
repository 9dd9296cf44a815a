//! Prunes an inbox unasked, behind the trims of the stream that it notes.
//!
//! A row is of no more use once its event has been trimmed, since no seek can bring that back, unless
//! the event lives on as a dead letter. The inbox may be in another database than the log, so each
//! delivered record carries its [`Source`], and noting one is what sets a pruning off.

use std::{
    fmt,
    ops::RangeInclusive,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::{runtime::Handle, time::Instant};

use crate::{
    Lag, Position, Record, Result,
    link::Link,
    model::time,
    store::{GroupId, Ledgers, StreamRef},
    sync::lock,
};

/// The least rest between two prunings. One that took long rests twenty times as long as that.
const REST: Duration = Duration::from_secs(5);

/// The most sequences that one deletion is told to keep.
const KEPT: usize = 1000;

/// A database that has an inbox. Each backend's handle is one.
pub trait Inbox: Clone + Send + Sync + 'static {
    /// Deletes those rows, in short steps, and returns how many went.
    fn delete(&self, rows: &InboxRows) -> impl Future<Output = Result<u64>> + Send;

    /// Call this whenever `record` is noted for `group`. Now and then it starts a task that deletes
    /// the rows of events which can never be delivered again. It neither blocks nor fails.
    fn noted(&self, group: &str, record: &Record) {
        if let Some(source) = record.source::<Source>() {
            source.prune_if_due(self, group);
        }
    }

    /// Deletes the rows for the group of `lag` that are behind its frontier and older than `age`.
    fn delete_behind(&self, lag: &Lag, age: Duration) -> impl Future<Output = Result<u64>> + Send {
        async move {
            let mut removed = 0;
            for (partition, at) in (0..).zip(&lag.partitions) {
                let (stream, group) = (lag.stream.clone(), lag.group.clone());
                let sequences = 0..=at.frontier.cast_signed();
                let rows = InboxRows { stream, group, partition, sequences, but: Vec::new(), age };
                removed += self.delete(&rows).await?;
            }
            Ok(removed)
        }
    }
}

/// Rows of an inbox to delete.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InboxRows {
    /// The name of the stream.
    pub stream: String,
    /// The name of the group.
    pub group: String,
    /// The partition.
    pub partition: i32,
    /// Their sequences are among these,
    pub sequences: RangeInclusive<i64>,
    /// and not among these.
    pub but: Vec<i64>,
    /// They were noted at least this long ago.
    pub age: Duration,
}

/// The consumer that a record came from.
pub(crate) struct Source {
    /// Weak, so that a record which is kept does not keep the log's database open.
    link: Weak<Link>,
    stream: StreamRef,
    group: GroupId,
    runtime: Handle,
    due: Arc<Mutex<Vec<Due>>>,
}

/// A name that records are noted under, and when its next pruning may begin, unless one is under way.
type Due = (String, Option<Instant>);

impl Source {
    pub(crate) fn new(link: &Arc<Link>, stream: StreamRef, group: GroupId) -> Self {
        let (link, runtime) = (Arc::downgrade(link), Handle::current());
        Self { link, stream, group, runtime, due: Arc::default() }
    }

    fn prune_if_due(&self, inbox: &impl Inbox, name: &str) {
        let (_runtime, mut due) = (self.runtime.enter(), lock(&self.due));
        let began = Instant::now();
        let index = due.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            due.push((name.to_owned(), Some(began)));
            due.len() - 1
        });
        if due[index].1.take_if(|due| *due <= began).is_none() {
            return;
        }
        let Some(link) = self.link.upgrade().filter(|link| link.check_open().is_ok()) else {
            return;
        };
        let (inbox, name, due) = (inbox.clone(), name.to_owned(), self.due.clone());
        let (impatient, stream, group) = (link.impatient(), self.stream.clone(), self.group);
        link.tasks.spawn(async move {
            if let Err(error) = prune(&impatient, &stream, group, &inbox, &name).await {
                tracing::warn!(stream = &*stream.name, "cannot prune the inbox: {error}");
            }
            lock(&due)[index].1 = Some(Instant::now() + REST.max(began.elapsed() * 20));
        });
    }
}

async fn prune(
    link: &Link,
    stream: &StreamRef,
    group: GroupId,
    inbox: &impl Inbox,
    name: &str,
) -> Result<()> {
    let view = link.view_of(stream, Ledgers::None).await?;
    let Some(settings) = view.catalog.groups.iter().find(|it| it.id == group) else {
        return Ok(());
    };
    // A second handler may still have an event that the first has finished with.
    let age = time::duration(settings.settings.longest_hold.max(settings.settings.lease));
    for (partition, &floor) in view.partitions().zip(&view.catalog.floors).filter(|it| *it.1 > 0) {
        let trimmed = Position::new(partition, 1)..=Position::new(partition, floor);
        let dead = link.dead_sequences(stream, group, trimmed).await?;
        let dead = Vec::from_iter(dead.iter().map(u64::cast_signed));
        let mut chunks = dead.chunks(KEPT).peekable();
        let mut first = 0;
        while first <= floor.cast_signed() {
            let but = chunks.next().unwrap_or_default().to_vec();
            let last = chunks.peek().map_or(floor.cast_signed(), |next| next[0] - 1);
            let (stream, group) = (stream.name.to_string(), name.to_owned());
            let (partition, sequences) = (partition.cast_signed(), first..=last);
            inbox.delete(&InboxRows { stream, group, partition, sequences, but, age }).await?;
            first = last + 1;
        }
    }
    Ok(())
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("stream", &self.stream.name).finish_non_exhaustive()
    }
}
