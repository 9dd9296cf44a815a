//! What operators and clocks did to one group, and so what it may be excused.

use std::collections::HashMap;

use rheo_core::Position;

use crate::history::{Change, Fact, Line, Outcome};

#[derive(Debug)]
pub(super) struct Changes<'a>(Vec<Span<'a>>);

#[derive(Debug)]
struct Span<'a> {
    change: &'a Change,
    began: u64,
    /// A lease after the change ended. By then every holder has renewed, or given up.
    over: u64,
    outcome: Outcome,
}

impl<'a> Changes<'a> {
    pub(super) fn of(lines: &[&'a Line], name: &str, lease: u64) -> Self {
        let (mut spans, mut indexes) = (Vec::new(), HashMap::new());
        for line in lines {
            match &line.fact {
                Fact::Changing { group, change } if group.as_ref().is_none_or(|it| it == name) => {
                    indexes.insert((line.client, line.at), spans.len());
                    let outcome = Outcome::Unknown;
                    spans.push(Span { change, began: line.at, over: u64::MAX, outcome });
                }
                Fact::Changed { began, outcome } => {
                    let Some(&index) = indexes.get(&(line.client, *began)) else { continue };
                    (spans[index].over, spans[index].outcome) = (line.at + lease, *outcome);
                }
                _ => {}
            }
        }
        spans.retain(|span| span.outcome != Outcome::Failed);
        Self(spans)
    }

    fn during(&self, from: u64, to: u64) -> impl Iterator<Item = &Change> {
        let spans = self.0.iter().filter(move |span| span.began <= to && from <= span.over);
        spans.map(|span| span.change)
    }

    /// Whether this change may have taken effect between the two times.
    pub(super) fn had(&self, change: &Change, from: u64, to: u64) -> bool {
        self.during(from, to).any(|had| had == change)
    }

    pub(super) fn has_seeks(&self) -> bool {
        self.0.iter().any(|span| matches!(span.change, Change::Seek(_)))
    }

    /// Whether a holder may then have believed in a lease that had ended.
    pub(super) fn cut(&self, at: u64) -> bool {
        self.during(at, at)
            .any(|change| matches!(change, Change::CutLeases | Change::Seek(_) | Change::Delete))
    }

    /// Whether the group may have been put back to `position`, or before, between the two times.
    pub(super) fn rewound(&self, position: Position, from: u64, to: u64) -> bool {
        self.during(from, to).any(|change| {
            *change == Change::Delete || target(change, position).is_some_and(|to| to <= position)
        })
    }

    /// Whether a seek may have passed over `position` by then.
    pub(super) fn skipped(&self, position: Position, by: u64) -> bool {
        self.during(0, by).any(|change| target(change, position).is_some_and(|to| to > position))
    }

    /// From when on the group surely owes `position` a settlement, given what it owed at first.
    pub(super) fn owed_since(&self, position: Position, at_first: bool) -> Option<u64> {
        self.0.iter().fold(at_first.then_some(0), |since, span| {
            match target(span.change, position) {
                Some(to) if to > position => None,
                Some(_) if span.outcome == Outcome::Ok => Some(span.began),
                _ => since,
            }
        })
    }
}

/// Where a seek puts the partition of `position`.
fn target(change: &Change, position: Position) -> Option<Position> {
    let Change::Seek(targets) = change else { return None };
    targets.iter().copied().find(|target| target.partition() == position.partition())
}
