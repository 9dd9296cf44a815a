//! The database's time, kept locally. The worker's own wall clock plays no part.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    Result,
    ledger::Now,
    model::time::{self, Micros},
};

/// MongoDB tells the time in milliseconds, rounded down.
const RESOLUTION: Micros = 1000;

/// A read that takes longer than this has stalled, in the database or because the process was paused.
const STALLED: Duration = Duration::from_secs(10);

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

/// Makes a `read` whose answer includes the database's clock, and returns when it was sent.
///
/// The clock is known only to within the time that the read took, and every lease and delay is
/// lengthened by that doubt. So a stalled read is made again, but only once, in case all are as slow.
pub(super) async fn timed<T, F>(read: impl Fn() -> F) -> Result<(T, Instant)>
where
    F: Future<Output = Result<T>>,
{
    let sent = Instant::now();
    let answer = read().await?;
    if sent.elapsed() <= STALLED {
        return Ok((answer, sent));
    }
    let sent = Instant::now();
    Ok((read().await?, sent))
}
