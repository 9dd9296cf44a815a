//! The database's time, kept locally. The worker's own wall clock plays no part.

use tokio::time::Instant;

use crate::{
    ledger::Now,
    model::time::{self, Micros},
};

/// MongoDB tells the time in milliseconds, rounded down.
const RESOLUTION: Micros = 1000;

/// One reading of the database's clock, taken at some moment between two local instants.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    pub(crate) reading: Micros,
    pub(crate) sent: Instant,
    pub(crate) received: Instant,
}

impl Clock {
    pub(crate) fn at(&self, instant: Instant) -> Now {
        let since = |start| time::micros(instant.saturating_duration_since(start));
        Now {
            earliest: self.reading.saturating_add(since(self.received)),
            latest: self.reading.saturating_add(since(self.sent) + RESOLUTION),
        }
    }

    /// The local instant at which the database's clock has surely reached `time`.
    pub(crate) fn reaches(&self, time: Micros) -> Instant {
        self.received + time::duration(time.saturating_sub(self.reading))
    }
}
