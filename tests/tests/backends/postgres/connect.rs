//! Connecting, and setting up the schema.

use std::{thread, time::Duration};

use futures::future::try_join_all;
use rheo_postgres::{ErrorKind, Options, prelude::*};
use rheo_tests::{
    proxy::{Mode, Proxy},
    servers::{Postgres, shared, url},
    wait::within,
};
use sqlx::{AssertSqlSafe, Executor};

use super::{Db, G, S, drain, event, events, refused};

#[tokio::test]
async fn sixteen_openers_of_an_empty_database_all_succeed() {
    let db = Db::shared().await;
    let strict = "-c%20default_transaction_isolation%3Dserializable";
    let url = url::with_parameter(&db.url, "options", strict);
    let logs = try_join_all((0..16).map(|_| rheo_postgres::connect(&url))).await.unwrap();
    try_join_all(logs.iter().map(|log| log.create_stream(S).into_future())).await.unwrap();
    assert_eq!(db.one::<i64>("SELECT count(*) FROM rheo.formats").await, 1);
    assert_eq!(db.one::<i64>("SELECT count(*) FROM rheo.streams").await, 1);
    db.finish().await;
}

#[tokio::test]
async fn the_applications_own_migrations_are_left_alone() {
    let db = Db::shared().await;
    db.run(&format!("CREATE SCHEMA {}", db.schema)).await;
    db.run("CREATE TABLE rheo._sqlx_migrations AS SELECT 20240101 AS version").await;
    db.log(1).await;
    assert_eq!(db.all::<i32>("SELECT version FROM rheo._sqlx_migrations").await, [20_240_101]);
    db.finish().await;
}

#[tokio::test]
async fn reopening_writes_nothing() {
    let db = Db::shared().await;
    db.log(1).await.append(S, events(0..3)).await.unwrap();
    let read_only = "-c%20default_transaction_read_only%3Don";
    let log = rheo_postgres::connect(url::with_parameter(&db.url, "options", read_only)).await;
    assert_eq!(log.unwrap().query(S).count().await.unwrap(), 3);
    db.finish().await;
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    let db = Db::shared().await;
    db.log(1).await;
    db.run("INSERT INTO rheo.formats VALUES (99)").await;
    refused(rheo_postgres::connect(&db.url).await, ErrorKind::Unsupported, "format 99");
    db.finish().await;
}

#[tokio::test]
async fn the_printed_schema_can_be_applied_by_hand_and_again() {
    let db = Db::shared().await;
    let options = Options::new().create(false);
    refused(options.connect(&db.url).await, ErrorKind::NotFound, "rheo migrate");
    let schemas = format!("SELECT count(*) FROM pg_namespace WHERE nspname = '{}'", db.schema);
    assert_eq!(db.one::<i64>(&schemas).await, 0);

    let script = Options::new().url_settings(&db.url).unwrap().setup_script().unwrap();
    for _ in 0..2 {
        db.pool.execute(AssertSqlSafe(script.clone())).await.unwrap();
    }
    let log = options.connect(&db.url).await.unwrap();
    log.create_stream(S).await.unwrap();
    log.append(S, events(0..1)).await.unwrap();
    db.finish().await;
}

#[tokio::test]
async fn a_schemas_name_works_as_given_or_is_refused_up_front() {
    let db = Db::shared().await;
    let names = ["É-rheo", "é-rheo"].map(|end| format!("{}{end}", db.schema));
    for (name, count) in names.iter().zip(1..) {
        let log = Options::new().schema(name).connect(&db.server_url).await.unwrap();
        log.create_stream(S).await.unwrap();
        log.append(S, events(0..count)).await.unwrap();
        assert_eq!(log.query(S).field(Field::new("a").exists()).count().await.unwrap(), 0);
        assert_eq!(log.query(S).count().await.unwrap(), u64::from(count));
    }
    for name in names {
        db.pool.execute(AssertSqlSafe(format!("DROP SCHEMA \"{name}\" CASCADE"))).await.unwrap();
    }
    for name in ["", "a\"b", "a'b", "a.b", "$$", "a%s", "pg_rheo", &"x".repeat(64)] {
        let options = Options::new().schema(name);
        refused(options.connect(&db.server_url).await, ErrorKind::Invalid, "cannot name");
    }
}

#[tokio::test]
async fn a_schema_whose_names_are_taken_is_left_as_it_was() {
    let db = Db::shared().await;
    db.run(&format!("CREATE SCHEMA {}; CREATE TABLE rheo.events ()", db.schema)).await;
    refused(rheo_postgres::connect(&db.url).await, ErrorKind::Conflict, "a schema of its own");
    assert!(db.one::<bool>("SELECT to_regclass('rheo.log') IS NULL").await);
    db.finish().await;
}

#[tokio::test]
async fn a_missing_or_non_utf8_database_is_refused_by_name() {
    let (db, name) = (Db::shared().await, shared::unique_name());
    let url = url::with_database(&db.url, &name);
    refused(rheo_postgres::connect(&url).await, ErrorKind::NotFound, &name);
    db.run(&format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")).await;
    refused(rheo_postgres::connect(&url).await, ErrorKind::Unsupported, "LATIN1");
    db.run(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
}

#[tokio::test]
async fn passwords_and_tls_are_checked_and_no_password_is_shown() {
    let mut server = Postgres::start().await;
    server.sql("ALTER ROLE postgres PASSWORD 's3cret'").await;
    let rules = "host all all 127.0.0.1/32 password";
    std::fs::write(server.data_dir().join("pg_hba.conf"), rules).unwrap();
    server.restart().await;
    let url = |password| format!("postgres://postgres:{password}@{}/postgres", server.address());

    let log = rheo_postgres::connect(url("s3cret")).await.unwrap();
    let wrong = rheo_postgres::connect(url("s3cret2")).await;
    let wrong = refused(wrong, ErrorKind::Denied, "password");
    let no_tls = rheo_postgres::connect(url("s3cret") + "?sslmode=require").await;
    let no_tls = refused(no_tls, ErrorKind::Unavailable, "sslmode");
    let down = url("s3cret");
    server.stop().await;
    let down = refused(rheo_postgres::connect(down).await, ErrorKind::Unavailable, "refused");

    let shown = format!("{log:?} {:?} {:?} {wrong:?} {no_tls:?} {down:?}", *log, log.store());
    assert!(!shown.contains("s3cret"), "{shown}");
}

#[tokio::test]
async fn a_password_that_would_be_taken_for_a_host_or_a_database_is_not_shown() {
    for rest in [
        "127.0.0.1:1?user=me@%2Fnowhere&password=s3cret",
        "127.0.0.1:1?password=a@127.0.0.1:1/s3cret",
        "127.0.0.1:1/shop&password=s3cret",
    ] {
        let connected = rheo_postgres::connect(format!("postgres://{rest}")).await;
        let error = refused(connected, ErrorKind::Invalid, "percent-encode");
        assert!(!format!("{error:?}").contains("s3cret"), "{error:?}");
    }
}

#[tokio::test]
async fn a_server_that_never_answers_times_out() {
    let (proxy, url) = Proxy::for_url(&Db::shared().await.url).await;
    proxy.set(Mode::Swallow);
    let options = Options::new().timeout(Duration::from_millis(100));
    refused(within("the timeout", options.connect(url)).await, ErrorKind::Unavailable, "100ms");
}

#[test]
fn handles_drop_quietly_on_a_plain_thread_after_the_runtime_has_gone() {
    let outer = tokio::runtime::Runtime::new().unwrap();
    let db = outer.block_on(Db::shared());
    for share_a_pool in [false, true] {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let handles = runtime.block_on(async {
            let mut log = db.log(1).await;
            if share_a_pool {
                log =
                    Options::new().schema(&db.schema).with_pool(log.pool().clone()).await.unwrap();
            }
            let appender = log.appender(S).await.unwrap();
            appender.append(event(share_a_pool)).await.unwrap();
            drain(&log).await;
            let consumer = log.consumer(S, G).await.unwrap();
            let stream = log.store().load_stream(S).await.unwrap().unwrap().stream;
            (log, appender, consumer, stream)
        });
        drop(runtime);
        let dropper = thread::spawn(move || handles.0.store().signal(&handles.3.clone()));
        dropper.join().unwrap();
    }
    outer.block_on(db.finish());
}
