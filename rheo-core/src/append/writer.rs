//! The queue of one stream's appends.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
};

use tokio::{runtime::Handle, sync::oneshot};

use super::{
    commit::Commit,
    progress::Progress,
    request::{Load, Refused, Reply, Request},
    sharing::{self, COMMIT},
    task::Task,
};
use crate::{
    Appended, Event, Position, Result,
    link::{Link, diverged},
    retention::Enforcers,
    store::{Batch, Condition, Entry, StreamRef},
    sync::lock,
};

/// Callers wait while this much is queued: enough to have the next commit ready.
const QUEUE: Load = Load { events: 2 * COMMIT.events, bytes: 2 * COMMIT.bytes };

/// The writer of each stream that a log has appended to.
#[derive(Debug)]
pub(crate) struct Writers {
    by_stream: Mutex<BTreeMap<Arc<str>, Arc<Writer>>>,
    enforcers: Arc<Enforcers>,
}

/// All of a log's appends to one stream pass through here, one commit at a time. That keeps their
/// order, and whatever arrives during one commit shares the next.
#[derive(Debug)]
pub(crate) struct Writer {
    pub(super) link: Arc<Link>,
    pub(super) stream: StreamRef,
    enforcers: Arc<Enforcers>,
    queue: Mutex<Queue>,
    /// The highest sequence that has been acknowledged in each partition.
    acknowledged: Mutex<Vec<u64>>,
}

#[derive(Debug, Default)]
struct Queue {
    requests: VecDeque<Request>,
    /// Of those requests, and of a commit that has been taken ahead of its turn.
    load: Load,
    running: bool,
    waiting_for_room: Vec<Waker>,
}

impl Writers {
    pub(crate) fn new(enforcers: Arc<Enforcers>) -> Self {
        Self { by_stream: Mutex::default(), enforcers }
    }

    pub(super) fn remembered(&self, name: &str) -> Option<Arc<Writer>> {
        lock(&self.by_stream).get(name).cloned()
    }

    /// The writer of whichever stream has this name now.
    pub(crate) async fn find(&self, link: &Arc<Link>, name: &str) -> Result<Arc<Writer>> {
        let owned = name.to_owned();
        let stream = link.run(|link| async move { link.stream(&owned).await }).await?;
        Ok(self.of(link, stream))
    }

    pub(crate) fn of(&self, link: &Arc<Link>, stream: StreamRef) -> Arc<Writer> {
        let mut writers = lock(&self.by_stream);
        if let Some(writer) = writers.get(&stream.name).filter(|writer| writer.stream == stream) {
            return writer.clone();
        }
        let acknowledged = Mutex::new(vec![0; stream.partitions as usize]);
        let (link, enforcers) = (link.clone(), self.enforcers.clone());
        let writer = Writer { link, enforcers, stream, queue: Mutex::default(), acknowledged };
        let writer = Arc::new(writer);
        writers.insert(writer.stream.name.clone(), writer.clone());
        writer
    }
}

impl Writer {
    pub(super) fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        let mut queue = lock(&self.queue);
        if queue.load.fits(QUEUE) {
            return Poll::Ready(());
        }
        if !queue.waiting_for_room.last().is_some_and(|last| last.will_wake(cx.waker())) {
            queue.waiting_for_room.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Queues a caller's events once there is room, and waits until they are durable.
    pub(super) async fn append(
        self: &Arc<Self>,
        entries: Vec<Entry>,
        condition: Option<Condition>,
    ) -> Result<Vec<Appended>, Refused> {
        let atomic = entries.len() > 1;
        self.request(entries, atomic, condition).await
    }

    /// Appends events in order to this very stream, whatever has its name now. A failure may leave
    /// a prefix of each partition's events.
    pub(crate) async fn append_each(self: &Arc<Self>, events: Vec<Event>) -> Result<Vec<Appended>> {
        let entries = Entry::all(&self.stream, events)?;
        self.request(entries, false, None).await.map_err(|refused| refused.error)
    }

    async fn request(
        self: &Arc<Self>,
        entries: Vec<Entry>,
        atomic: bool,
        condition: Option<Condition>,
    ) -> Result<Vec<Appended>, Refused> {
        std::future::poll_fn(|cx| self.poll_room(cx)).await;
        let (sender, answer) = oneshot::channel();
        let request = Request { atomic, condition, ..Request::new(entries, Reply::Caller(sender)) };
        self.enqueue(&Handle::current(), request.load, |requests| requests.push_back(request))?;
        answer.await.unwrap_or_else(|_| Err(Link::runtime_gone().into()))
    }

    /// The same, for entries that are pinned to their positions.
    pub(crate) async fn import(self: &Arc<Self>, entries: Vec<Entry>) -> Result<Vec<Appended>> {
        self.append(entries, None).await.map_err(|refused| refused.error)
    }

    /// Queues one event of a sink, beside its last if that is still at the back.
    pub(super) fn send(
        self: &Arc<Self>,
        runtime: &Handle,
        entry: Entry,
        sink: &Arc<Progress>,
    ) -> Result<()> {
        let load = Load::of(std::slice::from_ref(&entry));
        self.enqueue(runtime, load, |requests| match requests.back_mut() {
            Some(Request { reply: Reply::Sink(owner), entries, load: held, .. })
                if Arc::ptr_eq(owner, sink) && held.plus(load).fits(COMMIT) =>
            {
                entries.push(entry);
                *held = held.plus(load);
            }
            _ => requests.push_back(Request::new(vec![entry], Reply::Sink(sink.clone()))),
        })
    }

    fn enqueue(
        self: &Arc<Self>,
        runtime: &Handle,
        load: Load,
        add: impl FnOnce(&mut VecDeque<Request>),
    ) -> Result<()> {
        let mut queue = lock(&self.queue);
        // Taken before the check, so that a close either refuses this or waits for it.
        let token = (!queue.running).then(|| self.link.tasks.token());
        self.link.check_open()?;
        add(&mut queue.requests);
        (queue.load, queue.running) = (queue.load.plus(load), true);
        drop(queue);
        if let Some(token) = token {
            let mut task = Task::new(self.clone());
            runtime.spawn(async move {
                task.run().await;
                drop((task, token));
            });
        }
        Ok(())
    }

    /// Takes the requests that share the next commit. With none left, the task must end.
    pub(super) fn next_commit(&self) -> Option<Commit> {
        let mut queue = lock(&self.queue);
        let count = sharing::count(&queue.requests);
        let requests = Vec::from_iter(queue.requests.drain(..count));
        queue.running = count > 0;
        drop(queue);
        let queued = requests.iter().map(|request| request.load).reduce(Load::plus)?;
        let mut commit = Commit::new(&self.link, &self.stream, requests);
        commit.queued = queued;
        Some(commit)
    }

    /// Whether more is queued than one commit takes, so that nothing could join the next.
    pub(super) fn has_backlog(&self) -> bool {
        !lock(&self.queue).load.fits(COMMIT)
    }

    /// Stops counting `commit` against the queue.
    pub(super) fn make_room(&self, commit: &mut Commit) {
        let mut queue = lock(&self.queue);
        queue.load = queue.load.minus(mem::take(&mut commit.queued));
        let waiting = mem::take(&mut queue.waiting_for_room);
        drop(queue);
        waiting.into_iter().for_each(Waker::wake);
    }

    /// Tells the rest of the log that the store has answered `batch` with `outcomes`.
    pub(super) fn stored(&self, batch: &Batch, outcomes: &[Result<Appended>]) {
        self.enforce_retention(batch, Load::of(batch.entries()));
        self.check_forward(outcomes);
    }

    /// Keeps the stream's policy enforced after a try at `batch`, which has added `stored` to it.
    pub(super) fn enforce_retention(&self, batch: &Batch, stored: Load) {
        // An import brings the groups after the events, so a trim would go by stale ones.
        if batch.entries().first().is_none_or(|entry| entry.pin.is_none()) {
            self.enforcers.appended(&self.link, &self.stream, stored.events, stored.bytes);
        }
    }

    /// A new event at or below an acknowledged position means that acknowledged events are gone.
    fn check_forward(&self, answers: &[Result<Appended>]) {
        let mut acknowledged = lock(&self.acknowledged);
        let mut reused: Option<Position> = None;
        for answer in answers.iter().flatten().filter(|answer| !answer.is_duplicate()) {
            let position = answer.position();
            let highest = &mut acknowledged[position.partition() as usize];
            if mem::replace(highest, position.sequence()) >= position.sequence() {
                reused.get_or_insert(position);
            }
        }
        drop(acknowledged);
        if let Some(position) = reused {
            let evidence = format_args!("two appends were both given position {position}");
            self.link.fail(&diverged(&self.stream, evidence));
        }
    }
}
