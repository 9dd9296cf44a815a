//! When a processor pulls.

use std::{collections::BTreeMap, future::poll_fn, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{task::consume_budget, time::sleep};

use super::ProcessorContext;
use crate::{
    Consumer, Delivery, Position, Result, backoff::Backoff, ext::Batch, link::View, store::Ledgers,
};

/// Bounds on the wait before a processor that is held back looks at the others again.
const SHORTEST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(200);

/// When a processor pulls. Whatever the pace, its backlog stays in the log, and memory is flat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pace {
    /// As fast as it can, whatever the others do.
    #[default]
    Independent,
    /// Never more than `window` events ahead of the slowest of the runner's other lockstep
    /// processors. One that has halted holds the rest there until it is resumed.
    Lockstep {
        /// How many more events it may take than the slowest has settled.
        window: u64,
    },
    /// Each time it is ready, it goes straight to the newest event of a partition, whatever the keys.
    /// Those before are acked unseen, and [counted](crate::ProcessorStatus::skipped). For reactors.
    Latest,
}

struct Feed {
    context: ProcessorContext,
    consumer: Consumer,
    size: usize,
    /// In lockstep, how many events it may take before it must look at the others again.
    credit: u64,
    /// For each partition that it is skipping through, the sequence at which it will stop.
    goals: BTreeMap<u32, u64>,
    /// The delivery that waits while a goal is looked up.
    unseen: Option<Delivery>,
}

/// The consumer's deliveries, up to `size` at a time, at the processor's pace.
pub(super) fn feed(
    context: ProcessorContext,
    consumer: Consumer,
    size: usize,
) -> BoxStream<'static, Batch> {
    let feed = Feed { context, consumer, size, credit: 0, goals: BTreeMap::new(), unseen: None };
    let batches = stream::unfold(feed, |mut feed| async move {
        let batch = match feed.context.pace {
            Pace::Independent => feed.pull(feed.size).await,
            Pace::Lockstep { window } => feed.in_step(window).await,
            Pace::Latest => feed.latest().await,
        }?;
        // Somebody has changed the group. The processor sees to that when it starts again.
        let settings = feed.consumer.control().settings();
        if settings.is_some_and(|settings| !feed.context.group.fits(&settings)) {
            batch.release();
            feed.context.report(|status| status.runs_again = true);
            return None;
        }
        Some((batch, feed))
    });
    batches.fuse().boxed()
}

impl Feed {
    async fn pull(&mut self, most: usize) -> Option<Batch> {
        poll_fn(|cx| self.consumer.poll_many(cx, most)).await.map(Batch)
    }

    async fn in_step(&mut self, window: u64) -> Option<Batch> {
        let (control, mut backoff) =
            (self.consumer.control(), Backoff::new(SHORTEST_WAIT, LONGEST_WAIT));
        while self.credit == 0 {
            // Counted before the ledger is read, so an ack that lands between is not missed by both.
            let in_hand = control.unconfirmed() as u64;
            let view = self.context.view(self.context.stream(), Ledgers::All).await;
            let (room, stuck) = view.map_or((0, false), |view| self.room(&view, window));
            self.credit = room.saturating_sub(in_hand);
            if room == 0 && stuck && self.context.runner.until_caught_up {
                return None;
            } else if self.credit == 0 {
                tokio::select! {
                    biased;
                    () = control.ending() => return None,
                    () = sleep(backoff.next()) => {}
                }
            }
        }
        let batch = self.pull(self.credit.min(self.size as u64) as usize).await?;
        self.credit -= batch.len() as u64;
        Some(batch)
    }

    /// How many more events this processor may settle, and whether a halted one sets that bound.
    ///
    /// Progress is a count, not a position. Two processors can each be ahead in a partition, but one
    /// always has the lowest count, so they cannot wait for each other.
    fn room(&self, view: &View, window: u64) -> (u64, bool) {
        let settled = |name: &str| -> Option<u64> {
            let group = view.group(name).ok()?;
            let ledgers = view.partitions().map(|partition| view.ledger(group, partition).ok());
            ledgers
                .map(|it| it.map(|(_, it)| (it.cursor() - 1).saturating_sub(it.unsettled())))
                .sum()
        };
        let (runner, own) = (&self.context.runner, settled(&self.context.name).unwrap_or(0));
        let statuses = runner.statuses.borrow().clone();
        let others = runner.in_step.iter().filter(|&&at| at != self.context.index);
        // One that has caught up and ended waits for nothing, and nothing should wait for it.
        let others = others.map(|&at| &statuses[at]).filter(|it| it.running || it.halted.is_some());
        let slowest = others.filter_map(|it| Some((settled(&it.name)?, it.running))).min();
        let (slowest, running) = slowest.unwrap_or((own, true));
        (slowest.saturating_add(window).saturating_sub(own), !running)
    }

    async fn latest(&mut self) -> Option<Batch> {
        loop {
            let delivery = self.consumer.next().await?;
            let (partition, sequence) = (delivery.position().partition(), delivery.sequence());
            let wanted = delivery.is_redriven();
            self.unseen = Some(delivery);
            // A goal stands until it is reached, or a busy partition would be skipped for ever.
            if !self.goals.contains_key(&partition) {
                let last = self.consumer.last_sequence(partition);
                let goal = newest(&self.context, Position::new(partition, last)).await.unwrap_or(0);
                self.goals.insert(partition, goal);
            }
            let delivery = self.unseen.take()?;
            if wanted || sequence >= self.goals[&partition] {
                self.goals.remove(&partition);
                return Some(Batch(vec![delivery]));
            }
            delivery.ack();
            self.context.report(|status| status.skipped += 1);
            consume_budget().await;
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.unseen.take().into_iter().for_each(Delivery::release);
    }
}

/// The sequence of the last event that the group would be given, up to `end` in its partition.
async fn newest(context: &ProcessorContext, end: Position) -> Result<u64> {
    let partition = end.partition();
    let view = context.view(context.stream(), Ledgers::None).await?;
    let filter = &view.group(&context.name)?.settings.filter;
    if filter.is_empty() {
        return Ok(view.heads.get(partition as usize).map_or(0, |&head| head.min(end.sequence())));
    }
    let matches = context.log().query(context.stream()).matching(filter.clone());
    let matches = matches.positions(Position::new(partition, 0)..=end);
    Ok(matches.by_position().descending().first().await?.map_or(0, |last| last.sequence()))
}
