//! Which calls a session makes at one step: how much to claim, from which partitions, and when to poll.

use std::time::Duration;

use tokio::time::Instant;

use super::{Session, Step};
use crate::{
    Order, Result,
    consumer::{
        claimer::Claimer,
        isolation::{Activity, Mode},
        lease_state::LeaseState,
        op::Op,
        plan::Want,
        prefetch::MAX_WINDOW,
    },
    ledger::{Allowance, ON_PROBATION},
    ledger_io::Pages,
};

/// Bytes that are buffered or queued, past which nothing is read unless the stream is waiting.
const BUFFER_BYTES: usize = 12 << 20;

/// Reads that are out at once. With two, one is decoded while the database works on the other.
const READS: usize = 2;

impl Session {
    /// Sizes the claims of this step.
    pub(super) fn want(&mut self, state: &mut LeaseState, step: &mut Step, now: Instant) -> Want {
        let waiting = state.waiting.is_some();
        // A batch's cost is mostly fixed, so sizing it by speed would shrink it to one event.
        let asked = if waiting { state.batch_size.min(MAX_WINDOW) } else { 0 };
        // Claims of such events are small, and must not pile up in the queue either.
        let wary = self.claimers.iter().any(|claimer| claimer.ledger.has_probation());
        let most = if wary { ON_PROBATION } else { MAX_WINDOW };
        let fresh =
            |claimer: &Claimer| (claimer.last() + 1).saturating_sub(claimer.ledger.cursor());
        let fresh = self.claimers.iter().map(fresh).fold(0, u64::saturating_add);
        let (member, window) = (&self.member, self.prefetch.share(fresh).max(asked).min(most));
        let proposals = self.claimers.iter().filter_map(|claimer| claimer.proposal.as_ref());
        let coming: usize = proposals.map(|proposal| proposal.grants.len()).sum();
        // Events behind their keys are no use to a stream that is waiting: it needs other keys.
        let supply = coming + if waiting { 0 } else { state.queue.len() };
        state.low_water = window / 2;
        let active = state.is_open() && !member.group.paused;
        let hungry = active && supply <= state.low_water && state.queue.len() < 2 * MAX_WINDOW;
        let room = if hungry { window.max(usize::from(waiting)) - supply } else { 0 };

        let next = |claimer: &'_ Claimer| {
            claimer.proposal.as_ref().is_some_and(|it| it.swap.next.has_solo(member.holder))
        };
        let activity = Activity {
            suspect_ready: active
                && self.claimers.iter().any(|claimer| claimer.has_lone_suspect(member, now)),
            suspect_out: self
                .claimers
                .iter()
                .any(|claimer| claimer.ledger.has_solo(member.holder) || next(claimer)),
            has_room: room > 0,
            stream_waiting: waiting,
            drained: coming + state.out() + state.queue.len() == 0 && state.is_flushed(),
            lease: member.lease(),
        };
        let (mode, until) = self.isolation.mode(activity, now);
        step.wake(until);
        if mode != Mode::Usual && !activity.suspect_out {
            state.take_back(now);
        }
        let (count, ahead) = match mode {
            Mode::Usual => (room, if room > 0 { window.max(1) } else { 0 }),
            Mode::Hold => (0, 0),
            Mode::Solo => (1, 1),
        };
        // No other verdict is coming to share the swap, and something is waiting for this one.
        let last = self.isolation.is_active() || !state.is_open() && state.out() == 0;
        // A few stuck keys must not fill the queue, or no other key could be claimed.
        let crowded =
            state.queue.bytes() > BUFFER_BYTES || state.queue.len() + coming >= MAX_WINDOW;
        let finishing = waiting && coming == 0 && self.is_caught_up();
        Want {
            count,
            ahead,
            depth: if crowded { 1 } else { window + 1 },
            suspects: Allowance::FULL,
            solo: mode == Mode::Solo,
            linger: if last || finishing { Duration::ZERO } else { self.prefetch.linger() },
            staying: state.is_open(),
        }
    }

    pub(super) fn serve_partitions(
        &mut self,
        state: &LeaseState,
        mut want: Want,
        step: &mut Step,
        now: Instant,
    ) -> Result<()> {
        let (member, count) = (&self.member, self.claimers.len());
        let rotation = |first: usize| (first..count).chain(0..first);
        for index in rotation(self.first) {
            want.suspects = self.suspects_beside(index);
            let claimer = &mut self.claimers[index];
            step.ops.extend(claimer.update_dead_letters(member, now));
            let fresh = claimer.proposal.is_none();
            if let Some(swap) = claimer.propose(member, &state.partitions[index], want, now)? {
                step.ops.push(swap);
                let claimed: usize =
                    claimer.proposal.iter().filter(|_| fresh).map(|it| it.grants.len()).sum();
                want.count -= claimed;
                self.first = if claimed > 0 { (index + 1) % count } else { self.first };
            }
            step.ops.extend(claimer.next_search());
            if !claimer.is_behind(member) && !claimer.is_superseded() {
                let (turn, Claimer { partition, ledger, pages, rng, .. }) =
                    (claimer.turn(member, now), claimer);
                let whose = || Pages::of(&member.group, *partition);
                let calls =
                    pages.calls((ledger, &turn), whose, (want.ahead > 0, want.staying), rng);
                step.ops.extend(calls.into_iter().flatten());
            }
        }
        let bytes = state.queue.bytes()
            + self.claimers.iter().map(|claimer| claimer.buffer.bytes()).sum::<usize>();
        let mut reads = self.claimers.iter().filter(|claimer| claimer.read.is_out()).count();
        let starving = state.waiting.is_some() && want.count > 0;
        let most = if bytes < BUFFER_BYTES { READS } else { usize::from(starving) };
        for index in rotation(self.first) {
            let claimer = &mut self.claimers[index];
            if reads < most
                && let Some(read) = claimer.next_read(member)
            {
                step.ops.push(read);
                reads += 1;
            }
            if claimer.proposal.is_none() {
                claimer.rest(now);
            }
        }
        Ok(())
    }

    /// What the consumer's other partitions leave of its allowance of suspects.
    fn suspects_beside(&self, index: usize) -> Allowance {
        let matters = self.claimers[index].ledger.has_suspects();
        let others = self
            .claimers
            .iter()
            .take_while(|_| matters)
            .filter(|it| it.partition as usize != index);
        others.fold(Allowance::FULL, |left, it| left.less_leases(it.expected(), self.member.holder))
    }

    pub(super) fn poll(&mut self, want: Want, step: &mut Step, now: Instant) {
        if self.observing.is_some() {
            return;
        }
        let member = &self.member;
        let busy = |claimer: &Claimer| {
            claimer.read.is_out()
                || claimer.ledger.cursor() <= claimer.last() && claimer.proposal.is_some()
        };
        let eager = want.count > 0 && !self.claimers.iter().any(busy);
        // Other consumers send no hint when they ack, and an ack may be what this one waits for.
        let awaits_others = self.claimers.iter().any(|claimer| {
            let depends = claimer.ledger.order() != Order::Any || claimer.target.is_some();
            depends && claimer.ledger.leasing().any(|holder| holder != member.holder)
        });
        let awaits_clock = |claimer: &Claimer| {
            want.ahead > 0 && claimer.ledger.awaits_clock(&claimer.turn(member, now))
        };
        if self.claimers.iter().any(|claimer| claimer.is_behind(member) || awaits_clock(claimer)) {
            self.polling.insist();
        }
        let due = self.polling.due(eager, eager && awaits_others);
        if due > now {
            return step.wake(due);
        }
        self.polling.polled(now);
        self.observing = Some(self.claimers.iter().map(Claimer::known).collect());
        let known =
            self.claimers.iter().filter_map(|claimer| claimer.tag).chain([self.catalog_tag]);
        step.ops.push(Op::Snapshot(member.group.id, known.collect()));
    }
}
