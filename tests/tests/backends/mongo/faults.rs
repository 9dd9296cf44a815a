//! A server that refuses, stalls or goes away.

use std::{sync::Arc, time::Duration};

use mongodb::{
    Client,
    bson::{Document, doc},
};
use rheo_mongo::{
    Appended, ErrorKind, MongoLog, Options, Result,
    prelude::*,
    store::{Batch, Ledgers},
};
use rheo_tests::{
    proxy::{Mode, Proxy},
    servers::{Mongo, shared::unique_name, url::with_parameter},
    wait::{until, until_some, within},
};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::{
    events, finish, log_at, numbered, outbox::commit, servers::strict_log, spy::Spy, stored,
    stream, url,
};

/// A replica set that one test at a time may tell to fail commands.
pub(super) struct Failing {
    pub(super) server: MutexGuard<'static, Mongo>,
    pub(super) url: String,
}

impl Failing {
    pub(super) async fn take() -> Self {
        static SERVER: OnceCell<Mutex<Mongo>> = OnceCell::const_new();
        let server = SERVER.get_or_init(async || Mutex::new(Mongo::replica_set(1).await)).await;
        let server = server.lock().await;
        let failing = Self { url: server.url(&unique_name()), server };
        failing.heal().await;
        failing
    }

    /// Fails these commands, as `how` says, until [`heal`](Self::heal).
    pub(super) async fn fail(&self, commands: &[&str], mut how: Document) {
        how.insert("failCommands", commands);
        let fail = doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": how };
        self.server.admin(0, fail).await.unwrap();
    }

    pub(super) async fn heal(&self) {
        let heal = doc! { "configureFailPoint": "failCommand", "mode": "off" };
        self.server.admin(0, heal).await.unwrap();
    }
}

/// One try, with none of core's retries.
async fn append_once(log: &MongoLog, events: Vec<Event>) -> Result<Vec<Appended>> {
    let stream = stream(log).await;
    log.store().append(&stream, Arc::new(Batch::new(&stream, events)?)).await?.into_iter().collect()
}

#[tokio::test]
async fn a_deleted_streams_collection_goes_even_if_its_deleter_died() {
    let server = Failing::take().await;
    let log = log_at(&server.url).await;
    let (stream, events) = (stream(&log).await, events(log.database()).await);
    log.append("s", numbered(0..3)).await.unwrap();
    server.fail(&["drop"], doc! { "errorCode": 13 }).await;
    log.store().delete_stream(&stream).await.unwrap_err();
    server.heal().await;
    assert_eq!(events.count_documents(doc! {}).await.unwrap(), 3);

    // The name is free at once, and its next stream is not taken for the old one.
    log.create_stream("s").await.unwrap();
    log.append("s", numbered(7..8)).await.unwrap();
    log.create_stream("other").await.unwrap();
    log.delete_stream("other").await.unwrap();
    assert_eq!(events.count_documents(doc! {}).await.unwrap(), 0);
    assert_eq!(stored(&log).await, [7]);
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn until_a_unique_index_is_whole_again_appends_are_refused_and_reads_go_on() {
    let server = Failing::take().await;
    let writer = log_at(&server.url).await;
    writer.append("s", numbered(0..1)).await.unwrap();
    let events = events(writer.database()).await;
    let hang = async |mode| {
        let point = doc! { "configureFailPoint": "hangAfterStartingIndexBuild", "mode": mode };
        server.server.admin(0, point).await.unwrap();
    };
    events.drop_index("position").await.unwrap();
    hang("alwaysOn").await;
    let index =
        doc! { "key": { "partition": 1, "sequence": 1 }, "name": "position", "unique": true };
    let (database, create) =
        (writer.database().clone(), doc! { "createIndexes": events.name(), "indexes": [index] });
    let build = tokio::spawn(async move { database.run_command(create).await });
    let is_listed = async || events.list_index_names().await.unwrap().contains(&"position".into());
    until("the build to start", is_listed).await;

    let log = rheo_mongo::connect(&server.url).await.unwrap();
    let error = log.append("s", numbered(1..2)).await.unwrap_err();
    let strict = strict_log(&server.url).await.append("s", numbered(1..2)).await;
    let read = log.query("s").by_position().await;
    hang("off").await;
    assert_eq!(
        (error.kind(), strict.unwrap_err().kind()),
        (ErrorKind::Corrupt, ErrorKind::Corrupt)
    );
    assert_eq!(read.unwrap().len(), 1);
    build.await.unwrap().unwrap();

    events.drop_index("id").await.unwrap();
    commit(&log, numbered(1..2)).await;
    assert_eq!(stored(&log).await, [0]);
    finish(log).await;
}

#[tokio::test]
async fn unmet_write_concern_is_unknown_even_beside_a_duplicate_key() {
    let server = Failing::take().await;
    let log = log_at(&server.url).await;
    let unmet = doc! { "writeConcernError": { "code": 64, "errmsg": "waiting timed out" } };
    server.fail(&["insert"], unmet).await;
    // The first try stores the event, and so the second collides.
    for _ in 0..2 {
        let error = append_once(&log, numbered(0..1)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    }

    server.heal().await;
    assert!(append_once(&log, numbered(0..1)).await.unwrap()[0].is_duplicate());
    finish(log).await;
}

#[tokio::test]
async fn refusals_have_their_kinds() {
    let server = Failing::take().await;
    let log = log_at(&server.url).await;
    for (command, code, events, kind) in [
        ("insert", 13, 1, ErrorKind::Denied),
        ("insert", 14031, 1, ErrorKind::Full),
        ("update", 14031, 2, ErrorKind::Full),
        ("insert", 8000, 1, ErrorKind::Denied),
        ("insert", 10107, 1, ErrorKind::OutcomeUnknown),
        ("update", 10107, 2, ErrorKind::OutcomeUnknown),
        ("aggregate", 10107, 1, ErrorKind::Unavailable),
    ] {
        server.fail(&[command], doc! { "errorCode": code }).await;
        let error = append_once(&log, numbered(0..events)).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{command}: {error:?}");
    }

    server.heal().await;
    append_once(&log, numbered(5..6)).await.unwrap();
    assert_eq!(stored(&log).await, [5]);
    finish(log).await;
}

#[tokio::test]
async fn reader_with_no_right_to_write_counts_staged_events() {
    let server = Failing::take().await;
    let log = log_at(&server.url).await;
    commit(&log, numbered(0..3)).await;
    let state = async || {
        let snapshot = log.store().snapshot(&stream(&log).await, Ledgers::None, &[]).await.unwrap();
        (snapshot.heads[0], snapshot.staged)
    };

    server.fail(&["insert", "update", "delete"], doc! { "errorCode": 13 }).await;
    assert_eq!(state().await, (0, 3));
    server.heal().await;
    assert_eq!(state().await, (3, 0));
    finish(log).await;
}

#[tokio::test]
async fn export_that_would_lack_staged_events_is_refused() {
    let server = Failing::take().await;
    let log = log_at(&server.url).await;
    commit(&log, numbered(0..3)).await;

    server.fail(&["insert", "update", "delete"], doc! { "errorCode": 13 }).await;
    let error = log.export("s").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert!(error.to_string().contains("committed to the outbox"), "{error}");
    server.heal().await;
    assert_eq!(log.export("s").await.unwrap().count().await, 3);
    finish(log).await;
}

#[tokio::test]
async fn search_that_outlasts_the_timeout_goes_on_in_stretches() {
    let server = Failing::take().await;
    let log = strict_log(&server.url).await;
    // The first stretch ends at the match in the middle, from either side.
    let event = |n| Event::raw_json("t", format!(r#"{{"a":{},"b":{n}}}"#, n % 20_000)).unwrap();
    let sink = log.appender("s").await.unwrap();
    futures::stream::iter(0..=40_000).map(|n| Ok(event(n))).forward(sink).await.unwrap();

    let query = |comparison: &str| log.query("s").field(comparison.parse().unwrap());
    for (query, expected) in [
        (query("a=0"), &[1, 20_001, 40_001][..]),
        (query("a=0").by_position().descending(), &[40_001, 20_001, 1]),
        (query("b=20001").by_position(), &[20_002]),
        (query("b=19999").descending(), &[20_000]),
        (query("b=-1"), &[]),
    ] {
        let data = doc! { "failCommands": ["find"], "errorCode": 50, "namespace": events(log.database()).await.namespace().to_string() };
        let once =
            doc! { "configureFailPoint": "failCommand", "mode": { "times": 1 }, "data": data };
        server.server.admin(0, once).await.unwrap();
        let found = query.into_stream().map_ok(|record| record.position().sequence());
        assert_eq!(found.try_collect::<Vec<_>>().await.unwrap(), expected);
    }
    finish(log).await;
}

#[tokio::test]
async fn revoked_rights_end_a_consumer_with_an_error() {
    let server = Failing::take().await;
    let log = log_at(&server.url).await;
    log.create_group("s", "g").await.unwrap();
    let mut consumer = log.consumer("s", "g").await.unwrap();

    server.fail(&["aggregate", "find"], doc! { "errorCode": 13 }).await;
    assert!(within("the consumer to end", consumer.next()).await.is_none());
    assert_eq!(consumer.control().closed().await.unwrap_err().kind(), ErrorKind::Denied);
}

#[tokio::test]
async fn work_resumes_after_a_crash_and_so_do_hints() {
    let mut server = Failing::take().await;
    let (log, other) = (log_at(&server.url).await, log_at(&server.url).await);
    log.create_group("s", "g").await.unwrap();
    let (stream, mut consumer) = (stream(&log).await, log.consumer("s", "g").await.unwrap());
    other.append("s", numbered(0..1)).await.unwrap();
    within("a delivery", consumer.next()).await.unwrap().ack_confirmed().await.unwrap();

    server.server.restart(0).await;
    server.server.primary().await;
    other.append("s", numbered(1..3)).await.unwrap();
    for id in ["1", "2"] {
        let delivery = within("a delivery", consumer.next()).await.unwrap();
        assert_eq!(delivery.id(), id);
        delivery.ack_confirmed().await.unwrap();
    }
    // The first hint may be the one that marks the new change stream.
    let mut watch = log.store().watch(&stream);
    for _ in 0..2 {
        other.store().signal(&stream);
        within("a hint", watch.changed()).await;
    }
    log.close().await.unwrap();
    finish(other).await;
}

#[tokio::test]
async fn silent_connections_time_out_and_the_pool_recovers() {
    let direct = log_at(&url().await).await;
    let url = rheo_tests::servers::shared::mongo_url(direct.database().name()).await;
    let (proxy, url) = Proxy::for_url(&with_parameter(&url, "maxPoolSize", "2")).await;
    let options = Options::new().timeout(Duration::from_millis(500));
    let log = until_some("the log", async || options.connect(&url).await.ok()).await;
    let (store, stream) = (log.store(), stream(&direct).await);

    for n in 0..3 {
        proxy.set(Mode::Swallow);
        let error = within("a timeout", store.snapshot(&stream, Ledgers::None, &[])).await;
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Unavailable);
        proxy.set(Mode::Pass);
        within("the append", log.append("s", numbered(n..n + 1))).await.unwrap();
    }
    assert_eq!(stored(&direct).await, [0, 1, 2]);
    finish(direct).await;
}

#[tokio::test]
async fn handshakes_that_the_network_loses_do_not_stop_the_pool() {
    let url = url().await;
    let (direct, (proxy, url)) = (log_at(&url).await, Proxy::for_url(&url).await);
    let options = Options::new().timeout(Duration::from_secs(1));
    let log = until_some("the log", async || options.connect(&url).await.ok()).await;
    let (store, before) = (log.store(), proxy.accepted());

    proxy.set(Mode::Swallow);
    let calls = futures::future::join_all((0..20).map(|_| store.load_stream("s")));
    assert!(within("the timeouts", calls).await.iter().all(Result::is_err));
    proxy.set(Mode::Pass);
    let began = proxy.accepted() - before;
    within("the append", log.append("s", numbered(0..1))).await.unwrap();
    assert!(began >= 2, "only {began} handshakes were lost");
    finish(direct).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lost_reply_stores_a_batch_once() {
    for (command, events) in [("insert", 1), ("insert", 3), ("update", 3)] {
        let url = url().await;
        let (direct, (proxy, url)) = (log_at(&url).await, Proxy::for_url(&url).await);
        let (spy, log) = Spy::open(&url).await;
        let mut stall = spy.stall(command);
        let append = tokio::spawn(log.append("s", numbered(0..events)).into_future());
        stall.reached().await;
        proxy.set(Mode::SwallowReplies);
        drop(stall);
        until("the reply to be lost", async || proxy.swallowed() > 0).await;
        proxy.set(Mode::Pass);
        proxy.cut();

        let answers = append.await.unwrap().unwrap();
        assert!(answers.iter().map(|answer| answer.position().sequence()).eq(1..=events));
        assert_eq!(stored(&direct).await, Vec::from_iter(0..events));
        finish(direct).await;
    }
}

#[tokio::test]
async fn pool_of_one_serves_an_appender_and_a_consumer() {
    let log = log_at(&with_parameter(&url().await, "maxPoolSize", "1")).await;
    log.create_group("s", "g").await.unwrap();
    let mut consumer = log.consumer("s", "g").await.unwrap();
    for n in 0..5 {
        commit(&log, numbered(3 * n..3 * n + 1)).await;
        log.append("s", numbered(3 * n + 1..3 * n + 3)).await.unwrap();
        for _ in 0..3 {
            within("a delivery", consumer.next()).await.unwrap().ack_confirmed().await.unwrap();
        }
    }
    assert_eq!(stored(&log).await, Vec::from_iter(0..15));
    consumer.control().begin_close(Duration::ZERO);
    consumer.control().closed().await.unwrap();
    finish(log).await;
}

#[tokio::test]
async fn handlers_that_hold_the_whole_shared_pool_hear_of_their_lost_leases() {
    let url = url().await;
    let other = log_at(&url).await;
    other.create_group("s", "g").lease(Duration::from_secs(1)).await.unwrap();
    other.append("s", numbered(0..1)).await.unwrap();
    let client = Client::with_uri_str(with_parameter(&url, "maxPoolSize", "1")).await.unwrap();
    let database = client.default_database().unwrap();
    let log = Options::new().listen(false).with_database(database.clone()).await.unwrap();
    let mut consumer = log.consumer("s", "g").await.unwrap();

    // A wait for a change keeps its connection until there is one.
    let bell = database.collection::<Document>("bell");
    let mut changes = bell.watch().max_await_time(Duration::from_hours(1)).await.unwrap();
    let delivery = within("a delivery", consumer.next()).await.unwrap();
    let held = tokio::spawn(async move { changes.next().await.unwrap().unwrap() });
    within("the lease to be lost", delivery.guard().lost()).await;
    drop(delivery);

    other.database().collection("bell").insert_one(doc! {}).await.unwrap();
    within("the connection to be let go", held).await.unwrap();
    within("it to come again", consumer.next()).await.unwrap().ack();
    log.close().await.unwrap();
    finish(other).await;
}

#[test]
fn handles_can_be_dropped_after_their_runtime() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (log, consumer) = runtime.block_on(async {
        let log = log_at(&url().await).await;
        log.create_group("s", "g").await.unwrap();
        log.append("s", numbered(0..2)).await.unwrap();
        let mut consumer = log.consumer("s", "g").await.unwrap();
        let delivery = consumer.next().await.unwrap();
        assert_eq!(delivery.id(), "0");
        log.database().drop().await.unwrap();
        (log, (consumer, delivery))
    });
    drop(runtime);
    std::thread::spawn(move || drop((log, consumer))).join().unwrap();
}
