//! What only the in-memory store can test quickly, since it follows Tokio's paused clock.

use std::{fs, sync::Arc, time::Duration};

use rheo_core::prelude::*;
use rheo_tests::suite::data::{keyed, one};
use tokio::time::{Instant, timeout};

#[tokio::test(start_paused = true)]
async fn by_default_retries_double_up_to_five_minutes_and_end_after_ten_attempts() {
    let log = Log::memory();
    log.create_stream("s").await.unwrap();
    log.create_group("s", "g").await.unwrap();
    log.append("s", [one(0)]).await.unwrap();

    let consumer = log.consumer("s", "g").await.unwrap();
    let failures = consumer.take(10).map(|delivery| {
        delivery.retry("again");
        Instant::now()
    });
    let failures: Vec<_> = failures.collect().await;
    for (pair, least) in failures.windows(2).zip([1, 2, 4, 8, 16, 32, 64, 128, 256]) {
        let (waited, least) = (pair[1] - pair[0], Duration::from_secs(least));
        let most = (least * 3 / 2).min(Duration::from_secs(301));
        assert!((least..=most).contains(&waited), "waited {waited:?} for {least:?}");
    }
    assert_eq!(log.consumer("s", "g").until_caught_up().await.unwrap().count().await, 0);
    assert_eq!(log.dead_letters("s", "g").await.unwrap()[0].attempts, 10);
}

#[tokio::test(start_paused = true)]
async fn collecting_an_ordered_group_warns_and_points_to_batches() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_writer(Arc::new(file.reopen().unwrap()));
    let _logging = tracing::subscriber::set_default(logger.finish());
    let log = Log::memory();
    log.create_stream("s").await.unwrap();
    log.create_group("s", "g").order(Order::PerKey).await.unwrap();
    log.append("s", keyed("a", 0..5)).await.unwrap();

    let consumer = log.consumer("s", "g").until_caught_up().await.unwrap();
    timeout(Duration::from_mins(2), consumer.collect::<Vec<_>>()).await.unwrap_err();
    assert!(fs::read_to_string(file.path()).unwrap().contains("in_batches"));
}
