use std::sync::Mutex;

use futures::stream;
use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_batch_goes_when_it_is_full_or_has_lingered() {
    let log = log_of(0..25, Order::Any).await;
    let mut batches = log.consumer(STREAM, GROUP).await.unwrap().batches(10, SECOND * 60);
    let began = Instant::now();
    for (size, seconds) in [(10, 0), (10, 0), (5, 60)] {
        let batch = batches.next().await.unwrap();
        assert_eq!((batch.len(), began.elapsed().as_secs()), (size, seconds));
        batch.ack_confirmed().await.unwrap();
    }
    assert_eq!(lag(&log, GROUP).await, 0);
}

#[tokio::test(start_paused = true)]
async fn no_batch_lingers_for_what_cannot_come() {
    for order in [Order::Any, Order::PerKey, Order::Strict] {
        let log = log_of(0..25, order).await;
        let batches = catching_up(&log).await.batches(10, HOUR);
        timeout(SECOND, batches.map(Batch::ack).count()).await.unwrap();
        assert_eq!(lag(&log, GROUP).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn catching_up_waits_for_a_retry_of_the_last_batch_but_not_for_collected_ones() {
    let log = log_of(0..3, Order::Any).await;
    let held: Vec<_> = catching_up(&log).await.batches(2, HOUR).collect().await;
    held.into_iter().for_each(Batch::release);

    catching_up(&log).await.batches(10, HOUR).for_each(async |batch| batch.retry("down")).await;
    assert_eq!(dead(&log, GROUP).await, [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_still_filling_goes_back_at_no_cost() {
    let (delivery, probe) = probed(1);
    let mut batches = stream::iter([delivery]).chain(stream::pending()).batches(10, HOUR);
    timeout(SECOND, batches.next()).await.unwrap_err();
    drop(batches);
    assert_eq!(probe.verdict(), Some(Verdict::Release));
}

#[tokio::test(start_paused = true)]
async fn a_verb_reaches_every_event_of_a_key() {
    let log = log_of(0..20, Order::Strict).await;
    let mut batches = catching_up(&log).await.in_batches(100);
    let mut batch = batches.next().await.unwrap();
    while batch.len() == 1 {
        batch.ack();
        batch = batches.next().await.unwrap();
    }
    let retried: Vec<_> = batch.iter().map(|delivery| (number(delivery), 2)).collect();
    batch.settle_confirmed(Verdict::Retry("down".into())).await.unwrap();
    drop(batches);
    assert_eq!(unsettled(&log).await[..retried.len()], retried);
}

#[tokio::test(start_paused = true)]
async fn a_slow_handler_still_gets_full_batches() {
    let (log, began) = (log_of(0..500, Order::Strict).await, Instant::now());
    let slowly = async |_| {
        sleep(SECOND).await;
        Ok(())
    };
    catching_up(&log).await.in_batches(100).handle(1, &slowly).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn splitting_keeps_each_key_in_order() {
    let log = log_of(0..300, Order::PerKey).await;
    let (done, recovery) = (Mutex::new(Vec::new()), Instant::now() + SECOND / 2);
    let handler = async |batch: Vec<(u64, Record)>| {
        if batch.iter().any(|it| it.0 == 150 || it.0 == 201 && Instant::now() < recovery) {
            return Err(Failure::retry("down"));
        }
        done.lock().unwrap().extend(batch.iter().map(|it| it.0));
        Ok(())
    };
    catching_up(&log).await.in_batches(100).map(Batch::decode).handle(4, &handler).await.unwrap();

    let done = done.into_inner().unwrap();
    assert_eq!((done.len(), dead(&log, GROUP).await), (299, vec![150]));
    assert!((0..5).all(|key| done.iter().filter(|&n| n % 5 == key).is_sorted()));
}
