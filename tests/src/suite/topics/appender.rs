//! The `Appender` sink.

use std::time::Duration;

use futures::{FutureExt, future::join_all, stream};
use rheo_core::{ErrorKind, prelude::*};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::until,
};

tests![
    the_sink_and_append_store_the_same_70_000_records,
    the_sink_writes_without_waiting_for_a_flush,
    a_flush_returns_only_once_its_events_are_durable,
    the_sink_is_bounded_by_count_and_by_bytes,
    concurrent_callers_share_commits_and_keep_their_own_outcomes,
    the_sink_keeps_order_through_passing_faults,
    after_a_failure_the_sink_refuses_later_events,
    events_before_an_invalid_one_are_still_stored,
    closing_the_log_writes_what_was_never_flushed,
    closing_the_log_reports_a_failure_that_nobody_saw,
];

async fn the_sink_and_append_store_the_same_70_000_records(case: Case) {
    let log = case.log().await;
    // The last is more than the 65,535 parameters that one Postgres statement takes.
    for count in [0, 1, 70_000] {
        let events: Vec<_> = numbered(0..count).collect();
        let (whole, sunk) = (format!("whole{count}"), format!("sunk{count}"));
        log.create_stream(&whole).await.unwrap();
        log.create_stream(&sunk).await.unwrap();

        assert_eq!(log.append(&whole, events.clone()).await.unwrap().len(), events.len());
        let appender = log.appender(&sunk).await.unwrap();
        stream::iter(events.clone()).map(Ok).forward(appender).await.unwrap();

        for name in [whole, sunk] {
            let stored = found(log.query(&name).by_position()).await;
            assert_gapless(&stored);
            assert!(stored.iter().map(Record::event).eq(&events), "{name} differs");
        }
    }
}

async fn the_sink_writes_without_waiting_for_a_flush(case: Case) {
    let (log, reader) = (case.log_with(1, []).await, case.log().await);
    let mut appender = log.appender(STREAM).await.unwrap();
    appender.feed(one(0)).await.unwrap();
    until("the event to be stored", async || records(&reader).await.len() == 1).await;
}

async fn a_flush_returns_only_once_its_events_are_durable(case: Case) {
    let reader = case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    let mut appender = log.appender(STREAM).await.unwrap();
    store.on_every(Call::Append, Fault::Freeze);
    appender.feed(one(0)).await.unwrap();
    until("the write to stall", async || store.frozen() == 1).await;
    appender.feed(one(1)).await.unwrap();

    assert!(appender.flush().now_or_never().is_none());
    store.heal();
    appender.flush().await.unwrap();
    assert_eq!(numbers(&records(&reader).await), [0, 1]);
}

async fn the_sink_is_bounded_by_count_and_by_bytes(case: Case) {
    case.log_with(1, []).await;
    for (payload, most) in [(0, 200_000), (1 << 20, 200)] {
        let (log, store) = case.faulty_log().await;
        let mut appender = log.appender(STREAM).await.unwrap();
        // It never thaws, so none of this is ever written.
        store.on_every(Call::Append, Fault::Freeze);
        let event = Event::bytes("t", vec![0; payload]);
        let mut feed =
            || tokio::task::unconstrained(appender.feed(event.clone())).now_or_never().is_some();
        assert!((0..most).any(|_| !feed()), "it took {most} events of {payload} bytes");
    }
}

async fn concurrent_callers_share_commits_and_keep_their_own_outcomes(case: Case) {
    case.log_with(1, numbered(7..8)).await;
    let (log, store) = case.faulty_log().await;
    let appender = log.appender(STREAM).await.unwrap();
    store.on_every(Call::Append, Fault::Delay(Duration::from_millis(50)));

    let events = numbered(0..200).chain([one(3), Event::bytes("", "no type")]);
    let mut answers = join_all(events.map(|event| appender.append(event))).await;

    assert!(store.calls(Call::Append) < 50, "{} commits", store.calls(Call::Append));
    fails(ErrorKind::Invalid, answers.pop().unwrap());
    let stored = records(&log).await;
    assert_eq!(stored.len(), 200);
    let mut duplicates = Vec::new();
    for (n, answer) in (0..200).chain([3]).zip(answers) {
        let answer = answer.unwrap();
        assert_eq!(number(&stored[answer.position().sequence() as usize - 1]), n);
        duplicates.extend(answer.is_duplicate().then_some(n));
    }
    assert_eq!(sorted(duplicates), [3, 7]);
}

async fn the_sink_keeps_order_through_passing_faults(case: Case) {
    case.log_with(2, []).await;
    let (log, store) = case.faulty_log().await;
    let mut appender = log.appender(STREAM).await.unwrap();
    for (n, event) in dealt(5, 0..600).enumerate() {
        if n % 100 == 0 {
            store.on_next(1, Call::Append, Fault::LoseReply);
            store.on_next(1, Call::Append, Fault::Fail(ErrorKind::Unavailable));
            let before = store.calls(Call::Append);
            appender.feed(event).await.unwrap();
            until("the next write", async || store.calls(Call::Append) > before).await;
        } else {
            appender.feed(event).await.unwrap();
        }
    }
    appender.close().await.unwrap();

    let stored = records(&log).await;
    assert_gapless(&stored);
    assert_eq!(stored.len(), 600);
    assert!(stored.is_sorted_by_key(|record| (record.position().partition(), number(record))));
}

async fn after_a_failure_the_sink_refuses_later_events(case: Case) {
    case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    let mut appender = log.appender(STREAM).await.unwrap();
    appender.send(one(0)).await.unwrap();

    store.on_next(1, Call::Append, Fault::Fail(ErrorKind::Denied));
    // Some of these are sent before the failure is known, and must not overtake the first.
    for event in numbered(1..2000) {
        let _ = appender.feed(event).await;
    }
    fails(ErrorKind::Denied, appender.flush().await);
    fails(ErrorKind::Denied, appender.send(one(2000)).await);

    appender.clone().send(one(1)).await.unwrap();
    assert_eq!(numbers(&records(&log).await), [0, 1]);
}

async fn events_before_an_invalid_one_are_still_stored(case: Case) {
    let log = case.log_with(1, []).await;
    let mut appender = log.appender(STREAM).await.unwrap();
    let events = numbered(0..3).chain([one(3).with_key("")]).chain(numbered(4..6));

    fails(ErrorKind::Invalid, appender.send_all(&mut stream::iter(events).map(Ok)).await);
    fails(ErrorKind::Invalid, appender.flush().await);
    assert_eq!(numbers(&records(&log).await), [0, 1, 2]);
}

async fn closing_the_log_writes_what_was_never_flushed(case: Case) {
    let reader = case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    store.on_every(Call::Append, Fault::Delay(Duration::from_millis(50)));
    let mut appender = log.appender(STREAM).await.unwrap();
    for event in numbered(0..100) {
        appender.feed(event).await.unwrap();
    }
    drop(appender);

    log.close().await.unwrap();
    assert_eq!(numbers(&records(&reader).await), Vec::from_iter(0..100));
    fails(ErrorKind::Closed, log.append(STREAM, numbered(100..101)).await);
}

async fn closing_the_log_reports_a_failure_that_nobody_saw(case: Case) {
    case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    store.on_every(Call::Append, Fault::Fail(ErrorKind::Denied));
    log.appender(STREAM).await.unwrap().feed(one(0)).await.unwrap();
    fails(ErrorKind::Denied, log.close().await);
}
