//! How much to prefetch: enough to cover a few round trips at the speed that handlers really go.
//! Slow handlers then hoard nothing, and fast ones get large batches.
//!
//! A ledger takes one swap at a time, so the more consumers share one, the less often each writes.

use std::time::Duration;

use tokio::time::Instant;

/// Past this, a larger claim no longer makes the swap cheaper per event.
pub(super) const MAX_WINDOW: usize = 8192;

/// The most that the window grows at a time. A burst of pulls says little about what follows.
const GROWTH: usize = 4;

/// Bounds on the stretch of work to keep ready.
const SHORTEST_HORIZON: Duration = Duration::from_millis(20);
const LONGEST_HORIZON: Duration = Duration::from_millis(400);

/// What each rival adds to that stretch: a swap and the tries that it beats, twice over, since a
/// claim is made halfway. The cap is short of the age at which prefetched events go back.
const TURN: Duration = Duration::from_millis(14);
const ALL_TURNS: Duration = Duration::from_millis(850);

/// What each other consumer of the same session adds. They share swaps and never collide, but every
/// swap does some work for each of them.
const SIBLING_TURN: Duration = Duration::from_millis(3);
const ALL_SIBLING_TURNS: Duration = Duration::from_millis(200);

/// What a consumer first claims in a crowd with a deep backlog, before it has shown its speed. Swaps
/// are scarce there, and what it cannot use goes back within a second.
const FIRST_IN_CROWD: usize = 32;

/// So many other consumers make a crowd.
const CROWD: u32 = 4;

/// Work that has taken this long shows the handlers' speed, however few events it was.
const TELLING: Duration = Duration::from_millis(5);

/// Bounds on how long a verdict waits for others to share its swap.
const SHORTEST_LINGER: Duration = Duration::from_millis(5);
const LONGEST_LINGER: Duration = Duration::from_millis(100);

/// Counts the stream's pulls, and the time for which it had nothing to pull.
#[derive(Debug)]
pub(super) struct Meter {
    since: Instant,
    pulled: usize,
    ran_dry: bool,
    idle: Duration,
    idle_since: Option<Instant>,
}

impl Meter {
    pub(super) fn new(since: Instant) -> Self {
        Self { since, pulled: 0, ran_dry: false, idle: Duration::ZERO, idle_since: Some(since) }
    }

    pub(super) fn pulled(&mut self) {
        self.pulled += 1;
    }

    /// `empty` is false if events wait behind their keys. Then the handlers set the pace after all.
    pub(super) fn ran_dry(&mut self, now: Instant, empty: bool) {
        self.ran_dry |= self.pulled > 0;
        if empty {
            self.idle_since.get_or_insert(now);
        }
    }

    pub(super) fn fed(&mut self, now: Instant) {
        self.idle += self.idle_since.take().map_or(Duration::ZERO, |since| now - since);
    }
}

/// Sizes claims. The session feeds it the times of its calls, and the [`Meter`] at each step.
#[derive(Debug, Default)]
pub(super) struct Prefetch {
    /// How many events to keep ready. At 0, a claim is made only when the stream is waiting.
    window: usize,
    is_measured: bool,
    /// Moving averages of a swap, counting the conflicts before it, and of a read.
    swap: Duration,
    read: Duration,
    /// How many other consumers share a ledger with this one: in other sessions, and in its own.
    pub(super) rivals: u32,
    pub(super) siblings: u32,
}

impl Prefetch {
    pub(super) fn swapped(&mut self, took: Duration) {
        self.swap = (self.swap * 3 + took.min(LONGEST_HORIZON)) / 4;
    }

    pub(super) fn read(&mut self, took: Duration) {
        self.read = (self.read * 3 + took.min(LONGEST_HORIZON)) / 4;
    }

    /// Prefetches nothing until the stream has shown its speed again.
    pub(super) fn stop(&mut self) {
        (self.window, self.is_measured) = (0, true);
    }

    /// Takes note that the stream is waiting, with so many `fresh` events to be had.
    pub(super) fn starved(&mut self, fresh: u64) {
        let is_deep = fresh / u64::from(self.rivals + 1) >= 2 * FIRST_IN_CROWD as u64;
        if !self.is_measured && self.rivals >= CROWD && is_deep {
            self.window = FIRST_IN_CROWD;
        }
    }

    /// How long a verdict waits for others. In a crowd it waits for the next claim, unless the
    /// consumer `is_dry`, with nothing in hand and nothing left to claim.
    pub(super) fn linger(&self, is_dry: bool) -> Duration {
        let next_claim = if is_dry { Duration::ZERO } else { self.turns() * 7 / 8 };
        (self.swap * 2).clamp(SHORTEST_LINGER, LONGEST_LINGER).max(next_claim)
    }

    /// How far the queue may shrink, out of `window`, before more is claimed. Where swaps are scarce,
    /// it shrinks further, so that each claims more.
    pub(super) fn low_water(&self, window: usize) -> usize {
        if self.rivals >= CROWD { window * 3 / 10 } else { window / 2 }
    }

    fn turns(&self) -> Duration {
        let siblings = (SIBLING_TURN * self.siblings).min(ALL_SIBLING_TURNS);
        (TURN * self.rivals).min(ALL_TURNS).max(siblings)
    }

    /// The window, cut by up to half where `fresh` events would not go round.
    pub(super) fn share(&self, fresh: u64) -> usize {
        let share = fresh.saturating_mul(2) / u64::from(self.rivals + 1);
        let least = if self.rivals == 0 { self.window } else { self.window / 2 };
        share.clamp(least as u64, self.window as u64) as usize
    }

    /// Sizes the window anew, if the meter has seen enough, and restarts the meter.
    pub(super) fn measure(&mut self, meter: &mut Meter, now: Instant) {
        let horizon = ((self.swap + self.read) * 4).clamp(SHORTEST_HORIZON, LONGEST_HORIZON);
        let horizon = horizon.max(self.turns());
        let idle = meter.idle + meter.idle_since.map_or(Duration::ZERO, |since| now - since);
        let busy = (now - meter.since).saturating_sub(idle);
        // In a crowd, running dry costs much, so the window must not wait for that to grow. But one
        // pull shows no speed, since its handler may have only just begun.
        let in_crowd = self.rivals + self.siblings >= CROWD;
        let sample = if in_crowd && meter.pulled > 1 { horizon / 4 } else { horizon * 2 };
        if meter.pulled == 0 || !meter.ran_dry && busy < sample {
            return;
        }
        let needed = meter.pulled as u128 * horizon.as_nanos() / busy.as_nanos().max(1);
        // Only a stream that came back for more has shown that it could use more.
        let most = match meter.ran_dry {
            true if self.rivals + self.siblings > 0 && busy >= TELLING => MAX_WINDOW,
            true => (meter.pulled * GROWTH).max(self.window - self.window / 4).min(MAX_WINDOW),
            false if in_crowd => (meter.pulled * GROWTH).max(self.window).min(MAX_WINDOW),
            false => self.window,
        };
        (self.window, self.is_measured) = (needed.min(most as u128) as usize, true);
        *meter = Meter { idle_since: meter.idle_since.map(|_| now), ..Meter::new(now) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window after a stream has taken all that it was given, at `each` per event, ten times.
    fn settled_window(each: Duration, rivals: u32) -> usize {
        let mut now = Instant::now();
        let (mut prefetch, mut meter) =
            (Prefetch { rivals, ..Prefetch::default() }, Meter::new(now));
        for _ in 0..10 {
            now += Duration::from_secs(1);
            meter.fed(now);
            for _ in 0..prefetch.window.max(1) {
                meter.pulled();
                now += each;
            }
            meter.ran_dry(now, true);
            prefetch.measure(&mut meter, now);
        }
        prefetch.window
    }

    #[test]
    fn slow_handlers_hoard_nothing_and_fast_ones_batch() {
        assert_eq!(settled_window(Duration::from_millis(200), 0), 0);
        assert_eq!(settled_window(Duration::from_millis(1), 0), 20);
        assert_eq!(settled_window(Duration::from_nanos(100), 0), MAX_WINDOW);
    }

    #[test]
    fn a_crowd_claims_more_at_a_time_but_under_a_second_of_work() {
        let each = Duration::from_millis(10);
        assert_eq!([0, 10, 63, 1000].map(|rivals| settled_window(each, rivals)), [2, 14, 85, 85]);
        assert_eq!(settled_window(Duration::from_secs(1), 1000), 0);
    }

    #[test]
    fn a_handler_that_has_only_just_begun_hoards_nothing_in_a_crowd() {
        let began = Instant::now();
        let (mut prefetch, mut meter) =
            (Prefetch { siblings: CROWD, ..Prefetch::default() }, Meter::new(began));
        meter.fed(began);
        meter.pulled();
        for millis in 1..100 {
            prefetch.measure(&mut meter, began + Duration::from_millis(millis));
            assert_eq!(prefetch.window, 0, "after {millis} ms");
        }
    }

    #[test]
    fn a_short_backlog_is_shared_out() {
        let prefetch = |rivals| Prefetch { window: 80, rivals, ..Prefetch::default() };
        assert_eq!([0, 300, u64::MAX].map(|fresh| prefetch(9).share(fresh)), [40, 60, 80]);
        assert_eq!(prefetch(0).share(0), 80);
    }
}
