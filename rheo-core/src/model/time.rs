//! Times as whole microseconds since 1970, which is how every backend stores them.

use std::{ops::RangeInclusive, time::Duration};

use jiff::Timestamp;

/// Microseconds: a time on the database's clock, or a length of time.
pub(crate) type Micros = i64;

/// From the year 1, where RFC 3339 and Postgres both reach, to the last time that jiff has.
pub(crate) const STORABLE: RangeInclusive<Micros> = -62_135_596_800_000_000..=i64::MAX;

/// How far a stored time may lie ahead of the database's clock before it is put down to a clock that
/// was wrong. Corrections, and failovers between synchronised servers, move a clock far less.
pub(crate) const CLOCK_TOLERANCE: Micros = 60_000_000;

/// A century. Longer waits are cut to it, so that no sum of times overflows and no timer panics.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The last whole microsecond at or before `time`.
///
/// Bounds are rounded as events are, so that a time falls on the same side of itself.
pub(crate) fn floor(time: Timestamp) -> Micros {
    time.as_microsecond() - i64::from(time.subsec_nanosecond() % 1000 < 0)
}

pub(crate) fn timestamp(micros: Micros) -> Timestamp {
    let nearest = if micros < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_microsecond(micros).unwrap_or(nearest)
}

pub(crate) fn bounded(duration: Duration) -> Duration {
    duration.min(FOREVER)
}

pub(crate) fn micros(duration: Duration) -> Micros {
    bounded(duration).as_micros() as Micros
}

/// A length of time, or none if it is negative.
pub(crate) fn duration(micros: Micros) -> Duration {
    bounded(Duration::from_micros(micros.try_into().unwrap_or(0)))
}
