//! Reads times, durations and sizes as people write them.

mod time;
mod units;

pub(crate) use time::{TimeFormat, start, time};
pub(crate) use units::{duration, size};
