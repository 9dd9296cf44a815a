//! A stream, a partition and a sequence, packed into the one integer that SQLite finds fastest.

use std::ops::RangeInclusive;

use rheo_core::{Error, ErrorKind, Position, Result, store::StreamRef};
use rusqlite::{Connection, OptionalExtension};

use crate::error::Outcome;

/// Bits of a place that hold the sequence: 17 million million events in a partition, which is more
/// than the largest SQLite file has room for. The views in `sql/` repeat it.
const SEQUENCE_BITS: u32 = 44;

/// No event has this sequence, so it can stand for every higher one in a bound.
const BEYOND: u64 = (1 << SEQUENCE_BITS) - 1;

/// Partitions in one file, of all its streams together: what the other bits can number.
pub(crate) const PARTITIONS: i64 = 1 << (63 - SEQUENCE_BITS);

/// The partition numbers, and so the places, that a stream owns.
///
/// A deleted stream's numbers are used again, so these hold only within the transaction that
/// looked them up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Places {
    /// The number of the stream, and of its partition 0.
    pub(crate) stream: i64,
    pub(crate) partitions: u32,
}

impl Places {
    /// Looks the stream up, or finds that it has been deleted.
    pub(crate) fn find(connection: &Connection, stream: &StreamRef) -> Outcome<Option<Self>> {
        let mut select =
            connection.prepare_cached("SELECT number FROM rheo_streams WHERE id = ?")?;
        let number = select.query_row([stream.id.0], |row| row.get(0)).optional()?;
        Ok(number.map(|number| Self { stream: number, partitions: stream.partitions }))
    }

    /// Looks the stream up, and fails if it has been deleted.
    pub(crate) fn of(connection: &Connection, stream: &StreamRef) -> Outcome<Self> {
        Ok(Self::find(connection, stream)?.ok_or_else(|| stream.gone())?)
    }

    /// The number of one partition.
    pub(crate) fn number(self, partition: u32) -> i64 {
        self.stream + i64::from(partition)
    }

    /// The numbers of the first and last partitions.
    pub(crate) fn numbers(self) -> [i64; 2] {
        [self.stream, self.number(self.partitions - 1)]
    }

    /// The place of a position. One that no event can have gets a place that no event has, which
    /// sorts the same way and is still within the stream.
    pub(crate) fn at(self, partition: u32, sequence: u64) -> i64 {
        let (partition, sequence) = match partition < self.partitions {
            true => (partition, sequence.min(BEYOND)),
            false => (self.partitions - 1, BEYOND),
        };
        self.number(partition) << SEQUENCE_BITS | sequence.cast_signed()
    }

    pub(crate) fn place(self, position: Position) -> i64 {
        self.at(position.partition(), position.sequence())
    }

    pub(crate) fn position(self, place: i64) -> Position {
        let partition = (place >> SEQUENCE_BITS) - self.stream;
        Position::new(partition as u32, place.cast_unsigned() & BEYOND)
    }

    /// Every place of the stream.
    pub(crate) fn all(self) -> RangeInclusive<i64> {
        self.at(0, 0)..=self.at(self.partitions - 1, BEYOND)
    }
}

/// Refuses a sequence that a place cannot hold.
pub(crate) fn check_sequence(stream: &StreamRef, sequence: u64) -> Result<()> {
    if sequence >= BEYOND {
        let message = format!(
            "stream {:?} would reach sequence {sequence}, and on SQLite the last is {}; append to \
             a new stream",
            stream.name,
            BEYOND - 1
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_sort_as_positions_and_stay_within_their_stream() {
        let places = Places { stream: PARTITIONS - 2, partitions: 2 };
        let positions = [(0, 0), (0, 1), (0, u64::MAX), (1, 1), (1, BEYOND - 1), (u32::MAX, 1)];
        let packed = positions.map(|(partition, sequence)| places.at(partition, sequence));
        assert!(packed.is_sorted_by(|a, b| a < b));
        assert!(packed.iter().all(|place| places.all().contains(place)));
        assert_eq!(places.position(packed[4]), Position::new(1, BEYOND - 1));
    }
}
