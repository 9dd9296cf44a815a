//! The bookkeeping of all of a log's consumers of one group, across its partitions.

mod answers;
mod calls;
#[cfg(test)]
mod tests;

use std::{mem, time::Duration};

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    claimer::{Claimer, Known, Membership},
    faults::Faults,
    lease_state::Phase,
    member::{Admission, Member},
    op::Op,
    polling::Polling,
};
use crate::{
    Result,
    catalog::{Group, Policy},
    link::{View, diverged},
    store::{LastSeen, StreamRef, Tag},
    telemetry::GroupMetrics,
};

/// How long a consumer that is ending goes on trying to store its verdicts in a failing database.
const FLUSH_PATIENCE: Duration = Duration::from_secs(10);

/// Decides every call that its [members](Member) need. It owns a [`Claimer`] for each partition.
///
/// It is pure: it is given the time and its random numbers, and does no I/O. The driver calls
/// [`hear`](Self::hear) with each answer and then [`step`](Self::step), which says which calls to
/// make and when to step again. It lends the members to both, and they drop from that list the ones
/// that have ended.
#[derive(Debug)]
pub(super) struct Session {
    membership: Membership,
    catalog_tag: Tag,
    claimers: Vec<Claimer>,
    /// The partition that is served first. It moves on past each that claims, so none starves.
    first: usize,
    polling: Polling,
    faults: Faults,
    observing: Option<Observing>,
    /// Something has happened since the last step that may let any member claim.
    has_news: bool,
    /// What the last step asked for.
    wake_at: Option<Instant>,
    /// The group's dead letters that hold back their keys, and the events that forced trims took.
    blocking: u64,
    missed: u64,
    /// A swap has handed events back, and other consumers should hear of it.
    pub(super) released: bool,
    /// The stream's retention policy, whenever a catalogue has been loaded, for the driver to take.
    pub(super) policy: Option<Policy>,
}

/// What was known when the snapshot that is out was sent.
#[derive(Debug)]
struct Observing {
    before: Vec<Known>,
    seen: LastSeen,
}

/// What a step decided.
#[derive(Debug, Default)]
pub(super) struct Step {
    /// The log's cache of the stream must be cleared before any of the calls is made.
    pub(super) clears_cache: bool,
    pub(super) ops: Vec<Op>,
    pub(super) wake_at: Option<Instant>,
}

impl Step {
    fn wake(&mut self, at: impl Into<Option<Instant>>) {
        self.wake_at = self.wake_at.into_iter().chain(at.into()).min();
    }
}

impl Session {
    /// Its idle polls fall on multiples of their interval from `origin`.
    pub(super) fn new(
        view: &View,
        group: Group,
        origin: Instant,
        now: Instant,
        mut rng: Rng,
    ) -> Result<Self> {
        let claimers = view.partitions().map(|partition| {
            let (head, stored) = (view.head(partition), view.ledger(&group, partition)?);
            if stored.1.cursor() - 1 > head {
                let (name, read) = (&group.name, stored.1.cursor() - 1);
                let evidence =
                    format_args!("group {name:?} has read to {partition}:{read}, past the end");
                return Err(diverged(&view.stream, evidence));
            }
            Ok(Claimer::new(partition, head, stored, now, rng.fork()))
        });
        let claimers = claimers.collect::<Result<Vec<_>>>()?;
        let (stream, floors, clock) =
            (view.stream.clone(), view.catalog.floors.clone(), view.clock);
        let (holders, metrics) = (Default::default(), GroupMetrics::new(&stream.name, &group.name));
        Ok(Self {
            membership: Membership { stream, group, floors, clock, holders, metrics },
            catalog_tag: view.tag,
            // Sessions that start together then begin on different ledgers.
            first: rng.usize(..claimers.len()),
            claimers,
            polling: Polling::new(origin, now, rng.fork()),
            faults: Faults::new(now, rng),
            observing: None,
            has_news: true,
            wake_at: None,
            blocking: 0,
            missed: 0,
            released: false,
            policy: Some(view.catalog.policy),
        })
    }

    pub(super) fn stream(&self) -> &StreamRef {
        &self.membership.stream
    }

    pub(super) fn group(&self) -> &Group {
        &self.membership.group
    }

    /// Drops the members that have ended, takes note of new ones, and says whether any is left.
    fn count_members(&mut self, members: &mut Vec<&mut Member>) -> bool {
        members.retain(|member| !member.has_ended());
        let holders = &mut self.membership.holders;
        if holders.len() != members.len() || !members.iter().all(|it| holders.contains(&it.holder))
        {
            *holders = members.iter().map(|member| member.holder).collect();
            let intervals = members.iter().map(|member| member.poll_interval);
            self.polling.interval = intervals.min().unwrap_or(self.polling.interval);
            self.has_news = true;
        }
        !members.is_empty()
    }

    /// Does whatever is due.
    pub(super) fn step(&mut self, members: &mut Vec<&mut Member>, now: Instant) -> Step {
        let mut step = Step::default();
        if !self.count_members(members) {
            return step;
        }
        self.tend_members(members, &mut step, now);
        self.size_claims(members, &mut step, now);
        if now < self.faults.rest_until {
            step.wake(self.faults.rest_until);
        } else if let Err(error) = self.serve_partitions(members, &mut step, now) {
            self.failed(members, error, None, now);
            step.wake(self.faults.rest_until);
        } else {
            self.poll(members, &mut step, now);
        }
        for claimer in &mut self.claimers {
            step.wake(claimer.wake_at(&self.membership, members, now));
            step.clears_cache |= mem::take(&mut claimer.distrusts_cache);
        }
        let mut staying = members.iter().filter(|member| !member.has_ended()).count();
        for member in members.iter_mut() {
            // The step has seen everything, unless its own last act is to move a member on.
            (member.has_news, member.leases.wakes.session) = (false, false);
            if !member.has_ended() {
                self.consider_stalling(member);
                self.consider_ending(member, staying > 1, now);
                staying -= usize::from(member.has_ended());
            }
        }
        // The others may have left their poll interval, or their chores, to one that has gone.
        let any_left = staying < members.len();
        members.iter_mut().for_each(|member| member.leases.wakes.session |= any_left);
        self.wake_at = step.wake_at;
        step
    }

    /// Tells each member how the group stands, and takes what it has to give back.
    fn tend_members(&mut self, members: &mut [&mut Member], step: &mut Step, now: Instant) {
        let (membership, claimers) = (&self.membership, &mut self.claimers);
        let blocking = claimers.iter().map(|it| it.ledger.blocking()).fold(0, u64::saturating_add);
        if mem::replace(&mut self.blocking, blocking) == 0 && blocking > 0 {
            tracing::warn!(
                blocking,
                "dead letters hold back later events; redrive or discard them"
            );
        }
        let rivals =
            claimers.iter().map(|it| membership.rivals(&it.ledger, now)).max().unwrap_or(0);
        let open = members.iter().filter(|member| member.leases.is_open()).count() as u32;
        let has_news = mem::take(&mut self.has_news) || self.wake_at.is_some_and(|at| at <= now);
        for member in members {
            member.has_news |= has_news;
            (member.prefetch.rivals, member.prefetch.siblings) = (rivals, open.saturating_sub(1));
            let leases = &mut member.leases;
            leases.block_on_dead = membership.group.settings.block_on_dead;
            (leases.blocking, leases.missed) = (blocking, self.missed);
            leases.fault = self.faults.fault().cloned();
            step.wake(member.take_back_overdue(&membership.group, now));
            for (claimer, outstanding) in claimers.iter_mut().zip(&mut member.leases.partitions) {
                claimer.keep_retried(membership, &mut outstanding.retried, now);
            }
        }
    }

    fn is_caught_up(&self, member: &Member) -> bool {
        member.admission == Admission::Granted
            && self.claimers.iter().all(|claimer| claimer.is_caught_up(member))
    }

    /// Tells a lingering batch to go, if no fresh event is to come or the next ones wait for it.
    fn consider_stalling(&self, member: &mut Member) {
        let read_out = |claimer: &Claimer| {
            member.target(claimer.partition).is_some_and(|target| claimer.ledger.cursor() > target)
        };
        let leases = &member.leases;
        let lingering = leases.lingering > 0 && !leases.stalled && member.is_waiting();
        if lingering && (leases.queue.len() > 0 || self.claimers.iter().all(read_out)) {
            let leases = &mut member.leases;
            (leases.stalled, leases.wakes.stream) = (true, leases.waiting.clone());
        }
    }

    /// If `others_stay`, the session's chores are left to them.
    fn consider_ending(&self, member: &mut Member, others_stay: bool, now: Instant) {
        let leases = &member.leases;
        let is_done =
            |it: &Claimer| it.is_done_for(member.holder) && (others_stay || !it.has_chores());
        let quiet = || leases.is_flushed() && self.claimers.iter().all(is_done);
        let emptied =
            member.is_waiting() && leases.queue.len() + leases.tracked + leases.lingering == 0;
        if leases.is_open() {
            if emptied && self.is_caught_up(member) && quiet() {
                member.leases.advance(Phase::Ending, now);
            }
        } else if leases.out() == 0 && quiet() {
            member.leases.advance(Phase::Ended(Ok(())), now);
        } else if leases.out() == 0 {
            member.give_up_at.get_or_insert(now + FLUSH_PATIENCE);
        }
    }
}
