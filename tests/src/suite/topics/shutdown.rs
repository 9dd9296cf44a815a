//! Closing, cancelling and dropping.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    time::Duration,
};

use rheo_core::{ErrorKind, Result, prelude::*};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::{until, within},
};

tests![
    nothing_acked_before_a_close_comes_back,
    a_close_waits_for_a_live_guard,
    a_guard_dropped_during_a_close_costs_nothing,
    a_select_on_a_shutdown_signal_costs_nothing,
    an_event_whose_error_ends_the_program_every_time_is_a_dead_letter,
    a_close_reports_acks_that_it_could_not_write,
    a_closed_log_says_so,
    abandoned_futures_lose_nothing,
    abandoned_operations_can_be_made_again,
    handles_drop_quietly_anywhere_with_the_database_down,
];

async fn nothing_acked_before_a_close_comes_back(case: Case) {
    let admin = case.log_with(2, numbered(0..21_000)).await;
    admin.create_group(STREAM, GROUP).max_attempts(1).lease(HOUR).await.unwrap();
    let mut acked = Vec::new();
    for _ in 0..20 {
        let log = case.log().await;
        let mut consumer = consumer(&log).await;
        acked.extend(ack_next(&mut consumer, 1000).await);
        let in_flight = hold_next::<5>(&mut consumer).await;
        let interrupted = async {
            // The stream ends once the close has begun.
            while let Some(delivery) = consumer.next().await {
                delivery.release();
            }
            drop(in_flight);
        };
        tokio::join!(log.close(), interrupted).0.unwrap();
    }
    acked.extend(numbers(&drain(&admin).await));
    assert!(sorted(acked).into_iter().eq(0..21_000));
    assert_eq!(deaths(&admin).await, []);
}

/// A delivery whose log has begun to close, and that close.
async fn closing(case: &Case) -> (Log, Delivery, impl Future<Output = ()>) {
    let admin = case.log_with(1, numbered(0..1)).await;
    admin.create_group(STREAM, GROUP).lease(HOUR).await.unwrap();
    let log = case.log().await;
    let mut consumer = consumer(&log).await;
    let live = next(&mut consumer).await;
    let close = tokio::spawn(async move { log.close().await });
    assert!(within("the stream to end", consumer.next()).await.is_none());
    (admin, live, async { within("the close", close).await.unwrap().unwrap() })
}

async fn a_close_waits_for_a_live_guard(case: Case) {
    let (admin, live, closed) = closing(&case).await;
    assert_eq!(lag(&admin).await.in_flight, 1);
    live.ack();
    closed.await;
    assert_eq!(lag(&admin).await.lag, 0);
}

async fn a_guard_dropped_during_a_close_costs_nothing(case: Case) {
    let (admin, live, closed) = closing(&case).await;
    drop(live);
    closed.await;
    assert_eq!(next(&mut consumer(&admin).await).await.attempt(), 1);
}

async fn a_close_reports_acks_that_it_could_not_write(case: Case) {
    let admin = case.log_with(1, numbered(0..1)).await;
    admin.create_group(STREAM, GROUP).lease(SAFE_LEASE).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let delivery = next(&mut consumer(&log).await).await;
    log.set_patience(Duration::from_millis(200));
    store.on_all(Fault::Fail(ErrorKind::Unavailable));
    delivery.ack();

    within("the close", log.close()).await.unwrap_err();
    assert_eq!(numbers(&drain(&admin).await), [0]);
}

async fn a_closed_log_says_so(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut appender = log.appender(STREAM).await.unwrap();
    log.close().await.unwrap();
    log.close().await.unwrap();

    fails(ErrorKind::Closed, appender.send(one(1)).await);
    fails(ErrorKind::Closed, log.query(STREAM).count().await);
    fails(ErrorKind::Closed, log.consumer(STREAM, GROUP).await);
    fails(ErrorKind::Closed, log.create_stream("other").await);
}

async fn abandoned_futures_lose_nothing(case: Case) {
    let admin = case.log_with(1, numbered(0..20)).await;
    admin.create_group(STREAM, GROUP).max_attempts(1).lease(HOUR).await.unwrap();
    let mut acked = Vec::new();
    for polls in 1..=5 {
        let (log, name) = (case.log().await, format!("made{polls}"));
        abandon_after(polls, log.create_stream(&name)).await;
        log.create_stream(&name).await.unwrap();
        abandon_after(polls, log.create_group(&name, GROUP)).await;
        log.create_group(&name, GROUP).await.unwrap();
        abandon_after(polls, log.query(STREAM).count()).await;
        abandon_after(polls, log.consumer(STREAM, GROUP)).await;

        let mut consumer = consumer(&log).await;
        let delivery = match abandon_after(polls, consumer.next()).await {
            Some(delivery) => delivery.unwrap(),
            None => next(&mut consumer).await,
        };
        acked.push(number(&delivery));
        abandon_after(polls, delivery.ack_confirmed()).await;
        abandon_after(polls, log.close()).await;
        log.close().await.unwrap();
    }
    acked.extend(numbers(&drain(&admin).await));
    assert_eq!(sorted(acked), Vec::from_iter(0..20));
}

/// Starts `operation` on a client of its own, drops it, and closes that client. Then runs it to its
/// end on another.
async fn abandon_and_repeat<T>(
    case: &Case,
    polls: u64,
    operation: impl AsyncFn(&Log) -> Result<T>,
) {
    let log = case.log().await;
    abandon_after(polls, operation(&log)).await;
    within("the close", log.close()).await.unwrap();
    let log = case.log().await;
    operation(&log).await.unwrap();
    log.close().await.unwrap();
}

async fn abandoned_operations_can_be_made_again(case: Case) {
    for polls in 1..=2 {
        let log = case.log_with(1, keyed("ann", 0..3)).await;
        log.create_group(STREAM, GROUP).await.unwrap();
        log.reject(STREAM, GROUP, "0").await.unwrap();

        let redrive = async |log: &Log| log.dead_letters(STREAM, GROUP).redrive().await;
        abandon_and_repeat(&case, polls, redrive).await;
        assert_eq!((deaths(&log).await, lag(&log).await.lag), (vec![], 3));

        abandon_and_repeat(&case, polls, async |log| log.erase(STREAM, "ann").await).await;
        assert!(records(&log).await.iter().all(|record| record.payload().is_empty()));

        let seek = async |log: &Log| log.seek_group(STREAM, GROUP, Start::End).await;
        abandon_and_repeat(&case, polls, seek).await;
        abandon_and_repeat(&case, polls, async |log| log.trim(STREAM).keep(1).await).await;
        assert_eq!((numbers(&records(&log).await), lag(&log).await.lag), (vec![2], 0));
        log.delete_stream(STREAM).await.unwrap();
    }
}

async fn handles_drop_quietly_anywhere_with_the_database_down(case: Case) {
    let admin = case.log_with(1, numbered(0..1)).await;
    for place in ["in a panic", "on a plain thread", "after the runtime"] {
        admin.create_group(STREAM, place).lease(SHORT_LEASE).await.unwrap();
        let (send, handles) = tokio::sync::oneshot::channel();
        let process = case.process(async move |log, store| {
            let mut consumer = log.consumer(STREAM, place).await.unwrap();
            let delivery = next(&mut consumer).await;
            let mut appender = log.appender(STREAM).await.unwrap();
            store.on_all(Fault::Fail(ErrorKind::Unavailable));
            appender.feed(one(1)).await.unwrap();
            until("a write to fail", async || store.calls(Call::Append) > 0).await;
            send.send((delivery, consumer.control(), consumer, appender, log)).unwrap();
        });
        let handles = handles.await.unwrap();

        let thread = case.thread(move || match place {
            "in a panic" => {
                let unwinding = move || {
                    let _handles = handles;
                    resume_unwind(Box::new(place));
                };
                catch_unwind(AssertUnwindSafe(unwinding)).unwrap_err();
            }
            "on a plain thread" => drop(handles),
            _ => {
                process.end();
                drop(handles);
            }
        });
        until("the handles to drop", async || thread.is_finished()).await;
        thread.join().unwrap();
        assert_eq!(numbers(&drain_group(&admin, place).await), [0]);
    }
}

async fn a_select_on_a_shutdown_signal_costs_nothing(case: Case) {
    let admin = case.log_with(1, numbered(0..8)).await;
    admin.create_group(STREAM, GROUP).max_attempts(1).await.unwrap();
    for deploy in 0..6 {
        let (log, at_once) = (case.log().await, [8, 8, 1][deploy % 3]);
        let (started, mut signal) = tokio::sync::watch::channel(0);
        let handle = async |delivery: Delivery| {
            assert_eq!(delivery.attempt(), 1);
            started.send_modify(|started| *started += 1);
            std::future::pending::<()>().await;
            delivery.ack();
        };
        let mut consumer = consumer(&log).await;
        // The first form drops the consumer before the guards, and the second after.
        let work = async move {
            match (deploy % 3, &mut consumer) {
                (0, _) => consumer.for_each_concurrent(at_once, handle).await,
                (_, consumer) => consumer.for_each_concurrent(at_once, handle).await,
            }
        };
        tokio::select! {
            () = work => panic!("the consumer ended"),
            _ = within("handlers", signal.wait_for(|&started| started == at_once)) => {}
        }
        log.close().await.unwrap();
    }
    assert_eq!(numbers(&drain(&admin).await).len(), 8);
    assert_eq!(deaths(&admin).await, []);
}

async fn an_event_whose_error_ends_the_program_every_time_is_a_dead_letter(case: Case) {
    let admin = case.log_with(1, numbered(0..8)).await;
    admin.create_group(STREAM, GROUP).max_attempts(2).retry_delay(MOMENT).await.unwrap();
    let handle = |delivery: Delivery| (number(&delivery) != 3).then(|| delivery.ack()).ok_or(());
    for run in 1.. {
        assert!(run < 10, "the event keeps coming back");
        let log = case.log().await;
        let consumer = log.consumer(STREAM, GROUP).until_caught_up().await.unwrap();
        let result = consumer.map(Ok).try_for_each(async |delivery| handle(delivery)).await;
        log.close().await.unwrap();
        if result.is_ok() {
            break;
        }
    }
    let dead: Vec<_> =
        deaths(&admin).await.into_iter().map(|(n, attempts, _)| (n, attempts)).collect();
    assert_eq!(dead, [(3, 2)]);
}
