//! The queues that Rheo is measured beside, each driven through its usual client.
//!
//! They get a fair deal: a connection for each worker, payloads with no key or type to store,
//! whole batches acked at once where they can be, and the [`tuning`] that suits them best.

#[cfg(feature = "peers")]
mod jetstream;
pub(crate) mod load;
#[cfg(feature = "peers")]
mod pgmq;
#[cfg(feature = "peers")]
pub(crate) mod redis;
pub(crate) mod skip_locked;
mod table;
pub(crate) mod tuning;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use rheo_core::Event;
use tokio::time::sleep;

use crate::{lab::Lab, report::Sheet, tally::Tally};

#[async_trait]
pub(crate) trait Queue: Send + Sync {
    /// What the report calls it.
    fn name(&self) -> &'static str;

    /// Its version, and what it does to be durable.
    async fn describe(&self) -> Result<String>;

    /// Empties it. Each of `groups` groups, numbered from 0, will get all that is then produced.
    async fn reset(&self, groups: usize) -> Result<()>;

    /// One producer, which waits for each `batch` to be acknowledged before it sends the next.
    async fn produce(&self, events: &[Event], batch: usize) -> Result<()>;

    /// One consumer, which runs until its tally is complete and its own acks are acknowledged.
    async fn consume(&self, reader: Reader) -> Result<()>;

    /// Hides the first `count` events from group 0, each until another time from a day on.
    async fn postpone(&self, _count: usize) -> Result<()> {
        anyhow::bail!("{} cannot put an event off", self.name())
    }

    /// Marks what has been produced as the backlog to [rewind](Self::rewind) to.
    async fn keep(&self) -> Result<()> {
        Ok(())
    }

    /// Gives group 0 the whole backlog again.
    async fn rewind(&self) -> Result<()>;

    /// Sees that no tidying after a run will fall inside the next side's clock.
    async fn rest(&self) -> Result<()> {
        Ok(())
    }
}

/// What a consumer is to do.
#[derive(Clone, Debug)]
pub(crate) struct Reader {
    group: usize,
    batch: usize,
    /// How long it spends on each event.
    handling: Duration,
    tally: Arc<Tally>,
}

impl Reader {
    async fn handle(&self) {
        if !self.handling.is_zero() {
            sleep(self.handling).await;
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Peer {
    Pgmq,
    RedisWithFsync,
    Redis,
    JetStream,
}

impl Peer {
    /// Connects, and notes the version. A server that is started for it ends when it is dropped.
    pub(crate) async fn start(self, lab: &Lab, sheet: &mut Sheet<'_>) -> Result<Arc<dyn Queue>> {
        let queue = self.open(lab).await?;
        sheet.note(format!("{}: {}.", queue.name(), queue.describe().await?));
        Ok(queue)
    }

    #[cfg(feature = "peers")]
    async fn open(self, lab: &Lab) -> Result<Arc<dyn Queue>> {
        Ok(match self {
            Self::Pgmq => Arc::new(pgmq::Pgmq::install(&lab.postgres_url().await).await?),
            Self::RedisWithFsync => Arc::new(redis::Redis::start(true).await?),
            Self::Redis => Arc::new(redis::Redis::start(false).await?),
            Self::JetStream => Arc::new(jetstream::JetStream::start().await?),
        })
    }

    #[cfg(not(feature = "peers"))]
    async fn open(self, _: &Lab) -> Result<Arc<dyn Queue>> {
        anyhow::bail!("{self:?} is not in this build; build with --all-features")
    }
}
