//! Work goes on, at about its usual cost, however many events are waiting, stuck or dying.
//!
//! The memory store gets the sizes of a really bad day. A database gets smaller ones, at which a cost
//! that grows with the trouble still shows.

use std::{sync::Arc, time::Duration};

use rheo_core::prelude::*;

use crate::{
    faulty::{Call, Fault, FaultyStore},
    suite::{Case, data::*, paged, steps::*},
    wait::within,
};

tests![
    stuck_keys_with_long_tails_hold_up_no_other,
    a_healthy_event_costs_little_more_beside_snoozed_ones,
    a_healthy_event_costs_little_more_beside_stuck_keys,
    delivery_goes_on_past_33_000_stuck_keys,
    stuck_keys_come_back_though_many_pages_begin_with_the_same_one,
    different_reasons_cost_little_more_than_one,
    freeing_a_key_reads_its_own_events_and_not_those_between,
];

const DAY: Duration = Duration::from_hours(24);

/// A consumer in a process of its own, whose traffic is counted.
struct Worker {
    log: Log,
    store: Arc<FaultyStore>,
    consumer: Consumer,
}

impl Worker {
    /// Makes `group` too. It retries after a day.
    async fn start(case: &Case, group: &str, order: Order, start: Start) -> Self {
        let (log, store) = case.faulty_log().await;
        let create = log.create_group(STREAM, group).order(order).start(start);
        // With a long lease, what is written does not depend on how long the test takes.
        create.lease(Duration::from_mins(10)).retry_delay(DAY).max_retry_delay(DAY).await.unwrap();
        // The name is in each ledger, and a long one would hide what else is.
        let consumer = log.consumer(STREAM, group).name("worker").poll_interval(MOMENT * 2);
        Self { consumer: consumer.await.unwrap(), log, store }
    }

    /// Gives each of the next `count` deliveries to `settle`, and waits until all that is stored.
    async fn handle(&mut self, count: u64, settle: impl Fn(Delivery)) {
        for done in 0..count {
            let what = format!("delivery {done} of {count}");
            settle(within(&what, self.consumer.next()).await.unwrap());
        }
        assert!(next_unless_idle(&mut self.consumer, &self.store).await.is_none());
    }

    /// Takes `count` deliveries and acks them together. Returns the bytes written until that is stored.
    async fn ack_together(&mut self, count: u64) -> usize {
        let before = self.store.traffic().bytes_written;
        let held = self.consumer.by_ref().take(count as usize).collect::<Vec<_>>();
        let mut held = within("healthy events", held).await;
        let last = held.pop().unwrap();
        held.into_iter().for_each(Delivery::ack);
        last.ack_confirmed().await.unwrap();
        self.store.traffic().bytes_written - before
    }
}

/// Events that each have a key of their own.
fn distinct(numbers: std::ops::Range<u64>) -> impl Iterator<Item = Event> {
    dealt(u64::MAX, numbers)
}

/// Gives the same healthy events to `troubled` and to a new group, and compares what they write.
async fn assert_healthy_events_cost_at_most_twice(case: &Case, troubled: Worker, order: Order) {
    let (producer, mut sent) = (case.log().await, 1 << 40);
    let mut workers = [Worker::start(case, "clean", order, Start::End).await, troubled];
    let mut cost = async |batch: u64, batches: usize| {
        let mut total = (0, 0);
        for _ in 0..batches {
            // A consumer claims an event as soon as it is there, so the count starts first.
            let append = producer.append(STREAM, distinct(sent..sent + batch)).into_future();
            let [clean, troubled] = workers.each_mut().map(|it| it.ack_together(batch));
            let (clean, troubled, appended) = futures::join!(clean, troubled, append);
            total = (total.0 + clean, total.1 + troubled);
            sent += appended.unwrap().len() as u64;
        }
        total
    };

    // The last few waiting events stay in the ledger until they have cost as much as a page.
    cost(1, 20).await;
    let (clean, troubled) = cost(1, case.size(300, 40)).await;
    assert!(troubled <= 2 * clean, "one at a time, {troubled} bytes against {clean}");

    // How many swaps a batch takes depends on timing. More batches even that out, but do nothing
    // for a cost that is real.
    let (mut clean, mut troubled) = (0, 0);
    for _ in 0..8 {
        let more = cost(100, 8).await;
        (clean, troubled) = (clean + more.0, troubled + more.1);
        if troubled <= 2 * clean {
            return;
        }
    }
    panic!("in batches, {troubled} bytes against {clean}");
}

async fn stuck_keys_with_long_tails_hold_up_no_other(case: Case) {
    let rounds = case.size(90, 6);
    let round = |round: u64| {
        let (healthy, stuck) = (round * 1400, round * 1400 + 700);
        distinct(healthy..stuck).chain(keyed(&format!("stuck{round}"), stuck..stuck + 700))
    };
    // The last event shows that the consumer has been past all the others.
    case.log_with(1, (0..rounds).flat_map(round).chain([one(rounds * 1400)])).await;
    let mut worker = Worker::start(&case, GROUP, Order::PerKey, Start::Beginning).await;
    let settle = |delivery: Delivery| match number(&delivery) % 1400 {
        ..700 => delivery.ack(),
        700 => delivery.retry("stuck"),
        _ => panic!("{delivery:?} has overtaken the first of its key"),
    };
    worker.handle(rounds * 701 + 1, settle).await;

    let stuck = rounds * 700;
    let counts = Counts { lag: stuck, waiting: stuck, frontier: 700, ..Counts::default() };
    assert_eq!(lag(&worker.log).await, counts);
    assert_healthy_events_cost_at_most_twice(&case, worker, Order::PerKey).await;
}

async fn a_healthy_event_costs_little_more_beside_snoozed_ones(case: Case) {
    let snoozed = case.size(100_000, 3000);
    case.log_with(1, numbered(0..snoozed)).await;
    let mut worker = Worker::start(&case, GROUP, Order::Any, Start::Beginning).await;
    let snooze = |delivery: Delivery| {
        let seconds = number(&delivery) * 7919 % snoozed;
        delivery.snooze(DAY + Duration::from_secs(seconds));
    };
    worker.handle(snoozed, snooze).await;
    assert_eq!(lag(&worker.log).await.waiting, snoozed);
    assert_healthy_events_cost_at_most_twice(&case, worker, Order::Any).await;
}

async fn with_stuck_keys(case: &Case, keys: u64) -> Worker {
    case.log_with(1, distinct(0..keys)).await;
    let mut worker = Worker::start(case, GROUP, Order::PerKey, Start::Beginning).await;
    worker.handle(keys, |delivery| delivery.retry("stuck")).await;
    assert_eq!(lag(&worker.log).await.waiting, keys);
    worker
}

async fn a_healthy_event_costs_little_more_beside_stuck_keys(case: Case) {
    let worker = with_stuck_keys(&case, case.size(30_000, 3000)).await;
    assert_healthy_events_cost_at_most_twice(&case, worker, Order::PerKey).await;
}

/// That is more than the ledger itself holds.
async fn delivery_goes_on_past_33_000_stuck_keys(case: Case) {
    let keys = case.size(300_000, 33_000);
    let Worker { log, consumer, .. } = with_stuck_keys(&case, keys).await;
    drop(consumer);

    // A new consumer knows the stuck keys too.
    let behind = (0..keys).step_by(1000).map(|n| one(keys + n).with_key(format!("k{n}")));
    log.append(STREAM, behind.chain(keyed("healthy", 2 * keys..2 * keys + 1))).await.unwrap();
    let healthy = next(&mut eager(&case.log().await).await).await;
    assert_eq!(healthy.key(), Some("healthy"));
    healthy.ack_confirmed().await.unwrap();
    assert_eq!(lag(&log).await.waiting, keys + keys / 1000);
}

async fn stuck_keys_come_back_though_many_pages_begin_with_the_same_one(case: Case) {
    const KEYS: u64 = 64;
    let log = case.log_with(1, []).await;
    let mut worker = Worker::start(&case, GROUP, Order::PerKey, Start::Beginning).await;
    let (mut sent, mut healthy) = (0, 1 << 40);
    // Each round makes a page for so many keys. Too few are of a size for any to be merged.
    for keys in [KEYS, KEYS, KEYS, 20, 20, 20, 20, 20, 5, 5] {
        let pages = worker.store.calls(Call::PutPages);
        let round = (0..keys).map(|key| one(sent + key).with_key(format!("k{key}")));
        log.append(STREAM, round).await.unwrap();
        if sent == 0 {
            let stick = |it: Delivery| {
                let delay = HOUR + Duration::from_secs(number(&it));
                it.retry_after(delay, "stuck");
            };
            worker.handle(KEYS, stick).await;
        }
        sent += keys;
        while worker.store.calls(Call::PutPages) == pages {
            log.append(STREAM, [one(healthy)]).await.unwrap();
            next(&mut worker.consumer).await.ack_confirmed().await.unwrap();
            healthy += 1;
        }
    }
    paged::close(worker.consumer).await;
    paged::assert_left(&case, Order::PerKey, 0..sent).await;
}

async fn different_reasons_cost_little_more_than_one(case: Case) {
    let events = case.size(60_000, 6000);
    // A reason of its own is written twice: to the ledger, and with the event to the dead letters.
    let event = |n: u64| Event::bytes("sized", vec![0; 200]).with_id(n.to_string());
    case.log_with(1, (0..events).map(event)).await;
    let cost = async |group, reasons: u64| {
        let mut worker = Worker::start(&case, group, Order::Any, Start::Beginning).await;
        // Slow dead letters must not make the ledger carry their reasons again and again.
        worker.store.on_next(6, Call::PutDead, Fault::Delay(Duration::from_millis(500)));
        let reject = |delivery: Delivery| {
            let reason = format!("{:>200}", number(&delivery) % reasons);
            delivery.reject(reason);
        };
        worker.handle(events, reject).await;
        let counts = Counts { dead: events, frontier: events, ..Counts::default() };
        assert_eq!(lag_of(&worker.log, group).await, counts);
        worker.store.traffic().bytes_written
    };
    let (shared, different) = (cost("shared", 1).await, cost(GROUP, events).await);
    assert!(different <= 2 * shared, "{different} bytes against {shared}");
    for (number, _, reason) in deaths(&case.log().await).await {
        assert_eq!(reason.trim_start(), number.to_string());
    }
}

async fn freeing_a_key_reads_its_own_events_and_not_those_between(case: Case) {
    let apart = case.size(100_000, 4000);
    let admin = case.log_with(1, keyed("far", 0..1)).await;
    let mut worker = Worker::start(&case, GROUP, Order::PerKey, Start::Beginning).await;
    worker.handle(1, |delivery| delivery.retry("stuck")).await;
    let events = keyed("far", 1..2).chain(numbered(2..apart + 1));
    let events = events.chain(keyed("far", apart + 1..apart + 2)).chain([one(apart + 2)]);
    let appender = admin.appender(STREAM).await.unwrap();
    futures::stream::iter(events).map(Ok).forward(appender).await.unwrap();
    worker.handle(apart, Delivery::ack).await;
    worker.log.close().await.unwrap();

    let (log, store) = case.log_after(DAY * 2).await;
    assert_eq!(numbers(&drain(&log).await), [0, 1, apart + 1]);
    let rows = store.traffic().rows_read;
    assert!(rows <= 1000, "{rows} rows were read");
}
