//! A claimer's next swap.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{
    claimer::{Claimer, Membership},
    member::{Member, Want},
    op::Op,
    prefetch::MAX_WINDOW,
    swaps::{Part, Proposal},
};
use crate::{
    Position, Result,
    ledger::{Anchor, Demand, Draws, Ledger, Wanted, caps},
    ledger_io::LedgerSwap,
    link::diverged,
    model::time::Micros,
};

/// How long a record that was read and not claimed stays in the buffer, so that a consumer that is
/// beaten to its events holds no memory.
const BUFFER_LIFE: Micros = 1_000_000;

/// A swap that is being put together.
struct Draft<'a> {
    membership: &'a Membership,
    now: Instant,
    next: Ledger,
    /// How far the verdicts of all its members may take the dead-letter backlog.
    backlog_limit: usize,
    shares: Vec<Share>,
    /// Whether a claim has got past events, and may have more to get past.
    is_skipping: bool,
}

/// One member's share in a draft.
struct Share {
    /// Its index among the members.
    member: usize,
    part: Part,
    claims: bool,
    /// Whether its share alone is worth a swap.
    is_worthwhile: bool,
}

impl Claimer {
    /// Prepares the next swap, if one is worth making, and notes what the claims after will need.
    ///
    /// A swap is made for the members that are due for one, or that ask for work and find some. The
    /// verdicts and claims of the others then ride on it. Earlier members are served first.
    pub(super) fn propose(
        &mut self,
        membership: &Membership,
        members: &mut [&mut Member],
        now: Instant,
    ) -> Result<Option<Op>> {
        if let Some(proposal) = &mut self.proposal {
            let resend = !std::mem::replace(&mut proposal.in_flight, true);
            return Ok(resend.then(|| Op::Swap(proposal.swap.write())));
        }
        self.buffer.forget_before(membership.clock.at(now).earliest.saturating_sub(BUFFER_LIFE));
        let is_due = |member: &Member| self.due_at(member, now).is_some_and(|due| due <= now);
        let has_chores = self.copied.is_some() || self.pages.has_result(&self.ledger);
        let any_due = has_chores || members.iter().any(|member| is_due(member));
        // A claim backs off after a collision, though it may ride on a swap that is due anyway.
        let may_claim = any_due || now >= self.paused_until();
        let asks = |it: &Member| may_claim && it.has_news && it.want.ahead > 0 && self.has_work(it);
        let leaders = members.iter().enumerate().filter(|(_, it)| is_due(it) || asks(it));
        let leaders: Vec<_> = leaders.map(|(index, it)| (index, is_due(it))).collect();
        if leaders.is_empty() && !has_chores || self.is_behind(membership) {
            return Ok(None);
        }

        // Whoever signs for the chores should be one that is staying.
        let open = || members.iter().position(|member| member.leases.is_open());
        let first = leaders.first().map(|it| it.0).or_else(open).unwrap_or(0);
        let turn = self.turn(membership, members[first].holder, now);
        let mut next = self.ledger.clone();
        let set_back = next.follow_clock(turn.now, turn.settings, |id, holder| {
            membership.holders.contains(&id) || holder.over < turn.timed_after
        });
        self.copied.iter().for_each(|copied| copied.apply(&mut next, &turn));
        // Every swap carries the reasons of dying events, so only so many may die at a time. A few
        // always may. A member that is left no room cannot starve, since a full ledger stops claims.
        let most = caps().dying_bytes;
        let backlog_limit = most.max(next.dead_letter_backlog() + most / 64);
        let mut draft =
            Draft { membership, now, next, backlog_limit, shares: Vec::new(), is_skipping: false };
        // Settle before claiming: a finished event may be what holds back the next one with its key.
        leaders.iter().for_each(|&(index, is_due)| self.settle(&mut draft, members, index, is_due));
        let expired = draft.next.expire(&turn);
        self.claim_for(&mut draft, members, 0)?;
        let is_worthwhile =
            has_chores || expired || set_back || draft.shares.iter().any(|it| it.is_worthwhile);
        if is_worthwhile {
            for (index, member) in members.iter().enumerate() {
                let posted = &member.leases.partitions[self.partition as usize].posted;
                let rides = !posted.is_empty() || member.want.room() > 0 && self.has_work(member);
                if rides && leaders.binary_search_by_key(&index, |it| it.0).is_err() {
                    self.settle(&mut draft, members, index, false);
                }
            }
            self.claim_for(&mut draft, members, leaders.len())?;
        }
        self.look_ahead(&draft, members)?;
        self.sign(draft, members, first, is_worthwhile)
    }

    /// Whether a claim by `member` might find anything.
    fn has_work(&self, member: &Member) -> bool {
        // The buffer has the record of a retry that has just been posted.
        self.ledger.cursor() <= self.last(member)
            || self.buffer.bytes() > 0
            || self.ledger.has_work_for(member.holder)
    }

    /// Gives a member its share in `draft`, with its verdicts.
    fn settle(&self, draft: &mut Draft<'_>, members: &[&mut Member], index: usize, is_due: bool) {
        let (member, next) = (&*members[index], &mut draft.next);
        let (holder, outstanding) =
            (member.holder, &member.leases.partitions[self.partition as usize]);
        let room = draft.backlog_limit.saturating_sub(next.dead_letter_backlog());
        let verdicts = outstanding.verdicts_within(room);
        let (intents, leases) = (outstanding.intents(verdicts), next.leases(holder));
        if verdicts > 0 {
            next.settle(&self.turn(draft.membership, holder, draft.now), &intents);
        }
        let seeks = member.want.ahead.max(member.want.spare) > 0 && self.has_work(member);
        draft.shares.push(Share {
            member: index,
            part: Part { holder, grants: Vec::new(), verdicts, intents, leases },
            claims: seeks && verdicts == outstanding.posted.len(),
            is_worthwhile: is_due,
        });
    }

    /// Makes the claims of the shares from the one at `from` on.
    fn claim_for(
        &mut self,
        draft: &mut Draft<'_>,
        members: &[&mut Member],
        from: usize,
    ) -> Result<()> {
        let Draft { membership, now, next, shares, is_skipping, .. } = draft;
        // What has just left a lease may lie below the floor.
        next.overtake(self.floor(membership));
        for share in shares[from..].iter_mut().filter(|share| share.claims) {
            let member = &*members[share.member];
            let (want, turn) = (member.want, self.turn(membership, member.holder, *now));
            let ahead = self.demand(member, want.ahead.max(want.spare), next);
            for turn in [turn].iter().chain(&self.fairness.overdue(next, turn)) {
                if !want.solo && next.promote(turn, ahead, &self.pages.cache) {
                    share.is_worthwhile = true;
                    next.overtake(self.floor(membership));
                }
            }
            if self.unverified(membership)?.is_none()
                && want.room() > 0
                && let Some(paged) = next.paged_keys(&self.pages.cache)
            {
                let demand = self.demand(member, want.room(), next);
                let opening = self.fairness.opening(next, turn).filter(|_| !want.solo);
                let mut claimed = next.claim(&opening.unwrap_or(turn), demand, &self.buffer, paged);
                if opening.is_some() && claimed.grants.len() < demand.count {
                    let left = self.demand(member, demand.count - claimed.grants.len(), next);
                    let rest = next.claim(&turn, left, &self.buffer, paged);
                    claimed.advanced |= rest.advanced;
                    claimed.grants.extend(rest.grants);
                    claimed.grants.sort_by_key(|grant| grant.record.sequence());
                }
                if opening.is_none() && claimed.advanced {
                    self.fairness.reached_new_events();
                }
                if !claimed.grants.is_empty() {
                    self.fairness.granted();
                }
                *is_skipping |=
                    claimed.advanced && (next.cursor() <= demand.last || next.has_parked());
                share.is_worthwhile |= claimed.advanced
                    || !claimed.grants.is_empty()
                    || next.should_ask_for_keys(&turn);
                share.part.grants = claimed.grants;
            }
        }
        Ok(())
    }

    fn demand(&self, member: &Member, count: usize, ledger: &Ledger) -> Demand {
        let Want { depth, solo, suspects, .. } = member.want;
        let suspects = suspects.less_leases(ledger, member.holder);
        Demand { count, depth, last: self.last(member), suspects, solo }
    }

    /// Notes what the members' next claims will need in the buffer.
    fn look_ahead(&mut self, draft: &Draft<'_>, members: &[&mut Member]) -> Result<()> {
        let Draft { membership, now, ref next, .. } = *draft;
        let shares = draft.shares.iter().filter(|share| share.claims);
        let shares: Vec<_> =
            shares.map(|it| (&*members[it.member], it.part.grants.len())).collect();
        if shares.is_empty() {
            return Ok(());
        }
        let unverified = self.unverified(membership)?;
        let Some(paged) = next.paged_keys(&self.pages.cache) else { return Ok(()) };
        let granted = shares.iter().map(|(_, granted)| granted).sum();
        let room = shares.iter().map(|(member, _)| member.want.room()).sum();
        self.reach = adjusted(self.reach, draft.is_skipping, granted, room);

        let (mut wanted, mut searched, mut ahead) = (Wanted::default(), BTreeSet::new(), 0);
        for (member, granted) in shares {
            // All but a suspect come from the same events, so each member's lie past the others'.
            let count = match member.want.solo {
                true => usize::from(granted == 0),
                false => {
                    ahead = (ahead + member.want.ahead.max(member.want.spare)).min(MAX_WINDOW);
                    ahead
                }
            };
            let (turn, demand) =
                (self.turn(membership, member.holder, now), self.demand(member, count, next));
            for turn in [turn].iter().chain(&self.fairness.overdue(next, turn)) {
                let own = next.wanted(turn, demand, self.reach.max(count), (&self.buffer, paged));
                let searches = own.searches.into_iter().filter(|it| searched.insert(it.key));
                wanted.records.add(&own.records);
                wanted.searches.extend(searches);
            }
        }
        if let Some(sequence) = unverified.filter(|_| !wanted.records.is_empty()) {
            wanted.records.insert(sequence);
        }
        (self.wanted, self.should_read) = (wanted, true);
        Ok(())
    }

    /// Makes `draft` the proposal, unless it changes nothing. The member at `first` signs it if no
    /// other has a reason to.
    fn sign(
        &mut self,
        Draft { membership, now, mut next, mut shares, .. }: Draft<'_>,
        members: &mut [&mut Member],
        first: usize,
        is_worthwhile: bool,
    ) -> Result<Option<Op>> {
        shares.retain(|share| share.is_worthwhile || share.part.verdicts > 0);
        let mut parts: Vec<_> = shares.into_iter().map(|it| (it.member, it.part)).collect();
        if parts.is_empty() {
            let (holder, (grants, verdicts, intents, leases)) =
                (members[first].holder, Default::default());
            parts.push((first, Part { holder, grants, verdicts, intents, leases }));
        }
        let turn = self.turn(membership, parts[0].1.holder, now);
        let (pages, carries_upkeep) = self.pages.update(&turn, &mut next);
        if !is_worthwhile && pages.len() == 0 {
            return Ok(None);
        }

        next.note_use();
        for (index, part) in &parts {
            let Member { name, leases, want, .. } = &mut *members[*index];
            next.sign(&self.turn(membership, part.holder, now), name, leases.is_open());
            want.count = want.count.saturating_sub(part.grants.len());
            want.spare = want.spare.saturating_sub(part.grants.len());
        }
        (self.token, self.draws) = (turn.token, Draws::new(&mut self.rng));
        let whose = (&membership.stream, &membership.group, self.partition);
        let swap = LedgerSwap::new(whose, self.tag, next, pages, &turn)?;
        let write = swap.write();
        self.proposal = Some(Proposal {
            swap,
            parts: parts.into_iter().map(|(_, part)| part).collect(),
            carries_copied: self.copied.is_some(),
            carries_upkeep,
            made_at: now,
            lease: membership.lease(),
            in_flight: true,
            in_doubt: false,
        });
        Ok(Some(Op::Swap(write)))
    }

    /// Until when a swap that nothing awaits is put off.
    fn paused_until(&self) -> Instant {
        let paused_until = self.pacing.paused_until;
        self.copying_holds_until().map_or(paused_until, |until| until.max(paused_until))
    }

    /// When a swap must be made for `member`, even if it claims nothing.
    fn due_at(&self, member: &Member, now: Instant) -> Option<Instant> {
        let outstanding = &member.leases.partitions[self.partition as usize];
        let posted = outstanding.posted.first().zip(outstanding.posted.last());
        let verdicts = posted.filter(|_| !self.awaits_copy()).map(|(first, last)| {
            let linger = member.want.linger;
            // While it is asking for events or acking them, its next claim is on its way.
            let ride = match first.at + self.pacing.ride() {
                _ if linger.is_zero() || outstanding.handed_back > 0 => first.at,
                until if member.is_waiting() => until,
                until => until.min(last.at + linger),
            };
            // Verdicts that nobody awaits keep to the pause too, or a crowd would only beat each other.
            (first.at + linger).max(ride).max(self.paused_until())
        });
        let at_once = (outstanding.urgent > 0).then_some(now);
        [verdicts, member.renew_at[self.partition as usize], at_once].into_iter().flatten().min()
    }

    /// The sequence of the ledger's anchor, if that event has yet to be seen in the log.
    fn unverified(&mut self, membership: &Membership) -> Result<Option<u64>> {
        let Some(anchor) = self.ledger.anchor().filter(|&anchor| Some(anchor) != self.verified)
        else {
            return Ok(None);
        };
        let Some(record) = self.buffer.get(anchor.sequence) else {
            return Ok(Some(anchor.sequence));
        };
        if Anchor::of(record) != anchor {
            let (position, group) =
                (Position::new(self.partition, anchor.sequence), &membership.group.name);
            let evidence =
                format_args!("the event at {position} is not the one that {group:?} read");
            return Err(diverged(&membership.stream, evidence));
        }
        self.verified = Some(anchor);
        Ok(None)
    }

    /// When time alone next gives this claimer something to do.
    pub(super) fn wake_at(
        &self,
        membership: &Membership,
        members: &[&mut Member],
        now: Instant,
    ) -> Option<Instant> {
        let clock = membership.clock;
        let upkeep = self.ledger.upkeep_at(&self.chore_turn(membership, now));
        let chores = self.dead_letters_due().chain(upkeep).map(|time| clock.reaches(time));
        let claims = members.iter().any(|member| member.want.ahead > 0).then(|| {
            let change = self.ledger.next_change(clock.at(now).earliest);
            change.map(|time| clock.reaches(time)).into_iter().chain([self.paused_until()])
        });
        let own = members.iter().flat_map(|member| {
            let outstanding = &member.leases.partitions[self.partition as usize];
            [
                (!outstanding.out.is_empty()).then_some(outstanding.deadline),
                self.due_at(member, now),
            ]
        });
        let times = chores.chain(claims.into_iter().flatten()).chain(own.flatten());
        times.filter(|&at| at > now).min()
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
