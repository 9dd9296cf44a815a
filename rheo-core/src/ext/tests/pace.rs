//! A slow and a failing processor beside a healthy one.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use super::{
    runner::{Seen, count, noting},
    *,
};
use crate::Runner;

const EVENTS: u64 = 2000;

/// The failing one fails from its hundredth event on, for as long as the flag is set.
async fn trio(pace: Pace) -> (Log, Runner, [Seen; 3], Arc<AtomicBool>) {
    let (log, down) = (Log::memory(), Arc::new(AtomicBool::new(true)));
    log.create_stream(STREAM).partitions(3).await.unwrap();
    log.append(STREAM, (0..EVENTS).map(event)).await.unwrap();
    log.create_group(STREAM, "failing").order(Order::PerKey).max_attempts(u32::MAX).await.unwrap();
    let flag = down.clone();
    let fail = move |n| if n >= 100 && flag.load(SeqCst) { Err("down")? } else { Ok(()) };
    let (healthy, slow, failing) = (
        noting("healthy", Duration::ZERO, |_| Ok(())),
        noting("slow", SECOND / 10, |_| Ok(())),
        noting("failing", Duration::ZERO, fail),
    );
    let runner = log.runner(STREAM).with(healthy.0.pace(pace)).with(slow.0.pace(pace));
    let runner = runner.with(failing.0.pace(pace)).await.unwrap();
    (log, runner, [healthy.1, slow.1, failing.1], down)
}

#[tokio::test(start_paused = true)]
async fn independent_processors_wait_for_nobody_and_hoard_nothing() {
    let (log, _runner, [healthy, slow, failing], _) = trio(Pace::Independent).await;
    sleep(SECOND * 10).await;
    assert_eq!((count(&healthy) as u64, count(&failing)), (EVENTS, 100));
    assert!((90..=100).contains(&count(&slow)));
    for group in ["slow", "failing"] {
        assert!(log.lag(STREAM, group).await.unwrap().in_flight() < 50);
    }
}

#[tokio::test(start_paused = true)]
async fn lockstep_keeps_all_within_the_window_of_the_slowest() {
    let (_log, _runner, seen, down) = trio(Pace::Lockstep { window: 10 }).await;
    for tick in 0..1200 {
        sleep(SECOND / 20).await;
        let counts = seen.each_ref().map(count);
        assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 10, "{counts:?}");
        if tick == 400 {
            assert_eq!(counts, [110, 110, 100]);
            down.store(false, SeqCst);
        }
    }
    assert!(seen.iter().all(|seen| count(seen) > 200));
}

#[tokio::test(start_paused = true)]
async fn a_halt_in_lockstep_holds_the_others_and_ends_a_catch_up() {
    let (log, pace) = (log_of(0..100, Order::Strict).await, Pace::Lockstep { window: 1 });
    let (sick, _) = noting(GROUP, SECOND, |n| if n < 30 { Ok(()) } else { Err(Failure::stop("")) });
    let (well, seen) = noting("well", Duration::ZERO, |_| Ok(()));
    let runner = log.runner(STREAM).with(sick.pace(pace)).with(well.pace(pace)).until_caught_up();
    timeout(HOUR, runner.await.unwrap().finished()).await.unwrap().unwrap_err();
    assert_eq!(count(&seen), 31);
}

#[tokio::test(start_paused = true)]
async fn latest_skips_to_the_newest_and_counts_the_rest() {
    let (log, runner, [healthy, slow, _], _) = trio(Pace::Latest).await;
    for n in EVENTS..EVENTS + 1000 {
        log.append(STREAM, [event(n)]).await.unwrap();
        sleep(SECOND / 100).await;
    }
    until(async || lag(&log, "slow").await + lag(&log, "healthy").await == 0).await;

    let status = runner.status();
    for (seen, status) in [&healthy, &slow].into_iter().zip(&status) {
        assert_eq!(count(seen) as u64 + status.skipped, EVENTS + 1000);
        assert!(seen.lock().unwrap().contains(&(EVENTS + 999)));
    }
    assert!(count(&healthy) > 990 && count(&slow) < 110, "{} {}", count(&healthy), count(&slow));
    // Only the newest of each partition is still being retried.
    until(async || lag(&log, "failing").await <= 3).await;
}

#[tokio::test(start_paused = true)]
async fn latest_stops_at_the_newest_that_a_filter_lets_through() {
    let log = stream_of(0..100).await;
    log.create_group(STREAM, GROUP).filter(Filter::new().key("k2")).await.unwrap();
    let (reactor, seen) = noting(GROUP, SECOND, |_| Ok(()));
    let runner =
        log.runner(STREAM).with(reactor.pace(Pace::Latest)).until_caught_up().await.unwrap();
    runner.finished().await.unwrap();
    assert_eq!((seen.lock().unwrap().clone(), runner.status()[0].skipped), (vec![97], 19));
}

#[tokio::test(start_paused = true)]
async fn latest_reacts_before_it_ends_even_if_the_stream_has_moved_on() {
    let log = stream_of(0..100).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    log.pause_group(STREAM, GROUP).await.unwrap();
    let (reactor, seen) = noting(GROUP, SECOND, |_| Ok(()));
    let runner =
        log.runner(STREAM).with(reactor.pace(Pace::Latest)).until_caught_up().await.unwrap();
    sleep(SECOND).await;
    log.append(STREAM, [event(100)]).await.unwrap();
    log.resume_group(STREAM, GROUP).await.unwrap();
    runner.finished().await.unwrap();
    assert_eq!(*seen.lock().unwrap(), [99]);
}
