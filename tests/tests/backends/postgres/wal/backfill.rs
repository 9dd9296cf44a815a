//! The rows that a table already has.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use super::*;

#[tokio::test]
async fn a_backfill_waits_for_a_locked_row_and_goes_on_after_a_kill() {
    let shop = Shop::with(ITEMS).await;
    shop.run("INSERT INTO items SELECT generate_series(1, 1000), 'old'").await;
    shop.run("ANALYZE items").await;
    shop.add("items").backfill().await.unwrap();
    let mut writer = shop.connect().await;
    writer.execute("BEGIN; UPDATE items SET note = 'new' WHERE id = 501").await.unwrap();

    let reader = shop.start_reader();
    shop.await_events(500).await;
    // Live changes pass it, and the rows that it has read are free.
    shop.run("UPDATE items SET note = 'new' WHERE id = 500").await;
    shop.await_events(501).await;
    until("the list to show its progress", async || {
        let capture = shop.capture().await;
        let backfill = capture.backfill.unwrap();
        (capture.state, backfill.rows, backfill.estimate) == (State::Backfilling, 500, Some(1000))
    })
    .await;
    reader.1.abort();
    writer.execute("COMMIT").await.unwrap();

    let shown = Arc::new(Mutex::new(Vec::new()));
    let seen = shown.clone();
    let run = shop.captures.run().until_caught_up();
    let run =
        run.on_progress(move |_, backfill| seen.lock().unwrap().push(backfill.map(|it| it.rows)));
    within("the backfill", run).await.unwrap();
    assert_eq!(shown.lock().unwrap().last(), Some(&None));
    assert_eq!(shop.capture().await.backfill, None);

    let found = records(&shop.log, S).await;
    let expected = (1..=500).chain([500, 501]).chain(501..=1000);
    assert_eq!(keys(&found), Vec::from_iter(expected));
    assert_eq!(found[502].header("backfill"), Some("true"));
    assert_eq!(payload(&found[502])["new"]["note"], "new");
}

#[tokio::test]
async fn a_backfill_follows_the_order_of_any_key_and_can_be_run_again() {
    let table = "CREATE EXTENSION citext; \
        CREATE TABLE items (name citext, n integer, PRIMARY KEY (name, n)); \
        INSERT INTO items SELECT chr(65 + n % 26 + 32 * (n % 2)), n FROM generate_series(1, 700) n";
    let shop = Shop::with(table).await;
    for expected in [700, 1400] {
        shop.add("items").backfill().await.unwrap();
        assert_eq!(shop.catch_up().await.len(), expected);
    }
    assert_eq!(shop.log.query(S).per_key().count().await.unwrap(), 700);
}

/// Backfills the rows 1 to 4, and has a transaction that holds it up at row 3 run `sql`.
async fn interrupt(shop: &Shop, sql: &str) -> Vec<Record> {
    shop.run("INSERT INTO items SELECT generate_series(1, 4), repeat('x', 5000)").await;
    shop.add("items").backfill().await.unwrap();
    let mut writer = shop.connect().await;
    writer.execute("BEGIN; SELECT FROM items WHERE id = 3 FOR UPDATE").await.unwrap();
    let reader = shop.start_reader();
    shop.await_events(2).await;
    writer.execute(AssertSqlSafe(format!("{sql}; COMMIT"))).await.unwrap();
    reader.stop().await;
    shop.catch_up().await
}

#[tokio::test]
async fn a_row_whose_key_moves_behind_a_backfill_still_arrives_whole() {
    let table = "CREATE TABLE items (id integer PRIMARY KEY, note text); \
                 ALTER TABLE items ALTER note SET STORAGE EXTERNAL";
    let found = interrupt(&Shop::with(table).await, "UPDATE items SET id = 0 WHERE id = 4").await;
    let moved = Vec::from_iter(found.iter().filter(|it| it.key() == Some("0")).map(payload));
    assert_eq!(moved.len(), 2);
    assert_eq!(moved[0]["unchanged"][0], "note");
    assert_eq!(moved[1]["new"]["note"], "x".repeat(5000));
}

#[tokio::test]
async fn no_row_from_before_a_truncate_is_backfilled_after_it() {
    let sql = "TRUNCATE items; INSERT INTO items VALUES (1), (9)";
    let found = interrupt(&Shop::with(ITEMS).await, sql).await;
    assert_eq!(keys(&found[..2]), [1, 2]);
    assert_eq!(found[2].event_type(), "truncate");
    assert_eq!(keys(&found[3..]), [1, 9, 9]);
}

#[tokio::test]
async fn the_steps_of_a_backfill_grow_though_the_source_is_far_away() {
    let shop = Shop::with(ITEMS).await;
    shop.run("INSERT INTO items SELECT generate_series(1, 1000)").await;
    let (proxy, url) = Proxy::for_url(&shop.url).await;
    let distant = Shop::at(url, shop.log.clone());
    distant.add("items").backfill().await.unwrap();
    proxy.set(Mode::Delay(Duration::from_millis(15)));
    let found = distant.catch_up().await;
    assert_eq!(found.len(), 1000);
    let steps = found.chunk_by(|a, b| a.header("transaction") == b.header("transaction")).count();
    assert!(steps < 100, "{steps} steps");
}

#[tokio::test]
async fn no_other_role_can_pass_a_message_off_as_a_row() {
    let shop = Shop::with(ITEMS).await;
    let slot = shop.add("items").backfill().await.unwrap().slot;
    let step = r#"{"number":0,"columns":[{"name":"id","type_id":23,"number":1,"is_guess":false}]}"#;
    shop.run(&format!(
        r#"SELECT pg_logical_emit_message(true, '{slot}', content)
           FROM unnest(ARRAY['{step}', '["1"]']) content"#
    ))
    .await;
    assert!(shop.catch_up().await.is_empty());
}

#[tokio::test]
async fn a_backfill_that_fails_says_why_and_holds_up_no_change() {
    let shop = Shop::with(ITEMS).await;
    let role = shared::unique_name();
    shop.run(&format!(
        "CREATE ROLE {role} LOGIN REPLICATION; ALTER TABLE items OWNER TO {role}; \
         GRANT CREATE ON DATABASE {} TO {role}; INSERT INTO items VALUES (1)",
        shop.value("current_database()").await
    ))
    .await;
    let owner = Shop::at(url::with_parameter(&shop.url, "user", &role), shop.log.clone());
    owner.add("items").backfill().await.unwrap();
    shop.run("ALTER TABLE items ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY").await;
    shop.run("INSERT INTO items VALUES (2)").await;

    refused(owner.try_to_catch_up().await, ErrorKind::Denied, "its backfill has stopped");
    assert_eq!(keys(&records(&shop.log, S).await), [2]);
    assert!(owner.capture().await.fault.unwrap().contains("row-level security"));
    // So does a run that waits for another reader.
    until("a free slot", async || shop.of_slot("active").await == "f").await;
    let reader = owner.start_reader();
    until("a reader", async || shop.of_slot("active").await == "t").await;
    refused(owner.try_to_catch_up().await, ErrorKind::Database, "its backfill has stopped");
    reader.stop().await;

    shop.run("ALTER TABLE items DISABLE ROW LEVEL SECURITY").await;
    assert_eq!(keys(&owner.catch_up().await), [2, 1, 2]);
    assert_eq!(owner.capture().await.fault, None);
}
