//! Decides which groups need a person.

use std::time::Duration;

use rheo_core::{HeldUp, Lag};

use super::lists::SCHEDULE_SUFFIX;

/// A group is stalled once one cause has held it up, or is going to, for this long. A first retry or a
/// consumer's restart takes less.
const STALLED: Duration = Duration::from_secs(10);

/// A group is behind once its oldest unsettled event is this old.
const BEHIND: Duration = Duration::from_secs(30);

/// Something that is wrong with a group. The worst sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trouble {
    Stalled,
    /// One event waits to be retried. The rest of the group may be moving.
    Stuck,
    Paused,
    Behind,
    DeadLetters,
}

impl Trouble {
    /// Each of a group's troubles, the worst first.
    pub(crate) fn of(lag: &Lag) -> impl Iterator<Item = Self> + use<> {
        let is_late = |partition: &rheo_core::PartitionLag| {
            let is_snoozed = matches!(partition.held_up, Some(HeldUp::Retry { attempts: 0, .. }));
            !is_snoozed && partition.age.is_some_and(|age| age >= BEHIND)
        };
        let progress = match lag.held_up() {
            Some(HeldUp::Paused) => Some(Self::Paused),
            // Scheduled events are meant to wait, and need no sender until their stream is consumed.
            _ if lag.stream.ends_with(SCHEDULE_SUFFIX) => None,
            _ if stall(lag).is_some_and(is_retry) => Some(Self::Stuck),
            _ if stall(lag).is_some() => Some(Self::Stalled),
            _ => lag.partitions.iter().any(is_late).then_some(Self::Behind),
        };
        progress.into_iter().chain((lag.dead() > 0).then_some(Self::DeadLetters))
    }
}

fn is_retry(cause: &HeldUp) -> bool {
    matches!(cause, HeldUp::Retry { .. })
}

/// What has held the group up for long, in the partition that is furthest behind. Any other cause comes
/// before a retry.
pub(crate) fn stall(lag: &Lag) -> Option<&HeldUp> {
    let stalls = lag.partitions.iter().filter_map(|partition| {
        let (cause, age) = (partition.held_up.as_ref()?, partition.age.unwrap_or_default());
        let is_stall = match cause {
            HeldUp::Paused | HeldUp::Retry { attempts: 0, .. } => false,
            HeldUp::Full | HeldUp::DeadLetters { .. } => true,
            HeldUp::Retry { due_in, .. } => age.saturating_add(*due_in) >= STALLED,
            _ => age >= STALLED,
        };
        is_stall.then_some((age, cause))
    });
    stalls.max_by_key(|&(age, cause)| (!is_retry(cause), age)).map(|(_, cause)| cause)
}
