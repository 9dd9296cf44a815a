//! Where an event stands in a stream, and how it gets there.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Error, Event};

/// A place in a stream: a partition, counted from 0, and a sequence within it, counted from 1.
///
/// Positions sort by partition and then by sequence. As text, one reads `PARTITION:SEQUENCE`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    partition: u32,
    sequence: u64,
}

impl Position {
    /// The highest sequence there can be: databases store it signed.
    pub(crate) const LAST_SEQUENCE: u64 = i64::MAX as u64;

    /// The place of event number `sequence` in `partition`.
    pub const fn new(partition: u32, sequence: u64) -> Self {
        Self { partition, sequence }
    }

    /// The partition, counted from 0.
    pub const fn partition(self) -> u32 {
        self.partition
    }

    /// The number within the partition, counted from 1 with no gaps.
    pub const fn sequence(self) -> u64 {
        self.sequence
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.partition, self.sequence)
    }
}

impl fmt::Debug for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.split_once(':')
            .and_then(|(left, right)| Some(Self::new(left.parse().ok()?, right.parse().ok()?)))
            .ok_or_else(|| {
                Error::invalid(format!(
                    "{text:?} is not a position; write PARTITION:SEQUENCE, as in 0:42"
                ))
            })
    }
}

/// The first eight bytes of the SHA-256 of `key`, big-endian. Ledgers store it.
pub(crate) fn key_hash(key: &str) -> u64 {
    Sha256::digest(key).iter().take(8).fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}

/// The first four bytes of the same hash, modulo the count. Stock Postgres computes it too, which
/// is why it is SHA-256 and not something faster.
pub(crate) fn partition_of(event: &Event, partitions: u32) -> u32 {
    if partitions <= 1 {
        return 0;
    }
    (key_hash(event.key().unwrap_or(event.id())) >> 32) as u32 % partitions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partition_hash_is_fixed() {
        let event = Event::bytes("t", "");
        assert_eq!(partition_of(&event.clone().with_key("abc"), u32::MAX), 3_128_432_319);
        assert_eq!(partition_of(&event.with_id("abc"), 8), 7);
    }
}
