//! Appending inside the application's own rusqlite transaction.

use rheo_sqlite::{ErrorKind, prelude::*};
use rheo_tests::wait::within;

use crate::sqlite_file::{Folder, assert_fails, event};

const COUNTS: &str = "SELECT (SELECT count(*) FROM orders) || ' ' || count(*) FROM rheo_events";

async fn shop() -> (Folder, SqliteLog, rusqlite::Connection) {
    let folder = Folder::new();
    let (log, shop) = (folder.log().await, folder.connect());
    shop.execute_batch("CREATE TABLE orders (id)").unwrap();
    (folder, log, shop)
}

#[tokio::test]
async fn events_commit_or_roll_back_with_the_callers_rows() {
    let (folder, log, mut shop) = shop().await;
    log.create_group("s", "g").await.unwrap();
    let mut consumer = log.consumer("s", "g").await.unwrap();
    for (id, commit) in [("dropped", false), ("kept", true)] {
        let transaction = shop.transaction().unwrap();
        transaction.execute("INSERT INTO orders VALUES (?)", [id]).unwrap();
        let appended = log.append_in(&transaction, "s", [event(id)]).unwrap();
        assert_eq!(appended[0].position(), Position::new(0, 1));
        assert_eq!(folder.value::<String>(COUNTS), "0 0");
        if commit { transaction.commit() } else { transaction.rollback() }.unwrap();
    }
    assert_eq!(folder.value::<String>(COUNTS), "1 1");
    let delivery = within("the committed event", consumer.next()).await.unwrap();
    assert_eq!(delivery.id(), "kept");
    delivery.ack();
}

#[tokio::test]
async fn a_failed_append_leaves_the_callers_transaction_as_it_was() {
    let (folder, log, mut shop) = shop().await;
    let poison = "CREATE TRIGGER poison BEFORE INSERT ON rheo_records WHEN new.id = 'bad'
                  BEGIN SELECT raise(ABORT, 'poisoned'); END";
    shop.execute_batch(poison).unwrap();
    let transaction = shop.transaction().unwrap();
    transaction.execute("INSERT INTO orders VALUES (1)", []).unwrap();
    let append = |stream, second| log.append_in(&transaction, stream, [event("a"), event(second)]);
    assert_fails(append("nope", "b"), ErrorKind::NotFound, "\"nope\" does not exist");
    assert_fails(append("s", ""), ErrorKind::Invalid, "the id is empty");
    assert_fails(append("s", "bad"), ErrorKind::Database, "poisoned");
    assert_eq!(append("s", "b").unwrap()[1].position(), Position::new(0, 2));
    assert!(append("s", "b").unwrap().iter().all(|appended| appended.is_duplicate()));
    assert_eq!(append("s", "a").unwrap().len(), 2, "each event has an answer");
    transaction.commit().unwrap();
    assert_eq!(folder.value::<String>(COUNTS), "1 2");
}

#[tokio::test]
async fn a_condition_sees_the_log_and_the_transactions_own_events() {
    let (folder, log, mut shop) = shop().await;
    log.append("s", [event("a").with_key("k")]).await.unwrap();
    let transaction = shop.transaction().unwrap();
    transaction.execute("INSERT INTO orders VALUES (1)", []).unwrap();
    let append = |id, key, last: Option<u64>| {
        let last = last.map(|sequence| Position::new(0, sequence));
        log.append_in_if(&transaction, "s", [event(id).with_key(key)], key, last)
    };
    assert_fails(append("b", "k", None), ErrorKind::Conflict, "0:1");
    assert_fails(append("a", "new", None), ErrorKind::Invalid, "another key");
    assert_eq!(append("b", "k", Some(1)).unwrap()[0].position(), Position::new(0, 2));
    assert_fails(append("c", "k", Some(1)), ErrorKind::Conflict, "0:2");
    append("c", "k", Some(2)).unwrap();
    transaction.commit().unwrap();
    assert_eq!(folder.value::<String>(COUNTS), "1 3");
}

#[tokio::test]
async fn a_full_disk_is_named_and_nothing_commits_without_the_callers_rows() {
    let (folder, log, mut shop) = shop().await;
    shop.pragma_update(None, "max_page_count", 100).unwrap();
    let transaction = shop.transaction().unwrap();
    transaction.execute("INSERT INTO orders VALUES (1)", []).unwrap();
    let large = [Event::bytes("t", vec![0; 1 << 20])];
    let error = log.append_in(&transaction, "s", large).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Full);
    assert!(error.to_string().contains("rolled back the whole transaction"), "{error}");
    assert_fails(log.append_in(&transaction, "s", [event(1)]), ErrorKind::Invalid, "already ended");
    assert_eq!(folder.value::<String>(COUNTS), "0 0");
}

#[tokio::test]
async fn a_transaction_that_cannot_hold_the_events_is_refused() {
    let (_folder, log, mut shop) = shop().await;
    let other = Folder::new();
    other.log().await;
    let refused = log.append_in(&other.connect().transaction().unwrap(), "s", [event(1)]);
    assert_fails(refused, ErrorKind::Invalid, "open both on one file");

    let stale = shop.transaction().unwrap();
    stale.execute_batch("SELECT count(*) FROM orders").unwrap();
    log.append("s", [event(1)]).await.unwrap();
    assert_fails(log.append_in(&stale, "s", [event(2)]), ErrorKind::Unavailable, "BEGIN IMMEDIATE");
    drop(stale);

    shop.pragma_update(None, "query_only", true).unwrap();
    let refused = log.append_in(&shop.transaction().unwrap(), "s", [event(2)]);
    assert_fails(refused, ErrorKind::Denied, "read-only");
}

#[tokio::test]
async fn every_way_in_stores_the_same_records() {
    let (_folder, log, mut shop) = shop().await;
    let events: Vec<Event> = (0..70_000)
        .map(|n| event(n).with_key(format!("k{}", n % 100)).with_header("n", n.to_string()))
        .collect();
    for stream in ["direct", "outbox"] {
        log.create_stream(stream).partitions(3).await.unwrap();
    }
    let direct = log.append("direct", events.clone()).await.unwrap();
    let transaction = shop.transaction().unwrap();
    assert!(log.append_in(&transaction, "outbox", []).unwrap().is_empty());
    assert_eq!(log.append_in(&transaction, "outbox", events).unwrap(), direct);
    transaction.commit().unwrap();
    let distinct =
        "SELECT count(*), sum(copies = 2) FROM (SELECT count(*) AS copies FROM rheo_events
                    GROUP BY partition, sequence, id, key, time, headers, payload)";
    assert_eq!(shop.query_row(distinct, [], |row| row.try_into()), Ok((70_000, 70_000)));
}
