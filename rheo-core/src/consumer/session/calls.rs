//! Which calls a session makes at one step: how much to claim, from which lanes, and when to poll.

use std::time::Duration;

use tokio::time::Instant;

use super::{Session, Step};
use crate::{
    Order, Result,
    consumer::{
        desk::Desk,
        isolation::{Mode, Scene},
        lane::Lane,
        op::Op,
        pace::MAX_WINDOW,
        plan::Want,
    },
    ledger::ON_PROBATION,
};

/// Bytes that are in hand or queued, past which nothing is read unless the stream is waiting.
const BUFFER_BYTES: usize = 12 << 20;

/// Reads that are out at once. With two, one is decoded while the database works on the other.
const READS: usize = 2;

impl Session {
    /// Sizes the claims of this step.
    pub(super) fn want(&mut self, desk: &mut Desk, step: &mut Step, now: Instant) -> Want {
        let waiting = desk.waiting.is_some();
        // A batch's cost is mostly fixed, so sizing it by speed would shrink it to one event.
        let asked = if waiting { desk.appetite.min(MAX_WINDOW) } else { 0 };
        // Claims of such events are small, and must not pile up in the queue either.
        let wary = self.lanes.iter().any(|lane| lane.ledger.has_probation());
        let most = if wary { ON_PROBATION } else { MAX_WINDOW };
        let fresh = |lane: &Lane| (lane.last() + 1).saturating_sub(lane.ledger.cursor);
        let fresh = self.lanes.iter().map(fresh).fold(0, u64::saturating_add);
        let (terms, window) = (&self.terms, self.pace.share(fresh).max(asked).min(most));
        let proposals = self.lanes.iter().filter_map(|lane| lane.proposal.as_ref());
        let coming: usize = proposals.map(|proposal| proposal.grants.len()).sum();
        // Events behind their keys are no use to a stream that is waiting: it needs other keys.
        let supply = coming + if waiting { 0 } else { desk.queue.len() };
        desk.low_water = window / 2;
        let active = desk.is_open() && !terms.group.paused;
        let hungry = active && supply <= desk.low_water && desk.queue.len() < 2 * MAX_WINDOW;
        let room = if hungry { window.max(usize::from(waiting)) - supply } else { 0 };

        let turn = terms.turn(Default::default(), now);
        let next = |lane: &'_ Lane| {
            lane.proposal.as_ref().is_some_and(|it| it.next.has_solo(terms.holder))
        };
        let scene = Scene {
            suspect_ready: active
                && self.lanes.iter().any(|lane| lane.ledger.has_suspect(&turn, lane.last())),
            suspect_out: self
                .lanes
                .iter()
                .any(|lane| lane.ledger.has_solo(terms.holder) || next(lane)),
            has_room: room > 0,
            stream_waiting: waiting,
            drained: coming + desk.out() + desk.queue.len() == 0 && desk.is_flushed(),
            lease: terms.lease(),
        };
        let (mode, until) = self.isolation.mode(scene, now);
        step.wake(until);
        if mode != Mode::Usual && !scene.suspect_out {
            desk.take_back(now);
        }
        let (count, ahead) = match mode {
            Mode::Usual => (room, if room > 0 { window.max(1) } else { 0 }),
            Mode::Hold => (0, 0),
            Mode::Solo => (1, 1),
        };
        // No other verdict is coming to share the swap, and something is waiting for this one.
        let last = self.isolation.is_active() || !desk.is_open() && desk.out() == 0;
        // A few stuck keys must not fill the queue, or no other key could be claimed.
        let crowded = desk.queue.bytes() > BUFFER_BYTES || desk.queue.len() + coming >= MAX_WINDOW;
        let finishing = waiting && coming == 0 && self.is_caught_up();
        Want {
            count,
            ahead,
            depth: if crowded { 1 } else { window + 1 },
            solo: mode == Mode::Solo,
            linger: if last || finishing { Duration::ZERO } else { self.pace.linger() },
            staying: desk.is_open(),
        }
    }

    pub(super) fn serve_lanes(
        &mut self,
        desk: &Desk,
        mut want: Want,
        step: &mut Step,
        now: Instant,
    ) -> Result<()> {
        let (terms, count) = (&self.terms, self.lanes.len());
        let rotation = |first: usize| (first..count).chain(0..first);
        for index in rotation(self.turn) {
            let lane = &mut self.lanes[index];
            let fresh = lane.proposal.is_none();
            if let Some(swap) = lane.propose(terms, &desk.trays[index], want, now)? {
                step.ops.push(swap);
                let claimed: usize =
                    lane.proposal.iter().filter(|_| fresh).map(|it| it.grants.len()).sum();
                want.count -= claimed;
                self.turn = if claimed > 0 { (index + 1) % count } else { self.turn };
            }
            step.ops.extend(lane.bury(terms, now));
        }
        let bytes =
            desk.queue.bytes() + self.lanes.iter().map(|lane| lane.hand.bytes()).sum::<usize>();
        let mut reads = self.lanes.iter().filter(|lane| lane.reading).count();
        let starving = desk.waiting.is_some() && want.count > 0;
        let most = if bytes < BUFFER_BYTES { READS } else { usize::from(starving) };
        for index in rotation(self.turn) {
            let lane = &mut self.lanes[index];
            if reads < most
                && let Some(read) = lane.read(terms)
            {
                step.ops.push(read);
                reads += 1;
            }
            if lane.proposal.is_none() {
                lane.rest(now);
            }
        }
        Ok(())
    }

    pub(super) fn poll(&mut self, want: Want, step: &mut Step, now: Instant) {
        if self.observing.is_some() {
            return;
        }
        let terms = &self.terms;
        let busy = |lane: &Lane| {
            lane.reading || lane.ledger.cursor <= lane.last() && lane.proposal.is_some()
        };
        let eager = want.count > 0 && !self.lanes.iter().any(busy);
        // Other consumers send no hint when they ack, and an ack may be what this one waits for.
        let awaits_others = self.lanes.iter().any(|lane| {
            let depends = lane.ledger.order != Order::Any || lane.target.is_some();
            depends && lane.ledger.leasing().any(|holder| holder != terms.holder)
        });
        let awaits_clock =
            |lane: &Lane| want.ahead > 0 && lane.ledger.awaits_clock(&lane.turn(terms, now));
        if self.lanes.iter().any(|lane| lane.is_behind(terms) || awaits_clock(lane)) {
            self.polling.insist();
        }
        let due = self.polling.due(eager, eager && awaits_others);
        if due > now {
            return step.wake(due);
        }
        self.polling.polled(now);
        self.observing = Some(self.lanes.iter().map(Lane::known).collect());
        let known = self.lanes.iter().filter_map(|lane| lane.tag).chain([self.catalog_tag]);
        step.ops.push(Op::Snapshot(terms.group.id, known.collect()));
    }
}
