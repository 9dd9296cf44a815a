//! An event that takes its neighbours down with it, and is the only one to pay.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, resume_unwind},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use jiff::SignedDuration;
use rheo_core::prelude::*;
use tokio::{sync::Notify, time::sleep};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::within,
};

tests![
    an_event_that_kills_its_process_is_the_only_dead_letter,
    an_event_that_panics_through_its_neighbours_is_the_only_dead_letter,
    two_crashes_do_not_make_suspects_of_a_whole_prefetch,
    a_suspect_that_snoozes_is_cleared,
];

const POISON: u64 = 25;

/// Long enough for the poison to strike while the others are in flight.
const WORK: Duration = Duration::from_millis(20);

async fn assert_only_the_poison_died(log: &Log) {
    settled(log).await;
    let dead: Vec<_> =
        deaths(log).await.into_iter().map(|(n, attempts, _)| (n, attempts)).collect();
    assert_eq!(dead, [(POISON, 2)]);
}

async fn an_event_that_kills_its_process_is_the_only_dead_letter(case: Case) {
    let admin = case.log_with(1, numbered(0..50)).await;
    let group = admin.create_group(STREAM, GROUP).lease(HOUR);
    group.max_attempts(2).retry_delay(MOMENT).await.unwrap();

    for life in 1.. {
        assert!(life < 10, "the poison keeps coming back");
        let died = Arc::new(Notify::new());
        let dying = died.clone();
        let _process = case.process(async move |log, store| {
            // Time enough has passed for the leases of the last life to run out.
            store.skew_clock(SignedDuration::from_hours(2 * life));
            let consumer = eager(&log).await;
            let (store, dying) = (&store, &dying);
            let handled = consumer.for_each_concurrent(50, move |delivery| async move {
                if number(&delivery) == POISON {
                    // From here on, nothing that the process does reaches the database.
                    store.on_all(Fault::Freeze);
                    dying.notify_one();
                    std::future::pending::<()>().await;
                }
                sleep(WORK).await;
                delivery.ack();
            });
            handled.await;
        });
        tokio::select! {
            () = died.notified() => {}
            () = settled(&admin) => break,
        }
    }
    assert_only_the_poison_died(&admin).await;
}

async fn an_event_that_panics_through_its_neighbours_is_the_only_dead_letter(case: Case) {
    let log = case.log_with(1, numbered(0..50)).await;
    log.create_group(STREAM, GROUP).max_attempts(2).retry_delay(MOMENT).await.unwrap();

    let supervisor = async {
        loop {
            let worker = async {
                let handled = consumer(&log).await.for_each_concurrent(50, async |delivery| {
                    assert!(number(&delivery) == POISON || delivery.attempt() == 1);
                    if number(&delivery) == POISON {
                        // A panic that the harness does not take for a failure.
                        resume_unwind(Box::new("poison"));
                    }
                    sleep(WORK).await;
                    delivery.ack();
                });
                handled.await;
            };
            AssertUnwindSafe(worker).catch_unwind().await.expect_err("the consumer ended");
        }
    };
    tokio::select! {
        () = within("the group to settle", assert_only_the_poison_died(&log)) => {}
        () = supervisor => {}
    }
}

async fn two_crashes_do_not_make_suspects_of_a_whole_prefetch(case: Case) {
    const EVENTS: usize = 6000;
    let admin = case.log_with(1, numbered(0..EVENTS as u64)).await;
    admin.create_group(STREAM, GROUP).lease(HOUR).await.unwrap();
    let born = async |life: i64| {
        let (log, store) = case.faulty_log().await;
        store.skew_clock(SignedDuration::from_hours(2 * life));
        (consumer(&log).await, store)
    };

    let (mut first, store) = born(0).await;
    let _held: Vec<_> = within("deliveries", first.by_ref().take(EVENTS).collect()).await;
    store.on_all(Fault::Freeze);
    // The second dies at full speed, with all that it has prefetched.
    let (mut second, store) = born(1).await;
    ack_next(&mut second, EVENTS / 3).await;
    store.on_all(Fault::Freeze);

    let (third, store) = born(2).await;
    tokio::select! {
        () = third.for_each(async |delivery| delivery.ack()) => panic!("the consumer ended"),
        () = settled(&admin) => {}
    }
    // Each suspect costs two.
    let swaps = store.calls(Call::SwapLedger);
    assert!(swaps < 1000, "{swaps} swaps");
}

async fn a_suspect_that_snoozes_is_cleared(case: Case) {
    let admin = case.log_with(1, numbered(0..4)).await;
    admin.create_group(STREAM, GROUP).lease(HOUR).await.unwrap();
    let mut killed = Vec::new();
    for life in 0..2 {
        let (log, store) = case.log_after(HOUR * 2 * life).await;
        let mut consumer = consumer(&log).await;
        killed.push((hold_next::<4>(&mut consumer).await, consumer));
        store.on_all(Fault::Freeze);
    }

    let mut consumer = eager(&case.log_after(HOUR * 4).await.0).await;
    let mut snoozed = BTreeSet::new();
    while snoozed.len() < 4 {
        let delivery = next(&mut consumer).await;
        snoozed.insert(number(&delivery));
        delivery.snooze(MOMENT * 20);
    }
    let together = hold_next::<4>(&mut consumer).await;
    assert_eq!(sorted(together.map(|it| number(&acked(it)))), [0, 1, 2, 3]);
}
