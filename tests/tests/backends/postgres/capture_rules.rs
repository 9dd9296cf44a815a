//! A capture never fails the application's write, keeps each row's changes in order, and takes any
//! primary key.

use rheo_postgres::{ErrorKind, prelude::*};
use rheo_tests::servers::{shared, url};
use serde_json::{Value, json};
use sqlx::Executor;

use super::{
    Db, S,
    capture::{assert_replay_rebuilds, changes, table},
    records, refused,
};

/// A type whose cast to JSON fails for one value, as PostGIS's does for a curve.
const SHAPE: &str = "CREATE TYPE rheo.shape AS ENUM ('line', 'curve');
    CREATE FUNCTION rheo.shape_json(shape rheo.shape) RETURNS json LANGUAGE plpgsql AS $$ BEGIN
        IF shape = 'curve' THEN RAISE internal_error; END IF;
        RETURN '[0, 1]';
    END $$;
    CREATE CAST (rheo.shape AS json) WITH FUNCTION rheo.shape_json";

#[tokio::test]
async fn a_value_with_no_json_form_arrives_as_text_unless_it_is_omitted() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    db.run(SHAPE).await;
    db.run(
        "CREATE TABLE rheo.items (id rheo.shape PRIMARY KEY, n integer, hidden rheo.shape, raw json);
         INSERT INTO rheo.items VALUES ('line', NULL, 'curve', '\"\\u0000\"')",
    )
    .await;
    log.add_capture(&db.qualify("rheo.items"), S).omit(["hidden", "raw"]).backfill().await.unwrap();
    db.run("INSERT INTO rheo.items VALUES ('curve', 1); DELETE FROM rheo.items WHERE n = 1").await;
    let curve = json!({ "id": "curve", "n": 1 });
    let expected = json!([
        ["insert", "[0, 1]", { "old": null, "new": { "id": [0, 1], "n": null } }],
        ["insert", "curve", { "old": null, "new": curve }],
        ["delete", "curve", { "old": curve, "new": null }],
    ]);
    assert_eq!(changes(&log, S).await, expected);
    db.finish().await;
}

#[tokio::test]
async fn a_generated_column_has_its_value() {
    let db = Db::shared().await;
    let version = db.one::<i32>("SELECT current_setting('server_version_num')::integer").await;
    let kind = if version >= 180_000 { "VIRTUAL" } else { "STORED" };
    let columns = format!(
        "id integer PRIMARY KEY, n integer, share numeric(4, 1) GENERATED ALWAYS AS (10.0 / n) {kind}"
    );
    let (log, items) = table(&db, 1, &columns).await;
    log.add_capture(&items, S).await.unwrap();
    db.run("INSERT INTO rheo.items VALUES (1, 3), (2, NULL); UPDATE rheo.items SET n = 4").await;
    assert_eq!(changes(&log, S).await[0][2]["new"]["share"], 3.3);
    assert_eq!(assert_replay_rebuilds(&db, &log, &items, "id").await, 4);
    if kind == "VIRTUAL" {
        db.run("INSERT INTO rheo.items VALUES (3, 0)").await;
        assert_eq!(changes(&log, S).await[4][2]["new"], json!({ "id": 3, "n": 0 }));
    }
    db.finish().await;
}

#[tokio::test]
async fn renamed_columns_stay_kept_or_omitted_even_when_they_swap_names() {
    let db = Db::shared().await;
    let (log, items) = table(&db, 1, "id integer PRIMARY KEY, mail text, secret text").await;
    log.add_capture(&items, S).omit(["secret"]).await.unwrap();
    let mut old = db.pool.begin().await.unwrap();
    old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    db.run(
        "ALTER TABLE rheo.items RENAME mail TO email; ALTER TABLE rheo.items RENAME secret TO mail",
    )
    .await;
    old.execute(db.sql("INSERT INTO rheo.items VALUES (1, 'a', 'hidden')")).await.unwrap();
    old.commit().await.unwrap();
    assert_eq!(changes(&log, S).await[0][2]["new"], json!({ "id": 1, "email": "a" }));
    assert!(log.health().await.is_ok());
    db.finish().await;
}

/// Each case is the trigger of a table `items (id, n)`, or none, and a statement that sets it off.
#[tokio::test]
async fn inner_statements_do_not_reorder_a_rows_changes() {
    let earlier = "UPDATE rheo.items SET n = n + 1 WHERE id < NEW.id";
    let insert = "INSERT INTO rheo.items SELECT id, 0 FROM generate_series(11, 15) id";
    let cases = [
        ("BEFORE INSERT", earlier, insert),
        ("AFTER INSERT", "UPDATE rheo.items SET n = n + 1 WHERE id > NEW.id", insert),
        ("BEFORE INSERT", "DELETE FROM rheo.items WHERE id = NEW.id - 1", insert),
        ("BEFORE INSERT", "DELETE FROM rheo.items WHERE id = NEW.id", "INSERT INTO rheo.items VALUES (1, 5), (2, 5)"),
        ("BEFORE UPDATE", earlier, "UPDATE rheo.items SET n = n + 10"),
        ("BEFORE UPDATE", "UPDATE rheo.items SET n = 7 WHERE id > 100", "UPDATE rheo.items SET id = id + 100"),
        ("BEFORE DELETE", "INSERT INTO rheo.items VALUES (OLD.id - 1, 9)", "DELETE FROM rheo.items"),
        ("AFTER TRUNCATE", "", &format!("WITH new AS ({insert} RETURNING id) SELECT rheo.bump(id) FROM new")),
        ("AFTER TRUNCATE", "", "SELECT rheo.bump(1), rheo.bump(1); ALTER TABLE rheo.items ALTER n TYPE bigint;
                                DELETE FROM rheo.items WHERE id = 1; INSERT INTO rheo.items VALUES (1, 3)"),
    ];
    let db = Db::shared().await;
    let (log, items) = table(&db, 2, "id integer PRIMARY KEY, n integer").await;
    log.add_capture(&items, S).await.unwrap();
    db.run(
        "CREATE FUNCTION rheo.bump(at integer) RETURNS void LANGUAGE sql
         AS 'UPDATE rheo.items SET n = n + 1 WHERE id = at'",
    )
    .await;
    for (when, body, statement) in cases {
        db.run("DELETE FROM rheo.items; INSERT INTO rheo.items VALUES (1, 0), (2, 0), (3, 0)")
            .await;
        let level = if body.is_empty() { "STATEMENT" } else { "ROW" };
        let body = if body.is_empty() { "NULL" } else { body };
        db.run(&format!(
            "CREATE FUNCTION rheo.meddle() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN {body}; RETURN coalesce(NEW, OLD); END';
             CREATE TRIGGER meddle {when} ON rheo.items FOR EACH {level}
             WHEN (pg_trigger_depth() = 0) EXECUTE FUNCTION rheo.meddle();
             {statement};
             DROP FUNCTION rheo.meddle CASCADE"
        ))
        .await;
        assert_each_change_follows(&records(&log, S).await, statement);
        assert_replay_rebuilds(&db, &log, &items, "id").await;
    }
    assert_eq!(db.one::<i64>("SELECT count(*) FROM rheo.row_changes").await, 0);
    db.finish().await;
}

/// Each key's changes form one chain from no row at all, and their times do not go back.
fn assert_each_change_follows(records: &[Record], what: &str) {
    let mut latest = std::collections::BTreeMap::new();
    for record in records {
        let change = record.decode::<Value>().unwrap();
        let before = latest.insert(record.key(), (change["new"].clone(), record.time()));
        let (row, time) = before.unwrap_or((Value::Null, Timestamp::MIN));
        assert!(row == change["old"] && time <= record.time(), "{what}: {change} after {row}");
    }
}

#[tokio::test]
async fn keeping_order_causes_no_serialization_failure() {
    let db = Db::shared().await;
    let (log, items) = table(&db, 1, "id integer PRIMARY KEY, n integer").await;
    log.add_capture(&items, S).await.unwrap();
    let mut writers = [db.pool.begin().await.unwrap(), db.pool.begin().await.unwrap()];
    for round in 0..3 {
        for (id, writer) in writers.iter_mut().enumerate() {
            let begin =
                if round == 0 { "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;" } else { "" };
            let upsert = format!(
                "{begin} DO $$ BEGIN INSERT INTO rheo.items VALUES ({id}, 0)
                 ON CONFLICT (id) DO UPDATE SET n = {round}; END $$"
            );
            writer.execute(db.sql(&upsert)).await.unwrap();
        }
    }
    for writer in writers {
        writer.commit().await.unwrap();
    }
    assert_eq!(assert_replay_rebuilds(&db, &log, &items, "id").await, 6);
    db.finish().await;
}

#[tokio::test]
async fn a_backfill_takes_every_row_whatever_the_keys_type() {
    // An extension belongs to a whole database.
    let (outer, name) = (Db::shared().await, shared::unique_name());
    outer.run(&format!("CREATE DATABASE {name} TEMPLATE template0 LOCALE 'C'")).await;
    outer.run(&format!("ALTER DATABASE {name} SET extra_float_digits = -10")).await;
    let db = Db::at(&url::with_database(&outer.server_url, &name));
    let log = db.log(1).await;
    db.run(
        "CREATE SCHEMA aside; CREATE EXTENSION citext SCHEMA aside;
         CREATE DOMAIN aside.login AS aside.citext NOT NULL;
         CREATE TYPE aside.pair AS (a integer, b text)",
    )
    .await;
    let mixed_case = "CASE n % 2 WHEN 0 THEN 'a' ELSE 'A' END || n";
    let keys = [
        ("aside.citext", mixed_case),
        ("aside.login", mixed_case),
        ("aside.pair", "(n, NULL)::aside.pair"),
        ("float8", "1 + n * 1e-14"),
        ("jsonb", "CASE n WHEN 1 THEN 'null' ELSE to_jsonb(n) END"),
        ("text[]", "ARRAY['it''s %s', n::text]"),
    ];
    for (index, (kind, value)) in keys.into_iter().enumerate() {
        let (table, stream) = (format!("t{index}"), format!("s{index}"));
        db.run(&format!(
            "CREATE TABLE {table} (id {kind} PRIMARY KEY);
             INSERT INTO {table} SELECT {value} FROM generate_series(1, 520) n"
        ))
        .await;
        assert_eq!(log.add_capture(&table, &stream).backfill().await.unwrap(), 520, "{kind}");
        let records = records(&log, &stream).await;
        let keys: std::collections::BTreeSet<_> =
            records.iter().map(|record| record.key()).collect();
        assert_eq!(keys.len(), 520, "{kind}");
    }
    db.run("CREATE TABLE empty (id aside.login PRIMARY KEY)").await;
    assert_eq!(log.add_capture("empty", S).backfill().await.unwrap(), 0);
    outer.run(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
}

#[tokio::test]
async fn a_write_under_the_replica_role_is_captured() {
    let db = Db::shared().await;
    let (log, items) = table(&db, 1, "id integer PRIMARY KEY").await;
    log.add_capture(&items, S).await.unwrap();
    db.run("SET LOCAL session_replication_role = replica; INSERT INTO rheo.items VALUES (1)").await;
    assert_eq!(records(&log, S).await.len(), 1);
    db.finish().await;
}

/// It is here so that the oldest server runs it too. The rest of capture from the WAL is in `wal/`.
#[tokio::test]
async fn capture_from_the_wal_needs_version_14() {
    let db = Db::shared().await;
    let captures = rheo_wal::Captures::new(Log::memory()).source(&db.url).unwrap();
    let outcome = captures.add("no_such_table", "s").await;
    match db.one::<bool>("SELECT current_setting('server_version_num')::integer < 140000").await {
        true => refused(outcome, ErrorKind::Unsupported, "needs 14 or later"),
        false => refused(outcome, ErrorKind::NotFound, "does not exist"),
    };
}
