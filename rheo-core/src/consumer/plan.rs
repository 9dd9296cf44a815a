//! What a claimer does next.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    claimer::{Claimer, Membership, Proposal},
    op::Op,
    outstanding::Outstanding,
    prefetch::MAX_WINDOW,
};
use crate::{
    Position, Result,
    ledger::{Anchor, Demand, Draws, Ledger, Stage, Token, Turn},
    ledger_io::{DeadLetterStep, Fetch, LedgerSwap},
    link::diverged,
    model::time::Micros,
};

/// How long a record that was read and not claimed stays in the buffer. An erased payload is not
/// delivered for longer than this, and a consumer that is beaten to its events holds no memory.
const BUFFER_LIFE: Micros = 1_000_000;

/// How long a dying event is left to the consumer that failed it. After that, anybody copies it.
const COPY_GRACE: Micros = 2_000_000;

/// What the session wants of a claimer at one step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Want {
    /// How many events to claim now.
    pub(super) count: usize,
    /// How many to get ready for the claim after. At 0, the consumer wants no work.
    pub(super) ahead: usize,
    /// The most events of one key to hold.
    pub(super) depth: usize,
    pub(super) solo: bool,
    /// How long a verdict may wait for company.
    pub(super) linger: Duration,
    /// Whether the consumer will want work in future.
    pub(super) staying: bool,
}

impl Claimer {
    /// The last sequence that this claimer may deliver.
    pub(super) fn last(&self) -> u64 {
        self.target.map_or(self.head, |target| target.min(self.head))
    }

    /// Whether the ledger was written under a catalogue that this consumer has yet to load.
    pub(super) fn is_behind(&self, member: &Membership) -> bool {
        self.ledger.epoch > member.group.epoch
    }

    /// The turn for this claimer's next swap.
    pub(super) fn turn<'a>(&self, member: &'a Membership, now: Instant) -> Turn<'a> {
        let (token, now) = (Token(self.token.0 + 1), member.clock.at(now));
        let turn = Turn::new(member.holder, token, now, &member.group.settings, self.draws);
        Turn { timed_after: self.timed_after, ..turn }
    }

    /// Whether there may be something to claim or expire.
    pub(super) fn has_work(&self, member: &Membership) -> bool {
        self.ledger.cursor <= self.last()
            || !self.ledger.parked.is_empty()
            || self.ledger.open.keys().any(|standing| standing.holder() != Some(member.holder))
    }

    /// Prepares the next swap, if one is worth making, and notes what the claim after will need.
    pub(super) fn propose(
        &mut self,
        member: &Membership,
        outstanding: &Outstanding,
        want: Want,
        now: Instant,
    ) -> Result<Option<Op>> {
        if let Some(proposal) = &mut self.proposal {
            let resend = !std::mem::replace(&mut proposal.in_flight, true);
            return Ok(resend.then(|| Op::Swap(proposal.swap.write())));
        }
        let due = self.due_at(member, outstanding, want.linger, now).is_some_and(|due| due <= now);
        // A claim backs off after a collision, though it may ride on a swap that is due anyway.
        let seeking = want.ahead > 0 && (due || now >= self.claim_at) && self.has_work(member);
        self.buffer.forget_before(member.clock.at(now).earliest.saturating_sub(BUFFER_LIFE));
        if !due && !seeking || self.is_behind(member) {
            return Ok(None);
        }

        let turn = self.turn(member, now);
        let (mut next, intents) = (self.ledger.clone(), outstanding.intents());
        // Settle before claiming: a finished event may be what holds back the next one with its key.
        next.settle(&turn, &intents);
        self.copied.iter().for_each(|copied| copied.apply(&mut next));
        let mut worthwhile = next.expire(&turn) | due;
        // What has just left a lease may lie below the floor.
        next.overtake(self.floor(member));

        let mut grants = Vec::new();
        if seeking {
            let Want { count, depth, solo, .. } = want;
            let demand = Demand { count, depth, last: self.last(), solo };
            let unverified = self.unverified(member)?;
            if count > 0 && unverified.is_none() {
                let before = (next.cursor, next.parked.clone(), next.order);
                grants = next.claim(&turn, demand, &self.buffer);
                let moved =
                    (before.0, &before.1, before.2) != (next.cursor, &next.parked, next.order);
                self.adjust_reach(&next, moved && grants.len() < count, grants.len());
                worthwhile |= moved || !grants.is_empty() || next.should_ask_for_keys(&turn);
            }
            // One suspect is all that a solo claim is after.
            let ahead = if solo { usize::from(grants.is_empty()) } else { want.ahead };
            self.wanted =
                next.wanted(&turn, Demand { count: ahead, ..demand }, self.reach.max(ahead));
            if let Some(sequence) = unverified.filter(|_| !self.wanted.is_empty()) {
                self.wanted.insert(sequence);
            }
            self.should_read = true;
        }
        if !worthwhile {
            return Ok(None);
        }

        next.sign(&turn, &member.name, want.staying);
        (self.token, self.draws) = (turn.token, Draws::new(&mut self.rng));
        let swap = LedgerSwap::new(member.group.id, self.partition, self.tag, next, &turn);
        let write = swap.write();
        self.proposal = Some(Proposal {
            swap,
            grants,
            verdicts: outstanding.posted.len(),
            intents,
            leases: self.ledger.leases(member.holder),
            carries_copied: self.copied.is_some(),
            made_at: now,
            lease: member.lease(),
            in_flight: true,
            in_doubt: false,
        });
        Ok(Some(Op::Swap(write)))
    }

    /// When a swap must be made even if it claims nothing.
    fn due_at(
        &self,
        member: &Membership,
        outstanding: &Outstanding,
        linger: Duration,
        now: Instant,
    ) -> Option<Instant> {
        // Verdicts that nobody awaits keep to the pause too, or a crowd would only beat each other.
        let verdicts =
            outstanding.posted.first().map(|first| (first.at + linger).max(self.claim_at));
        let renewal = self.ledger.leasing().any(|id| id == member.holder).then_some(self.renew_at);
        let at_once = (outstanding.urgent > 0 || self.copied.is_some()).then_some(now);
        [verdicts, renewal, at_once].into_iter().flatten().min()
    }

    /// The sequence of the ledger's anchor, if that event has yet to be seen in the log.
    fn unverified(&mut self, member: &Membership) -> Result<Option<u64>> {
        let Some(anchor) = self.ledger.anchor.filter(|&anchor| Some(anchor) != self.verified)
        else {
            return Ok(None);
        };
        let Some(record) = self.buffer.get(anchor.sequence) else {
            return Ok(Some(anchor.sequence));
        };
        if Anchor::of(record) != anchor {
            let (position, group) =
                (Position::new(self.partition, anchor.sequence), &member.group.name);
            let evidence =
                format_args!("the event at {position} is not the one that {group:?} read");
            return Err(diverged(&member.stream, evidence));
        }
        self.verified = Some(anchor);
        Ok(None)
    }

    /// Reads further ahead while claims skip most of what is read, and less once they stop.
    fn adjust_reach(&mut self, next: &Ledger, fell_short: bool, granted: usize) {
        if fell_short && (next.cursor <= self.last() || !next.parked.is_empty()) {
            self.reach = (self.reach.max(granted) * 2).min(MAX_WINDOW);
        } else if granted > 0 {
            self.reach -= self.reach / 4;
        }
    }

    /// Reads what the next claim lacks.
    pub(super) fn read(&mut self, member: &Membership) -> Option<Op> {
        if self.reading || !std::mem::take(&mut self.should_read) || self.wanted.is_empty() {
            return None;
        }
        let lacking = self.wanted.without(&self.buffer.sequences());
        // Topping up a buffer that is mostly there would turn one large read into many small ones.
        let lacks_first = lacking.first() == self.wanted.first();
        let lacks_old = lacking.first().is_some_and(|first| first < self.ledger.cursor);
        self.reading = lacks_first || lacks_old || lacking.len() * 2 >= self.wanted.len();
        let fetch = Fetch::new(self.partition, lacking);
        self.reading
            .then(|| Op::Read(fetch.with_copies(member.group.id, &self.ledger, self.floor(member))))
    }

    /// Copies dying events to the dead letters, and removes spent ones.
    pub(super) fn update_dead_letters(&mut self, member: &Membership, now: Instant) -> Option<Op> {
        if self.copying || self.copied.is_some() || self.is_behind(member) {
            return None;
        }
        let overdue = member.clock.at(now).earliest.saturating_sub(COPY_GRACE);
        let ours = |by, at| by == member.holder || at <= overdue;
        let step = DeadLetterStep::of(
            &self.ledger,
            member.group.id,
            self.partition,
            self.floor(member),
            ours,
        )?;
        self.copying = true;
        Some(Op::DeadLetters(self.partition, step))
    }

    /// Whether everything that this consumer has decided here is durable.
    pub(super) fn is_quiet(&self, member: &Membership) -> bool {
        let doomed =
            |state: &Stage| matches!(state, Stage::Dying { by, .. } if *by == member.holder);
        self.proposal.is_none()
            && !self.copying
            && self.copied.is_none()
            && self.ledger.count(doomed) == 0
    }

    /// When time alone next gives this claimer something to do.
    pub(super) fn wake_at(
        &self,
        member: &Membership,
        outstanding: &Outstanding,
        want: Want,
        now: Instant,
    ) -> Option<Instant> {
        let clock = member.clock;
        let copies = self.ledger.open.keys().rev().map_while(|standing| match standing.stage {
            Stage::Dying { at, .. } => Some(clock.reaches(at.saturating_add(COPY_GRACE))),
            _ => None,
        });
        let change =
            self.ledger.next_change(clock.at(now).earliest).map(|time| clock.reaches(time));
        let claims = [change, Some(self.claim_at)].into_iter().flatten().filter(|_| want.ahead > 0);
        let lapse = (!outstanding.out.is_empty()).then_some(outstanding.deadline);
        let due = self.due_at(member, outstanding, want.linger, now);
        copies.chain(claims).chain(lapse).chain(due).filter(|&at| at > now).min()
    }
}
