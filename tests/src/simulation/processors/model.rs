//! Where the reactor's and the projector's effects land.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
};

use rheo_core::{
    MemoryModel, Order, Position, Result,
    store::{CheckpointLock, ReadModel, Work},
};
use tokio::sync::oneshot;

use super::orders::Promises;
use crate::simulation::{network::Network, process::Process};

#[derive(Debug, Default)]
pub(in crate::simulation) struct Effects {
    reacted: Mutex<BTreeSet<Position>>,
    /// Each event, as often as it has been applied.
    pub(super) projected: MemoryModel<Vec<Position>>,
    /// The order that each processor's group was drawn with.
    orders: Mutex<BTreeMap<&'static str, Order>>,
    promises: Mutex<Promises>,
}

impl Effects {
    pub(super) fn orders(&self) -> MutexGuard<'_, BTreeMap<&'static str, Order>> {
        self.orders.lock().unwrap()
    }

    pub(super) fn promises(&self) -> MutexGuard<'_, Promises> {
        self.promises.lock().unwrap()
    }

    pub(super) fn reacted(&self) -> MutexGuard<'_, BTreeSet<Position>> {
        self.reacted.lock().unwrap()
    }
}

/// The read model as one process reaches it. The start of a transaction and its commit are each a
/// call, and the lock is held between them.
#[derive(Clone)]
pub(super) struct Model(pub(super) Arc<Process>);

impl ReadModel for Model {
    type Tx = Vec<Position>;

    async fn transact(&self, lock: &CheckpointLock, work: Work<Self::Tx>) -> Result<()> {
        let network = Network(self.0.clone());
        network.send().await?;
        let (tell, outcome) = oneshot::channel();
        let committer = Network(self.0.clone());
        let work: Work<Self::Tx> = Box::new(move |tx, stored| {
            Box::pin(async move {
                let checkpoint = work(tx, stored).await?;
                let (commits, answer) = committer.commit().await;
                drop(tell.send(answer));
                commits.then_some(checkpoint)
            })
        });
        self.0.world.effects.projected.transact(lock, work).await?;
        network.reply(outcome.await.unwrap_or(Ok(()))).await
    }
}
