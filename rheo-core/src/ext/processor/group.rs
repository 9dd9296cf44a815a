//! A processor's group: its settings, and keeping the stored ones in line with them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Pace, Processor, Role};
use crate::{Error, ErrorKind, Filter, Log, Order, Result, Start, admin::Given};

/// What a processor wants of its group.
#[derive(Debug)]
pub(super) struct GroupPlan {
    /// What holds for the group whether it is new or not. Other settings are the operator's.
    given: Given,
    /// The order that it needs, given or not.
    order: Order,
    start: Option<Start>,
    applied: AtomicBool,
}

/// Whether `order` keeps every promise of `least`.
pub(super) fn is_at_least(order: Order, least: Order) -> bool {
    least == Order::Any || order == Order::Strict || order == least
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
        let (mut given, start) = (processor.given.clone(), processor.start.clone());
        // State that is built without an event is wrong from there on.
        if processor.role != Role::Reactor {
            given.block_on_dead.get_or_insert(true);
        }
        // Or a version that drops its filter would be rebuilt from what the old one lets through.
        if processor.role == Role::Projector && processor.version > 0 {
            given.filter.get_or_insert_with(Filter::new);
        }
        Self { order: given.order.unwrap_or(usual), given, start, applied: false.into() }
    }

    pub(super) fn order(&self) -> Order {
        self.order
    }

    /// Creates the group if it is missing, and refuses one that the processor could not run on.
    pub(super) async fn create(&self, log: &Log, stream: &str, name: &str) -> Result<()> {
        loop {
            match log.group(stream, name).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                group => return self.needs_raising(stream, name, group?.order).map(drop),
            }
            let create = log.create_group(stream, name).given(self.given.clone()).order(self.order);
            match create.start(self.start.clone().unwrap_or_default()).await {
                // Another process has just made it, with other settings.
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                created => return created.map(drop),
            }
        }
    }

    /// Gives the group the processor's settings the first time, and after that only sees to its
    /// order. Two versions of a program would otherwise undo each other's settings without end.
    pub(super) async fn apply(&self, log: &Log, stream: &str, name: &str) -> Result<()> {
        let mut given =
            if self.applied.load(Relaxed) { Given::default() } else { self.given.clone() };
        if self.needs_raising(stream, name, log.group(stream, name).await?.order)? {
            given.order = Some(self.order);
        }
        if given != Given::default() {
            log.update_group(stream, name).given(given).await?;
        }
        self.applied.store(true, Relaxed);
        Ok(())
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
