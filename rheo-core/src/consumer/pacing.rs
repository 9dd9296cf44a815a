//! How a claimer spaces its swaps: apart from its rivals', and in step with its own claims.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::backoff::Backoff;

/// Bounds on the pause after swaps collide. The first is about one commit; at the cap, a few
/// hundred consumers of one partition leave each other room.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// Tries between pauses. A pause leaves the ledger stale, so the first mostly just refreshes it.
const TRIES: u32 = 3;

/// Acks wait for the next claim for this many of the usual gaps between claims, which is long enough
/// for 19 in 20 of events that arrive at random. If that is over the cap, they do not wait at all.
const GAPS: u32 = 3;
const LONGEST_RIDE: Duration = Duration::from_millis(100);

/// Owned by a claimer, which tells it how each swap ended.
#[derive(Debug)]
pub(super) struct Pacing {
    /// No swap that can wait is made before this.
    pub(super) paused_until: Instant,
    /// When the last swap was applied.
    pub(super) swapped_at: Instant,
    /// Since when swaps have been colliding, and how many have.
    contention: Option<(Instant, u32)>,
    pause: Backoff,
    /// A moving average of the time that one try takes.
    cost: Duration,
    /// When events were last granted, and a moving average of the time between such swaps.
    claimed_at: Option<Instant>,
    gap: Duration,
}

impl Pacing {
    pub(super) fn new(now: Instant, rng: Rng) -> Self {
        Self {
            paused_until: now,
            swapped_at: now,
            contention: None,
            pause: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE).with_rng(rng),
            cost: Duration::ZERO,
            claimed_at: None,
            gap: LONGEST_RIDE,
        }
    }

    /// Takes note of how long a try took, whether or not it won.
    pub(super) fn answered(&mut self, took: Duration) {
        self.cost = (self.cost * 3 + took.min(LONGEST_PAUSE)) / 4;
    }

    pub(super) fn collided(&mut self, made_at: Instant, rivals: u32, now: Instant) {
        let (_, conflicts) = self.contention.get_or_insert((made_at, 0));
        *conflicts += 1;
        if conflicts.is_multiple_of(TRIES) {
            // Time for a try by each rival, so that a crowd spreads out at once.
            self.pause.skip_to(self.cost * rivals);
            self.paused_until = now + self.pause.next();
        }
    }

    /// Says how long the swap took, counting the conflicts before it.
    pub(super) fn applied(&mut self, made_at: Instant, claimed: bool, now: Instant) -> Duration {
        if claimed && let Some(last) = self.claimed_at.replace(now) {
            self.gap = (self.gap * 3 + (now - last).min(LONGEST_RIDE)) / 4;
        }
        self.swapped_at = now;
        self.pause.reset();
        now - self.contention.take().map_or(made_at, |(since, _)| since)
    }

    /// Stops counting a spell of collisions that has ended without a swap.
    pub(super) fn rest(&mut self, now: Instant) {
        if now >= self.paused_until {
            self.contention = None;
        }
    }

    /// How long an ack is worth keeping, so that the next claim carries it.
    pub(super) fn ride(&self) -> Duration {
        Some(self.gap * GAPS).filter(|&ride| ride <= LONGEST_RIDE).unwrap_or_default()
    }
}
