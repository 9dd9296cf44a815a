//! A stand-in for another process, which can die at any moment.

use std::{sync::Arc, thread};

use rheo_core::Log;
use tokio::{runtime::Builder, sync::oneshot};

use super::{Fixture, journal::Journal};
use crate::faulty::FaultyStore;

/// A client with a runtime of its own. Dropping it abandons every task where it stands.
#[derive(Debug)]
pub(super) struct Process {
    kill: oneshot::Sender<()>,
    thread: thread::JoinHandle<()>,
}

impl Process {
    /// Connects, and runs `main`. The runtime outlives `main`, and nothing closes the log.
    pub(super) fn start(
        fixture: Arc<dyn Fixture>,
        journal: Journal,
        main: impl AsyncFnOnce(Log, Arc<FaultyStore>) + Send + 'static,
    ) -> Self {
        let (kill, killed) = oneshot::channel();
        let life = async move || {
            let store = FaultyStore::new(fixture.open().await.unwrap());
            main(Log::as_own_process(store.clone()), store).await;
            std::future::pending().await
        };
        let thread = thread::spawn(move || {
            journal.adopt_thread();
            // With one thread, no task runs on while the others are being dropped.
            Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                tokio::select! {
                    () = life() => {}
                    _ = killed => {}
                }
            });
        });
        Self { kill, thread }
    }

    /// Kills it, and blocks until its runtime has gone.
    pub(super) fn end(self) {
        drop(self.kill);
        self.thread.join().unwrap();
    }
}
