//! What is refused when a capture is added.

use rheo_tests::servers::PgBouncer;

use super::*;

#[tokio::test]
async fn a_table_that_would_fail_its_writes_or_miss_changes_is_refused() {
    let tables = "CREATE TABLE keyless (id integer); \
        CREATE TABLE deferred (id integer PRIMARY KEY DEFERRABLE); \
        CREATE TABLE nothing (id integer PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING; \
        CREATE TABLE indexed (id integer PRIMARY KEY, code text NOT NULL UNIQUE); \
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_code_key; \
        CREATE UNLOGGED TABLE fleeting (id integer PRIMARY KEY); \
        CREATE TABLE parent (id integer PRIMARY KEY); CREATE TABLE heir () INHERITS (parent); \
        CREATE VIEW shown AS SELECT 1";
    let (shop, _log) = Shop::with(&format!("{ITEMS}; {tables}")).await.with_own_log().await;
    for (table, words) in [
        ("keyless", "Give it a primary key"),
        ("deferred", "not deferrable"),
        ("nothing", "`ALTER TABLE public.nothing REPLICA IDENTITY FULL`"),
        ("indexed", "`ALTER TABLE public.indexed REPLICA IDENTITY FULL`"),
        ("fleeting", "not in the WAL"),
        ("parent", "inherit from it"),
        ("shown", "not a table"),
        ("rheo.log", "Rheo's own"),
        ("rheo.streams", "Rheo's own"),
    ] {
        refused(shop.add(table).await, ErrorKind::Invalid, words);
    }
    refused(shop.add("items").omit(["id"]).await, ErrorKind::Invalid, "primary key");
    refused(shop.add("items").omit(["Note"]).await, ErrorKind::Invalid, "no column \"Note\"");
    refused(shop.add("no such").await, ErrorKind::NotFound, "does not exist");
    assert_eq!(shop.value("SELECT count(*) FROM pg_publication").await, "0");
    assert!(shop.log.streams().await.unwrap().is_empty());

    // The same again changes nothing, even at the same time, and other settings are refused.
    let (first, second) =
        tokio::join!(shop.add("items").into_future(), shop.add("items").into_future());
    assert_eq!(first.unwrap().slot, second.unwrap().slot);
    refused(shop.add("items").omit(["note"]).await, ErrorKind::Conflict, "leaving out");
    refused(shop.captures.add("items", "other").await, ErrorKind::Conflict, "into stream");
}

#[tokio::test]
async fn a_generated_column_is_sent_or_left_out_and_never_fails_an_update() {
    let table = "CREATE TABLE items (id integer PRIMARY KEY, n integer, \
                     twice integer GENERATED ALWAYS AS (2 * n) STORED); \
                 ALTER TABLE items REPLICA IDENTITY FULL; INSERT INTO items VALUES (1, 1)";
    let shop = Shop::with(table).await;
    let expected = if shop.value("current_setting('server_version_num')::integer >= 180000").await
        == "t"
    {
        shop.run("ALTER TABLE items ADD thrice integer GENERATED ALWAYS AS (3 * n) VIRTUAL").await;
        refused(shop.add("items").omit(["thrice"]).await, ErrorKind::Invalid, "refuse its updates");
        shop.run("ALTER TABLE items DROP thrice").await;
        shop.add("items").await.unwrap();
        serde_json::json!({ "id": 1, "n": 2, "twice": 4 })
    } else {
        refused(shop.add("items").await, ErrorKind::Invalid, "--omit");
        shop.add("items").omit(["twice"]).await.unwrap();
        serde_json::json!({ "id": 1, "n": 2 })
    };
    shop.run("UPDATE items SET n = 2").await;
    assert_eq!(payload(&shop.catch_up().await[0])["new"], expected);
}

#[tokio::test]
async fn a_table_of_any_name_is_captured_and_removed_under_any_spelling() {
    let name = r#""it's; $1"."a.""b"" {}""#;
    let table = format!(
        r#"CREATE SCHEMA "it's; $1"; CREATE TABLE {name} ("the ""id""" integer PRIMARY KEY, "x,y" text);
           INSERT INTO {name} VALUES (1, 'hunter')"#
    );
    let shop = Shop::with(&table).await;
    let add = shop.captures.add(name, S).omit(["x,y"]).backfill().timeout(PATIENCE);
    assert_eq!(add.await.unwrap().table, name);
    let found = shop.catch_up().await;
    assert_eq!(lines(&found), [r#"insert 1 {"old":null,"new":{"the \"id\"": 1}}"#]);
    assert_eq!(found[0].header("table"), Some(name));

    shop.run(&format!(
        "ALTER TABLE {name} RENAME TO plain; UPDATE \"it's; $1\".plain SET \"x,y\" = ''"
    ))
    .await;
    assert_eq!(shop.catch_up().await[1].header("table"), Some(name));
    shop.captures.remove(r#""it's; $1".PLAIN"#).await.unwrap();
    assert_eq!(shop.value("SELECT count(*) FROM pg_publication").await, "0");
}

#[tokio::test]
#[ignore = "it needs PgBouncer: run `tests/run --matrix postgres-pgbouncer`"]
async fn a_pooler_is_refused_with_the_remedy() {
    let pooler = PgBouncer::start(shared::logical_postgres().await).await;
    let shop = Shop::at(pooler.url(), Log::memory());
    refused(shop.add("items").await, ErrorKind::Unsupported, "the server's own address");
}
