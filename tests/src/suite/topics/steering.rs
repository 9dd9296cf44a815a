//! Seeking, pausing and changing a group under live consumers.

use rheo_core::{ErrorKind, HeldUp, prelude::*};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::{until, within},
};

tests![
    a_seek_replays_or_skips_and_says_how_much,
    a_seek_leaves_partitions_that_it_does_not_name,
    a_guard_from_before_a_seek_settles_nothing,
    a_seek_whose_reply_is_lost_is_made_once,
    a_seek_and_a_trim_cannot_miss_each_other,
    a_paused_group_hands_out_nothing_and_takes_verdicts,
    new_settings_reach_a_live_consumer,
    a_new_order_waits_until_the_old_one_has_drained,
];

async fn seek(log: &Log, to: Start) -> (u64, u64) {
    let sought = log.seek_group(STREAM, GROUP, to).await.unwrap();
    (sought.replayed, sought.skipped)
}

/// A client that hears of no change until one of its own swaps collides.
async fn unaware(case: &Case) -> Consumer {
    let (log, store) = case.faulty_log().await;
    store.lose_hints();
    log.consumer(STREAM, GROUP).poll_interval(HOUR).await.unwrap()
}

async fn a_seek_replays_or_skips_and_says_how_much(case: Case) {
    let timed = numbered(0..10).zip(0..).map(|(event, second)| event.with_time(at(second)));
    let log = case.log_with(2, timed).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    log.create_group(STREAM, "other").await.unwrap();
    let planned = log.seek_group(STREAM, GROUP, Start::End).dry_run().await.unwrap();
    assert_eq!((planned.skipped, lag(&log).await.lag), (10, 10));

    assert_eq!(seek(&log, Start::Time(at(7))).await, (0, 7));
    assert_eq!(sorted(numbers(&drain(&log).await)), [7, 8, 9]);
    assert_eq!(seek(&log, Start::Time(at(4))).await, (6, 0));
    assert_eq!(seek(&log, Start::End).await, (0, 6));
    assert_eq!(drain(&log).await, []);
    assert_eq!(seek(&log, Start::Beginning).await, (10, 0));
    assert_eq!(drain(&log).await.len(), 10);
    assert_eq!(lag_of(&log, "other").await.lag, 10);
    for nowhere in [Position::new(2, 1), Position::new(0, 0), Position::new(0, 99)] {
        let seek = log.seek_group(STREAM, GROUP, Start::Positions(vec![nowhere]));
        fails(ErrorKind::Invalid, seek.await);
    }
}

async fn a_seek_leaves_partitions_that_it_does_not_name(case: Case) {
    let log = case.log_with(2, numbered(0..10)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = consumer(&log).await;
    let held = hold_next::<10>(&mut consumer).await;
    seek(&log, Start::Positions(vec![Position::new(1, 2)])).await;

    for delivery in held {
        let moved = delivery.position().partition() == 1;
        assert_eq!(delivery.ack_confirmed().await.is_err(), moved);
    }
    assert_eq!(next(&mut consumer).await.position(), Position::new(1, 2));
}

async fn a_guard_from_before_a_seek_settles_nothing(case: Case) {
    let log = case.log_with(1, numbered(0..2)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = unaware(&case).await;
    let [acked, rejected] = hold_next(&mut consumer).await;
    seek(&log, Start::Beginning).await;

    fails(ErrorKind::LeaseLost, acked.ack_confirmed().await);
    fails(ErrorKind::LeaseLost, rejected.settle_confirmed(Verdict::Reject("no".into())).await);
    assert_eq!(lag(&log).await.lag, 2);
    let again = hold_next::<2>(&mut consumer).await;
    assert_eq!(again.each_ref().map(|it| (number(it), it.attempt())), [(0, 1), (1, 1)]);
    assert_eq!(deaths(&log).await, []);
}

async fn a_seek_whose_reply_is_lost_is_made_once(case: Case) {
    let other = case.log_with(1, numbered(0..3)).await;
    other.create_group(STREAM, GROUP).start(Start::End).await.unwrap();
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::SwapCatalog, Fault::LoseReply);
    store.on_next(1, Call::SwapCatalog, Fault::Freeze);
    let seeking = tokio::spawn(async move { seek(&log, Start::Beginning).await });
    until("the swap to be sent again", async || store.frozen() == 1).await;
    assert_eq!(drain(&other).await.len(), 3);
    other.update_group(STREAM, GROUP).max_attempts(3).await.unwrap();
    store.heal();

    assert_eq!(seeking.await.unwrap(), (3, 0));
    assert_eq!(lag(&other).await.lag, 0);
}

async fn a_seek_and_a_trim_cannot_miss_each_other(case: Case) {
    let log = case.log_with(1, numbered(0..5)).await;
    log.create_group(STREAM, GROUP).start(Start::End).await.unwrap();
    let (slow, store) = case.faulty_log().await;
    store.on_next(1, Call::SwapCatalog, Fault::Freeze);
    let trim = tokio::spawn(slow.trim(STREAM).keep(0).into_future());
    until("the trim to reach its swap", async || store.frozen() == 1).await;
    seek(&log, Start::Beginning).await;
    store.heal();
    assert_eq!(trim.await.unwrap().unwrap().events, 0);
    assert_eq!(drain(&log).await.len(), 5);
}

async fn a_paused_group_hands_out_nothing_and_takes_verdicts(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let (client, store) = case.faulty_log().await;
    let mut consumer = eager(&client).await;
    let held = next(&mut consumer).await;
    assert!(log.pause_group(STREAM, GROUP).await.unwrap().paused);
    log.append(STREAM, [one(1)]).await.unwrap();
    held.ack_confirmed().await.unwrap();

    let polls = store.calls(Call::Snapshot);
    tokio::select! {
        delivery = consumer.next() => panic!("a paused group gave {delivery:?}"),
        () = until("more polls", async || store.calls(Call::Snapshot) > polls + 3) => {}
    }
    assert_eq!(log.lag(STREAM, GROUP).await.unwrap().held_up(), Some(&HeldUp::Paused));
    assert_eq!(lag(&log).await, Counts { lag: 1, frontier: 1, ..Counts::default() });
    assert!(!log.resume_group(STREAM, GROUP).await.unwrap().paused);
    assert_eq!(ack_next(&mut consumer, 1).await, [1]);
}

async fn new_settings_reach_a_live_consumer(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    let before = log.create_group(STREAM, GROUP).retry_delay(HOUR).await.unwrap();
    let mut consumer = unaware(&case).await;
    let held = next(&mut consumer).await;
    let update = || log.update_group(STREAM, GROUP);
    fails(ErrorKind::Invalid, update().max_attempts(0).await);
    assert_eq!(update().await.unwrap(), before);
    log.append(STREAM, dealt(2, 1..3)).await.unwrap();
    let after = update().max_attempts(1).filter(Filter::new().key("k0")).await.unwrap();
    assert_eq!((after.max_attempts, after.retry_delay), (1, HOUR));

    held.retry("once is enough");
    assert_eq!(ack_next(&mut consumer, 1).await, [2]);
    settled(&log).await;
    assert_eq!(deaths(&log).await, [(0, 1, "once is enough".into())]);
}

async fn a_new_order_waits_until_the_old_one_has_drained(case: Case) {
    let log = case.log_with(1, keyed("a", 0..2)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = eager(&log).await;
    let held = hold_next::<2>(&mut consumer).await;
    log.update_group(STREAM, GROUP).order(Order::PerKey).await.unwrap();
    log.append(STREAM, keyed("a", 2..4).chain(keyed("b", 4..5))).await.unwrap();
    for delivery in held {
        assert_eq!(lag(&log).await.frontier, number(&delivery));
        within("the ack", delivery.ack_confirmed()).await.unwrap();
    }
    let heads = hold_next::<2>(&mut consumer).await;
    assert_eq!(heads.each_ref().map(|it| number(it)), [2, 4]);
}
