//! Processors that build a read model.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use async_trait::async_trait;
use tokio::{
    sync::{Mutex, oneshot},
    time::Instant,
};
use tracing::Instrument;

use super::{
    Job, ProcessorContext,
    checkpoint::{Checkpoint, passed},
    context::{blame, halt},
    halting_on_panic, pace,
};
use crate::{
    BatchStreamExt, Error, ErrorKind, Record, Result, Start,
    ext::{Failure, failure::Answer},
    ledger::Sequences,
    link::{Link, View},
    model::time,
    store::{CheckpointLock, Ledgers, ReadModel, StreamRef, Tag, Work},
};

/// The most events in one transaction. Past this, the commit is a small part of the cost, and other
/// writers only wait longer.
const BATCH: usize = 1000;

/// How many gaps a checkpoint may gain before those that will never fill are looked for.
const GAPS: usize = 256;

/// Builds a read model, in a transaction that also holds its checkpoint. So **each event takes effect
/// exactly once**, through crashes, redeliveries, seeks and redrives.
///
/// `Tx` is a `rusqlite::Connection`, a `sqlx::PgConnection` or a `mongodb::ClientSession`, with a
/// transaction open. Leave it open, and write through nothing else: only what goes through it is
/// rolled back.
///
/// ```
/// # use rheo_core::{prelude::*, MemoryModel};
/// struct Total;
///
/// impl Projector<u64> for Total {
///     async fn apply(&mut self, total: &mut u64, records: &[Record]) -> Result<(), Failure> {
///         for record in records {
///             *total += record.decode::<u64>().map_err(Failure::reject)?;
///         }
///         Ok(())
///     }
///
///     async fn reset(&mut self, total: &mut u64) -> Result<(), Failure> {
///         *total = 0;
///         Ok(())
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Failure> {
/// let mut total = 0;
/// Total.apply(&mut total, &Record::test([Event::json("paid", &7)?])).await?;
/// assert_eq!(total, 7);
/// # Ok(()) }
/// ```
pub trait Projector<Tx>: Send + 'static {
    /// Applies records that have not been applied before, in the order of the group.
    ///
    /// After a [`Failure`] the transaction is rolled back and the records are tried in halves, so
    /// that only one which fails alone is retried or rejected. A panic halts the processor, as a stop
    /// does.
    fn apply(
        &mut self,
        tx: &mut Tx,
        records: &[Record],
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Empties the read model, for a [rebuild](crate::Processor::rebuild). The default refuses.
    fn reset(&mut self, _tx: &mut Tx) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Err(Failure::stop("it cannot be rebuilt; implement Projector::reset")) }
    }
}

pub(super) struct Projecting<M, P> {
    model: M,
    projector: Arc<Mutex<P>>,
    rebuilt: bool,
}

/// What one transaction does.
enum Step {
    /// Reads the checkpoint, or makes the first.
    Open {
        replay_due: bool,
    },
    Reset,
    /// The group has been sent back for this generation.
    Replaying(Tag),
    Apply {
        generation: Tag,
        records: Vec<Record>,
        passed: Vec<Sequences>,
    },
}

/// A projector, and the stream that it is being fed from.
struct Projection<'a, M, P> {
    job: &'a Projecting<M, P>,
    context: &'a ProcessorContext,
    stream: StreamRef,
    lock: CheckpointLock,
    /// The ranges in the checkpoint, and how many it takes for its gaps to be closed.
    ranges: AtomicUsize,
    too_many: AtomicUsize,
    /// Somebody has begun a rebuild since this consumer started.
    overtaken: AtomicBool,
}

impl<M, P> Projecting<M, P> {
    pub(super) fn new(model: M, projector: P) -> Self {
        Self { model, projector: Arc::new(Mutex::new(projector)), rebuilt: false }
    }
}

#[async_trait]
impl<M: ReadModel, P: Projector<M::Tx>> Job for Projecting<M, P> {
    async fn run(&mut self, context: &ProcessorContext) -> Result<()> {
        loop {
            let view = context.view(context.stream(), Ledgers::All).await?;
            if context.rebuild && !self.rebuilt {
                check_whole(&view)?;
                Projection::new(self, context, &view)?.prepare(Step::Reset).await?;
                self.rebuilt = true;
            }
            let projection = Projection::new(self, context, &view)?;
            let generation = projection.open(&view).await?;
            match projection.follow(generation).await {
                Err(_) if projection.overtaken.load(Relaxed) => {}
                result => return result,
            }
        }
    }
}

fn check_whole(view: &View) -> Result<()> {
    if view.catalog.floors.iter().all(|&floor| floor == 0) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "stream {:?} has been trimmed, so a rebuild would lose what those events did; to build \
         from what is left, give the projector a new name and empty tables",
        view.stream.name
    )))
}

impl<'a, M: ReadModel, P: Projector<M::Tx>> Projection<'a, M, P> {
    fn new(job: &'a Projecting<M, P>, context: &'a ProcessorContext, view: &View) -> Result<Self> {
        let lease = time::duration(view.group(&context.name)?.settings.lease);
        let lock =
            CheckpointLock { stream: context.stream().into(), name: context.name.clone(), lease };
        let (ranges, too_many, overtaken) = (0.into(), GAPS.into(), false.into());
        Ok(Self { job, context, stream: view.stream.clone(), lock, ranges, too_many, overtaken })
    }

    /// Finishes any rebuild that has begun, and returns the generation to follow.
    async fn open(&self, view: &View) -> Result<Tag> {
        let (log, stream, name) = (self.context.log(), self.context.stream(), &self.context.name);
        // A group that has moved with no checkpoint to show for it was feeding another database.
        let (group, mut replay_due) = (view.group(name)?, false);
        for (partition, origin) in view.partitions().zip(&group.origins) {
            replay_due |= view.ledger(group, partition)?.1.cursor() > origin.skipped + 1;
        }
        let mut checkpoint = self.prepare(Step::Open { replay_due }).await?;
        while checkpoint.replay_due {
            log.seek_group(stream, name, Start::Beginning).await?;
            // After the seek, which holds later trims back.
            check_whole(&self.context.view(stream, Ledgers::None).await?)?;
            checkpoint = self.prepare(Step::Replaying(checkpoint.generation)).await?;
        }
        // Read after the checkpoint, which another process may be moving on.
        let (view, generation) =
            (self.context.view(stream, Ledgers::None).await?, checkpoint.generation);
        checkpoint.check(&view.stream)?;
        self.ranges.store(checkpoint.ranges(), Relaxed);
        log.link.run(|link| async move { checkpoint.check_log(&link, &view).await }).await?;
        Ok(generation)
    }

    async fn follow(&self, generation: Tag) -> Result<()> {
        let consumer = self.context.join().await?;
        let control = consumer.control();
        let apply = |batch: Vec<((), Record)>| {
            self.apply(generation, batch.into_iter().map(|((), record)| record).collect())
        };
        let work = pace::feed(self.context.clone(), consumer, BATCH).handle(1, apply);
        self.context.run_to_close(&control, work).await
    }

    async fn apply(&self, generation: Tag, records: Vec<Record>) -> Result<(), Failure> {
        let compact = self.ranges.load(Relaxed) > self.too_many.load(Relaxed);
        let passed = if compact { self.passed().await.map_err(blame)? } else { Vec::new() };
        let (began, several) = (Instant::now(), records.len() > 1);
        let step = Step::Apply { generation, records, passed };
        let checkpoint = self.transact(step).await.map_err(|error| {
            // A database ends a transaction that idles for a lease. Waiting would only bring the
            // same batch back, whereas failing it splits it, at no cost.
            let too_long = several && error.is_transient() && began.elapsed() >= self.lock.lease;
            if too_long { Failure::from(error) } else { blame(error) }
        })??;
        if checkpoint.generation != generation {
            self.overtaken.store(true, Relaxed);
            return Err(Failure::stop("it is being rebuilt"));
        }
        self.ranges.store(checkpoint.ranges(), Relaxed);
        if compact {
            self.too_many.store(2 * checkpoint.ranges() + GAPS, Relaxed);
        }
        Ok(())
    }

    async fn passed(&self) -> Result<Vec<Sequences>> {
        let (stream, name) = (self.stream.clone(), self.context.name.clone());
        let read = |link: Arc<Link>| async move {
            passed(&link, &link.view_of(&stream, Ledgers::All).await?, &name).await
        };
        self.context.log().link.run(read).await
    }

    /// Takes a step that has no event to blame, so that any failure is a halt.
    async fn prepare(&self, step: Step) -> Result<Checkpoint> {
        self.transact(step).await?.map_err(|failure| match failure {
            Failure(Answer::Stop(error)) => error,
            failure => Error::new(ErrorKind::Stopped, format!("its reset failed: {failure}")),
        })
    }

    /// The outer error is the database's, and the inner is the step's.
    async fn transact(&self, step: Step) -> Result<Result<Checkpoint, Failure>> {
        let (mut sender, outcome) = oneshot::channel();
        let (projector, stream) = (self.job.projector.clone(), self.stream.clone());
        let span = tracing::Span::current();
        let work: Work<M::Tx> = Box::new(move |tx, stored| {
            let work = async move {
                let mut projector = projector.lock().await;
                let result = tokio::select! {
                    biased;
                    // The lease is lost, and whoever has it now needs the lock.
                    () = sender.closed() => return None,
                    result = halting_on_panic(step.take(&mut *projector, tx, &stream, stored)) => result,
                };
                // Finished work is committed even if the lease has gone. The checkpoint makes that
                // safe, and a batch that always outlasts its lease would otherwise never land.
                let next = result.as_ref().ok().map(Checkpoint::encode);
                drop(sender.send(result));
                next
            };
            Box::pin(work.instrument(span))
        });
        let (model, lock) = (self.job.model.clone(), self.lock.clone());
        self.context.log().link.run(|_| async move { model.transact(&lock, work).await }).await?;
        outcome.await.map_err(|_| Error::closed())
    }
}

impl Step {
    /// Returns the checkpoint to commit.
    async fn take<Tx>(
        self,
        projector: &mut impl Projector<Tx>,
        tx: &mut Tx,
        stream: &StreamRef,
        stored: Option<Vec<u8>>,
    ) -> Result<Checkpoint, Failure> {
        let stored = stored.as_deref().map(Checkpoint::decode).transpose();
        let fresh = |replay_due| Checkpoint::new(stream, Tag::random(), replay_due);
        let mut checkpoint = match (&self, stored) {
            (Self::Reset, _) => return projector.reset(tx).await.map(|()| fresh(true)),
            (Self::Open { replay_due }, Ok(None)) => fresh(*replay_due),
            // The database has been emptied under a running projector.
            (_, Ok(None)) => fresh(true),
            (_, Ok(Some(stored))) => stored,
            (_, Err(error)) => return Err(halt(error)),
        };
        checkpoint.check(stream).map_err(halt)?;
        match self {
            Self::Replaying(generation) if generation == checkpoint.generation => {
                checkpoint.replay_due = false;
            }
            Self::Apply { generation, mut records, passed }
                if generation == checkpoint.generation =>
            {
                records.retain(|record| checkpoint.insert(record));
                checkpoint.absorb(&passed);
                if !records.is_empty() {
                    projector.apply(tx, &records).await?;
                }
            }
            _ => {}
        }
        Ok(checkpoint)
    }
}
