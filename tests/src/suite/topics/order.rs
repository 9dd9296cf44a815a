//! Per-key and strict order.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::{FutureExt, future::join_all};
use rheo_core::prelude::*;
use tokio::time::sleep;

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::{until, within},
};

tests![
    a_key_has_one_event_in_flight_and_other_keys_go_on,
    a_key_waits_for_its_retry_and_a_dead_letter_frees_it,
    events_with_no_key_are_unordered,
    one_partitions_keys_spread_over_consumers,
    a_free_key_arrives_behind_100_000_events_of_a_stuck_one,
    a_hot_key_does_not_cost_a_swap_for_each_event,
    after_a_crash_a_key_resumes_from_its_first_unacked_event,
    keys_keep_order_through_random_delays_retries_and_expiries,
    strict_order_has_one_event_of_a_partition_in_flight,
];

async fn ordered(case: &Case, order: Order, events: impl IntoIterator<Item = Event>) -> Log {
    let log = case.log_with(1, events).await;
    log.create_group(STREAM, GROUP).order(order).await.unwrap();
    log
}

async fn a_key_has_one_event_in_flight_and_other_keys_go_on(case: Case) {
    let log = ordered(&case, Order::PerKey, keyed("a", 0..3).chain(keyed("b", 3..6))).await;
    let mut consumer = consumer(&log).await;
    let held = next(&mut consumer).await;
    assert_eq!(number(&held), 0);
    assert_eq!(ack_next(&mut consumer, 3).await, [3, 4, 5]);

    log.append(STREAM, keyed("a", 6..7).chain(keyed("c", 7..8))).await.unwrap();
    let mut rival = eager(&case.log().await).await;
    let mut both = futures::stream::select(&mut consumer, &mut rival);
    assert_eq!(ack_next(&mut both, 1).await, [7]);
    held.ack();
    assert_eq!(ack_next(&mut both, 3).await, [1, 2, 6]);
}

async fn a_key_waits_for_its_retry_and_a_dead_letter_frees_it(case: Case) {
    let log = case.log_with(1, keyed("a", 0..4)).await;
    let group = log.create_group(STREAM, GROUP).order(Order::PerKey);
    group.max_attempts(2).retry_delay(Duration::from_millis(50)).await.unwrap();

    let (mut consumer, mut seen) = (catching_up(&log).await, Vec::new());
    while let Some(delivery) = within("an event", consumer.next()).await {
        seen.push((number(&delivery), delivery.attempt()));
        match (number(&delivery), delivery.attempt()) {
            (0, 1) | (1, _) => delivery.retry("failed"),
            (2, _) => delivery.reject("rejected"),
            _ => delivery.ack(),
        }
    }
    assert_eq!(seen, [(0, 1), (0, 2), (1, 1), (1, 2), (2, 1), (3, 1)]);
    settled(&log).await;
    assert_eq!(deaths(&log).await, [(1, 2, "failed".into()), (2, 1, "rejected".into())]);
}

async fn events_with_no_key_are_unordered(case: Case) {
    let log = ordered(&case, Order::PerKey, numbered(0..5)).await;
    let mut consumer = consumer(&log).await;
    next(&mut consumer).await.retry_after(HOUR, "later");
    let held = hold_next::<4>(&mut consumer).await;
    assert_eq!(sorted(held.iter().map(|delivery| number(delivery))), [1, 2, 3, 4]);
}

async fn one_partitions_keys_spread_over_consumers(case: Case) {
    ordered(&case, Order::PerKey, dealt(40, 0..400)).await;
    let (mut consumers, mut held) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        let mut consumer = eager(&case.log().await).await;
        held.push(next(&mut consumer).await);
        consumers.push(consumer);
    }
    let keys: HashSet<_> = held.iter().map(|delivery| delivery.key()).collect();
    assert_eq!(keys.len(), 4);
    assert!(held.iter().all(|delivery| number(delivery) < 40));
}

async fn a_free_key_arrives_behind_100_000_events_of_a_stuck_one(case: Case) {
    let admin = ordered(&case, Order::PerKey, keyed("a", 0..100_000)).await;
    admin.append(STREAM, keyed("b", 100_000..100_001)).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut consumer = consumer(&log).await;
    next(&mut consumer).await.retry_after(HOUR, "stuck");

    assert_eq!(ack_next(&mut consumer, 1).await, [100_000]);
    until("the ack", async || lag(&admin).await.lag == 100_000).await;
    let bytes = store.seen().ledger.unwrap().blob.bytes.len();
    assert!(bytes < 64 << 10, "the ledger has {bytes} bytes");
}

async fn a_hot_key_does_not_cost_a_swap_for_each_event(case: Case) {
    ordered(&case, Order::PerKey, keyed("a", 0..2000)).await;
    let (log, store) = case.faulty_log().await;
    // The handler must be quick beside a round trip, and the memory store's takes no time.
    store.on_every(Call::SwapLedger, Fault::Delay(Duration::from_millis(5)));
    assert_eq!(numbers(&drain(&log).await), Vec::from_iter(0..2000));
    let swaps = store.calls(Call::SwapLedger);
    assert!(swaps < 1000, "{swaps} swaps");
}

async fn after_a_crash_a_key_resumes_from_its_first_unacked_event(case: Case) {
    let heir = case.log_with(1, keyed("a", 0..300).chain(keyed("b", 300..303))).await;
    heir.create_group(STREAM, GROUP).order(Order::PerKey).lease(SAFE_LEASE).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut doomed = consumer(&log).await;
    assert_eq!(ack_next(&mut doomed, 1).await, [0]);
    // Key `a` is stuck on its second event, while the later events of `b` are settled.
    let mut stuck = Vec::new();
    while stuck.is_empty() || lag(&heir).await.lag > 299 {
        let Ok(delivery) = tokio::time::timeout(MOMENT, next(&mut doomed)).await else { continue };
        if delivery.key() == Some("a") { stuck.push(delivery) } else { delivery.ack() }
    }

    // These acks let the next events start, and are lost with the process.
    store.on_all(Fault::Freeze);
    stuck.into_iter().for_each(Delivery::ack);
    while let Some(Some(delivery)) = doomed.next().now_or_never() {
        delivery.ack();
    }
    assert_eq!(numbers(&drain(&heir).await), Vec::from_iter(1..300));
}

/// What the handlers of every consumer have seen.
#[derive(Default)]
struct Tally {
    /// For each key, the delivery that started last.
    running: HashMap<u64, futures::future::BoxFuture<'static, ()>>,
    /// For each key, the event that must succeed next.
    due: HashMap<u64, u64>,
}

async fn keys_keep_order_through_random_delays_retries_and_expiries(case: Case) {
    const KEYS: u64 = 40;
    const EVENTS: u64 = KEYS * 15;
    let admin = case.log_with(2, dealt(KEYS, 0..EVENTS)).await;
    let group = admin.create_group(STREAM, GROUP).order(Order::PerKey).max_attempts(u32::MAX);
    group.lease(SHORT_LEASE).retry_delay(MOMENT).max_retry_delay(MOMENT).await.unwrap();
    let (tally, random) =
        (RefCell::new(Tally::default()), RefCell::new(fastrand::Rng::with_seed(7)));

    let handle = async |delivery: Delivery| {
        let (n, key) = (number(&delivery), number(&delivery) % KEYS);
        let lost = || delivery.guard().is_lost();
        if lost() {
            return delivery.release();
        }
        if let Some(earlier) =
            tally.borrow_mut().running.insert(key, delivery.guard().lost().boxed())
        {
            assert!(earlier.now_or_never().is_some(), "two events of key {key} are in flight");
        }
        let delay = random.borrow_mut().u64(..8);
        let fails = random.borrow_mut().u8(..8) == 0;
        sleep(Duration::from_millis(delay)).await;
        if lost() {
            return delivery.release();
        }
        let mut tally = tally.borrow_mut();
        tally.running.remove(&key);
        let due = tally.due.entry(key).or_insert(key);
        // After a lost lease a key may go back, but it never skips ahead.
        assert!(n <= *due, "event {n} overtook {due}");
        if fails {
            return delivery.retry("bad luck");
        }
        *due = (*due).max(n + KEYS);
        delivery.ack();
    };
    let workers = join_all((0..3).map(async |worker| {
        let (log, store) = case.faulty_log().await;
        let consumer = log.consumer(STREAM, GROUP).poll_interval(MOMENT * 5).await.unwrap();
        let stall = async {
            until("some progress", async || store.calls(Call::SwapLedger) > 10 * worker).await;
            store.on_next(1, Call::SwapLedger, Fault::Delay(SHORT_LEASE * 2));
        };
        tokio::join!(consumer.map(&handle).buffer_unordered(64).count(), stall)
    }));
    tokio::select! {
        () = settled(&admin) => {}
        _ = workers => panic!("the consumers ended"),
    }
    assert_eq!(sorted(tally.take().due.into_values()), Vec::from_iter(EVENTS..EVENTS + KEYS));
}

async fn strict_order_has_one_event_of_a_partition_in_flight(case: Case) {
    let log = case.log_with(2, dealt(9, 0..30).chain(numbered(30..40))).await;
    log.create_group(STREAM, GROUP).order(Order::Strict).retry_delay(MOMENT).await.unwrap();
    let (busy, acked) = (RefCell::new([false; 2]), RefCell::new([0; 2]));

    let handle = async |delivery: Delivery| {
        let (partition, sequence) =
            (delivery.position().partition() as usize, delivery.position().sequence());
        assert!(!std::mem::replace(&mut busy.borrow_mut()[partition], true));
        assert_eq!(sequence, acked.borrow()[partition] + 1);
        sleep(Duration::from_millis(2)).await;
        busy.borrow_mut()[partition] = false;
        if sequence % 5 == 0 && delivery.attempt() == 1 {
            return delivery.retry("once");
        }
        acked.borrow_mut()[partition] = sequence;
        delivery.ack();
    };
    let both = futures::stream::select(eager(&log).await, eager(&case.log().await).await);
    tokio::select! {
        () = settled(&log) => {}
        () = both.for_each_concurrent(8, handle) => panic!("the consumers ended"),
    }
    assert_eq!(acked.take().iter().sum::<u64>(), 40);
}
