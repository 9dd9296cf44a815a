//! Combinators and drivers for a stream of deliveries.

use std::time::Duration;

use futures::{Sink, Stream, StreamExt, future::ready};
use serde::de::DeserializeOwned;

use super::{
    Batch, Failure, Routes,
    batches::Batches,
    breaker,
    drive::{Attempt, drive},
    pipe,
};
use crate::{BoxError, Delivery, Event, Record, Result};

/// Combinators that carry the guard, and drivers that settle it, for any stream of deliveries: a
/// [`Consumer`](crate::Consumer), several merged, or one behind the combinators of other crates.
///
/// ```
/// # use rheo_core::prelude::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rheo_core::Result<()> {
/// # let log = Log::memory();
/// # log.create_stream("orders").await?;
/// # log.create_group("orders", "billing").await?;
/// # log.append("orders", [Event::json("placed", &7)?]).await?;
/// # async fn charge(_: u64, _: &str) -> std::io::Result<()> { Ok(()) }
/// let consumer = log.consumer("orders", "billing").until_caught_up().await?;
/// consumer
///     .decode::<u64>()
///     .filter_or_ack(|order| *order.value() > 0)
///     .handle(64, |cents, record| async move { Ok(charge(cents, record.id()).await?) })
///     .await?;
/// # log.close().await }
/// ```
///
/// # Drivers
/// [`handle`](Self::handle), [`route`](Self::route), [`pipe`](Self::pipe) and `serve` run until the
/// stream ends, and all keep these rules.
///
/// - An event is acked only once its work has succeeded.
/// - A panic in your code is a retry of that event alone.
/// - A handler whose lease is lost is dropped, since the event may be in other hands.
/// - A consumer that [ends once it has caught up](crate::builders::ConsumerBuilder::until_caught_up)
///   waits for their verdicts, and for the retries that follow.
/// - After a [`Failure::stop`], or the fatal fault of any consumer that the stream polls, they
///   finish what they have begun and return that error. A consumer on the far side of a channel is
///   out of their sight; watch [`Log::failed`](crate::Log::failed) for that one.
///
/// # Cancel safety
/// Dropping a driver acks nothing, and the events in flight go back at no cost. To let their handlers
/// finish, run it under [`Control::run_until`](crate::Control::run_until).
pub trait DeliveryStreamExt<T>: Stream<Item = Delivery<T>> + Sized {
    /// Reads each payload as JSON. One that is not a `U` becomes a dead letter, with serde's message.
    fn decode<U: DeserializeOwned>(self) -> impl Stream<Item = Delivery<U>> {
        self.filter_map(|delivery| ready(decoded(delivery, |event| event.decode())))
    }

    /// Reads each event as the [variant](Event::decode_typed) of `U` that its type names. One that
    /// has none, or does not fit it, becomes a dead letter.
    fn decode_typed<U: DeserializeOwned>(self) -> impl Stream<Item = Delivery<U>> {
        self.filter_map(|delivery| ready(decoded(delivery, Event::decode_typed)))
    }

    /// Replaces each delivery's value.
    fn map_value<U>(self, mut f: impl FnMut(T) -> U) -> impl Stream<Item = Delivery<U>> {
        self.map(move |delivery| delivery.map(&mut f))
    }

    /// Acks the deliveries that `keep` turns down. `StreamExt::filter` would retry them.
    fn filter_or_ack(
        self,
        mut keep: impl FnMut(&Delivery<T>) -> bool,
    ) -> impl Stream<Item = Delivery<T>> {
        self.filter_map(move |delivery| {
            if keep(&delivery) {
                return ready(Some(delivery));
            }
            delivery.ack();
            ready(None)
        })
    }

    /// Gathers up to `max` deliveries, waiting at most `linger` after the first. A batch goes sooner
    /// if its consumer has caught up and is to end, or has events that must wait for it.
    ///
    /// Under an [`Order`](crate::Order), such a batch has one event of each key;
    /// [`Consumer::in_batches`](crate::Consumer::in_batches) has no such limit. Dropping the stream
    /// releases a batch that is still filling.
    ///
    /// # Panics
    /// If `max` is 0.
    fn batches(self, max: usize, linger: Duration) -> impl Stream<Item = Batch<T>> {
        Batches::new(self, max, linger)
    }

    /// Stops pulling while every event fails, so that an outage does not turn a backlog into dead
    /// letters.
    ///
    /// It opens once `failures` different events have been retried with no ack in between. It then
    /// lets one event through after each `pause`, until one is acked. **Failures cost no attempt
    /// while it is open**, so a run of that many bad events also waits for a good one. Put it after
    /// any filter, whose acks would pass for successes.
    ///
    /// Under [`Order::Strict`](crate::Order::Strict) every retry counts, even of the same event, and
    /// the group's `max_attempts` retries open it if that is fewer than `failures`. So while no other
    /// partition has acks, one bad event waits until it is rejected.
    fn breaker(self, failures: usize, pause: Duration) -> impl Stream<Item = Delivery<T>> {
        breaker::guarded(self, failures, pause)
    }

    /// Runs `handler` on up to `limit` events at once. `Ok` acks, and a [`Failure`] says what else
    /// to do. See the rules for [drivers](Self#drivers).
    fn handle<F>(
        self,
        limit: usize,
        mut handler: impl FnMut(T, Record) -> F,
    ) -> impl Future<Output = Result<()>>
    where
        F: Future<Output = Result<(), Failure>>,
    {
        drive(self, limit, move |delivery| {
            let (value, delivery) = delivery.into_value();
            Attempt::start(delivery, |record| handler(value, record)).finish()
        })
    }

    /// As [`handle`](Self::handle), with a handler for each type of event.
    fn route(self, limit: usize, routes: Routes) -> impl Future<Output = Result<()>> {
        self.handle(limit, move |_, record| routes.dispatch(record))
    }

    /// Sends what `derive` makes of each event, which may be nothing, to `sink`, and acks the event
    /// once the sink has flushed it. Thousands of events share a flush.
    ///
    /// Each event that is sent is [derived from](Event::derived_from) its source by `producer`, so a
    /// redelivery to an [`Appender`](crate::Appender) stores nothing twice. For that, `derive` must
    /// give the same keys in the same order each time, and **each pipe needs its own `producer`**: two
    /// that share one drop each other's events as duplicates. Under an [`Order`](crate::Order), pipe
    /// [`in_batches`](crate::Consumer::in_batches), or each flush carries one event of a key.
    ///
    /// # Errors
    /// As for all [drivers](Self#drivers), and the sink's error. What was not flushed then goes back
    /// at no cost, except that one too large for the stream spends an attempt. A source whose
    /// events break a [limit](crate::limits) that all streams share just becomes a dead letter.
    fn pipe<I: IntoIterator<Item = Event>>(
        self,
        sink: impl Sink<Event, Error: Into<BoxError>>,
        producer: &str,
        derive: impl FnMut(T, &Record) -> Result<I, Failure>,
    ) -> impl Future<Output = Result<()>> {
        pipe::run(self.map(|delivery| [delivery]), sink, producer, derive)
    }

    /// Calls a tower `service` with up to `limit` records at once, and settles each as `classify`
    /// says. [`Verdict::from`](crate::Verdict::from) acks any response and retries any error.
    ///
    /// No event is taken until the service is ready. A call that `load_shed` turns away is snoozed
    /// for a moment, and `classify` never sees it.
    ///
    /// # Errors
    /// As for all [drivers](Self#drivers), and an error from `poll_ready`, which ends a service.
    #[cfg(feature = "tower")]
    fn serve<S>(
        self,
        limit: usize,
        service: S,
        classify: impl Fn(Result<S::Response, S::Error>) -> crate::Verdict,
    ) -> impl Future<Output = Result<()>>
    where
        S: tower::Service<Record, Error: Into<BoxError> + 'static>,
    {
        super::service::serve(self, limit, service, classify)
    }
}

impl<T, S: Stream<Item = Delivery<T>>> DeliveryStreamExt<T> for S {}

/// The delivery with what `decode` makes of it as its value, unless that has made it a dead letter.
pub(super) fn decoded<T, U>(
    delivery: Delivery<T>,
    decode: fn(&Event) -> Result<U>,
) -> Option<Delivery<U>> {
    match decode(&delivery) {
        Ok(value) => Some(delivery.map(|_| value)),
        Err(why) => {
            delivery.reject(why);
            None
        }
    }
}
