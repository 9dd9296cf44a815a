//! Leases: renewal, expiry and fencing.

use std::time::Duration;

use futures::{FutureExt, future::join_all};
use jiff::SignedDuration;
use rheo_core::{ErrorKind, prelude::*};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    faulty::Fault,
    suite::{Case, data::*, steps::*},
    wait::within,
};

tests![
    a_lease_renews_itself_while_the_stream_is_not_polled,
    slow_handlers_on_a_deep_backlog_share_it_and_spend_no_attempt,
    a_frozen_consumer_blocks_nobody_and_learns_of_its_loss,
    a_stale_lease_settles_nothing_even_under_the_same_name,
    a_guard_from_before_a_redrive_settles_nothing,
    an_expired_delivery_is_never_yielded,
    a_leaked_guard_is_redelivered_after_the_longest_hold,
    a_fast_clock_steals_nothing_and_a_slow_one_delays_nothing,
];

async fn a_lease_renews_itself_while_the_stream_is_not_polled(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).lease(SAFE_LEASE).await.unwrap();
    let mut holder = consumer(&log).await;
    let held = next(&mut holder).await;

    let mut rival = eager(&case.log().await).await;
    timeout(SAFE_LEASE * 3 / 2, rival.next()).await.expect_err("the rival got the event");
    held.ack_confirmed().await.unwrap();
}

async fn slow_handlers_on_a_deep_backlog_share_it_and_spend_no_attempt(case: Case) {
    let log = case.log_with(1, numbered(0..2000)).await;
    log.create_group(STREAM, GROUP).lease(SAFE_LEASE).await.unwrap();
    let shares = join_all((0..2).map(async |_| {
        let log = case.log().await;
        let mut consumer = consumer(&log).await;
        let mut share = Vec::new();
        // Longer than a lease in all, so that what is prefetched must be renewed or given back.
        for _ in 0..6 {
            let delivery = next(&mut consumer).await;
            sleep(SAFE_LEASE / 5).await;
            assert_eq!(delivery.attempt(), 1);
            share.push(acked(delivery));
        }
        log.close().await.unwrap();
        share
    }))
    .await;

    let all = [shares.concat(), drain(&log).await].concat();
    assert_eq!(sorted(numbers(&all)), Vec::from_iter(0..2000));
}

async fn a_frozen_consumer_blocks_nobody_and_learns_of_its_loss(case: Case) {
    let other = case.log_with(1, numbered(0..1)).await;
    other.create_group(STREAM, GROUP).lease(SHORT_LEASE).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut frozen = consumer(&log).await;
    let stale = next(&mut frozen).await;
    store.on_all(Fault::Freeze);

    other.append(STREAM, [one(1)]).await.unwrap();
    let mut rival = eager(&other).await;
    loop {
        let delivery = next(&mut rival).await;
        // An expiry may be nobody's fault, so it spends no attempt.
        assert_eq!(delivery.attempt(), 1);
        if number(&acked(delivery)) == 0 {
            break;
        }
    }
    // The holder knows first, though it cannot reach the database.
    assert!(stale.guard().is_lost(), "two consumers believe that they hold the event");
    store.heal();
    fails(ErrorKind::LeaseLost, stale.ack_confirmed().await);
}

async fn a_stale_lease_settles_nothing_even_under_the_same_name(case: Case) {
    let admin = case.log_with(1, numbered(0..8)).await;
    admin.create_group(STREAM, GROUP).lease(HOUR / 2).await.unwrap();
    let named = async |log: &Log| log.consumer(STREAM, GROUP).name("worker").await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut first = named(&log).await;
    let stale = hold_next::<8>(&mut first).await;

    // The database's clock jumps past the deadline while the holder is cut off. The holder cannot
    // know, so only the fence stands between its verdicts and the ledger.
    store.on_all(Fault::Freeze);
    let (later, clock) = case.faulty_log().await;
    clock.skew_clock(SignedDuration::from_hours(1));
    let mut second = named(&later).await;
    let live = hold_next::<8>(&mut second).await;

    let [acked, retried, delayed, rejected, released, snoozed, dropped, confirmed] = stale;
    acked.ack();
    retried.retry("stale");
    rejected.reject("stale");
    delayed.retry_after(HOUR, "stale");
    released.release();
    snoozed.snooze(HOUR);
    drop(dropped);
    let confirmed = tokio::spawn(confirmed.ack_confirmed());
    store.skew_clock(SignedDuration::from_hours(1));
    store.heal();
    fails(ErrorKind::LeaseLost, within("the verdict", confirmed).await.unwrap());
    assert!(case.logged().contains("the lease had ended"), "the loss was not logged");
    assert_eq!(first.control().status().lost, 7, "every verdict but the release is counted");

    assert_eq!(lag(&later).await, Counts { lag: 8, in_flight: 8, ..Counts::default() });
    for delivery in live {
        delivery.ack_confirmed().await.unwrap();
    }
}

async fn a_guard_from_before_a_redrive_settles_nothing(case: Case) {
    let admin = case.log_with(1, numbered(0..1)).await;
    admin.create_group(STREAM, GROUP).lease(HOUR).await.unwrap();
    let named = async |log: &Log| log.consumer(STREAM, GROUP).name("worker").await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut first = named(&log).await;
    let stale = next(&mut first).await;

    store.on_all(Fault::Freeze);
    admin.reject(STREAM, GROUP, "0").await.unwrap();
    admin.dead_letters(STREAM, GROUP).redrive().await.unwrap();
    let mut second = named(&admin).await;
    let live = next(&mut second).await;
    let confirmed = stale.settle_confirmed(Verdict::Ack);
    store.heal();

    fails(ErrorKind::LeaseLost, within("the verdict", confirmed).await);
    assert_eq!(lag(&admin).await.in_flight, 1);
    live.ack_confirmed().await.unwrap();
}

async fn an_expired_delivery_is_never_yielded(case: Case) {
    let other = case.log_with(1, numbered(0..200)).await;
    other.create_group(STREAM, GROUP).lease(SHORT_LEASE).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut frozen = consumer(&log).await;
    ack_until_prefetching(&mut frozen).await;
    store.on_all(Fault::Freeze);

    drain(&other).await;
    assert!(frozen.next().now_or_never().is_none());
    store.heal();
    other.append(STREAM, [one(200)]).await.unwrap();
    assert_eq!(ack_next(&mut frozen, 1).await, [200]);
}

async fn a_leaked_guard_is_redelivered_after_the_longest_hold(case: Case) {
    let log = case.log_with(1, numbered(0..2)).await;
    let hold = Duration::from_secs(1);
    log.create_group(STREAM, GROUP).longest_hold(hold).await.unwrap();
    let start = Instant::now();
    let mut consumer = consumer(&log).await;
    let [leaked, hung] = hold_next(&mut consumer).await;
    std::mem::forget(leaked);

    within("the hung handler to be told", hung.guard().lost()).await;
    assert!(start.elapsed() >= hold);
    assert_eq!(sorted(ack_next(&mut consumer, 2).await), [0, 1]);
    fails(ErrorKind::LeaseLost, hung.ack_confirmed().await);
}

/// A worker's clock is an hour fast when the database's is an hour behind it.
async fn a_fast_clock_steals_nothing_and_a_slow_one_delays_nothing(case: Case) {
    let admin = case.log_with(1, numbered(0..2)).await;
    for (group, hours) in [("fast", -1), ("slow", 1)] {
        admin.create_group(STREAM, group).await.unwrap();
        let worker = async || {
            let (log, store) = case.faulty_log().await;
            store.skew_clock(SignedDuration::from_hours(hours));
            log.consumer(STREAM, group).poll_interval(MOMENT).await.unwrap()
        };
        let [held, retried] = hold_next(&mut worker().await).await;
        let (delay, start) = (Duration::from_millis(200), Instant::now());
        retried.retry_after(delay, "later");

        assert_eq!(ack_next(&mut worker().await, 1).await, [1]);
        assert!(start.elapsed() >= delay);
        held.ack_confirmed().await.unwrap();
    }
}
