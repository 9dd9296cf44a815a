//! Servers and clients as people really have them: strict, blocked, slow, or not the primary.

use std::time::Duration;

use mongodb::{
    Client,
    bson::doc,
    options::{ClientOptions, ServerApi, ServerApiVersion},
};
use rheo_mongo::{ErrorKind, MongoLog, Options, prelude::*};
use rheo_tests::{
    servers::Mongo,
    wait::{until, until_some},
};

use super::{
    events, faults::Failing, finish, keyed, log_at, numbered, outbox::commit, standalone_url,
    stored, url,
};

/// A log with the stream `s`, on a client that may use nothing but the Stable API.
pub(super) async fn strict_log(url: &str) -> MongoLog {
    let mut options = ClientOptions::parse(url).await.unwrap();
    options.server_api =
        Some(ServerApi::builder().version(ServerApiVersion::V1).strict(true).build());
    let database = Client::with_options(options).unwrap().default_database().unwrap();
    let log = Options::new().with_database(database).await.unwrap();
    log.create_stream("s").await.unwrap();
    log
}

#[tokio::test]
async fn a_strict_stable_api_client_does_everything() {
    let log = strict_log(&url().await).await;
    log.create_group("s", "g").await.unwrap();
    log.index_field("s", Field::new("n")).await.unwrap();
    log.append("s", keyed("k", 0..2)).if_new("k").await.unwrap();
    commit(&log, numbered(2..3)).await;
    let mut consumer = log.consumer("s", "g").until_caught_up().await.unwrap();
    assert_eq!(consumer.by_ref().map(|delivery| delivery.reject("no")).count().await, 3);
    consumer.control().closed().await.unwrap();

    assert_eq!(log.lag("s", "g").await.unwrap().dead(), 3);
    assert_eq!(log.query("s").field(Field::new("n").lt(1)).per_key().count().await.unwrap(), 1);
    log.erase("s", "k").await.unwrap();
    assert_eq!(log.trim("s").keep(1).await.unwrap().events, 2);
    assert!(log.health().await.problems().is_empty());
    log.delete_stream("s").await.unwrap();
    finish(log).await;
}

#[tokio::test]
async fn under_a_write_block_appends_are_full_and_reads_go_on() {
    let server = Failing::take().await;
    let log = log_at(&server.url).await;
    log.create_group("s", "g").await.unwrap();
    log.append("s", numbered(0..1)).await.unwrap();
    commit(&log, numbered(1..2)).await;
    let block =
        async |on| server.server.admin(0, doc! { "setUserWriteBlockMode": 1, "global": on }).await;

    block(true).await.unwrap();
    let (one, two) = (log.append("s", numbered(2..3)).await, log.append("s", numbered(2..4)).await);
    let (lag, count) = (log.lag("s", "g").await, log.query("s").count().await);
    block(false).await.unwrap();
    assert_eq!([one, two].map(|it| it.unwrap_err().kind()), [ErrorKind::Full; 2]);
    assert_eq!((lag.unwrap().staged, count.unwrap()), (1, 1));
    log.append("s", numbered(2..4)).await.unwrap();
    assert_eq!(stored(&log).await, [0, 1, 2, 3]);
    finish(log).await;
}

#[tokio::test]
async fn every_read_goes_on_with_no_index_at_all() {
    let log = log_at(&url().await).await;
    log.create_group("s", "g").await.unwrap();
    log.append("s", keyed("k", 0..3)).await.unwrap();
    events(log.database()).await.drop_indexes().await.unwrap();

    let all = || log.query("s");
    for query in [all(), all().by_position(), all().key("k"), all().event_type("t")] {
        assert_eq!(query.await.unwrap().len(), 3);
    }
    assert_eq!(all().id("1").per_key().await.unwrap()[0].id(), "1");
    assert_eq!(log.lag("s", "g").await.unwrap().lag(), 3);
    let mut consumer = log.consumer("s", "g").until_caught_up().await.unwrap();
    assert_eq!(consumer.by_ref().map(Delivery::ack).count().await, 3);
    consumer.control().closed().await.unwrap();
    finish(log).await;
}

#[tokio::test]
async fn a_direct_connection_never_reads_from_a_secondary() {
    let set = Mongo::replica_set(1).await;
    let url = format!("{}&serverSelectionTimeoutMS=500", set.node_url(0, "shop"));
    let log = until_some("the log", async || rheo_mongo::connect(&url).await.ok()).await;
    log.create_stream("s").await.unwrap();
    log.set_patience(Duration::ZERO);
    assert_eq!(log.query("s").count().await.unwrap(), 0);

    set.admin(0, doc! { "replSetStepDown": 600, "force": true }).await.unwrap();
    let refused = until_some("a refusal", async || log.query("s").count().await.err()).await;
    assert_eq!(refused.kind(), ErrorKind::Unavailable);
    let refused = log.query("s").count().await.unwrap_err();
    assert!(refused.to_string().contains("directConnection"), "{refused}");
    let refused = rheo_mongo::connect(&url).await.unwrap_err();
    assert!(refused.to_string().contains("not the primary"), "{refused}");
}

#[tokio::test]
async fn an_index_build_may_outlast_the_timeout() {
    let server = Failing::take().await;
    let log = log_at(&server.url).await;
    log.append("s", numbered(0..1)).await.unwrap();
    let hang = async |mode| {
        let point = doc! { "configureFailPoint": "hangAfterStartingIndexBuild", "mode": mode };
        server.server.admin(0, point).await.unwrap();
    };
    let hasty = Options::new().timeout(Duration::from_secs(1)).connect(&server.url).await.unwrap();
    hasty.set_patience(Duration::ZERO);
    hang("alwaysOn").await;
    let build = tokio::spawn(async move { hasty.index_field("s", Field::new("n")).await });

    // Each try leaves a command that waits for the build.
    let waiting = doc! { "currentOp": 1, "command.createIndexes": { "$exists": true }, "client": { "$exists": true } };
    until("a third try, or the end", async || {
        let running = server.server.admin(0, waiting.clone()).await.unwrap();
        build.is_finished() || running.get_array("inprog").unwrap().len() >= 3
    })
    .await;
    hang("off").await;
    build.await.unwrap().unwrap();
    finish(log).await;
}

#[tokio::test]
async fn a_stream_takes_indexes_on_55_fields() {
    let log = log_at(&standalone_url().await).await;
    for n in 0..55 {
        log.index_field("s", Field::new(&format!("f{n}"))).await.unwrap();
    }
    let error = log.index_field("s", Field::new("more")).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Invalid && error.to_string().contains("most 55"),
        "{error:?}"
    );
    finish(log).await;
}
