//! One consumer, as its session sees it: what is its own, and how much work it wants.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::Instant};

use super::{
    isolation::{Activity, Isolation, Mode},
    lease_state::{LeaseState, Phase},
    prefetch::{MAX_WINDOW, Prefetch},
};
use crate::{
    catalog::Group,
    ledger::{Allowance, ON_PROBATION, Outcome},
    model::{ids::HolderId, time},
};

/// Bytes that a session has buffered or queued, past which nothing is read unless a stream is waiting.
pub(super) const BUFFER_BYTES: usize = 12 << 20;

/// How long a prefetched event may wait to be yielded before other consumers get their chance.
const STALE: Duration = Duration::from_secs(1);

/// How long an ordered consumer waits on guards in the user's hands before it says so.
const STUCK: Duration = Duration::from_secs(30);

/// A consumer within a [`Session`](super::session::Session).
///
/// Each is a holder of its own in the ledgers, with its own name, leases, prefetch and end, just as
/// if it were in another process. What the members of a session share is their calls. It lives in the
/// consumer's [`Mailbox`](super::mailbox::Mailbox), and only `leases` is touched from the user's side.
#[derive(Debug)]
pub(super) struct Member {
    pub(super) leases: LeaseState,
    pub(super) holder: HolderId,
    pub(super) name: String,
    /// The last sequence to deliver of each partition, if it ends once it has caught up.
    pub(super) targets: Option<Vec<u64>>,
    pub(super) poll_interval: Duration,
    pub(super) admission: Admission,
    /// For each partition in which it has leases, when to renew them.
    pub(super) renew_at: Vec<Option<Instant>>,
    /// When it was last granted events. Whoever has gone longest without is served first.
    pub(super) served_at: Instant,
    pub(super) prefetch: Prefetch,
    pub(super) want: Want,
    /// Something has happened since the last step that may let it claim.
    pub(super) has_news: bool,
    /// What it last asked for, before that was shared out.
    asked: (usize, bool),
    pub(super) isolation: Isolation,
    pub(super) check_holds_at: Instant,
    pub(super) give_up_at: Option<Instant>,
    warned_stuck: bool,
}

/// What the user chose for one consumer.
#[derive(Debug)]
pub(super) struct Options {
    pub(super) name: String,
    pub(super) targets: Option<Vec<u64>>,
    pub(super) poll_interval: Duration,
}

/// A consumer must see all that happened before it started, and the session that it joins may know
/// less. So it takes no part until a snapshot that was sent after it joined has come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Requested,
    SnapshotSent,
    Granted,
}

/// What a member wants of the claimers at one step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Want {
    /// How many events are worth a swap now.
    pub(super) count: usize,
    /// How many to get ready for the claim after. At 0, it asks for no work.
    pub(super) ahead: usize,
    /// How many it would take from a swap that is made for another member.
    pub(super) spare: usize,
    /// The most events of one key to hold.
    pub(super) depth: usize,
    /// The suspects that it may have, beside those in its other partitions.
    pub(super) suspects: Allowance,
    pub(super) solo: bool,
    /// How long a verdict may wait for company.
    pub(super) linger: Duration,
}

/// What the session's ledgers show, for one member to size its claims by.
#[derive(Clone, Copy, Debug)]
pub(super) struct Supply {
    /// Events past the cursors.
    pub(super) fresh: u64,
    /// Events that the swaps which are out will grant it.
    pub(super) coming: usize,
    pub(super) has_probation: bool,
    pub(super) suspect_ready: bool,
    pub(super) suspect_out: bool,
    pub(super) is_caught_up: bool,
}

impl Want {
    const NOTHING: Self = Self {
        count: 0,
        ahead: 0,
        spare: 0,
        depth: 1,
        suspects: Allowance::FULL,
        solo: false,
        linger: Duration::ZERO,
    };

    /// How many events it takes from a swap that is being made.
    pub(super) fn room(&self) -> usize {
        self.count.max(self.spare)
    }
}

impl Member {
    /// `permits` lets one suspect out at a time.
    pub(super) fn new(
        Options { name, targets, poll_interval }: Options,
        holder: HolderId,
        partitions: u32,
        permits: Arc<Semaphore>,
        now: Instant,
    ) -> Self {
        Self {
            leases: LeaseState::new(partitions, now),
            holder,
            name,
            targets,
            poll_interval,
            admission: Admission::Granted,
            renew_at: vec![None; partitions as usize],
            served_at: now,
            prefetch: Prefetch::default(),
            want: Want::NOTHING,
            has_news: true,
            asked: (0, false),
            isolation: Isolation::new(permits),
            check_holds_at: now,
            give_up_at: None,
            warned_stuck: false,
        }
    }

    pub(super) fn target(&self, partition: u32) -> Option<u64> {
        self.targets.as_ref().map(|targets| targets[partition as usize])
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.leases.waiting.is_some()
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.leases.phase, Phase::Ended(_))
    }

    /// Takes back what has been held too long, and says when something next will have been.
    pub(super) fn take_back_overdue(&mut self, group: &Group, now: Instant) -> Option<Instant> {
        let leases = &mut self.leases;
        self.prefetch.measure(&mut leases.meter, now);
        if group.paused || leases.queue.waiting_since().is_some_and(|at| now >= at + STALE) {
            leases.take_back(now);
            self.prefetch.stop();
        }
        let stale = leases.queue.waiting_since().map(|since| since + STALE);
        let dropped = leases.retry_dropped_when_due(now);
        if now >= self.check_holds_at {
            let longest = time::duration(group.settings.longest_hold);
            self.check_holds_at = leases.expire_holds(longest, now);
        }
        let holds = (leases.out() + leases.queue.len() > 0).then_some(self.check_holds_at);
        let grace_ends = if let Phase::Closing(at) = leases.phase { Some(at) } else { None };
        for partition in 0..leases.partitions.len() as u32 {
            if !leases.outstanding(partition).out.is_empty() {
                leases.lapse(partition, now);
            }
            if grace_ends.is_some_and(|at| at <= now) {
                leases.revoke(partition, &Outcome::Release(0), |_, _| true, now);
            }
        }
        self.warn_if_stuck(now);
        [stale, dropped, holds, grace_ends.filter(|&at| at > now)].into_iter().flatten().min()
    }

    fn warn_if_stuck(&mut self, now: Instant) {
        let mut out = self.leases.partitions.iter().flat_map(|it| it.out.values());
        let suspect = !self.warned_stuck && self.is_waiting() && self.leases.queue.len() > 0;
        if suspect && out.all(|out| !out.tracked && now >= out.since + STUCK) {
            self.warned_stuck = true;
            tracing::warn!(
                name = self.name,
                "each key's next event is waiting for a guard that has been held for {STUCK:?}; \
                 to collect events of an ordered group before settling them, use \
                 Consumer::in_batches"
            );
        }
    }

    /// Sets [`want`](Self::want) for this step, and says when time alone could change it.
    pub(super) fn size_claims(
        &mut self,
        group: &Group,
        supply: Supply,
        now: Instant,
    ) -> Option<Instant> {
        let (waiting, coming, leases) = (self.is_waiting(), supply.coming, &mut self.leases);
        // A batch's cost is mostly fixed, so sizing it by speed would shrink it to one event.
        let asked = if waiting { leases.batch_size.min(MAX_WINDOW) } else { 0 };
        // Claims of such events are small, and must not pile up in the queue either.
        let most = if supply.has_probation { ON_PROBATION } else { MAX_WINDOW };
        if waiting {
            self.prefetch.starved(supply.fresh);
        }
        let window = self.prefetch.share(supply.fresh).max(asked).min(most);
        // Events behind their keys are no use to a stream that is waiting: it needs other keys.
        let ready = coming + if waiting { 0 } else { leases.queue.len() };
        leases.low_water = self.prefetch.low_water(window);
        let active = leases.is_open() && !group.paused && self.admission == Admission::Granted;
        let is_heavy = leases.queue.bytes() > BUFFER_BYTES;
        let has_room = active && leases.queue.len() < 2 * MAX_WINDOW && (waiting || !is_heavy);
        let room =
            if has_room { window.max(usize::from(waiting)).saturating_sub(ready) } else { 0 };
        let is_hungry = room > 0 && ready <= leases.low_water;

        let activity = Activity {
            suspect_ready: active && supply.suspect_ready,
            suspect_out: supply.suspect_out,
            has_room: is_hungry,
            stream_waiting: waiting,
            drained: coming + leases.out() + leases.queue.len() == 0 && leases.is_flushed(),
            lease: time::duration(group.settings.lease),
        };
        let (mode, until) = self.isolation.mode(activity, now);
        if mode != Mode::Usual && !activity.suspect_out {
            leases.take_back(now);
        }
        let (count, ahead, spare) = match mode {
            Mode::Usual if is_hungry => (room, window.max(1), 0),
            Mode::Usual if self.prefetch.siblings > 0 => (0, 0, room),
            Mode::Usual | Mode::Hold => (0, 0, 0),
            Mode::Solo => (1, 1, 0),
        };
        // No other verdict is coming to share the swap, and something is waiting for this one.
        let last = self.isolation.is_active() || !leases.is_open() && leases.out() == 0;
        let is_dry = waiting && coming == 0;
        // A few stuck keys must not fill the queue, or no other key could be claimed.
        let crowded = is_heavy || leases.queue.len() + coming >= MAX_WINDOW;
        self.want = Want {
            count,
            ahead,
            spare,
            depth: if crowded { 1 } else { window + 1 },
            suspects: Allowance::FULL,
            solo: mode == Mode::Solo,
            linger: match last || is_dry && supply.is_caught_up {
                true => Duration::ZERO,
                false => self.prefetch.linger(is_dry && supply.fresh == 0 && leases.out() == 0),
            },
        };
        let asked = (count, self.want.solo);
        self.has_news |= std::mem::replace(&mut self.asked, asked) != asked;
        until
    }
}

/// Cuts what `members` want to even shares of `backlog`, so that none waits while another has work in
/// hand. The backlog is only an estimate, so one that asks for work may always try for an event.
pub(super) fn share_out(members: &mut [&mut Member], mut backlog: u64) {
    let wants = members.iter_mut().map(|member| &mut member.want);
    let mut wants: Vec<_> = wants.filter(|want| want.room() > 0).collect();
    // What the modest leave of their shares goes to the others.
    wants.sort_by_key(|want| want.room());
    let count = wants.len();
    for (want, others) in wants.into_iter().zip((1..=count as u64).rev()) {
        let share = backlog.div_ceil(others).min(want.room() as u64);
        backlog -= share;
        want.count = want.count.min((share as usize).max(1));
        want.spare = want.spare.min(share as usize);
    }
}
