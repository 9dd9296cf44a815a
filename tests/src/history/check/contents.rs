//! What the log has held, pieced together from all that anybody saw of it.

use std::collections::{BTreeMap, HashMap, btree_map::Entry};

use rheo_core::Position;

use super::{Report, Rule, appends::Send};
use crate::history::{Fact, Label, Line, Seen};

#[derive(Debug, Default)]
pub(super) struct Contents<'a> {
    pub(super) slots: BTreeMap<Position, Slot<'a>>,
    /// The first position of each id.
    pub(super) places: HashMap<&'a str, Position>,
    /// How many events were trimmed before anybody saw them.
    pub(super) unseen: u64,
    floors: &'a [u64],
}

#[derive(Debug)]
pub(super) struct Slot<'a> {
    pub(super) label: &'a Label,
    /// It was in the log by this time.
    pub(super) seen_at: u64,
    kept: bool,
}

impl<'a> Contents<'a> {
    pub(super) fn of(lines: &[&'a Line], sends: &[Send<'a>], report: &mut Report) -> Self {
        let (mut contents, mut heads) = (Self::default(), None);
        for send in sends {
            for (&position, label) in send.positions.iter().zip(send.events) {
                contents.see(position, label, send.ended, false, report);
            }
        }
        for line in lines {
            let kept = matches!(line.fact, Fact::Kept { .. });
            let see = |seen: &'a Seen| contents.see(seen.0, &seen.1, line.at, kept, report);
            match &line.fact {
                Fact::Read { events, .. } | Fact::Dead { events, .. } | Fact::Kept { events } => {
                    events.iter().for_each(see);
                }
                Fact::Delivered { events, .. } => events.iter().map(|it| &it.seen).for_each(see),
                Fact::End { floors, heads: last } => {
                    (contents.floors, heads) = (floors, Some(last))
                }
                _ => {}
            }
        }
        match heads {
            Some(heads) => contents.check_end(heads, report),
            None => report.flag(Rule::Incomplete, format_args!("the log was not read back")),
        }
        contents.place(report);
        report.counts.stored = contents.slots.len() as u64 + contents.unseen;
        contents
    }

    pub(super) fn is_trimmed(&self, position: Position) -> bool {
        let floor = self.floors.get(position.partition() as usize);
        floor.is_some_and(|&floor| position.sequence() <= floor)
    }

    fn see(&mut self, at: Position, label: &'a Label, time: u64, kept: bool, report: &mut Report) {
        match self.slots.entry(at) {
            Entry::Vacant(place) => _ = place.insert(Slot { label, seen_at: time, kept }),
            Entry::Occupied(slot) => {
                let slot = slot.into_mut();
                (slot.seen_at, slot.kept) = (slot.seen_at.min(time), slot.kept || kept);
                if slot.label != label {
                    let first = slot.label;
                    report.flag(Rule::Rewritten, format_args!("{at} held {first:?} and {label:?}"));
                }
            }
        }
    }

    fn check_end(&mut self, heads: &[u64], report: &mut Report) {
        self.unseen = self.floors.iter().sum();
        for (&position, slot) in &self.slots {
            if self.is_trimmed(position) {
                self.unseen -= 1;
            } else if !slot.kept {
                let id = &slot.label.id;
                report.flag(Rule::Lost, format_args!("{id:?} was at {position}, and is gone"));
            }
        }
        for (partition, (&floor, &head)) in (0..).zip(self.floors.iter().zip(heads)) {
            for position in (floor + 1..=head).map(|at| Position::new(partition, at)) {
                if !self.slots.get(&position).is_some_and(|slot| slot.kept) {
                    report.flag(Rule::Gap, format_args!("the log has no event at {position}"));
                }
            }
        }
    }

    fn place(&mut self, report: &mut Report) {
        let mut latest = HashMap::new();
        self.places.reserve(self.slots.len());
        for (&position, slot) in &self.slots {
            let id = slot.label.id.as_str();
            let first = *self.places.entry(id).or_insert(position);
            if first != position {
                let before = latest.insert(id, position).unwrap_or(first);
                if !self.is_trimmed(before) {
                    report
                        .flag(Rule::Doubled, format_args!("{id:?} is at {before} and {position}"));
                }
            }
        }
    }

    /// A reader that follows positions may skip only what a trim took.
    pub(super) fn check_readers(&self, lines: &[&Line], report: &mut Report) {
        let mut places = HashMap::new();
        for line in lines {
            let Fact::Read { reader: Some(reader), events } = &line.fact else { continue };
            for &Seen(position, _) in events {
                let (partition, sequence) = (position.partition(), position.sequence());
                let Some(last) = places.insert((line.client, reader, partition), sequence) else {
                    continue;
                };
                let trimmed = || self.is_trimmed(Position::new(partition, sequence - 1));
                if sequence <= last || sequence > last + 1 && !trimmed() {
                    let detail =
                        format_args!("a reader went from {partition}:{last} to {position}");
                    report.flag(Rule::Gap, detail);
                }
            }
        }
    }
}
