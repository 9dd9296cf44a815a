//! Snapshots of entities. They are a cache in a [companion] stream: one that is missing, or of no use,
//! only means that the key's events are read from the first.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Entity, history::History};
use crate::{
    ErrorKind, Event, Log, Position, Record, Result, catalog::Catalog, companion, link::Link,
    model::time,
};

const SCHEMA: &str = "rheo-snapshot/1";

/// An entity that has had no snapshot for this long is seldom used, and can afford a whole read.
const KEPT: Duration = Duration::from_hours(7 * 24);

/// A snapshot's payload. Its event has the entity's key, and the snapshots' name as its type.
#[derive(Serialize, Deserialize)]
pub(super) struct Snapshot<S> {
    pub(super) state: S,
    /// How many events it stands for, and the sequence and the id of the last.
    pub(super) version: u64,
    pub(super) sequence: u64,
    pub(super) id: String,
}

/// How one type of entity is stored. Only this needs it to have serde's traits.
pub(super) struct Snapshots<E> {
    name: String,
    every: u64,
    encode: fn(&str, &Snapshot<&E>) -> Result<Event>,
    decode: fn(&Record) -> Result<Snapshot<E>>,
}

impl<E: Entity> Snapshots<E> {
    pub(super) fn new(name: &str, every: u64) -> Self
    where
        E: Serialize + DeserializeOwned,
    {
        Self {
            name: name.to_owned(),
            every,
            encode: |name, snapshot| Event::json(name, snapshot),
            decode: |record| record.decode(),
        }
    }

    /// The key's latest, if that can be read, and where its last entry of any name is.
    pub(super) async fn find(
        &self,
        log: &Log,
        parent: &str,
        key: &str,
    ) -> Result<(Option<Snapshot<E>>, Option<Position>)> {
        let stream = companion::wanted(parent, companion::SNAPSHOTS)?.name;
        let newest = || log.query(&stream).key(key).by_position().descending();
        let last = match newest().first().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create(log, parent).await.map(|()| None)?
            }
            last => last?,
        };
        let position = last.as_ref().map(Record::position);
        let latest = match last {
            Some(other) if other.event_type() != self.name => {
                newest().event_type(&self.name).first().await?
            }
            last => last,
        };
        let latest = latest.filter(|it| it.schema() == Some(SCHEMA));
        Ok((latest.and_then(|it| (self.decode)(&it).ok()), position))
    }

    /// The snapshot to store, if enough has happened since the last.
    pub(super) fn due(&self, key: &str, history: &History<E>) -> Option<Result<Event>> {
        let History { state, version, from_snapshot, .. } = history;
        let (position, id) =
            history.last.clone().filter(|_| version - from_snapshot >= self.every)?;
        let snapshot = Snapshot { state, version: *version, sequence: position.sequence(), id };
        Some((self.encode)(&self.name, &snapshot).map(|it| it.with_key(key).with_schema(SCHEMA)))
    }
}

/// Stores a snapshot if the `last` entry of its `key` is still that, which an erasure ends. The command
/// has been carried out by now, so a failure is only logged.
pub(super) async fn store(
    log: &Log,
    parent: &str,
    (key, last): (&str, Option<Position>),
    snapshot: Result<Event>,
) {
    let stream = format!("{parent}{}", companion::SNAPSHOTS);
    let append = async {
        let append = log.append(&stream, [snapshot?]);
        match last {
            Some(last) => append.if_last(key, last).await,
            None => append.if_new(key).await,
        }
    };
    if let Err(error) = append.await
        && error.kind() != ErrorKind::Conflict
    {
        tracing::warn!(stream, "cannot store a snapshot: {error}");
    }
}

async fn create(log: &Log, parent: &str) -> Result<()> {
    let (stream, mut catalog) =
        (companion::wanted(parent, companion::SNAPSHOTS)?, Catalog::new(vec![0]));
    catalog.policy.max_age = Some(time::micros(KEPT));
    let create = |link: Arc<Link>| async move {
        let catalog = catalog.row();
        link.retry(|| link.store.create_stream(&stream, &catalog)).await
    };
    match log.link.run(create).await {
        // A role that may only read does without.
        Err(error) if error.kind() == ErrorKind::Denied => Ok(()),
        created => created.map(drop),
    }
}

impl<E> Clone for Snapshots<E> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), ..*self }
    }
}
