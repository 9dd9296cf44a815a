//! What only the in-memory store can test quickly, since it follows Tokio's paused clock.

use std::{fs, sync::Arc, time::Duration};

use rheo_core::{prelude::*, store::MemoryStore};
use rheo_tests::{
    faulty::{Call, Fault, FaultyStore},
    suite::data::{keyed, numbered, one},
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

#[tokio::test(start_paused = true)]
async fn callers_that_start_out_of_step_come_to_share_every_commit() {
    let store = FaultyStore::new(Arc::new(MemoryStore::default()));
    let log = Log::as_own_process(store.clone());
    log.create_stream("s").await.unwrap();
    store.on_every(Call::Append, Fault::Delay(Duration::from_millis(10)));

    let mut callers = JoinSet::new();
    for caller in 0..8 {
        let log = log.clone();
        callers.spawn(async move {
            sleep(Duration::from_millis(caller)).await;
            for event in numbered(caller * 20..(caller + 1) * 20) {
                log.append("s", [event]).await.unwrap();
            }
        });
    }
    callers.join_all().await;
    // The first caller's first, the others' first, and then nineteen with everyone.
    assert_eq!(store.calls(Call::Append), 21);
}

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

#[tokio::test]
async fn a_deserialised_filter_with_an_empty_list_is_refused() {
    let log = Log::memory();
    log.create_stream("s").await.unwrap();
    for test in ["Keys", "Types"] {
        let filter =
            serde_json::from_value(serde_json::json!({ "tests": [{ test: [] }] })).unwrap();
        let error = log.query("s").matching(filter).count().await.unwrap_err();
        assert_eq!(error.kind(), rheo_core::ErrorKind::Invalid);
        assert!(error.to_string().contains("empty list of keys or types"), "{error}");
    }
}
