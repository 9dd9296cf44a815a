//! What the checker finds.

use std::{collections::BTreeMap, fmt};

/// Violations of one rule that are spelt out. One fault can break a rule a million times.
const SHOWN: u64 = 10;

/// A promise, named for the way in which it is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// An event that was acknowledged or seen is not in the log, and was not trimmed.
    Lost,
    /// An event is stored twice, though its first copy was not trimmed.
    Doubled,
    /// An event is stored though it was refused, or never sent.
    Phantom,
    /// A position has held two events, or an event has changed.
    Rewritten,
    /// A part of an atomic batch is stored.
    Torn,
    /// A sink's event is stored without an earlier one of its key, or before it.
    SinkOrder,
    /// A sequence is missing from the log, or from what a reader was shown.
    Gap,
    /// An event was stored below a position that had been seen before it was sent.
    LateArrival,
    /// A group has neither acked nor dead-lettered an event that it is owed.
    Unsettled,
    /// A group was given an event that its filter or its start leaves out.
    Unwanted,
    /// Two leases of one event were live at once.
    Overlap,
    /// An event came back after its ack was confirmed.
    CameBack,
    /// A key's events were delivered out of order, or two were in flight at once.
    KeyOrder,
    /// A frontier passed an event that was not settled.
    Frontier,
    /// A group has work left at the end.
    Undrained,
    /// An event was due and its key was free, yet a healthy consumer was not given it in time.
    Progress,
    /// More was written or read than the work done allows.
    Cost,
    /// A client reported a fault that it should never meet.
    Broke,
    /// The history lacks something that the checker needs.
    Incomplete,
}

/// One broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which.
    pub rule: Rule,
    /// Where and when.
    pub detail: String,
}

/// How much a history holds. A run that did nothing breaks no rule, so tests look at these too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Events that were ever stored.
    pub stored: u64,
    /// Appends that succeeded.
    pub appends_ok: u64,
    /// Appends that were refused.
    pub appends_failed: u64,
    /// Appends whose outcome their client never learnt.
    pub appends_unknown: u64,
    /// Deliveries, in all groups.
    pub deliveries: u64,
    /// Acks that were confirmed.
    pub confirmed: u64,
    /// Guards whose lease ended before they did.
    pub leases_lost: u64,
    /// Dead letters at the end.
    pub dead: u64,
}

/// The checker's verdict.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Report {
    /// The first few violations of each rule.
    pub violations: Vec<Violation>,
    /// How often each rule was broken.
    pub broken: BTreeMap<Rule, u64>,
    /// How much was checked.
    pub counts: Counts,
}

impl Report {
    /// Whether every promise was kept.
    pub fn is_clean(&self) -> bool {
        self.broken.is_empty()
    }

    /// Panics with the violations, if there are any.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(self.is_clean(), "{self}");
    }

    pub(super) fn flag(&mut self, rule: Rule, detail: fmt::Arguments<'_>) {
        let count = self.broken.entry(rule).or_default();
        *count += 1;
        if *count <= SHOWN {
            self.violations.push(Violation { rule, detail: detail.to_string() });
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Violation { rule, detail } in &self.violations {
            writeln!(f, "{rule:?}: {detail}")?;
        }
        write!(f, "{} violations in {:?}", self.broken.values().sum::<u64>(), self.counts)
    }
}
