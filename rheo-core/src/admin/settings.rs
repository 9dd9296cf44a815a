//! The settings that a caller gave for a group, as opposed to the defaults.

use super::differs;
use crate::{
    Filter, Order, Result,
    catalog::{CodeFilter, Settings},
    model::time::{self, Micros},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Given {
    pub(crate) order: Option<Order>,
    pub(crate) max_attempts: Option<u32>,
    pub(crate) lease: Option<Micros>,
    pub(crate) longest_hold: Option<Micros>,
    pub(crate) retry_delay: Option<Micros>,
    pub(crate) max_retry_delay: Option<Micros>,
    pub(crate) filter: Option<Filter>,
    /// Only a processor gives this. A filter that comes without it is set by hand.
    pub(crate) code_filter: Option<CodeFilter>,
    pub(crate) block_on_dead: Option<bool>,
}

/// The builder methods for each type that holds a [`Given`] at `self.given`.
macro_rules! settings_methods {
    () => {
        /// Which events may be in flight together. The default is [`Order::Any`], or for a
        /// processor that of its kind.
        pub fn order(mut self, order: Order) -> Self {
            self.given.order = Some(order);
            self
        }

        /// How many times an event may fail before it is a dead letter. The default is 10.
        pub fn max_attempts(mut self, attempts: u32) -> Self {
            self.given.max_attempts = Some(attempts);
            self
        }

        /// How long a silent consumer keeps its events. A live one renews by itself, so this is
        /// the delay after a crash, not a limit on handlers. The default is 30 s, the least 100 ms.
        pub fn lease(mut self, lease: Duration) -> Self {
            self.given.lease = Some($crate::model::time::micros(lease));
            self
        }

        /// How long a handler may keep a delivery before its lease is let go. The default is 15
        /// minutes, the least 100 ms.
        pub fn longest_hold(mut self, hold: Duration) -> Self {
            self.given.longest_hold = Some($crate::model::time::micros(hold));
            self
        }

        /// The wait after an event's first failure. It doubles with each one after, and jitter adds
        /// up to a quarter. The default is one second.
        pub fn retry_delay(mut self, delay: Duration) -> Self {
            self.given.retry_delay = Some($crate::model::time::micros(delay));
            self
        }

        /// Where that doubling stops. The default is five minutes.
        pub fn max_retry_delay(mut self, delay: Duration) -> Self {
            self.given.max_retry_delay = Some($crate::model::time::micros(delay));
            self
        }

        /// Which events the group gets. The rest are skipped, and count as settled.
        pub fn filter(mut self, filter: Filter) -> Self {
            self.given.filter = Some(filter);
            self
        }

        /// Whether the later events of a dead letter's key wait until it is redriven or discarded.
        /// Under [`Order::Strict`] that is the rest of its partition, and under [`Order::Any`]
        /// nothing waits. The default is `false`, but `true` for a projector or a workflow. Turning it off frees no key that is blocked.
        pub fn block_on_dead(mut self, block: bool) -> Self {
            self.given.block_on_dead = Some(block);
            self
        }
    };
}
pub(crate) use settings_methods;

impl Given {
    /// `base`, with what was given in place of its own.
    pub(crate) fn over(&self, base: &Settings) -> Result<Settings> {
        let kept = base.code_filter.clone().map(|code| CodeFilter {
            is_overridden: code.is_overridden || self.filter.is_some(),
            ..code
        });
        let settings = Settings {
            order: self.order.unwrap_or(base.order),
            max_attempts: self.max_attempts.unwrap_or(base.max_attempts),
            lease: self.lease.unwrap_or(base.lease),
            longest_hold: self.longest_hold.unwrap_or(base.longest_hold),
            retry_delay: self.retry_delay.unwrap_or(base.retry_delay),
            max_retry_delay: self.max_retry_delay.unwrap_or(base.max_retry_delay),
            filter: self.filter.as_ref().unwrap_or(&base.filter).clone(),
            code_filter: self.code_filter.clone().or(kept),
            block_on_dead: self.block_on_dead.unwrap_or(base.block_on_dead),
        };
        settings.check().map(|()| settings)
    }

    /// Fails, naming the setting, if one that was given differs from that of the group `what`.
    pub(crate) fn check_against(&self, what: &str, is: &Settings) -> Result<()> {
        let asked = self.over(is)?;
        let length = |micros| format!("{:?}", time::duration(micros));
        let pairs = [
            ("order", is.order.to_string(), asked.order.to_string()),
            ("max_attempts", is.max_attempts.to_string(), asked.max_attempts.to_string()),
            ("lease", length(is.lease), length(asked.lease)),
            ("longest_hold", length(is.longest_hold), length(asked.longest_hold)),
            ("retry_delay", length(is.retry_delay), length(asked.retry_delay)),
            ("max_retry_delay", length(is.max_retry_delay), length(asked.max_retry_delay)),
            ("block_on_dead", is.block_on_dead.to_string(), asked.block_on_dead.to_string()),
        ];
        match pairs.into_iter().find(|(_, is, asked)| is != asked) {
            Some((setting, is, asked)) => Err(differs(what, setting, is, asked)),
            None if is.filter.same_as(&asked.filter) => Ok(()),
            None => Err(differs(what, "the filter", &is.filter, &asked.filter)),
        }
    }
}
