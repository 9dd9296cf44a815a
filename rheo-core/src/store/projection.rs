//! What makes effects happen once: a checkpoint or an inbox row, in the application's transaction.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::sync::Mutex;

use crate::{Record, Result, model::limits};

/// A database that holds a projector's read model, and with it a checkpoint that is opaque here.
///
/// Each backend's handle is one. It need not be the database of the log.
pub trait ReadModel: Clone + Send + Sync + 'static {
    /// What a [`Projector`](crate::Projector) writes through.
    type Tx: Send + 'static;

    /// Begins a transaction, locks the checkpoint against all others, and runs `work`. If that
    /// returns a new checkpoint, stores it and commits, durably; otherwise rolls back.
    ///
    /// Core awaits the call to its end, and makes it again after a
    /// [transient](crate::Error::is_transient) error. An error of kind
    /// [`Database`](crate::ErrorKind::Database) or [`Invalid`](crate::ErrorKind::Invalid) blames
    /// what `work` wrote, as when a deferred constraint fails.
    fn transact(
        &self,
        lock: &CheckpointLock,
        work: Work<Self::Tx>,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Names a checkpoint, and says how long it may be held.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckpointLock {
    /// The name of the stream.
    pub stream: String,
    /// The name of the projector.
    pub name: String,
    /// A transaction that has been silent for this long belongs to a client that has died or frozen,
    /// and may be ended.
    pub lease: Duration,
}

/// Takes the transaction and the stored checkpoint, if any, and returns the checkpoint to commit.
pub type Work<Tx> =
    Box<dyn for<'a> FnOnce(&'a mut Tx, Option<Vec<u8>>) -> BoxFuture<'a, Option<Vec<u8>>> + Send>;

/// The key of the row that says that a group has dealt with a record.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct InboxRow<'a> {
    /// The name of the stream.
    pub stream: &'a str,
    /// The name of the group.
    pub group: &'a str,
    /// The record's partition.
    pub partition: i32,
    /// The record's sequence, by which rows are pruned.
    pub sequence: i64,
    /// The record's id. A stream that is made again, or restored, has other events at its positions.
    pub id: &'a str,
}

impl<'a> InboxRow<'a> {
    /// Fails if `group` cannot be the name of one.
    pub fn new(group: &'a str, record: &'a Record) -> Result<Self> {
        limits::check_name("the group's name", group)?;
        let partition = record.position().partition().cast_signed();
        let (stream, sequence, id) =
            (record.stream(), record.sequence().cast_signed(), record.id());
        Ok(Self { stream, group, partition, sequence, id })
    }
}

/// A read model that is a plain value, for testing projectors with no database. Each transaction
/// works on a copy. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct MemoryModel<T>(Arc<Mutex<(T, Checkpoints)>>);

/// By the names of the stream and the projector.
type Checkpoints = BTreeMap<(String, String), Vec<u8>>;

impl<T: Clone> MemoryModel<T> {
    /// The value as last committed.
    pub async fn get(&self) -> T {
        self.0.lock().await.0.clone()
    }
}

impl<T: Clone + Send + 'static> ReadModel for MemoryModel<T> {
    type Tx = T;

    async fn transact(&self, lock: &CheckpointLock, work: Work<T>) -> Result<()> {
        let (committed, checkpoints) = &mut *self.0.lock().await;
        let (mut value, name) = (committed.clone(), (lock.stream.clone(), lock.name.clone()));
        if let Some(checkpoint) = work(&mut value, checkpoints.get(&name).cloned()).await {
            *committed = value;
            checkpoints.insert(name, checkpoint);
        }
        Ok(())
    }
}
