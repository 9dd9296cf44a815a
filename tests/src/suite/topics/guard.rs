//! Each way out of a guard: acks, retries, dead letters and drops.

use std::time::Duration;

use rheo_core::{ErrorKind, limits, prelude::*};
use tokio::time::Instant;

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::{until, within},
};

tests![
    a_retry_with_no_delay_reads_nothing_again,
    a_confirmed_ack_is_durable,
    an_ack_that_cannot_be_confirmed_says_unknown,
    a_guard_can_settle_from_another_thread,
    retries_back_off_and_end_in_a_dead_letter,
    a_retrys_delay_and_attempt_outlive_its_consumer,
    a_rejected_event_is_a_dead_letter_with_its_whole_record,
    release_and_snooze_spend_no_attempt,
    a_dropped_guard_is_a_retry_with_a_warning,
    prefetched_events_go_back_at_no_cost,
    any_reason_is_cleaned_and_stored,
    many_long_reasons_keep_the_ledger_small,
    a_payload_that_does_not_decode_troubles_no_other,
];

async fn a_confirmed_ack_is_durable(case: Case) {
    let observer = case.log_with(1, numbered(0..1)).await;
    observer.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let delivery = next(&mut consumer(&log).await).await;

    store.on_every(Call::SwapLedger, Fault::Freeze);
    let confirmed = tokio::spawn(delivery.ack_confirmed());
    until("the swap to stall", async || store.frozen() > 0).await;
    assert_eq!(lag(&observer).await.lag, 1);
    assert!(!confirmed.is_finished());

    store.heal();
    within("the ack", confirmed).await.unwrap().unwrap();
    assert_eq!(lag(&observer).await.lag, 0);
}

async fn an_ack_that_cannot_be_confirmed_says_unknown(case: Case) {
    let admin = case.log_with(1, numbered(0..1)).await;
    admin.create_group(STREAM, GROUP).lease(SAFE_LEASE).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let delivery = next(&mut consumer(&log).await).await;

    log.set_patience(Duration::from_millis(200));
    store.on_all(Fault::Fail(ErrorKind::OutcomeUnknown));
    fails(ErrorKind::OutcomeUnknown, within("the answer", delivery.ack_confirmed()).await);
}

async fn a_guard_can_settle_from_another_thread(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let (record, guard) = next(&mut consumer(&log).await).await.into_parts();
    std::thread::spawn(|| guard.ack()).join().unwrap();
    settled(&log).await;
    assert_eq!(number(&record), 0);
}

async fn retries_back_off_and_end_in_a_dead_letter(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    let delay = Duration::from_millis(50);
    log.create_group(STREAM, GROUP).max_attempts(4).retry_delay(delay).await.unwrap();
    let mut consumer = consumer(&log).await;

    let mut failed_at = Instant::now();
    for (attempt, delays) in [(1, 0), (2, 1), (3, 2), (4, 4)] {
        let delivery = next(&mut consumer).await;
        assert_eq!(delivery.attempt(), attempt);
        assert!(failed_at.elapsed() >= delay * delays, "attempt {attempt} came early");
        failed_at = Instant::now();
        delivery.retry(format!("failure {attempt}"));
    }
    settled(&log).await;
    assert_eq!(deaths(&log).await, [(0, 4, "failure 4".into())]);
}

async fn a_retrys_delay_and_attempt_outlive_its_consumer(case: Case) {
    let log = case.log_with(1, numbered(0..2)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let [never, soon] = hold_next(&mut consumer(&log).await).await;
    let (delay, start) = (Duration::from_millis(500), Instant::now());
    never.retry_after(HOUR, "much later");
    soon.retry_after(delay, "later");
    log.close().await.unwrap();

    let again = next(&mut consumer(&case.log().await).await).await;
    assert!(start.elapsed() >= delay);
    assert_eq!((number(&again), again.attempt()), (1, 2));
}

async fn a_rejected_event_is_a_dead_letter_with_its_whole_record(case: Case) {
    let log = case.log_with(1, [full_event()]).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    next(&mut consumer(&log).await).await.reject("never valid");
    settled(&log).await;

    let [dead] = dead_letters(&case.log().await).await.try_into().unwrap();
    assert_eq!((dead.attempts, &*dead.reason), (1, "never valid"));
    assert_eq!(dead.record, records(&log).await[0]);
    assert_eq!(drain(&log).await, []);
}

async fn release_and_snooze_spend_no_attempt(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).max_attempts(1).await.unwrap();
    let mut consumer = consumer(&log).await;
    for _ in 0..3 {
        next(&mut consumer).await.release();
    }
    let (delay, delivery) = (Duration::from_millis(200), next(&mut consumer).await);
    let start = Instant::now();
    delivery.snooze(delay);

    assert_eq!(next(&mut consumer).await.attempt(), 1);
    assert!(start.elapsed() >= delay);
}

async fn a_dropped_guard_is_a_retry_with_a_warning(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).max_attempts(2).retry_delay(MOMENT).await.unwrap();
    let mut consumer = consumer(&log).await;
    drop(next(&mut consumer).await);

    let again = next(&mut consumer).await;
    assert_eq!(again.attempt(), 2);
    let handler = tokio::spawn(async move {
        std::future::pending::<()>().await;
        again.ack();
    });
    handler.abort();

    settled(&log).await;
    let [(0, 2, reason)] = &deaths(&log).await[..] else { panic!("not one dead letter") };
    assert!(reason.contains("dropped without ack") && reason.contains("filter_or_ack"), "{reason}");
    assert!(case.logged().contains("dropped"));
}

async fn prefetched_events_go_back_at_no_cost(case: Case) {
    let log = case.log_with(1, numbered(0..200)).await;
    log.create_group(STREAM, GROUP).max_attempts(1).lease(HOUR).await.unwrap();
    let mut consumer = consumer(&log).await;
    let mut acked = ack_until_prefetching(&mut consumer).await;
    drop(consumer);

    acked.extend(numbers(&drain(&case.log().await).await));
    assert_eq!(sorted(acked), Vec::from_iter(0..200));
}

async fn any_reason_is_cleaned_and_stored(case: Case) {
    let log = case.log_with(1, numbered(0..4)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = consumer(&log).await;
    for reason in ["a\0b", "", "$it's\n\"bad\"", &"é".repeat(1 << 20)] {
        next(&mut consumer).await.reject(reason);
    }
    settled(&log).await;

    let reasons: Vec<_> = deaths(&log).await.into_iter().map(|(.., reason)| reason).collect();
    assert_eq!(reasons[..3], ["a\u{fffd}b", "", "$it's\n\"bad\""]);
    assert!(reasons[3].starts_with("éé") && reasons[3].len() <= limits::REASON_BYTES);
}

async fn many_long_reasons_keep_the_ledger_small(case: Case) {
    let admin = case.log_with(1, numbered(0..1000)).await;
    admin.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut consumer = consumer(&log).await;
    for n in 0..1000 {
        next(&mut consumer).await.retry_after(HOUR, format!("{n:<1000}."));
    }
    lag_becomes(&admin, Counts { lag: 1000, waiting: 1000, ..Counts::default() }).await;

    let bytes = store.seen().ledger.unwrap().blob.bytes.len();
    assert!(bytes < 64 << 10, "the ledger has {bytes} bytes");
}

async fn a_payload_that_does_not_decode_troubles_no_other(case: Case) {
    #[derive(serde::Deserialize)]
    struct Payload {
        n: u64,
    }
    let odd = Event::raw_json("t", r#"{"n":"fifty"}"#).unwrap().with_id("50");
    let log = case.log_with(1, numbered(0..50).chain([odd]).chain(numbered(51..100))).await;
    log.create_group(STREAM, GROUP).await.unwrap();

    let (mut consumer, mut flowed) = (catching_up(&log).await, Vec::new());
    while let Some(delivery) = consumer.next().await {
        match delivery.record().decode::<Payload>() {
            Ok(payload) => {
                flowed.push(payload.n);
                delivery.ack();
            }
            Err(why) => delivery.reject(why),
        }
    }
    settled(&log).await;
    assert_eq!(flowed, Vec::from_iter((0..50).chain(51..100)));
    let [(50, 1, reason)] = &deaths(&log).await[..] else { panic!("not one dead letter") };
    assert!(reason.contains("expected u64"), "{reason}");
}

async fn a_retry_with_no_delay_reads_nothing_again(case: Case) {
    case.log_with(1, numbered(0..1)).await.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let mut consumer = consumer(&log).await;
    let mut delivery = next(&mut consumer).await;
    let before = store.traffic().rows_read;
    for attempt in 2..=9 {
        delivery.retry_after(Duration::ZERO, "again");
        delivery = next(&mut consumer).await;
        assert_eq!(delivery.attempt(), attempt);
    }
    // A record is kept for a second, which a busy machine can overrun.
    assert!(store.traffic().rows_read - before <= 2);
}
