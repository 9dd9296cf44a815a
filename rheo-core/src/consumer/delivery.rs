//! What a consumer yields.

use std::{fmt::Display, ops::Deref, sync::Arc, time::Duration};

use super::{AckGuard, OutcomeHook, Verdict, guard::verbs, mailbox::Mailbox, queue::Item};
use crate::{Record, Result, inbox::Source, telemetry};

/// A [`Record`], to which it derefs, with its attempt number and its [`AckGuard`], whose verbs it
/// shares. `T` is a value that has been decoded from it.
#[derive(Debug)]
#[must_use = "dropping a delivery retries it; settle it with ack, retry, reject or release"]
pub struct Delivery<T = ()> {
    record: Record,
    attempt: u32,
    redriven: bool,
    guard: AckGuard,
    value: T,
}

impl Delivery {
    pub(super) fn new(mailbox: &Arc<Mailbox>, item: Item) -> Self {
        let guard = AckGuard::new(mailbox.clone(), item.partition, (item.token, item.sequence()));
        let (record, attempt, redriven) =
            (item.grant.record, item.grant.attempt, item.grant.redriven);
        Self { record, attempt, redriven, guard, value: () }
    }

    pub(super) fn with_source(self, source: &Arc<Source>) -> Self {
        Self { record: self.record.with_source(source.clone()), ..self }
    }
}

impl<T> Delivery<T> {
    verbs!();

    /// Settles with a verdict that is only known at run time.
    pub fn settle(self, verdict: Verdict) {
        self.guard.settle(verdict);
    }

    /// Settles, and returns once that is durable, as [`ack_confirmed`](Self::ack_confirmed) does.
    pub fn settle_confirmed(
        self,
        verdict: Verdict,
    ) -> impl Future<Output = Result<()>> + Send + use<T> {
        self.guard.settle_confirmed(verdict)
    }

    /// The record.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// One more than the number of attempts that have failed. A release, a snooze, or a lease lost
    /// to somebody's crash is not a failure, so 1 does not prove that this is the first delivery.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether it has come back from the dead letters, and so out of order.
    pub fn is_redriven(&self) -> bool {
        self.redriven
    }

    /// A new span to handle it in, with the fields of OpenTelemetry's messaging conventions and the
    /// event's `traceparent` header. It costs next to nothing while no subscriber wants it.
    pub fn span(&self) -> tracing::Span {
        telemetry::process_span(&self.record, self.guard.group(), self.attempt)
    }

    /// The guard, to ask about the lease.
    pub fn guard(&self) -> &AckGuard {
        &self.guard
    }

    /// The decoded value.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// Replaces the decoded value, keeping the guard.
    pub fn map<U>(self, f: impl FnOnce(T) -> U) -> Delivery<U> {
        let Self { record, attempt, redriven, guard, value } = self;
        Delivery { value: f(value), record, attempt, redriven, guard }
    }

    /// Splits off the decoded value.
    pub fn into_value(self) -> (T, Delivery) {
        let Self { record, attempt, redriven, guard, value } = self;
        (value, Delivery { record, attempt, redriven, guard, value: () })
    }

    pub(crate) fn with_hook(mut self, hook: Arc<dyn OutcomeHook>) -> Self {
        self.guard.hook = Some(hook);
        self
    }

    /// Splits it, so that the record and the guard can go separate ways.
    pub fn into_parts(self) -> (Record, AckGuard) {
        (self.record, self.guard)
    }
}

impl<T> Deref for Delivery<T> {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}
