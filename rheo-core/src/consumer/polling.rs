//! When a session next reads the heads and the ledgers, and whether it may share that call.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

/// How soon a session that has work to do answers a hint. Under a flood of appends it would
/// otherwise do little else.
const WHEN_BUSY: Duration = Duration::from_millis(50);

/// Bounds on the wait of one that is blocked by other consumers' leases. It doubles with each poll.
const FIRST_WAIT: Duration = Duration::from_millis(4);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// The longest between polls that leave events in the outbox. No hint will tell of those again.
const WHEN_STAGED: Duration = Duration::from_secs(1);

/// The most that an idle poll waits for those of other sessions: time for a thousand to wake.
const LONGEST_GATHER: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Polling {
    /// The shortest of the members' poll intervals.
    pub(super) interval: Duration,
    /// Idle polls fall on multiples of the interval from here, as those of the log's other sessions do.
    origin: Instant,
    last: Instant,
    hinted: bool,
    insisted: bool,
    wait: Duration,
    /// The last poll showed nothing that the session had not known, so the next may not either.
    is_idle: bool,
    /// The last poll left events in the outbox.
    pub(super) has_staged: bool,
    /// How much sooner than usual the next poll comes.
    early: Duration,
    rng: Rng,
}

impl Polling {
    /// It starts hinted: the first snapshot was taken before there was a watch.
    pub(super) fn new(origin: Instant, now: Instant, rng: Rng) -> Self {
        Self {
            interval: LONGEST_WAIT,
            origin,
            last: now,
            hinted: true,
            insisted: false,
            wait: FIRST_WAIT,
            is_idle: false,
            has_staged: false,
            early: Duration::ZERO,
            rng,
        }
    }

    pub(super) fn is_hinted(&self) -> bool {
        self.hinted
    }

    pub(super) fn hint(&mut self) {
        self.hinted = true;
    }

    /// Asks for a poll at once.
    pub(super) fn insist(&mut self) {
        self.insisted = true;
    }

    pub(super) fn progressed(&mut self) {
        self.wait = FIRST_WAIT;
    }

    /// `eager` if a member wants work and knows of none; `blocked` if others hold what it wants.
    pub(super) fn due(&self, eager: bool, blocked: bool) -> Instant {
        let waits = [
            self.insisted.then_some(Duration::ZERO),
            self.hinted.then_some(if eager { Duration::ZERO } else { WHEN_BUSY }),
            blocked.then_some(self.wait),
            self.has_staged.then_some(WHEN_STAGED),
        ];
        self.last + waits.into_iter().flatten().fold(self.usual_wait(), Duration::min)
    }

    fn usual_wait(&self) -> Duration {
        if !self.is_idle {
            return self.interval.saturating_sub(self.early);
        }
        let since = self.last.saturating_duration_since(self.origin);
        self.interval - Duration::from_nanos((since.as_nanos() % self.interval.as_nanos()) as u64)
    }

    /// Takes note of a poll. If it is likely to find nothing, says how long it may wait for others.
    pub(super) fn polled(&mut self, now: Instant) -> Option<Duration> {
        let is_routine = !self.hinted && !self.insisted && now >= self.last + self.usual_wait();
        (self.last, self.hinted, self.insisted, self.early) = (now, false, false, Duration::ZERO);
        self.wait = (self.wait * 2).min(LONGEST_WAIT);
        (self.is_idle && is_routine).then(|| (self.interval / 50).min(LONGEST_GATHER))
    }

    /// Takes note of what that poll found.
    pub(super) fn found(&mut self, news: bool) {
        // Sessions that stop being idle at one poll must not go on to take their snapshots together.
        if self.is_idle && news {
            self.early = self.interval.mul_f32(self.rng.f32() / 2.0);
        }
        self.is_idle = !news;
    }
}
