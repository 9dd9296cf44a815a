//! Readers that come and go, and captures that cannot go on.

use super::*;

/// A capture's slot and its checkpoint at one moment, each of which can be put back.
struct Moment<'a> {
    shop: &'a Shop,
    slot: String,
    checkpoint: Record,
}

impl<'a> Moment<'a> {
    async fn now(shop: &'a Shop) -> Self {
        let slot = shop.capture().await.slot;
        shop.run(&format!("SELECT pg_copy_logical_replication_slot('{slot}', '{slot}_copy')"))
            .await;
        let stream = slot.replace("rheo_", "rheo.wal-captures.");
        Self { shop, slot, checkpoint: records(&shop.log, &stream).await.pop().unwrap() }
    }

    async fn restore_slot(&self) {
        let slot = &self.slot;
        drop_slot(self.shop, slot).await;
        let copy = format!("SELECT pg_copy_logical_replication_slot('{slot}_copy', '{slot}')");
        self.shop.run(&copy).await;
    }

    async fn restore_checkpoint(&self) {
        let again = self.checkpoint.event().clone().with_id(shared::unique_name());
        self.shop.log.append(self.checkpoint.stream(), [again]).await.unwrap();
    }
}

/// The server may still be ending the last reader's process.
async fn drop_slot(shop: &Shop, slot: &str) {
    let drop = format!("SELECT pg_drop_replication_slot('{slot}')");
    until("the slot to be free", async || shop.attempt(&drop).await.is_ok()).await;
}

#[tokio::test]
async fn what_comes_again_is_not_stored_again_though_retention_has_removed_it() {
    let shop = Shop::with(ITEMS).await;
    shop.add("items").backfill().await.unwrap();
    let start = Moment::now(&shop).await;
    shop.run("INSERT INTO items VALUES (1), (2)").await;
    assert_eq!(keys(&shop.catch_up().await), [1, 2, 1, 2]);
    shop.run("UPDATE items SET id = 3 WHERE id = 1").await;
    shop.catch_up().await;

    // The reader was killed before any checkpoint.
    shop.log.trim(S).keep(1).await.unwrap();
    start.restore_slot().await;
    start.restore_checkpoint().await;
    shop.run("INSERT INTO items VALUES (4)").await;
    assert_eq!(keys(&shop.catch_up().await), [3, 4]);

    // The server crashed before it had saved the slot.
    shop.log.trim(S).keep(0).await.unwrap();
    start.restore_slot().await;
    shop.run("INSERT INTO items VALUES (5)").await;
    assert_eq!(keys(&shop.catch_up().await), [5]);
}

#[tokio::test]
async fn a_second_reader_waits_and_takes_over() {
    let shop = Shop::with(ITEMS).await;
    assert_eq!(shop.add("items").await.unwrap().state, State::NoReader);
    let first = shop.start_reader();
    shop.run("INSERT INTO items VALUES (1)").await;
    shop.await_events(1).await;
    let second = shop.start_reader();
    shop.run("INSERT INTO items VALUES (2)").await;
    // A third finds the slot taken, and waits for the first to catch up.
    assert_eq!(keys(&shop.catch_up().await), [1, 2]);
    assert_eq!(shop.capture().await.state, State::Running);

    first.1.abort();
    shop.run("INSERT INTO items VALUES (3)").await;
    shop.await_events(3).await;
    second.stop().await;
    assert_eq!(keys(&shop.catch_up().await), [1, 2, 3]);
}

#[tokio::test]
async fn a_quiet_table_keeps_no_wal_and_removing_it_leaves_nothing() {
    let (shop, _log) = Shop::with(ITEMS).await.with_own_log().await;
    let slot = shop.add("items").await.unwrap().slot;
    shop.run("CREATE TABLE busy AS SELECT generate_series(1, 50000)").await;
    let end = shop.value("pg_current_wal_lsn()").await;
    let capture = shop.capture().await;
    assert!(capture.retained_bytes > Some(1 << 20) && !capture.delay.unwrap().is_zero());

    let has_passed = format!(
        "SELECT restart_lsn > '{end}' FROM pg_replication_slots WHERE slot_name = '{slot}'"
    );
    until("the slot to move on", async || {
        // Postgres looks for a new start of a slot only at the records that this writes.
        shop.run("CHECKPOINT").await;
        // Nor do the log's own writes come back.
        assert!(shop.catch_up().await.is_empty());
        shop.value(&has_passed).await == "t"
    })
    .await;

    let reader = shop.start_reader();
    until("a reader", async || shop.capture().await.state == State::Running).await;
    shop.captures.remove("items").await.unwrap();
    reader.stop().await;
    let left = format!(
        "(SELECT count(*) FROM pg_publication) + \
         (SELECT count(*) FROM pg_replication_slots WHERE slot_name = '{slot}')"
    );
    assert_eq!(shop.value(&left).await, "0");
    assert!(shop.captures.list().await.unwrap().is_empty());
    refused(shop.captures.remove("items").await, ErrorKind::NotFound, "is not captured");
}

#[tokio::test]
async fn a_lost_slot_stops_the_capture_until_it_is_added_anew() {
    let shop = Shop::with(ITEMS).await;
    drop_slot(&shop, &shop.add("items").await.unwrap().slot).await;
    shop.run("INSERT INTO items VALUES (1)").await;
    shop.assert_broken("is gone").await;
    let ended = within("the run to end", shop.start_reader().1).await.unwrap();
    refused(ended, ErrorKind::Diverged, "is gone");
    refused(shop.add("items").await, ErrorKind::Conflict, "is gone");

    shop.captures.remove("public.items").await.unwrap();
    shop.add("items").backfill().await.unwrap();
    assert_eq!(keys(&shop.catch_up().await), [1]);
}

#[tokio::test]
async fn a_log_that_is_behind_its_slot_stops_the_capture() {
    let shop = Shop::with(ITEMS).await;
    shop.add("items").await.unwrap();
    let start = Moment::now(&shop).await;
    shop.run("INSERT INTO items VALUES (1)").await;
    shop.catch_up().await;
    start.restore_checkpoint().await;
    shop.assert_broken("The log was restored").await;
}

#[tokio::test]
async fn a_table_that_is_no_longer_the_captured_one_is_reported_after_its_last_changes() {
    for (sql, words) in [
        ("DROP TABLE items", "was dropped"),
        ("ALTER TABLE items RENAME TO old; CREATE TABLE items (id integer)", "has taken its name"),
        ("ALTER TABLE items DROP CONSTRAINT items_pkey", "primary key has changed"),
        (
            "ALTER PUBLICATION $ DROP TABLE items; ALTER PUBLICATION $ ADD TABLE items",
            "publication",
        ),
        ("DROP PUBLICATION $; INSERT INTO items VALUES (2)", "publication"),
        ("ALTER TABLE items DROP id; INSERT INTO items VALUES ('a')", "its primary key"),
    ] {
        let shop = Shop::with(ITEMS).await;
        let slot = shop.add("items").await.unwrap().slot;
        shop.run("INSERT INTO items VALUES (1)").await;
        shop.run(&sql.replace('$', &slot)).await;
        shop.assert_broken(words).await;
        assert_eq!(keys(&records(&shop.log, S).await), [1], "{sql}");
        shop.captures.remove("items").await.unwrap();
    }
}
