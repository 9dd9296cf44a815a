//! The group by which a WAL capture's reader holds retention back.

/// Whether `group` is such a group. It is always paused and consumes nothing, so its lag is no trouble.
pub(crate) fn is_reader_group(group: &str) -> bool {
    group.starts_with("rheo.wal-reader.")
}
