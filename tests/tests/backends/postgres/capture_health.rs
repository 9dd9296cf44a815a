//! What a capture cannot see is shown as broken, with a remedy that works.

use rheo_postgres::{Problem, prelude::*};
use rheo_tests::wait::until;

use super::{Db, G, S, capture::table, records};
use crate::telemetry::Counters;

/// The fault of the one capture that has any, which `health` must report too.
async fn fault(log: &PostgresLog) -> String {
    let captures = log.captures().await.unwrap();
    let listed: Vec<_> = captures.iter().filter_map(|capture| capture.fault()).collect();
    assert_eq!(log.broken_captures().await.unwrap().len(), listed.len());
    match log.health().await.problems() {
        [Problem::Capture { fault, .. }] if listed == [fault] => fault.clone(),
        [] if listed.is_empty() => String::new(),
        other => panic!("{other:?} beside {listed:?}"),
    }
}

const PARTITIONED: &str =
    "CREATE TABLE rheo.items (id integer PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE rheo.low PARTITION OF rheo.items FOR VALUES FROM (0) TO (10);
    CREATE TABLE rheo.high PARTITION OF rheo.items FOR VALUES FROM (10) TO (20)";

const PLAIN: &str = "CREATE TABLE rheo.items (id integer PRIMARY KEY)";

const DROP_ALL: &str = "DROP TABLE IF EXISTS rheo.items, rheo.old, rheo.low, rheo.high CASCADE";

#[tokio::test]
async fn missed_changes_are_shown_until_a_backfill_makes_up_for_them() {
    let db = Db::shared().await;
    let (log, items) = (db.log(1).await, db.qualify("rheo.items"));
    let renamed = format!("ALTER TABLE rheo.items RENAME TO old; {PLAIN}");
    let toggled =
        "ALTER TABLE rheo.items DISABLE TRIGGER ALL; ALTER TABLE rheo.items ENABLE TRIGGER ALL";
    for (create, damage, words) in [
        (PLAIN, &*format!("DROP TABLE rheo.items; {PLAIN}"), "triggers are gone"),
        (PLAIN, &renamed, "was renamed"),
        (PLAIN, "ALTER TABLE rheo.items DISABLE TRIGGER ALL", "is disabled"),
        (PLAIN, toggled, "disabled and enabled again"),
        (PARTITIONED, "ALTER TABLE rheo.low DISABLE TRIGGER ALL", "is disabled"),
        (PARTITIONED, "TRUNCATE rheo.low", "low was truncated"),
        (PARTITIONED, "ALTER TABLE rheo.items DETACH PARTITION rheo.high", "detached"),
        (PARTITIONED, "ALTER TABLE rheo.items ATTACH PARTITION rheo.old DEFAULT", "attached"),
    ] {
        db.run(create).await;
        if create == PARTITIONED {
            db.run("CREATE TABLE rheo.old (LIKE rheo.items)").await;
        }
        log.add_capture(&items, S).await.unwrap();
        assert_eq!(fault(&log).await, "");

        db.run(damage).await;
        let (found, remedy) = (fault(&log).await, format!("add {items} --stream {S} --backfill`"));
        assert!(found.contains(words) && found.ends_with(&remedy), "{damage}: {found}");
        log.add_capture(&items, S).await.unwrap();
        assert!(fault(&log).await.contains("no backfill since"), "{damage}");
        let before = records(&log, S).await.len();
        db.run("INSERT INTO rheo.items VALUES (1)").await;
        assert_eq!(records(&log, S).await.len(), before + 1, "{damage}");
        log.add_capture(&items, S).backfill().await.unwrap();
        assert_eq!(fault(&log).await, "", "{damage}");

        // A table that has been replaced must feed the stream no longer.
        log.remove_capture(&items).await.unwrap();
        assert_eq!(db.one::<i64>("SELECT count(*) FROM rheo._capture_triggers()").await, 0);
        db.run(DROP_ALL).await;
    }
    db.finish().await;
}

#[tokio::test]
async fn a_table_that_changes_beyond_a_captures_sight_is_shown() {
    let db = Db::shared().await;
    let (log, items) = table(&db, 1, "id integer PRIMARY KEY, n integer, secret text").await;
    log.add_capture(&items, S).omit(["secret"]).await.unwrap();
    for (change, words, undo) in [
        ("ADD extra text", "new columns such as \"extra\"", "DROP extra"),
        ("DROP CONSTRAINT items_pkey", "give it a primary key", "ADD PRIMARY KEY (id)"),
        (
            "DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (n)",
            "primary key has changed",
            "DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (id)",
        ),
        ("SET UNLOGGED", "make it logged", "SET LOGGED"),
    ] {
        db.run(&format!("ALTER TABLE rheo.items {change}")).await;
        assert!(fault(&log).await.contains(words), "{change}: {}", fault(&log).await);
        assert!(fault(&log).await.contains("--omit secret"), "{change}: {}", fault(&log).await);
        db.run("INSERT INTO rheo.items VALUES (1, 1); DELETE FROM rheo.items").await;
        db.run(&format!("ALTER TABLE rheo.items {undo}")).await;
        assert_eq!(fault(&log).await, "", "{undo}");
    }
    db.run("CREATE TABLE rheo.child () INHERITS (rheo.items)").await;
    assert!(fault(&log).await.contains("inherit"));

    db.run("DROP TABLE rheo.items CASCADE").await;
    assert!(fault(&log).await.contains("the table is gone"));
    log.remove_capture("items").await.unwrap();
    assert_eq!(log.captures().await.unwrap(), []);
    db.finish().await;
}

#[tokio::test]
async fn a_primary_key_that_takes_the_place_of_a_dropped_one_is_shown() {
    let db = Db::shared().await;
    let (log, items) = table(&db, 1, "id integer PRIMARY KEY, uid uuid NOT NULL").await;
    log.add_capture(&items, S).await.unwrap();
    for change in ["DROP id, ADD PRIMARY KEY (uid)", "RENAME uid TO id"] {
        db.run(&format!("ALTER TABLE rheo.items {change}")).await;
        assert!(fault(&log).await.contains("primary key has changed"), "{change}");
    }
    // Mending something else does not hide it.
    db.run("ALTER TABLE rheo.items DISABLE TRIGGER ALL").await;
    log.add_capture(&items, S).backfill().await.unwrap();
    assert!(fault(&log).await.contains("primary key has changed"));
    db.finish().await;
}

#[tokio::test]
async fn everyday_upkeep_breaks_nothing() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    db.run(PARTITIONED).await;
    log.add_capture(&db.qualify("rheo.items"), S).await.unwrap();
    for sql in [
        "INSERT INTO rheo.items VALUES (1); UPDATE rheo.items SET id = 11",
        "TRUNCATE rheo.items",
        "CREATE TABLE rheo.rest PARTITION OF rheo.items DEFAULT",
        "VACUUM FULL rheo.items, rheo.captures",
        "ALTER TABLE rheo.items ADD n integer; ALTER TABLE rheo.items ALTER n TYPE bigint",
        "ALTER TABLE rheo.items RENAME id TO number; ALTER TABLE rheo.items RENAME TO things",
    ] {
        db.run(sql).await;
        assert_eq!(fault(&log).await, "", "{sql}");
    }
    db.finish().await;
}

#[tokio::test]
async fn a_process_that_consumes_counts_broken_captures_unasked() {
    let metrics = Counters::default();
    let _installed = metrics::set_default_local_recorder(&metrics);
    let db = Db::shared().await;
    let (log, items) = table(&db, 1, "id integer PRIMARY KEY").await;
    log.add_capture(&items, S).await.unwrap();
    let broken = || metrics.gauge(&format!("rheo_broken_captures {}", db.schema));
    assert_eq!(broken(), 0.0);
    db.run("DROP TABLE rheo.items").await;
    let _consumer = log.consumer(S, G).await.unwrap();
    until("the metric", async || broken() == 1.0).await;
    db.finish().await;
}
