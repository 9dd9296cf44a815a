//! Scheduling inside the application's transaction, which needs each driver's own.

use std::time::Duration;

use rheo_core::prelude::*;
use rheo_tests::{
    fixtures::{MongoDatabase, PostgresSchema, SqliteFile},
    suite::{
        Fixture,
        data::{number, one},
    },
    totals::{Database, RATES},
    wait::within,
};

/// Schedules event `n` in a transaction of its own, which it then commits or rolls back.
async fn schedule_in(database: &Database, n: u64, delay: Duration, commit: bool) {
    match database {
        Database::Sqlite(log) => {
            let mut connection = rusqlite::Connection::open(log.path()).unwrap();
            let tx = connection.transaction().unwrap();
            log.schedule_in(&tx, RATES, delay, [one(n)]).unwrap();
            if commit { tx.commit() } else { tx.rollback() }.unwrap();
        }
        Database::Postgres(log) => {
            let mut tx = log.pool().begin().await.unwrap();
            log.schedule_in(&mut tx, RATES, delay, [one(n)]).await.unwrap();
            if commit { tx.commit().await } else { tx.rollback().await }.unwrap();
        }
        Database::Mongo(log) => {
            let mut tx = log.database().client().start_session().await.unwrap();
            tx.start_transaction().await.unwrap();
            log.schedule_in(&mut tx, RATES, delay, [one(n)]).await.unwrap();
            if commit { tx.commit_transaction().await } else { tx.abort_transaction().await }
                .unwrap();
        }
    }
}

async fn only_what_commits_is_scheduled<F: Fixture>() {
    let fixture = F::create().await;
    let database = Database::open(fixture.url().unwrap()).await;
    let log = database.log();
    log.create_stream(RATES).partitions(2).await.unwrap();
    log.create_group(RATES, "g").await.unwrap();
    let mut consumer = log.consumer(RATES, "g").await.unwrap();

    schedule_in(&database, 0, Duration::ZERO, false).await;
    schedule_in(&database, 1, Duration::from_hours(1), true).await;
    schedule_in(&database, 2, Duration::from_millis(50), true).await;
    let sent = within("the event", consumer.next()).await.unwrap();
    assert!(number(&sent) == 2 && sent.recorded_at() >= sent.time());
    sent.ack();
    let left: Vec<_> =
        log.scheduled(RATES).map_ok(|it| number(&it.event)).try_collect().await.unwrap();
    assert_eq!(left, [1]);
    log.close().await.unwrap();
    fixture.destroy().await;
}

#[tokio::test]
async fn sqlite_schedules_only_what_commits() {
    only_what_commits_is_scheduled::<SqliteFile>().await;
}

#[tokio::test]
async fn postgres_schedules_only_what_commits() {
    only_what_commits_is_scheduled::<PostgresSchema>().await;
}

#[tokio::test]
async fn mongo_schedules_only_what_commits() {
    only_what_commits_is_scheduled::<MongoDatabase>().await;
}
