//! Stops pulling while every event fails.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use tokio::{sync::watch, time::sleep};

use crate::{
    Control, Delivery, Order, Position, consumer::OutcomeHook, ledger::Outcome, model::time,
};

/// The most pauses for which a failed trial stays away. Each stays away longer than the last, so
/// that a few bad events cannot take turns at keeping the breaker open.
const LONGEST_SNOOZE: u32 = 32;

struct Breaker {
    failures: usize,
    pause: Duration,
    state: watch::Sender<BreakerState>,
}

/// The breaker's hook for a delivery under strict order. There a failing event holds back all that
/// follow it, so an outage shows only as that event's retries, and each of them counts.
struct StrictHook {
    breaker: Arc<Breaker>,
    /// The retries that open the breaker. They are no more than an event has attempts, so that it
    /// opens before an outage makes a dead letter.
    limit: usize,
}

#[derive(Default)]
struct BreakerState {
    /// The events that have failed since the last ack. One that fails over and over is no outage.
    failed: HashSet<Position>,
    /// The retries under strict order since the last ack.
    strict_retries: usize,
    open: bool,
    /// How many events have been let through since it opened.
    trials: u32,
}

pub(super) fn guarded<T>(
    deliveries: impl Stream<Item = Delivery<T>>,
    failures: usize,
    pause: Duration,
) -> impl Stream<Item = Delivery<T>> {
    let breaker = Breaker { failures, pause: time::bounded(pause), state: Default::default() };
    let start = (Box::pin(deliveries), Arc::new(breaker), None::<Control>);
    Box::pin(stream::unfold(start, |(mut deliveries, breaker, source)| async move {
        if let Some(source) = source {
            breaker.admit(source).await;
        }
        let delivery = deliveries.next().await?;
        let source = delivery.guard().control();
        let delivery = delivery.with_hook(hook_for(&breaker, &source));
        Some((delivery, (deliveries, breaker, Some(source))))
    }))
    .fuse()
}

/// Chosen for each delivery, since merged consumers can differ in order, and an order can change.
fn hook_for(breaker: &Arc<Breaker>, source: &Control) -> Arc<dyn OutcomeHook> {
    let Some(settings) = source.settings().filter(|it| it.order == Order::Strict) else {
        return breaker.clone();
    };
    let limit = breaker.failures.min(settings.max_attempts as usize);
    Arc::new(StrictHook { breaker: breaker.clone(), limit })
}

impl Breaker {
    /// Waits until another event may be pulled.
    async fn admit(&self, source: Control) {
        if !self.state.borrow().open {
            return;
        }
        let mut state = self.state.subscribe();
        tokio::select! {
            _ = state.wait_for(|state| !state.open) => return,
            // A shutdown must not have to sit out the pause.
            () = source.ending() => return,
            () = sleep(self.pause) => {}
        }
        self.state.send_modify(|state| state.trials = state.trials.saturating_add(1));
    }

    /// Counts `outcome`, and turns a retry into a snooze while the breaker is open.
    fn count(
        &self,
        position: Position,
        mut outcome: Outcome,
        strict_limit: Option<usize>,
    ) -> Outcome {
        self.state.send_if_modified(|state| {
            let was_open = state.open;
            match &outcome {
                Outcome::Ack => *state = BreakerState::default(),
                Outcome::Retry(asked, why) => {
                    if !was_open {
                        state.failed.insert(position);
                        state.strict_retries += usize::from(strict_limit.is_some());
                        state.open = state.failed.len() >= self.failures
                            || strict_limit.is_some_and(|limit| state.strict_retries >= limit);
                    }
                    if state.open && !was_open {
                        tracing::warn!("the breaker has opened, since every event fails: {why}");
                    }
                    if state.open {
                        let pauses = state.trials.saturating_add(1).min(LONGEST_SNOOZE);
                        let away = time::micros(self.pause * pauses);
                        outcome = Outcome::Release(asked.unwrap_or(0).max(away));
                    }
                }
                _ => {}
            }
            if was_open && !state.open {
                tracing::info!("the breaker has closed");
            }
            was_open != state.open
        });
        outcome
    }
}

impl OutcomeHook for Breaker {
    fn review(&self, position: Position, outcome: Outcome) -> Outcome {
        self.count(position, outcome, None)
    }
}

impl OutcomeHook for StrictHook {
    fn review(&self, position: Position, outcome: Outcome) -> Outcome {
        self.breaker.count(position, outcome, Some(self.limit))
    }
}
