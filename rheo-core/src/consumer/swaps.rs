//! A claimer's swap that is out, and what its answer does.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{
    claimer::{Claimer, Membership},
    lease_state::{lease_lost, unconfirmed},
    member::Member,
    outstanding::Ticket,
    prefetch::MAX_WINDOW,
};
use crate::{
    ErrorKind, Result,
    ledger::{Grant, Intents, Outcome, Sequences, Token},
    ledger_io::{LedgerSwap, Resolution},
    model::ids::HolderId,
    store::Swap,
};

/// The fewest events to read for the try after a collision.
const LEAST_REACH: usize = 8;

/// A swap that has been sent and has no definite answer yet.
#[derive(Debug)]
pub(super) struct Proposal {
    pub(super) swap: LedgerSwap,
    /// One for each member that has signed it.
    pub(super) parts: Vec<Part>,
    pub(super) carries_copied: bool,
    pub(super) carries_upkeep: bool,
    pub(super) made_at: Instant,
    pub(super) lease: Duration,
    pub(super) in_flight: bool,
    /// An earlier send of it may have been applied, or may yet be.
    pub(super) in_doubt: bool,
}

/// What a swap does for one member. It also renews all of that member's leases.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) holder: HolderId,
    pub(super) grants: Vec<Grant>,
    /// The verdicts that it carries: so many from the front of those posted, and the same as sets.
    pub(super) verdicts: usize,
    pub(super) intents: Intents,
    /// The leases that those verdicts met.
    pub(super) leases: BTreeMap<Token, Sequences>,
}

/// A swap that was applied.
#[derive(Debug)]
pub(super) struct Swapped {
    /// How long it took, counting the conflicts before it.
    pub(super) took: Duration,
    /// Whether it freed events that another consumer could take at once.
    pub(super) released: bool,
}

impl Proposal {
    pub(super) fn part(&self, holder: HolderId) -> Option<&Part> {
        self.parts.iter().find(|part| part.holder == holder)
    }

    pub(super) fn granted(&self) -> usize {
        self.parts.iter().map(|part| part.grants.len()).sum()
    }
}

impl Claimer {
    /// Takes in the answer to a swap that was `sent` earlier.
    pub(super) fn swapped(
        &mut self,
        membership: &Membership,
        members: &mut [&mut Member],
        answer: Result<Swap>,
        (sent, now): (Instant, Instant),
    ) -> Result<Option<Swapped>> {
        let Some(mut proposal) = self.proposal.take() else { return Ok(None) };
        let result = match answer {
            Ok(answer) => {
                self.pacing.answered(now - sent);
                self.answered(membership, members, proposal, answer, now)
            }
            Err(error) => {
                // Only the very same swap can tell whether the first one landed.
                proposal.in_doubt |= error.kind() == ErrorKind::OutcomeUnknown;
                proposal.in_flight = false;
                self.proposal = Some(proposal).filter(|proposal| proposal.in_doubt);
                Err(error)
            }
        };
        if self.proposal.is_none()
            && let Some((tag, later)) = self.later.take()
            && later.version() > self.ledger.version()
        {
            self.adopt(membership, members, (tag, later), &[], now);
        }
        result
    }

    fn answered(
        &mut self,
        membership: &Membership,
        members: &mut [&mut Member],
        proposal: Proposal,
        answer: Swap,
        now: Instant,
    ) -> Result<Option<Swapped>> {
        let (tag, ledger) =
            match proposal.swap.resolve(&membership.stream, &membership.group, answer) {
                Ok(Resolution::Applied) => {
                    return Ok(Some(self.applied(membership, members, proposal, now)));
                }
                Ok(Resolution::Replaced { tag, ledger, .. }) => (tag, *ledger),
                Err(error) => {
                    // If that was only a stale read, the doubt still stands.
                    self.proposal =
                        Some(Proposal { in_flight: false, ..proposal }).filter(|it| it.in_doubt);
                    return Err(error);
                }
            };
        // All of them signed with one token, so any that the ledger remembers can tell.
        let swapped = match proposal.parts.iter().find_map(|it| ledger.bears(it.holder, self.token))
        {
            Some(true) => Some(self.applied(membership, members, proposal, now)),
            // None of them has a lease, whether or not the swap landed.
            None if proposal.in_doubt => {
                for member in members.iter_mut() {
                    let verdicts = proposal.part(member.holder).map_or(0, |part| part.verdicts);
                    member.leases.confirm(self.partition, verdicts, |_| Err(unconfirmed()));
                }
                None
            }
            _ => {
                membership.metrics.collided();
                self.pacing.collided(proposal.made_at, membership.rivals(&ledger, now), now);
                self.pages.wasted += proposal.swap.new_pages();
                // The next try may find another claim in its way. Reading for more would only slow it.
                self.reach =
                    self.reach.max((proposal.granted() * 2).clamp(LEAST_REACH, MAX_WINDOW));
                None
            }
        };
        self.adopt(membership, members, (tag, ledger), &[], now);
        Ok(swapped)
    }

    fn applied(
        &mut self,
        membership: &Membership,
        members: &mut [&mut Member],
        proposal: Proposal,
        now: Instant,
    ) -> Swapped {
        let took = self.pacing.applied(proposal.made_at, proposal.granted() > 0, now);
        let Proposal { swap, mut parts, made_at, lease, .. } = proposal;
        let (tag, next) = swap.into_stored(&mut self.pages.cache);
        self.pages.applied(proposal.carries_upkeep);
        if proposal.carries_copied {
            self.copied = None;
        }
        if next.anchor() != self.ledger.anchor() && next.epoch() == self.ledger.epoch() {
            self.verified = next.anchor();
        }
        for part in &parts {
            let Some(member) = find(members, part.holder) else { continue };
            part.confirm(member, self.partition);
            // A third of the lease leaves time for two more tries.
            member.renew_at[self.partition as usize] = Some(made_at + lease / 3);
        }
        self.adopt(membership, members, (tag, next), &parts, now);

        // A seek may have come to light while the swap was out.
        let is_void = |part: &&mut Part| !self.ledger.leases(part.holder).contains_key(&self.token);
        parts.iter_mut().filter(is_void).for_each(|part| part.grants.clear());

        let verdicts = parts.iter().flat_map(|part| &part.intents);
        let frees = |outcome: &_| matches!(outcome, Outcome::Release(0) | Outcome::Interrupt(_));
        let released = verdicts.clone().any(|((_, outcome), _)| frees(outcome));
        if verdicts.clone().any(|((_, outcome), _)| matches!(outcome, Outcome::Release(1..))) {
            self.fairness.snoozed();
        }
        let granted = parts.iter().map(|part| part.grants.len()).sum();
        membership.metrics.swapped(verdicts, granted, now - made_at);
        for Part { holder, grants, .. } in parts {
            let Some(member) = find(members, holder) else { continue };
            if !grants.is_empty() {
                member.served_at = now;
            }
            member.leases.renew(self.partition, self.token, grants, made_at + lease, now);
        }
        self.buffer.keep(&self.wanted.records, &self.ledger);
        Swapped { took, released }
    }
}

/// A member that has given up on the database may have left before its swap is answered.
fn find<'a>(members: &'a mut [&mut Member], holder: HolderId) -> Option<&'a mut Member> {
    members.iter_mut().map(|member| &mut **member).find(|member| member.holder == holder)
}

impl Part {
    /// Tells `member` how its verdicts fared.
    fn confirm(&self, member: &mut Member, partition: u32) {
        let fenced = self.fenced();
        if fenced > 0 {
            member.leases.void += fenced;
            tracing::warn!(name = member.name, partition, verdicts = fenced, "{}", lease_lost());
        }
        let held = |(token, sequence): Ticket| {
            self.leases.get(&token).is_some_and(|set| set.contains(sequence))
        };
        member.leases.confirm(partition, self.verdicts, |ticket| {
            if held(ticket) { Ok(()) } else { Err(lease_lost()) }
        });
    }

    /// How many verdicts met no lease in the ledger. Their guards could not know when they posted them.
    fn fenced(&self) -> u64 {
        // These ask for what has happened anyway.
        let matters = |outcome: &Outcome| {
            !matches!(outcome, Outcome::Release(0) | Outcome::Expire | Outcome::Interrupt(_))
        };
        let verdicts = self.intents.iter().filter(|((_, outcome), _)| matters(outcome));
        let missed = verdicts.map(|((token, _), sequences)| match self.leases.get(token) {
            Some(held) => sequences.without(held).len(),
            None => sequences.len(),
        });
        missed.sum()
    }
}
