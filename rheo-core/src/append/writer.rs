//! The queue of one stream's appends, and the task that commits them.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
};

use tokio::{runtime::Handle, sync::oneshot, task, time::Instant};
use tracing::Instrument;

use super::progress::Progress;
use crate::{
    Appended, Error, ErrorKind, Event, Position, Result,
    link::{Link, diverged},
    retention::Enforcers,
    store::{Batch, Condition, Entry, StreamRef},
    sync::lock,
    telemetry,
};

/// The most that merging puts in one commit. Past this the commit's own cost is lost in the rows',
/// and other writers only wait longer for the head.
const COMMIT: Load = Load { events: 4096, bytes: 4 << 20 };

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
    load: Load,
    running: bool,
    waiting_for_room: Vec<Waker>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Load {
    events: usize,
    bytes: usize,
}

#[derive(Debug)]
struct Request {
    entries: Vec<Entry>,
    load: Load,
    atomic: bool,
    condition: Option<Condition>,
    queued: Instant,
    reply: Reply,
}

#[derive(Debug)]
enum Reply {
    Caller(oneshot::Sender<Result<Vec<Appended>, Refused>>),
    Sink(Arc<Progress>),
}

#[derive(Debug)]
pub(super) struct Refused {
    pub(super) error: Error,
    /// The caller's events, if the stream was gone: another may have taken its name.
    pub(super) events: Vec<Event>,
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self { error, events: Vec::new() }
    }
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

impl Load {
    fn of(entries: &[Entry]) -> Self {
        Self { events: entries.len(), bytes: entries.iter().map(|entry| entry.event.size()).sum() }
    }

    fn plus(self, other: Self) -> Self {
        Self { events: self.events + other.events, bytes: self.bytes + other.bytes }
    }

    fn minus(self, other: Self) -> Self {
        Self { events: self.events - other.events, bytes: self.bytes - other.bytes }
    }

    fn fits(self, limit: Self) -> bool {
        self.events <= limit.events && self.bytes <= limit.bytes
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
        let atomic = entries.len() > 1 || condition.is_some();
        self.request(entries, atomic, condition).await
    }

    /// Appends events in order to this very stream, whatever has its name now. A failure may leave
    /// a prefix.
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
        let load = Load::of(&entries);
        let (queued, reply) = (Instant::now(), Reply::Caller(sender));
        let request = Request { entries, load, atomic, condition, queued, reply };
        self.enqueue(&Handle::current(), load, |requests| requests.push_back(request))?;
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
            _ => requests.push_back(Request {
                entries: vec![entry],
                load,
                atomic: false,
                condition: None,
                queued: Instant::now(),
                reply: Reply::Sink(sink.clone()),
            }),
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
            let mut task = Task { writer: self.clone(), commit: Vec::new(), finished: false };
            runtime.spawn(async move {
                task.run().await;
                drop((task, token));
            });
        }
        Ok(())
    }

    /// Takes the requests that share the next commit. With none left, the task must end.
    fn next_commit(&self) -> Vec<Request> {
        let mut queue = lock(&self.queue);
        let (mut commit, mut load) = (Vec::<Request>::new(), Load::default());
        // A condition or an import can fail on its own, so it shares with nobody.
        let mergeable = |request: &Request| {
            request.condition.is_none() && request.entries.iter().take(1).all(|e| e.pin.is_none())
        };
        while let Some(request) = queue.requests.pop_front_if(|next| {
            commit.first().is_none_or(|first| {
                let alike = mergeable(first) && mergeable(next) && first.atomic == next.atomic;
                alike && load.plus(next.load).fits(COMMIT)
            })
        }) {
            load = load.plus(request.load);
            commit.push(request);
        }
        (queue.load, queue.running) = (queue.load.minus(load), !commit.is_empty());
        let waiting = mem::take(&mut queue.waiting_for_room);
        drop(queue);
        waiting.into_iter().for_each(Waker::wake);
        commit
    }

    /// A new event at or below an acknowledged position means that acknowledged events are gone.
    fn check_forward(&self, answers: &[Appended]) {
        let mut acknowledged = lock(&self.acknowledged);
        let mut reused: Option<Position> = None;
        for answer in answers.iter().filter(|answer| !answer.is_duplicate()) {
            let position = answer.position();
            let highest = &mut acknowledged[position.partition() as usize];
            if mem::replace(highest, position.sequence()) >= position.sequence() {
                reused.get_or_insert(position);
            }
        }
        drop(acknowledged);
        if let Some(position) = reused {
            let evidence = format_args!("position {position} was acknowledged once before");
            self.link.fail(&diverged(&self.stream, evidence));
        }
    }
}

/// The running writer. If the runtime drops it, it fails what is queued, so that nobody hangs.
struct Task {
    writer: Arc<Writer>,
    commit: Vec<Request>,
    finished: bool,
}

impl Task {
    async fn run(&mut self) {
        while !self.finished {
            self.commit = self.writer.next_commit();
            self.finished = self.commit.is_empty();
            // Writing a sink's later events after an earlier one failed would reorder them.
            let doomed = |request: &mut Request| match &request.reply {
                Reply::Sink(sink) => sink.has_failed(),
                Reply::Caller(_) => false,
            };
            for request in self.commit.extract_if(.., doomed) {
                request.fail(&self.writer.link, &Error::closed(), Vec::new());
            }
            let shared = self.commit.len() > 1;
            self.write().await;
            // Callers that append in a loop get to join the next commit. Otherwise they split into
            // two crowds that take turns, and each event waits for two commits.
            if shared {
                task::yield_now().await;
            }
        }
    }

    async fn write(&mut self) {
        let Writer { link, stream, .. } = &*self.writer;
        let Some(last) = self.commit.last_mut() else { return };
        let (atomic, condition, queued) = (last.atomic, last.condition.take(), last.queued);
        let mut entries = mem::take(&mut self.commit[0].entries);
        self.commit.iter_mut().for_each(|request| entries.append(&mut request.entries));
        let batch = Arc::new(Batch::of(entries, atomic, condition));

        let span = telemetry::send_span(&stream.name, batch.entries().len());
        let commit = link.retry_from(queued, || link.store.append(stream, batch.clone()));
        let result = commit.instrument(span.clone()).await;
        telemetry::sent(span, &stream.name, queued.elapsed(), result.as_deref());
        let load = self.commit.iter().fold(Load::default(), |sum, it| sum.plus(it.load));
        let mut start = 0;
        let requests = self.commit.drain(..).map(|request| {
            start += request.load.events;
            (start - request.load.events..start, request)
        });
        match result {
            Ok(outcomes) => {
                link.store.signal(stream);
                // An import brings the groups after the events, so a trim would go by stale ones.
                if batch.entries().first().is_none_or(|entry| entry.pin.is_none()) {
                    self.writer.enforcers.appended(link, stream, load.events, load.bytes);
                }
                self.writer.check_forward(&outcomes);
                let answers = batch.answers(outcomes);
                requests.for_each(|(range, request)| request.succeed(link, &answers[range]));
            }
            Err(error) => requests.for_each(|(range, request)| {
                let gone = range.filter(|_| error.kind() == ErrorKind::NotFound);
                request.fail(link, &error, gone.map(|index| batch.given(index).clone()).collect());
            }),
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        while !self.finished {
            for request in self.commit.drain(..) {
                request.fail(&self.writer.link, &Link::runtime_gone(), Vec::new());
            }
            self.commit = self.writer.next_commit();
            self.finished = self.commit.is_empty();
        }
    }
}

impl Request {
    fn succeed(self, link: &Link, answers: &[Appended]) {
        match self.reply {
            Reply::Caller(caller) => drop(caller.send(Ok(answers.to_vec()))),
            Reply::Sink(sink) => sink.finish(link, self.load.events, Ok(answers)),
        }
    }

    fn fail(self, link: &Link, error: &Error, events: Vec<Event>) {
        match self.reply {
            Reply::Caller(caller) => {
                drop(caller.send(Err(Refused { error: error.clone(), events })))
            }
            Reply::Sink(sink) => sink.finish(link, self.load.events, Err(error)),
        }
    }
}
