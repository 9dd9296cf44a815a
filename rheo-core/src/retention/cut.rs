//! Finds where a stream's limits cut each partition, without a scan.
//!
//! Limits hold for the whole stream, so its events are put in one order, by when they were
//! recorded, and the newest that fit are kept. Each partition is sorted that way already, and a
//! mark tells how many events and bytes lie after it. So the cut is a search of all partitions at
//! once: read some marks, see which surely go and which surely stay, and look closer in between.
//!
//! A clock that was wrong leaves times out of order. Such a time says nothing of an event's age: the
//! event goes when a later one does, and it does not stop the search for those.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Position, catalog::Policy, model::time::Micros, store::Mark};

/// Marks read in one round, for each partition and in all. A round then leaves about a sixteenth of
/// the doubt, or a quarter of it at 256 partitions.
const MARKS_EACH: usize = 32;
const MARKS: std::ops::RangeInclusive<usize> = 64..=2048;

/// A search under way. It does no I/O: it says which marks it wants, and is given them.
#[derive(Debug)]
pub(super) struct Cut {
    policy: Policy,
    now: Micros,
    partitions: Vec<Partition>,
}

#[derive(Debug)]
struct Partition {
    floor: u64,
    head: u64,
    marks: BTreeMap<u64, Mark>,
    /// The last sequence that surely goes, and the first that surely stays.
    goes: u64,
    stays: u64,
    /// Marks that fit the limits on size, and whose age is not known.
    undated: BTreeSet<u64>,
}

/// A mark, with its time brought into the partition's order.
struct Dated<'a> {
    mark: &'a Mark,
    at: Micros,
    /// Whether its own time is in the future though a later mark's is not, or is before an earlier
    /// mark's that is not.
    is_wrong: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Size {
    events: u64,
    bytes: u64,
}

impl Cut {
    pub(super) fn new(policy: Policy, now: Micros, floors: &[u64], heads: &[u64]) -> Self {
        let partitions = floors.iter().zip(heads).map(|(&floor, &head)| {
            let head = head.max(floor);
            let (marks, undated) = Default::default();
            Partition { floor, head, marks, goes: floor, stays: head + 1, undated }
        });
        let mut cut = Self { policy, now, partitions: partitions.collect() };
        let events = cut.partitions.iter().map(|it| it.head - it.floor).sum();
        let counts_only = policy.max_age.is_none() && policy.max_bytes.is_none();
        if counts_only && !cut.is_too_much(Size { events, bytes: 0 }) {
            cut.partitions.iter_mut().for_each(|it| it.stays = it.floor + 1);
        }
        cut
    }

    /// The marks to read next. With none, the search is over.
    pub(super) fn wanted(&self) -> Vec<Position> {
        let open = (0..).zip(&self.partitions).filter(|(_, it)| it.goes + 1 < it.stays);
        let ends = open.clone().filter(|(_, it)| it.marks.is_empty()).flat_map(|(number, it)| {
            [it.floor + 1, it.head].map(|sequence| Position::new(number, sequence))
        });
        let mut ends: Vec<_> = ends.collect();
        if !ends.is_empty() {
            ends.dedup();
            return ends;
        }
        let gaps = open.flat_map(|(number, it)| {
            let known = it.marks.range(it.goes..=it.stays).map(|(&sequence, _)| sequence);
            // A wrong clock leaves a run of such times, which may be long.
            let is_open =
                |(from, to): &(u64, u64)| !(it.undated.contains(from) && it.undated.contains(to));
            known
                .clone()
                .zip(known.skip(1))
                .filter(is_open)
                .map(move |(from, to)| (number, from, to))
        });
        let lengths = gaps.clone().map(|(_, from, to)| to - from);
        let marks = (MARKS_EACH * self.partitions.len()).clamp(*MARKS.start(), *MARKS.end());
        let even = lengths.clone().sum::<u64>() / marks as u64;
        let stride = even.min(lengths.max().unwrap_or(0) / 2).max(1);
        let inner = gaps.flat_map(|(number, from, to)| {
            (from + stride..to).step_by(stride as usize).map(move |at| Position::new(number, at))
        });
        inner.collect()
    }

    /// Takes in the marks that were wanted.
    pub(super) fn learn(&mut self, marks: Vec<Mark>) {
        for mark in marks {
            let partition = &mut self.partitions[mark.position.partition() as usize];
            partition.marks.insert(mark.position.sequence(), mark);
        }
        let mut newest_first: Vec<_> =
            self.partitions.iter().flat_map(|it| it.dated(self.now)).collect();
        // A batch is recorded at one instant. Sequences before partitions split such a tie evenly.
        newest_first.sort_by_key(|&Dated { mark, at, .. }| {
            std::cmp::Reverse((at, mark.position.sequence(), mark.position))
        });

        // Bounds on what each partition has from the mark in hand on, in the order of the stream.
        let mut bounds = vec![[Size::default(); 2]; self.partitions.len()];
        let mut verdicts = Vec::with_capacity(newest_first.len());
        let (mut least, mut most) = (Size::default(), Size::default());
        for Dated { mark, is_wrong, .. } in newest_first {
            let number = mark.position.partition() as usize;
            let (from, after_older) = self.partitions[number].sizes(mark);
            let [old_least, old_most] = std::mem::replace(&mut bounds[number], [from, after_older]);
            least = least.replacing(old_least, from);
            most = most.replacing(old_most, from);
            let too_old = self.policy.max_age.is_some_and(|age| mark.recorded_at <= self.now - age);
            let goes = too_old && !is_wrong || self.is_too_much(least);
            let undated = is_wrong && self.policy.max_age.is_some();
            verdicts.push((mark.position, goes, !self.is_too_much(most), undated));
            most = most.replacing(from, after_older);
        }
        for (position, goes, fits, undated) in verdicts {
            let partition = &mut self.partitions[position.partition() as usize];
            if goes {
                partition.goes = partition.goes.max(position.sequence());
            } else if fits && undated {
                partition.undated.insert(position.sequence());
            } else if fits {
                partition.stays = partition.stays.min(position.sequence());
            }
        }
    }

    /// The last sequence of each partition that surely goes.
    pub(super) fn floors(&self) -> Vec<u64> {
        self.partitions.iter().map(|partition| partition.goes).collect()
    }

    fn is_too_much(&self, size: Size) -> bool {
        self.policy.max_events.is_some_and(|most| size.events > most)
            || self.policy.max_bytes.is_some_and(|most| size.bytes > most)
    }
}

impl Partition {
    /// Its marks, with times that never fall.
    fn dated(&self, now: Micros) -> Vec<Dated<'_>> {
        let (mut latest, mut latest_past) = (Micros::MIN, Micros::MIN);
        let dated = self.marks.values().map(|mark| {
            latest = latest.max(mark.recorded_at);
            if mark.recorded_at > now {
                return Dated { mark, at: latest, is_wrong: false };
            }
            latest_past = latest_past.max(mark.recorded_at);
            Dated { mark, at: latest_past, is_wrong: mark.recorded_at < latest_past }
        });
        let mut dated: Vec<_> = dated.collect();
        let mut next_past = None;
        for it in dated.iter_mut().rev() {
            if it.mark.recorded_at <= now {
                next_past = Some(it.at);
            } else if let Some(at) = next_past {
                (it.at, it.is_wrong) = (at, true);
            }
        }
        dated
    }

    /// What it holds from `mark` on, and what it holds after the known mark before that one.
    fn sizes(&self, mark: &Mark) -> (Size, Size) {
        let end_of = |mark: &Mark| mark.offset + mark.payload_bytes;
        let end = self.marks.values().next_back().map_or(0, end_of);
        let from = |sequence: u64, offset: u64| Size {
            events: self.head + 1 - sequence,
            bytes: end.saturating_sub(offset),
        };
        let own = from(mark.position.sequence(), mark.offset);
        let older = self.marks.range(..mark.position.sequence()).next_back();
        (own, older.map_or(own, |(sequence, older)| from(sequence + 1, end_of(older))))
    }
}

impl Size {
    /// A sum with `new` in place of its term `old`.
    fn replacing(self, old: Self, new: Self) -> Self {
        Self {
            events: self.events - old.events + new.events,
            bytes: self.bytes - old.bytes + new.bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a search over the marks that `mark` makes up. Returns the floors and the marks read.
    fn search(
        policy: Policy,
        now: Micros,
        (floors, heads): (&[u64], &[u64]),
        mark: impl Fn(Position) -> Mark,
    ) -> (Vec<u64>, usize) {
        let (mut cut, mut read) = (Cut::new(policy, now, floors, heads), 0);
        while let wanted @ [_, ..] = &cut.wanted()[..] {
            read += wanted.len();
            cut.learn(wanted.iter().copied().map(&mark).collect());
        }
        (cut.floors(), read)
    }

    fn mark(position: Position, recorded_at: Micros, offset: u64, payload_bytes: u64) -> Mark {
        Mark { position, id: String::new(), time: 0, recorded_at, offset, payload_bytes }
    }

    #[test]
    fn cut_keeps_exactly_the_newest_events_that_fit() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let floors: Vec<u64> = (0..random.usize(1..7)).map(|_| random.u64(..3) * 50).collect();
            let (mut heads, mut offsets) = (floors.clone(), vec![0; floors.len()]);
            let (mut marks, mut now) = (BTreeMap::new(), 0);
            for _ in 0..random.usize(..600) {
                // Lower partitions get most of the events, and many share an instant.
                let at = random.usize(..floors.len()).min(random.usize(..floors.len()));
                let bytes = if random.u8(..20) == 0 { 5000 } else { random.u64(..100) };
                now += i64::from(random.u8(..30) == 0);
                heads[at] += 1;
                let position = Position::new(at as u32, heads[at]);
                marks.insert(position, mark(position, now, offsets[at], bytes));
                offsets[at] += bytes;
            }
            let policy = Policy {
                max_age: random.bool().then(|| random.i64(0..25)),
                max_events: random.bool().then(|| random.u64(..600)),
                max_bytes: random.bool().then(|| random.u64(..150_000)),
                ..Policy::default()
            };

            let mut in_order: Vec<_> = marks.values().collect();
            in_order.sort_by_key(|it| (it.recorded_at, it.position.sequence(), it.position));
            let (mut expected, mut bytes) = (floors.clone(), 0);
            for (events, mark) in (1..).zip(in_order.into_iter().rev()) {
                bytes += mark.payload_bytes;
                if policy.max_age.is_some_and(|age| now - mark.recorded_at >= age)
                    || policy.max_events.is_some_and(|most| events > most)
                    || policy.max_bytes.is_some_and(|most| bytes > most)
                {
                    let floor = &mut expected[mark.position.partition() as usize];
                    *floor = mark.position.sequence().max(*floor);
                }
            }
            let (found, _) = search(policy, now, (&floors, &heads), |at| marks[&at].clone());
            assert_eq!(found, expected, "seed {seed}");
        }
    }

    #[test]
    fn times_from_a_wrong_clock_neither_hold_a_cut_back_nor_push_it_on() {
        const AHEAD: Micros = 1 << 50;
        // Each event is recorded at its sequence, but for those under the wrong clock.
        let policy = Policy { max_age: Some(400_000), ..Policy::default() };
        for (wrong, time, expected) in [
            (1..=1, AHEAD, 600_000),
            (1..=500_000, AHEAD, 600_000),
            (500_000..=700_000, AHEAD, 499_999),
            (1_000_000..=1_000_000, AHEAD, 600_000),
            (1_000_000..=1_000_000, 0, 600_000),
            (700_000..=1_000_000, 0, 600_000),
            (2..=500_000, 0, 600_000),
        ] {
            let (floors, read) = search(policy, 1_000_000, (&[0], &[1_000_000]), |at| {
                let own = at.sequence();
                mark(at, if wrong.contains(&own) { time } else { own as Micros }, own, 1)
            });
            assert!(floors == [expected] && read < 1000, "{wrong:?}: {floors:?}, {read} marks");
        }
    }

    #[test]
    fn cut_of_a_billion_events_reads_few_marks() {
        let heads = [1_000_000_000, 50_000_000, 10_000, 0];
        let policy = Policy { max_events: Some(123_456_789), ..Policy::default() };
        let (floors, read) = search(policy, 0, (&[0; 4], &heads), |at| {
            let pace = heads[0] / heads[at.partition() as usize];
            mark(at, (at.sequence() * pace) as Micros, at.sequence() * 100, 100)
        });
        assert_eq!(heads.iter().sum::<u64>() - floors.iter().sum::<u64>(), 123_456_789);
        assert!(read < 2000, "{read} marks were read");
    }
}
