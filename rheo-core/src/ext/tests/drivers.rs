//! The rules that every driver keeps, each tried on all of them.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use futures::{
    FutureExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};

use super::*;
use crate::{ErrorKind, Result};

type Handler = fn(Record) -> BoxFuture<'static, Result<(), Failure>>;
type Driver = fn(BoxStream<'static, Delivery>, Handler) -> BoxFuture<'static, Result<()>>;

/// That they can be boxed also shows that they are `Send`.
const DRIVERS: [Driver; 3] = [
    |deliveries, handler| deliveries.handle(64, move |(), record| handler(record)).boxed(),
    |deliveries, handler| {
        deliveries.route(64, Routes::new().on("n", move |_: u64, record| handler(record))).boxed()
    },
    |deliveries, handler| {
        let each = move |batch: Vec<_>| async move {
            for ((), record) in batch {
                handler(record).await?;
            }
            Ok(())
        };
        deliveries.batches(64, SECOND).handle(2, each).boxed()
    },
];

#[tokio::test(start_paused = true)]
async fn the_result_settles_the_event() {
    let retry = |why: &str| Verdict::Retry(why.into());
    let cases: [(Handler, Verdict); 7] = [
        (|_| async { Ok(()) }.boxed(), Verdict::Ack),
        (|_| async { Err("down")? }.boxed(), retry("down")),
        (|_| async { Err(Failure::reject("bad")) }.boxed(), Verdict::Reject("bad".into())),
        (|_| async { Err(Failure::snooze(HOUR)) }.boxed(), Verdict::Snooze(HOUR)),
        (
            |_| async { Err(Failure::retry_after(HOUR, "busy")) }.boxed(),
            Verdict::RetryAfter(HOUR, "busy".into()),
        ),
        (|_| async { panic!("while running") }.boxed(), retry("panicked: while running")),
        (|record| panic!("before {}", number(&record)), retry("panicked: before 1")),
    ];
    for driver in DRIVERS {
        for (handler, verdict) in cases.clone() {
            let (delivery, probe) = probed(1);
            driver(stream::iter([delivery]).boxed(), handler).await.unwrap();
            assert_eq!(probe.verdict(), Some(verdict));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_driver_acks_nothing() {
    for driver in DRIVERS {
        let (delivery, probe) = probed(1);
        let driving = driver(stream::iter([delivery]).boxed(), |_| pending().boxed());
        timeout(HOUR, driving).await.unwrap_err();
        assert!(matches!(probe.verdict(), Some(Verdict::Retry(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_is_dropped_with_its_lease_and_never_started_without_one() {
    for driver in DRIVERS {
        let (delivery, probe) = probed(1);
        let driving = tokio::spawn(driver(stream::iter([delivery]).boxed(), |_| pending().boxed()));
        sleep(HOUR).await;
        probe.lose_lease();
        timeout(SECOND, driving).await.unwrap().unwrap().unwrap();
        assert_eq!(probe.verdict(), None);

        let (delivery, probe) = probed(1);
        probe.lose_lease();
        let must_not_run: Handler = |_| async { Err(Failure::stop("it ran")) }.boxed();
        driver(stream::iter([delivery]).boxed(), must_not_run).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_event_that_fails_or_panics_is_a_dead_letter() {
    for driver in DRIVERS {
        let log = log_of(0..100, Order::Any).await;
        let handler: Handler = |record| {
            Box::pin(async move {
                sleep(SECOND / 100).await;
                assert_ne!(number(&record), 40);
                if number(&record) == 99 { Err("down")? } else { Ok(()) }
            })
        };
        driver(catching_up(&log).await.boxed(), handler).await.unwrap();
        assert_eq!((dead(&log, GROUP).await, lag(&log, GROUP).await), (vec![40, 99], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_says_where_and_costs_nothing() {
    for driver in DRIVERS {
        let log = log_of(0..10, Order::Strict).await;
        let handler: Handler = |record| {
            let fine = number(&record) < 7;
            async move { if fine { Ok(()) } else { Err(Failure::stop("no licence")) } }.boxed()
        };
        let error = driver(catching_up(&log).await.boxed(), handler).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Stopped);
        assert_eq!(error.to_string(), "stopped at 0:8 of stream \"in\": no licence");
        assert_eq!(unsettled(&log).await, [(7, 1), (8, 1), (9, 1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fatal_fault_comes_back_even_from_an_idle_member_of_a_merge() {
    for driver in DRIVERS {
        let log = log_of(0..3, Order::Any).await;
        log.create_group(STREAM, "idle").start(Start::End).await.unwrap();
        let (busy, idle) = (log.consumer(STREAM, GROUP).await, log.consumer(STREAM, "idle").await);
        let merged = stream::select(busy.unwrap(), idle.unwrap());
        let driving = tokio::spawn(driver(merged.boxed(), |_| async { Ok(()) }.boxed()));
        log.delete_group(STREAM, "idle").await.unwrap();
        let error = timeout(HOUR, driving).await.unwrap().unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_under_run_until_spends_no_attempt() {
    for driver in DRIVERS {
        let log = log_of(0..64, Order::Any).await;
        let consumer = log.consumer(STREAM, GROUP).await.unwrap();
        let control = consumer.control();
        let work = driver(consumer.boxed(), |_| pending().boxed());
        control.run_until(work, sleep(SECOND * 5), SECOND).await.unwrap();
        assert_eq!(unsettled(&log).await, Vec::from_iter((0..64).map(|n| (n, 1))));
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_is_reached_and_never_passed() {
    let log = log_of(0..200, Order::Any).await;
    let (now, most) = (Arc::new(AtomicUsize::new(0)), AtomicUsize::new(0));
    let handler = async |(), _| {
        most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        sleep(SECOND).await;
        now.fetch_sub(1, SeqCst);
        Ok(())
    };
    catching_up(&log).await.handle(8, &handler).await.unwrap();
    assert_eq!(most.load(SeqCst), 8);
    let refused = catching_up(&log).await.handle(0, &handler).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Invalid);
}

#[tokio::test(start_paused = true)]
async fn what_no_route_can_take_is_a_dead_letter() {
    let events = [Event::bytes("n", "text"), Event::bytes("other", "")];
    let (deliveries, probes): (Vec<_>, Vec<_>) = events.map(Delivery::test).into_iter().unzip();
    let routes = || Routes::new().on("n", async |_: u64, _| Ok(()));
    stream::iter(deliveries).route(1, routes()).await.unwrap();
    for (probe, words) in probes.iter().zip(["does not decode", "\"other\" has no route"]) {
        assert!(matches!(probe.verdict(), Some(Verdict::Reject(why)) if why.contains(words)));
    }
    let (other, probe) = Delivery::test(Event::bytes("other", ""));
    stream::iter([other]).route(1, routes().otherwise(async |_| Ok(()))).await.unwrap();
    assert_eq!(probe.verdict(), Some(Verdict::Ack));
}

#[test]
fn a_reason_has_the_causes_of_its_error_once() {
    let error = |message| crate::Error::new(ErrorKind::Unavailable, message).with_source("refused");
    assert_eq!(Failure::from(error("no reply")).to_string(), "no reply: refused");
    assert_eq!(Failure::from(error("it was refused")).to_string(), "it was refused");
}
