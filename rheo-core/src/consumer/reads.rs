//! The calls that a claimer makes beside its swaps: for records, and for dead letters.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    claimer::{Claimer, Membership},
    op::Op,
};
use crate::{
    Record,
    ledger::{ReadBuffer, Sequences, Stage, caps},
    ledger_io::{DeadLetterStep, Fetch},
    model::time::Micros,
};

/// How long a dying event is left to the consumer that failed it. After that, anybody copies it.
const COPY_GRACE: Micros = 2_000_000;

/// While dying events are being copied, each swap carries them again. So swaps are spaced out, by this
/// much for as many as a ledger takes: they then add 64 KB a second to what is written.
const COPY_PAUSE: Duration = Duration::from_secs(4);

/// The most events that are read on a hint's word. Beside more, a snapshot costs little, and it may
/// show that others have taken them.
const PEEK: u64 = 64;

/// A call for records, of which a claimer has one of each kind out at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadCall {
    Idle,
    Out,
    /// It is out, and may have read payloads that have been erased since.
    Outdated,
}

impl ReadCall {
    pub(super) fn is_out(self) -> bool {
        self != Self::Idle
    }

    /// Takes note of its answer, and says whether the records in that may be used.
    pub(super) fn end(&mut self) -> bool {
        std::mem::replace(self, Self::Idle) == Self::Out
    }
}

impl Claimer {
    /// Reads what the next claim lacks.
    pub(super) fn next_read(&mut self, membership: &Membership) -> Option<Op> {
        let wanted = &self.wanted.records;
        if self.read.is_out() || !std::mem::take(&mut self.should_read) || wanted.is_empty() {
            return None;
        }
        let lacking = wanted.without(&self.buffer.sequences());
        // Topping up a buffer that is mostly there would turn one large read into many small ones.
        let lacks_first = lacking.first() == wanted.first();
        let lacks_old = lacking.first().is_some_and(|first| first < self.ledger.cursor());
        if !lacks_first && !lacks_old && lacking.len() * 2 < wanted.len() {
            return None;
        }
        self.read = ReadCall::Out;
        let (redriven, floor) = (self.expected().unpaged().redriven(), self.floor(membership));
        let fetch = Fetch::new(self.partition, lacking);
        Some(Op::Read(fetch.with_copies(membership.group.id, redriven, floor)))
    }

    /// Takes note of a hint that the partition goes to `head`. Says whether to go by it, and take no
    /// snapshot.
    ///
    /// Whatever else may have changed, a swap on a stale ledger fails. But one that creates a ledger
    /// would succeed for a group that has been deleted.
    pub(super) fn take_hint(&mut self, head: u64) -> bool {
        let is_near = self.tag.is_some() && head <= self.head.saturating_add(PEEK);
        if is_near {
            self.hinted_head = self.hinted_head.max(head);
        }
        is_near
    }

    /// Reads past the head as far as hints say, once all before it has been claimed. The head moves
    /// only over the rows that this finds.
    pub(super) fn next_peek(&mut self) -> Option<Op> {
        let is_next = self.hinted_head > self.head && self.expected().cursor() > self.head;
        if !is_next || self.read.is_out() {
            return None;
        }
        self.read = ReadCall::Out;
        let hinted = Sequences::range(self.head + 1..=self.hinted_head);
        Some(Op::Peek(Fetch::new(self.partition, hinted)))
    }

    /// Buffers the records of events that have failed, so that a quick retry needs no read.
    pub(super) fn keep_retried(
        &mut self,
        membership: &Membership,
        retried: &mut Vec<Record>,
        now: Instant,
    ) {
        // A swap that is out would drop them as it lands, since their verdicts have yet to be seen.
        if !retried.is_empty() && self.proposal.is_none() {
            let unchanged = retried.drain(..).filter(|it| !self.ledger.is_erased(it.sequence()));
            self.received(membership, unchanged.collect(), now);
        }
    }

    /// Drops what has been read, or is being read, since some of it has been erased.
    pub(super) fn forget_records(&mut self) {
        (self.buffer, self.distrusts_cache) = (ReadBuffer::default(), true);
        for call in [&mut self.read, &mut self.search].into_iter().filter(|call| call.is_out()) {
            *call = ReadCall::Outdated;
        }
    }

    /// Looks for the parked events that are too far apart to be scanned for.
    pub(super) fn next_search(&mut self) -> Option<Op> {
        let searches = std::mem::take(&mut self.wanted.searches);
        if self.search.is_out() || searches.is_empty() {
            return None;
        }
        self.search = ReadCall::Out;
        Some(Op::Search(self.partition, searches))
    }

    /// Copies dying events to the dead letters, and removes spent ones.
    pub(super) fn update_dead_letters(
        &mut self,
        membership: &Membership,
        now: Instant,
    ) -> Option<Op> {
        let stale = self.is_behind(membership) || self.is_superseded();
        if self.copying || self.copied.is_some() || stale {
            return None;
        }
        let overdue = membership.clock.at(now).earliest.saturating_sub(COPY_GRACE);
        let ours = |by, at| membership.holders.contains(&by) || at <= overdue;
        let floor = self.floor(membership);
        let step =
            DeadLetterStep::of(&self.ledger, membership.group.id, self.partition, floor, ours)?;
        self.copying = true;
        Some(Op::DeadLetters(self.partition, step))
    }

    /// While much is being copied, until when swaps should wait for that to end.
    pub(super) fn copying_holds_until(&self) -> Option<Instant> {
        let (backlog, most) =
            (self.copying.then(|| self.ledger.dead_letter_backlog())?, caps().dying_bytes);
        let share = backlog.min(most) as f64 / most as f64;
        (backlog > most / 128).then(|| self.pacing.swapped_at + COPY_PAUSE.mul_f64(share))
    }

    /// Whether the ledger has no room for more dying events until the copy that is under way ends.
    pub(super) fn awaits_copy(&self) -> bool {
        self.copying && self.ledger.dead_letter_backlog() >= caps().dying_bytes
    }

    /// When each dying event becomes anybody's to copy.
    pub(super) fn dead_letters_due(&self) -> impl Iterator<Item = Micros> {
        self.ledger.dying().filter_map(|(standing, _)| match standing.stage {
            Stage::Dying { at, .. } => Some(at.saturating_add(COPY_GRACE)),
            _ => None,
        })
    }
}
