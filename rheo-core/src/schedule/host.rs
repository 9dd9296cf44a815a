//! Runs senders on behalf of a log's consumers and tails.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures::future::BoxFuture;
use tokio::{sync::Semaphore, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use super::{
    outcome, row,
    sender::{Sender, progress, view_of},
    setup::GROUP,
};
use crate::{
    ErrorKind, Log, Result,
    backoff::Backoff,
    link::{Link, Scheduler, View},
    model::time::{self, Micros},
    store::{Ledgers, StreamId, StreamRef},
    sync::lock,
};

/// Bounds on the wait before a sender that has failed starts again.
const FIRST_REST: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_secs(10);

/// How often somebody who waits for what is due looks whether it has been sent.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// The running sender of each stream.
#[derive(Debug, Default)]
pub(crate) struct Senders(Mutex<BTreeMap<StreamId, Weak<DropGuard>>>);

impl Scheduler for Senders {
    fn keep_sending(&self, link: &Arc<Link>, stream: &StreamRef) -> Arc<DropGuard> {
        let mut senders = lock(&self.0);
        if let Some(guard) = senders.get(&stream.id).and_then(Weak::upgrade) {
            return guard;
        }
        let stop = link.closed.child_token();
        // With no patience, it never holds up a close by waiting for the database.
        let work = keep_sending(own_log(link, Duration::ZERO), stream.clone(), stop.clone());
        link.tasks.spawn(work.instrument(tracing::info_span!("sender", stream = &*stream.name)));
        let guard = Arc::new(stop.drop_guard());
        senders.retain(|_, guard| guard.strong_count() > 0);
        senders.insert(stream.id, Arc::downgrade(&guard));
        guard
    }

    fn send_due(&self, link: Arc<Link>, stream: StreamRef) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let log = own_log(&link, link.patience());
            let sent = send_due(&log, stream, link.closed.child_token()).await;
            log.link.finish_tasks().await;
            sent
        })
    }

    fn cancel(
        &self,
        link: &Link,
        schedule: StreamRef,
        key: String,
    ) -> BoxFuture<'static, Result<()>> {
        let log = own_log(link, link.patience());
        Box::pin(async move {
            let cancelled = outcome::cancel_key(&log, &schedule, &key).await;
            log.link.finish_tasks().await;
            cancelled
        })
    }
}

/// A log on the same store, so that a sender's faults are not those of the application's log.
fn own_log(link: &Link, patience: Duration) -> Log {
    let mut own = Link::new(link.store.clone(), Arc::new(Semaphore::new(1)));
    own.idle_polls = link.idle_polls.clone();
    let log = Log::over(own);
    log.set_patience(patience);
    log
}

async fn keep_sending(log: Log, stream: StreamRef, stop: CancellationToken) {
    let mut rest = Backoff::new(FIRST_REST, LONGEST_REST);
    while !stop.is_cancelled() {
        let send =
            async { Sender::new(log.clone(), stream.clone(), stop.clone()).await?.consume().await };
        match send.await {
            Ok(()) => {}
            // A tail under a role that may only read leaves the sending to others.
            Err(error) if error.kind() == ErrorKind::Denied => break,
            // The companion is made just after its parent is marked, and deleted just after it.
            Err(error) if error.kind() == ErrorKind::NotFound => tracing::debug!("{error}"),
            Err(error) => tracing::warn!("cannot send scheduled events: {error}"),
        }
        stop.run_until_cancelled(sleep(rest.next())).await;
    }
    log.link.finish_tasks().await;
}

async fn send_due(log: &Log, stream: StreamRef, stop: CancellationToken) -> Result<()> {
    let mut sender = match Sender::new(log.clone(), stream, stop.clone()).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        sender => sender?,
    };
    let schedule = sender.schedule().clone();
    let start = view_of(log, &schedule, Ledgers::None).await?;
    if start.group(GROUP)?.paused {
        return Ok(());
    }
    // The group's alarm can be a little late, so this does not wait for it.
    let (now, end) = (start.clock.reading, row::end_of(time::timestamp(start.clock.reading)));
    sender.send_through(end, now).await?;

    // Only the group knows of rows that were stored late, or whose sender died.
    let is_sent = async || -> Result<bool> {
        let view = view_of(log, &schedule, Ledgers::All).await?;
        // While events keep coming due, some are always in flight.
        let moved_on = view.ledger(view.group(GROUP)?, 0)?.1.cursor() > start.head(0)
            && progress(log, &schedule, view.clock.reading).await? > end;
        Ok(moved_on || nothing_is_due(&view, GROUP, &start.heads, now)?)
    };
    if is_sent().await? {
        return Ok(());
    }
    let wait = async {
        while !is_sent().await? {
            sleep(LOOK_AGAIN).await;
        }
        Ok(())
    };
    let mut consume = pin!(sender.consume());
    let waited: Result<()> = tokio::select! {
        biased;
        ended = &mut consume => return ended,
        waited = wait => waited,
    };
    stop.cancel();
    waited.and(consume.await)
}

/// Whether `group` has read up to `heads`, and has settled all that or put it off until after `now`.
pub(crate) fn nothing_is_due(view: &View, group: &str, heads: &[u64], now: Micros) -> Result<bool> {
    let group = view.group(group)?;
    view.partitions().zip(heads).try_fold(true, |all, (partition, &head)| {
        let ledger = view.ledger(group, partition)?.1;
        Ok(all && (ledger.cursor() > head || ledger.is_full()) && ledger.is_all_put_off(now))
    })
}
