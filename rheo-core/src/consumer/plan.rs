//! What a lane does next.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    lane::{Lane, Proposal, Terms},
    op::Op,
    pace::MAX_WINDOW,
    tray::Tray,
};
use crate::{
    Position, Result,
    ledger::{Anchor, Demand, Ledger, State, Token, Turn},
    link::{Burial, Fetch, diverged},
    model::time::Micros,
};

/// How long a record that was read and not claimed stays in hand. An erased payload is not
/// delivered for longer than this, and a consumer that is beaten to its events holds no memory.
const HAND_LIFE: Micros = 1_000_000;

/// How long a dying event is left to the consumer that doomed it. After that, anybody buries it.
const BURIAL_GRACE: Micros = 2_000_000;

/// What the session wants of a lane at one step.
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

impl Lane {
    /// The last sequence that this lane may deliver.
    pub(super) fn last(&self) -> u64 {
        self.target.map_or(self.head, |target| target.min(self.head))
    }

    /// Whether the ledger was written under a catalogue that this consumer has yet to load.
    pub(super) fn is_behind(&self, terms: &Terms) -> bool {
        self.ledger.epoch > terms.group.epoch
    }

    /// The turn for this lane's next swap.
    pub(super) fn turn<'a>(&self, terms: &'a Terms, now: Instant) -> Turn<'a> {
        Turn { timed_after: self.timed_after, ..terms.turn(Token(self.token.0 + 1), now) }
    }

    /// Whether there may be something to claim or expire.
    pub(super) fn has_work(&self, terms: &Terms) -> bool {
        self.ledger.cursor <= self.last()
            || !self.ledger.parked.is_empty()
            || self.ledger.open.keys().any(|standing| standing.holder() != Some(terms.holder))
    }

    /// Prepares the next swap, if one is worth making, and notes what the claim after will need.
    pub(super) fn propose(
        &mut self,
        terms: &Terms,
        tray: &Tray,
        want: Want,
        now: Instant,
    ) -> Result<Option<Op>> {
        if let Some(proposal) = &mut self.proposal {
            let resend = !std::mem::replace(&mut proposal.in_flight, true);
            return Ok(resend.then(|| Op::Swap(self.tag, proposal.row.clone())));
        }
        let due = self.due_at(terms, tray, want.linger, now).is_some_and(|due| due <= now);
        // A claim backs off after a collision, though it may ride on a swap that is due anyway.
        let seeking = want.ahead > 0 && (due || now >= self.claim_at) && self.has_work(terms);
        self.hand.forget_before(terms.clock.at(now).earliest.saturating_sub(HAND_LIFE));
        if !due && !seeking || self.is_behind(terms) {
            return Ok(None);
        }

        let turn = self.turn(terms, now);
        let (mut next, intents) = (self.ledger.clone(), tray.intents());
        // Settle before claiming: a finished event may be what holds back the next one with its key.
        next.settle(&turn, &intents);
        self.buried.iter().for_each(|buried| buried.apply(&mut next));
        let mut worthwhile = next.expire(&turn) | due;
        // What has just left a lease may lie below the floor.
        next.overtake(self.floor(terms));

        let mut grants = Vec::new();
        if seeking {
            let Want { count, depth, solo, .. } = want;
            let demand = Demand { count, depth, last: self.last(), solo };
            let unverified = self.unverified(terms)?;
            if count > 0 && unverified.is_none() {
                let before = (next.cursor, next.parked.clone(), next.order);
                grants = next.claim(&turn, demand, &self.hand);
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

        next.sign(&turn, &terms.name, want.staying);
        self.token = turn.token;
        let row = Arc::new(next.next_row(terms.group.id, self.partition));
        self.proposal = Some(Proposal {
            row: row.clone(),
            next,
            grants,
            verdicts: tray.posted.len(),
            intents,
            leases: self.ledger.leases(terms.holder),
            carries_burial: self.buried.is_some(),
            made_at: now,
            lease: terms.lease(),
            in_flight: true,
            in_doubt: false,
        });
        Ok(Some(Op::Swap(self.tag, row)))
    }

    /// When a swap must be made even if it claims nothing.
    fn due_at(
        &self,
        terms: &Terms,
        tray: &Tray,
        linger: Duration,
        now: Instant,
    ) -> Option<Instant> {
        // Verdicts that nobody awaits keep to the pause too, or a crowd would only beat each other.
        let verdicts = tray.posted.first().map(|first| (first.at + linger).max(self.claim_at));
        let renewal = self.ledger.leasing().any(|id| id == terms.holder).then_some(self.renew_at);
        let at_once = (tray.urgent > 0 || self.buried.is_some()).then_some(now);
        [verdicts, renewal, at_once].into_iter().flatten().min()
    }

    /// The sequence of the ledger's anchor, if that event has yet to be seen in the log.
    fn unverified(&mut self, terms: &Terms) -> Result<Option<u64>> {
        let Some(anchor) = self.ledger.anchor.filter(|&anchor| Some(anchor) != self.verified)
        else {
            return Ok(None);
        };
        let Some(record) = self.hand.get(anchor.sequence) else { return Ok(Some(anchor.sequence)) };
        if Anchor::of(record) != anchor {
            let (position, group) =
                (Position::new(self.partition, anchor.sequence), &terms.group.name);
            let evidence =
                format_args!("the event at {position} is not the one that {group:?} read");
            return Err(diverged(&terms.stream, evidence));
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
    pub(super) fn read(&mut self, terms: &Terms) -> Option<Op> {
        if self.reading || !std::mem::take(&mut self.should_read) || self.wanted.is_empty() {
            return None;
        }
        let lacking = self.wanted.without(&self.hand.sequences());
        // Topping up a hand that is mostly there would turn one large read into many small ones.
        let lacks_first = lacking.first() == self.wanted.first();
        let lacks_old = lacking.first().is_some_and(|first| first < self.ledger.cursor);
        self.reading = lacks_first || lacks_old || lacking.len() * 2 >= self.wanted.len();
        let fetch = Fetch::new(self.partition, lacking);
        self.reading
            .then(|| Op::Read(fetch.with_copies(terms.group.id, &self.ledger, self.floor(terms))))
    }

    /// Copies dying events to the dead letters, and removes spent ones.
    pub(super) fn bury(&mut self, terms: &Terms, now: Instant) -> Option<Op> {
        if self.burying || self.buried.is_some() || self.is_behind(terms) {
            return None;
        }
        let overdue = terms.clock.at(now).earliest.saturating_sub(BURIAL_GRACE);
        let ours = |by, at| by == terms.holder || at <= overdue;
        let burial =
            Burial::of(&self.ledger, terms.group.id, self.partition, self.floor(terms), ours)?;
        self.burying = true;
        Some(Op::Bury(self.partition, burial))
    }

    /// Whether everything that this consumer has decided here is durable.
    pub(super) fn is_quiet(&self, terms: &Terms) -> bool {
        let doomed =
            |state: &State| matches!(state, State::Dying { by, .. } if *by == terms.holder);
        self.proposal.is_none()
            && !self.burying
            && self.buried.is_none()
            && self.ledger.count(doomed) == 0
    }

    /// When time alone next gives this lane something to do.
    pub(super) fn wake_at(
        &self,
        terms: &Terms,
        tray: &Tray,
        want: Want,
        now: Instant,
    ) -> Option<Instant> {
        let clock = terms.clock;
        let burials = self.ledger.open.keys().rev().map_while(|standing| match standing.state {
            State::Dying { at, .. } => Some(clock.reaches(at.saturating_add(BURIAL_GRACE))),
            _ => None,
        });
        let change =
            self.ledger.next_change(clock.at(now).earliest).map(|time| clock.reaches(time));
        let claims = [change, Some(self.claim_at)].into_iter().flatten().filter(|_| want.ahead > 0);
        let lapse = (!tray.out.is_empty()).then_some(tray.deadline);
        let due = self.due_at(terms, tray, want.linger, now);
        burials.chain(claims).chain(lapse).chain(due).filter(|&at| at > now).min()
    }
}
