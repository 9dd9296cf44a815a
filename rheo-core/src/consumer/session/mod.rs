//! A consumer's bookkeeping across its partitions. It is told the time and does no I/O: it takes
//! answers, and says which calls to make and when to look again.

mod calls;

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::Instant};

use super::{
    desk::{Desk, Phase},
    isolation::Isolation,
    lane::{Known, Lane, Terms},
    op::{Answer, Op},
    pace::Pace,
    polling::Polling,
    trouble::{Call, Trouble, call_of},
};
use crate::{
    Error, ErrorKind, Result,
    catalog::{Catalog, Group, Policy},
    ledger::Outcome,
    link::{Clock, View, diverged},
    model::{ids::HolderId, time},
    store::{Snapshot, Tag},
    telemetry::GroupMetrics,
};

/// How long a prefetched event may wait to be yielded before other consumers get their chance.
const STALE: Duration = Duration::from_secs(1);

/// How long a consumer that is ending goes on trying to store its verdicts in a failing database.
const FAREWELL: Duration = Duration::from_secs(10);

/// How long an ordered consumer waits on guards in the user's hands before it says so.
const STUCK: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Session {
    terms: Terms,
    catalog_tag: Tag,
    lanes: Vec<Lane>,
    /// The lane that is served first. It moves on past each lane that claims, so none starves.
    turn: usize,
    pace: Pace,
    pub(super) polling: Polling,
    isolation: Isolation,
    trouble: Trouble,
    /// While a snapshot is out, what each lane knew when it was sent.
    observing: Option<Vec<Known>>,
    check_holds_at: Instant,
    give_up_at: Option<Instant>,
    warned_stuck: bool,
    /// A swap has handed events back, and other consumers should hear of it.
    pub(super) released: bool,
    /// The stream's retention policy, whenever a catalogue has been loaded, for the driver to take.
    pub(super) policy: Option<Policy>,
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
        name: String,
        until_caught_up: bool,
        poll_interval: Duration,
        permits: Arc<Semaphore>,
    ) -> Result<Self> {
        let now = Instant::now();
        let lanes = view.partitions().map(|partition| {
            let (head, stored) = (view.head(partition), view.ledger(&group, partition)?);
            if stored.1.cursor - 1 > head {
                let (name, read) = (&group.name, stored.1.cursor - 1);
                let evidence =
                    format_args!("{name:?} has read to {partition}:{read}, past the end");
                return Err(diverged(&view.stream, evidence));
            }
            let mut lane = Lane::new(partition, head, stored, now);
            lane.target = until_caught_up.then_some(head);
            Ok(lane)
        });
        let lanes = lanes.collect::<Result<Vec<_>>>()?;
        let (stream, floors, clock) =
            (view.stream.clone(), view.catalog.floors.clone(), view.clock);
        let (holder, metrics) = (HolderId::random(), GroupMetrics::new(&stream.name, &group.name));
        Ok(Self {
            terms: Terms { stream, group, floors, clock, holder, name, metrics },
            catalog_tag: view.tag,
            // Consumers that start together then begin on different ledgers.
            turn: fastrand::usize(..lanes.len()),
            lanes,
            pace: Pace::default(),
            polling: Polling::new(poll_interval, now),
            isolation: Isolation::new(permits),
            trouble: Trouble::new(now),
            observing: None,
            check_holds_at: now,
            give_up_at: None,
            warned_stuck: false,
            released: false,
            policy: Some(view.catalog.policy),
        })
    }

    /// Takes in the answer to a call that was `sent` earlier.
    pub(super) fn hear(&mut self, desk: &mut Desk, answer: Answer, sent: Instant, now: Instant) {
        if matches!(desk.phase, Phase::Ended(_)) {
            return;
        }
        let (call, terms) = (call_of(&answer), &self.terms);
        let result = match answer {
            Answer::Snapshot(snapshot) => {
                let before = self.observing.take().unwrap_or_default();
                snapshot.and_then(|snapshot| self.observe(desk, &snapshot, &before, sent, now))
            }
            Answer::Swap(partition, answer) => {
                self.lanes[partition as usize].swapped(terms, desk, answer, now).map(|swapped| {
                    if let Some(swapped) = swapped {
                        self.pace.swapped(swapped.took);
                        self.polling.progressed();
                        self.released |= swapped.released;
                    }
                })
            }
            Answer::Read(partition, records) => {
                let lane = &mut self.lanes[partition as usize];
                lane.reading = false;
                self.pace.read(now - sent);
                records.map(|records| lane.received(terms, records, now))
            }
            Answer::Bury(partition, buried) => {
                let lane = &mut self.lanes[partition as usize];
                lane.burying = false;
                buried.map(|buried| {
                    terms.metrics.buried(buried.copies());
                    lane.buried = Some(buried);
                })
            }
        };
        match result {
            Ok(()) => self.trouble.succeeded(call, now),
            Err(error) => self.failed(desk, error, Some(call), now),
        }
        desk.fault = self.trouble.fault().cloned();
    }

    fn failed(&mut self, desk: &mut Desk, error: Error, call: Option<Call>, now: Instant) {
        self.terms.metrics.faulted();
        self.lanes.iter_mut().for_each(Lane::distrust);
        self.polling.insist();
        let result = match self.give_up_at {
            Some(at) if now >= at => Err(error.about("the last verdicts could not be stored")),
            _ => self.trouble.failed(error, call, self.terms.lease(), now),
        };
        if result.is_err() {
            desk.advance(Phase::Ended(result), now);
        }
    }

    fn observe(
        &mut self,
        desk: &mut Desk,
        snapshot: &Snapshot,
        before: &[Known],
        sent: Instant,
        now: Instant,
    ) -> Result<()> {
        self.trouble.reloaded();
        self.terms.clock = Clock { reading: snapshot.now, sent, received: now };
        if snapshot.catalog.tag != self.catalog_tag {
            self.load(&Catalog::decode(&self.terms.stream, &snapshot.catalog.bytes)?)?;
            (self.catalog_tag, self.check_holds_at) = (snapshot.catalog.tag, now);
            self.lanes.iter_mut().for_each(|lane| lane.realign(&self.terms, desk, now));
        }
        let mut blobs = vec![None; self.lanes.len()];
        for row in &snapshot.ledgers {
            blobs.get_mut(row.partition as usize).into_iter().for_each(|it| *it = Some(&row.blob));
        }
        let shown = snapshot.heads.iter().copied().zip(blobs);
        for ((lane, shown), &before) in self.lanes.iter_mut().zip(shown).zip(before) {
            lane.observe(&self.terms, desk, shown, before, now)?;
        }
        let sum = |of: fn(&Lane) -> u64| self.lanes.iter().map(of).fold(0, u64::saturating_add);
        let missed = sum(|lane| lane.ledger.missed);
        self.terms.metrics.stands_at(sum(Lane::lag), sum(|lane| lane.ledger.in_flight()), missed);
        if missed > std::mem::replace(&mut desk.missed, missed) {
            tracing::warn!(
                missed,
                "a forced trim has removed events that the group had not settled"
            );
        }
        Ok(())
    }

    fn load(&mut self, catalog: &Catalog) -> Result<()> {
        let Terms { stream, group: known, .. } = &self.terms;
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
        (self.terms.group, self.terms.floors) = (group.clone(), catalog.floors.clone());
        self.policy = Some(catalog.policy);
        Ok(())
    }

    /// Does whatever is due.
    pub(super) fn step(&mut self, desk: &mut Desk, now: Instant) -> Step {
        let mut step = Step::default();
        if matches!(desk.phase, Phase::Ended(_)) {
            return step;
        }
        self.tend_desk(desk, &mut step, now);
        let want = self.want(desk, &mut step, now);
        if now < self.trouble.rest_until {
            step.wake(self.trouble.rest_until);
        } else if let Err(error) = self.serve_lanes(desk, want, &mut step, now) {
            self.failed(desk, error, None, now);
            step.wake(self.trouble.rest_until);
        } else {
            self.poll(want, &mut step, now);
        }
        for (lane, tray) in self.lanes.iter().zip(&desk.trays) {
            step.wake(lane.wake_at(&self.terms, tray, want, now));
        }
        self.consider_stalling(desk);
        self.consider_ending(desk, now);
        step
    }

    /// Takes back what has been held too long.
    fn tend_desk(&mut self, desk: &mut Desk, step: &mut Step, now: Instant) {
        let turn = self.terms.turn(Default::default(), now);
        let rivals = self.lanes.iter().map(|lane| lane.ledger.rivals(&turn));
        self.pace.rivals = rivals.max().unwrap_or(0);
        self.pace.measure(&mut desk.meter, now);
        if self.terms.group.paused || desk.queue.waiting_since().is_some_and(|at| now >= at + STALE)
        {
            desk.take_back(now);
            self.pace.window = 0;
        }
        step.wake(desk.queue.waiting_since().map(|since| since + STALE));
        if now >= self.check_holds_at {
            let longest = time::duration(self.terms.group.settings.longest_hold);
            self.check_holds_at = desk.expire_holds(longest, now);
        }
        step.wake((desk.out() + desk.queue.len() > 0).then_some(self.check_holds_at));
        let grace_ends = if let Phase::Closing(at) = desk.phase { Some(at) } else { None };
        step.wake(grace_ends.filter(|&at| at > now));
        for partition in 0..self.terms.stream.partitions {
            if !desk.tray(partition).out.is_empty() {
                desk.lapse(partition, now);
            }
            if grace_ends.is_some_and(|at| at <= now) {
                desk.revoke(partition, &Outcome::Release(0), |_, _| true, now);
            }
        }
        self.warn_if_stuck(desk, now);
    }

    fn warn_if_stuck(&mut self, desk: &Desk, now: Instant) {
        let mut out = desk.trays.iter().flat_map(|tray| tray.out.values());
        let suspect = !self.warned_stuck && desk.waiting.is_some() && desk.queue.len() > 0;
        if suspect && out.all(|out| !out.tracked && now >= out.since + STUCK) {
            self.warned_stuck = true;
            tracing::warn!(
                "each key's next event is waiting for a guard that has been held for {STUCK:?}; \
                 to collect events of an ordered group before settling them, use \
                 Consumer::in_batches"
            );
        }
    }

    /// Whether everything that was there at the start is settled, or leased by this consumer.
    fn is_caught_up(&self) -> bool {
        self.lanes.iter().all(|lane| {
            lane.target.is_some_and(|target| lane.ledger.is_done_but_for(self.terms.holder, target))
        })
    }

    /// Tells a lingering batch to go, if no fresh event is to come or the next ones wait for it.
    fn consider_stalling(&self, desk: &mut Desk) {
        let read_out = |lane: &Lane| lane.target.is_some_and(|target| lane.ledger.cursor > target);
        let lingering = desk.lingering > 0 && !desk.stalled && desk.waiting.is_some();
        if lingering && (desk.queue.len() > 0 || self.lanes.iter().all(read_out)) {
            (desk.stalled, desk.wakes.stream) = (true, desk.waiting.clone());
        }
    }

    fn consider_ending(&mut self, desk: &mut Desk, now: Instant) {
        let quiet =
            || desk.is_flushed() && self.lanes.iter().all(|lane| lane.is_quiet(&self.terms));
        let emptied =
            desk.waiting.is_some() && desk.queue.len() + desk.tracked + desk.lingering == 0;
        if desk.is_open() {
            if emptied && self.is_caught_up() && quiet() {
                desk.advance(Phase::Ending, now);
            }
        } else if desk.out() == 0 && quiet() {
            desk.advance(Phase::Ended(Ok(())), now);
        } else if desk.out() == 0 {
            self.give_up_at.get_or_insert(now + FAREWELL);
        }
    }
}
