//! A stream's state, loaded and decoded.

use std::collections::BTreeMap;

use futures::TryFutureExt;
use tokio::time::Instant;

use super::{
    KnownStream, Link,
    clock::{Clock, timed},
};
use crate::{
    Error, ErrorKind, Result,
    catalog::{Catalog, Group, nearest},
    ledger::Ledger,
    model::limits,
    store::{Blob, GroupId, Ledgers, StreamRef, Swap, Tag},
    sync::lock,
};

/// A stream as one snapshot showed it.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub(crate) stream: StreamRef,
    pub(crate) clock: Clock,
    pub(crate) tag: Tag,
    pub(crate) catalog: Catalog,
    pub(crate) heads: Vec<u64>,
    pub(crate) staged: u64,
    ledgers: BTreeMap<(GroupId, u32), Blob>,
}

impl View {
    pub(crate) fn group(&self, name: &str) -> Result<&Group> {
        self.catalog.group(&self.stream.name, name)
    }

    pub(crate) fn partitions(&self) -> std::ops::Range<u32> {
        0..self.stream.partitions
    }

    pub(crate) fn head(&self, partition: u32) -> u64 {
        self.heads[partition as usize]
    }

    /// A ledger that the snapshot was asked for, aligned, with the tag to swap it under.
    pub(crate) fn ledger(&self, group: &Group, partition: u32) -> Result<(Option<Tag>, Ledger)> {
        let (tag, mut ledger) = self.stored_ledger(group, partition)?;
        ledger.align(group, partition, self.catalog.floor(partition));
        Ok((tag, ledger))
    }

    /// The same, before it is aligned.
    pub(crate) fn stored_ledger(
        &self,
        group: &Group,
        partition: u32,
    ) -> Result<(Option<Tag>, Ledger)> {
        let blob = self.ledgers.get(&(group.id, partition));
        Ok((blob.map(|blob| blob.tag), decode_ledger(&self.stream, group, partition, blob)?))
    }
}

/// A stored ledger, or an empty one. It has yet to be aligned.
pub(crate) fn decode_ledger(
    stream: &StreamRef,
    group: &Group,
    partition: u32,
    blob: Option<&Blob>,
) -> Result<Ledger> {
    blob.map_or(Ok(Ledger::default()), |blob| Ledger::decode(&blob.bytes))
        .map_err(|error| error.about(ledger_name(stream, &group.name, partition)))
}

/// What errors call a ledger.
pub(crate) fn ledger_name(stream: &StreamRef, group: &str, partition: u32) -> String {
    format!("the ledger of group {group:?} for partition {partition} of stream {:?}", stream.name)
}

impl Link {
    /// Looks a stream up afresh.
    pub(crate) async fn stream(&self, name: &str) -> Result<StreamRef> {
        limits::check_name("the stream's name", name)?;
        if let Some(row) = self.retry(|| self.store.load_stream(name)).await? {
            let known = KnownStream { row: row.clone(), loaded_at: Instant::now() };
            lock(&self.streams).insert(row.stream.name.clone(), known);
            return Ok(row.stream);
        }
        lock(&self.streams).remove(name);
        let others = self.store.list_streams().await.unwrap_or_default();
        let hint = nearest(name, others.iter().map(|row| &*row.stream.name));
        Err(Error::new(ErrorKind::NotFound, format!("{}{hint}", StreamRef::missing(name))))
    }

    /// The last look-up of a stream, if there has been one.
    pub(crate) fn remembered(&self, name: &str) -> Option<KnownStream> {
        lock(&self.streams).get(name).cloned()
    }

    /// A stream as it was last seen, or else as it is now.
    pub(crate) async fn known_stream(&self, name: &str) -> Result<StreamRef> {
        let remembered = self.remembered(name).map(|known| known.row.stream);
        match remembered {
            Some(stream) => Ok(stream),
            None => self.stream(name).await,
        }
    }

    /// The state of whichever stream has this name now.
    pub(crate) async fn view(&self, name: &str, ledgers: Ledgers) -> Result<View> {
        let remembered = self.remembered(name).map(|known| known.row.stream);
        if let Some(stream) = remembered {
            match self.view_of(&stream, ledgers).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => return result,
            }
        }
        self.view_of(&self.stream(name).await?, ledgers).await
    }

    pub(crate) async fn view_of(&self, stream: &StreamRef, ledgers: Ledgers) -> Result<View> {
        let read = || self.store.snapshot(stream, ledgers, &[]).map_err(Error::of_a_read);
        let (snapshot, sent) = self.retry(|| timed(read)).await?;
        let ledgers = snapshot.ledgers.into_iter();
        Ok(View {
            stream: stream.clone(),
            clock: Clock { reading: snapshot.now, sent, received: Instant::now() },
            tag: snapshot.catalog.tag,
            catalog: Catalog::decode(stream, &snapshot.catalog.bytes)?,
            heads: snapshot.heads,
            staged: snapshot.staged,
            ledgers: ledgers.map(|row| ((row.group, row.partition), row.blob)).collect(),
        })
    }

    /// The state of a stream with the ledgers of one group, and that group.
    pub(crate) async fn group_view(&self, stream: &str, name: &str) -> Result<(View, Group)> {
        let mut view = self.view(stream, Ledgers::None).await?;
        loop {
            let id = view.group(name)?.id;
            view = self.view_of(&view.stream, Ledgers::Group(id)).await?;
            let group = view.group(name)?.clone();
            if group.id == id {
                return Ok((view, group));
            }
        }
    }

    /// Stores `next` in place of the catalogue that `view` saw, and says whether it won.
    ///
    /// After a lost reply, another write can hide that this one was applied. A change must
    /// therefore be harmless when it is made again on a fresh view.
    pub(crate) async fn swap_catalog(&self, view: &View, next: &Catalog) -> Result<bool> {
        let row = next.row();
        let won = match self.retry(|| self.store.swap_catalog(&view.stream, view.tag, &row)).await?
        {
            Swap::Applied => true,
            Swap::Conflict(current) => current.is_some_and(|current| current.tag == row.blob.tag),
        };
        if won {
            self.store.signal(&view.stream);
        }
        Ok(won)
    }
}
