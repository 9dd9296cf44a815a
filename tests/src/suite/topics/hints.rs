//! The calls that one event takes, and that no hint is trusted or needed.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{join_all, try_join_all},
    stream::select_all,
};
use rheo_core::{ErrorKind, prelude::*, store::Store};

use crate::{
    faulty::{Call, Fault, FaultyStore},
    suite::{Case, data::*, steps::*},
    wait::{until, within},
};

tests![
    an_event_of_the_same_log_takes_an_append_and_a_swap,
    an_event_of_another_process_also_takes_a_scan,
    an_event_that_was_not_read_back_is_as_it_is_stored,
    a_duplicate_is_not_delivered_in_place_of_the_first_copy,
    the_groups_of_one_log_share_a_read,
    false_hints_deliver_nothing_and_hide_nothing,
    idle_consumers_share_their_polls,
    shared_polls_find_every_change_with_no_hint,
    a_shared_poll_that_fails_is_followed_by_snapshots,
];

const EVENTS: usize = 40;

/// Calls that depend on the moment: a hint as listening begins, or a read of an event that a busy
/// machine has kept waiting until its copy in the cache expired.
const STRAYS: usize = EVENTS / 4;

/// A consumer that only a hint can wake.
async fn hinted(log: &Log, group: &str) -> Consumer {
    log.consumer(STREAM, group).poll_interval(HOUR).await.unwrap()
}

/// The snapshots, scans and swaps that `store` sees while `writer` appends [`EVENTS`] events, each
/// once all `consumers` have the one before. They hold their guards, so every swap is a claim.
async fn calls(writer: &Log, consumers: &mut [Consumer], store: &FaultyStore) -> [usize; 3] {
    let counts = || [Call::Snapshot, Call::Scan, Call::SwapLedger].map(|call| store.calls(call));
    let (mut held, mut before) = (Vec::new(), counts());
    for n in 0..=EVENTS as u64 {
        let append = writer.append(STREAM, [one(n)]).into_future();
        let (deliveries, appended) = tokio::join!(join_all(consumers.iter_mut().map(next)), append);
        assert!(appended.is_ok() && deliveries.iter().all(|delivery| number(delivery) == n));
        held.extend(deliveries);
        // The first event makes the ledger.
        before = if n == 0 { counts() } else { before };
    }
    let after = counts();
    held.into_iter().for_each(Delivery::ack);
    [0, 1, 2].map(|index| after[index] - before[index])
}

async fn an_event_of_the_same_log_takes_an_append_and_a_swap(case: Case) {
    case.log_with(1, []).await.create_group(STREAM, GROUP).lease(HOUR).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let [snapshots, scans, swaps] = calls(&log, &mut [hinted(&log, GROUP).await], &store).await;
    assert_eq!((store.calls(Call::Append), swaps), (EVENTS + 1, EVENTS));
    assert!(scans <= STRAYS && snapshots <= STRAYS, "{scans} scans and {snapshots} snapshots");
}

async fn an_event_of_another_process_also_takes_a_scan(case: Case) {
    let writer = case.log_with(1, []).await;
    writer.create_group(STREAM, GROUP).lease(HOUR).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let has_hints = case.fixture().has_notifications();
    let consumer = if has_hints { hinted(&log, GROUP).await } else { eager(&log).await };
    let [snapshots, scans, swaps] = calls(&writer, &mut [consumer], &store).await;
    assert_eq!((scans, swaps), (EVENTS, EVENTS));
    let most = if case.fixture().hints_say_what_was_appended() { 0 } else { EVENTS };
    assert!(snapshots <= most + STRAYS || !has_hints, "{snapshots} snapshots");
}

async fn an_event_that_was_not_read_back_is_as_it_is_stored(case: Case) {
    let log = case.log_with(3, dealt(12, 0..12)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = consumer(&log).await;
    let mut take = async |count| {
        within("events", consumer.by_ref().take(count).map(acked).collect::<Vec<_>>()).await
    };
    let mut delivered = take(12).await;

    log.append(STREAM, dealt(12, 12..24).chain([full_event()])).await.unwrap();
    delivered.extend(take(13).await);
    let conditional = (24..32).map(|n| {
        let key = format!("new-{n}");
        log.append(STREAM, [one(n).with_key(&key)]).if_new(&key).into_future()
    });
    try_join_all(conditional).await.unwrap();
    delivered.extend(take(8).await);

    delivered.sort_by_key(Record::position);
    assert_eq!(delivered, records(&log).await);
}

async fn a_duplicate_is_not_delivered_in_place_of_the_first_copy(case: Case) {
    let other = case.log_with(1, []).await;
    other.create_group(STREAM, GROUP).await.unwrap();
    let log = case.log().await;
    let mut consumer = consumer(&log).await;
    log.append(STREAM, [one(0)]).await.unwrap();
    ack_next(&mut consumer, 1).await;
    log.pause_group(STREAM, GROUP).await.unwrap();
    other.append(STREAM, [one(1)]).await.unwrap();
    log.append(STREAM, [Event::bytes("second copy", "").with_id("1"), one(2)]).await.unwrap();
    log.resume_group(STREAM, GROUP).await.unwrap();

    let delivered = hold_next::<2>(&mut consumer).await.map(acked);
    assert_eq!(delivered, records(&log).await[1..]);
}

async fn the_groups_of_one_log_share_a_read(case: Case) {
    let (writer, groups) = (case.log_with(1, []).await, ["a", "b", "c"]);
    for group in groups {
        writer.create_group(STREAM, group).lease(HOUR).await.unwrap();
    }
    let (log, store) = case.faulty_log().await;
    let interval = if case.fixture().has_notifications() { HOUR } else { MOMENT };
    let join = async |group| log.consumer(STREAM, group).poll_interval(interval).await.unwrap();
    let [_, scans, _] = calls(&writer, &mut join_all(groups.map(join)).await, &store).await;
    assert!(scans <= EVENTS + 2 * STRAYS, "{scans} scans");
}

async fn false_hints_deliver_nothing_and_hide_nothing(case: Case) {
    let writer = case.log_with(1, [one(0)]).await;
    writer.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    let mut consumer = hinted(&log, GROUP).await;
    ack_next(&mut consumer, 1).await;

    let lies = [(0, 30), (0, 1), (0, u64::MAX), (1, 2), (u32::MAX, 1), (0, 0), (0, 60)];
    for (n, (partition, head)) in (1..).zip(lies) {
        assert!(consumer.next().now_or_never().is_none());
        store.signal_appended(&stream, &[Position::new(partition, head)]);
        log.append(STREAM, [one(n)]).await.unwrap();
        assert_eq!(ack_next(&mut consumer, 1).await, [n]);
    }
    settled(&log).await;
    assert!(consumer.control().status().fault.is_none());
    assert_eq!(case.logged(), "");
}

/// A log that hears no hint, with a consumer of each of so many streams, which polls often.
async fn idle(case: &Case, streams: usize) -> (Log, Arc<FaultyStore>, Vec<Consumer>) {
    let (log, store) = case.faulty_log().await;
    store.lose_hints();
    let mut consumers = Vec::new();
    for name in (0..streams).map(|n| format!("s{n}")) {
        log.create_stream(&name).partitions(2).await.unwrap();
        log.create_group(&name, GROUP).await.unwrap();
        let consumer = log.consumer(&name, GROUP).poll_interval(Duration::from_millis(100));
        consumers.push(consumer.await.unwrap());
    }
    shared_polls(&store, 3).await;
    (log, store, consumers)
}

async fn shared_polls(store: &FaultyStore, count: usize) {
    let goal = store.calls(Call::Unchanged) + count;
    until("shared polls", async || store.calls(Call::Unchanged) >= goal).await;
}

async fn idle_consumers_share_their_polls(case: Case) {
    let (_log, store, _consumers) = idle(&case, 20).await;
    let before = store.all_calls();
    shared_polls(&store, 10).await;
    // Now and then a busy machine wakes one too late to join the others.
    let calls = store.all_calls() - before;
    assert!(calls <= 40, "{calls} calls for ten polls of twenty streams");
}

async fn shared_polls_find_every_change_with_no_hint(case: Case) {
    let ((_log, store, mut consumers), other) = (idle(&case, 6).await, case.log().await);
    other.append("s0", [one(0)]).await.unwrap();
    assert_eq!(ack_next(&mut consumers[0], 1).await, [0]);

    // Only the ledger changes when an event is redriven.
    other.append("s1", [one(1)]).await.unwrap();
    next(&mut consumers[1]).await.reject("no");
    until("the dead letter", async || other.lag("s1", GROUP).await.unwrap().lag() == 0).await;
    shared_polls(&store, 3).await;
    other.dead_letters("s1", GROUP).redrive().await.unwrap();
    assert_eq!(ack_next(&mut consumers[1], 1).await, [1]);

    other.delete_group("s2", GROUP).await.unwrap();
    other.delete_stream("s3").await.unwrap();
    for ended in &consumers[2..4] {
        fails(ErrorKind::NotFound, within("the end", ended.control().closed()).await);
    }
    other.append("s4", [one(4)]).await.unwrap();
    assert_eq!(ack_next(&mut consumers[4], 1).await, [4]);
}

async fn a_shared_poll_that_fails_is_followed_by_snapshots(case: Case) {
    let ((_log, store, consumers), other) = (idle(&case, 3).await, case.log().await);
    let mut all = select_all(consumers);
    for (n, kind) in (0..).zip([ErrorKind::Unavailable, ErrorKind::Denied]) {
        store.heal();
        store.on_every(Call::Unchanged, Fault::Fail(kind));
        shared_polls(&store, 1).await;
        other.append(&format!("s{n}"), [one(n)]).await.unwrap();
        assert_eq!(ack_next(&mut all, 1).await, [n]);
    }
    assert_eq!(all.len(), 3, "a consumer has ended");
}
