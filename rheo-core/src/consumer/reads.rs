//! The calls that a claimer makes beside its swaps: for records, and for dead letters.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    claimer::{Claimer, Membership},
    op::Op,
};
use crate::{
    ledger::{Stage, caps},
    ledger_io::{DeadLetterStep, Fetch},
    model::time::Micros,
};

/// How long a dying event is left to the consumer that failed it. After that, anybody copies it.
const COPY_GRACE: Micros = 2_000_000;

/// The longest that swaps are put off so as not to carry dying events again, while more would fit.
const COPY_WAIT: Duration = Duration::from_millis(250);

impl Claimer {
    /// Reads what the next claim lacks.
    pub(super) fn read(&mut self, member: &Membership) -> Option<Op> {
        let wanted = &self.wanted.records;
        if self.reading || !std::mem::take(&mut self.should_read) || wanted.is_empty() {
            return None;
        }
        let lacking = wanted.without(&self.buffer.sequences());
        // Topping up a buffer that is mostly there would turn one large read into many small ones.
        let lacks_first = lacking.first() == wanted.first();
        let lacks_old = lacking.first().is_some_and(|first| first < self.ledger.cursor());
        self.reading = lacks_first || lacks_old || lacking.len() * 2 >= wanted.len();
        let (redriven, floor) = (self.expected().unpaged().redriven(), self.floor(member));
        let fetch = Fetch::new(self.partition, lacking);
        self.reading.then(|| Op::Read(fetch.with_copies(member.group.id, redriven, floor)))
    }

    /// Looks for the parked events that are too far apart to be scanned for.
    pub(super) fn search(&mut self) -> Option<Op> {
        let searches = std::mem::take(&mut self.wanted.searches);
        if self.searching || searches.is_empty() {
            return None;
        }
        self.searching = true;
        Some(Op::Search(self.partition, searches))
    }

    /// Copies dying events to the dead letters, and removes spent ones.
    pub(super) fn update_dead_letters(&mut self, member: &Membership, now: Instant) -> Option<Op> {
        let stale = self.is_behind(member) || self.is_superseded();
        if self.copying.is_some() || self.copied.is_some() || stale {
            return None;
        }
        let overdue = member.clock.at(now).earliest.saturating_sub(COPY_GRACE);
        let (ours, floor) = (|by, at| by == member.holder || at <= overdue, self.floor(member));
        let step = DeadLetterStep::of(&self.ledger, member.group.id, self.partition, floor, ours)?;
        self.copying = Some(now);
        Some(Op::DeadLetters(self.partition, step))
    }

    /// While much is being copied, until when swaps should wait for that to end.
    pub(super) fn copying_holds_until(&self) -> Option<Instant> {
        let much = |_: &Instant| self.ledger.dead_letter_backlog() > caps().dying_bytes / 128;
        Some(self.copying.filter(much)? + COPY_WAIT)
    }

    /// Whether the ledger has no room for more dying events until the copy that is under way ends.
    pub(super) fn awaits_copy(&self) -> bool {
        self.copying.is_some() && self.ledger.dead_letter_backlog() >= caps().dying_bytes
    }

    /// When each dying event becomes anybody's to copy.
    pub(super) fn dead_letters_due(&self) -> impl Iterator<Item = Micros> {
        self.ledger.dying().filter_map(|(standing, _)| match standing.stage {
            Stage::Dying { at, .. } => Some(at.saturating_add(COPY_GRACE)),
            _ => None,
        })
    }

    /// Whether it has yet to store a dead letter of its own making, or to note that it has.
    pub(super) fn owes_dead_letters(&self, member: &Membership) -> bool {
        let own = |stage| matches!(stage, Stage::Dying { by, .. } if by == member.holder);
        self.copying.is_some()
            || self.copied.is_some()
            || self.ledger.dying().any(|(standing, _)| own(standing.stage))
    }
}
