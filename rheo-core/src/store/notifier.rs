//! Carries hints between processes: merges them, sends them, listens and reconnects.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    mem,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Hint, Signals, StreamId, Watch};
use crate::{BoxError, Result, backoff::Backoff, sync::lock};

/// The first wait before listening again.
const FIRST_RETRY: Duration = Duration::from_millis(100);

/// The longest such wait. Consumers poll meanwhile. A connection that lasted this long was healthy.
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// A database's way of passing hints between processes. Any hint may be lost.
#[async_trait]
pub trait Channel: Debug + Send + Sync + 'static {
    /// The least time between two sends. Hints that come meanwhile are merged.
    fn spacing(&self) -> Duration;

    /// Sends each stream's hint to other processes. Any hint may go as [`Hint::Changed`].
    async fn send(&self, hints: &[(StreamId, Hint)]) -> Result<()>;

    /// Subscribes, wakes all of `signals` since hints may have been missed, and then wakes the
    /// stream of each hint from another process, until the connection is lost.
    async fn listen(&self, signals: &Signals) -> Result<(), BoxError>;
}

/// What a store's [`signal`](super::Store::signal) and [`watch`](super::Store::watch) call. It owns
/// the watchers in this process, and a task each to send and to listen on a [`Channel`]. The tasks
/// end when it is stopped or dropped.
#[derive(Debug)]
pub struct Notifier {
    shared: Arc<Shared>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

#[derive(Debug, Default)]
struct Shared {
    channel: Option<Arc<dyn Channel>>,
    signals: Signals,
    unsent: Mutex<BTreeMap<StreamId, Hint>>,
    /// Held while hints are on their way, so that a flush waits for them.
    sending: tokio::sync::Mutex<()>,
    signalled: Notify,
    watched: Notify,
}

impl Notifier {
    /// Starts the tasks on the current runtime. With no `channel`, hints stay in this process. If
    /// `listen` allows, listening begins at the first [`watch`](Self::watch).
    pub fn start(channel: Option<Arc<dyn Channel>>, listen: bool) -> Self {
        let shared = Arc::new(Shared { channel: channel.clone(), ..Shared::default() });
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        if let Some(channel) = channel {
            let sender = shared.clone().keep_sending(channel.spacing());
            tasks.spawn(stop.clone().run_until_cancelled_owned(sender));
            if listen {
                let listener = shared.clone().keep_listening(channel);
                tasks.spawn(stop.clone().run_until_cancelled_owned(listener));
            }
        }
        tasks.close();
        Self { shared, tasks, stop }
    }

    /// Gives `hint` to the stream's watchers in this process at once, and to those in others soon.
    pub fn signal(&self, stream: StreamId, hint: &Hint) {
        self.shared.signals.hint(stream, hint);
        if self.shared.channel.is_some() {
            lock(&self.shared.unsent).entry(stream).or_insert(Hint::EMPTY).merge(hint);
            self.shared.signalled.notify_one();
        }
    }

    /// The watchers in this process, for a hint that the others have had already.
    pub fn local(&self) -> &Signals {
        &self.shared.signals
    }

    /// Subscribes to the stream's hints.
    pub fn watch(&self, stream: StreamId) -> Watch {
        let watch = self.shared.signals.watch(stream);
        self.shared.watched.notify_one();
        watch
    }

    /// Sends the hints that are waiting. Give it a timeout: they are not worth a long wait.
    pub async fn flush(&self) {
        self.shared.send().await;
    }

    /// Ends the tasks, and so the connection that listens.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.wait().await;
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl Shared {
    async fn keep_sending(self: Arc<Self>, spacing: Duration) {
        loop {
            self.signalled.notified().await;
            self.send().await;
            sleep(spacing).await;
        }
    }

    async fn send(&self) {
        let _sending = self.sending.lock().await;
        let hints = Vec::from_iter(mem::take(&mut *lock(&self.unsent)));
        if let Some(channel) = self.channel.as_ref().filter(|_| !hints.is_empty())
            && let Err(error) = channel.send(&hints).await
        {
            tracing::debug!(%error, "a hint to other processes was lost; they will poll");
        }
    }

    async fn keep_listening(self: Arc<Self>, channel: Arc<dyn Channel>) {
        self.watched.notified().await;
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        loop {
            let started = Instant::now();
            if let Err(error) = channel.listen(&self.signals).await {
                tracing::debug!(%error, "not listening for other processes; polling goes on");
            }
            if started.elapsed() > LONGEST_RETRY {
                backoff.reset();
            }
            sleep(backoff.next()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Notes each call. Its first two connections are lost at once.
    #[derive(Debug, Default)]
    struct Recording {
        sent: Mutex<Vec<Vec<i64>>>,
        connections: Mutex<u32>,
    }

    #[async_trait]
    impl Channel for Recording {
        fn spacing(&self) -> Duration {
            Duration::from_secs(1)
        }

        async fn send(&self, hints: &[(StreamId, Hint)]) -> Result<()> {
            lock(&self.sent).push(hints.iter().map(|(stream, _)| stream.0).collect());
            Ok(())
        }

        async fn listen(&self, signals: &Signals) -> Result<(), BoxError> {
            *lock(&self.connections) += 1;
            if *lock(&self.connections) <= 2 {
                return Err("lost".into());
            }
            signals.wake_all();
            std::future::pending().await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn hints_within_the_spacing_are_merged_and_a_flush_sends_the_last() {
        let channel = Arc::<Recording>::default();
        let notifier = Notifier::start(Some(channel.clone()), true);
        for stream in [1, 2, 1, 2, 3] {
            notifier.signal(StreamId(stream), &Hint::Changed);
            sleep(Duration::from_millis(300)).await;
        }
        notifier.flush().await;
        assert_eq!(*lock(&channel.sent), [vec![1], vec![1, 2], vec![3]]);
        assert_eq!(*lock(&channel.connections), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn listening_starts_with_a_watch_and_outlasts_lost_connections() {
        let channel = Arc::<Recording>::default();
        let notifier = Notifier::start(Some(channel.clone()), true);
        notifier.watch(StreamId(1)).changed().await;
        assert_eq!(*lock(&channel.connections), 3);
        notifier.stop().await;
    }
}
