//! MongoDB on three nodes and on two shards, and a Redis Cluster. `tests/run --cluster` runs these;
//! the default run only builds them.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails, and it names the line")]

mod load;
mod shards;
mod slots;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use mongodb::bson::doc;
use rheo_mongo::MongoLog;
use rheo_tests::{
    servers::{Mongo, shared::unique_name},
    suite::{self, Backend},
};
use tokio::runtime::Runtime;

use crate::{
    load::{Load, PARTITIONS, STREAM},
    shards::Sharded,
    slots::OnCluster,
};

fn main() -> ExitCode {
    let trials = vec![
        trial("elections_lose_nothing", elections_lose_nothing),
        trial("moves_between_shards_lose_nothing", moves_between_shards_lose_nothing),
        trial("redis::a_slot_that_moves_loses_nothing", slots::a_slot_that_moves_loses_nothing),
    ];
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let loads = libtest_mimic::run(&arguments, trials);
    let suite = suite::main(&[
        Backend::new::<Sharded>("cluster::sharded"),
        Backend::new::<OnCluster>("cluster::redis"),
    ]);
    if loads.has_failed() { ExitCode::FAILURE } else { suite }
}

fn trial<F: Future<Output = ()> + 'static>(name: &str, test: fn() -> F) -> Trial {
    Trial::test(format!("cluster::{name}"), move || {
        Runtime::new()?.block_on(test());
        Ok(())
    })
}

async fn on_mongo(url: String) -> Load<MongoLog> {
    Load::start(async || rheo_mongo::connect(&url).await.unwrap()).await
}

async fn elections_lose_nothing() {
    let mut set = Mongo::replica_set(3).await;
    let load = on_mongo(set.url("rheo")).await;
    load.goes_on().await;

    let primary = set.step_down().await;
    load.goes_on().await;
    set.kill(primary).await;
    load.goes_on().await;
    load.audit().await;
}

async fn moves_between_shards_lose_nothing() {
    let load = on_mongo(shards::cluster().await.url(&unique_name())).await;
    let database = load.log.database();
    let events = shards::events(database, STREAM).await;
    load.goes_on().await;

    // The whole stream moves away and back, and then half of its partitions move. It must be at
    // home to be sharded, or the server drops its unique indexes.
    let [home, away] = shards::home_and_away(database).await;
    for shard in [&away, &home] {
        let namespace = events.namespace().to_string();
        shards::admin(doc! { "moveCollection": namespace, "toShard": shard }).await;
        assert_eq!(shards::holders(&events).await, [shard.as_str()]);
        load.goes_on().await;
    }
    shards::split(events.namespace().to_string(), PARTITIONS / 2, &away).await;
    load.goes_on().await;
    assert_eq!(shards::holders(&events).await, ["shard0", "shard1"]);

    let database = shards::cluster().await.client().await.database(database.name());
    load.audit().await;
    database.drop().await.unwrap();
}
