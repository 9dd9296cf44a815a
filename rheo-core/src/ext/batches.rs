//! Streams of batches: making them, and driving them.

use std::{
    future::poll_fn,
    mem,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Sink, Stream, StreamExt, stream, stream::Fuse};
use pin_project::{pin_project, pinned_drop};
use tokio::time::{Sleep, sleep};

use super::{Batch, Failure, drive::drive, pipe};
use crate::{BoxError, Consumer, Delivery, Event, Record, Result, consumer::Linger, model::time};

impl Consumer {
    /// Yields whatever is ready, up to `max` deliveries at a time, and never waits for more.
    ///
    /// Under an [`Order`](crate::Order), several events of one key may share a batch, in order.
    /// Settle them in that order: when one goes back, the later ones of its key go with it, at no
    /// cost, and [lose their leases](crate::AckGuard::is_lost).
    ///
    /// # Panics
    /// If `max` is 0.
    pub fn in_batches(mut self, max: usize) -> impl Stream<Item = Batch> + Send + Unpin {
        check_size(max);
        stream::poll_fn(move |cx| self.poll_many(cx, max).map(|ready| ready.map(Batch)))
    }

    /// The next batch that [`in_batches`](Self::in_batches) would yield, for a caller whose `max`
    /// changes. It is cancel-safe.
    ///
    /// # Panics
    /// If `max` is 0.
    pub async fn next_batch(&mut self, max: usize) -> Option<Batch> {
        check_size(max);
        poll_fn(|cx| self.poll_many(cx, max)).await.map(Batch)
    }
}

/// Drivers for a stream of batches. They keep the same
/// [rules](crate::DeliveryStreamExt#drivers) as those for single deliveries.
pub trait BatchStreamExt<T>: Stream<Item = Batch<T>> + Sized {
    /// Runs `handler` on up to `limit` batches at once, giving it each event's value and record. `Ok`
    /// acks the batch.
    ///
    /// A batch that fails is halved and each half is tried, so only an event that fails alone spends
    /// an attempt or is rejected. The handler should therefore do all of its work or none. A snooze
    /// or a stop holds for the whole batch.
    ///
    /// ```
    /// # use {rheo_core::prelude::*, std::time::Duration};
    /// # async fn insert(_: &[(f64, Record)]) -> std::io::Result<()> { Ok(()) }
    /// # async fn run(consumer: Consumer) -> rheo_core::Result<()> {
    /// consumer
    ///     .decode::<f64>()
    ///     .batches(500, Duration::from_millis(50))
    ///     .handle(4, |rates| async move { Ok(insert(&rates).await?) })
    ///     .await
    /// # }
    /// ```
    fn handle<F>(
        self,
        limit: usize,
        handler: impl Fn(Vec<(T, Record)>) -> F,
    ) -> impl Future<Output = Result<()>>
    where
        T: Clone,
        F: Future<Output = Result<(), Failure>>,
    {
        async move {
            let start = |batch: Batch<T>| {
                batch.track();
                batch.bisect(&handler)
            };
            drive(self, limit, start).await
        }
    }

    /// [`DeliveryStreamExt::pipe`](crate::DeliveryStreamExt::pipe), for batches. Over
    /// [`Consumer::in_batches`], it keeps a group's order at full speed.
    fn pipe<I: IntoIterator<Item = Event>>(
        self,
        sink: impl Sink<Event, Error: Into<BoxError>>,
        producer: &str,
        derive: impl FnMut(T, &Record) -> Result<I, Failure>,
    ) -> impl Future<Output = Result<()>> {
        pipe::run(self, sink, producer, derive)
    }
}

impl<T, S: Stream<Item = Batch<T>>> BatchStreamExt<T> for S {}

#[track_caller]
fn check_size(max: usize) {
    assert!(max > 0, "the size of a batch is 0; the least is 1");
}

/// Batches by size and time.
#[pin_project(PinnedDrop)]
pub(super) struct Batches<S, T> {
    #[pin]
    deliveries: Fuse<S>,
    max: usize,
    linger: Duration,
    filling: Vec<Delivery<T>>,
    /// One for each consumer that has a delivery in `filling`.
    lingers: Vec<Linger>,
    /// Boxed, so that the stream is `Unpin` if its source is.
    due: Option<Pin<Box<Sleep>>>,
}

impl<S: Stream, T> Batches<S, T> {
    pub(super) fn new(deliveries: S, max: usize, linger: Duration) -> Self {
        check_size(max);
        let (deliveries, linger) = (deliveries.fuse(), time::bounded(linger));
        Self { deliveries, max, linger, filling: Vec::new(), lingers: Vec::new(), due: None }
    }
}

impl<S: Stream<Item = Delivery<T>>, T> Stream for Batches<S, T> {
    type Item = Batch<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Batch<T>>> {
        let mut this = self.project();
        while this.filling.len() < *this.max {
            match this.deliveries.as_mut().poll_next(cx) {
                Poll::Ready(Some(delivery)) => {
                    if !this.lingers.iter().any(|linger| linger.covers(delivery.guard())) {
                        this.lingers.push(Linger::on(delivery.guard()));
                    }
                    this.filling.push(delivery);
                }
                ended if this.filling.is_empty() => return ended.map(|_| None),
                Poll::Ready(None) => break,
                Poll::Pending => {
                    if this.linger.is_zero() || this.lingers.iter().any(Linger::has_stalled) {
                        break;
                    }
                    let due = this.due.get_or_insert_with(|| Box::pin(sleep(*this.linger)));
                    std::task::ready!(due.as_mut().poll(cx));
                    break;
                }
            }
        }
        *this.due = None;
        this.lingers.clear();
        let next = Vec::with_capacity(this.filling.len());
        Poll::Ready(Some(Batch(mem::replace(this.filling, next))))
    }
}

#[pinned_drop]
impl<S, T> PinnedDrop for Batches<S, T> {
    fn drop(self: Pin<&mut Self>) {
        // No handler has seen these.
        Batch(mem::take(self.project().filling)).release();
    }
}
