//! Waits between tries. The `backoff` crate is unmaintained, so it is kept to this one file.

use std::time::Duration;

use ::backoff::{ExponentialBackoff, backoff::Backoff as _};
use fastrand::Rng;

/// Waits that double up to a cap, each drawn from the upper half of its length.
#[derive(Debug)]
pub(crate) struct Backoff {
    waits: ExponentialBackoff,
    rng: Rng,
}

impl Backoff {
    pub(crate) fn new(first: Duration, cap: Duration) -> Self {
        let waits = ExponentialBackoff {
            current_interval: first.min(cap),
            initial_interval: first.min(cap),
            max_interval: cap,
            multiplier: 2.0,
            // The jitter is drawn below, from a generator that a simulation can seed.
            randomization_factor: 0.0,
            max_elapsed_time: None,
            ..ExponentialBackoff::default()
        };
        Self { waits, rng: Rng::new() }
    }

    /// Draws its jitter from `rng`.
    pub(crate) fn with_rng(self, rng: Rng) -> Self {
        Self { rng, ..self }
    }

    /// For a database that is failing: quick at first, since most faults are one dropped
    /// connection, and never so slow that a recovery goes unnoticed for long.
    pub(crate) fn for_faults() -> Self {
        Self::new(Duration::from_millis(20), Duration::from_secs(2))
    }

    /// For a writer that has lost a race, which is decided within a commit or two.
    pub(crate) fn for_rivals() -> Self {
        Self::new(Duration::from_millis(1), Duration::from_millis(100))
    }

    pub(crate) fn next(&mut self) -> Duration {
        // The crate adds a random nanosecond even with no jitter.
        let wait = self.waits.next_backoff().unwrap_or(self.waits.max_interval).as_micros() as u64;
        Duration::from_micros(self.rng.u64(wait / 2..=wait))
    }

    /// Leaves out the waits that are shorter than `least`.
    pub(crate) fn skip_to(&mut self, least: Duration) {
        self.waits.current_interval =
            self.waits.current_interval.max(least).min(self.waits.max_interval);
    }

    pub(crate) fn reset(&mut self) {
        self.waits.reset();
    }
}
