use std::cell::Cell;

use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn an_outage_makes_no_dead_letters_and_few_calls() {
    let log = log_of(0..1000, Order::Any).await;
    let (recovery, failed) = (Instant::now() + HOUR, Cell::new(0));
    let handler = async |(), _| {
        sleep(SECOND / 100).await;
        if Instant::now() < recovery {
            failed.set(failed.get() + 1);
            return Err(Failure::retry("down"));
        }
        Ok(())
    };
    catching_up(&log).await.breaker(5, SECOND * 60).handle(16, &handler).await.unwrap();
    assert_eq!((dead(&log, GROUP).await, lag(&log, GROUP).await), (vec![], 0));
    assert!((60..100).contains(&failed.get()), "{} calls failed", failed.get());
}

/// The attempt numbers of a strict group's first five deliveries, all of which fail.
async fn strict_attempts(max_attempts: u32, failures: usize) -> Vec<u32> {
    let log = stream_of(0..10).await;
    log.create_group(STREAM, GROUP).order(Order::Strict).max_attempts(max_attempts).await.unwrap();
    let attempts = catching_up(&log).await.breaker(failures, SECOND * 10).take(5).map(|delivery| {
        let attempt = delivery.attempt();
        delivery.retry("down");
        attempt
    });
    timeout(HOUR, attempts.collect::<Vec<_>>()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn under_strict_order_one_events_retries_open_the_breaker() {
    assert_eq!(strict_attempts(10, 3).await, [1, 2, 3, 3, 3]);
    assert_eq!(strict_attempts(2, 20).await, [1, 2, 2, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn under_strict_order_an_outage_makes_no_dead_letters() {
    let log = log_of(0..20, Order::Strict).await;
    let recovery = Instant::now() + HOUR;
    let handler = async |(), _| {
        if Instant::now() < recovery { Err(Failure::retry("down")) } else { Ok(()) }
    };
    let guarded = catching_up(&log).await.breaker(5, SECOND * 60);
    timeout(HOUR * 2, guarded.handle(16, &handler)).await.unwrap().unwrap();
    assert_eq!((dead(&log, GROUP).await, lag(&log, GROUP).await), (vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn bad_events_still_die_when_good_ones_follow() {
    let log = log_of(0..1000, Order::Any).await;
    let handler = async |n: u64, _| {
        sleep(SECOND).await;
        if n < 4 || n == 999 { Err(Failure::retry("bad")) } else { Ok(()) }
    };
    let guarded = catching_up(&log).await.decode().breaker(3, SECOND * 10);
    timeout(HOUR, guarded.handle(1, &handler)).await.unwrap().unwrap();
    assert_eq!(dead(&log, GROUP).await, [0, 1, 2, 3, 999]);
}

#[tokio::test(start_paused = true)]
async fn a_close_does_not_wait_for_the_pause() {
    let log = log_of(0..10, Order::Any).await;
    let consumer = log.consumer(STREAM, GROUP).await.unwrap();
    let control = consumer.control();
    let work = consumer.breaker(1, HOUR).handle(1, async |(), _| Err(Failure::retry("down")));
    assert!(control.run_until(work, sleep(SECOND), SECOND).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn neither_a_panic_nor_a_lost_lease_jams_the_breaker() {
    let log = stream_of(0..10).await;
    log.create_group(STREAM, GROUP).max_attempts(2).longest_hold(SECOND).await.unwrap();
    let calls = Cell::new(0);
    // Two panics open it, and the first trial hangs until its lease is lost.
    let handler = async |(), _| {
        calls.set(calls.get() + 1);
        assert!(calls.get() > 2, "down");
        if calls.get() == 3 {
            sleep(HOUR * 2).await;
        }
        Ok(())
    };
    let guarded = catching_up(&log).await.breaker(2, SECOND * 10);
    timeout(HOUR, guarded.handle(1, &handler)).await.unwrap().unwrap();
    assert_eq!((dead(&log, GROUP).await, lag(&log, GROUP).await, calls.get()), (vec![], 0, 13));
}
