//! When a consumer next reads the heads and the ledgers.

use std::time::Duration;

use tokio::time::Instant;

/// How soon a consumer that has work to do answers a hint. Under a flood of appends it would
/// otherwise do little else.
const WHEN_BUSY: Duration = Duration::from_millis(50);

/// Bounds on the wait of one that is blocked by other consumers' leases. It doubles with each poll.
const FIRST_WAIT: Duration = Duration::from_millis(4);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Polling {
    interval: Duration,
    last: Instant,
    hinted: bool,
    insisted: bool,
    wait: Duration,
}

impl Polling {
    /// It starts hinted: the first snapshot was taken before there was a watch.
    pub(super) fn new(interval: Duration, now: Instant) -> Self {
        Self { interval, last: now, hinted: true, insisted: false, wait: FIRST_WAIT }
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

    /// `eager` if the consumer wants work and knows of none; `blocked` if others hold what it wants.
    pub(super) fn due(&self, eager: bool, blocked: bool) -> Instant {
        let waits = [
            self.insisted.then_some(Duration::ZERO),
            self.hinted.then_some(if eager { Duration::ZERO } else { WHEN_BUSY }),
            blocked.then_some(self.wait),
        ];
        self.last + waits.into_iter().flatten().fold(self.interval, Duration::min)
    }

    pub(super) fn polled(&mut self, now: Instant) {
        (self.last, self.hinted, self.insisted) = (now, false, false);
        self.wait = (self.wait * 2).min(LONGEST_WAIT);
    }
}
