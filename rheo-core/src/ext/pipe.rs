//! From a stream of deliveries into a sink.
//!
//! It works in rounds, each ended by one flush. While a round is written, the next is derived.

use std::{
    future::poll_fn,
    mem,
    pin::{Pin, pin},
};

use futures::{
    FutureExt, Sink, Stream,
    future::{Fuse, FusedFuture},
};
use tokio::task::consume_budget;

use super::{
    Batch, Failure,
    drive::{conclude, contained, next},
    failure::broken,
};
use crate::{BoxError, Delivery, Error, ErrorKind, Event, Record, Result, model::limits};

/// A round is full at this many sources, or this many bytes in them and their events. It is what an
/// appender queues.
const ROUND_SOURCES: usize = 8192;
const ROUND_BYTES: usize = 8 << 20;

/// Deliveries whose events have been derived.
#[derive(Default)]
struct Round {
    sources: Vec<Delivery>,
    /// Each with the index of its source.
    events: Vec<(usize, Event)>,
    bytes: usize,
}

pub(super) async fn run<T, I: IntoIterator<Item = Event>>(
    batches: impl Stream<Item: IntoIterator<Item = Delivery<T>>>,
    sink: impl Sink<Event, Error: Into<BoxError>>,
    producer: &str,
    mut derive: impl FnMut(T, &Record) -> Result<I, Failure>,
) -> Result<()> {
    limits::check_text("the producer", producer, limits::LABEL_BYTES)?;
    let (mut batches, mut fault) = (pin!(batches), None);
    let sink = pin!(sink);
    // The sink is here while no round is being written.
    let mut idle = Some(sink);
    let mut writing = pin!(Fuse::terminated());
    let (mut round, mut ended) = (Round::default(), None);
    loop {
        let filling = ended.is_none() && !round.is_full();
        let due = idle.is_some() && !round.sources.is_empty();
        if let Some(result) = ended.take_if(|_| !due && writing.is_terminated()) {
            return result;
        }
        tokio::select! {
            biased;
            written = &mut writing, if idle.is_none() => match written {
                Ok(sink) => idle = Some(sink),
                Err(error) => {
                    Batch(round.sources).release();
                    return Err(error);
                }
            },
            batch = next(batches.as_mut(), &mut fault), if filling => match batch {
                Ok(Some(batch)) => ended = round.add_all(batch, producer, &mut derive).err().map(Err),
                end => ended = Some(end.map(drop)),
            },
            // Last, so that a round takes in everything that is ready.
            () = async {}, if due => if let Some(sink) = idle.take() {
                writing.set(mem::take(&mut round).write(sink).fuse());
            },
        }
        consume_budget().await;
    }
}

impl Round {
    fn is_full(&self) -> bool {
        self.sources.len() >= ROUND_SOURCES || self.bytes >= ROUND_BYTES
    }

    /// Fails if `derive` asks to stop.
    fn add_all<T, I: IntoIterator<Item = Event>>(
        &mut self,
        batch: impl IntoIterator<Item = Delivery<T>>,
        producer: &str,
        derive: &mut impl FnMut(T, &Record) -> Result<I, Failure>,
    ) -> Result<()> {
        let mut batch = batch.into_iter();
        let result = batch.try_for_each(|delivery| self.add(delivery, producer, derive));
        batch.for_each(Delivery::release);
        result
    }

    fn add<T, I: IntoIterator<Item = Event>>(
        &mut self,
        delivery: Delivery<T>,
        producer: &str,
        derive: &mut impl FnMut(T, &Record) -> Result<I, Failure>,
    ) -> Result<()> {
        // An earlier event of its key may have just gone back, and this one must not overtake it.
        if delivery.guard().is_lost() {
            return Ok(());
        }
        let (value, source) = delivery.into_value();
        let before = self.events.len();
        let derived = contained(|| {
            let _span = source.span().entered();
            for (index, event) in derive(value, &source)?.into_iter().enumerate() {
                let event = event.derived_from(&source, producer, index);
                check_emitted(&event)?;
                self.bytes += event.size();
                self.events.push((self.sources.len(), event));
            }
            Ok(())
        });
        if let Err(failure) = derived.flatten() {
            self.events.truncate(before);
            return conclude(source, Err(failure));
        }
        source.guard().track();
        self.bytes += source.size();
        self.sources.push(source);
        Ok(())
    }

    /// Sends the events, flushes, and only then acks. Gives the sink back unless it has failed.
    async fn write<S>(self, mut sink: Pin<&mut S>) -> Result<Pin<&mut S>>
    where
        S: Sink<Event, Error: Into<BoxError>>,
    {
        let Self { mut sources, events, .. } = self;
        let (failed, mut refused) = (|error: S::Error| broken("sink", error), None);
        let sent = async {
            for (source, event) in events {
                poll_fn(|cx| sink.as_mut().poll_ready(cx)).await.map_err(failed)?;
                sink.as_mut().start_send(event).map_err(failed).inspect_err(|error: &Error| {
                    refused = (error.kind() == ErrorKind::Invalid).then_some(source);
                })?;
            }
            poll_fn(|cx| sink.as_mut().poll_flush(cx)).await.map_err(failed)
        };
        let Err(error) = sent.await else {
            Batch(sources).ack();
            return Ok(sink);
        };
        // It pays, or it would end this pipe at every start.
        if let Some(source) = refused {
            Batch(sources.split_off(source + 1)).release();
            sources.remove(source).retry(&error);
        }
        Batch(sources).release();
        Err(error)
    }
}

/// Rejects the source of an event that no stream would take.
pub(super) fn check_emitted(event: &Event) -> Result<(), Failure> {
    limits::check_event(event, limits::PAYLOAD_BYTES)
        .map_err(|why| Failure::reject(why.about("an event derived from it")))
}
