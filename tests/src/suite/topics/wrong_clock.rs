//! A database clock that ran ahead for a while, and has been set right.

use std::time::Duration;

use jiff::SignedDuration;
use rheo_core::{EventState, prelude::*, store::MemoryStore};
use tokio::time::Instant;

use crate::{
    faulty::Fault,
    suite::{Case, data::*, steps::*},
};

tests![
    later_events_get_the_right_time_and_are_trimmed_by_it,
    a_retry_waits_for_its_delay_and_a_snooze_for_its_time,
    a_dead_consumers_lease_lasts_for_its_length,
    scheduled_events_keep_their_order,
];

async fn copy(from: &Log, to: &Log) {
    let export = from.export(STREAM).await.unwrap();
    to.import(STREAM, export.manifest(), export).await.unwrap();
}

async fn later_events_get_the_right_time_and_are_trimmed_by_it(case: Case) {
    // An import keeps the times, so this is what a write under that clock leaves.
    let next_year = Timestamp::now() + SignedDuration::from_hours(365 * 24);
    let source = Log::new(std::sync::Arc::new(MemoryStore::starting_at(next_year)));
    source.create_stream(STREAM).await.unwrap();
    source.append(STREAM, [one(0)]).await.unwrap();
    let (log, store) = case.faulty_log().await;
    copy(&source, &log).await;

    log.append(STREAM, numbered(1..4)).await.unwrap();
    let stored = records(&log).await;
    assert!(stored[1].recorded_at().duration_until(Timestamp::now()).abs().as_mins() < 10);
    let again = Log::memory();
    copy(&log, &again).await;
    assert_eq!(records(&again).await, stored);

    log.retain(STREAM).max_age(HOUR).await.unwrap();
    assert_eq!(log.trim(STREAM).await.unwrap().events, 0);
    store.skew_clock(SignedDuration::from_mins(61));
    log.trim(STREAM).await.unwrap();
    assert_eq!(records(&log).await, []);
}

async fn a_retry_waits_for_its_delay_and_a_snooze_for_its_time(case: Case) {
    let log = case.log_with(1, numbered(0..2)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let (ahead, _) = case.log_after(3 * HOUR).await;
    let [failed, snoozed] = hold_next(&mut consumer(&ahead).await).await;
    let (delay, start) = (Duration::from_millis(500), Instant::now());
    failed.retry_after(delay, "later");
    snoozed.snooze(Duration::from_secs(1));
    ahead.close().await.unwrap();

    let waits = log.pending(STREAM, GROUP).await.unwrap().into_iter().map(|it| match it.state {
        EventState::Waiting { due_in, .. } => due_in,
        other => panic!("it is {other}"),
    });
    let waits = Vec::from_iter(waits);
    assert!(waits[0] < 2 * delay && waits[1] > 2 * HOUR, "{waits:?}");
    assert_eq!(ack_next(&mut eager(&log).await, 1).await, [0]);
    assert!(start.elapsed() >= delay);
}

async fn a_dead_consumers_lease_lasts_for_its_length(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).lease(SHORT_LEASE).await.unwrap();
    let (ahead, store) = case.log_after(3 * HOUR).await;
    let mut frozen = consumer(&ahead).await;
    let start = Instant::now();
    let _held = next(&mut frozen).await;
    store.on_all(Fault::Freeze);

    assert_eq!(ack_next(&mut eager(&log).await, 1).await, [0]);
    assert!(start.elapsed() >= SHORT_LEASE / 2);
    store.heal();
}

async fn scheduled_events_keep_their_order(case: Case) {
    let log = case.log_with(1, []).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    log.schedule(STREAM, HOUR, [one(0)]).await.unwrap();
    let (ahead, _) = case.log_after(3 * HOUR).await;
    assert_eq!(drain(&ahead).await.len(), 1);
    ahead.close().await.unwrap();

    // More than a sender takes at once.
    log.schedule(STREAM, at(2), numbered(2..1003)).await.unwrap();
    log.schedule(STREAM, at(1), [one(1)]).await.unwrap();
    assert_eq!(numbers(&drain(&log).await), Vec::from_iter(1..1003));
}
