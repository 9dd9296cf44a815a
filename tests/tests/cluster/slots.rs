//! A Redis Cluster of three nodes.

use std::sync::Arc;

use rheo_core::{
    Result,
    store::{Store, async_trait},
};
use rheo_tests::{fixtures::RedisPrefix, servers::RedisCluster, suite::Fixture};
use tokio::sync::OnceCell;

use crate::load::{Load, STREAM};

pub(crate) async fn a_slot_that_moves_loses_nothing() {
    let cluster = RedisCluster::start().await;
    let url = cluster.url();
    let load = Load::start(async || rheo_redis::connect(&url).await.unwrap()).await;
    load.goes_on().await;

    // It goes to each node in turn, and so ends where it began.
    for _ in &cluster.nodes {
        // Once all the stream's keys have arrived, it works though the slot is not yet handed over.
        let meanwhile = async |left: usize| {
            if left == 0 {
                load.goes_on().await;
            }
        };
        cluster.move_slot(&format!("{{{STREAM}}}"), meanwhile).await;
        load.goes_on().await;
    }
    load.audit().await;
}

/// A prefix on a Cluster that the whole suite shares.
#[derive(Debug)]
pub(crate) struct OnCluster(RedisPrefix);

#[async_trait(?Send)]
impl Fixture for OnCluster {
    async fn create() -> Self {
        static CLUSTER: OnceCell<RedisCluster> = OnceCell::const_new();
        Self(RedisPrefix::on(CLUSTER.get_or_init(RedisCluster::start).await.url()))
    }

    async fn open(&self) -> Result<Arc<dyn Store>> {
        self.0.open().await
    }

    fn url(&self) -> Option<&str> {
        self.0.url()
    }

    fn hints_say_what_was_appended(&self) -> bool {
        self.0.hints_say_what_was_appended()
    }

    async fn stored_pages(&self) -> Option<u64> {
        self.0.stored_pages().await
    }

    async fn search(&self, text: &str) -> Option<Vec<String>> {
        self.0.search(text).await
    }

    async fn destroy(&self) {
        self.0.destroy().await;
    }
}
