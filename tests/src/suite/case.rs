//! What a test is given.

use std::{
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream};
use rheo_core::{Event, Log, store::Store};

use super::{Fixture, journal::Journal, process::Process, steps::STREAM};
use crate::{faulty::FaultyStore, wait::within};

/// One run of one test: an empty database, and as many clients of it as the test likes.
#[derive(Clone, Debug)]
pub(super) struct Case {
    fixture: Arc<dyn Fixture>,
    journal: Journal,
    stores: Arc<Mutex<Vec<Arc<dyn Store>>>>,
}

impl Case {
    pub(super) fn new(fixture: Arc<dyn Fixture>, journal: Journal) -> Self {
        Self { fixture, journal, stores: Arc::default() }
    }

    pub(super) fn fixture(&self) -> &dyn Fixture {
        &*self.fixture
    }

    /// The full size on a store that is in memory, and the smaller one on a database.
    pub(super) fn size<T>(&self, full: T, smaller: T) -> T {
        if self.fixture.is_in_memory() { full } else { smaller }
    }

    /// The store of a new client, as another process would have it.
    pub(super) async fn store(&self) -> Arc<dyn Store> {
        let store = self.fixture.open().await.unwrap();
        self.stores.lock().unwrap().push(store.clone());
        store
    }

    /// The log of a new client.
    pub(super) async fn log(&self) -> Log {
        Log::as_own_process(self.store().await)
    }

    /// The log of a new client, which has made [`STREAM`] and appended `events` to it.
    pub(super) async fn log_with(
        &self,
        partitions: u32,
        events: impl IntoIterator<Item = Event>,
    ) -> Log {
        let log = self.log().await;
        log.create_stream(STREAM).partitions(partitions).await.unwrap();
        // The sink needs no transaction, which makes a long log much cheaper on MongoDB.
        let appender = log.appender(STREAM).await.unwrap();
        stream::iter(events).map(Ok).forward(appender).await.unwrap();
        log
    }

    /// The log of a new client, and the controls of the store beneath it.
    pub(super) async fn faulty_log(&self) -> (Log, Arc<FaultyStore>) {
        let store = FaultyStore::new(self.store().await);
        (Log::as_own_process(store.clone()), store)
    }

    /// The same, for a client to which so much time has passed.
    pub(super) async fn log_after(&self, time: Duration) -> (Log, Arc<FaultyStore>) {
        let (log, store) = self.faulty_log().await;
        store.skew_clock(time.try_into().unwrap());
        (log, store)
    }

    /// Runs `main` as a client that can die.
    pub(super) fn process(
        &self,
        main: impl AsyncFnOnce(Log, Arc<FaultyStore>) + Send + 'static,
    ) -> Process {
        Process::start(self.fixture.clone(), self.journal.clone(), main)
    }

    /// Runs `work` on a thread that has no runtime.
    pub(super) fn thread(&self, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
        let journal = self.journal.clone();
        thread::spawn(move || {
            journal.adopt_thread();
            work();
        })
    }

    /// The warnings and errors that the test's clients have logged.
    pub(super) fn logged(&self) -> String {
        self.journal.text()
    }

    /// Closes every client's store, and removes the database.
    pub(super) async fn finish(&self) {
        let stores = std::mem::take(&mut *self.stores.lock().unwrap());
        let closed = within("stores to close", join_all(stores.iter().map(|it| it.close()))).await;
        self.fixture.destroy().await;
        closed.into_iter().for_each(Result::unwrap);
    }
}
