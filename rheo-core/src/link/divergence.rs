//! The errors for a log that has gone backwards.

use crate::{Error, ErrorKind, catalog::Group, store::StreamRef};

/// How often the same evidence of a diverged log must be seen. A trim, or the first reads from a
/// newly elected primary, can show it for a moment; the rests between these add up to about a second.
pub(crate) const SIGHTINGS: u32 = 7;

pub(crate) fn diverged(stream: &StreamRef, evidence: std::fmt::Arguments<'_>) -> Error {
    let message = format!(
        "stream {:?} has lost or changed data: {evidence}. Was a backup restored, a lagging \
         replica promoted, or a row deleted by hand? Check what was lost; then restart, and if \
         this error remains, seek the group",
        stream.name
    );
    Error::new(ErrorKind::Diverged, message)
}

/// The error for a ledger of an epoch that its group has yet to reach, as when a backup has an older
/// catalogue than ledger.
pub(crate) fn outran(stream: &StreamRef, group: &Group, partition: u32) -> Error {
    let name = &group.name;
    diverged(
        stream,
        format_args!(
            "the ledger of group {name:?} for partition {partition} is newer than the group"
        ),
    )
}

/// The error for a ledger that is older than one that has been seen.
pub(crate) fn went_backwards(stream: &StreamRef, group: &Group, partition: u32) -> Error {
    let name = &group.name;
    diverged(stream, format_args!("group {name:?} has lost its progress in partition {partition}"))
}
