//! The stream.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{Stream, StreamExt, future::ready, stream::FusedStream};

use super::{Control, Delivery, hooks::note_fault, lease_state::Phase, mailbox::Mailbox};
use crate::{Result, inbox::Source};

/// One member of a group: a [`Stream`] of [deliveries](Delivery), each to be settled.
///
/// Delivery is at least once. While a lease is live nobody else in the group gets its event, and
/// leases renew by themselves, whether or not the stream is polled, up to the group's longest hold.
///
/// ```
/// # use rheo_core::prelude::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rheo_core::Result<()> {
/// # let log = Log::memory();
/// # log.create_stream("orders").await?;
/// # log.create_group("orders", "billing").await?;
/// # log.append("orders", [Event::json("placed", &7)?]).await?;
/// # async fn bill(_: &Record) -> Result<(), std::io::Error> { Ok(()) }
/// let consumer = log.consumer("orders", "billing").until_caught_up().await?;
/// consumer
///     .for_each_concurrent(64, |delivery| async move {
///         match bill(&delivery).await {
///             Ok(()) => delivery.ack(),
///             Err(why) => delivery.retry(why),
///         }
///     })
///     .await;
/// log.close().await
/// # }
/// ```
///
/// # Errors
/// A fault cannot be an item. Passing ones are ridden out, logged, and shown in
/// [`Control::status`]. A fatal one, such as the group being deleted, **ends the stream**, and comes
/// back from [`Control::closed`], [`Log::failed`](crate::Log::failed) and
/// [`Log::close`](crate::Log::close). [`results`](Self::results) makes it the last item instead.
///
/// # Cancel safety
/// Dropping a `next()` loses nothing. Dropping the consumer hands back what it had prefetched, at
/// no cost. Guards that are out go on working, and those that are dropped along with it, as by a
/// `select!` on a shutdown signal, cost no attempt.
pub struct Consumer {
    mailbox: Arc<Mailbox>,
    source: Arc<Source>,
    /// The heads at which it will end, if it ends once it has caught up.
    targets: Option<Vec<u64>>,
    ended: bool,
}

impl Consumer {
    pub(super) fn new(mailbox: Arc<Mailbox>, source: Source, targets: Option<Vec<u64>>) -> Self {
        Self { mailbox, source: source.into(), targets, ended: false }
    }

    /// The last sequence of `partition` that it could ever yield.
    pub(crate) fn last_sequence(&self, partition: u32) -> u64 {
        self.targets.as_ref().map_or(u64::MAX, |targets| targets[partition as usize])
    }

    /// A handle that can watch and close this consumer from elsewhere.
    pub fn control(&self) -> Control {
        Control::new(self.mailbox.clone())
    }

    /// The same deliveries, followed by the fatal fault if one ends them.
    pub fn results(self) -> impl Stream<Item = Result<Delivery>> + Send + Unpin {
        let control = self.control();
        let fault = futures::stream::iter([control]).filter_map(|control| ready(control.failure()));
        self.map(Ok).chain(fault.map(Err))
    }

    /// Yields up to `max` deliveries that are ready, among which a key may appear several times, in
    /// order. If one of those is handed back, the later ones lose their leases.
    pub(crate) fn poll_many(
        &mut self,
        cx: &Context<'_>,
        max: usize,
    ) -> Poll<Option<Vec<Delivery>>> {
        let polled = self.mailbox.with(|state, now| {
            state.batch_size = if max > 1 { max } else { 0 };
            let mut items = Vec::with_capacity(max.min(state.queue.len()));
            while items.len() < max
                && let Some(item) = state.pull(now)
            {
                let (partition, key, room) =
                    (item.partition, item.grant.key, max - items.len() - 1);
                items.push(item);
                items.extend(
                    std::iter::from_fn(|| state.pull_behind(partition, key?, now)).take(room),
                );
            }
            if items.is_empty() { state.starve(cx.waker(), now) } else { Poll::Ready(Some(items)) }
        });
        self.note_end(&polled);
        let deliver = |item| Delivery::new(&self.mailbox, item).with_source(&self.source);
        polled.map(|items| Some(items?.into_iter().map(deliver).collect()))
    }

    fn note_end<T>(&mut self, polled: &Poll<Option<T>>) {
        self.ended = matches!(polled, Poll::Ready(None));
        if self.ended {
            note_fault(self.control().failure());
        }
    }
}

impl Stream for Consumer {
    type Item = Delivery;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Delivery>> {
        let polled = self.mailbox.with(|state, now| match state.pull(now) {
            Some(item) => Poll::Ready(Some(item)),
            None => state.starve(cx.waker(), now),
        });
        self.note_end(&polled);
        polled.map(|item| Some(Delivery::new(&self.mailbox, item?).with_source(&self.source)))
    }
}

impl FusedStream for Consumer {
    fn is_terminated(&self) -> bool {
        self.ended
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.mailbox.with(|state, now| {
            if !self.ended {
                state.consumer_dropped(now);
            }
            state.advance(Phase::Ending, now);
        });
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("stream", &self.mailbox.stream)
            .field("group", &self.mailbox.group)
            .finish_non_exhaustive()
    }
}
