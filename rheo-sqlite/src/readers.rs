//! The connections that read. In WAL mode they neither wait for the writer nor hold it up.

use std::{
    mem,
    sync::{Arc, Mutex, PoisonError},
};

use rheo_core::Result;
use rusqlite::Connection;
use tokio::sync::Semaphore;

use crate::{
    connection::{File, off_runtime, roll_back, run},
    error::{self, Outcome},
    read_only,
};

/// Reads at once. Connections are made as they are needed, and most programs need one or two.
const CONNECTIONS: u32 = 6;

/// Searches at once. One can take seconds, and consumers must still find a connection.
const SEARCHES: usize = 4;

/// Enough for the upper levels of the trees. Any commit empties a reader's cache, and a scan reads
/// each leaf once, so more would buy little.
pub(crate) const CACHE_KIB: u32 = 512;

#[derive(Debug)]
pub(crate) struct Readers {
    file: Arc<File>,
    idle: Arc<Mutex<Vec<Connection>>>,
    permits: Arc<Semaphore>,
    searches: Semaphore,
}

impl Readers {
    pub(crate) fn new(file: Arc<File>) -> Self {
        let permits = Arc::new(Semaphore::new(CONNECTIONS as usize));
        Self { file, idle: Arc::default(), permits, searches: Semaphore::new(SEARCHES) }
    }

    /// Runs `work` on one snapshot of the database. The snapshot ends with the call: one that was
    /// held while a task waits would keep the WAL from being reused.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.permits.clone().acquire_owned().await.map_err(|_| error::closed())?;
        let (file, idle) = (self.file.clone(), self.idle.clone());
        let read = move |file: &File| {
            let _permit = permit;
            let in_transaction = |connection: &Connection| {
                run(connection, "BEGIN")?;
                let outcome = work(connection);
                roll_back(connection);
                outcome
            };
            if file.is_read_only {
                return read_only::read(file, in_transaction);
            }
            let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
            let spare = idle().pop();
            let connection = spare.map_or_else(|| file.connect(CACHE_KIB), Ok)?;
            let outcome = in_transaction(&connection);
            idle().push(connection);
            outcome
        };
        off_runtime(move || read(&file).map_err(|fault| fault.explain(&file.path))).await
    }

    /// As [`read`](Self::read), for work that may take long.
    pub(crate) async fn search<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let _permit = self.searches.acquire().await.map_err(|_| error::closed())?;
        self.read(work).await
    }

    /// Waits for the reads under way, refuses later ones and closes the connections.
    pub(crate) async fn close(&self) -> Result<()> {
        let Ok(_all) = self.permits.acquire_many(CONNECTIONS).await else { return Ok(()) };
        self.permits.close();
        let idle = mem::take(&mut *self.idle.lock().unwrap_or_else(PoisonError::into_inner));
        off_runtime(move || {
            drop(idle);
            Ok(())
        })
        .await
    }
}
