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
const TURN: Duration = Duration::from_millis(12);
const ALL_TURNS: Duration = Duration::from_millis(750);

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
    pub(super) window: usize,
    /// Moving averages of a swap, counting the conflicts before it, and of a read.
    swap: Duration,
    read: Duration,
    /// How many other consumers share a ledger with this one.
    pub(super) rivals: u32,
}

impl Prefetch {
    pub(super) fn swapped(&mut self, took: Duration) {
        self.swap = (self.swap * 3 + took.min(LONGEST_HORIZON)) / 4;
    }

    pub(super) fn read(&mut self, took: Duration) {
        self.read = (self.read * 3 + took.min(LONGEST_HORIZON)) / 4;
    }

    pub(super) fn linger(&self) -> Duration {
        // In a crowd, a verdict waits for the next claim.
        (self.swap * 2).clamp(SHORTEST_LINGER, LONGEST_LINGER).max(self.turns() * 7 / 8)
    }

    fn turns(&self) -> Duration {
        (TURN * self.rivals).min(ALL_TURNS)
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
        if meter.pulled == 0 || !meter.ran_dry && busy < horizon * 2 {
            return;
        }
        let needed = meter.pulled as u128 * horizon.as_nanos() / busy.as_nanos().max(1);
        // Only a stream that came back for more has shown that it could use more.
        let most = match meter.ran_dry {
            true if self.rivals > 0 && busy >= TELLING => MAX_WINDOW,
            true => (meter.pulled * GROWTH).max(self.window - self.window / 4).min(MAX_WINDOW),
            false => self.window,
        };
        self.window = needed.min(most as u128) as usize;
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
        assert_eq!([0, 10, 63, 1000].map(|rivals| settled_window(each, rivals)), [2, 12, 75, 75]);
        assert_eq!(settled_window(Duration::from_secs(1), 1000), 0);
    }

    #[test]
    fn a_short_backlog_is_shared_out() {
        let prefetch = |rivals| Prefetch { window: 80, rivals, ..Prefetch::default() };
        assert_eq!([0, 300, u64::MAX].map(|fresh| prefetch(9).share(fresh)), [40, 60, 80]);
        assert_eq!(prefetch(0).share(0), 80);
    }
}
