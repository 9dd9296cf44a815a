//! Where one event stands in one group.

use std::{fmt, time::Duration};

use jiff::Timestamp;

use crate::{
    ledger::{Ledger, Now, Stage},
    ledger_io::Unsettled,
    model::time,
};

/// Where an event stands in a group. Its text form is a phrase for an operator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventState {
    /// The group has not got to it yet.
    Ahead,
    /// A consumer has it, in a handler or prefetched.
    #[non_exhaustive]
    InFlight {
        /// The consumer's name.
        consumer: String,
        /// When it took the event, by the database's clock.
        since: Timestamp,
        /// How long ago that was.
        held: Duration,
        /// Which attempt this is, from 1.
        attempt: u32,
        /// Whether the lease has run out, so that the next consumer to look takes it over.
        expired: bool,
    },
    /// It waits to be handed out again.
    #[non_exhaustive]
    Waiting {
        /// How many of its attempts have failed.
        attempts: u32,
        /// Its last failure.
        reason: Option<String>,
        /// How long until it is due. Under an order, it then still waits for the earlier events.
        due_in: Duration,
    },
    /// It waits behind an earlier event of its key.
    #[non_exhaustive]
    Parked {
        /// How many events of that key do, this one included.
        events: u64,
    },
    /// It is a dead letter, or is about to be stored as one.
    #[non_exhaustive]
    Dead {
        /// How many attempts it had.
        attempts: u32,
        /// Why the last one failed.
        reason: String,
        /// When, by the database's clock.
        died_at: Timestamp,
    },
    /// The group is done with it: it was acked, or discarded as a dead letter.
    Settled,
    /// It fails the group's filter, or lies before the group's start or its last seek.
    Skipped,
}

impl EventState {
    pub(super) fn of(ledger: &Ledger, unsettled: &Unsettled, now: Now) -> Self {
        let standing = match unsettled {
            Unsettled::Open(standing, _) => standing,
            &Unsettled::Parked(events) => return Self::Parked { events },
        };
        let (attempts, reason) = (standing.attempts, standing.failure.as_deref().map(Into::into));
        match standing.stage {
            Stage::Leased { holder, since, .. } => {
                let holder = ledger.holders().get(&holder);
                Self::InFlight {
                    consumer: holder.map(|holder| holder.name.clone()).unwrap_or_default(),
                    since: time::timestamp(since),
                    held: time::duration(now.earliest.saturating_sub(since)),
                    attempt: attempts.saturating_add(1),
                    expired: holder.is_none_or(|holder| holder.deadline < now.earliest),
                }
            }
            Stage::Waiting { until } => {
                let due_in = time::duration(until.saturating_sub(now.earliest));
                Self::Waiting { attempts, reason, due_in }
            }
            Stage::Dying { at, .. } => {
                let (reason, died_at) = (reason.unwrap_or_default(), time::timestamp(at));
                Self::Dead { attempts, reason, died_at }
            }
        }
    }
}

impl fmt::Display for EventState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ahead => f.write_str("not handed out yet"),
            Self::InFlight { consumer, held, attempt, expired, .. } => {
                write!(f, "held by {consumer} for {held:.0?}, on attempt {attempt}")?;
                f.write_str(if *expired { "; the lease has run out" } else { "" })
            }
            Self::Waiting { attempts, reason, due_in } => {
                match due_in.is_zero() {
                    true => f.write_str("waits for its turn")?,
                    false => write!(f, "goes out again in {due_in:.0?}")?,
                }
                if *attempts > 0 {
                    write!(f, ", having failed attempt {attempts}")?;
                }
                reason.as_ref().map_or(Ok(()), |reason| write!(f, ": {reason}"))
            }
            Self::Parked { events } => write!(f, "parked behind its key, one of {events}"),
            Self::Dead { attempts: 0, reason, .. } => write!(f, "dead, never tried: {reason}"),
            Self::Dead { attempts, reason, .. } => {
                write!(f, "dead at attempt {attempts}: {reason}")
            }
            Self::Settled => f.write_str("settled"),
            Self::Skipped => f.write_str("skipped"),
        }
    }
}
