//! The one thread that writes. Jobs that are waiting together share a commit, and so a sync.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use rheo_core::{Error, ErrorKind, Result};
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use crate::{
    connection::{self, File, LOCK_POLL, roll_back, run},
    error::{self, Fault, Outcome},
    read_only, schema,
    wal::{WAL_BYTES, WalLimit},
};

/// Appends dirty the key index all over, and a page that does not fit here is written twice. This
/// is a quarter of the 64 MiB that the `rheo` command may use in all.
const CACHE_KIB: u32 = 16 << 10;

/// Pages in the WAL that set off a checkpoint: 32 MiB at the default page size. A page that many
/// commits changed is copied once, so this is eight times SQLite's default.
const CHECKPOINT_PAGES: u32 = 8192;

/// How long the write lock is kept, in one transaction or in several with no gap, before other
/// processes get a chance at it. SQLite keeps no queue of those who wait.
const TURN: Duration = Duration::from_millis(40);

/// The gap after a turn: long enough that everyone who waits tries once.
const REST: Duration = LOCK_POLL.saturating_mul(2);

/// The way to the writing thread. Dropping it ends the thread, once the queued jobs are done.
#[derive(Debug)]
pub(crate) struct Writer {
    /// Unbounded, since each sender waits for its answer, and core bounds the senders.
    queue: mpsc::UnboundedSender<Message>,
    /// The answer to a write while there is no thread.
    refusal: Error,
}

enum Message {
    Job(Box<dyn Job>, Instant),
    /// Work that cannot be done in a transaction.
    Alone(fn(&Connection, &File) -> Outcome<()>, oneshot::Sender<Result<()>>),
    Close,
}

trait Job: Send {
    /// Does the work and keeps its answer. It is called again if the transaction is rolled back.
    fn run(&mut self, connection: &Connection) -> Outcome<()>;

    /// Gives that answer, now that it is durable, or else the error.
    fn finish(self: Box<Self>, result: Result<()>);
}

struct Call<T, F> {
    work: F,
    answer: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: Fn(&Connection) -> Outcome<T> + Send> Job for Call<T, F> {
    fn run(&mut self, connection: &Connection) -> Outcome<()> {
        self.answer = Some((self.work)(connection)?);
        Ok(())
    }

    fn finish(self: Box<Self>, result: Result<()>) {
        let Self { answer, reply, .. } = *self;
        if let Some(answer) = result.map(|()| answer).transpose() {
            // The caller may have gone, which changes nothing about the write.
            let _ = reply.send(answer);
        }
    }
}

impl Writer {
    /// Connects, sets the database up and starts the thread. It blocks.
    pub(crate) fn start(file: Arc<File>, create: bool) -> Result<Self> {
        let (queue, inbox) = mpsc::unbounded_channel();
        if file.is_read_only {
            let check = || read_only::read(&file, |db| schema::prepare(db, &file, create));
            file.wait_for(Instant::now(), check).map_err(|fault| fault.explain(&file.path))?;
            let refusal = error::about(&file.path, ErrorKind::Denied, error::READ_ONLY);
            return Ok(Self { queue, refusal });
        }
        let connect = || -> Outcome<_> {
            let connection = file.wait_for(Instant::now(), || file.connect(CACHE_KIB))?;
            // From here on `File::wait_for` does the waiting.
            connection.busy_timeout(Duration::ZERO)?;
            let behind = schema::prepare(&connection, &file, create)?;
            connection.pragma_update(None, "wal_autocheckpoint", CHECKPOINT_PAGES)?;
            connection.pragma_update(None, "journal_size_limit", WAL_BYTES.cast_signed())?;
            Ok((connection, behind))
        };
        let (connection, behind) = connect().map_err(|fault| fault.explain(&file.path))?;
        let now = Instant::now();
        let thread = Thread {
            connection,
            inbox,
            file,
            behind,
            next: None,
            turn_began: now,
            last_held: now,
            wal: WalLimit::default(),
        };
        connection::spawn("rheo-writer", move || thread.serve())?;
        Ok(Self { queue, refusal: error::closed() })
    }

    /// Queues `work` at once, to run in a write transaction. The future gives its answer after the
    /// commit, and dropping it does not stop the work.
    ///
    /// `work` may run more than once, of which at most one run is committed.
    pub(crate) fn write<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Fn(&Connection) -> Outcome<T> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        // If the thread has ended, the job is dropped, and with it `reply`.
        let job = Box::new(Call { work, answer: None, reply });
        let _ = self.queue.send(Message::Job(job, Instant::now()));
        let refusal = self.refusal.clone();
        async { answer.await.unwrap_or(Err(refusal)) }
    }

    /// Runs `work` on the writing connection, between two transactions.
    pub(crate) async fn alone(&self, work: fn(&Connection, &File) -> Outcome<()>) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        let _ = self.queue.send(Message::Alone(work, reply));
        answer.await.unwrap_or_else(|_| Err(error::closed()))
    }

    /// Finishes the jobs queued so far and closes the connection.
    pub(crate) async fn close(&self) {
        let _ = self.queue.send(Message::Close);
        self.queue.closed().await;
    }
}

struct Thread {
    // Dropped before `inbox`, whose end tells `Writer::close` that the file is closed.
    connection: Connection,
    inbox: mpsc::UnboundedReceiver<Message>,
    file: Arc<File>,
    /// Whether the tables may still lack a step, which comes before any other write.
    behind: bool,
    /// A message that ended the last transaction, and has yet to be served.
    next: Option<Message>,
    turn_began: Instant,
    last_held: Instant,
    wal: WalLimit,
}

/// A job that has run in the open transaction, and whether it was refused.
type Ran = (Box<dyn Job>, Result<()>);

impl Thread {
    fn serve(mut self) {
        while let Some(message) = self.next.take().or_else(|| self.inbox.blocking_recv()) {
            match message {
                Message::Job(job, queued) => {
                    self.take_turns();
                    self.transact(job, queued, true);
                }
                Message::Alone(work, reply) => {
                    let done = work(&self.connection, &self.file);
                    self.last_held = Instant::now();
                    let _ = reply.send(done.map_err(|fault| fault.explain(&self.file.path)));
                }
                Message::Close => return,
            }
            // Should this fail, the next write tries again.
            let _ = self.wal.enforce(&self.connection, &self.file);
        }
    }

    fn take_turns(&mut self) {
        let rest = REST.saturating_sub(self.last_held.elapsed());
        if rest.is_zero() || self.turn_began.elapsed() >= TURN {
            thread::sleep(rest);
            self.turn_began = Instant::now();
        }
    }

    /// Runs `first` and, if `shared`, whatever else is waiting, in one transaction.
    ///
    /// There are no savepoints, which would copy every page that a job changes. A refusal comes
    /// before the job's first write, so its neighbours go on. After any other failure all is rolled
    /// back, and each job runs alone, to get an outcome of its own.
    fn transact(&mut self, first: Box<dyn Job>, queued: Instant, shared: bool) {
        if let Err(fault) = self.begin(queued) {
            return first.finish(Err(fault.explain(&self.file.path)));
        }
        let mut group = Vec::new();
        let result = self.fill(first, shared, &mut group).and_then(|()| {
            run(&self.connection, "COMMIT")
                .map_err(|error| error::failed_commit(error, &self.file.path))
        });
        roll_back(&self.connection);
        self.last_held = Instant::now();
        let alone = group.len() == 1;
        for (job, refusal) in group {
            match &result {
                Ok(()) => job.finish(refusal),
                Err(error) if alone || error.kind() == ErrorKind::OutcomeUnknown => {
                    job.finish(Err(error.clone()));
                }
                Err(_) => self.transact(job, queued, false),
            }
        }
    }

    fn begin(&mut self, queued: Instant) -> Outcome<()> {
        // Time spent behind this process's own writes is not time spent waiting for the lock.
        let since = queued.max(self.last_held);
        let file = self.file.clone();
        file.wait_for(since, || {
            file.check_present()?;
            if self.behind {
                schema::migrate(&self.connection, &file)?;
                self.behind = false;
            }
            loop {
                run(&self.connection, "BEGIN IMMEDIATE")?;
                // Each process looks while it holds the lock, so all stop at the same commit, and
                // one can empty the WAL with nobody writing to it.
                if self.wal.allows_writes(&file) {
                    return Ok(());
                }
                roll_back(&self.connection);
                self.wal.enforce(&self.connection, &file)?;
            }
        })
    }

    /// Runs jobs into `group` until none is waiting or the turn is over. Fails if the transaction
    /// must not be committed.
    fn fill(&mut self, first: Box<dyn Job>, shared: bool, group: &mut Vec<Ran>) -> Result<()> {
        let (began, mut job) = (Instant::now(), first);
        loop {
            let changes = self.connection.total_changes();
            match job.run(&self.connection) {
                Ok(()) => group.push((job, Ok(()))),
                Err(Fault::Refused(error)) if self.connection.total_changes() == changes => {
                    group.push((job, Err(error)));
                }
                Err(fault) => {
                    let error = fault.explain(&self.file.path);
                    group.push((job, Err(error.clone())));
                    return Err(error);
                }
            }
            if !shared || began.elapsed() >= TURN {
                return Ok(());
            }
            match self.inbox.try_recv() {
                Ok(Message::Job(next, _)) => job = next,
                Ok(other) => {
                    self.next = Some(other);
                    return Ok(());
                }
                Err(_) => return Ok(()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_disk_fails_only_the_write_that_does_not_fit() {
        let folder = tempfile::tempdir().unwrap();
        let file = File::find(&folder.path().join("a.db"), true, Duration::ZERO).unwrap();
        let writer = Writer::start(Arc::new(file), true).unwrap();
        let run = |sql: &'static str| writer.write(move |db| Ok(db.execute_batch(sql)?));
        let large = "INSERT INTO t VALUES (zeroblob(1000000))";
        run("CREATE TABLE t (x); PRAGMA max_page_count = 100").await.unwrap();

        let small = || run("INSERT INTO t VALUES (1)");
        let (before, refused, after) = tokio::join!(small(), run(large), small());
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Full);
        before.and(after).unwrap();

        run("PRAGMA max_page_count = 1000").await.unwrap();
        run(large).await.unwrap();
        let count = |db: &Connection| Ok(db.query_row("SELECT count(*) FROM t", [], |r| r.get(0))?);
        assert_eq!(writer.write::<i64, _>(count).await.unwrap(), 3);
    }
}
