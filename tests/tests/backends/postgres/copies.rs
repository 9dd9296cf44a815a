//! Dumps and replicas of a database that has a log.

use std::process::Stdio;

use rheo_postgres::{ErrorKind, Options, Problem};
use rheo_tests::{
    servers::{Postgres, postgres_bin, shared, url},
    wait::until,
};
use tokio::process::Command;

use super::{Db, G, S, capture::changes, drain, events, ids, records, refused};

/// Pipes `pg_dump` with these options from one database into another.
async fn copy(from: &Db, options: &[&str], to: &Db) {
    let program = |name| Command::new(postgres_bin().unwrap().join(name));
    let mut dump = program("pg_dump");
    let mut dump = dump.args(options).arg(&from.server_url).stdout(Stdio::piped()).spawn().unwrap();
    let script: Stdio = dump.stdout.take().unwrap().try_into().unwrap();
    let mut psql = program("psql");
    psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", &to.server_url]).stdin(script);
    let loaded = psql.output().await.unwrap();
    assert!(loaded.status.success(), "{}", String::from_utf8_lossy(&loaded.stderr));
    assert!(dump.wait().await.unwrap().success());
}

/// The same schema's name, in another database.
fn elsewhere(db: &Db, server_url: &str) -> Db {
    let url = url::with_parameter(server_url, "rheo_schema", &db.schema);
    Db { schema: db.schema.clone(), url, ..Db::at(server_url) }
}

/// The same in a new database of the same server, which `db` must drop.
async fn beside(db: &Db) -> (Db, String) {
    let name = shared::unique_name();
    db.run(&format!("CREATE DATABASE {name}")).await;
    let other = elsewhere(db, &url::with_database(&db.server_url, &name));
    (other, format!("DROP DATABASE {name} WITH (FORCE)"))
}

#[tokio::test]
async fn a_database_loaded_from_a_dump_of_the_schema_alone_is_usable() {
    let db = Db::shared().await;
    db.log(1).await.append(S, events(0..3)).await.unwrap();
    let (other, drop_other) = beside(&db).await;
    copy(&db, &["--schema-only", "--no-privileges", "--schema", &db.schema], &other).await;

    let log = Options::new().create(false).connect(&other.url).await.unwrap();
    assert_eq!(log.streams().await.unwrap().len(), 0);
    other.log(1).await.append(S, events(0..2)).await.unwrap();
    assert_eq!(drain(&log).await, 2);
    assert!(log.health().await.is_ok());
    db.run(&drop_other).await;
    db.finish().await;
}

#[tokio::test]
async fn a_capture_survives_a_whole_dump_and_a_lone_table_feeds_no_other_stream() {
    let db = Db::shared().await;
    let (log, items) = (db.log(1).await, db.qualify("rheo.items"));
    db.run("CREATE TABLE rheo.items (id integer PRIMARY KEY, gone text, n text, secret text)")
        .await;
    log.add_capture(&items, S).omit(["secret"]).await.unwrap();
    // In a copy, the secret then has the number that a kept column had.
    db.run("ALTER TABLE rheo.items DROP gone").await;
    let insert = "INSERT INTO rheo.items VALUES (1, 'a', 'hidden')";

    let (whole, drop_whole) = beside(&db).await;
    copy(&db, &["--schema", &db.schema], &whole).await;
    whole.run(insert).await;
    let log = rheo_postgres::connect(&whole.url).await.unwrap();
    assert_eq!(changes(&log, S).await[0][2]["new"], serde_json::json!({ "id": 1, "n": "a" }));
    assert!(log.health().await.is_ok());

    let (lone, drop_lone) = beside(&db).await;
    let log = rheo_postgres::connect(&lone.url).await.unwrap();
    copy(&db, &["--table", &items], &lone).await;
    lone.run(&format!("{insert}; TRUNCATE rheo.items")).await;
    log.create_stream("payments").await.unwrap();
    lone.run(insert).await;
    assert_eq!(records(&log, "payments").await.len(), 0);
    let fault = log.health().await.problems()[0].to_string();
    assert!(fault.contains("another log") && fault.contains("--stream orders"), "{fault}");
    log.delete_stream("payments").await.unwrap();
    log.add_capture(&items, S).omit(["secret"]).backfill().await.unwrap();
    assert_eq!(records(&log, S).await.len(), 1);
    assert!(log.health().await.is_ok());

    db.run(&drop_whole).await;
    db.run(&drop_lone).await;
    db.finish().await;
}

#[tokio::test]
async fn a_restored_capture_says_that_it_no_longer_watches_partitions() {
    let db = Db::shared().await;
    let (log, items) = (db.log(1).await, db.qualify("rheo.items"));
    db.run(
        "CREATE TABLE rheo.items (id integer PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE rheo.rest PARTITION OF rheo.items DEFAULT",
    )
    .await;
    log.add_capture(&items, S).await.unwrap();
    let (other, drop_other) = beside(&db).await;
    copy(&db, &["--schema", &db.schema], &other).await;

    let log = rheo_postgres::connect(&other.url).await.unwrap();
    let fault = async || log.captures().await.unwrap()[0].fault().unwrap_or_default().to_owned();
    assert!(fault().await.contains("add the capture again"));
    log.add_capture(&items, S).await.unwrap();
    assert_eq!(fault().await, "");
    other.run("DROP TABLE rheo.rest").await;
    assert!(fault().await.contains("detached or dropped"));
    db.run(&drop_other).await;
    db.finish().await;
}

#[tokio::test]
async fn nothing_that_is_done_on_a_logical_replica_breaks_its_subscription() {
    let server = Postgres::start_with(&[("wal_level", "logical")]).await;
    let db = Db::at(&server.url());
    let publisher = db.log(1).await;
    db.run("CREATE TABLE rheo.items (id integer PRIMARY KEY)").await;
    publisher.add_capture(&db.qualify("rheo.items"), S).await.unwrap();
    let (replica, _) = beside(&db).await;
    copy(&db, &["--schema-only"], &replica).await;
    db.run("CREATE PUBLICATION everything FOR ALL TABLES").await;
    db.run("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')").await;
    let from = format!("CONNECTION '{}' PUBLICATION everything", db.server_url);
    replica.run(&format!("CREATE SUBSCRIPTION copy {from} WITH (create_slot = false)")).await;
    let has = async |sql: &str, count: i64| {
        let sql = format!("SELECT count(*) FROM {sql}");
        until(&sql, async || replica.one::<i64>(&sql).await == count).await;
    };
    has("pg_subscription_rel WHERE srsubstate NOT IN ('r', 's')", 0).await;
    db.run("INSERT INTO rheo.items VALUES (1)").await;
    has("rheo.items", 1).await;

    let log = rheo_postgres::connect(&replica.url).await.unwrap();
    let lag = log.lag(S, G).await.unwrap();
    assert_eq!((lag.lag(), lag.staged, ids(&log).await.len()), (1, 1, 0));
    let stream = log.store().load_stream(S).await.unwrap().unwrap().stream;
    let batch = rheo_postgres::store::Batch::new(&stream, events(0..1)).unwrap();
    refused(log.store().append(&stream, batch.into()).await, ErrorKind::Unavailable, "replica");
    let mut transaction = log.pool().begin().await.unwrap();
    let staged = log.append_in(&mut transaction, S, events(0..1)).await;
    refused(staged, ErrorKind::Unavailable, "replica");
    transaction.rollback().await.unwrap();
    let by_sql = sqlx::query(db.sql("SELECT rheo.append($1, 't', '{}'::jsonb)")).bind(S);
    let error = by_sql.execute(log.pool()).await.unwrap_err();
    assert!(error.to_string().contains("replica"), "{error}");
    assert!(matches!(log.health().await.problems(), [Problem::Database(_)]));

    assert_eq!(drain(&publisher).await, 1);
    db.run("INSERT INTO rheo.items VALUES (2)").await;
    has("rheo.items", 2).await;
    let published = ids(&publisher).await;
    has("rheo.log", 2).await;
    assert_eq!(ids(&log).await, published);

    replica.run("DROP SUBSCRIPTION copy").await;
    log.append(S, events(0..1)).await.unwrap();
    assert_eq!(ids(&log).await.len(), 3);
}
