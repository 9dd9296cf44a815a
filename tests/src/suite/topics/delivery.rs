//! How events reach consumers: sharing, fairness, waking, and catching up.

use std::{cell::RefCell, time::Duration};

use futures::{
    FutureExt,
    future::join_all,
    stream::{self, select_all},
};
use rheo_core::{prelude::*, store::Store};
use tokio::time::sleep;

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::{until, within},
};

tests![
    a_lone_consumer_gets_fresh_and_released_events_lowest_first,
    competing_consumers_share_the_work_with_no_duplicate,
    one_of_32_racing_consumers_gets_each_event,
    a_ready_event_arrives_behind_many_that_wait,
    no_partition_starves_another,
    an_idle_consumer_writes_nothing,
    an_append_between_the_empty_read_and_the_wait_is_delivered,
    polling_backs_lost_hints,
    a_consumer_that_is_not_polled_hoards_nothing,
    a_consumer_that_is_not_polled_holds_up_no_hint_to_another,
    catching_up_stops_at_the_heads_of_its_start,
    catching_up_waits_for_retries,
    catching_up_waits_for_the_leases_of_others,
    catching_up_does_not_wait_for_guards_in_the_users_hands,
];

async fn a_lone_consumer_gets_fresh_and_released_events_lowest_first(case: Case) {
    let log = case.log_with(1, numbered(0..500)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut first = consumer(&log).await;
    let held: Vec<_> = within("ten events", first.by_ref().take(10).collect()).await;
    drop(first);
    for delivery in held.into_iter().rev() {
        if number(&delivery).is_multiple_of(2) { delivery.ack() } else { delivery.release() }
    }
    until("the leases to end", async || lag(&log).await.in_flight == 0).await;

    let expected: Vec<_> = [1, 3, 5, 7, 9].into_iter().chain(10..500).collect();
    assert_eq!(numbers(&drain(&log).await), expected);
}

async fn competing_consumers_share_the_work_with_no_duplicate(case: Case) {
    let log = case.log_with(3, numbered(0..3000)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumers = Vec::new();
    for _ in 0..4 {
        let mut consumer = catching_up(&case.log().await).await;
        // Each gets work though those before it sit on theirs.
        consumers.push(stream::iter([next(&mut consumer).await]).chain(consumer));
    }

    let shares = join_all(consumers.into_iter().map(|it| it.map(acked).collect::<Vec<_>>())).await;
    assert_eq!(sorted(numbers(&shares.concat())), Vec::from_iter(0..3000));
    settled(&log).await;
}

async fn one_of_32_racing_consumers_gets_each_event(case: Case) {
    let log = case.log_with(1, []).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let logs = [log, case.log().await, case.log().await, case.log().await];
    let mut all = select_all(join_all(logs.iter().cycle().take(32).map(consumer)).await);

    for (round, log) in (0..20).zip(logs.iter().cycle()) {
        log.append(STREAM, [one(round)]).await.unwrap();
        // A second lease on an earlier round's event would show up here.
        let delivery = next(&mut all).await;
        assert_eq!((number(&delivery), delivery.attempt()), (round, 1));
        assert_eq!(lag(log).await.in_flight, 1);
        delivery.ack_confirmed().await.unwrap();
    }
    assert!(all.next().now_or_never().is_none());
}

async fn a_ready_event_arrives_behind_many_that_wait(case: Case) {
    let log = case.log_with(1, numbered(0..3000)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = consumer(&log).await;
    for _ in 0..2999 {
        next(&mut consumer).await.retry_after(HOUR, "later");
    }
    next(&mut consumer).await.retry_after(MOMENT, "soon");
    assert_eq!(ack_next(&mut consumer, 1).await, [2999]);
    log.append(STREAM, [one(3000)]).await.unwrap();
    assert_eq!(ack_next(&mut consumer, 1).await, [3000]);
}

async fn no_partition_starves_another(case: Case) {
    let log = case.log_with(4, dealt(16, 0..16)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = consumer(&log).await;

    // Whatever arrives is put back, so the first partition to be served never runs dry.
    let mut served = [false; 4];
    within("every partition to be served", async {
        while served.contains(&false) {
            let delivery = next(&mut consumer).await;
            served[delivery.position().partition() as usize] = true;
            delivery.release();
        }
    })
    .await;
}

async fn an_idle_consumer_writes_nothing(case: Case) {
    let admin = case.log_with(2, numbered(0..5)).await;
    admin.create_group(STREAM, GROUP).lease(SHORT_LEASE).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut consumer = log.consumer(STREAM, GROUP).poll_interval(SHORT_LEASE / 10).await.unwrap();
    let idle = async {
        settled(&admin).await;
        let polls = async |count| {
            let goal = store.calls(Call::Snapshot) + count;
            until("more polls", async || store.calls(Call::Snapshot) >= goal).await;
            store.all_calls() - store.calls(Call::Snapshot)
        };
        assert_eq!(polls(2).await, polls(15).await, "it did more than poll");
    };
    tokio::select! {
        () = idle => {}
        _ = consumer.by_ref().map(acked).count() => panic!("the consumer ended"),
    }
}

async fn an_append_between_the_empty_read_and_the_wait_is_delivered(case: Case) {
    case.log_with(1, []).await.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut consumer = log.consumer(STREAM, GROUP).poll_interval(HOUR).await.unwrap();
    log.append(STREAM, [one(0)]).await.unwrap();
    let _held = next(&mut consumer).await;
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;

    store.on_next(1, Call::Snapshot, Fault::FreezeReply);
    let race = async {
        until("an empty read", async || {
            store.signal(&stream);
            store.frozen() == 1
        })
        .await;
        log.append(STREAM, [one(1)]).await.unwrap();
        store.heal();
    };
    assert_eq!(tokio::join!(ack_next(&mut consumer, 1), race).0, [1]);
}

async fn polling_backs_lost_hints(case: Case) {
    let writer = case.log_with(1, []).await;
    writer.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    store.lose_hints();
    let mut consumer = consumer(&log).await;
    let late = async {
        let polls = store.calls(Call::Snapshot);
        until("an empty poll", async || store.calls(Call::Snapshot) > polls).await;
        writer.append(STREAM, [one(0)]).await.unwrap();
    };
    assert_eq!(tokio::join!(ack_next(&mut consumer, 1), late).0, [0]);
}

async fn a_consumer_that_is_not_polled_hoards_nothing(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = consumer(&log).await;
    let held = next(&mut consumer).await;
    for first in (1..5000).step_by(250) {
        log.append(STREAM, numbered(first..first + 250)).await.unwrap();
    }

    let in_flight = lag(&log).await.in_flight;
    assert!(in_flight < 250, "it has taken {in_flight} events");
    held.ack();
    assert_eq!(ack_next(&mut consumer, 5000).await, Vec::from_iter(1..=5000));
}

async fn a_consumer_that_is_not_polled_holds_up_no_hint_to_another(case: Case) {
    let (log, other) = (case.log_with(1, []).await, case.log().await);
    let writer = if case.fixture().has_notifications() { &other } else { &log };
    log.create_stream("quiet").await.unwrap();
    for stream in [STREAM, "quiet"] {
        log.create_group(stream, GROUP).await.unwrap();
    }
    let _neglected = consumer(&log).await;
    let mut attentive = log.consumer("quiet", GROUP).poll_interval(HOUR).await.unwrap();
    for n in 0..100 {
        writer.append(STREAM, [one(n)]).await.unwrap();
    }

    // One connection brings both streams' hints, in order.
    writer.append("quiet", [one(0)]).await.unwrap();
    assert_eq!(ack_next(&mut attentive, 1).await, [0]);
}

async fn catching_up_stops_at_the_heads_of_its_start(case: Case) {
    let log = case.log_with(2, []).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    assert_eq!(drain(&log).await, []);

    log.append(STREAM, numbered(0..10)).await.unwrap();
    let consumer = catching_up(&log).await;
    log.append(STREAM, numbered(10..20)).await.unwrap();
    let got: Vec<_> = within("the end", consumer.map(acked).collect()).await;
    assert_eq!(sorted(numbers(&got)), Vec::from_iter(0..10));
    assert_eq!(sorted(numbers(&drain(&log).await)), Vec::from_iter(10..20));
}

async fn catching_up_waits_for_retries(case: Case) {
    let log = case.log_with(1, numbered(0..2)).await;
    log.create_group(STREAM, GROUP).retry_delay(Duration::from_millis(100)).await.unwrap();
    let seen = RefCell::new(Vec::new());
    let handled = catching_up(&log).await.for_each(async |delivery| {
        seen.borrow_mut().push((number(&delivery), delivery.attempt()));
        sleep(MOMENT).await;
        match (number(&delivery), delivery.attempt()) {
            (1, ..3) => delivery.retry("again"),
            _ => delivery.ack(),
        }
    });
    within("the end", handled).await;
    assert_eq!(seen.take(), [(0, 1), (1, 1), (1, 2), (1, 3)]);
}

async fn catching_up_waits_for_the_leases_of_others(case: Case) {
    let other = case.log_with(1, numbered(0..1)).await;
    other.create_group(STREAM, GROUP).await.unwrap();
    let held = next(&mut consumer(&other).await).await;

    let (log, store) = case.faulty_log().await;
    let consumer = log.consumer(STREAM, GROUP).poll_interval(MOMENT).until_caught_up().await;
    let got = tokio::spawn(consumer.unwrap().map(acked).collect::<Vec<_>>());
    until("a few polls", async || got.is_finished() || store.calls(Call::Snapshot) > 5).await;
    held.release();
    assert_eq!(numbers(&within("the end", got).await.unwrap()), [0]);
}

async fn catching_up_does_not_wait_for_guards_in_the_users_hands(case: Case) {
    let log = case.log_with(2, numbered(0..3000)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut held: Vec<_> = within("the end", catching_up(&log).await.collect()).await;
    assert_eq!(held.len(), 3000);

    let failed = held.pop().unwrap();
    let expected = [number(&failed)];
    failed.retry_after(MOMENT, "after the end");
    held.into_iter().for_each(Delivery::ack);
    assert_eq!(numbers(&drain(&log).await), expected);
}
