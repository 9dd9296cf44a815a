//! A search for the latest event of every key, as a store sees it.

use super::select::STEP_BYTES;
use crate::Record;

/// One step of a skip scan: a walk of the key index that seeks from each key to the next, and so
/// costs the same however many events the keys have.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyScan {
    /// The lowest key to look at. Keys sort by their UTF-8 bytes.
    pub from: String,
    /// Only events whose own time is earlier than this count. It lies within the years 1 to 9999,
    /// or just past them.
    pub before: i64,
    /// The most keys to look at.
    pub limit: usize,
    /// Stop once the payloads reach this many bytes.
    pub max_bytes: usize,
}

/// The answer to a [`KeyScan`].
#[derive(Clone, Debug, Default)]
pub struct LatestRows {
    /// Of each key that was looked at, the last row that counts, by (time, sequence), if it has
    /// one. The keys ascend.
    pub records: Vec<Record>,
    /// The last key that was looked at. `None` only if no key is left that has such a row.
    pub reached: Option<String>,
}

impl KeyScan {
    /// A step with the usual limit on bytes.
    pub fn new(from: String, before: i64, limit: usize) -> Self {
        Self { from, before, limit, max_bytes: STEP_BYTES }
    }

    /// The lowest text that sorts after `key`, given that no key has a NUL.
    pub fn successor(key: &str) -> String {
        format!("{key}\u{1}")
    }
}
