//! The limits that the suite cannot reach on every backend: SQLite's own, and the caps of a ledger,
//! which are core's alone. Those that take millions of events are scaled down.

use std::time::Duration;

use rheo_core::{ErrorKind, HeldUp, prelude::*, scale_ledgers};
use rheo_tests::{
    suite::data::{dealt, numbered, one},
    wait::{until, within},
};
use tokio::time::timeout;

use crate::sqlite_file::Folder;

const HOUR: Duration = Duration::from_hours(1);

async fn log_with(order: Order, events: impl Iterator<Item = Event>) -> Log {
    let log = Log::memory();
    log.create_stream("s").await.unwrap();
    log.create_group("s", "g").order(order).await.unwrap();
    let appender = log.appender("s").await.unwrap();
    futures::stream::iter(events).map(Ok).forward(appender).await.unwrap();
    log
}

async fn is_full(log: &Log) -> bool {
    log.lag("s", "g").await.unwrap().held_up() == Some(&HeldUp::Full)
}

/// With `cap` events in flight, the next waits until one of them is settled.
async fn one_waits_past(cap: u64, order: Order) {
    let log = log_with(order, dealt(cap + 1, 0..cap + 1)).await;
    let mut consumer = log.consumer("s", "g").await.unwrap();
    let mut held: Vec<_> =
        within("deliveries", consumer.by_ref().take(cap as usize).collect()).await;
    timeout(Duration::from_secs(10), consumer.next()).await.expect_err("it passed the cap");
    assert!(is_full(&log).await);

    held.swap_remove(0).ack();
    assert_eq!(within("the last", consumer.next()).await.unwrap().id(), cap.to_string());
    held.into_iter().for_each(Delivery::release);
}

#[tokio::test(start_paused = true)]
async fn a_partition_has_up_to_131_072_events_in_flight() {
    one_waits_past(131_072, Order::Any).await;
}

#[tokio::test(start_paused = true)]
async fn under_per_key_order_it_has_up_to_32_768() {
    one_waits_past(32_768, Order::PerKey).await;
}

/// New events go out while up to `cap` wait. Soon after that they stop, until those have come back.
async fn new_events_stop_past(cap: u64, order: Order) {
    scale_ledgers(Some(1));
    let log = log_with(order, dealt(2 * cap, 0..2 * cap)).await;
    let (mut consumer, mut snoozed) = (log.consumer("s", "g").await.unwrap(), 0);
    while let Ok(Some(delivery)) = timeout(Duration::from_secs(10), consumer.next()).await {
        delivery.snooze(HOUR);
        snoozed += 1;
    }
    assert!(cap < snoozed && snoozed < cap + 200, "{snoozed} went out");
    assert!(is_full(&log).await);

    consumer.take(2 * cap as usize).for_each(async |delivery| delivery.ack()).await;
    until("the acks", async || log.lag("s", "g").await.unwrap().lag() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn waiting_events_have_a_limit() {
    new_events_stop_past(2000, Order::Any).await;
}

#[tokio::test(start_paused = true)]
async fn stuck_keys_have_a_limit() {
    new_events_stop_past(500, Order::PerKey).await;
}

#[tokio::test(start_paused = true)]
async fn a_redrive_goes_as_far_as_the_ledger_has_room_and_says_so() {
    scale_ledgers(Some(1));
    let log = log_with(Order::PerKey, dealt(34, 0..34)).await;
    let consumer = log.consumer("s", "g").until_caught_up().await.unwrap();
    consumer.for_each(async |delivery| delivery.reject("bad")).await;
    let dead = || log.dead_letters("s", "g");
    until("the dead letters", async || log.lag("s", "g").await.unwrap().lag() == 0).await;

    let redriven = dead().redrive().await.unwrap();
    assert_eq!((redriven.events, redriven.no_room), (32, 2));
    assert_eq!(dead().count().await.unwrap(), 2);
    // Those have moved to a page, which leaves room for the rest.
    let redriven = dead().redrive().await.unwrap();
    assert_eq!((redriven.events, redriven.no_room), (2, 0));
}

#[tokio::test]
async fn a_sqlite_partition_ends_two_short_of_2_to_the_44() {
    let (folder, last) = (Folder::new(), (1_u64 << 44) - 2);
    let log = folder.log().await;
    folder.connect().execute("UPDATE rheo_partitions SET head = ?", [last as i64 - 1]).unwrap();
    log.create_group("s", "g").start(Start::End).await.unwrap();

    let error = log.append("s", numbered(0..2)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains(&last.to_string()), "{error}");
    assert_eq!(log.append("s", [one(0)]).await.unwrap()[0].position().sequence(), last);
    assert_eq!(log.append("s", [one(1)]).await.unwrap_err().kind(), ErrorKind::Unsupported);

    let delivery = log.consumer("s", "g").await.unwrap().next().await.unwrap();
    assert_eq!((delivery.id(), delivery.position().sequence()), ("0", last));
    delivery.ack();
    until("the ack", async || log.lag("s", "g").await.unwrap().lag() == 0).await;
}

#[tokio::test]
async fn a_sqlite_file_has_up_to_524_288_partitions() {
    let folder = Folder::new();
    let log = folder.log().await;
    // One row stands for the 2,048 streams that would take all but the last two numbers.
    let others = "INSERT INTO rheo_streams VALUES (1, 1, 'others', 524288 - 3, 1, 1, x'')";
    folder.connect().execute(others, []).unwrap();

    let error = log.create_stream("last").partitions(3).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("524288"), "{error}");
    log.create_stream("last").partitions(2).await.unwrap();
    log.append("last", numbered(0..20)).await.unwrap();
    assert_eq!(log.query("last").await.unwrap().len(), 20);
}
