//! Payments race their timeouts, while the processes that host the processors are killed.

use std::{collections::BTreeMap, time::Duration};

use rheo_core::prelude::*;
use rheo_tests::{
    fixtures::{MongoDatabase, MongoStandalone, PostgresSchema, RedisPrefix, SqliteFile},
    orders::{Change, Order},
    suite::Fixture,
    totals::{Database, RATES, open_log, sums},
    wait::{until, within},
};
use tokio::{process::Command, time::sleep};

use crate::{database::Backend, storm};

const ORDERS: usize = 1000;

/// How many times a process is killed, at even steps as the orders come due.
const KILLS: usize = 6;

pub(crate) async fn run(backend: Backend) {
    // A workflow's step is many commands on MongoDB, and several syncs of the disk on Redis.
    let on_slower = if storm::is_long() { ORDERS } else { ORDERS / 10 };
    match backend {
        Backend::Sqlite => race::<SqliteFile, SqliteFile>(ORDERS).await,
        Backend::Postgres => race::<PostgresSchema, PostgresSchema>(ORDERS).await,
        Backend::Mongo => race::<MongoDatabase, MongoDatabase>(on_slower).await,
        Backend::MongoStandalone => race::<MongoStandalone, SqliteFile>(on_slower).await,
        Backend::Redis => race::<RedisPrefix, SqliteFile>(on_slower).await,
    }
}

/// The log is in an `F`, and the read model in an `M`.
async fn race<F: Fixture, M: Fixture>(total: usize) {
    let (here, there) = (F::create().await, M::create().await);
    let urls = [here.url().unwrap(), there.url().unwrap()];
    let (log, model) = (open_log(urls[0]).await, Database::open(urls[1]).await);
    log.create_stream(RATES).partitions(2).scheduled_events().await.unwrap();
    log.update_group("rates.rheo-scheduled", "sender").lease(Duration::from_secs(3)).await.unwrap();
    let worker = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rates-worker"));
        command.arg("--orders").args(urls).kill_on_drop(true).spawn().unwrap()
    };
    let (mut workers, mut random) = ([worker(), worker()], fastrand::Rng::with_seed(3));

    // Each payment sets out as its order comes due, and so does the workflow's cancellation.
    let (orders, due) =
        (log.entities::<Order>(RATES), log.tail(RATES).event_type("Due").await.unwrap());
    let placed = (0..total).map(|n| Change::event(Change::Placed, &n.to_string()));
    for batch in Vec::from_iter(placed).chunks(100) {
        log.append(RATES, batch.to_vec()).await.unwrap();
    }
    let pay = async |due: rheo_core::Result<Record>| {
        let order = due.unwrap().key().unwrap().to_owned();
        if !order.ends_with('0') {
            _ = orders.execute(&order, order.clone()).await.unwrap();
        }
    };
    let mut payments = std::pin::pin!(due.map(pay).buffer_unordered(8));
    for count in 1..=total {
        within("an order to come due", payments.next()).await.unwrap();
        if count % (total / (KILLS + 1) + 1) == 0 {
            sleep(Duration::from_millis(random.u64(..20))).await;
            let doomed = &mut workers[random.usize(..2)];
            doomed.kill().await.unwrap();
            *doomed = worker();
        }
    }

    let left = async || log.lags(RATES).await.unwrap().iter().map(|it| it.lag()).sum::<u64>();
    // Twice in a row, since the workflow's last act may be to give the projector more.
    while let before @ 1.. = left().await.max(left().await) {
        until("the processors to go on", async || left().await != before).await;
    }
    let records = log.query(RATES).by_position().await.unwrap();
    let mut histories = BTreeMap::<_, Vec<_>>::new();
    records.iter().for_each(|it| histories.entry(it.key()).or_default().push(it.event_type()));
    for (order, history) in &histories {
        assert!(
            matches!(history[..], ["Placed", "Due", "Paid" | "Cancelled"]),
            "{order:?}: {history:?}"
        );
    }
    assert_eq!(histories.len(), total);
    assert_eq!(model.sums().await, sums(records.iter().map(Record::event)));
    for worker in &mut workers {
        worker.kill().await.unwrap();
    }
    log.close().await.unwrap();
    here.destroy().await;
    there.destroy().await;
}
