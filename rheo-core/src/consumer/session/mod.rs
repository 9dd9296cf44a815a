//! A consumer's bookkeeping across its partitions.

mod calls;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    claimer::{Claimer, Known, Membership},
    faults::{Call, Faults, call_of},
    isolation::Isolation,
    lease_state::{LeaseState, Phase},
    op::{Answer, Op},
    polling::Polling,
    prefetch::Prefetch,
};
use crate::{
    Error, ErrorKind, Result,
    catalog::{Catalog, Group, Policy, Settings},
    ledger::Outcome,
    link::{Clock, View, diverged},
    model::{ids::HolderId, time},
    store::{Snapshot, Tag},
    telemetry::GroupMetrics,
};

/// How long a prefetched event may wait to be yielded before other consumers get their chance.
const STALE: Duration = Duration::from_secs(1);

/// How long a consumer that is ending goes on trying to store its verdicts in a failing database.
const FLUSH_PATIENCE: Duration = Duration::from_secs(10);

/// How long an ordered consumer waits on guards in the user's hands before it says so.
const STUCK: Duration = Duration::from_secs(30);

/// Decides everything that a consumer does. It owns a [`Claimer`] for each partition.
///
/// It is pure: it is given the time and its random numbers, and does no I/O. The driver calls
/// [`hear`](Self::hear) with each answer and then [`step`](Self::step), which says which calls to
/// make and when to step again.
#[derive(Debug)]
pub(super) struct Session {
    member: Membership,
    catalog_tag: Tag,
    claimers: Vec<Claimer>,
    /// The partition that is served first. It moves on past each that claims, so none starves.
    first: usize,
    prefetch: Prefetch,
    pub(super) polling: Polling,
    isolation: Isolation,
    faults: Faults,
    /// While a snapshot is out, what each claimer knew when it was sent.
    observing: Option<Vec<Known>>,
    check_holds_at: Instant,
    give_up_at: Option<Instant>,
    warned_stuck: bool,
    /// A swap has handed events back, and other consumers should hear of it.
    pub(super) released: bool,
    /// The stream's retention policy, whenever a catalogue has been loaded, for the driver to take.
    pub(super) policy: Option<Policy>,
}

/// What the user chose for one consumer.
#[derive(Debug)]
pub(super) struct Options {
    pub(super) name: String,
    pub(super) until_caught_up: bool,
    pub(super) poll_interval: Duration,
}

/// What a step decided.
#[derive(Debug, Default)]
pub(super) struct Step {
    pub(super) ops: Vec<Op>,
    pub(super) wake_at: Option<Instant>,
}

impl Step {
    fn wake(&mut self, at: impl Into<Option<Instant>>) {
        self.wake_at = self.wake_at.into_iter().chain(at.into()).min();
    }
}

impl Session {
    pub(super) fn new(
        view: &View,
        group: Group,
        Options { name, until_caught_up, poll_interval }: Options,
        permits: Arc<Semaphore>,
        now: Instant,
        mut rng: Rng,
    ) -> Result<Self> {
        let claimers = view.partitions().map(|partition| {
            let (head, stored) = (view.head(partition), view.ledger(&group, partition)?);
            if stored.1.cursor() - 1 > head {
                let (name, read) = (&group.name, stored.1.cursor() - 1);
                let evidence =
                    format_args!("{name:?} has read to {partition}:{read}, past the end");
                return Err(diverged(&view.stream, evidence));
            }
            let mut claimer = Claimer::new(partition, head, stored, now, rng.fork());
            claimer.target = until_caught_up.then_some(head);
            Ok(claimer)
        });
        let claimers = claimers.collect::<Result<Vec<_>>>()?;
        let (stream, floors, clock) =
            (view.stream.clone(), view.catalog.floors.clone(), view.clock);
        let (holder, metrics) =
            (HolderId(rng.i64(0..)), GroupMetrics::new(&stream.name, &group.name));
        Ok(Self {
            member: Membership { stream, group, floors, clock, holder, name, metrics },
            catalog_tag: view.tag,
            // Consumers that start together then begin on different ledgers.
            first: rng.usize(..claimers.len()),
            claimers,
            prefetch: Prefetch::default(),
            polling: Polling::new(poll_interval, now),
            isolation: Isolation::new(permits),
            faults: Faults::new(now, rng),
            observing: None,
            check_holds_at: now,
            give_up_at: None,
            warned_stuck: false,
            released: false,
            policy: Some(view.catalog.policy),
        })
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.member.group.settings
    }

    /// Takes in the answer to a call that was `sent` earlier.
    pub(super) fn hear(
        &mut self,
        state: &mut LeaseState,
        answer: Answer,
        sent: Instant,
        now: Instant,
    ) {
        if matches!(state.phase, Phase::Ended(_)) {
            return;
        }
        let (call, member) = (call_of(&answer), &self.member);
        let result = match answer {
            Answer::Snapshot(snapshot) => {
                let before = self.observing.take().unwrap_or_default();
                snapshot.and_then(|snapshot| self.observe(state, &snapshot, &before, sent, now))
            }
            Answer::Swap(partition, answer) => self.claimers[partition as usize]
                .swapped(member, state, answer, now)
                .map(|swapped| {
                    if let Some(swapped) = swapped {
                        self.prefetch.swapped(swapped.took);
                        self.polling.progressed();
                        self.released |= swapped.released;
                    }
                }),
            Answer::Read(partition, records) => {
                let claimer = &mut self.claimers[partition as usize];
                let is_current = claimer.read.end();
                self.prefetch.read(now - sent);
                records.map(|records| {
                    if is_current {
                        claimer.received(member, records, now);
                    }
                })
            }
            Answer::Search(partition, searched) => {
                let claimer = &mut self.claimers[partition as usize];
                let is_current = claimer.search.end();
                searched.map(|searched| {
                    claimer.buffer.add_found(searched.found);
                    if is_current {
                        claimer.received(member, searched.records, now);
                    }
                })
            }
            Answer::LoadPages(partition, loaded) => {
                let Claimer { pages, ledger, .. } = &mut self.claimers[partition as usize];
                pages.loading = false;
                loaded.map(|loaded| {
                    pages.cache.insert(loaded);
                    pages.cache.follow(ledger, member.clock.at(now));
                })
            }
            Answer::Upkeep(partition, done) => {
                self.claimers[partition as usize].pages.upkeep_ended(done)
            }
            Answer::DeadLetters(partition, copied) => {
                let claimer = &mut self.claimers[partition as usize];
                claimer.copying = false;
                copied.map(|copied| {
                    member.metrics.copied(copied.copies());
                    claimer.copied = Some(copied);
                })
            }
        };
        match result {
            Ok(()) => self.faults.succeeded(call, now),
            Err(error) => self.failed(state, error, Some(call), now),
        }
        state.fault = self.faults.fault().cloned();
    }

    fn failed(&mut self, state: &mut LeaseState, error: Error, call: Option<Call>, now: Instant) {
        self.member.metrics.faulted();
        self.claimers.iter_mut().for_each(Claimer::distrust);
        self.polling.insist();
        let result = match self.give_up_at {
            Some(at) if now >= at => Err(error.about("the last verdicts could not be stored")),
            _ => self.faults.failed(error, call, self.member.lease(), now),
        };
        if result.is_err() {
            state.advance(Phase::Ended(result), now);
        }
    }

    fn observe(
        &mut self,
        state: &mut LeaseState,
        snapshot: &Snapshot,
        before: &[Known],
        sent: Instant,
        now: Instant,
    ) -> Result<()> {
        self.faults.reloaded();
        self.member.clock = Clock { reading: snapshot.now, sent, received: now };
        if snapshot.catalog.tag != self.catalog_tag {
            self.load(&Catalog::decode(&self.member.stream, &snapshot.catalog.bytes)?)?;
            (self.catalog_tag, self.check_holds_at) = (snapshot.catalog.tag, now);
            self.claimers.iter_mut().for_each(|claimer| claimer.realign(&self.member, state, now));
        }
        let mut blobs = vec![None; self.claimers.len()];
        for row in &snapshot.ledgers {
            blobs.get_mut(row.partition as usize).into_iter().for_each(|it| *it = Some(&row.blob));
        }
        let shown = snapshot.heads.iter().copied().zip(blobs);
        for ((claimer, shown), &before) in self.claimers.iter_mut().zip(shown).zip(before) {
            claimer.observe(&self.member, state, shown, before, now)?;
        }
        let sum =
            |of: fn(&Claimer) -> u64| self.claimers.iter().map(of).fold(0, u64::saturating_add);
        let missed = sum(|claimer| claimer.ledger.missed());
        self.member.metrics.stands_at(
            sum(Claimer::lag),
            sum(|claimer| claimer.ledger.in_flight()),
            missed,
        );
        if missed > std::mem::replace(&mut state.missed, missed) {
            tracing::warn!(
                missed,
                "a forced trim has removed events that the group had not settled"
            );
        }
        Ok(())
    }

    fn load(&mut self, catalog: &Catalog) -> Result<()> {
        let Membership { stream, group: known, .. } = &self.member;
        let Some(group) = catalog.groups.iter().find(|group| group.id == known.id) else {
            let message =
                format!("group {:?} of stream {:?} has been deleted", known.name, stream.name);
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        if group.epoch < known.epoch {
            return Err(diverged(
                stream,
                format_args!("a change to group {:?} is undone", known.name),
            ));
        }
        (self.member.group, self.member.floors) = (group.clone(), catalog.floors.clone());
        self.policy = Some(catalog.policy);
        Ok(())
    }

    /// Does whatever is due.
    pub(super) fn step(&mut self, state: &mut LeaseState, now: Instant) -> Step {
        let mut step = Step::default();
        if matches!(state.phase, Phase::Ended(_)) {
            return step;
        }
        state.block_on_dead = self.member.group.settings.block_on_dead;
        self.count_blocking(state);
        self.take_back_overdue(state, &mut step, now);
        for (claimer, outstanding) in self.claimers.iter_mut().zip(&mut state.partitions) {
            claimer.keep_retried(&self.member, &mut outstanding.retried, now);
        }
        let want = self.want(state, &mut step, now);
        if now < self.faults.rest_until {
            step.wake(self.faults.rest_until);
        } else if let Err(error) = self.serve_partitions(state, want, &mut step, now) {
            self.failed(state, error, None, now);
            step.wake(self.faults.rest_until);
        } else {
            self.poll(want, &mut step, now);
        }
        for (claimer, outstanding) in self.claimers.iter().zip(&state.partitions) {
            step.wake(claimer.wake_at(&self.member, outstanding, want, now));
        }
        self.consider_stalling(state);
        self.consider_ending(state, now);
        step
    }

    fn count_blocking(&self, state: &mut LeaseState) {
        let counts = self.claimers.iter().map(|claimer| claimer.ledger.blocking());
        let blocking = counts.fold(0, u64::saturating_add);
        if std::mem::replace(&mut state.blocking, blocking) == 0 && blocking > 0 {
            tracing::warn!(
                blocking,
                "dead letters hold back later events; redrive or discard them"
            );
        }
    }

    /// Takes back what has been held too long.
    fn take_back_overdue(&mut self, state: &mut LeaseState, step: &mut Step, now: Instant) {
        let rivals = self.claimers.iter().map(|it| it.ledger.rivals(&it.turn(&self.member, now)));
        self.prefetch.rivals = rivals.max().unwrap_or(0);
        self.prefetch.measure(&mut state.meter, now);
        if self.member.group.paused
            || state.queue.waiting_since().is_some_and(|at| now >= at + STALE)
        {
            state.take_back(now);
            self.prefetch.window = 0;
        }
        step.wake(state.queue.waiting_since().map(|since| since + STALE));
        step.wake(state.retry_dropped_when_due(now));
        if now >= self.check_holds_at {
            let longest = time::duration(self.member.group.settings.longest_hold);
            self.check_holds_at = state.expire_holds(longest, now);
        }
        step.wake((state.out() + state.queue.len() > 0).then_some(self.check_holds_at));
        let grace_ends = if let Phase::Closing(at) = state.phase { Some(at) } else { None };
        step.wake(grace_ends.filter(|&at| at > now));
        for partition in 0..self.member.stream.partitions {
            if !state.outstanding(partition).out.is_empty() {
                state.lapse(partition, now);
            }
            if grace_ends.is_some_and(|at| at <= now) {
                state.revoke(partition, &Outcome::Release(0), |_, _| true, now);
            }
        }
        self.warn_if_stuck(state, now);
    }

    fn warn_if_stuck(&mut self, state: &LeaseState, now: Instant) {
        let mut out = state.partitions.iter().flat_map(|outstanding| outstanding.out.values());
        let suspect = !self.warned_stuck && state.waiting.is_some() && state.queue.len() > 0;
        if suspect && out.all(|out| !out.tracked && now >= out.since + STUCK) {
            self.warned_stuck = true;
            tracing::warn!(
                "each key's next event is waiting for a guard that has been held for {STUCK:?}; \
                 to collect events of an ordered group before settling them, use \
                 Consumer::in_batches"
            );
        }
    }

    fn is_caught_up(&self) -> bool {
        self.claimers.iter().all(|claimer| claimer.is_caught_up(&self.member))
    }

    /// Tells a lingering batch to go, if no fresh event is to come or the next ones wait for it.
    fn consider_stalling(&self, state: &mut LeaseState) {
        let read_out = |claimer: &Claimer| {
            claimer.target.is_some_and(|target| claimer.ledger.cursor() > target)
        };
        let lingering = state.lingering > 0 && !state.stalled && state.waiting.is_some();
        if lingering && (state.queue.len() > 0 || self.claimers.iter().all(read_out)) {
            (state.stalled, state.wakes.stream) = (true, state.waiting.clone());
        }
    }

    fn consider_ending(&mut self, state: &mut LeaseState, now: Instant) {
        let quiet = || {
            state.is_flushed() && self.claimers.iter().all(|claimer| claimer.is_quiet(&self.member))
        };
        let emptied =
            state.waiting.is_some() && state.queue.len() + state.tracked + state.lingering == 0;
        if state.is_open() {
            if emptied && self.is_caught_up() && quiet() {
                state.advance(Phase::Ending, now);
            }
        } else if state.out() == 0 && quiet() {
            state.advance(Phase::Ended(Ok(())), now);
        } else if state.out() == 0 {
            self.give_up_at.get_or_insert(now + FLUSH_PATIENCE);
        }
    }
}
