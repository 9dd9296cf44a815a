//! How consumers and tails have scheduled events sent, by code that is itself built on consumers.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio_util::sync::DropGuard;

use super::Link;
use crate::{Result, catalog::Policy, store::StreamRef};

/// Sends a stream's scheduled events. It is asked only about streams whose catalogue says that they
/// have had some.
pub(crate) trait Scheduler: Send + Sync {
    /// Sends events as they come due, until every guard is dropped or the log is closed.
    fn keep_sending(&self, link: &Arc<Link>, stream: &StreamRef) -> Arc<DropGuard>;

    /// Returns once the events that are due now have been sent.
    fn send_due(&self, link: Arc<Link>, stream: StreamRef) -> BoxFuture<'static, Result<()>>;

    /// Cancels each event that waits under `key` in the companion `schedule`, unless it has been sent.
    fn cancel(
        &self,
        link: &Link,
        schedule: StreamRef,
        key: String,
    ) -> BoxFuture<'static, Result<()>>;
}

impl Link {
    /// Has the scheduled events of `stream` sent, if it has any, for as long as the result lives.
    pub(crate) fn keep_sending(
        self: &Arc<Self>,
        stream: &StreamRef,
        policy: Policy,
    ) -> Option<Arc<DropGuard>> {
        Some(self.scheduler.as_ref().filter(|_| policy.has_scheduled)?.keep_sending(self, stream))
    }

    /// Sends the scheduled events of `stream` that are due, and says whether it can have had any.
    pub(crate) async fn send_due(
        self: &Arc<Self>,
        stream: &StreamRef,
        policy: Policy,
    ) -> Result<bool> {
        let Some(scheduler) = self.scheduler.as_ref().filter(|_| policy.has_scheduled) else {
            return Ok(false);
        };
        scheduler.send_due(self.clone(), stream.clone()).await.map(|()| true)
    }

    pub(crate) async fn cancel_scheduled(&self, schedule: &StreamRef, key: &str) -> Result<()> {
        match &self.scheduler {
            Some(scheduler) => scheduler.cancel(self, schedule.clone(), key.to_owned()).await,
            None => Ok(()),
        }
    }
}
