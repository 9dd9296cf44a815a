//! The events that changes become.

use super::*;

/// Captures `table` both ways, runs `sql`, backfills, and compares the two streams.
async fn assert_same_both_ways(shop: &Shop, log: &PostgresLog, table: &str, sql: &[&str]) {
    let by_trigger = format!("{table} by trigger");
    for stream in [table, &by_trigger] {
        log.create_stream(stream).max_payload(20_000).await.unwrap();
    }
    log.add_capture(table, &by_trigger).await.unwrap();
    shop.add(table).await.unwrap();
    for statement in sql {
        shop.run(statement).await;
    }
    log.add_capture(table, &by_trigger).backfill().await.unwrap();
    shop.add(table).backfill().await.unwrap();
    shop.try_to_catch_up().await.unwrap();
    shop.run(&format!("DELETE FROM {table}; TRUNCATE {table}")).await;
    shop.try_to_catch_up().await.unwrap();

    let (expected, found) = (records(log, &by_trigger).await, records(log, table).await);
    assert!(expected.len() > sql.len() && expected.len() == found.len());
    for (expected, found) in lines(&expected).into_iter().zip(lines(&found)) {
        assert_eq!(found, expected);
    }
    for (expected, found) in expected.iter().zip(&found) {
        assert!(expected.headers().all(|(name, value)| found.header(name) == Some(value)));
    }
}

#[tokio::test]
async fn every_type_gives_the_payloads_of_trigger_capture() {
    let (shop, log) = Shop::with(include_str!("types.sql")).await.with_own_log().await;
    let left_out = "SELECT string_agg(typname::text, ' ') FROM pg_type \
        WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm') \
          AND typarray <> 0 AND oid NOT IN (SELECT type::oid FROM samples)";
    assert_eq!(shop.value(left_out).await, "gtsvector", "only that one takes no input");

    // None of these may show in an event.
    let database = shop.value("current_database()").await;
    for setting in [
        "TimeZone = 'Asia/Kathmandu'",
        "DateStyle = 'German'",
        "IntervalStyle = 'iso_8601'",
        "extra_float_digits = -3",
        "bytea_output = 'escape'",
        "xmloption = 'document'",
    ] {
        shop.run(&format!("ALTER DATABASE {database} SET {setting}")).await;
    }
    let changes = [
        "CALL insert_samples()",
        r#"UPDATE everything SET "Odd ""name""" = 'changed'"#,
        "UPDATE everything SET id = -id WHERE id % 10 = 0",
    ];
    assert_same_both_ways(&shop, &log, "everything", &changes).await;
}

#[tokio::test]
async fn keys_and_oversized_rows_are_those_of_trigger_capture() {
    let tables = "CREATE TABLE named (id text PRIMARY KEY, note text); \
        CREATE TABLE several (at timestamptz, note text, n float8, tags text[], PRIMARY KEY (n, tags, at)); \
        ALTER TABLE named REPLICA IDENTITY FULL; ALTER TABLE several REPLICA IDENTITY FULL";
    let (shop, log) = Shop::with(tables).await.with_own_log().await;
    let changes = [
        r#"INSERT INTO named VALUES (''), ('"a"\'), (repeat('k', 1025)), (repeat('k', 30000))"#,
        "UPDATE named SET note = repeat('n', 15000) WHERE length(id) < 2000",
        "UPDATE named SET note = note || '!'",
    ];
    assert_same_both_ways(&shop, &log, "named", &changes).await;
    let changes = [
        "INSERT INTO several VALUES ('2026-03-02 13:04+02', 'a', 1e20, '{x,NULL}')",
        "UPDATE several SET n = 0.5",
    ];
    assert_same_both_ways(&shop, &log, "several", &changes).await;
}

#[tokio::test]
async fn only_committed_changes_arrive_each_with_its_transaction() {
    let shop = Shop::with(ITEMS).await;
    shop.add("items").await.unwrap();
    shop.run("BEGIN; INSERT INTO items VALUES (1); ROLLBACK").await;
    let (mut first, before) = (shop.connect().await, Timestamp::now());
    first.execute("BEGIN; INSERT INTO items VALUES (2)").await.unwrap();
    shop.run("INSERT INTO items VALUES (3)").await;
    let rest = "SAVEPOINT s; INSERT INTO items VALUES (4); ROLLBACK TO s; \
                INSERT INTO items VALUES (5); COMMIT";
    first.execute(rest).await.unwrap();

    let found = shop.catch_up().await;
    assert_eq!(keys(&found), [3, 2, 5]);
    let transaction = shop.value("SELECT xmin FROM items WHERE id = 2").await;
    for record in &found[1..] {
        assert_eq!(record.header("table"), Some("public.items"));
        assert_eq!(record.header("transaction"), Some(transaction.as_str()));
        assert_eq!(record.header("committed_at"), Some(record.time().to_string().as_str()));
        assert!((before..Timestamp::now()).contains(&record.time()));
    }
}

#[tokio::test]
async fn a_large_transaction_of_rows_that_share_lsns_arrives_whole() {
    let shop = Shop::with(ITEMS).await;
    shop.add("items").await.unwrap();
    // More than one read of the socket, and more than the appender's queue holds.
    shop.run("COPY items (id) FROM PROGRAM 'seq 20000'").await;
    assert_eq!(keys(&shop.catch_up().await), Vec::from_iter(1..=20_000));
}

#[tokio::test]
async fn a_large_value_that_is_not_sent_is_listed_and_never_null() {
    let table = "CREATE TABLE items (id integer PRIMARY KEY, n integer, note text); \
                 ALTER TABLE items ALTER note SET STORAGE EXTERNAL; \
                 INSERT INTO items VALUES (1, 1, repeat('x', 5000)), (9, 9, NULL)";
    let shop = Shop::with(table).await;
    shop.add("items").await.unwrap();
    shop.run("UPDATE items SET n = 2 WHERE id = 1; UPDATE items SET id = 2 WHERE id = 1").await;
    shop.run("DELETE FROM items WHERE id = 9").await;
    shop.run("ALTER TABLE items REPLICA IDENTITY FULL; UPDATE items SET n = 3").await;

    let found = shop.catch_up().await;
    let expected = [
        r#"update 1 {"old":null,"new":{"n": 2, "id": 1},"unchanged":["note"]}"#,
        r#"delete 1 {"old":{"id": 1},"new":null}"#,
        r#"insert 2 {"old":null,"new":{"n": 2, "id": 2},"unchanged":["note"]}"#,
        r#"delete 9 {"old":{"id": 9},"new":null}"#,
    ];
    assert_eq!(lines(&found[..4]), expected);
    assert_eq!(found[2].header("old_key"), Some("1"));
    let row = |n| serde_json::json!({ "id": 2, "n": n, "note": "x".repeat(5000) });
    assert_eq!(payload(&found[4]), serde_json::json!({ "old": row(2), "new": row(3) }));
}

#[tokio::test]
async fn each_event_has_the_columns_of_its_own_time() {
    let shop = Shop::with(ITEMS).await;
    shop.run("CREATE TYPE pair AS (a integer); CREATE TYPE mood AS ENUM ('sad')").await;
    shop.add("items").await.unwrap();
    for sql in [
        "ALTER TABLE items ADD n integer DEFAULT 7; INSERT INTO items VALUES (1, 'a')",
        "ALTER TABLE items RENAME id TO code; INSERT INTO items VALUES (2, 'b')",
        "ALTER TABLE items ALTER n TYPE text; INSERT INTO items VALUES (3, 'c', '8')",
        "ALTER TABLE items DROP note, DROP n, ADD p pair, ADD m mood[]",
        "INSERT INTO items VALUES (4, '(1)', '{sad}')",
        // The type of one of those values changes, and the other's goes.
        "ALTER TYPE pair ADD ATTRIBUTE b integer; DROP TYPE mood CASCADE",
        "INSERT INTO items VALUES (5, '(1,2)')",
    ] {
        shop.run(sql).await;
    }
    let expected = [
        r#"insert 1 {"old":null,"new":{"n": 7, "id": 1, "note": "a"}}"#,
        r#"insert 2 {"old":null,"new":{"n": 7, "code": 2, "note": "b"}}"#,
        r#"insert 3 {"old":null,"new":{"n": "8", "code": 3, "note": "c"}}"#,
        r#"insert 4 {"old":null,"new":{"m": "{sad}", "p": "(1)", "code": 4}}"#,
        r#"insert 5 {"old":null,"new":{"p": {"a": 1, "b": 2}, "code": 5}}"#,
    ];
    assert_eq!(lines(&shop.catch_up().await), expected);
}

#[tokio::test]
async fn a_type_that_takes_the_name_of_another_is_converted_as_itself() {
    let table = "CREATE TYPE mood AS ENUM ('sad'); \
                 CREATE TABLE items (id integer PRIMARY KEY, moods mood[])";
    let shop = Shop::with(table).await;
    shop.add("items").await.unwrap();
    let reader = shop.start_reader();
    shop.run("INSERT INTO items VALUES (1, '{sad}')").await;
    shop.await_events(1).await;
    let replace = "ALTER TYPE mood RENAME TO old_mood; CREATE TYPE mood AS ENUM ('sad', 'glad'); \
                   ALTER TABLE items ALTER moods TYPE mood[] USING moods::text::mood[]";
    shop.run(replace).await;
    shop.run("INSERT INTO items VALUES (2, '{glad}')").await;
    shop.await_events(2).await;
    reader.stop().await;
    let found = records(&shop.log, S).await;
    assert_eq!(payload(&found[1])["new"]["moods"], serde_json::json!(["glad"]));
}

#[tokio::test]
async fn an_omitted_column_stays_out_under_any_name() {
    let table = "CREATE TABLE items (id integer PRIMARY KEY, secret text, note text); \
                 ALTER TABLE items REPLICA IDENTITY FULL; INSERT INTO items VALUES (1, 'hunter', 'a')";
    let shop = Shop::with(table).await;
    shop.add("items").omit(["secret"]).backfill().await.unwrap();
    shop.catch_up().await;
    shop.run("ALTER TABLE items RENAME secret TO hidden; ALTER TABLE items RENAME note TO remark")
        .await;
    shop.run("UPDATE items SET remark = 'b'").await;
    shop.catch_up().await;
    shop.run("ALTER TABLE items ADD moved text; UPDATE items SET moved = hidden").await;
    shop.run("ALTER TABLE items DROP hidden; DELETE FROM items").await;

    refused(shop.try_to_catch_up().await, ErrorKind::Diverged, r#"a new column, "moved""#);
    let expected = [
        r#"insert 1 {"old":null,"new":{"id": 1, "note": "a"}}"#,
        r#"update 1 {"old":{"id": 1, "remark": "a"},"new":{"id": 1, "remark": "b"}}"#,
        r#"update 1 {"old":{"id": 1, "remark": "b"},"new":{"id": 1, "remark": "b"}}"#,
        r#"delete 1 {"old":{"id": 1, "remark": "b"},"new":null}"#,
    ];
    assert_eq!(lines(&records(&shop.log, S).await), expected);
}

#[tokio::test]
async fn an_omitted_column_does_not_pass_for_a_dropped_one_or_for_a_later_one() {
    let shop =
        Shop::with("CREATE TABLE items (id integer PRIMARY KEY, note text, secret text)").await;
    shop.add("items").omit(["secret"]).await.unwrap();
    for sql in [
        "ALTER TABLE items DROP note; ALTER TABLE items RENAME secret TO note",
        "INSERT INTO items VALUES (2, 'hunter')",
        "ALTER TABLE items DROP note",
        "ALTER TABLE items ADD note text",
    ] {
        shop.run(sql).await;
    }
    shop.add("items").omit(["secret"]).include(["note"]).await.unwrap();
    shop.run("INSERT INTO items VALUES (3, 'b')").await;
    let expected = [
        r#"insert 2 {"old":null,"new":{"id": 2}}"#,
        r#"insert 3 {"old":null,"new":{"id": 3, "note": "b"}}"#,
    ];
    assert_eq!(lines(&shop.catch_up().await), expected);
}

#[tokio::test]
async fn a_new_column_stays_out_until_an_add_names_it() {
    let shop = Shop::with(ITEMS).await;
    shop.add("items").omit(["note"]).await.unwrap();
    shop.run("ALTER TABLE items RENAME note TO hidden; ALTER TABLE items ADD a int, ADD b int")
        .await;
    shop.run("INSERT INTO items VALUES (1, 'hunter', 2, 3)").await;
    let remedy = "`rheo capture add public.items --omit a --omit b --omit hidden --via wal";
    refused(shop.try_to_catch_up().await, ErrorKind::Diverged, remedy);
    refused(shop.add("items").omit(["note"]).backfill().await, ErrorKind::Conflict, remedy);
    let unhide = shop.add("items").omit(["note"]).include(["hidden"]);
    refused(unhide.await, ErrorKind::Conflict, "leaving out");

    let added = shop.add("items").omit(["a", "hidden"]).include(["b"]).backfill().await.unwrap();
    assert_eq!(added.omitted, ["a", "hidden"]);
    shop.catch_up().await;
    shop.run("UPDATE items SET b = 4").await;
    let expected = [
        r#"insert 1 {"old":null,"new":{"id": 1}}"#,
        r#"insert 1 {"old":null,"new":{"b": 3, "id": 1}}"#,
        r#"update 1 {"old":{"b": 3, "id": 1},"new":{"b": 4, "id": 1}}"#,
    ];
    assert_eq!(lines(&shop.catch_up().await), expected);
}

#[tokio::test]
async fn a_column_that_came_and_went_does_not_pass_for_one_that_is_included() {
    let shop = Shop::with(ITEMS).await;
    shop.add("items").omit(["note"]).await.unwrap();
    shop.run("ALTER TABLE items ADD moved text; INSERT INTO items VALUES (1, 'hunter', 'hunter')")
        .await;
    shop.run("ALTER TABLE items DROP moved, ADD n integer").await;
    shop.add("items").omit(["note"]).include(["n"]).await.unwrap();
    shop.run("INSERT INTO items VALUES (2, 'hunter', 7)").await;
    let expected = [
        r#"insert 1 {"old":null,"new":{"id": 1}}"#,
        r#"insert 2 {"old":null,"new":{"n": 7, "id": 2}}"#,
    ];
    assert_eq!(lines(&shop.catch_up().await), expected);
}

#[tokio::test]
async fn a_partitioned_table_is_captured_as_one() {
    let table = "CREATE TABLE items (id integer PRIMARY KEY, note text) PARTITION BY RANGE (id); \
                 CREATE TABLE low (note text, id integer NOT NULL); \
                 ALTER TABLE items ATTACH PARTITION low FOR VALUES FROM (0) TO (10); \
                 ALTER TABLE items REPLICA IDENTITY FULL; INSERT INTO items VALUES (1, 'a')";
    let shop = Shop::with(table).await;
    let remedy = "ALTER TABLE public.low REPLICA IDENTITY FULL";
    refused(shop.add("items").await, ErrorKind::Invalid, remedy);
    shop.run(remedy).await;
    shop.add("items").backfill().await.unwrap();
    shop.catch_up().await;
    for sql in [
        // A new partition does not inherit the replica identity.
        "CREATE TABLE high PARTITION OF items FOR VALUES FROM (10) TO (20)",
        "UPDATE items SET id = 11",
        "DELETE FROM items",
        "INSERT INTO items VALUES (2, 'b')",
        "TRUNCATE low",
        "TRUNCATE items",
    ] {
        shop.run(sql).await;
    }
    let expected = [
        r#"insert 1 {"old":null,"new":{"id": 1, "note": "a"}}"#,
        r#"delete 1 {"old":{"id": 1, "note": "a"},"new":null}"#,
        r#"insert 11 {"old":null,"new":{"id": 11, "note": "a"}}"#,
        r#"delete 11 {"old":{"id": 11},"new":null}"#,
        r#"insert 2 {"old":null,"new":{"id": 2, "note": "b"}}"#,
        r#"truncate - {"old":null,"new":null}"#,
    ];
    assert_eq!(lines(&shop.catch_up().await), expected);
}

#[tokio::test]
async fn truncate_is_one_event_in_each_partition_of_the_stream() {
    let shop = Shop::with(ITEMS).await;
    shop.log.create_stream(S).partitions(7).await.unwrap();
    shop.add("items").await.unwrap();
    shop.run("TRUNCATE items").await;
    let found = shop.catch_up().await;
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| it.position().partition())),
        [0, 1, 2, 3, 4, 5, 6]
    );
}
