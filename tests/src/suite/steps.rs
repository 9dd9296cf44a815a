//! The steps that many tests take, on the one stream and group that most of them have.

use std::{fmt::Debug, future::poll_fn, pin::pin, task::Poll, time::Duration};

use futures::Stream;
use rheo_core::{DeadLetter, Error, ErrorKind, Query, Result, prelude::*};
use tokio::time::sleep;

use super::data::number;
use crate::{
    faulty::{Call, FaultyStore},
    wait::{until, within},
};

pub(super) const STREAM: &str = "orders";
pub(super) const GROUP: &str = "billing";

/// A delay that only has to pass.
pub(super) const MOMENT: Duration = Duration::from_millis(10);
/// A delay that must not pass.
pub(super) const HOUR: Duration = Duration::from_hours(1);
/// A lease that a test waits out. It may also lapse by itself on a busy machine.
pub(super) const SHORT_LEASE: Duration = Duration::from_millis(600);
/// A lease that a test waits out, and that must not lapse by itself: two seconds may go by between
/// a renewal's turn and its commit.
pub(super) const SAFE_LEASE: Duration = Duration::from_secs(3);

/// The error of a call that must fail with `kind`.
#[track_caller]
pub(super) fn fails<T: Debug>(kind: ErrorKind, result: Result<T>) -> Error {
    let error = result.expect_err("it should have failed");
    assert_eq!(error.kind(), kind, "{error:?}");
    error
}

#[track_caller]
pub(super) fn assert_mentions<'a>(error: &Error, words: impl IntoIterator<Item = &'a str>) {
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in {error:?}");
    }
}

/// Each partition of `records`, which are in position order, counts up from 1.
#[track_caller]
pub(super) fn assert_gapless(records: &[Record]) {
    for partition in records.chunk_by(|a, b| a.position().partition() == b.position().partition()) {
        for (record, sequence) in partition.iter().zip(1..) {
            assert_eq!(record.position().sequence(), sequence, "a gap lies below {record:?}");
        }
    }
}

/// Polls `future` so many times, each when it asks to be, and drops it unless it is done by then.
pub(super) async fn abandon_after<T>(polls: u64, future: impl IntoFuture<Output = T>) -> Option<T> {
    let (mut future, mut left) = (pin!(future.into_future()), polls);
    poll_fn(|cx| {
        left -= 1;
        match future.as_mut().poll(cx) {
            Poll::Pending if left == 0 => Poll::Ready(None),
            polled => polled.map(Some),
        }
    })
    .await
}

pub(super) async fn found(query: Query) -> Vec<Record> {
    query.await.unwrap()
}

/// The whole stream, by position.
pub(super) async fn records(log: &Log) -> Vec<Record> {
    found(log.query(STREAM).by_position()).await
}

/// Appends events that are recorded later than all before, even by a clock of whole milliseconds.
pub(super) async fn append_later(log: &Log, events: impl IntoIterator<Item = Event>) {
    sleep(Duration::from_millis(2)).await;
    log.append(STREAM, events).await.unwrap();
}

/// A consumer with every default.
pub(super) async fn consumer(log: &Log) -> Consumer {
    log.consumer(STREAM, GROUP).await.unwrap()
}

/// A consumer that polls often, to pounce on whatever it could take.
pub(super) async fn eager(log: &Log) -> Consumer {
    log.consumer(STREAM, GROUP).poll_interval(MOMENT * 5).await.unwrap()
}

pub(super) async fn catching_up(log: &Log) -> Consumer {
    log.consumer(STREAM, GROUP).until_caught_up().await.unwrap()
}

pub(super) async fn next(deliveries: &mut (impl Stream<Item = Delivery> + Unpin)) -> Delivery {
    within("a delivery", deliveries.next()).await.expect("the consumer ended")
}

/// The next delivery, or `None` once the consumer has nothing to do: for a while it has polled, and
/// made no other call. It must poll often, and be the only client of `store`.
pub(super) async fn next_unless_idle(
    consumer: &mut Consumer,
    store: &FaultyStore,
) -> Option<Delivery> {
    // Longer than a verdict may wait for others to share its swap.
    const QUIET: Duration = Duration::from_millis(120);
    let idle = within("the consumer to be idle", async {
        loop {
            let work = store.work_done();
            sleep(if work.is_some() { QUIET } else { MOMENT }).await;
            let polls = store.calls(Call::Snapshot);
            until("polls", async || {
                store.calls(Call::Snapshot) > polls + 1 || store.work_done() != work
            })
            .await;
            if work.is_some() && store.work_done() == work {
                break;
            }
        }
    });
    tokio::select! {
        biased;
        delivery = consumer.next() => Some(delivery.expect("the consumer ended")),
        () = idle => None,
    }
}

/// The next `N` deliveries, not yet settled.
pub(super) async fn hold_next<const N: usize>(consumer: &mut Consumer) -> [Delivery; N] {
    let held: Vec<_> = within("deliveries", consumer.take(N).collect()).await;
    held.try_into().expect("the consumer ended")
}

/// Acks the next `count` deliveries, and returns their numbers.
pub(super) async fn ack_next(
    deliveries: &mut (impl Stream<Item = Delivery> + Unpin),
    count: usize,
) -> Vec<u64> {
    let numbers = deliveries.take(count).map(|delivery| number(&acked(delivery)));
    within("deliveries", numbers.collect()).await
}

/// Acks deliveries until the consumer has sped up enough to lease ahead, and returns their numbers.
pub(super) async fn ack_until_prefetching(consumer: &mut Consumer) -> Vec<u64> {
    let mut numbers = Vec::new();
    while consumer.control().status().prefetched == 0 {
        numbers.extend(ack_next(consumer, 1).await);
    }
    numbers
}

pub(super) fn acked(delivery: Delivery) -> Record {
    let (record, guard) = delivery.into_parts();
    guard.ack();
    record
}

/// Acks whatever is not settled yet, durably, and returns it in the order of delivery.
pub(super) async fn drain_group(log: &Log, group: &str) -> Vec<Record> {
    let consumer = log.consumer(STREAM, group).until_caught_up().await.unwrap();
    let control = consumer.control();
    let drained = within("the group to drain", consumer.map(acked).collect()).await;
    within("the acks to be stored", control.closed()).await.unwrap();
    drained
}

pub(super) async fn drain(log: &Log) -> Vec<Record> {
    drain_group(log, GROUP).await
}

/// A group's lag, summed over its partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub(super) lag: u64,
    pub(super) in_flight: u64,
    pub(super) waiting: u64,
    pub(super) dead: u64,
    pub(super) frontier: u64,
}

pub(super) async fn lag_of(log: &Log, group: &str) -> Counts {
    let lag = log.lag(STREAM, group).await.unwrap();
    Counts {
        lag: lag.lag(),
        in_flight: lag.in_flight(),
        waiting: lag.waiting(),
        dead: lag.dead(),
        frontier: lag.partitions.iter().map(|partition| partition.frontier).sum(),
    }
}

pub(super) async fn lag(log: &Log) -> Counts {
    lag_of(log, GROUP).await
}

pub(super) async fn lag_becomes(log: &Log, counts: Counts) {
    until(&format!("{counts:?}"), async || lag(log).await == counts).await;
}

/// Waits until every event is acked or dead.
pub(super) async fn settled(log: &Log) {
    until("the group to settle", async || lag(log).await.lag == 0).await;
}

pub(super) async fn dead_letters(log: &Log) -> Vec<DeadLetter> {
    log.dead_letters(STREAM, GROUP).await.unwrap()
}

/// The number, attempts and reason of each dead letter.
pub(super) async fn deaths(log: &Log) -> Vec<(u64, u32, String)> {
    let letters = dead_letters(log).await.into_iter();
    letters.map(|dead| (number(&dead.record), dead.attempts, dead.reason)).collect()
}
