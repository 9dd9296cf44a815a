//! What a capture that omits a column makes of migrations that its reader has not seen yet.

use std::time::Duration;

use tokio::time::sleep;

use super::*;

/// A capture that omits `secret`.
async fn omitting_secret() -> Shop {
    let shop =
        Shop::with("CREATE TABLE items (id integer PRIMARY KEY, secret text, note text)").await;
    shop.add("items").omit(["secret"]).await.unwrap();
    shop
}

/// The new row of each event, once the reader has caught up. A new column may have broken the capture.
async fn new_rows(shop: &Shop) -> Vec<String> {
    if let Err(error) = shop.try_to_catch_up().await {
        assert_eq!(error.kind(), ErrorKind::Diverged, "{error}");
    }
    let new_row = |record: &Record| {
        let mut row = payload(record)["new"].take();
        row.sort_all_objects();
        row.to_string()
    };
    records(&shop.log, S).await.iter().map(new_row).collect()
}

/// How many transactions have committed in the database. Each query of a reader is one.
async fn commits(shop: &Shop) -> u64 {
    // A process reports its count when it ends.
    let processes = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()";
    until("the other sessions to end", async || shop.value(processes).await == "1").await;
    // Before version 15, a query may be given counts that are up to half a second old.
    sleep(Duration::from_millis(600)).await;
    let count = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()";
    shop.value(count).await.parse().unwrap()
}

#[tokio::test]
async fn a_drop_that_began_before_a_row_and_committed_after_it_lets_no_secret_out() {
    let shop = omitting_secret().await;
    shop.run("ALTER TABLE items RENAME secret TO x; INSERT INTO items VALUES (1, 'hunter', 'a')")
        .await;
    shop.catch_up().await;
    let mut migration = shop.connect().await;
    migration.execute("BEGIN; SELECT pg_current_xact_id()").await.unwrap();
    shop.run("INSERT INTO items VALUES (2, 'hunter', 'b')").await;
    let rest = "ALTER TABLE items DROP x; ALTER TABLE items RENAME note TO x; \
                ALTER TABLE items ADD note text; COMMIT";
    migration.execute(rest).await.unwrap();
    assert_eq!(new_rows(&shop).await, [r#"{"id":1,"note":"a"}"#, r#"{"id":2}"#]);

    // The next reader knows that this row came after the drop.
    shop.run("INSERT INTO items VALUES (3, 'c', 'undecided')").await;
    assert_eq!(new_rows(&shop).await[2], r#"{"id":3,"x":"c"}"#);
}

#[tokio::test]
async fn a_secret_that_borrowed_the_name_of_a_kept_column_stays_out() {
    let shop = omitting_secret().await;
    for sql in [
        "ALTER TABLE items RENAME note TO tmp; ALTER TABLE items RENAME secret TO note",
        "INSERT INTO items VALUES (1, 'hunter', 'a')",
        "ALTER TABLE items DROP note; ALTER TABLE items RENAME tmp TO note",
        "ALTER TABLE items ADD tmp text",
    ] {
        shop.run(sql).await;
    }
    assert_eq!(new_rows(&shop).await, [r#"{"id":1}"#]);
}

#[tokio::test]
async fn a_secret_stays_out_when_its_table_is_dropped() {
    let shop = Shop::with("CREATE TABLE items (id integer PRIMARY KEY, note text, x text)").await;
    shop.add("items").omit(["x"]).await.unwrap();
    shop.run("ALTER TABLE items DROP note; ALTER TABLE items RENAME x TO note").await;
    shop.run("ALTER TABLE items ADD x text; INSERT INTO items VALUES (1, 'hunter')").await;
    shop.run("DROP TABLE items").await;
    assert_eq!(new_rows(&shop).await, [r#"{"id":1}"#]);
}

#[tokio::test]
async fn a_column_that_a_migration_leaves_alone_is_in_every_event() {
    let shop = omitting_secret().await;
    shop.run("INSERT INTO items VALUES (1, 'hunter', 'a')").await;
    shop.run("ALTER TABLE items DROP secret, ADD hash text").await;
    shop.run("INSERT INTO items VALUES (2, 'b', 'hunter')").await;
    assert_eq!(new_rows(&shop).await, [r#"{"id":1,"note":"a"}"#, r#"{"id":2,"note":"b"}"#]);
}

#[tokio::test]
async fn a_column_is_withheld_only_until_the_position_at_which_the_drop_was_seen() {
    let shop = omitting_secret().await;
    shop.run("ALTER TABLE items DROP secret, ADD n integer, ALTER note SET NOT NULL").await;
    shop.run("INSERT INTO items VALUES (1, 'a', 7)").await;
    shop.add("items").omit(["secret"]).include(["n"]).await.unwrap();
    shop.run("INSERT INTO items VALUES (2, 'b', 8)").await;
    assert_eq!(new_rows(&shop).await, [r#"{"id":1,"n":7}"#, r#"{"id":2,"n":8,"note":"b"}"#]);
}

#[tokio::test]
async fn a_last_column_that_was_dropped_long_ago_withholds_nothing() {
    let shop = omitting_secret().await;
    shop.run("ALTER TABLE items ADD old text; ALTER TABLE items DROP old").await;
    shop.run("ALTER TABLE items ADD n integer").await;
    shop.add("items").omit(["secret"]).include(["n"]).await.unwrap();
    shop.run("INSERT INTO items VALUES (1, 'hunter', 'a', 7)").await;
    shop.run("ALTER TABLE items RENAME note TO remark").await;
    assert_eq!(new_rows(&shop).await, [r#"{"id":1,"n":7,"note":"a"}"#]);
}

#[tokio::test]
async fn a_drop_behind_a_backlog_costs_no_query_for_each_transaction() {
    const BACKLOG: &str = "DO $$ BEGIN FOR id IN 1..500 LOOP \
        INSERT INTO items VALUES (id, 'hunter', 'a'); COMMIT; END LOOP; END $$";
    for (migration, first_row) in [
        ("ALTER TABLE items ADD tmp text; ALTER TABLE items DROP tmp", r#"{"id":1,"note":"a"}"#),
        ("ALTER TABLE items DROP note, ADD note text", r#"{"id":1}"#),
    ] {
        let shop = omitting_secret().await;
        shop.run(BACKLOG).await;
        shop.run(migration).await;
        let before = commits(&shop).await;
        let rows = new_rows(&shop).await;
        assert_eq!((rows.len(), rows[0].as_str()), (500, first_row));
        let queries = commits(&shop).await - before;
        assert!((1..500).contains(&queries), "{queries} queries after {migration}");
    }
}
