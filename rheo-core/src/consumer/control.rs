//! Watching and closing a consumer from outside its stream.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{lease_state::Phase, mailbox::Mailbox};
use crate::{Error, Result, model::time};

/// A handle on a [`Consumer`](crate::Consumer) that outlives it. Cheap to clone.
#[derive(Clone)]
pub struct Control(pub(super) Arc<Mailbox>);

/// A consumer at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// The passing fault that it is riding out, if any.
    pub fault: Option<Error>,
    /// Deliveries that have been yielded and not settled.
    pub in_flight: usize,
    /// Events that are leased and not yet yielded.
    pub prefetched: usize,
    /// Guards that were settled or dropped after their lease had ended, and so changed nothing.
    pub lost: u64,
    /// Events that forced trims removed before the group had settled them.
    pub missed: u64,
    /// The group's dead letters that hold back their keys.
    pub blocking: u64,
}

impl Control {
    pub(super) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self(mailbox)
    }

    /// How the consumer is doing.
    pub fn status(&self) -> ConsumerStatus {
        self.0.with(|state, _| ConsumerStatus {
            fault: state.fault.clone(),
            in_flight: state.out(),
            prefetched: state.queue.len(),
            lost: state.void,
            missed: state.missed,
            blocking: state.blocking,
        })
    }

    /// Begins a graceful close; [`closed`](Self::closed) tells when it is done.
    ///
    /// The stream ends and its prefetch goes back. Guards that are out have `grace` to be settled,
    /// and are then released. From now on, dropping one costs no attempt.
    pub fn begin_close(&self, grace: Duration) {
        self.0.with(|state, now| state.advance(Phase::Closing(now + time::bounded(grace)), now));
    }

    /// Waits until the stream has ended, every guard is back and every verdict is durable.
    ///
    /// # Errors
    /// The fatal fault that ended the consumer, or the one that kept its last verdicts from being
    /// stored. Those events are delivered again.
    pub async fn closed(&self) -> Result<()> {
        loop {
            let mut changed = pin!(self.0.watchers.notified());
            changed.as_mut().enable();
            if let Phase::Ended(result) = self.0.with(|state, _| state.phase.clone()) {
                return result;
            }
            changed.await;
        }
    }

    /// Runs `work`, which drives this consumer, until it finishes or `signal` does, and then closes
    /// the consumer. Returns the output of `work`, or `None` if `grace` ran out first.
    ///
    /// A plain `select!` would cut the handlers short. Here they have `grace` to finish.
    ///
    /// # Errors
    /// As [`closed`](Self::closed).
    pub async fn run_until<T>(
        &self,
        work: impl Future<Output = T>,
        signal: impl Future,
        grace: Duration,
    ) -> Result<Option<T>> {
        let output = {
            let mut work = pin!(work);
            let finished = tokio::select! {
                biased;
                _ = signal => None,
                output = &mut work => Some(output),
            };
            self.begin_close(grace);
            match finished {
                None => timeout(time::bounded(grace), work).await.ok(),
                finished => finished,
            }
        };
        self.closed().await.map(|()| output)
    }

    /// The fatal fault that ended the consumer, if one has.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.0.with(|state, _| match &state.phase {
            Phase::Ended(result) => result.clone().err(),
            _ => None,
        })
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control")
            .field("stream", &self.0.stream)
            .field("group", &self.0.group)
            .finish_non_exhaustive()
    }
}
