//! A backup that is made with the database's own tool, under a live consumer, and restored into a
//! new server.

use std::{fs, time::Duration};

use mongodb::bson::doc;
use rheo_core::{EventState, prelude::*};
use rheo_tests::{
    servers::{Mongo, Postgres, Scratch},
    suite::data::{dealt, number, numbers, one, sorted},
    wait::{until, within},
};
use tokio::process::Command;

const STREAM: &str = "orders";

/// Leaves a trimmed stream whose groups are at every sort of stage. Returns the consumer of the
/// group `busy` with the event 13, which it holds.
async fn arrange(log: &Log) -> (Consumer, Delivery) {
    log.create_stream(STREAM).partitions(2).await.unwrap();
    log.append(STREAM, dealt(5, 0..10)).await.unwrap();
    log.trim(STREAM).keep(0).await.unwrap();
    log.append(STREAM, dealt(5, 10..30)).await.unwrap();
    log.index_field(STREAM, Field::new("n")).await.unwrap();
    log.create_group(STREAM, "fresh").await.unwrap();
    log.create_group(STREAM, "done").await.unwrap();
    assert_eq!(drain(log, "done").await.len(), 20);

    let group = log.create_group(STREAM, "busy").order(Order::PerKey);
    group.lease(Duration::from_hours(1)).retry_delay(Duration::from_hours(1)).await.unwrap();
    let (mut consumer, mut held) = (log.consumer(STREAM, "busy").await.unwrap(), None);
    // The later events of the two keys that get stuck never come.
    for _ in 0..14 {
        let delivery = within("a delivery", consumer.next()).await.unwrap();
        match number(&delivery) {
            11 => delivery.reject("poison"),
            12 => delivery.retry("later"),
            13 => held = Some(delivery),
            _ => delivery.ack(),
        }
    }
    until("the verdicts", async || log.lag(STREAM, "busy").await.unwrap().lag() == 8).await;
    (consumer, held.unwrap())
}

async fn drain(log: &Log, group: &str) -> Vec<u64> {
    let consumer = log.consumer(STREAM, group).until_caught_up().await.unwrap();
    let control = consumer.control();
    let acked = consumer.map(|delivery| (number(&delivery), delivery.ack()).0);
    let acked: Vec<_> = within("the group to drain", acked.collect()).await;
    control.closed().await.unwrap();
    sorted(acked)
}

async fn assert_resumes(original: &Log, restored: &Log) {
    let all = async |log: &Log| log.query(STREAM).by_position().await.unwrap();
    assert_eq!(all(restored).await, all(original).await);
    assert_eq!(restored.groups(STREAM).await.unwrap(), original.groups(STREAM).await.unwrap());
    let by_field = restored.query(STREAM).field(Field::new("n").eq(17));
    assert_eq!(numbers(&by_field.await.unwrap()), [17]);
    let retry = restored.explain(STREAM, "12").await.unwrap().groups.remove("busy");
    assert!(matches!(retry, Some(EventState::Waiting { attempts: 1, .. })), "{retry:?}");

    let answers = restored.append(STREAM, dealt(5, 29..30).chain([one(30)])).await.unwrap();
    assert_eq!((answers[0].is_duplicate(), answers[1].is_duplicate()), (true, false));
    assert_eq!(drain(restored, "fresh").await, Vec::from_iter(10..31));
    assert_eq!(drain(restored, "done").await, [30]);

    // The lease and the retry would each run out in an hour.
    restored.reclaim(STREAM, "busy").await.unwrap();
    restored.reject(STREAM, "busy", "12").await.unwrap();
    assert_eq!(restored.dead_letters(STREAM, "busy").redrive().await.unwrap().events, 2);
    assert_eq!(drain(restored, "busy").await, [11, 12, 13, 17, 18, 22, 23, 27, 28, 30]);
    restored.close().await.unwrap();
    original.close_within(Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn sqlite_groups_resume_from_vacuum_into() {
    let home = Scratch::new("backup");
    let [path, copy] = ["rheo.db", "copy.db"].map(|name| home.path().join(name));
    let log = rheo_sqlite::open(&path).await.unwrap();
    let _busy = arrange(&log).await;
    let connection = rusqlite::Connection::open(&path).unwrap();
    connection.execute("VACUUM INTO ?", [copy.to_str()]).unwrap();
    assert_resumes(&log, &rheo_sqlite::open(&copy).await.unwrap()).await;
}

#[tokio::test]
async fn postgres_groups_resume_from_pg_dump() {
    let (old, new) = tokio::join!(Postgres::start(), Postgres::start());
    let log = rheo_postgres::connect(&old.url()).await.unwrap();
    let _busy = arrange(&log).await;
    let home = Scratch::new("backup");
    let dump = home.path().join("rheo.dump");
    let mut save = Command::new(old.program("pg_dump"));
    save.args(["--format=custom", "--schema=rheo", &old.url(), "--file"]).arg(&dump);
    let mut restore = Command::new(new.program("pg_restore"));
    restore.args(["--exit-on-error", "--dbname", &new.url()]).arg(&dump);
    for mut command in [save, restore] {
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    assert_resumes(&log, &rheo_postgres::connect(&new.url()).await.unwrap()).await;
}

#[tokio::test]
async fn mongo_groups_resume_from_files_copied_under_fsync_lock() {
    let (old, mut new) = tokio::join!(Mongo::standalone(), Mongo::standalone());
    let log = rheo_mongo::connect(&old.url("shop")).await.unwrap();
    let _busy = arrange(&log).await;
    let (from, to) = (old.data_dir(0), new.data_dir(0));
    new.stop(0).await;
    fs::remove_dir_all(&to).unwrap();
    old.admin(0, doc! { "fsync": 1, "lock": true }).await.unwrap();
    let copied = Command::new("cp").arg("-Rp").args([&from, &to]).status().await.unwrap();
    old.admin(0, doc! { "fsyncUnlock": 1 }).await.unwrap();
    assert!(copied.success());
    new.restart(0).await;
    assert_resumes(&log, &rheo_mongo::connect(&new.url("shop")).await.unwrap()).await;
}
