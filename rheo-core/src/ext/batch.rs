//! Several deliveries, settled together or one by one.

use std::{fmt::Display, ops::Deref, time::Duration, vec};

use futures::{future::try_join_all, stream};
use serde::de::DeserializeOwned;

use super::{
    Failure,
    deliveries::decoded,
    drive::{contained_async, stopped_at},
    failure::Answer,
    pipe,
};
use crate::{Appender, Delivery, Event, Record, Result, Verdict, consumer::verbs, telemetry};

/// Deliveries in the order in which they came. It derefs to a slice of them.
///
/// Each verb settles them all. For a verdict each, iterate. **[`retry`](Self::retry) spends an
/// attempt of every event**, so one bad event can take its whole batch to the dead letters;
/// [`BatchStreamExt::handle`](crate::BatchStreamExt::handle) finds the bad one instead.
#[derive(Debug)]
#[must_use = "dropping a batch retries its events; settle it with ack, retry, reject or release"]
pub struct Batch<T = ()>(pub(super) Vec<Delivery<T>>);

impl<T> Batch<T> {
    verbs!();

    /// Settles them all with a verdict that is only known at run time.
    pub fn settle(self, verdict: Verdict) {
        self.settle_each(&verdict, Delivery::settle);
    }

    /// Settles them all, and returns once that is durable, as [`ack_confirmed`](Self::ack_confirmed)
    /// does. After an error, some of the verdicts may have counted.
    pub fn settle_confirmed(
        self,
        verdict: Verdict,
    ) -> impl Future<Output = Result<()>> + Send + use<T> {
        let mut answers = Vec::with_capacity(self.len());
        self.settle_each(&verdict, |delivery, verdict| {
            answers.push(delivery.into_parts().1.settle_confirmed(verdict));
        });
        async move { try_join_all(answers).await.map(drop) }
    }

    fn settle_each(mut self, verdict: &Verdict, mut settle: impl FnMut(Delivery<T>, Verdict)) {
        // An event that goes back takes the later ones of its key with it, so those go first. Acks
        // go in order: a write between two must not leave a key's later event settled alone.
        if !matches!(verdict, Verdict::Ack | Verdict::Reject(_)) {
            self.0.reverse();
        }
        self.0.into_iter().for_each(|delivery| settle(delivery, verdict.clone()));
    }

    /// Reads each payload as JSON. One that is not a `U` leaves the batch as a dead letter, with
    /// serde's message.
    pub fn decode<U: DeserializeOwned>(self) -> Batch<U> {
        self.into_iter().filter_map(|it| decoded(it, |event| event.decode())).collect()
    }

    /// The same, reading each event as its [variant](Event::decode_typed) of `U`.
    pub fn decode_typed<U: DeserializeOwned>(self) -> Batch<U> {
        self.into_iter().filter_map(|it| decoded(it, Event::decode_typed)).collect()
    }

    /// Appends what `derive` makes of each event, and acks the batch once that is durable. It is
    /// [`DeliveryStreamExt::pipe`](crate::DeliveryStreamExt::pipe) for one batch, errors and all.
    pub async fn pipe<I: IntoIterator<Item = Event>>(
        self,
        appender: &Appender,
        producer: &str,
        derive: impl FnMut(T, &Record) -> Result<I, Failure>,
    ) -> Result<()> {
        pipe::run(stream::iter([self]), appender.clone(), producer, derive).await
    }

    pub(super) fn track(&self) {
        self.iter().for_each(|delivery| delivery.guard().track());
    }

    /// Settles the batch from `handler`'s result, halving what fails until an event fails alone.
    pub(super) async fn bisect<F>(self, handler: &impl Fn(Vec<(T, Record)>) -> F) -> Result<()>
    where
        T: Clone,
        F: Future<Output = Result<(), Failure>>,
    {
        // The next part is the last.
        let mut parts = vec![self];
        while let Some(mut part) = parts.pop() {
            // Under an order, these include whatever stood behind an event that has gone back.
            part.0.retain(|delivery| !delivery.guard().is_lost());
            let Some(first) = part.first() else { continue };
            let span = telemetry::batch_span(first.stream(), first.guard().group(), part.len());
            let lost = first.guard().lost();
            let events = part.iter().map(|it| (it.value().clone(), it.record().clone())).collect();
            let result = tokio::select! {
                biased;
                result = contained_async(&span, async { handler(events).await }) => Some(result),
                () = lost => None,
            };
            match result.map(|result| result.map_err(|failure| failure.0)) {
                // Those from other partitions may still be held.
                None => parts.push(part),
                Some(Ok(())) => part.ack(),
                Some(Err(Answer::Stop(error))) => {
                    let error = stopped_at(&part[0], &error);
                    parts.into_iter().chain([part]).for_each(Self::release);
                    return Err(error);
                }
                Some(Err(Answer::Settle(verdict @ Verdict::Snooze(_)))) => part.settle(verdict),
                Some(Err(Answer::Settle(verdict))) if part.len() == 1 => part.settle(verdict),
                Some(Err(Answer::Settle(_))) => {
                    let later = Self(part.0.split_off(part.len() / 2));
                    parts.extend([later, part]);
                }
            }
        }
        Ok(())
    }
}

impl<T> Deref for Batch<T> {
    type Target = [Delivery<T>];

    fn deref(&self) -> &[Delivery<T>] {
        &self.0
    }
}

impl<T> IntoIterator for Batch<T> {
    type Item = Delivery<T>;
    type IntoIter = vec::IntoIter<Delivery<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Batch<T> {
    type Item = &'a Delivery<T>;
    type IntoIter = std::slice::Iter<'a, Delivery<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T> FromIterator<Delivery<T>> for Batch<T> {
    fn from_iter<I: IntoIterator<Item = Delivery<T>>>(deliveries: I) -> Self {
        Self(deliveries.into_iter().collect())
    }
}
