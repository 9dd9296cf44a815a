//! What a seed decides before the run starts.
//!
//! Each seed leaves out many kinds of fault. One that had them all would excuse too much, and would
//! seldom get far enough with any one of them.

use std::time::Duration;

use rheo_core::{Filter, Order, Pace};

use super::dice::{millis, one_in, percent, pick};
use crate::history::Terms;

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) partitions: u32,
    pub(super) processes: usize,
    pub(super) groups: usize,
    pub(super) events: u32,
    pub(super) keys: u32,
    /// The events in a page, if the ledgers' caps are scaled down.
    pub(super) page_events: Option<usize>,
    /// The groups' usual lease, and the measure of every delay.
    pub(super) lease: Duration,
    pub(super) storm: Duration,
    pub(super) poll_interval: Duration,
    /// The usual time for a call to reach the database, and for its reply to come back.
    pub(super) latency: Duration,
    pub(super) rates: Rates,
    pub(super) blows: Vec<Blow>,
    pub(super) chores: Vec<Chore>,
    pub(super) deletes_stream: bool,
    pub(super) processors: Vec<Role>,
    pub(super) pace: Pace,
    /// Whether a process may begin by rebuilding the projector.
    pub(super) rebuilds: bool,
}

/// A kind of processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Reactor,
    Projector,
    Workflow,
}

/// How often, in a hundred, each thing goes wrong during the storm.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rates {
    pub(super) slow: u32,
    pub(super) refused: u32,
    pub(super) unanswered: u32,
    pub(super) late: u32,
    pub(super) cut_short: u32,
    pub(super) hint_dropped: u32,
    /// A handler hands its event back, or rejects it.
    pub(super) failure: u32,
    /// A handler drops or leaks its guard, panics, or takes the process down.
    pub(super) accident: u32,
    pub(super) slow_handler: u32,
}

/// What the weather can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blow {
    Crash,
    Close,
    Freeze,
    /// The whole machine stands still, Rheo's timers included.
    Stall,
    Outage,
    ClockForward,
    ClockBack,
}

/// What the operator can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Chore {
    CreateGroup,
    DeleteGroup,
    Seek,
    /// A seek that leaves some partitions where they are.
    Nudge,
    Pause,
    Update,
    Trim,
    ForceTrim,
    Retain,
    Redrive,
    Discard,
    Reclaim,
    Reject,
    Inspect,
}

/// The settings of one group.
#[derive(Clone, Debug)]
pub(super) struct Design {
    pub(super) order: Order,
    pub(super) lease: Duration,
    pub(super) longest_hold: Duration,
    pub(super) max_attempts: u32,
    pub(super) retry_delay: Duration,
    /// The one type of event that it takes, if it has a filter.
    pub(super) only: Option<&'static str>,
}

pub(super) const TYPES: [&str; 2] = ["a", "b"];

impl Scenario {
    pub(super) fn draw() -> Self {
        use {Blow::*, Chore::*};
        let lease = millis(&[100, 200, 400, 1500]);
        let rate = || pick(&[0, 0, 3, 15]);
        let blows = [Crash, Close, Freeze, Stall, Outage, ClockForward, ClockBack];
        let chores = [
            CreateGroup,
            DeleteGroup,
            Seek,
            Nudge,
            Pause,
            Update,
            Trim,
            ForceTrim,
            Retain,
            Redrive,
            Discard,
            Reclaim,
            Reject,
            Inspect,
        ];
        let meddling = pick(&[0, 15, 15, 40]);
        let scenario = Self {
            partitions: pick(&[1, 1, 2, 3]),
            processes: pick(&[1, 2, 2, 3]),
            groups: pick(&[1, 1, 1, 2]),
            events: pick(&[4, 8, 12, 20, 40]),
            keys: pick(&[1, 2, 3, 8]),
            page_events: pick(&[None, Some(1), Some(2), Some(3)]),
            lease,
            storm: lease * pick(&[2, 4, 8]),
            poll_interval: millis(&[300, 1000, 1000]),
            latency: millis(&[0, 1, 3, 10]),
            rates: Rates {
                slow: rate(),
                refused: rate(),
                unanswered: rate(),
                late: rate(),
                cut_short: rate() * 3,
                hint_dropped: pick(&[0, 30, 100]),
                failure: rate() * 2,
                accident: rate(),
                slow_handler: rate() * 2,
            },
            blows: blows.into_iter().filter(|_| one_in(3)).collect(),
            chores: chores.into_iter().filter(|_| percent(meddling)).collect(),
            deletes_stream: one_in(40),
            processors: Vec::new(),
            pace: Pace::Independent,
            rebuilds: false,
        };
        // Such a seed costs several ordinary ones.
        if one_in(8) { scenario.with_processors() } else { scenario }
    }

    /// Leaves out what would excuse their missing an event, or be a reason for one to halt.
    fn with_processors(mut self) -> Self {
        use Role::*;
        let all = [Reactor, Projector, Workflow];
        self.processors = pick(&[&all[..], &all[..2], &[Projector], &[Workflow]]).to_vec();
        self.pace = pick(&[Pace::Independent, Pace::Lockstep { window: pick(&[1, 4]) }]);
        self.rebuilds = self.processors.contains(&Projector) && one_in(3);
        self.chores.retain(|chore| match chore {
            Chore::ForceTrim => false,
            Chore::Trim | Chore::Retain => !self.rebuilds,
            _ => true,
        });
        Self { groups: 1, events: self.events.min(12), deletes_stream: false, ..self }
    }

    pub(super) fn design(&self) -> Design {
        Design {
            order: pick(&[Order::Any, Order::PerKey, Order::PerKey, Order::Strict]),
            lease: self.lease,
            longest_hold: self.lease * pick(&[1, 3, 6]),
            max_attempts: pick(&[1, 2, 4]),
            retry_delay: millis(&[0, 10, 100]),
            only: one_in(4).then(|| pick(&TYPES)),
        }
    }
}

impl Role {
    /// The name of the processor, and of its group.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Reactor => "reactor",
            Self::Projector => "projector",
            Self::Workflow => "workflow",
        }
    }
}

impl Design {
    pub(super) fn filter(&self) -> Filter {
        self.only.into_iter().fold(Filter::new(), Filter::event_type)
    }

    pub(super) fn terms(&self, skips: Vec<u64>) -> Terms {
        let types = self.only.map(|only| vec![only.to_owned()]);
        Terms { order: self.order, lease: self.lease.as_nanos() as u64, types, skips }
    }
}
