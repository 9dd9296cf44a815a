//! A claimer's next swap.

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
    ledger::{Allowance, Anchor, Demand, Draws, Grant, Ledger, PagedKeys, Token, Turn, caps},
    ledger_io::LedgerSwap,
    link::diverged,
    model::time::Micros,
};

/// How long a record that was read and not claimed stays in the buffer, so that a consumer that is
/// beaten to its events holds no memory.
const BUFFER_LIFE: Micros = 1_000_000;

/// What the session wants of a claimer at one step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Want {
    /// How many events to claim now.
    pub(super) count: usize,
    /// How many to get ready for the claim after. At 0, the consumer wants no work.
    pub(super) ahead: usize,
    /// The most events of one key to hold.
    pub(super) depth: usize,
    /// The suspects that the consumer may have, beside those in its other partitions.
    pub(super) suspects: Allowance,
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
        self.ledger.epoch() > member.group.epoch
    }

    /// The ledger as it will be if the swap that is out lands.
    pub(super) fn expected(&self) -> &Ledger {
        self.proposal.as_ref().map_or(&self.ledger, |proposal| &proposal.swap.next)
    }

    /// The turn for this claimer's next swap.
    pub(super) fn turn<'a>(&self, member: &'a Membership, now: Instant) -> Turn<'a> {
        let (token, now) = (Token(self.token.0 + 1), member.clock.at(now));
        let turn = Turn::new(member.holder, token, now, &member.group.settings, self.draws);
        Turn { timed_after: self.timed_after, partitions: member.stream.partitions, ..turn }
    }

    /// Whether all that it was to deliver is settled, leased by it, or blocked by a dead letter.
    pub(super) fn is_caught_up(&self, member: &Membership) -> bool {
        self.target.is_some_and(|target| {
            let paged = self.ledger.paged_keys(&self.pages.cache).unwrap_or(PagedKeys::NONE);
            self.ledger.is_done_but_for(member.holder, target, paged)
        })
    }

    /// Whether a suspect is ready to go out alone.
    pub(super) fn has_lone_suspect(&self, member: &Membership, now: Instant) -> bool {
        let paged = self.ledger.paged_keys(&self.pages.cache);
        paged.is_some_and(|it| {
            self.ledger.has_lone_suspect(&self.turn(member, now), self.last(), it)
        })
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
        let has_work = self.ledger.cursor() <= self.last() || self.ledger.has_work_for(member.holder)
 // A retry that has just been posted.
 || self.buffer.bytes() > 0;
        // A claim backs off after a collision, though it may ride on a swap that is due anyway.
        let seeking = want.ahead > 0 && (due || now >= self.paused_until()) && has_work;
        self.buffer.forget_before(member.clock.at(now).earliest.saturating_sub(BUFFER_LIFE));
        if !due && !seeking || self.is_behind(member) {
            return Ok(None);
        }

        let (turn, mut next) = (self.turn(member, now), self.ledger.clone());
        let set_back = next.follow_clock(turn.now, turn.settings, |id, holder| {
            id == turn.holder || holder.over < turn.timed_after
        });
        self.copied.iter().for_each(|copied| copied.apply(&mut next, &turn));
        // Every swap carries the reasons of dying events, so only so many may die at a time.
        let room = caps().dying_bytes.saturating_sub(next.dead_letter_backlog());
        let verdicts = outstanding.verdicts_within(room.max(caps().dying_bytes / 64));
        let intents = outstanding.intents(verdicts);
        // Settle before claiming: a finished event may be what holds back the next one with its key.
        next.settle(&turn, &intents);
        let mut worthwhile = next.expire(&turn) | due | set_back;
        // What has just left a lease may lie below the floor.
        next.overtake(self.floor(member));

        let mut grants = Vec::new();
        if seeking && verdicts == outstanding.posted.len() {
            worthwhile |= self.claim(member, &turn, want, &mut next, &mut grants)?;
        }
        let (pages, carries_upkeep) = self.pages.update(&turn, &mut next);
        if !worthwhile && pages.len() == 0 {
            return Ok(None);
        }

        next.note_use();
        next.sign(&turn, &member.name, want.staying);
        (self.token, self.draws) = (turn.token, Draws::new(&mut self.rng));
        let whose = (&member.stream, &member.group, self.partition);
        let swap = LedgerSwap::new(whose, self.tag, next, pages, &turn)?;
        let write = swap.write();
        self.proposal = Some(Proposal {
            swap,
            grants,
            verdicts,
            intents,
            leases: self.ledger.leases(member.holder),
            carries_copied: self.copied.is_some(),
            carries_upkeep,
            made_at: now,
            lease: member.lease(),
            in_flight: true,
            in_doubt: false,
        });
        Ok(Some(Op::Swap(write)))
    }

    /// Claims from `next` into `grants`, and says whether that is worth a swap.
    fn claim(
        &mut self,
        member: &Membership,
        turn: &Turn<'_>,
        want: Want,
        next: &mut Ledger,
        grants: &mut Vec<Grant>,
    ) -> Result<bool> {
        let (Want { count, ahead, depth, solo, .. }, last) = (want, self.last());
        let demand = |count, ledger: &Ledger| {
            let suspects = want.suspects.less_leases(ledger, member.holder);
            Demand { count, depth, last, suspects, solo }
        };
        let mut worthwhile = !solo && next.promote(turn, demand(ahead, next), &self.pages.cache);
        if worthwhile {
            next.overtake(self.floor(member));
        }
        let unverified = self.unverified(member)?;
        let Some(paged) = next.paged_keys(&self.pages.cache) else { return Ok(worthwhile) };
        if count > 0 && unverified.is_none() {
            let claimed = next.claim(turn, demand(count, next), &self.buffer, paged);
            *grants = claimed.grants;
            let more = next.cursor() <= last || next.has_parked();
            self.reach = adjusted(self.reach, claimed.advanced && more, grants.len(), count);
            worthwhile |= claimed.advanced || !grants.is_empty() || next.should_ask_for_keys(turn);
        }
        // One suspect is all that a solo claim is after.
        let ahead = if solo { usize::from(grants.is_empty()) } else { ahead };
        let reach = self.reach.max(ahead);
        self.wanted = next.wanted(turn, demand(ahead, next), reach, (&self.buffer, paged));
        if let Some(sequence) = unverified.filter(|_| !self.wanted.records.is_empty()) {
            self.wanted.records.insert(sequence);
        }
        self.should_read = true;
        Ok(worthwhile)
    }

    /// Until when a swap that nothing awaits is put off.
    fn paused_until(&self) -> Instant {
        self.claim_at.max(self.copying_holds_until().unwrap_or(self.claim_at))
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
        let first = outstanding.posted.first().filter(|_| !self.awaits_copy());
        let verdicts = first.map(|it| (it.at + linger).max(self.paused_until()));
        let renewal = self.ledger.leasing().any(|id| id == member.holder).then_some(self.renew_at);
        let done = self.copied.is_some() || self.pages.has_result(&self.ledger);
        let at_once = (outstanding.urgent > 0 || done).then_some(now);
        [verdicts, renewal, at_once].into_iter().flatten().min()
    }

    /// The sequence of the ledger's anchor, if that event has yet to be seen in the log.
    fn unverified(&mut self, member: &Membership) -> Result<Option<u64>> {
        let Some(anchor) = self.ledger.anchor().filter(|&anchor| Some(anchor) != self.verified)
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

    /// Whether everything that this consumer has decided here is durable.
    pub(super) fn is_quiet(&self, member: &Membership) -> bool {
        self.proposal.is_none() && !self.owes_dead_letters(member) && !self.pages.is_busy()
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
        let upkeep = self.ledger.upkeep_at(&self.turn(member, now));
        let chores = self.dead_letters_due().chain(upkeep).map(|time| clock.reaches(time));
        let change =
            self.ledger.next_change(clock.at(now).earliest).map(|time| clock.reaches(time));
        let claims = change.into_iter().chain([self.paused_until()]).filter(|_| want.ahead > 0);
        let lapse = (!outstanding.out.is_empty()).then_some(outstanding.deadline);
        let due = self.due_at(member, outstanding, want.linger, now);
        chores.chain(claims).chain(lapse).chain(due).filter(|&at| at > now).min()
    }
}

/// How far to read ahead: further while claims are `skipping` most of what is read, and less once
/// they stop.
fn adjusted(reach: usize, skipping: bool, granted: usize, wanted: usize) -> usize {
    match granted {
        _ if skipping && granted < wanted => (reach.max(granted) * 2).min(MAX_WINDOW),
        0 => reach,
        _ => reach - reach / 4,
    }
}
