//! Notifications, and the polls that back them.

use rheo_postgres::{
    prelude::*,
    store::{Batch, GroupId, LastSeen, Ledgers, StreamRef},
};
use rheo_tests::{servers::Postgres, wait::within};
use sqlx::{Executor, postgres::PgListener};

use super::{Db, G, S, drain, event, events};

async fn stream(log: &PostgresLog) -> StreamRef {
    log.store().load_stream(S).await.unwrap().unwrap().stream
}

async fn listener(db: &Db) -> PgListener {
    let mut listener = PgListener::connect(&db.server_url).await.unwrap();
    listener.listen(&db.schema).await.unwrap();
    listener
}

#[tokio::test]
async fn an_append_notifies_in_its_own_call_and_only_once() {
    let db = Db::shared().await;
    db.log(1).await.close().await.unwrap();
    let (log, mut listener) = (rheo_postgres::connect(&db.url).await.unwrap(), listener(&db).await);
    let mut heard = async || within("a hint", listener.recv()).await.unwrap().payload().to_owned();
    let (store, stream) = (log.store(), stream(&log).await);

    store.append(&stream, Batch::new(&stream, events(0..3)).unwrap().into()).await.unwrap();
    let hint = heard().await;
    let origin = hint.strip_suffix(&format!("/0:3 {}", stream.id.0)).expect(&hint);
    store.signal_appended(&stream, &[Position::new(0, 3)]);
    log.close().await.unwrap();
    db.run(&format!("NOTIFY {}, 'last'", db.schema)).await;
    assert_eq!(heard().await, "last", "after {origin}'s hint");
    db.finish().await;
}

#[tokio::test]
async fn forged_notifications_neither_stop_a_consumer_nor_hide_an_event() {
    let db = Db::shared().await;
    let (writer, log) = (db.log(1).await, db.log(1).await);
    let (id, mut consumer) = (stream(&log).await.id.0, log.consumer(S, G).await.unwrap());
    let heads = ["0:9", "0:18446744073709551615", "7:1", "0:0,0:50", "'; --", ""];
    for (n, heads) in heads.into_iter().enumerate() {
        let forged = sqlx::query("SELECT pg_notify($1, $2)").bind(&db.schema);
        db.pool.execute(forged.bind(format!("x/{heads} {id}"))).await.unwrap();
        writer.append(S, [event(n)]).await.unwrap();
        let delivery = within("the event", consumer.next()).await.unwrap();
        assert_eq!(delivery.id(), n.to_string());
        delivery.ack();
    }
    log.close().await.unwrap();
    db.finish().await;
}

#[tokio::test]
async fn an_append_succeeds_though_the_server_refuses_to_notify() {
    let mut server = Postgres::start().await;
    // Before version 17 the queue cannot be made small enough to fill.
    let can_fill =
        server.sql("SELECT 1 FROM pg_settings WHERE name = 'max_notify_queue_pages'").await;
    if !can_fill.is_empty() {
        server.sql("ALTER SYSTEM SET max_notify_queue_pages = 64").await;
        server.stop().await;
        server.restart().await;
    }
    let db = Db::at(&server.url());
    let owner = db.log(1).await;
    db.run("CREATE ROLE app LOGIN; SELECT rheo.grant_access('app', 'all')").await;
    db.run("REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC").await;
    let app = rheo_postgres::connect(&db.url.replace("//postgres", "//app")).await.unwrap();
    assert!(!app.append(S, [event(0)]).await.unwrap()[0].is_duplicate());

    // A listener that stays in a transaction keeps its channel's notifications in the queue.
    let mut stuck = listener(&db).await;
    stuck.execute("BEGIN").await.unwrap();
    for bytes in [7000, 100, 1].into_iter().filter(|_| !can_fill.is_empty()) {
        let notify = || sqlx::query("SELECT pg_notify($1, repeat('x', $2))").bind(&db.schema);
        while db.pool.execute(notify().bind(bytes)).await.is_ok() {}
    }
    for n in 1..4 {
        assert_eq!(owner.append(S, [event(n)]).await.unwrap()[0].position().sequence(), n + 1);
    }
    assert_eq!(drain(&owner).await, 4);
}

#[tokio::test]
async fn a_stream_with_a_committed_staged_event_is_not_unchanged() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    let (store, stream) = (log.store(), stream(&log).await);
    // The first move leaves a horizon, which the second look goes by.
    for n in 0..2 {
        let now = store.snapshot(&stream, Ledgers::None, &[]).await.unwrap();
        let (stream, catalog, heads) = (stream.clone(), now.catalog.tag, now.heads);
        let seen = [LastSeen { stream, group: GroupId(1), catalog, heads, ledgers: vec![None] }];
        let mut tx = db.pool.begin().await.unwrap();
        log.append_in(&mut tx, S, [event(n)]).await.unwrap();
        assert_eq!(store.unchanged(&seen).await.unwrap().holds, [true]);
        tx.commit().await.unwrap();
        assert_eq!(store.unchanged(&seen).await.unwrap().holds, [false]);
    }
    db.finish().await;
}
