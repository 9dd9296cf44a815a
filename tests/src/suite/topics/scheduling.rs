//! Scheduled events.

use std::time::Duration;

use futures::future::join_all;
use rheo_core::{Due, ErrorKind, Format, prelude::*};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::{until, within},
};

tests![
    a_running_consumer_sends_an_event_whole_and_never_early,
    a_tail_sends_what_is_due,
    overdue_events_are_sent_in_the_order_that_they_were_due,
    an_event_that_was_due_before_those_already_sent_is_sent_too,
    cancelling_tells_the_truth_in_a_race_with_senders,
    a_trim_that_overtakes_a_cancellation_is_not_taken_for_lost_data,
    a_sender_that_stalls_at_any_write_sends_each_event_once,
    an_erased_event_is_never_sent,
    a_bad_event_is_refused_when_it_is_scheduled,
    a_far_event_does_not_keep_the_rows_of_later_ones,
    a_stream_with_no_scheduled_event_costs_its_consumer_nothing,
    scheduled_events_move_with_their_stream,
    a_new_stream_inherits_no_scheduled_event,
];

const SCHEDULE: &str = "orders.rheo-scheduled";
const DAY: Duration = Duration::from_hours(24);

async fn log_with_group(case: &Case) -> Log {
    let log = case.log_with(1, []).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    log
}

async fn listed(log: &Log) -> Vec<u64> {
    log.scheduled(STREAM).map_ok(|it| number(&it.event)).try_collect().await.unwrap()
}

async fn a_running_consumer_sends_an_event_whole_and_never_early(case: Case) {
    let log = log_with_group(&case).await;
    let (mut consumer, other) = (eager(&log).await, case.log().await);
    other.schedule(STREAM, HOUR, [one(1)]).await.unwrap();
    let events = [full_event(), Event::bytes("raw", vec![b'\n', 0, 255])];
    other.schedule(STREAM, Due::from(MOMENT).keep_times(), events.clone()).await.unwrap();
    for event in events {
        assert_eq!(acked(next(&mut consumer).await).event(), &event);
    }

    let due = records(&log).await[1].recorded_at() + MOMENT * 40;
    other.schedule(STREAM, due, [one(2)]).await.unwrap();
    let sent = acked(next(&mut consumer).await);
    assert!(sent.time() == due && sent.recorded_at() >= due, "{sent:?} was due at {due}");
    assert_eq!(listed(&log).await, [1]);
    assert_eq!(other.schedule(STREAM, MOMENT, numbered(1..3)).await.unwrap().duplicates, 2);
    within("the log to close", log.close()).await.unwrap();
}

async fn a_tail_sends_what_is_due(case: Case) {
    let log = case.log_with(1, []).await;
    let mut tail = log.tail(STREAM).poll_interval(MOMENT * 5).await.unwrap();
    case.log().await.schedule(STREAM, MOMENT, [one(1)]).await.unwrap();
    assert_eq!(number(&within("the event", tail.try_next()).await.unwrap().unwrap()), 1);
    within("the log to close", log.close()).await.unwrap();
}

async fn overdue_events_are_sent_in_the_order_that_they_were_due(case: Case) {
    let log = log_with_group(&case).await;
    // More than a sender takes at a time, and the last to be scheduled are the first to be due.
    for part in (0..4).rev() {
        let events = numbered(part * 400..(part + 1) * 400);
        log.schedule(STREAM, HOUR * (part as u32 + 1), events).await.unwrap();
    }
    assert_eq!(listed(&log).await, Vec::from_iter(0..1600));
    let (one, two) = (case.log_after(DAY).await.0, case.log_after(DAY).await.0);
    tokio::join!(drain(&one), drain(&two));
    assert_eq!(numbers(&records(&log).await), Vec::from_iter(0..1600));
    assert!(listed(&log).await.is_empty());
}

async fn an_event_that_was_due_before_those_already_sent_is_sent_too(case: Case) {
    let log = log_with_group(&case).await;
    for (n, second) in [(1, 2000), (2, 1000), (3, -5)] {
        log.schedule(STREAM, at(second), [one(n)]).await.unwrap();
        assert_eq!(numbers(&drain(&log).await), [n]);
    }
}

async fn cancelling_tells_the_truth_in_a_race_with_senders(case: Case) {
    let log = log_with_group(&case).await;
    log.schedule(STREAM, HOUR, numbered(0..40)).await.unwrap();
    assert!(log.unschedule(STREAM, "0").await.unwrap());
    fails(ErrorKind::NotFound, log.unschedule(STREAM, "40").await);

    let later = case.log_after(DAY).await.0;
    let cancel = async |n: u64| {
        tokio::time::sleep(Duration::from_millis(n)).await;
        log.unschedule(STREAM, &n.to_string()).await.unwrap()
    };
    let (_, cancelled) = tokio::join!(drain(&later), join_all((0..39).map(cancel)));
    let too_late = (0..39).filter(|&n| !cancelled[n as usize]).chain([39]);
    assert_eq!(numbers(&records(&log).await), Vec::from_iter(too_late));
    assert!(cancelled[0] && !cancel(39).await);
}

async fn a_trim_that_overtakes_a_cancellation_is_not_taken_for_lost_data(case: Case) {
    let log = log_with_group(&case).await;
    log.schedule(STREAM, HOUR, [one(1)]).await.unwrap();
    assert!(log.unschedule(STREAM, "1").await.unwrap());

    // A second cancellation reads the first, which the trim takes from under it.
    let (slow, store) = case.faulty_log().await;
    store.on_next(1, Call::Scan, Fault::Freeze);
    let trim = async {
        until("the read", async || store.frozen() == 1).await;
        assert_eq!(log.trim(SCHEDULE).keep(0).force().await.unwrap().events, 2);
        store.heal();
    };
    let (answer, ()) = tokio::join!(slow.unschedule(STREAM, "1"), trim);
    fails(ErrorKind::NotFound, answer);
}

async fn a_sender_that_stalls_at_any_write_sends_each_event_once(case: Case) {
    let log = log_with_group(&case).await;
    // Its three writes are the claim, the event, and the note that the batch is done.
    for write in 1..=3 {
        log.schedule(STREAM, at(write as i64), [one(write)]).await.unwrap();
        let (stalled, store) = case.faulty_log().await;
        store.on_next(write as usize - 1, Call::Append, Fault::Delay(Duration::ZERO));
        store.on_next(1, Call::Append, Fault::FreezeReply);
        let start = tokio::spawn(stalled.consumer(STREAM, GROUP).until_caught_up().into_future());
        until("the write", async || store.frozen() == 1).await;
        // Once the batch is done, not even a trim lets the event be sent again.
        if write == 3 {
            log.delete_group(STREAM, GROUP).await.unwrap();
            assert_eq!(log.trim(STREAM).keep(0).await.unwrap().events, 3);
            log.create_group(STREAM, GROUP).await.unwrap();
        }
        let other = case.log().await;
        assert_eq!(numbers(&drain(&other).await), Vec::from_iter((write < 3).then_some(write)));
        store.heal();
        drop(within("the stalled sender", start).await.unwrap());
        // A sender outlives its consumer for a moment, and could take the next round's event.
        for log in [stalled, other] {
            within("its sender to end", log.close()).await.unwrap();
        }
    }
    assert_eq!(log.stream(STREAM).await.unwrap().partitions[0].head, 3);
}

async fn an_erased_event_is_never_sent(case: Case) {
    let log = log_with_group(&case).await;
    log.schedule(STREAM, HOUR, dealt(2, 0..4)).await.unwrap();
    log.erase(STREAM, "k0").await.unwrap();
    assert_eq!(listed(&log).await, [1, 3]);
    let sent = drain(&case.log_after(HOUR * 2).await.0).await;
    assert!(numbers(&sent) == [1, 3] && sent.iter().all(|it| it.format() == Format::Json));
}

async fn a_bad_event_is_refused_when_it_is_scheduled(case: Case) {
    let log = case.log().await;
    fails(ErrorKind::NotFound, log.schedule(STREAM, HOUR, [one(1)]).await);
    log.create_stream(STREAM).max_payload(7).await.unwrap();
    let error = fails(ErrorKind::Invalid, log.schedule(STREAM, HOUR, [one(1), one(10)]).await);
    assert_mentions(&error, ["event 1", "limit is 7"]);
    assert!(listed(&log).await.is_empty());
}

async fn a_far_event_does_not_keep_the_rows_of_later_ones(case: Case) {
    let log = log_with_group(&case).await;
    log.schedule(STREAM, DAY * 365, numbered(0..3)).await.unwrap();
    log.schedule(STREAM, at(1), numbered(3..50)).await.unwrap();
    assert!(log.unschedule(STREAM, "0").await.unwrap());
    assert_eq!(drain(&log).await.len(), 47);

    // Every row that this log stores is a week old at once, so it carries them forward without end.
    let (later, _) = case.log_after(DAY * 7).await;
    let consumer = consumer(&later).await;
    let floor = async || log.stream(SCHEDULE).await.unwrap().partitions[0].floor;
    until("the old rows to go", async || floor().await > 90).await;
    drop(consumer);
    later.close().await.unwrap();

    assert_eq!(sorted(listed(&log).await), [1, 2]);
    assert!(log.unschedule(STREAM, "1").await.unwrap());
    assert_eq!(numbers(&drain(&case.log_after(DAY * 400).await.0).await), [2]);
}

async fn a_stream_with_no_scheduled_event_costs_its_consumer_nothing(case: Case) {
    log_with_group(&case).await.append(STREAM, [one(1)]).await.unwrap();
    let (log, store) = case.faulty_log().await;
    drain(&log).await;
    let searches = [Call::LoadStream, Call::ListStreams, Call::Query].map(|it| store.calls(it));
    assert_eq!(searches, [1, 0, 0]);
}

async fn a_new_stream_inherits_no_scheduled_event(case: Case) {
    let log = log_with_group(&case).await;
    let names = async || Vec::from_iter(log.streams().await.unwrap().into_iter().map(|it| it.name));
    log.create_stream("orders.eu.state").await.unwrap();
    log.schedule(STREAM, HOUR, [one(1)]).await.unwrap();
    log.delete_stream(STREAM).await.unwrap();
    assert_eq!(names().await, ["orders.eu.state"]);

    // As after a deletion that was cut short.
    log.create_stream(STREAM).await.unwrap();
    log.schedule(STREAM, HOUR, [one(2)]).await.unwrap();
    let store = case.store().await;
    store.delete_stream(&store.load_stream(STREAM).await.unwrap().unwrap().stream).await.unwrap();
    log.create_stream(STREAM).await.unwrap();
    assert!(listed(&log).await.is_empty());
}

async fn scheduled_events_move_with_their_stream(case: Case) {
    let old = Log::memory();
    old.create_stream("old").await.unwrap();
    old.create_group("old", GROUP).await.unwrap();
    old.schedule("old", at(1), numbered(0..3)).await.unwrap();
    assert!(old.unschedule("old", "1").await.unwrap());
    let (log, export) = (case.log().await, old.export("old").await.unwrap());
    log.import(STREAM, export.manifest(), export).await.unwrap();
    assert_eq!(numbers(&drain(&log).await), [0, 2]);
}
