//! Each way in which a standalone server promises less.

use std::time::Duration;

use mongodb::{
    Client,
    bson::{Document, doc},
};
use rheo_mongo::{ErrorKind, Options, prelude::*, store::Batch};
use rheo_tests::{
    servers::Mongo,
    wait::{PATIENCE, until, within},
};

use super::{
    finish, keyed, log_at, numbered, outbox::staging, spy::Spy, standalone_url, stored, stream, url,
};

#[tokio::test]
async fn outbox_is_refused_by_name() {
    let log = log_at(&standalone_url().await).await;
    let mut session = log.database().client().start_session().await.unwrap();

    let error = log.append_in(&mut session, "s", numbered(0..1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("standalone"), "{error}");
    assert!(stored(&log).await.is_empty());
    finish(log).await;
}

#[tokio::test]
async fn a_replica_sets_staged_events_and_conditions_go_on_in_a_copy() {
    let source = log_at(&url().await).await;
    let mut session = staging(&source, Vec::new()).await;
    source.append_in_if(&mut session, "s", keyed("k", 0..1), "k", None).await.unwrap();
    session.commit_transaction().await.unwrap();
    let url = standalone_url().await;
    let (from, to) = (source.database(), Client::with_uri_str(&url).await.unwrap());
    let to = to.default_database().unwrap();
    for name in from.list_collection_names().await.unwrap() {
        for (read, write, field) in
            [("listIndexes", "createIndexes", "indexes"), ("find", "insert", "documents")]
        {
            let found = from.run_cursor_command(doc! { read: &name }).await.unwrap();
            let found: Vec<Document> = found.try_collect().await.unwrap();
            if !found.is_empty() {
                to.run_command(doc! { write: &name, field: found }).await.unwrap();
            }
        }
    }

    let log = rheo_mongo::connect(&url).await.unwrap();
    assert_eq!(stored(&log).await, [0]);
    log.append("s", keyed("k", 1..2)).if_last("k", Position::new(0, 1)).await.unwrap();
    assert_eq!(stored(&log).await, [0, 1]);
    finish(source).await;
    finish(log).await;
}

#[tokio::test]
async fn consumer_finds_another_process_s_events_by_polling() {
    let url = standalone_url().await;
    let (log, (spy, other)) = (log_at(&url).await, Spy::open(&url).await);
    log.create_group("s", "g").await.unwrap();
    let mut consumer = other.consumer("s", "g").await.unwrap();
    let next = tokio::spawn(async move { consumer.next().await.unwrap().ack() });
    spy.take();
    until("the consumer to be idle", async || !spy.take().is_empty()).await;

    log.append("s", numbered(0..1)).await.unwrap();
    within("the delivery", next).await.unwrap();
    other.close().await.unwrap();
    finish(log).await;
}

#[tokio::test]
async fn nothing_is_acknowledged_or_shown_while_the_journal_stands_still() {
    let server = Mongo::standalone().await;
    let url = server.url("journal");
    let stream = stream(&log_at(&url).await).await;
    let log = Options::new().timeout(Duration::from_secs(2)).connect(&url).await.unwrap();
    let point = "pauseJournalFlusherBeforeFlush";
    let set =
        async |mode| server.admin(0, doc! { "configureFailPoint": point, "mode": mode }).await;
    let entered = set("alwaysOn")
        .await
        .unwrap()
        .get("count")
        .and_then(|count| count.as_i64().or(count.as_i32().map(i64::from)))
        .unwrap()
        + 1;
    let paused = doc! { "waitForFailPoint": point, "timesEntered": entered, "maxTimeMS": 60_000 };
    server.admin(0, paused).await.unwrap();

    log.set_patience(Duration::ZERO);
    let batch = Batch::new(&stream, numbered(0..1)).unwrap().into();
    let error = log.store().append(&stream, batch).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
    assert_eq!(log.query("s").await.unwrap_err().kind(), ErrorKind::Unavailable);

    set("off").await.unwrap();
    log.set_patience(PATIENCE);
    assert_eq!(stored(&log).await, [0]);
}

#[tokio::test]
async fn duplicate_is_reported_only_after_a_journaled_write() {
    let url = standalone_url().await;
    let (log, (spy, other)) = (log_at(&url).await, Spy::open(&url).await);
    log.append("s", keyed("k", 0..1)).await.unwrap();
    spy.take();

    assert!(other.append("s", keyed("k", 0..1)).if_new("k").await.unwrap()[0].is_duplicate());
    assert!(spy.take().iter().any(|command| command.contains_key("writeConcern")));
    finish(log).await;
}
