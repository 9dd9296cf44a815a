//! What every driver does: pull while there is room, contain panics, and settle from the result.

use std::{
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::{Pin, pin},
    task::Poll,
};

use futures::{FutureExt, Stream, StreamExt, stream::FuturesUnordered};
use tokio::task::consume_budget;
use tracing::{Instrument, Span};

use super::{Failure, failure::Answer};
use crate::{Delivery, Error, Record, Result, consumer::noting_faults};

/// Runs what `start` makes of each item, `limit` at a time. After an error it takes no more items,
/// and lets what is running finish.
pub(super) async fn drive<S: Stream, F: Future<Output = Result<()>>>(
    items: S,
    limit: usize,
    mut start: impl FnMut(S::Item) -> F,
) -> Result<()> {
    if limit == 0 {
        return Err(Error::invalid("the limit on concurrent handlers is 0; the least is 1"));
    }
    let (mut running, mut result) = (FuturesUnordered::new(), Ok(()));
    // The stream goes at the end of this block, and its consumers hand back their prefetch.
    {
        let (mut items, mut fault) = (pin!(items), None);
        while result.is_ok() {
            tokio::select! {
                biased;
                Some(finished) = running.next() => result = finished,
                item = next(items.as_mut(), &mut fault), if running.len() < limit => match item {
                    Ok(Some(item)) => running.push(start(item)),
                    Ok(None) => break,
                    Err(fault) => result = Err(fault),
                },
            }
            // Handlers that never wait would keep the thread for as long as the backlog lasts.
            consume_budget().await;
        }
    }
    while let Some(finished) = running.next().await {
        result = result.and(finished);
    }
    result
}

/// The next item, or the fatal fault of a consumer behind `items`. Cancel safe.
///
/// A merge can yield an item in the very poll that meets a fault. The fault then waits in `held`.
pub(super) async fn next<S: Stream>(
    mut items: Pin<&mut S>,
    held: &mut Option<Error>,
) -> Result<Option<S::Item>> {
    poll_fn(|cx| {
        held.take().map_or(Ok(()), Err)?;
        let polled;
        (polled, *held) = noting_faults(|| items.as_mut().poll_next(cx));
        match polled {
            Poll::Ready(Some(_)) => polled.map(Ok),
            _ => held.take().map_or(polled.map(Ok), |fault| Poll::Ready(Err(fault))),
        }
    })
    .await
}

/// A delivery and the work on it.
pub(super) struct Attempt<F> {
    delivery: Delivery,
    /// `None` if the lease ended while the delivery waited in some buffer upstream.
    work: Option<Result<F, Failure>>,
    span: Span,
}

impl<F: Future<Output = Result<(), Failure>>> Attempt<F> {
    pub(super) fn start(delivery: Delivery, handler: impl FnOnce(Record) -> F) -> Self {
        delivery.guard().track();
        let live = !delivery.guard().is_lost();
        let (span, record) = (delivery.span(), delivery.record().clone());
        Self { work: live.then(|| span.in_scope(|| contained(|| handler(record)))), delivery, span }
    }

    /// Settles the delivery from the work's result, unless the lease ends first.
    pub(super) async fn finish(self) -> Result<()> {
        let Self { delivery, work: Some(work), span } = self else { return Ok(()) };
        let result = tokio::select! {
            biased;
            result = contained_async(&span, async { work?.await }) => result,
            () = delivery.guard().lost() => return Ok(()),
        };
        conclude(delivery, result)
    }
}

/// Settles a delivery as `result` says. A stop comes back as the error.
pub(super) fn conclude<T>(delivery: Delivery<T>, result: Result<(), Failure>) -> Result<()> {
    match result {
        Ok(()) => delivery.ack(),
        Err(Failure(Answer::Settle(verdict))) => delivery.settle(verdict),
        Err(Failure(Answer::Stop(error))) => {
            let error = stopped_at(&delivery, &error);
            delivery.release();
            return Err(error);
        }
    }
    Ok(())
}

pub(super) fn stopped_at(record: &Record, error: &Error) -> Error {
    error.about(format_args!("stopped at {} of stream {:?}", record.position(), record.stream()))
}

/// Turns a panic into a retry. Left to unwind, it would take every other guard in flight with it.
pub(super) fn contained<T>(work: impl FnOnce() -> T) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| Failure::panicked(&*payload))
}

/// The same, for a future, which runs in `span`.
pub(super) async fn contained_async<T>(
    span: &Span,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let caught = AssertUnwindSafe(work).catch_unwind().instrument(span.clone()).await;
    let result = caught.unwrap_or_else(|payload| Err(Failure::panicked(&*payload)));
    result.inspect_err(|failure| _ = span.record("error.type", failure.label()))
}
