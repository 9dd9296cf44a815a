//! Deliveries go on while what writers have left cannot be finished.

use std::time::Duration;

use mongodb::bson::doc;
use rheo_mongo::{
    ErrorKind, MongoLog, Options,
    prelude::*,
    store::{Ledgers, Snapshot},
};
use rheo_tests::wait::{until, within};

use super::{
    events,
    faults::Failing,
    finish, log_at, numbered,
    outbox::{commit, keep_turn},
    spy::Spy,
    stream, url,
};

const TIME_LIMIT_EXCEEDED: i32 = 50;
/// Longer than any test waits.
const HOUR: Duration = Duration::from_secs(3600);

/// The snapshot that a consumer takes.
async fn poll(log: &MongoLog) -> Snapshot {
    let row = log.store().load_stream("s").await.unwrap().unwrap();
    log.store().snapshot(&row.stream, Ledgers::None, &[row.catalog.tag]).await.unwrap()
}

/// The one that any other reader takes.
async fn read(log: &MongoLog) -> Result<Snapshot, ErrorKind> {
    log.store().snapshot(&stream(log).await, Ledgers::None, &[]).await.map_err(|it| it.kind())
}

#[tokio::test]
async fn a_move_that_times_out_fails_a_read_but_not_a_poll() {
    let server = Failing::take().await;
    let log = log_at(&server.url).await;
    log.append("s", numbered(0..2)).await.unwrap();
    commit(&log, numbered(2..5)).await;

    server.fail(&["insert"], doc! { "errorCode": TIME_LIMIT_EXCEEDED }).await;
    assert_eq!(read(&log).await.unwrap_err(), ErrorKind::Unavailable);
    let polled = poll(&log).await;
    assert_eq!((polled.heads[0], polled.staged), (2, 3));
    server.heal().await;
    let polled = poll(&log).await;
    assert_eq!((polled.heads[0], polled.staged), (5, 0));
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_cannot_be_finished_fails_a_read_but_not_a_poll() {
    let server = Failing::take().await;
    let (log, (spy, slow)) = (log_at(&server.url).await, Spy::open(&server.url).await);
    log.append("s", numbered(0..2)).await.unwrap();
    let mut stall = spy.stall("insert");
    let append = tokio::spawn(slow.append("s", numbered(2..5)).into_future());
    stall.reached().await;

    server.fail(&["insert"], doc! { "errorCode": TIME_LIMIT_EXCEEDED }).await;
    until("the batch to be overdue", async || read(&log).await.is_err()).await;
    assert_eq!(poll(&log).await.heads, [2]);
    server.heal().await;
    assert_eq!(poll(&log).await.heads, [5]);
    drop(stall);
    append.await.unwrap().unwrap();
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poll_leaves_staged_events_that_must_wait_for_a_later_one() {
    let url = url().await;
    let log = log_at(&url).await;
    let patient = Options::new().timeout(HOUR).connect(&url).await.unwrap();
    log.append("s", numbered(0..2)).await.unwrap();
    commit(&log, numbered(2..5)).await;

    keep_turn(&log).await;
    let polled = tokio::spawn(async move { poll(&patient).await });
    until("the poll to end", async || {
        keep_turn(&log).await;
        polled.is_finished()
    })
    .await;
    let polled = polled.await.unwrap();
    assert_eq!((polled.heads[0], polled.staged), (2, 3));
    finish(log).await;
}

#[tokio::test]
async fn a_consumer_goes_back_to_staged_events_whatever_its_poll_interval() {
    let server = Failing::take().await;
    let log = log_at(&server.url).await;
    log.create_group("s", "g").await.unwrap();
    let mut consumer = log.consumer("s", "g").poll_interval(HOUR).await.unwrap();
    let namespace = events(log.database()).await.namespace().to_string();
    let data = doc! {
        "failCommands": ["insert"], "errorCode": TIME_LIMIT_EXCEEDED, "namespace": namespace,
    };
    // More failures than the consumer's start and the commit's hint cause polls.
    let fail = doc! { "configureFailPoint": "failCommand", "mode": { "times": 8 }, "data": data };
    server.server.admin(0, fail).await.unwrap();
    commit(&log, numbered(7..8)).await;

    let delivery = within("the staged event", consumer.next()).await.unwrap();
    assert_eq!(delivery.id(), "7");
    delivery.ack_confirmed().await.unwrap();
    drop(consumer);
    finish(log).await;
}
