//! Tells whether a column may have been added, altered or dropped after a row was written.
//!
//! The catalogue has the id of the transaction that last changed a column, but ids are not in the
//! order of commits. So a checkpoint has the WAL position at which the catalogue first showed each
//! change. A rename or a drop waits for every transaction that has written to the table. A row that
//! commits from that position on was therefore written with the column as it is now.

use serde::{Deserialize, Serialize};

use crate::protocol::Lsn;

/// The version of each of a table's columns, the dropped ones too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Versions(pub(crate) Vec<Version>);

/// See `sql/versions.sql`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version {
    number: i16,
    /// The transaction that last changed the column.
    altered_by: u32,
    /// The end of the WAL when that change was first seen.
    since: Lsn,
}

impl Versions {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes the versions that were just `found`. A version that was known keeps its position.
    pub(crate) fn update(&mut self, found: &Self) {
        let first_seen = |new: &Version| {
            let is_same =
                |it: &&Version| it.number == new.number && it.altered_by == new.altered_by;
            *self.0.iter().find(is_same).unwrap_or(new)
        };
        self.0 = found.0.iter().map(first_seen).collect();
    }

    /// The numbers of the columns that may have changed after a row that committed at `commit`.
    pub(crate) fn recent(&self, commit: Lsn) -> Vec<i16> {
        self.0.iter().filter(|it| it.since > commit).map(|it| it.number).collect()
    }

    /// The next position from which fewer columns are [recent](Self::recent).
    pub(crate) fn next_after(&self, commit: Lsn) -> Option<Lsn> {
        self.0.iter().map(|it| it.since).filter(|&since| since > commit).min()
    }
}
