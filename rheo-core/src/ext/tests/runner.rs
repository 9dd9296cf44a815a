use std::{
    future::pending,
    sync::{Arc, Mutex},
};

use super::*;
use crate::ErrorKind;

pub(super) type Seen = Arc<Mutex<Vec<u64>>>;

/// A reactor that takes `each` over an event, and notes those for which `answer` is `Ok`.
pub(super) fn noting(
    name: &str,
    each: Duration,
    answer: impl Fn(u64) -> Result<(), Failure> + Send + Sync + 'static,
) -> (Processor, Seen) {
    let seen = Seen::default();
    let noted = seen.clone();
    let react = move |record: Record| {
        let (noted, answer) = (noted.clone(), answer(number(&record)));
        async move {
            if !each.is_zero() {
                sleep(each).await;
            }
            answer.map(|()| noted.lock().unwrap().push(number(&record)))
        }
    };
    (Processor::reactor(name, react), seen)
}

pub(super) fn count(seen: &Seen) -> usize {
    seen.lock().unwrap().len()
}

#[tokio::test(start_paused = true)]
async fn one_that_stops_or_panics_halts_alone_and_resumes_at_the_same_event() {
    let troubles: [(fn() -> Failure, _); 2] =
        [(|| Failure::stop("no licence"), "no licence"), (|| panic!("oops"), "panicked: oops")];
    for (trouble, why) in troubles {
        let log = log_of(0..50, Order::Strict).await;
        let once = Mutex::new(Some(trouble));
        let (sick, partly) = noting(GROUP, Duration::ZERO, move |n| {
            let trouble = once.lock().unwrap().take_if(|_| n == 20);
            trouble.map_or(Ok(()), |trouble| Err(trouble()))
        });
        let (well, wholly) = noting("well", SECOND, |_| Ok(()));
        let runner = log.runner(STREAM).with(sick).with(well).until_caught_up().await.unwrap();

        let message = format!("processor \"work\": stopped at 0:21 of stream \"in\": {why}");
        assert_eq!(runner.halted().await.to_string(), message);
        assert_eq!(runner.finished().await.unwrap_err().kind(), ErrorKind::Stopped);
        assert_eq!((count(&partly), lag(&log, GROUP).await, count(&wholly)), (20, 30, 50));

        assert_eq!(runner.resume("wrok").unwrap_err().kind(), ErrorKind::NotFound);
        runner.resume(GROUP).unwrap();
        runner.finished().await.unwrap();
        assert_eq!(*partly.lock().unwrap(), Vec::from_iter(0..50));
    }
}

#[tokio::test(start_paused = true)]
async fn a_processor_moves_between_runners_at_no_cost() {
    let log = log_of(0..10, Order::PerKey).await;
    let hanging = Processor::reactor(GROUP, |_| pending()).concurrency(5);
    let first = log.runner(STREAM).with(hanging).await.unwrap();
    until(async || log.lag(STREAM, GROUP).await.unwrap().in_flight() >= 5).await;
    first.close_within(SECOND).await.unwrap();

    // With two attempts each, an event whose first had been spent would die of this.
    let failed = Mutex::new(std::collections::HashSet::new());
    let (again, seen) = noting(GROUP, Duration::ZERO, move |n| match n {
        9 => Err(Failure::reject("bad")),
        _ if failed.lock().unwrap().insert(n) => Err(Failure::retry("down")),
        _ => Ok(()),
    });
    log.runner(STREAM).with(again).until_caught_up().await.unwrap().finished().await.unwrap();
    assert_eq!((count(&seen), dead(&log, GROUP).await), (9, vec![9]));
}

#[tokio::test(start_paused = true)]
async fn a_fatal_fault_halts_and_a_closed_log_ends() {
    let log = stream_of(0..0).await;
    let [doomed, other] = ["doomed", "other"].map(|name| noting(name, SECOND, |_| Ok(())).0);
    let runner = log.runner(STREAM).with(doomed).with(other).await.unwrap();
    sleep(SECOND).await;
    log.delete_group(STREAM, "doomed").await.unwrap();
    assert_eq!(runner.halted().await.kind(), ErrorKind::NotFound);
    assert!(runner.status()[1].running);
    log.close().await.unwrap_err();
    runner.finished().await.unwrap_err();
    assert!(runner.status()[1].halted.is_none());
}

#[tokio::test(start_paused = true)]
async fn settings_that_cannot_work_are_refused_before_anything_is_created() {
    let log = stream_of(0..0).await;
    let reactor = || noting("a", SECOND, |_| Ok(())).0;
    for builder in [
        log.runner(STREAM).with(reactor()).with(reactor()),
        log.runner(STREAM).with(reactor().concurrency(0)),
        log.runner(STREAM).with(reactor().rebuild()),
        log.runner(STREAM).with(reactor().pace(Pace::Lockstep { window: 0 })),
    ] {
        assert_eq!(builder.await.unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert!(log.groups(STREAM).await.unwrap().is_empty());
}
