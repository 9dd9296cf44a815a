//! What a seed decides before the run starts.
//!
//! Each seed leaves out many kinds of fault. One that had them all would excuse too much, and would
//! seldom get far enough with any one of them.

use std::time::Duration;

use rheo_core::{Filter, Order, Pace};

use super::random::{millis, one_in, percent, pick};
use crate::history::GroupConfig;

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) workload: Workload,
    pub(super) partitions: u32,
    pub(super) processes: usize,
    pub(super) groups: usize,
    /// The most consumers that a process has of one group. They share a session.
    pub(super) siblings: u32,
    /// The events of the fault phase, their keys, how many are appended at once, and what they do.
    pub(super) events: u32,
    pub(super) keys: u32,
    pub(super) batch_sizes: &'static [u32],
    pub(super) mix: Mix,
    /// The events in a page, if the ledgers' caps are scaled down.
    pub(super) page_events: Option<usize>,
    /// The groups' usual lease, and the measure of every delay.
    pub(super) lease: Duration,
    pub(super) fault_phase: Duration,
    pub(super) poll_interval: Duration,
    /// The usual time for a call to reach the database, and for its reply to come back.
    pub(super) latency: Duration,
    pub(super) rates: Rates,
    pub(super) faults: Vec<Fault>,
    pub(super) operations: Vec<Operation>,
    pub(super) deletes_stream: bool,
    pub(super) processors: Vec<Role>,
    pub(super) pace: Pace,
    /// Whether a process may begin by rebuilding the projector.
    pub(super) rebuilds: bool,
    /// Whether groups are also consumed with receipts.
    pub(super) receipts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Workload {
    /// A few events, short delays, and no load phase.
    Light,
    /// Bursts and mass failure among the faults, and a load phase in which much waits for long.
    Backlog,
    /// A load phase in which processes are killed again and again under many slow handlers.
    Crashes,
}

/// How many events in a hundred have each [`Behaviour`](super::behaviour::Behaviour).
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mix {
    pub(super) short_wait: u32,
    pub(super) long_wait: u32,
    pub(super) rejected: u32,
}

/// A kind of processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Reactor,
    Projector,
    Workflow,
}

/// How often, in a hundred, each thing goes wrong during the fault phase.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rates {
    pub(super) slow: u32,
    /// The reply to a write of pages is slow, so that much happens before the swap that names them.
    pub(super) slow_pages: u32,
    pub(super) refused: u32,
    pub(super) unanswered: u32,
    pub(super) late: u32,
    pub(super) cut_short: u32,
    pub(super) hint_dropped: u32,
    pub(super) hint_late: u32,
    /// A hint comes with a false one, of events that are not there.
    pub(super) hint_forged: u32,
    /// A handler hands its event back, or rejects it.
    pub(super) failure: u32,
    /// A handler drops or leaks its guard, panics, or takes the process down.
    pub(super) mishandled: u32,
    pub(super) slow_handler: u32,
}

/// A fault of a whole process, or of the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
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
pub(super) enum Operation {
    CreateGroup,
    DeleteGroup,
    Seek,
    /// A seek that leaves some partitions where they are.
    SeekOne,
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
    /// Of a key that no event has. It still sweeps the pages, and makes consumers read again.
    Erase,
}

/// The settings of one group.
#[derive(Clone, Debug)]
pub(super) struct GroupSettings {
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
        use {Fault::*, Operation::*};
        let lease = millis(&[100, 200, 400, 1500]);
        let rate = || pick(&[0, 0, 3, 15]);
        let faults = [Crash, Close, Freeze, Stall, Outage, ClockForward, ClockBack];
        let operations = [
            CreateGroup,
            DeleteGroup,
            Seek,
            SeekOne,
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
            Erase,
        ];
        let share = pick(&[0, 15, 15, 40]);
        let scenario = Self {
            workload: Workload::Light,
            partitions: pick(&[1, 1, 2, 3]),
            processes: pick(&[1, 2, 2, 3]),
            groups: pick(&[1, 1, 1, 2]),
            siblings: pick(&[1, 1, 2, 3]),
            events: pick(&[4, 8, 12, 20, 40]),
            keys: pick(&[1, 2, 3, 8]),
            batch_sizes: &[1, 2, 4, 12],
            mix: Mix::default(),
            page_events: pick(&[None, Some(1), Some(2), Some(3)]),
            lease,
            fault_phase: lease * pick(&[2, 4, 8]),
            poll_interval: millis(&[300, 1000, 1000]),
            latency: millis(&[0, 1, 3, 10]),
            rates: Rates {
                slow: rate(),
                slow_pages: rate() * 2,
                refused: rate(),
                unanswered: rate(),
                late: rate(),
                cut_short: rate() * 3,
                hint_dropped: pick(&[0, 30, 100]),
                hint_late: rate() * 3,
                hint_forged: rate() * 3,
                failure: rate() * 2,
                mishandled: rate(),
                slow_handler: rate() * 2,
            },
            faults: faults.into_iter().filter(|_| one_in(3)).collect(),
            operations: operations.into_iter().filter(|_| percent(share)).collect(),
            deletes_stream: one_in(40),
            processors: Vec::new(),
            pace: Pace::Independent,
            rebuilds: false,
            receipts: false,
        };
        // A seed with processors costs several light ones, and one with a load phase many.
        match fastrand::u32(..96) {
            0..12 => scenario.with_processors(),
            12..20 => scenario.with_backlog(),
            20 => scenario.with_crashes(),
            _ => scenario,
        }
    }

    /// The load phase measures one group, whose settings stay as they are, and waits for it to rest.
    fn with_load(mut self, workload: Workload) -> Self {
        use Operation::*;
        self.operations.retain(|it| ![CreateGroup, DeleteGroup, Update, Retain].contains(it));
        let page_events = Some(pick(&[1, 2, 3, 4]));
        Self { workload, groups: 1, deletes_stream: false, page_events, ..self }
    }

    fn with_backlog(mut self) -> Self {
        use Operation::*;
        let on_pages = [Seek, SeekOne, ForceTrim, Reject, Inspect, Redrive, Erase];
        self.operations.extend(on_pages.into_iter().filter(|_| one_in(4)));
        Self {
            partitions: pick(&[1, 1, 2]),
            events: pick(&[20, 50, 100]),
            keys: pick(&[3, 12, 100]),
            batch_sizes: &[4, 12, 40],
            mix: Mix {
                short_wait: pick(&[0, 40, 90]),
                long_wait: pick(&[0, 10, 40]),
                rejected: pick(&[0, 0, 30]),
            },
            fault_phase: self.lease * 8,
            rates: Rates { slow_pages: pick(&[0, 15, 40]), ..self.rates },
            ..self.with_load(Workload::Backlog)
        }
    }

    /// The lease is long beside a poll, since a handler's time is measured by it. A suspect is alone
    /// only within its consumer, so a process has just one.
    fn with_crashes(self) -> Self {
        let (lease, processes) = (Duration::from_millis(1500), pick(&[1, 1, 2]));
        Self { lease, processes, siblings: 1, events: 8, ..self.with_load(Workload::Crashes) }
    }

    /// Leaves out what would excuse their missing an event, or be a reason for one to halt.
    fn with_processors(mut self) -> Self {
        use Role::*;
        let all = [Reactor, Projector, Workflow];
        self.processors = pick(&[&all[..], &all[..2], &[Projector], &[Workflow]]).to_vec();
        self.pace = pick(&[Pace::Independent, Pace::Lockstep { window: pick(&[1, 4]) }]);
        self.rebuilds = self.processors.contains(&Projector) && one_in(3);
        self.operations.retain(|operation| match operation {
            Operation::ForceTrim => false,
            Operation::Trim | Operation::Retain => !self.rebuilds,
            _ => true,
        });
        Self { groups: 1, events: self.events.min(12), deletes_stream: false, ..self }
    }

    pub(super) fn settings(&self) -> GroupSettings {
        // Under strict order, one event that waits holds up all the others.
        let orders = [Order::Any, Order::PerKey, Order::PerKey, Order::Strict];
        GroupSettings {
            order: pick(if self.workload == Workload::Light { &orders } else { &orders[..3] }),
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

impl GroupSettings {
    pub(super) fn filter(&self) -> Filter {
        self.only.into_iter().fold(Filter::new(), Filter::event_type)
    }

    pub(super) fn config(&self, skips: Vec<u64>) -> GroupConfig {
        let types = self.only.map(|only| vec![only.to_owned()]);
        GroupConfig { order: self.order, lease: self.lease.as_nanos() as u64, types, skips }
    }
}
