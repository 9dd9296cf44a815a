//! A group as the catalogue holds it.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Filter, Position, Result,
    model::{
        envelope,
        time::{self, Micros},
    },
    store::GroupId,
};

/// Which of a group's events may be in flight together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Order {
    /// Any of them. Consumers share a partition freely, and a retry does not hold up what follows.
    #[default]
    Any,
    /// One event per key, in order, through retries and crashes. Other keys go on meanwhile, and
    /// events with no key are unordered. A dead letter frees its key, unless the group has
    /// [`block_on_dead`](crate::builders::CreateGroup::block_on_dead).
    PerKey,
    /// One event per partition, in order.
    Strict,
}

/// Where a group or a tail begins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest event that is retained.
    #[default]
    Beginning,
    /// After the last event that has been appended.
    End,
    /// In each partition, at the first event whose own time is this or later, or else at the end.
    Time(Timestamp),
    /// At these events. A partition that is not named starts at the beginning, or in a seek stays
    /// where it is.
    Positions(Vec<Position>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Group {
    pub(crate) id: GroupId,
    pub(crate) name: String,
    /// Rises with every change. Ledgers carry it, which is how a consumer learns that it is behind.
    pub(crate) epoch: u64,
    /// As it was asked for at creation.
    pub(crate) start: Start,
    /// One for each partition.
    pub(crate) origins: Vec<Origin>,
    pub(crate) settings: Settings,
    pub(crate) paused: bool,
    /// In each partition, the last trimmed event that passed the filter and was no dead letter, or 0.
    /// It is empty, and trims leave it so, until a projector with a filter asks for it.
    pub(crate) last_trimmed: Vec<u64>,
}

/// Where the group's creation or its latest seek put one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    /// The last sequence that the group skips.
    pub(crate) skipped: u64,
    /// A ledger from before this epoch is void.
    pub(crate) epoch: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) order: Order,
    pub(crate) max_attempts: u32,
    pub(crate) lease: Micros,
    pub(crate) longest_hold: Micros,
    pub(crate) retry_delay: Micros,
    pub(crate) max_retry_delay: Micros,
    pub(crate) filter: Filter,
    /// `None` until a processor has given the group its filter.
    pub(crate) code_filter: Option<CodeFilter>,
    pub(crate) block_on_dead: bool,
}

/// The filter that a processor's code last asked for. It outlasts one that is set by hand, so that
/// older code can still be told from newer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CodeFilter {
    pub(crate) filter: Filter,
    /// The processor's version.
    pub(crate) version: u32,
    /// Whether the group's filter has been set by hand since. If not, it is this one.
    pub(crate) is_overridden: bool,
}

/// A shorter lease would run out during one slow commit.
const SHORTEST_LEASE: Duration = Duration::from_millis(100);

impl Group {
    /// Counts one more change. Only damage can have brought the count to its end.
    pub(crate) fn begin_epoch(&mut self, stream: &str) -> Result<()> {
        if self.epoch >= i64::MAX.cast_unsigned() {
            let error = envelope::damaged("it counts more changes than there can be");
            return Err(error.about(format_args!("group {:?} of stream {stream:?}", self.name)));
        }
        self.epoch += 1;
        Ok(())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            order: Order::Any,
            max_attempts: 10,
            lease: time::micros(Duration::from_secs(30)),
            longest_hold: time::micros(Duration::from_mins(15)),
            retry_delay: time::micros(Duration::from_secs(1)),
            max_retry_delay: time::micros(Duration::from_mins(5)),
            filter: Filter::new(),
            code_filter: None,
            block_on_dead: false,
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        if self.max_attempts == 0 {
            return Err(Error::invalid("max_attempts is 0; an event needs at least one attempt"));
        }
        for (name, length) in [("the lease", self.lease), ("the longest hold", self.longest_hold)] {
            let length = time::duration(length);
            if length < SHORTEST_LEASE {
                let message = format!("{name} is {length:?}; the least is {SHORTEST_LEASE:?}");
                return Err(Error::invalid(message));
            }
        }
        self.filter.check()
    }

    /// The wait after failure number `attempts`. `jitter`, from 0 to 1, adds up to a quarter.
    pub(crate) fn backoff(&self, attempts: u32, jitter: f64) -> Micros {
        let delay = self.retry_delay.saturating_mul(1 << attempts.saturating_sub(1).min(62));
        let jittered = delay.saturating_add((delay as f64 * jitter / 4.0) as Micros);
        jittered.min(self.max_retry_delay.max(self.retry_delay))
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Any => "any",
            Self::PerKey => "key",
            Self::Strict => "strict",
        })
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Beginning => f.write_str("beginning"),
            Self::End => f.write_str("end"),
            Self::Time(time) => time.fmt(f),
            Self::Positions(positions) => {
                let positions: Vec<_> = positions.iter().map(Position::to_string).collect();
                f.write_str(&positions.join(","))
            }
        }
    }
}
