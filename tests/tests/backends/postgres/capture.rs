//! Table capture.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use rheo_postgres::{ErrorKind, Options, prelude::*};
use rheo_tests::wait::until;
use serde_json::{Value, json};
use sqlx::Executor;
use tokio::time::Instant;

use super::{Db, S, load_time, records, refused};

/// A log, and the name of a table with these columns.
pub(super) async fn table(db: &Db, partitions: u32, columns: &str) -> (PostgresLog, String) {
    let log = db.log(partitions).await;
    db.run(&format!("CREATE TABLE rheo.items ({columns})")).await;
    (log, db.qualify("rheo.items"))
}

/// Each event of a stream as `[type, key, payload]`.
pub(super) async fn changes(log: &Log, stream: &str) -> Value {
    let change = |it: &Record| json!([it.event_type(), it.key(), it.decode::<Value>().unwrap()]);
    records(log, stream).await.iter().map(change).collect()
}

#[tokio::test]
async fn each_committed_change_becomes_an_event_keyed_by_its_row() {
    let db = Db::shared().await;
    let (log, items) = table(&db, 1, "id integer PRIMARY KEY, n text, secret text").await;
    db.run("INSERT INTO rheo.items VALUES (0)").await;
    assert_eq!(log.add_capture(&items, "new").omit(["secret"]).await.unwrap(), 0);
    for sql in [
        "INSERT INTO rheo.items VALUES (1, 'a', 's')",
        "BEGIN; UPDATE rheo.items SET n = 'never'; ROLLBACK",
        "UPDATE rheo.items SET n = 'b' WHERE id = 1",
        "UPDATE rheo.items SET id = 2 WHERE id = 1",
        "ALTER TABLE rheo.items RENAME secret TO moved; ALTER TABLE rheo.items ADD secret text",
        "DELETE FROM rheo.items WHERE id = 2",
        "TRUNCATE rheo.items",
    ] {
        db.run(sql).await;
    }
    let row = |id, n| json!({ "id": id, "n": n });
    let expected = json!([
        ["insert", "1", { "old": null, "new": row(1, "a") }],
        ["update", "1", { "old": row(1, "a"), "new": row(1, "b") }],
        ["delete", "1", { "old": row(1, "b"), "new": null }],
        ["insert", "2", { "old": null, "new": row(2, "b") }],
        ["delete", "2", { "old": row(2, "b"), "new": null }],
        ["truncate", null, { "old": null, "new": null }],
    ]);
    assert_eq!(changes(&log, "new").await, expected);
    assert_eq!(records(&log, "new").await[0].header("table"), Some(items.as_str()));

    let listed = log.captures().await.unwrap();
    let listed: Vec<_> = listed.iter().map(|it| (it.table(), it.stream(), it.omitted())).collect();
    assert_eq!(listed, [(items.as_str(), "new", &["secret".to_owned()][..])]);
    refused(log.delete_stream("new").await, ErrorKind::Conflict, "capture remove");
    log.remove_capture(&items).await.unwrap();
    db.run("INSERT INTO rheo.items VALUES (3); TRUNCATE rheo.items").await;
    assert_eq!(changes(&log, "new").await, expected);
    assert_eq!(log.captures().await.unwrap(), []);
    log.delete_stream("new").await.unwrap();
    db.finish().await;
}

#[tokio::test]
async fn no_row_fails_the_applications_write() {
    let db = Db::shared().await;
    let (log, items) = table(&db, 1, "id text PRIMARY KEY, body json").await;
    log.create_stream("small").max_payload(300).await.unwrap();
    log.add_capture(&items, "small").await.unwrap();
    db.run(
        r#"INSERT INTO rheo.items VALUES ('large', to_json(repeat('x', 300))), ('nul', '"\u0000"'),
               ('deep', (repeat('[', 63) || repeat(']', 63))::json), ('', '1'), (repeat('k', 1025), '1')"#,
    )
    .await;
    let marked =
        |id| json!(["insert", id, { "old": null, "new": { "id": id }, "oversized": true }]);
    let changes = changes(&log, "small").await;
    assert_eq!(changes.as_array().unwrap()[..3], ["large", "nul", "deep"].map(marked));
    assert_eq!(changes[3][1], "\"\"");
    assert!(changes[4][1].as_str().unwrap().starts_with("sha256:"));
    db.finish().await;
}

#[tokio::test]
async fn odd_names_composite_keys_and_partitions_are_captured_and_backfilled() {
    let db = Db::shared().await;
    let log = db.log(4).await;
    db.run(
        r#"CREATE TABLE rheo."It'em %s" (t timestamptz, "k""%I" char(3), locked integer, PRIMARY KEY ("k""%I", t))
               PARTITION BY LIST ("k""%I");
           CREATE TABLE rheo.rest PARTITION OF rheo."It'em %s" DEFAULT;
           INSERT INTO rheo."It'em %s" SELECT to_timestamp(n), 'ab', n FROM generate_series(1, 600) n"#,
    )
    .await;
    let table = db.qualify(r#"rheo."It'em %s""#);
    assert_eq!(log.add_capture(&table, S).backfill().await.unwrap(), 600);
    assert_eq!(log.captures().await.unwrap().len(), 1);
    // The key does not depend on the writer's time zone.
    db.run("SET LOCAL TimeZone = 'Asia/Tokyo'; DELETE FROM rheo.rest WHERE locked = 1").await;
    let of_key = log.query(S).key(r#"["ab ", "1970-01-01T00:00:01+00:00"]"#).into_stream();
    let of_key: Vec<Record> = of_key.try_collect().await.unwrap();
    let of_key: Vec<_> = of_key.iter().map(|it| (it.event_type(), it.header("backfill"))).collect();
    assert_eq!(of_key, [("insert", Some("true")), ("delete", None)]);

    db.run(r#"TRUNCATE rheo."It'em %s""#).await;
    let truncates = log.query(S).event_type("truncate").by_position().into_stream();
    let partitions = truncates.map_ok(|record| record.position().partition());
    assert_eq!(partitions.try_collect::<Vec<_>>().await.unwrap(), [0, 1, 2, 3]);
    db.finish().await;
}

#[tokio::test]
async fn what_cannot_be_captured_is_refused_and_nothing_is_made() {
    let db = Db::shared().await;
    let (log, items) = table(&db, 1, "id integer PRIMARY KEY, n text").await;
    db.run(
        "CREATE TABLE rheo.loose (id integer PRIMARY KEY DEFERRABLE);
         CREATE UNLOGGED TABLE rheo.fleeting (id integer PRIMARY KEY);
         CREATE TABLE rheo.parent (id integer PRIMARY KEY);
         CREATE TABLE rheo.child () INHERITS (rheo.parent)",
    )
    .await;
    for (table, omit, kind, words) in [
        ("rheo.absent", None, ErrorKind::NotFound, "does not exist"),
        ("rheo.items; DROP TABLE x", None, ErrorKind::NotFound, "does not exist"),
        ("a.b.c.d", None, ErrorKind::NotFound, "does not exist"),
        ("rheo.loose", None, ErrorKind::Invalid, "primary key"),
        ("rheo.fleeting", None, ErrorKind::Invalid, "unlogged"),
        ("rheo.parent", None, ErrorKind::Invalid, "inherit"),
        ("rheo.events", None, ErrorKind::Invalid, "not a table"),
        ("rheo.log", None, ErrorKind::Invalid, "Rheo's own"),
        ("rheo.items", Some("id"), ErrorKind::Invalid, "cannot be left out"),
        ("rheo.items", Some("N"), ErrorKind::Invalid, r#"no column "N""#),
    ] {
        refused(log.add_capture(&db.qualify(table), "new").omit(omit).await, kind, words);
    }
    refused(log.remove_capture(&items).await, ErrorKind::NotFound, "not captured");

    for _ in 0..2 {
        log.add_capture(&items, S).await.unwrap();
    }
    refused(log.add_capture(&items, "new").await, ErrorKind::Conflict, "into stream \"orders\"");
    refused(log.add_capture(&items, S).omit(["n"]).await, ErrorKind::Conflict, "columns");
    assert_eq!(log.streams().await.unwrap().len(), 1);
    db.finish().await;
}

#[tokio::test]
async fn adding_gives_way_to_an_open_writer_and_an_older_snapshot_is_still_captured() {
    let db = Db::shared().await;
    let (log, items) = table(&db, 1, "id integer PRIMARY KEY").await;
    let mut writer = db.pool.begin().await.unwrap();
    writer.execute(db.sql("INSERT INTO rheo.items VALUES (1)")).await.unwrap();
    let hasty = Options::new().timeout(Duration::from_secs(3)).connect(&db.url).await.unwrap();
    refused(hasty.add_capture(&items, S).await, ErrorKind::Unavailable, "open transaction");
    writer.commit().await.unwrap();

    let mut old = db.pool.begin().await.unwrap();
    old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    log.add_capture(&items, "new").await.unwrap();
    old.execute(db.sql("INSERT INTO rheo.items VALUES (2)")).await.unwrap();
    old.commit().await.unwrap();
    assert_eq!(records(&log, "new").await.len(), 1);
    db.finish().await;
}

#[tokio::test]
async fn a_backfill_waits_for_a_locked_row_and_then_takes_its_new_version() {
    let db = Db::shared().await;
    let (log, items) = table(&db, 1, "id integer PRIMARY KEY, n integer").await;
    db.run("INSERT INTO rheo.items SELECT id, 0 FROM generate_series(1, 20) id").await;
    log.add_capture(&items, S).await.unwrap();
    let mut writer = db.pool.begin().await.unwrap();
    writer.execute(db.sql("UPDATE rheo.items SET n = 1 WHERE id = 11")).await.unwrap();
    writer.execute(db.sql("UPDATE rheo.items SET id = 99 WHERE id = 12")).await.unwrap();
    let commit = async {
        until("the rows before it", async || records(&log, S).await.len() == 10).await;
        // A backfill that kept its locks while it waited would deadlock here.
        writer.execute(db.sql("UPDATE rheo.items SET n = 1 WHERE id = 10")).await.unwrap();
        writer.commit().await.unwrap();
    };
    let (rows, ()) = tokio::join!(log.add_capture(&items, S).backfill().into_future(), commit);
    assert_eq!(rows.unwrap(), 20);
    assert_replay_rebuilds(&db, &log, &items, "id").await;
    db.finish().await;
}

/// Also asserts that each change follows from the version before it.
pub(super) async fn assert_replay_rebuilds(db: &Db, log: &Log, table: &str, key: &str) -> usize {
    let (records, mut rebuilt) = (records(log, S).await, BTreeMap::new());
    for record in &records {
        let (key, change) = (record.key().unwrap().to_owned(), record.decode::<Value>().unwrap());
        let before = match &change["new"] {
            Value::Null => rebuilt.remove(&key),
            new => rebuilt.insert(key, new.clone()),
        };
        let follows = &change[if record.header("backfill").is_some() { "new" } else { "old" }];
        assert!(
            before.as_ref().is_none_or(|before| before == follows),
            "{change} after {before:?}"
        );
    }
    let rows = db.all::<String>(&format!("SELECT to_jsonb(t)::text FROM {table} t")).await;
    let rows = rows.iter().map(|row| serde_json::from_str::<Value>(row).unwrap());
    assert!(rebuilt == rows.map(|row| (row[key].to_string(), row)).collect::<BTreeMap<_, _>>());
    records.len()
}

#[tokio::test]
async fn replaying_a_capture_backfilled_under_pgbench_rebuilds_the_table() {
    let db = Db::shared().await;
    let log = db.log(4).await;
    let pgbench = async |arguments: &[&str]| {
        let output = db.program("pgbench").args(arguments).arg(&db.server_url).output().await;
        let output = output.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    pgbench(&["-i"]).await;
    let rows = (load_time().as_secs() * 3000).min(100_000);
    db.run(&format!("DELETE FROM rheo.pgbench_accounts WHERE aid > {rows}")).await;

    // Beside pgbench's own transaction, one that deletes, inserts and changes keys.
    let script = tempfile::NamedTempFile::new().unwrap();
    let churn = format!(
        "\\set aid random(0, {rows} / 4 - 1) * 4 + :client_id + 1
         UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;
         DELETE FROM pgbench_accounts WHERE aid = -:aid;
         UPDATE pgbench_accounts SET aid = -aid WHERE aid = :aid AND aid % 3 = 0;
         INSERT INTO pgbench_accounts VALUES (:aid, 1, 0) ON CONFLICT DO NOTHING;"
    );
    std::fs::write(&script, churn).unwrap();
    let script = script.path().to_str().unwrap();

    let (started, done) = (Instant::now(), Cell::new(false));
    let load = async {
        while !done.get() || started.elapsed() < load_time() {
            pgbench(&["-n", "-c4", "-T1", "-b", "tpcb-like", "-f", script]).await;
        }
    };
    let table = db.qualify("rheo.pgbench_accounts");
    let capture = async {
        until("pgbench", async || db.one("SELECT EXISTS (TABLE rheo.pgbench_history)").await).await;
        let backfilled = log.add_capture(&table, S).backfill().await.unwrap();
        done.set(true);
        backfilled
    };
    let ((), backfilled) = tokio::join!(load, capture);
    let events = assert_replay_rebuilds(&db, &log, &table, "aid").await;
    assert!(events as u64 > backfilled, "pgbench changed nothing");
    println!("{events} events, of which {backfilled} were backfilled");
    db.finish().await;
}
