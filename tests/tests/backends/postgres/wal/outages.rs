//! Readers that freeze, are killed or are cut off in the middle of their work.

use std::sync::Arc;

use rheo_core::store::MemoryStore;
use rheo_tests::faulty::{Call, Fault, FaultyStore};

use super::*;

/// A capture with one change, and a reader whose append of it has met `fault`.
struct Stuck {
    /// Its log has the same store as the reader's, and no fault.
    shop: Shop,
    store: Arc<FaultyStore>,
    reader: Reader,
}

impl Stuck {
    async fn on(shop: Shop, fault: Fault) -> Self {
        let memory = Arc::new(MemoryStore::default());
        let store = FaultyStore::new(memory.clone());
        let faulty = Shop::at(shop.url.clone(), Log::new(store.clone()));
        let shop = Shop::at(shop.url, Log::new(memory));
        shop.add("items").await.unwrap();
        shop.run("INSERT INTO items VALUES (1)").await;
        store.on_next(1, Call::Append, fault);
        let reader = faulty.start_reader();
        until("the append", async || store.frozen() == 1).await;
        Self { shop, store, reader }
    }
}

/// A database whose server ends a reader that is silent for three seconds.
async fn impatient_shop() -> Shop {
    let shop = Shop::with(ITEMS).await;
    let database = shop.value("current_database()").await;
    shop.run(&format!("ALTER DATABASE {database} SET wal_sender_timeout = '3s'")).await;
    shop
}

/// How many events the stream has ever been given.
async fn appended(shop: &Shop) -> u64 {
    shop.log.stream(S).await.unwrap().partitions[0].head
}

async fn await_empty_stream(shop: &Shop) {
    until("retention to get every event", async || {
        shop.log.trim(S).keep(0).await.unwrap().retained == 0
    })
    .await;
}

#[tokio::test]
async fn retention_makes_no_change_come_again_after_a_kill() {
    let Stuck { shop, reader, .. } = Stuck::on(Shop::with(ITEMS).await, Fault::FreezeReply).await;
    shop.await_events(1).await;
    reader.1.abort();
    shop.log.trim(S).keep(0).await.unwrap();

    // A reader that is running lets retention follow it.
    let reader = shop.start_reader();
    shop.run("INSERT INTO items VALUES (2)").await;
    until("the second change", async || appended(&shop).await >= 2).await;
    await_empty_stream(&shop).await;
    reader.stop().await;
    assert_eq!(appended(&shop).await, 2);
    assert!(shop.log.groups(S).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_frozen_reader_that_wakes_after_a_takeover_stores_nothing_again() {
    let Stuck { shop, store, reader } = Stuck::on(Shop::with(ITEMS).await, Fault::Freeze).await;
    // As the server does at its timeout.
    assert_eq!(shop.of_slot("pg_terminate_backend(active_pid)").await, "t");
    shop.run("UPDATE items SET note = 'newer'").await;
    assert_eq!(keys(&shop.catch_up().await), [1, 1]);
    shop.log.trim(S).keep(1).await.unwrap();

    reader.0.cancel();
    store.heal();
    reader.stop().await;
    assert_eq!(appended(&shop).await, 2);

    shop.captures.remove("items").await.unwrap();
    await_empty_stream(&shop).await;
}

#[tokio::test]
async fn a_reader_that_starts_during_a_removal_leaves_no_group() {
    let url = Shop::with(ITEMS).await.url;
    let memory = Arc::new(MemoryStore::default());
    let store = FaultyStore::new(memory.clone());
    let faulty = Shop::at(url.clone(), Log::new(store.clone()));
    let shop = Shop::at(url, Log::new(memory));
    shop.add("items").await.unwrap();
    store.on_next(1, Call::SwapCatalog, Fault::Freeze);
    let reading = tokio::spawn(faulty.captures.run().until_caught_up().into_future());
    until("the reader to begin its group", async || store.frozen() == 1).await;
    shop.captures.remove("items").discard_unread().await.unwrap();

    store.heal();
    within("the reader to end", reading).await.unwrap().unwrap();
    assert!(shop.log.groups(S).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_reader_keeps_its_slot_and_confirms_nothing_while_the_log_hangs() {
    let Stuck { shop, store, reader } = Stuck::on(impatient_shop().await, Fault::Freeze).await;
    let confirmed = shop.of_slot("confirmed_flush_lsn").await;
    let has_outlived = "(SELECT now() - backend_start > '4s' FROM pg_stat_activity \
                        WHERE pid = active_pid)";
    until("the timeout to pass", async || shop.of_slot(has_outlived).await == "t").await;
    assert_eq!(shop.of_slot("confirmed_flush_lsn").await, confirmed);

    store.heal();
    shop.await_events(1).await;
    reader.stop().await;
    assert_eq!(keys(&shop.catch_up().await), [1]);
}

#[tokio::test]
async fn a_reader_replaces_a_connection_that_has_gone_silent() {
    let shop = impatient_shop().await;
    let (proxy, url) = Proxy::for_url(&shop.url).await;
    let distant = Shop::at(url, shop.log.clone());
    distant.add("items").await.unwrap();
    let reader = distant.start_reader();
    shop.run("INSERT INTO items VALUES (1)").await;
    shop.await_events(1).await;

    proxy.set(Mode::Swallow);
    shop.run("INSERT INTO items VALUES (2)").await;
    until("the server to let go", async || shop.of_slot("active").await == "f").await;
    proxy.set(Mode::Pass);
    shop.await_events(2).await;
    reader.stop().await;
    assert_eq!(keys(&records(&shop.log, S).await), [1, 2]);
}
