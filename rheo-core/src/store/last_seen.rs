//! What idle consumers ask a store: whether their streams are still as they last saw them.

use bytes::Bytes;

use super::{Blob, GroupId, LedgerBlob, Snapshot, StreamRef, Tag};

/// A stream and one of its groups, as a consumer knows them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastSeen {
    /// The stream.
    pub stream: StreamRef,
    /// The group.
    pub group: GroupId,
    /// The tag of the catalogue.
    pub catalog: Tag,
    /// The head of each partition, as a [`Snapshot`] gives it.
    pub heads: Vec<u64>,
    /// The tag of the group's ledger for each partition, if it has one.
    pub ledgers: Vec<Option<Tag>>,
}

/// The answer of [`Store::unchanged`](super::Store::unchanged).
#[derive(Clone, Debug, Default)]
pub struct Unchanged {
    /// The database's clock, as in a [`Snapshot`].
    pub now: i64,
    /// For each [`LastSeen`] in turn, whether it is known to hold still. It may stop short.
    pub holds: Vec<bool>,
}

impl LastSeen {
    /// Whether `snapshot`, which has the group's ledgers, shows nothing else.
    pub fn matches(&self, snapshot: &Snapshot) -> bool {
        let is_seen = |row: &LedgerBlob| {
            self.ledgers.get(row.partition as usize) == Some(&Some(row.blob.tag))
        };
        (snapshot.catalog.tag, &snapshot.heads, snapshot.staged) == (self.catalog, &self.heads, 0)
            && snapshot.ledgers.len() == self.ledgers.iter().flatten().count()
            && snapshot.ledgers.iter().all(is_seen)
    }

    /// Every tag that it has, for a snapshot to leave those values out.
    pub fn tags(&self) -> Vec<Tag> {
        self.ledgers.iter().flatten().copied().chain([self.catalog]).collect()
    }

    /// The snapshot that a store would have given at `now`, had it been told these tags.
    pub(crate) fn into_snapshot(self, now: i64) -> Snapshot {
        let (group, blob) = (self.group, |tag| Blob { tag, bytes: Bytes::new() });
        let ledgers = (0..)
            .zip(self.ledgers)
            .filter_map(|(partition, tag)| Some(LedgerBlob { group, partition, blob: blob(tag?) }));
        let (catalog, ledgers) = (blob(self.catalog), ledgers.collect());
        Snapshot { now, catalog, ledgers, heads: self.heads, staged: 0 }
    }
}
