//! Appending inside the caller's transaction.

use futures::future::join_all;
use mongodb::{
    ClientSession,
    bson::{Document, doc},
    options::WriteConcern,
};
use rheo_mongo::{
    ErrorKind, Format, MongoLog,
    prelude::*,
    store::{GroupId, LastSeen, Ledgers},
};
use rheo_tests::wait::{until, within};
use tokio::task::JoinHandle;

use super::{events, finish, keyed, log_at, numbered, spy::Spy, stored, stream, trim, url};

/// An open transaction that has staged `events`.
pub(super) async fn staging(log: &MongoLog, events: Vec<Event>) -> ClientSession {
    let mut session = log.database().client().start_session().await.unwrap();
    session.start_transaction().write_concern(WriteConcern::majority()).await.unwrap();
    let ids: Vec<_> = events.iter().map(|event| event.id().to_owned()).collect();
    assert_eq!(log.append_in(&mut session, "s", events).await.unwrap(), ids);
    session
}

pub(super) async fn commit(log: &MongoLog, events: Vec<Event>) {
    staging(log, events).await.commit_transaction().await.unwrap();
}

/// Gives an older writer the turn at the stream, for as long as a turn can last.
pub(super) async fn keep_turn(log: &MongoLog) {
    let now = doc! { "$multiply": [{ "$toLong": "$$NOW" }, 1000] };
    let until = doc! { "$add": [now, 19_000_000] };
    let turn = doc! { "since": 0_i64, "until": until, "partitions": [0] };
    let streams = log.database().collection::<Document>("rheo_streams");
    let set = streams.update_one(doc! { "_id": "s" }, vec![doc! { "$set": { "turn": turn } }]);
    set.write_concern(WriteConcern::majority()).await.unwrap();
}

/// Reads the stream, which moves its staged events, and gives its head.
fn read(log: &MongoLog) -> JoinHandle<u64> {
    let log = log.clone();
    tokio::spawn(async move {
        log.store().snapshot(&stream(&log).await, Ledgers::None, &[]).await.unwrap().heads[0]
    })
}

#[tokio::test]
async fn open_transaction_holds_up_nobody_and_an_aborted_one_leaves_no_gap() {
    let log = log_at(&url().await).await;
    let mut slow = staging(&log, numbered(100..102)).await;
    let mut aborted = staging(&log, numbered(200..202)).await;
    log.append("s", numbered(0..2)).await.unwrap();
    commit(&log, numbered(2..4)).await;
    assert_eq!(stored(&log).await, [0, 1, 2, 3]);

    aborted.abort_transaction().await.unwrap();
    slow.commit_transaction().await.unwrap();
    let last = log.append("s", numbered(4..5)).await.unwrap()[0];
    assert_eq!(stored(&log).await, [0, 1, 2, 3, 100, 101, 4]);
    assert_eq!(last.position().sequence(), 7);
    finish(log).await;
}

#[tokio::test]
async fn staged_events_enter_in_staging_order_without_duplicates() {
    let url = url().await;
    let (log, other) = (log_at(&url).await, log_at(&url).await);
    log.append("s", numbered(3..4)).await.unwrap();
    let mut first = staging(&log, numbered(7..9)).await;
    commit(&other, numbered(2..5)).await;
    log.append_in(&mut first, "s", [numbered(0..2), numbered(4..5)].concat()).await.unwrap();
    first.commit_transaction().await.unwrap();

    assert_eq!(stored(&log).await, [3, 7, 8, 2, 4, 0, 1]);
    finish(log).await;
}

#[tokio::test]
async fn staged_event_becomes_the_same_record() {
    let log = log_at(&url().await).await;
    let json =
        Event::raw_json("$t", r#" {"$b": 1.10} "#).unwrap().with_key("$k").with_header("a", "");
    let sent =
        vec![json.with_correlation("c").with_causation("d"), Event::bytes("t", &b"\0\xff"[..])];
    commit(&log, Vec::new()).await;
    commit(&log, sent.clone()).await;

    let found = log.query("s").by_position().into_stream().map_ok(|record| record.event().clone());
    assert_eq!(found.try_collect::<Vec<_>>().await.unwrap(), sent);
    assert_eq!(log.query("s").field(Field::new("$b").eq(1.1)).count().await.unwrap(), 1);
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn movers_that_race_store_each_event_once_and_in_order() {
    let url = url().await;
    let mut logs = join_all((0..4).map(|_| log_at(&url))).await;
    // More than one command stages, and several pages to move.
    commit(&logs[0], numbered(0..5100)).await;

    for head in join_all(logs.iter().map(read)).await {
        assert_eq!(head.unwrap(), 5100);
    }
    assert_eq!(stored(&logs[0]).await, Vec::from_iter(0..5100));
    finish(logs.remove(0)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reader_waits_for_no_turn_once_its_events_have_left_the_outbox() {
    let url = url().await;
    let (log, (spy, reader)) = (log_at(&url).await, Spy::open(&url).await);
    commit(&log, numbered(0..1)).await;
    keep_turn(&log).await;
    // The first read is the snapshot's, and the second tells the mover how far to go.
    let mut stall = spy.stall_after(2, "aggregate");
    let reading = read(&reader);
    stall.reached().await;

    commit(&log, numbered(1..2)).await;
    let outbox = log.database().collection::<Document>("rheo_outbox");
    outbox.delete_one(doc! { "id": "0" }).await.unwrap();
    drop(stall);
    until("the read to end", async || {
        keep_turn(&log).await;
        reading.is_finished()
    })
    .await;
    assert_eq!(reading.await.unwrap(), 0);
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mover_that_freezes_holds_up_nobody_and_brings_nothing_back() {
    for command in ["insert", "delete"] {
        let url = url().await;
        let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
        commit(&log, numbered(0..3)).await;
        let mut stall = spy.stall(command);
        let frozen = read(&slow);
        stall.reached().await;

        log.append("s", numbered(3..6)).await.unwrap();
        assert_eq!(stored(&log).await, [0, 1, 2, 3, 4, 5]);
        trim(&log, 5).await;
        drop(stall);
        assert_eq!(frozen.await.unwrap(), 6);
        assert_eq!(stored(&log).await, [5]);
        finish(log).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn erase_reaches_a_payload_that_a_mover_has_read() {
    let url = url().await;
    let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
    commit(&log, keyed("k", 0..2)).await;
    let mut stall = spy.stall("insert");
    let frozen = read(&slow);
    stall.reached().await;
    log.store().erase(&stream(&log).await, "k").await.unwrap();
    drop(stall);
    frozen.await.unwrap();

    let formats = log.query("s").into_stream().map_ok(|record| record.format());
    assert_eq!(formats.try_collect::<Vec<_>>().await.unwrap(), [Format::Erased; 2]);
    let copies = doc! { "data": { "$exists": true } };
    assert_eq!(events(log.database()).await.count_documents(copies).await.unwrap(), 0);
    finish(log).await;
}

#[tokio::test]
async fn a_stream_with_a_committed_staged_event_is_not_unchanged() {
    let log = log_at(&url().await).await;
    let (store, stream) = (log.store(), stream(&log).await);
    let now = store.snapshot(&stream, Ledgers::None, &[]).await.unwrap();
    let (catalog, ledgers, heads) = (now.catalog.tag, vec![None; now.heads.len()], now.heads);
    let seen = [LastSeen { stream, group: GroupId(1), catalog, heads, ledgers }];
    let mut session = staging(&log, numbered(0..1)).await;
    assert_eq!(store.unchanged(&seen).await.unwrap().holds, [true]);
    session.commit_transaction().await.unwrap();
    assert_eq!(store.unchanged(&seen).await.unwrap().holds, [false]);
    finish(log).await;
}

#[tokio::test]
async fn commit_wakes_a_watcher() {
    let log = log_at(&url().await).await;
    let mut watch = log.store().watch(&stream(&log).await);
    within("the change stream to open", watch.changed()).await;

    commit(&log, numbered(0..1)).await;
    within("the hint", watch.changed()).await;
    finish(log).await;
}

#[tokio::test]
async fn refusals_leave_the_transaction_usable() {
    let url = url().await;
    let (log, other) = (log_at(&url).await, log_at(&url).await);
    let mut session = staging(&log, numbered(0..1)).await;
    for (log, stream, event, kind) in [
        (&log, "missing", Event::bytes("t", ""), ErrorKind::NotFound),
        (&log, "s", Event::bytes("", ""), ErrorKind::Invalid),
        (&other, "s", Event::bytes("t", ""), ErrorKind::Invalid),
    ] {
        assert_eq!(log.append_in(&mut session, stream, [event]).await.unwrap_err().kind(), kind);
    }
    session.commit_transaction().await.unwrap();

    assert_eq!(stored(&log).await, [0]);
    finish(log).await;
}

#[tokio::test]
async fn one_transaction_stages_one_event_or_70_000() {
    let log = log_at(&url().await).await;
    let sent = numbered(0..70_001);
    commit(&log, sent[..1].to_vec()).await;
    commit(&log, sent[1..].to_vec()).await;

    let found = log.query("s").by_position().await.unwrap();
    assert!(found.iter().map(Record::event).eq(&sent), "{} were found", found.len());
    finish(log).await;
}
