//! Processors that build a read model.

mod audit;
mod checkpoint;
mod open;
mod step;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use audit::Audit;
use checkpoint::Checkpoint;
use futures::StreamExt;
use open::Opened;
use step::{Step, Stepped};
use tokio::{
    sync::{Mutex, oneshot},
    time::{Instant, sleep},
};
use tracing::Instrument;

use super::{Job, ProcessorContext, context::blame, halting_on_panic, pace};
use crate::{
    BatchStreamExt, Control, Delivery, Error, Record, Result, Verdict,
    ext::{Batch, Failure},
    link::View,
    log::DEFAULT_GRACE,
    model::time,
    store::{CheckpointLock, Ledgers, ReadModel, StreamRef, Work},
    sync::lock,
};

/// The most events in one transaction. Past this, the commit is a small part of the cost, and other
/// writers only wait longer.
const BATCH: usize = 1000;

/// How often the model is audited unasked, for a gap that no later event brings to light.
const AUDIT_INTERVAL: Duration = Duration::from_secs(15);

/// Builds a read model, in a transaction that also holds its checkpoint. So **each event takes effect
/// exactly once**, through crashes, redeliveries, seeks and redrives. If its group passes an event
/// that the read model lacks, it replays from there, or rebuilds, or else halts and says why.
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
    /// does. An [erased](crate::Format::Erased) record that fails to decode is passed over.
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
    /// When it last found events missing.
    repairs: Vec<Instant>,
}

/// A projector, and the stream that it is being fed from.
struct Projection<'a, M, P> {
    model: M,
    projector: Arc<Mutex<P>>,
    context: &'a ProcessorContext,
    stream: StreamRef,
    lock: CheckpointLock,
}

/// What the transactions of one consumer share.
struct Following {
    control: Control,
    /// The checkpoint as it was last seen.
    known: std::sync::Mutex<Arc<Checkpoint>>,
    /// The model and the group no longer agree, so the consumer is ending.
    must_reopen: AtomicBool,
}

impl<M, P> Projecting<M, P> {
    pub(super) fn new(model: M, projector: P) -> Self {
        let projector = Arc::new(Mutex::new(projector));
        Self { model, projector, rebuilt: false, repairs: Vec::new() }
    }
}

#[async_trait]
impl<M: ReadModel, P: Projector<M::Tx>> Job for Projecting<M, P> {
    async fn run(&mut self, context: &ProcessorContext) -> Result<()> {
        loop {
            match self.open(context).await? {
                Opened::Changed => {}
                Opened::Superseded => return Ok(()),
                Opened::Sound(known) => {
                    let view = context.view(context.stream(), Ledgers::None).await?;
                    known.check(&view.stream)?;
                    if Projection::new(self, context, &view)?.follow(known).await? {
                        return Ok(());
                    }
                }
            }
        }
    }
}

impl Following {
    fn known(&self) -> Arc<Checkpoint> {
        lock(&self.known).clone()
    }

    /// Takes in how a step ended, and says whether the consumer may go on.
    fn note(&self, stepped: Stepped) -> bool {
        match stepped {
            Stepped::Done(checkpoint) => *lock(&self.known) = checkpoint.into(),
            Stepped::Outdated | Stepped::Lacks(_) => self.must_reopen.store(true, Relaxed),
        }
        !self.must_reopen.load(Relaxed)
    }
}

impl<'a, M: ReadModel, P: Projector<M::Tx>> Projection<'a, M, P> {
    fn new(job: &Projecting<M, P>, context: &'a ProcessorContext, view: &View) -> Result<Self> {
        let lease = time::duration(view.group(&context.name)?.settings.lease);
        let lock =
            CheckpointLock { stream: context.stream().into(), name: context.name.clone(), lease };
        let (model, projector) = (job.model.clone(), job.projector.clone());
        Ok(Self { model, projector, context, stream: view.stream.clone(), lock })
    }

    /// Applies what the group delivers. Says whether it has ended, or else must be opened again.
    async fn follow(&self, known: Arc<Checkpoint>) -> Result<bool> {
        let consumer = self.context.join().await?;
        let following = &Following {
            control: consumer.control(),
            known: known.into(),
            must_reopen: false.into(),
        };
        let numbered = |delivery: Delivery| {
            let attempt = delivery.attempt();
            delivery.map(|()| attempt)
        };
        let batches = pace::feed(self.context.clone(), consumer, BATCH);
        let batches = batches.map(|batch| batch.into_iter().map(numbered).collect::<Batch<_>>());
        let work = batches.handle(1, |batch| self.apply_or_excuse(following, batch));
        let result = tokio::select! {
            biased;
            result = self.context.run_to_close(&following.control, work) => result,
            never = self.keep_auditing(following) => match never {},
        };
        if !following.must_reopen.load(Relaxed) {
            result?;
            // It has caught up only if it was the one to get every event.
            if self.context.is_closing() || following.note(self.audit(following.known()).await?) {
                return Ok(true);
            }
        }
        Ok(self.context.is_closing())
    }

    async fn keep_auditing(&self, following: &Following) -> Infallible {
        loop {
            sleep(AUDIT_INTERVAL).await;
            // A fault that lasts is the consumer's to report.
            if self.audit(following.known()).await.is_ok_and(|stepped| !following.note(stepped)) {
                following.control.begin_close(DEFAULT_GRACE);
            }
        }
    }

    /// Applies records, which come with their attempts. One that is about to become a dead letter is
    /// noted in the checkpoint first, since it leaves no trace once it has been discarded. So is an
    /// erased one that is passed over.
    async fn apply_or_excuse(
        &self,
        following: &Following,
        batch: Vec<(u32, Record)>,
    ) -> Result<(), Failure> {
        let alone = (batch.len() == 1).then(|| batch[0].clone());
        let result = self.apply(following, batch.into_iter().map(|it| it.1).collect()).await;
        let (Err(failure), Some((attempt, record))) = (&result, alone) else { return result };
        let (position, is_erased) = (record.position(), failure.is_for_erased(&record));
        let dies = match failure.verdict() {
            Some(Verdict::Retry(_) | Verdict::RetryAfter(..)) => {
                following.control.settings().is_some_and(|it| attempt >= it.max_attempts)
            }
            verdict => matches!(verdict, Some(Verdict::Reject(_))),
        };
        if !dies && !is_erased {
            return result;
        }
        let amend = Box::new(move |checkpoint: &mut Checkpoint| checkpoint.excuse(position));
        let amended = self.prepare(Step::Amend { known: following.known(), amend }).await;
        match amended.map(|stepped| following.note(stepped)) {
            Ok(false) => Err(Failure::stop("it is being reopened")),
            amended if is_erased => amended.map(drop).map_err(blame),
            // After an error, the next audit finds the dead letter.
            _ => result,
        }
    }

    async fn apply(&self, following: &Following, records: Vec<Record>) -> Result<(), Failure> {
        let (known, several) = (following.known(), records.len() > 1);
        let filter = following.control.settings().map(|settings| settings.filter.clone());
        let needs_audit = known.has_gap_before(&records) || filter != known.filter;
        let step = self.plan(known, needs_audit, records).await.map_err(blame)?;
        let began = Instant::now();
        let stepped = match step {
            None => Stepped::Outdated,
            Some(step) => self.transact(step).await.map_err(|error| {
                // A database ends a transaction that idles for a lease. Waiting would only bring the
                // same batch back, whereas failing it splits it, at no cost.
                let too_long =
                    several && error.is_transient() && began.elapsed() >= self.lock.lease;
                if too_long { Failure::from(error) } else { blame(error) }
            })??,
        };
        if following.note(stepped) { Ok(()) } else { Err(Failure::stop("it is being reopened")) }
    }

    /// Holds the model against all that the group has passed.
    async fn audit(&self, known: Arc<Checkpoint>) -> Result<Stepped> {
        match self.plan(known, true, Vec::new()).await? {
            Some(step) => self.prepare(step).await,
            None => Ok(Stepped::Outdated),
        }
    }

    /// The step that applies `records`, or `None` if an audit finds that the filter has changed.
    async fn plan(
        &self,
        known: Arc<Checkpoint>,
        with_audit: bool,
        records: Vec<Record>,
    ) -> Result<Option<Step>> {
        let mut audit = None;
        if with_audit {
            let (stream, name, known) =
                (self.stream.clone(), self.context.name.clone(), known.clone());
            let link = &self.context.log().link;
            audit = Some(link.run(|link| Audit::take(link, stream, name, known)).await?);
        }
        let fits = audit.as_ref().is_none_or(|audit| known.filter.as_ref() == Some(&audit.filter));
        let accept_gaps = self.context.accept_gaps;
        Ok(fits.then_some(Step::Apply { known, audit, accept_gaps, records }))
    }

    /// The outer error is the database's, and the inner is the step's.
    async fn transact(&self, step: Step) -> Result<Result<Stepped, Failure>> {
        let (mut sender, outcome) = oneshot::channel();
        let (projector, span) = (self.projector.clone(), tracing::Span::current());
        let work: Work<M::Tx> = Box::new(move |tx, stored| {
            let work = async move {
                let (mut projector, commits) = (projector.lock().await, step.always_commits());
                let result = tokio::select! {
                    biased;
                    // The lease is lost, and whoever has it now needs the lock.
                    () = sender.closed() => return None,
                    result = halting_on_panic(step.take(&mut *projector, tx, stored.as_deref())) => result,
                };
                // Finished work is committed even if the lease has gone. The checkpoint makes that
                // safe, and a batch that always outlasts its lease would otherwise never land.
                let next = match &result {
                    Ok(Stepped::Done(checkpoint)) => Some(checkpoint.encode()),
                    _ => None,
                };
                drop(sender.send(result));
                next.filter(|next| commits || Some(next) != stored.as_ref())
            };
            Box::pin(work.instrument(span))
        });
        let (model, lock) = (self.model.clone(), self.lock.clone());
        self.context.log().link.run(|_| async move { model.transact(&lock, work).await }).await?;
        outcome.await.map_err(|_| Error::closed())
    }
}
