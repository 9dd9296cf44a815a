//! A processor's group: its settings, and keeping the stored ones in line with them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Pace, Processor, Role};
use crate::{
    Error, ErrorKind, Filter, Log, Order, Result, Start,
    admin::{Given, replace_group},
    catalog::{Group, Settings},
    link::Link,
    query::Test,
    store::Ledgers,
};

/// What a processor wants of its group.
#[derive(Debug)]
pub(super) struct GroupPlan {
    /// What holds for the group whether it is new or not. Other settings are the operator's.
    given: Given,
    /// The order that it needs, given or not.
    order: Order,
    /// The events that it wants, whether or not it names a filter.
    filter: Filter,
    role: Role,
    version: u32,
    start: Option<Start>,
    applied: AtomicBool,
}

/// Whether `order` keeps every promise of `least`.
fn is_at_least(order: Order, least: Order) -> bool {
    least == Order::Any || order == Order::Strict || order == least
}

/// Whether `filter` plainly lets nothing through that `other` does not.
pub(super) fn is_narrower(filter: &Filter, other: &Filter) -> bool {
    other.tests().iter().map(Test::alternatives).all(|allowed| {
        filter.tests().iter().any(|test| test.alternatives().iter().all(|it| allowed.contains(it)))
    })
}

impl GroupPlan {
    /// The one place where a processor's settings are made.
    pub(super) fn of(processor: &Processor) -> Self {
        let usual = match (processor.role, processor.pace) {
            // An event that waits for a retry must not hold back those that supersede it.
            (_, Pace::Latest) => Order::Any,
            (Role::Projector, _) => Order::Strict,
            _ => Order::PerKey,
        };
        let mut given = processor.given.clone();
        // State that is built without an event is wrong from there on.
        if processor.role != Role::Reactor {
            given.block_on_dead.get_or_insert(true);
        }
        Self {
            order: given.order.unwrap_or(usual),
            filter: given.filter.clone().unwrap_or_default(),
            given,
            role: processor.role,
            version: processor.version,
            start: processor.start.clone(),
            applied: false.into(),
        }
    }

    /// Whether the processor may take events from a group with these settings. If not, it starts
    /// again, and [`apply`](Self::apply) mends the group or ends the processor.
    pub(super) fn fits(&self, settings: &Settings) -> bool {
        is_at_least(settings.order, self.order)
            && !self.is_superseded(settings)
            && !self.wants_fewer(settings)
    }

    /// Creates the group if it is missing, and refuses one that the processor could not run on.
    pub(super) async fn create(&self, log: &Log, stream: &str, name: &str) -> Result<()> {
        loop {
            match log.group(stream, name).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                group => return self.needs_raising(stream, name, group?.order).map(drop),
            }
            let create = log.create_group(stream, name).given(self.with_filter()).order(self.order);
            match create.start(self.start.clone().unwrap_or_default()).await {
                // Another process has just made it, with other settings.
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                created => return created.map(drop),
            }
        }
    }

    /// Brings the group in line with the processor, and says whether that may run. It may not if a
    /// higher version has the group.
    pub(super) async fn apply(&self, link: &Link, stream: &str, name: &str) -> Result<bool> {
        // The swap fails if the group has changed since it was judged.
        loop {
            let view = link.view(stream, Ledgers::None).await?;
            let group = view.group(name)?;
            if self.is_superseded(&group.settings) {
                return Ok(false);
            }
            let settings = self.settings_over(stream, name, &group.settings)?;
            if settings == group.settings {
                break;
            }
            let mut next = Group { settings, ..group.clone() };
            next.begin_epoch(stream)?;
            if replace_group(link, &view, &next).await? {
                break;
            }
        }
        self.applied.store(true, Relaxed);
        Ok(true)
    }

    /// The group gets the processor's settings the first time, and after that only its order. Two
    /// versions of a program would otherwise undo each other's settings without end.
    fn settings_over(&self, stream: &str, name: &str, stored: &Settings) -> Result<Settings> {
        if self.wants_fewer(stored) {
            let message = format!(
                "group {name:?} of stream {stream:?} takes {}, and this code's filter is {}, which \
                 may skip events that other code wants; if this is the newer code, raise \
                 Processor::version",
                stored.filter, self.filter
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        // A filter that was set by hand stays, unless the processor has a filter or a version.
        let takes_filter =
            stored.filter_version.is_some() || self.given.filter.is_some() || self.version > 0;
        let mut given = match (self.applied.load(Relaxed), takes_filter) {
            (true, _) => Given::default(),
            (false, true) => self.with_filter(),
            (false, false) => self.given.clone(),
        };
        if self.needs_raising(stream, name, stored.order)? {
            given.order = Some(self.order);
        }
        given.over(stored)
    }

    /// Its settings, with its filter even if it names none.
    fn with_filter(&self) -> Given {
        let (filter, filter_version) = (Some(self.filter.clone()), Some(self.version));
        Given { filter, filter_version, ..self.given.clone() }
    }

    /// A projector goes by the version of its read model instead.
    fn is_superseded(&self, settings: &Settings) -> bool {
        self.role != Role::Projector && settings.filter_version > Some(self.version)
    }

    /// Whether code of the same version has asked for events that this does not want. Nothing tells
    /// which code is the newer, and only a projector can make up for events that it has skipped.
    fn wants_fewer(&self, settings: &Settings) -> bool {
        self.role != Role::Projector
            && settings.filter_version == Some(self.version)
            && !is_narrower(&settings.filter, &self.filter)
    }

    /// `Any` is what a group gets when nobody chooses. Another order was somebody's choice, which only
    /// the processor's own overrides.
    fn needs_raising(&self, stream: &str, name: &str, order: Order) -> Result<bool> {
        if is_at_least(order, self.order) {
            return Ok(false);
        } else if order == Order::Any || self.given.order.is_some() {
            return Ok(true);
        }
        Err(Error::invalid(format!(
            "group {name:?} of stream {stream:?} has Order::{order:?}, and its processor needs \
             Order::{:?}; say which you want with Processor::order",
            self.order
        )))
    }
}
