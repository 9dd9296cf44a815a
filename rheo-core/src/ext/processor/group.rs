//! A processor's group: its settings, and keeping the stored ones in line with them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Pace, Processor, Role};
use crate::{
    Error, ErrorKind, Filter, Log, Order, Result, Start,
    admin::{Given, replace_group},
    catalog::{CodeFilter, Group, Settings},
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
    /// Whether the group has been given these settings, and no conflict has halted the processor since.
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
            && self.rival(settings).is_none()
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

    /// The group gets the processor's settings the first time, and after that only its order, unless
    /// a lower version has replaced the filter. Two programs of one version would otherwise undo each
    /// other's settings without end.
    fn settings_over(&self, stream: &str, name: &str, stored: &Settings) -> Result<Settings> {
        let rival = self.rival(stored);
        if let Some(rival) = rival.filter(|rival| self.conflicts_with(rival)) {
            // To resume it is to start it afresh.
            self.applied.store(false, Relaxed);
            let message = format!(
                "another processor of the same version gives group {name:?} of stream {stream:?} \
                 the filter {}, and this processor gives it {}, so events could be skipped; raise \
                 Processor::version in the newer code",
                rival.filter, self.filter
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let is_by_hand = stored.code_filter.as_ref().is_none_or(|code| code.is_overridden);
        let mut given = if self.applied.load(Relaxed) && rival.is_none() {
            Given::default()
        } else if is_by_hand && self.given.filter.is_none() && self.version == 0 {
            // A filter that was set by hand stays, unless the processor has a filter or a version.
            let code_filter =
                rival.map(|_| CodeFilter { is_overridden: true, ..self.code_filter() });
            Given { code_filter, ..self.given.clone() }
        } else {
            self.with_filter()
        };
        if self.needs_raising(stream, name, stored.order)? {
            given.order = Some(self.order);
        }
        given.over(stored)
    }

    /// Its settings, with its filter even if it names none.
    fn with_filter(&self) -> Given {
        let (filter, code_filter) = (Some(self.filter.clone()), Some(self.code_filter()));
        Given { filter, code_filter, ..self.given.clone() }
    }

    fn code_filter(&self) -> CodeFilter {
        CodeFilter { filter: self.filter.clone(), version: self.version, is_overridden: false }
    }

    /// The filter that other code has asked for, if it differs from this code's. A processor never
    /// runs while there is one: it replaces it, stands down or halts.
    fn rival<'a>(&self, settings: &'a Settings) -> Option<&'a CodeFilter> {
        settings.code_filter.as_ref().filter(|code| {
            !(is_narrower(&code.filter, &self.filter) && is_narrower(&self.filter, &code.filter))
        })
    }

    /// A projector goes by the version of its read model, which a higher version may fail to rebuild.
    /// So the group's version counts only when the filter is replaced under a running projector.
    fn is_superseded(&self, settings: &Settings) -> bool {
        let code = match self.role {
            Role::Projector => self.rival(settings).filter(|_| self.applied.load(Relaxed)),
            Role::Reactor | Role::Workflow => settings.code_filter.as_ref(),
        };
        code.is_some_and(|code| code.version > self.version)
    }

    /// Within one version, nothing tells which code is the newer. So a processor replaces a filter
    /// only as it starts, and only a projector, which can make up for what it skips, may narrow one.
    fn conflicts_with(&self, rival: &CodeFilter) -> bool {
        let is_safe = self.role == Role::Projector || is_narrower(&rival.filter, &self.filter);
        rival.version == self.version && (self.applied.load(Relaxed) || !is_safe)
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
