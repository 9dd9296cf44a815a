//! Notices the changes that Postgres makes no event of, by comparing the catalogue with how it was.
//!
//! The baseline is the comment on the capture's publication. So it goes wherever the catalogue goes,
//! and no checkpoint has to carry a list of partitions.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::parts::Part;

/// The publication and the partitions, as they were when the capture was last added.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Baseline {
    /// The transaction that had last altered the publication.
    altered_by: u32,
    /// By id.
    partitions: BTreeMap<u32, Partition>,
    /// The id and the modifier of each column's type, by number, if there are partitions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    types: BTreeMap<i16, (u32, i32)>,
}

/// A column's type as it is now. See `sql/status.sql`.
#[derive(Debug, Deserialize)]
pub(crate) struct ColumnType {
    number: i16,
    id: u32,
    modifier: i32,
    /// The transaction that last altered the column in any way.
    altered_by: u32,
}

/// The members are those of [`Part`].
#[derive(Debug, Serialize, Deserialize)]
struct Partition {
    joined_by: Option<u32>,
    file: Option<u32>,
}

impl Baseline {
    pub(crate) fn new(altered_by: u32, partitions: &[Part], types: &[ColumnType]) -> Self {
        let entry = |it: &Part| (it.id, Partition { joined_by: it.joined_by, file: it.file });
        let types = types.iter().filter(|_| !partitions.is_empty());
        let types = types.map(|it| (it.number, (it.id, it.modifier))).collect();
        Self { altered_by, partitions: partitions.iter().map(entry).collect(), types }
    }

    /// What has happened since that may have changed rows with no event, if anything has.
    pub(crate) fn gap(&self, altered_by: u32, partitions: &[Part]) -> Option<String> {
        let ids = BTreeSet::from_iter(partitions.iter().map(|part| part.id));
        if altered_by != self.altered_by {
            Some("its publication was altered, so changes may have been missed".to_owned())
        } else if self.partitions.keys().any(|id| !ids.contains(id)) {
            Some("a partition was detached or dropped, which makes no event".to_owned())
        } else if let Some(Part { name, .. }) = partitions.iter().find(|it| self.is_attached(it)) {
            Some(format!("{name} was attached as a partition, which makes no event"))
        } else {
            let (Part { name, .. }, _) = self.rewritten(partitions).filter(|&(_, all)| !all)?;
            Some(format!(
                "its partition {name} was truncated, which makes no event, or else rewritten, as \
                 by VACUUM FULL, which looks the same"
            ))
        }
    }

    /// The transaction that has given every partition a new file, if one has.
    pub(crate) fn all_rewritten_by(&self, partitions: &[Part]) -> Option<u32> {
        self.rewritten(partitions).filter(|&(_, all)| all)?.0.indexed_by
    }

    /// Whether a column has another type, which the transaction `xid` may have given it. The
    /// catalogue has only the last transaction that altered the column.
    pub(crate) fn may_be_retyped_by(&self, xid: u32, types: &[ColumnType]) -> bool {
        types.iter().any(|now| {
            let before = self.types.get(&now.number);
            // Ids wrap around.
            before.is_some_and(|&it| it != (now.id, now.modifier))
                && now.altered_by.wrapping_sub(xid).cast_signed() >= 0
        })
    }

    pub(crate) fn has(&self, part: &Part) -> bool {
        self.partitions.contains_key(&part.id)
    }

    fn is_attached(&self, part: &Part) -> bool {
        self.partitions.get(&part.id).map_or(part.joined_late, |it| it.joined_by != part.joined_by)
    }

    /// The partition that last got a new file, and whether they all got theirs in one transaction.
    fn rewritten<'a>(&self, partitions: &'a [Part]) -> Option<(&'a Part, bool)> {
        let has_new_file = |part: &Part| {
            part.file != self.partitions.get(&part.id).map_or(Some(part.id), |it| it.file)
        };
        let leaves = || partitions.iter().filter(|part| part.file.is_some());
        // Files and tables take their numbers from one counter.
        let last = leaves().filter(|part| has_new_file(part)).max_by_key(|part| part.file)?;
        let is_newer =
            |part: &Part| !self.partitions.contains_key(&part.id) && Some(part.id) > last.file;
        let is_whole = leaves().all(|part| {
            if has_new_file(part) { part.indexed_by == last.indexed_by } else { is_newer(part) }
        });
        Some((last, is_whole))
    }
}
