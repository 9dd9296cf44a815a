//! A capture's slot is listed for as long as it exists, and only that capture drops it.

use super::*;

async fn has_slot(shop: &Shop, slot: &str) -> bool {
    let exists = format!("EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{slot}')");
    shop.value(&exists).await == "t"
}

/// The one capture's slot, once its `add` waits for an open transaction.
async fn await_half_made(shop: &Shop) -> String {
    let is_waiting =
        "EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())";
    until("the slot to be begun", async || shop.value(is_waiting).await == "t").await;
    shop.capture().await.slot
}

#[tokio::test]
async fn an_add_that_is_killed_leaves_its_slot_on_the_list() {
    let shop = Shop::with(ITEMS).await;
    let mut writer = shop.connect().await;
    writer.execute("BEGIN; INSERT INTO items VALUES (1)").await.unwrap();
    let adding = tokio::spawn(shop.add("items").into_future());
    let slot = await_half_made(&shop).await;
    adding.abort();
    assert!(adding.await.unwrap_err().is_cancelled());
    writer.execute("COMMIT").await.unwrap();

    until("its WAL to show", async || shop.capture().await.retained_bytes.is_some()).await;
    assert!(shop.capture().await.fault.unwrap().contains("add it again"));
    let added = shop.add("items").await.unwrap();
    assert!(added.slot != slot && !has_slot(&shop, &slot).await);
    assert_eq!(shop.value("SELECT count(*) FROM pg_publication").await, "1");
}

#[tokio::test]
async fn a_remove_waits_for_an_add_that_is_under_way() {
    let shop = Shop::with(ITEMS).await;
    let mut writer = shop.connect().await;
    writer.execute("BEGIN; INSERT INTO items VALUES (1)").await.unwrap();
    let adding = tokio::spawn(shop.add("items").into_future());
    let slot = await_half_made(&shop).await;
    let removing = tokio::spawn(shop.captures.remove("items").into_future());
    let waits = "EXISTS (SELECT FROM pg_locks JOIN pg_database d ON d.oid = database \
                 WHERE locktype = 'advisory' AND NOT granted AND datname = current_database())";
    until("the removal to wait", async || shop.value(waits).await == "t").await;
    writer.execute("COMMIT").await.unwrap();

    within("the removal", removing).await.unwrap().unwrap();
    // The `add` may look at its capture before it has gone, or after.
    within("the addition", adding).await.unwrap().ok();
    assert!(!has_slot(&shop, &slot).await && shop.captures.list().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_remove_stores_the_unread_changes_unless_it_is_told_to_discard_them() {
    let shop = Shop::with(&format!("{ITEMS}; INSERT INTO items VALUES (1), (2)")).await;
    shop.add("items").backfill().await.unwrap();
    shop.run("DELETE FROM items WHERE id = 1").await;
    shop.captures.remove("items").await.unwrap();
    assert_eq!(keys(&records(&shop.log, S).await), [1]);

    let slot = shop.add("items").await.unwrap().slot;
    shop.run("DELETE FROM items").await;
    shop.log.delete_stream(S).await.unwrap();
    refused(shop.captures.remove("items").await, ErrorKind::Unavailable, "--discard-unread");
    assert!(has_slot(&shop, &slot).await);
    shop.captures.remove("items").discard_unread().await.unwrap();
    assert!(!has_slot(&shop, &slot).await);
}

#[tokio::test]
async fn a_capture_that_has_lost_its_checkpoints_still_drops_its_slot() {
    let shop = Shop::with(ITEMS).await;
    let slot = shop.add("items").await.unwrap().slot;
    shop.log.delete_stream(&slot.replace("rheo_", "rheo.wal-captures.")).await.unwrap();
    shop.captures.remove("items").await.unwrap();
    assert!(!has_slot(&shop, &slot).await);
}

#[tokio::test]
async fn a_copy_of_the_database_leaves_the_slot_of_the_original_alone() {
    let (shop, other) = (Shop::with(ITEMS).await, Shop::with(ITEMS).await);
    let at = |url: &str| Captures::new(shop.log.clone()).own_database(url).unwrap();
    let slot = at(&shop.url).add("items", S).timeout(PATIENCE).await.unwrap().slot;

    // A copy has the same log, on the same server.
    let copy = at(&other.url);
    assert!(copy.list().await.unwrap()[0].fault.as_ref().unwrap().contains("is gone"));
    copy.remove("items").await.unwrap();
    assert!(has_slot(&shop, &slot).await);
}
