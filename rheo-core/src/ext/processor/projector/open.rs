//! Brings a read model and its group into agreement, before any event is applied.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Projecting, Projection, Projector,
    audit::{self, Gap},
    checkpoint::Checkpoint,
    step::{Step, Stepped},
};
use crate::{
    Error, ErrorKind, Order, Result, Start,
    ext::{Failure, failure::Answer, processor::ProcessorContext},
    link::View,
    store::{Ledgers, ReadModel},
};

/// So many repairs in so short a time mean that whatever causes them is still at work.
const REPAIRS: usize = 3;
const REPAIRS_WITHIN: Duration = Duration::from_secs(60);

/// What one look at the model led to.
pub(super) enum Opened {
    Sound(Arc<Checkpoint>),
    /// Something was changed, here or elsewhere. Look again.
    Changed,
    /// A higher version has taken over, and this one has stood down.
    Superseded,
}

impl<M: ReadModel, P: Projector<M::Tx>> Projecting<M, P> {
    /// Makes the next change that the model or its group needs, if any.
    pub(super) async fn open(&mut self, context: &ProcessorContext) -> Result<Opened> {
        let (log, stream, name) = (context.log(), context.stream(), &context.name);
        let view = context.view(stream, Ledgers::All).await?;
        let projection = Projection::new(self, context, &view)?;
        let (fresh, rebuilding) =
            (Checkpoint::new(&view, name, context.version)?, context.rebuild && !self.rebuilt);
        let Stepped::Done(known) = projection.prepare(Step::Open { fresh, rebuilding }).await?
        else {
            return Ok(Opened::Changed);
        };
        if known.version > context.version {
            context.stand_down();
            return Ok(Opened::Superseded);
        } else if !context.apply_settings().await? {
            return Ok(Opened::Superseded);
        }

        // Read after the checkpoint, which another process may be moving on.
        let (view, known) = (context.view(stream, Ledgers::All).await?, Arc::new(known));
        // Other code may have replaced the filter just now, and the checkpoint must not take that on.
        if !context.group.fits(&view.group(name)?.settings) {
            return Ok(Opened::Changed);
        }
        if rebuilding || known.version < context.version {
            self.rebuilt = projection.reset(&view, &known).await?;
            return Ok(Opened::Changed);
        }
        known.check(&view.stream)?;
        if known.replay_due {
            log.seek_group(stream, name, Start::Beginning).await?;
            // After the seek, which holds later trims back.
            let view = context.view(stream, Ledgers::None).await?;
            projection.check_whole(&view)?;
            return projection
                .amend(known, move |checkpoint| {
                    checkpoint.replay_due = false;
                    let starts = checkpoint.partitions.iter_mut().zip(view.catalog.floors);
                    starts.for_each(|(progress, floor)| progress.start = Some(floor));
                })
                .await;
        }
        let (checked, against) = (known.clone(), view.clone());
        log.link.run(|link| async move { checked.check_log(&link, &against).await }).await?;

        let group = view.group(name)?;
        if !group.settings.filter.is_empty() && group.last_trimmed.is_empty() {
            let (view, name) = (view.clone(), name.clone());
            log.link.run(|link| audit::track_trims(link, view, name)).await?;
            return Ok(Opened::Changed);
        }
        let gap = match known.filter.clone() {
            Some(old) if old == group.settings.filter => {
                match projection.audit(known.clone()).await? {
                    Stepped::Done(checkpoint) => return Ok(Opened::Sound(checkpoint.into())),
                    Stepped::Outdated => return Ok(Opened::Changed),
                    Stepped::Lacks(gap) => Some(gap),
                }
            }
            Some(old) if !context.accept_gaps => {
                let (view, name, known) = (view.clone(), name.clone(), known.clone());
                log.link.run(|link| audit::left_out(link, view, name, old, known)).await?
            }
            _ => None,
        };
        if let Some(gap) = gap {
            projection.repair(&view, &known, gap).await?;
            return self.count_repair().map(|()| Opened::Changed);
        }
        // It takes on the filter. One of version 1 is also believed as far as it cannot be checked.
        let (filter, mut starts) = (group.settings.filter.clone(), Vec::new());
        for (partition, origin) in view.partitions().zip(&group.origins) {
            let may_have_discarded = view.ledger(group, partition)?.1.revisions() > 0;
            starts.push((origin.skipped.max(view.catalog.floor(partition)), may_have_discarded));
        }
        projection
            .amend(known, move |checkpoint| {
                checkpoint.filter = Some(filter);
                let partitions = checkpoint.partitions.iter_mut().zip(starts);
                for (progress, (start, may_have_discarded)) in
                    partitions.filter(|(progress, _)| progress.start.is_none())
                {
                    progress.start = Some(start);
                    if may_have_discarded {
                        progress.excused = progress.unknown(progress.done.last().unwrap_or(0));
                    }
                }
            })
            .await
    }

    fn count_repair(&mut self) -> Result<()> {
        self.repairs.retain(|made| made.elapsed() < REPAIRS_WITHIN);
        self.repairs.push(Instant::now());
        if self.repairs.len() <= REPAIRS {
            return Ok(());
        }
        self.repairs.clear();
        let message = "its group keeps passing events that its read model lacks; stop whatever else \
                       consumes that group, or give each read model's projector a name of its own";
        Err(Error::new(ErrorKind::Conflict, message))
    }
}

impl<M: ReadModel, P: Projector<M::Tx>> Projection<'_, M, P> {
    /// Replays what the model lacks, or rebuilds it if those events would now come out of order.
    async fn repair(&self, view: &View, known: &Checkpoint, gap: Gap) -> Result<()> {
        let (log, stream, name) = (self.context.log(), self.context.stream(), &self.context.name);
        let lack = format!(
            "its read model lacks events that its group has passed, from {}",
            gap.firsts[0]
        );
        if gap.is_trimmed {
            return Err(Error::invalid(format!(
                "stream {stream:?} has been trimmed, and {lack} (or may lack them, if its filter \
                 has changed); to continue without them, use Processor::accept_gaps"
            )));
        }
        let is_late = gap.is_overtaken && view.group(name)?.settings.order != Order::Any;
        if is_late || known.filter.as_ref() != Some(&view.group(name)?.settings.filter) {
            tracing::warn!("{lack}, so it is being rebuilt");
            return self.reset(view, known).await.map(drop).map_err(|error| error.about(lack));
        }
        tracing::warn!("{lack}, so they are being replayed");
        log.seek_group(stream, name, Start::Positions(gap.firsts)).await.map(drop)
    }

    /// Empties the model, and says whether it was still as `known` has it.
    async fn reset(&self, view: &View, known: &Checkpoint) -> Result<bool> {
        self.check_whole(view)?;
        let mut fresh = Checkpoint::new(view, &self.context.name, self.context.version)?;
        fresh.replay_due = true;
        let stepped = self.prepare(Step::Reset { from: known.generation, fresh }).await?;
        Ok(matches!(stepped, Stepped::Done(_)))
    }

    fn check_whole(&self, view: &View) -> Result<()> {
        if self.context.accept_gaps || view.catalog.floors.iter().all(|&floor| floor == 0) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "stream {:?} has been trimmed, so a rebuilt read model would lack the trimmed events; \
             to build from what is left, use Processor::accept_gaps",
            view.stream.name
        )))
    }

    async fn amend(
        &self,
        known: Arc<Checkpoint>,
        amend: impl FnOnce(&mut Checkpoint) + Send + 'static,
    ) -> Result<Opened> {
        self.prepare(Step::Amend { known, amend: Box::new(amend) }).await.map(|_| Opened::Changed)
    }

    /// Takes a step that has no event to blame, so that any failure is a halt.
    pub(super) async fn prepare(&self, step: Step) -> Result<Stepped> {
        self.transact(step).await?.map_err(|failure| match failure {
            Failure(Answer::Stop(error)) => error,
            failure => Error::new(ErrorKind::Stopped, format!("its reset failed: {failure}")),
        })
    }
}
