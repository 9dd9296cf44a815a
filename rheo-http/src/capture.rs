//! What the API shows of the captures that something else runs.

use std::time::Duration;

use rheo_core::Problem;

/// The name of the stream in which `rheo-wal` lists its captures, and the start of each one's own.
pub(crate) const OWN_STREAMS: &str = "rheo.wal-captures";

/// Whether `group` is one by which a reader holds retention back. It is always paused, and must stay so.
pub(crate) fn is_reader_group(group: &str) -> bool {
    group.starts_with("rheo.wal-reader.")
}

/// How a capture from the WAL stands, for [`Api::captures`](crate::Api::captures). The fields are
/// those of `rheo_wal::Capture`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CaptureStatus {
    /// The table.
    pub table: String,
    /// The stream that it feeds.
    pub stream: String,
    /// Whether a reader is running.
    pub has_reader: bool,
    /// How many rows its backfill has read, until that has finished.
    pub backfilled: Option<u64>,
    /// How far the stream is behind the table.
    pub delay: Option<Duration>,
    /// Bytes of WAL that the source keeps for it.
    pub retained_bytes: Option<u64>,
    /// Why it is broken, and the remedy.
    pub fault: Option<String>,
}

impl CaptureStatus {
    /// Its fault, as a sentence that names it.
    pub(crate) fn problem(&self) -> Option<String> {
        let (table, stream) = (self.table.clone(), self.stream.clone());
        Some(Problem::Capture { table, stream, fault: self.fault.clone()? }.to_string())
    }
}
