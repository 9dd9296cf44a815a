//! A log keeps to its prefix, and needs only the rights that the manual gives it.

use std::time::Duration;

use futures::future::join_all;
use rheo_core::{ErrorKind, prelude::*, store::Ledgers};
use rheo_redis::Options;
use rheo_tests::{
    faulty::FaultyStore,
    servers::Redis,
    suite::data::{keyed, number, numbers, one},
    wait::{until, within},
};

use super::{G, S, add_the_manuals_user, drain, fails, log_at};

#[tokio::test]
async fn logs_and_names_keep_to_their_own_keys() {
    let server = Redis::start().await;
    server.run("SET s mine").await;
    server.run("SET a:cache mine").await;
    let names = [S, "s}:meta", "{s}", "%7Bs%7D", "b:{s", "*", "log"];
    let mut logs = Vec::new();
    for prefix in ["a:", "a:b:", "a"] {
        logs.push(Options::new().prefix(prefix).connect(server.url()).await.unwrap());
    }
    let streams = || logs.iter().flat_map(|log| names.map(|name| (log, name))).zip(0..);
    for ((log, name), n) in streams() {
        log.create_stream(name).await.unwrap();
        log.append(name, [one(n)]).await.unwrap();
    }
    for ((log, name), n) in streams() {
        assert_eq!(numbers(&log.query(name).await.unwrap()), [n], "{name}");
        log.delete_stream(name).await.unwrap();
    }

    let mut left: Vec<String> = server.ask("KEYS *").await;
    left.sort();
    assert_eq!(left, ["a:b:log", "a:cache", "a:log", "alog", "s"]);
    assert_eq!(server.ask::<Vec<String>>("MGET s a:cache").await, ["mine"; 2]);
}

#[tokio::test]
async fn a_log_is_made_only_if_that_is_wanted_and_a_newer_one_is_refused() {
    let server = Redis::start().await;
    let existing = Options::new().create(false);
    fails(ErrorKind::NotFound, "no Rheo log", existing.connect(server.url()).await);
    assert_eq!(server.ask::<u64>("DBSIZE").await, 0);

    for command in existing.setup_script().unwrap().lines() {
        server.run(command).await;
    }
    existing.connect(server.url()).await.unwrap();
    server.run("HSET rheo:log step 9 format 9").await;
    fails(ErrorKind::Unsupported, "format 9", rheo_redis::connect(server.url()).await);
}

#[tokio::test]
async fn logs_that_open_one_empty_server_together_are_one_log() {
    let server = Redis::start().await;
    let url = server.url();
    let logs = join_all((0..16).map(|_| log_at(&url))).await;
    for (log, n) in logs.iter().zip(0..) {
        log.append(S, [one(n)]).await.unwrap();
    }
    assert_eq!(drain(&logs[0], Delivery::ack).await, Vec::from_iter(0..16));

    // One that had seen another id would take this for the loss of the whole log.
    let store = logs[0].store();
    let stream = store.load_stream(S).await.unwrap().unwrap().stream;
    store.delete_stream(&stream).await.unwrap();
    for log in &logs {
        let store = log.store();
        fails(ErrorKind::NotFound, "deleted", store.snapshot(&stream, Ledgers::None, &[]).await);
    }
}

#[tokio::test]
async fn the_manuals_acl_rule_allows_all_that_a_log_does() {
    let server = Redis::start().await;
    add_the_manuals_user(&server).await;
    let url = format!("redis://rheo:secret@{}/2", server.address());
    let (log, other) = (log_at(&url).await, rheo_redis::connect(&url).await.unwrap());

    // Only a hint can bring the second event.
    log.append(S, [one(0)]).await.unwrap();
    let mut consumer = other.consumer(S, G).poll_interval(Duration::from_hours(1)).await.unwrap();
    within("an event", consumer.next()).await.unwrap().ack_confirmed().await.unwrap();
    let listeners = async || server.ask::<(String, u64)>("PUBSUB NUMSUB rheo:hints").await.1;
    until("the subscription", async || listeners().await > 0).await;
    log.append(S, [one(1)]).await.unwrap();
    within("a hint", consumer.next()).await.unwrap().ack_confirmed().await.unwrap();
    other.close().await.unwrap();

    log.append(S, keyed("ann", 2..6)).await.unwrap();
    drain(&log, |it| if number(&it) == 3 { it.reject("no") } else { it.ack() }).await;
    assert_eq!(log.query(S).key("ann").by_position().count().await.unwrap(), 4);
    assert_eq!(log.query(S).per_key().count().await.unwrap(), 1);
    assert_eq!(log.erase(S, "ann").await.unwrap(), 4);
    log.dead_letters(S, G).discard().await.unwrap();
    log.trim(S).keep(0).await.unwrap();
    assert!(log.health().await.is_ok());
    log.delete_stream(S).await.unwrap();
    assert_eq!(server.ask::<Vec<redis::Value>>("ACL LOG").await, []);

    let elsewhere = Options::new().prefix("other:").connect(&url).await;
    fails(ErrorKind::Denied, "`~other:* &other:*`", elsewhere);
    let wrong = rheo_redis::connect(url.replace("secret", "hunter2")).await;
    let error = fails(ErrorKind::Denied, "refused this user", wrong);
    assert!(!error.to_string().contains("ACL rule"), "{error}");
    assert!(
        !format!("{error:?} {log:?}").contains("hunter2") && !format!("{log:?}").contains("secret")
    );
}

#[tokio::test]
async fn every_stream_is_listed_however_many_there_are() {
    let server = Redis::start().await;
    let log = log_at(&server.url()).await;
    let store = log.store();
    let spy = FaultyStore::new(store.clone());
    Log::new(spy.clone()).create_group(S, "another").await.unwrap();
    let (row, catalog) =
        (store.load_stream(S).await.unwrap().unwrap(), spy.seen().catalog.unwrap());
    for n in 0..600 {
        let mut stream = row.stream.clone();
        (stream.id.0, stream.name) = (n, n.to_string().into());
        store.create_stream(&stream, &catalog).await.unwrap();
    }
    // A process that died while it was creating a stream leaves such an entry.
    server.run("ZADD rheo:streams 0 never-made").await;
    assert_eq!(store.list_streams().await.unwrap().len(), 601);
}
