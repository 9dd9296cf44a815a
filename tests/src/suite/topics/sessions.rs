//! A log's consumers of one group share their calls, and nothing else.

use std::time::Duration;

use futures::{future::join_all, stream::select_all};
use rheo_core::{ErrorKind, EventState, prelude::*};
use tokio::time::sleep;

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::within,
};

tests![
    consumers_of_one_log_share_their_swaps_and_never_collide,
    each_keeps_its_name,
    one_closes_while_another_goes_on,
    one_catches_up_while_another_goes_on,
    one_that_joins_sees_all_that_happened_before,
    keys_stay_in_order_across_them,
    a_fatal_fault_ends_them_all_and_a_later_one_starts_afresh,
];

async fn grouped(case: &Case, events: impl IntoIterator<Item = Event>) -> Log {
    let log = case.log_with(1, events).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    log
}

/// Acks every delivery after a moment, until the consumer has caught up and its acks are stored.
async fn work(consumer: Consumer) -> Vec<u64> {
    let control = consumer.control();
    let handle = async |delivery| {
        sleep(Duration::from_millis(1)).await;
        number(&acked(delivery))
    };
    let numbers = within("the end", consumer.then(handle).collect()).await;
    control.closed().await.unwrap();
    numbers
}

async fn consumers_of_one_log_share_their_swaps_and_never_collide(case: Case) {
    grouped(&case, numbered(0..3200)).await;
    let (log, store) = case.faulty_log().await;
    let consumers = join_all((0..16).map(|_| catching_up(&log))).await;
    let shares = join_all(consumers.into_iter().map(work)).await;

    assert!(shares.iter().all(|share| !share.is_empty()));
    assert_eq!(sorted(shares.concat()), Vec::from_iter(0..3200));
    let (swaps, traffic) = (store.calls(Call::SwapLedger), store.traffic());
    assert!(swaps <= 3200 / 8, "{swaps} swaps");
    assert_eq!(traffic.conflicts, 0);
}

async fn each_keeps_its_name(case: Case) {
    let log = grouped(&case, numbered(0..2)).await;
    let named = async |name| log.consumer(STREAM, GROUP).name(name).await.unwrap();
    let mut ann = named("ann").await;
    let anns = next(&mut ann).await;
    drop(ann);
    let mut bob = named("bob").await;
    let bobs = next(&mut bob).await;
    drop(bob);

    let holders = log.pending(STREAM, GROUP).await.unwrap().into_iter().map(|it| match it.state {
        EventState::InFlight { consumer, .. } => consumer,
        state => panic!("{state:?}"),
    });
    assert_eq!(Vec::from_iter(holders), ["ann", "bob"]);
    assert_eq!(log.reclaim(STREAM, GROUP).consumer("ann").await.unwrap(), 1);
    fails(ErrorKind::LeaseLost, anns.ack_confirmed().await);
    bobs.ack_confirmed().await.unwrap();
}

async fn one_closes_while_another_goes_on(case: Case) {
    let log = grouped(&case, numbered(0..1000)).await;
    let (mut leaving, mut staying) = (consumer(&log).await, consumer(&log).await);
    let mut seen = ack_until_prefetching(&mut leaving).await;
    let (recalled, kept) = (next(&mut leaving).await, next(&mut staying).await);

    leaving.control().begin_close(Duration::ZERO);
    within("the close", leaving.control().closed()).await.unwrap();
    assert!(recalled.guard().is_lost() && !kept.guard().is_lost());
    seen.push(number(&acked(kept)));
    let left = 1000 - seen.len();
    seen.extend(ack_next(&mut staying, left).await);
    assert_eq!(sorted(seen), Vec::from_iter(0..1000));
}

async fn one_catches_up_while_another_goes_on(case: Case) {
    let log = grouped(&case, numbered(0..1)).await;
    let mut follower = consumer(&log).await;
    let held = next(&mut follower).await;
    drop(follower);
    let (bounded, mut follower) = (catching_up(&log).await, consumer(&log).await);
    let bounded = tokio::spawn(bounded.map(|it| number(&acked(it))).collect::<Vec<_>>());

    // It takes nothing past the head of its start, and waits for the lease of another.
    log.append(STREAM, numbered(1..10)).await.unwrap();
    assert_eq!(ack_next(&mut follower, 9).await, Vec::from_iter(1..10));
    assert!(!bounded.is_finished());
    held.ack();
    assert_eq!(within("the end", bounded).await.unwrap(), [0; 0]);
    log.append(STREAM, [one(10)]).await.unwrap();
    assert_eq!(ack_next(&mut follower, 1).await, [10]);
}

async fn one_that_joins_sees_all_that_happened_before(case: Case) {
    let admin = grouped(&case, numbered(0..1)).await;
    let (log, store) = case.faulty_log().await;
    store.lose_hints();
    let mut first = log.consumer(STREAM, GROUP).poll_interval(HOUR).await.unwrap();
    next(&mut first).await.reject("no");
    settled(&admin).await;
    // The session of the first knows nothing of this.
    admin.dead_letters(STREAM, GROUP).redrive().await.unwrap();

    assert_eq!(numbers(&drain(&log).await), [0]);
}

async fn keys_stay_in_order_across_them(case: Case) {
    let log = case.log_with(2, dealt(10, 0..1000)).await;
    log.create_group(STREAM, GROUP).order(Order::PerKey).await.unwrap();
    let consumers = join_all((0..4).map(|_| catching_up(&log))).await;
    let seen = within("the end", select_all(consumers).map(acked).collect::<Vec<_>>()).await;
    for key in 0..10 {
        let of_key = numbers(&seen).into_iter().filter(|n| n % 10 == key);
        assert_eq!(Vec::from_iter(of_key), Vec::from_iter((key..1000).step_by(10)));
    }
}

async fn a_fatal_fault_ends_them_all_and_a_later_one_starts_afresh(case: Case) {
    let admin = grouped(&case, []).await;
    let (log, store) = case.faulty_log().await;
    let consumers = [eager(&log).await, consumer(&log).await];
    store.on_all(Fault::Fail(ErrorKind::Denied));
    for consumer in &consumers {
        fails(ErrorKind::Denied, within("the end", consumer.control().closed()).await);
    }
    store.heal();
    admin.append(STREAM, [one(0)]).await.unwrap();
    assert_eq!(numbers(&drain(&log).await), [0]);
}
