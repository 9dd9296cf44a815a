//! A compact set of sequences.

use std::ops::RangeInclusive;

use range_set_blaze::RangeSetBlaze;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// Sequences, held as ranges. A claim of 8,000 events is one range, and so a few bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sequences(RangeSetBlaze<u64>);

impl Sequences {
    pub(crate) fn range(range: RangeInclusive<u64>) -> Self {
        Self(RangeSetBlaze::from_iter([range]))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.len() as u64
    }

    /// How many are at or below `last`.
    pub(crate) fn len_through(&self, last: u64) -> u64 {
        let ranges = self.ranges().take_while(|range| *range.start() <= last);
        ranges.map(|range| last.min(*range.end()) - range.start() + 1).sum()
    }

    pub(crate) fn first(&self) -> Option<u64> {
        self.0.first()
    }

    pub(crate) fn last(&self) -> Option<u64> {
        self.0.last()
    }

    pub(crate) fn contains(&self, sequence: u64) -> bool {
        self.0.contains(sequence)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter()
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.0.ranges()
    }

    /// Says whether it was new.
    pub(crate) fn insert(&mut self, sequence: u64) -> bool {
        self.0.insert(sequence)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0 |= &other.0;
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    /// Those that are also in `other`. Its cost follows the smaller of the two.
    fn shared(&self, other: &Self) -> Self {
        let (small, large) = if self.len() <= other.len() { (self, other) } else { (other, self) };
        match small.len() < large.0.ranges_len() as u64 {
            true => small.iter().filter(|&sequence| large.contains(sequence)).collect(),
            false => Self(&self.0 & &other.0),
        }
    }

    /// Removes and returns those that are also in `other`.
    pub(crate) fn take(&mut self, other: &Self) -> Self {
        let taken = self.shared(other);
        if taken.len() < self.0.ranges_len() as u64 {
            taken.iter().for_each(|sequence| _ = self.0.remove(sequence));
        } else {
            *self = self.without(&taken);
        }
        taken
    }

    /// The lowest `count` of them.
    pub(crate) fn lowest(&self, count: usize) -> Self {
        let ranges = self.ranges().scan(count as u64, |left, range| {
            let length = (range.end() - range.start()).min(left.checked_sub(1)?);
            *left -= length + 1;
            Some(*range.start()..=range.start() + length)
        });
        ranges.collect()
    }
}

impl FromIterator<u64> for Sequences {
    fn from_iter<I: IntoIterator<Item = u64>>(sequences: I) -> Self {
        Self(sequences.into_iter().collect())
    }
}

impl FromIterator<RangeInclusive<u64>> for Sequences {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u64>>>(ranges: I) -> Self {
        Self(ranges.into_iter().collect())
    }
}

// The stored form, which is frozen. Each range is stored as two distances: from the end of the one before, and from its own start.
impl Serialize for Sequences {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut end = 0;
        let steps = self.ranges().map(|range| {
            let gap = range.start() - std::mem::replace(&mut end, *range.end());
            (gap, range.end() - range.start())
        });
        steps.collect::<Vec<_>>().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Sequences {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut end = 0u64;
        let ranges =
            Vec::<(u64, u64)>::deserialize(deserializer)?.into_iter().map(|(gap, span)| {
                let start = end.checked_add(gap)?;
                end = start.checked_add(span)?;
                Some(start..=end)
            });
        ranges.collect::<Option<_>>().ok_or_else(|| D::Error::custom("a sequence overflows"))
    }
}
