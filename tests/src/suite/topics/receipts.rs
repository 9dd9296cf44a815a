//! Receiving and settling with receipts.

use std::time::Duration;

use futures::future::join_all;
use rheo_core::{
    ErrorKind, Receipt, Received,
    Settled::{self, AlreadySettled, Applied, LeaseLost},
    prelude::*,
};
use tokio::time::timeout;

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::{PATIENCE, until},
};

tests![
    a_receipt_settles_once_and_from_any_log,
    a_lease_that_has_gone_to_a_consumer_is_refused,
    a_lost_reply_leases_and_settles_nothing_twice,
    a_verdict_says_whether_it_is_in_doubt,
    a_dropped_receive_gives_its_events_back,
    a_deleted_group_gives_nothing_from_a_partition_that_it_never_read,
    many_waiting_calls_cost_what_one_does,
    an_extension_ends_with_the_longest_hold,
    a_lease_from_a_clock_that_was_ahead_runs_out,
];
tests![with pages of 8: retries_and_parked_keys_come_back_from_pages_in_order];

async fn receive(log: &Log, max: usize) -> Vec<Received> {
    log.receive(STREAM, GROUP).max(max).wait(PATIENCE).await.unwrap()
}

fn receipts(received: &[Received]) -> Vec<Receipt> {
    received.iter().map(Received::receipt).collect()
}

async fn settle(log: &Log, received: &[Received], verdict: Verdict) -> Vec<Settled> {
    log.settle(STREAM, GROUP, receipts(received), verdict).await.unwrap()
}

async fn a_receipt_settles_once_and_from_any_log(case: Case) {
    let log = case.log_with(4, numbered(0..20)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let received = receive(&log, 100).await;
    log.close().await.unwrap();

    let log = case.log().await;
    assert_eq!(settle(&log, &received, Verdict::Ack).await, [Applied; 20]);
    assert_eq!(settle(&log, &received, Verdict::Release).await, [AlreadySettled; 20]);
    assert_eq!(lag(&log).await.lag, 0);
}

async fn a_lease_that_has_gone_to_a_consumer_is_refused(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).lease(SHORT_LEASE).await.unwrap();
    let received = receive(&log, 1).await;
    log.update_group(STREAM, GROUP).lease(HOUR).await.unwrap();
    let mut rival = eager(&case.log().await).await;
    let delivery = next(&mut rival).await;
    assert_eq!((received[0].lease_left(), delivery.attempt()), (Duration::ZERO, 1));
    assert_eq!(settle(&log, &received, Verdict::Ack).await, [LeaseLost]);
    delivery.ack_confirmed().await.unwrap();
}

async fn a_lost_reply_leases_and_settles_nothing_twice(case: Case) {
    case.log_with(1, numbered(0..4)).await.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::SwapLedger, Fault::LoseReply);
    let received = receive(&log, 2).await;
    assert_eq!((received.len(), lag(&log).await.in_flight), (2, 2));

    store.on_next(1, Call::SwapLedger, Fault::LoseReply);
    let retry = Verdict::RetryAfter(Duration::ZERO, "once".into());
    assert_eq!(settle(&log, &received, retry).await, [Applied; 2]);
    assert_eq!(Vec::from_iter(receive(&log, 4).await.iter().map(Received::attempt)), [2, 2, 1, 1]);
}

async fn a_verdict_says_whether_it_is_in_doubt(case: Case) {
    case.log_with(1, numbered(0..1)).await.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let received = receive(&log, 1).await;
    log.set_patience(Duration::ZERO);
    for (fault, kind) in [
        (Fault::Fail(ErrorKind::Unavailable), ErrorKind::Unavailable),
        (Fault::LoseReply, ErrorKind::OutcomeUnknown),
    ] {
        store.on_next(1, Call::SwapLedger, fault);
        fails(kind, log.settle(STREAM, GROUP, receipts(&received), Verdict::Ack).await);
    }
    assert_eq!(settle(&log, &received, Verdict::Ack).await, [AlreadySettled]);
}

async fn a_dropped_receive_gives_its_events_back(case: Case) {
    case.log_with(1, numbered(0..3)).await.create_group(STREAM, GROUP).lease(HOUR).await.unwrap();
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::SwapLedger, Fault::FreezeReply);
    tokio::select! {
        _ = receive(&log, 3) => panic!("its swap has had no answer"),
        () = until("the claim", async || store.frozen() == 1) => {}
    }
    store.heal();
    let again = receive(&case.log().await, 3).await;
    assert_eq!(Vec::from_iter(again.iter().map(Received::attempt)), [1, 1, 1]);
}

async fn a_deleted_group_gives_nothing_from_a_partition_that_it_never_read(case: Case) {
    let log = case.log_with(4, numbered(0..20)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    assert_eq!(receive(&log, 1).await.len(), 1);
    log.delete_group(STREAM, GROUP).await.unwrap();
    fails(ErrorKind::NotFound, log.receive(STREAM, GROUP).await);
}

async fn many_waiting_calls_cost_what_one_does(case: Case) {
    let producer = case.log_with(1, numbered(0..0)).await;
    producer.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let began = tokio::time::Instant::now();
    let mut waiting = Box::pin(join_all((0..1000).map(|_| receive(&log, 1))));
    timeout(Duration::from_secs(1), &mut waiting).await.unwrap_err();
    producer.append(STREAM, numbered(0..1000)).await.unwrap();
    let received = waiting.await.concat();

    // A store in memory could otherwise answer the acks as fast as they are sent.
    store.on_next(1, Call::SwapLedger, Fault::Freeze);
    let acks = received.chunks(1).map(|one| settle(&log, one, Verdict::Ack));
    let (answers, ()) = tokio::join!(join_all(acks), async {
        until("the first acks", async || store.frozen() == 1).await;
        store.heal();
    });
    assert_eq!(answers.concat(), [Applied; 1000]);
    let (calls, polls) = (store.all_calls(), began.elapsed().as_secs() as usize);
    assert!(calls <= 50 + polls, "{calls} calls");
}

async fn an_extension_ends_with_the_longest_hold(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).lease(HOUR).longest_hold(HOUR * 2).await.unwrap();
    let received = receive(&log, 1).await;
    let extend =
        async |log: &Log, length| log.extend(STREAM, GROUP, receipts(&received), length).await;
    fails(ErrorKind::Invalid, extend(&log, Some(HOUR * 3)).await);

    let (later, _) = case.log_after(HOUR / 2).await;
    assert_eq!(extend(&later, Some(HOUR * 2)).await.unwrap(), [Applied]);
    assert_eq!(extend(&later, Some(MOMENT)).await.unwrap(), [Applied]);
    let (last, _) = case.log_after(HOUR * 9 / 4).await;
    assert!(last.receive(STREAM, GROUP).await.unwrap().is_empty());
    assert_eq!(extend(&last, None).await.unwrap(), [LeaseLost]);
}

async fn a_lease_from_a_clock_that_was_ahead_runs_out(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).lease(SAFE_LEASE).await.unwrap();
    assert_eq!(receive(&case.log_after(HOUR * 100).await.0, 1).await.len(), 1);
    assert_eq!(receive(&log, 1).await.len(), 1);
}

async fn retries_and_parked_keys_come_back_from_pages_in_order(case: Case) {
    let log = case.log_with(1, dealt(100, 0..300)).await;
    log.create_group(STREAM, GROUP).order(Order::PerKey).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut put_off = 0;
    while put_off < 100 {
        let firsts = receive(&log, 10).await;
        put_off += settle(&log, &firsts, Verdict::Snooze(HOUR)).await.len();
    }
    assert!(log.receive(STREAM, GROUP).await.unwrap().is_empty());
    assert!(store.calls(Call::PutPages) > 0);

    let ((log, _), mut seen) = (case.log_after(HOUR * 2).await, Vec::new());
    while seen.len() < 300 {
        let received = receive(&log, 30).await;
        seen.extend(received.iter().map(|event| number(event)));
        settle(&log, &received, Verdict::Ack).await;
    }
    seen.sort_by_key(|number| number % 100);
    assert_eq!(seen, Vec::from_iter((0..100).flat_map(|key| [key, key + 100, key + 200])));
}
