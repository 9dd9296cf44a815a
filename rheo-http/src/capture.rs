//! What the API shows of the captures that something else runs.

use std::time::Duration;

/// The name of the stream in which `rheo-wal` lists its captures, and the start of each one's own.
pub(crate) const OWN_STREAMS: &str = "rheo.wal-captures";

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
