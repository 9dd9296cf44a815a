//! Which calls a session makes at one step: how much to claim, from which partitions, and when to poll.

use tokio::time::Instant;

use super::{Observing, Session, Step};
use crate::{
    Order, Result,
    consumer::{
        claimer::Claimer,
        member::{Admission, BUFFER_BYTES, Member, Supply, share_out},
        op::Op,
    },
    ledger::Allowance,
    ledger_io::Pages,
    store::LastSeen,
};

/// Reads that are out at once. With two, one is decoded while the database works on the other.
const READS: usize = 2;

impl Session {
    /// Sizes each member's claims for this step, and puts the members in the order of serving.
    pub(super) fn size_claims(&self, members: &mut [&mut Member], step: &mut Step, now: Instant) {
        let (membership, claimers) = (&self.membership, &self.claimers);
        let has_probation = claimers.iter().any(|claimer| claimer.ledger.has_probation());
        let has_suspects = |it: &&Claimer| it.ledger.has_suspects() || it.expected().has_suspects();
        let with_suspects: Vec<_> = claimers.iter().filter(has_suspects).collect();
        for member in members.iter_mut() {
            let (holder, shown) = (member.holder, &**member);
            let fresh = |it: &Claimer| (it.last(shown) + 1).saturating_sub(it.ledger.cursor());
            let parts = claimers.iter().filter_map(|it| it.proposal.as_ref()?.part(holder));
            let supply = Supply {
                fresh: claimers.iter().map(fresh).fold(0, u64::saturating_add),
                coming: parts.map(|part| part.grants.len()).sum(),
                has_probation,
                suspect_ready: (with_suspects.iter())
                    .any(|it| it.has_lone_suspect(membership, shown, now)),
                suspect_out: (with_suspects.iter())
                    .any(|it| it.ledger.has_solo(holder) || it.expected().has_solo(holder)),
                is_caught_up: shown.is_waiting() && self.is_caught_up(shown),
            };
            step.wake(member.size_claims(&membership.group, supply, now));
        }
        if members.len() > 1 {
            members.sort_by_key(|it| (it.want.count == 0, !it.is_waiting(), it.served_at));
            let unleased = |claimer: &Claimer| {
                let ledger = claimer.expected();
                let fresh = (claimer.head + 1).saturating_sub(ledger.cursor());
                fresh.saturating_add(ledger.unsettled().saturating_sub(ledger.in_flight()))
            };
            share_out(members, claimers.iter().map(unleased).fold(0, u64::saturating_add));
        }
    }

    pub(super) fn serve_partitions(
        &mut self,
        members: &mut [&mut Member],
        step: &mut Step,
        now: Instant,
    ) -> Result<()> {
        let (membership, count) = (&self.membership, self.claimers.len());
        let claiming = members.iter().any(|member| member.want.ahead > 0);
        let staying = members.iter().any(|member| member.leases.is_open());
        let rotation = |first: usize| (first..count).chain(0..first);
        for index in rotation(self.first) {
            self.allow_suspects(members, index);
            let claimer = &mut self.claimers[index];
            step.ops.extend(claimer.update_dead_letters(membership, now));
            let fresh = claimer.proposal.is_none();
            step.ops.extend(claimer.propose(membership, members, now)?);
            if fresh && claimer.proposal.as_ref().is_some_and(|proposal| proposal.granted() > 0) {
                self.first = (index + 1) % count;
            }
            step.ops.extend(claimer.next_search());
            if !claimer.is_behind(membership) && !claimer.is_superseded() {
                let (turn, Claimer { partition, ledger, pages, rng, .. }) =
                    (claimer.chore_turn(membership, now), claimer);
                let whose = || Pages::of(&membership.group, *partition);
                let calls = pages.calls((ledger, &turn), whose, (claiming, staying), rng);
                step.ops.extend(calls.into_iter().flatten());
            }
        }
        let queued = members.iter().map(|member| member.leases.queue.bytes());
        let bytes: usize = queued.chain(self.claimers.iter().map(|it| it.buffer.bytes())).sum();
        let mut reads = self.claimers.iter().filter(|claimer| claimer.read.is_out()).count();
        let starving = members.iter().any(|member| member.is_waiting() && member.want.count > 0);
        let most = if bytes < BUFFER_BYTES { READS } else { usize::from(starving) };
        let following = members.iter().any(|it| it.want.ahead > 0 && it.targets.is_none());
        for index in rotation(self.first) {
            let claimer = &mut self.claimers[index];
            if reads < most
                && let Some(read) = claimer
                    .next_read(membership)
                    .or_else(|| following.then(|| claimer.next_peek())?)
            {
                step.ops.push(read);
                reads += 1;
            }
            if claimer.proposal.is_none() && !claimer.read.is_out() && !claimer.should_read {
                claimer.pacing.rest(now);
            }
        }
        Ok(())
    }

    /// Allows each member the suspects that its leases in the other partitions leave.
    fn allow_suspects(&self, members: &mut [&mut Member], index: usize) {
        let matters = self.claimers[index].ledger.has_suspects();
        let others = self.claimers.iter().take_while(|_| matters);
        let others = others.filter(|claimer| claimer.partition as usize != index);
        for member in members {
            let less =
                |left: Allowance, it: &Claimer| left.less_leases(it.expected(), member.holder);
            member.want.suspects = others.clone().fold(Allowance::FULL, less);
        }
    }

    pub(super) fn poll(&mut self, members: &mut [&mut Member], step: &mut Step, now: Instant) {
        if self.observing.is_some() {
            return;
        }
        let membership = &self.membership;
        let hungry = || members.iter().filter(|member| member.want.count > 0);
        let is_busy = |claimer: &Claimer| {
            let has_fresh = hungry().any(|member| claimer.ledger.cursor() <= claimer.last(member));
            claimer.read.is_out() || claimer.proposal.is_some() && has_fresh
        };
        let eager = hungry().next().is_some() && !self.claimers.iter().any(is_busy);
        // Other sessions send no hint when they ack, and an ack may be what a member waits for.
        let catching_up = hungry().any(|member| member.targets.is_some());
        let awaits_others = |claimer: &Claimer| {
            (catching_up || claimer.ledger.order() != Order::Any)
                && claimer.ledger.leasing().any(|holder| !membership.holders.contains(&holder))
        };
        let claiming = members.iter().find(|member| member.want.ahead > 0);
        let awaits_clock = |claimer: &Claimer| {
            let turn = claiming.map(|member| claimer.turn(membership, member.holder, now));
            turn.is_some_and(|turn| claimer.ledger.awaits_clock(&turn))
        };
        if self.claimers.iter().any(|it| it.is_behind(membership) || awaits_clock(it))
            || members.iter().any(|member| member.admission == Admission::Requested)
        {
            self.polling.insist();
        }
        let due = self.polling.due(eager, eager && self.claimers.iter().any(awaits_others));
        if due > now {
            return step.wake(due);
        }

        let is_settled = |it: &Claimer| it.proposal.is_none() && it.hinted_head <= it.head;
        let gather = self.polling.polled(now).filter(|_| self.claimers.iter().all(is_settled));
        // This snapshot will show whatever the hints so far were right about.
        self.claimers.iter_mut().for_each(|claimer| claimer.hinted_head = 0);
        for member in members.iter_mut().filter(|it| it.admission == Admission::Requested) {
            member.admission = Admission::SnapshotSent;
        }
        let seen = LastSeen {
            stream: membership.stream.clone(),
            group: membership.group.id,
            catalog: self.catalog_tag,
            heads: self.claimers.iter().map(|claimer| claimer.head).collect(),
            ledgers: self.claimers.iter().map(|claimer| claimer.tag).collect(),
        };
        let before = self.claimers.iter().map(Claimer::known).collect();
        self.observing = Some(Observing { before, seen: seen.clone() });
        step.ops.push(Op::Snapshot(seen, gather));
    }
}
