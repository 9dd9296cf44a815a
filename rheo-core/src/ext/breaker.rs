//! Stops pulling while every event fails.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use tokio::{sync::watch, time::sleep};

use crate::{Control, Delivery, Position, consumer::OutcomeHook, ledger::Outcome, model::time};

/// The most pauses for which a failed trial stays away. Each stays away longer than the last, so
/// that a few bad events cannot take turns at keeping the breaker open.
const LONGEST_SNOOZE: u32 = 32;

struct Breaker {
    failures: usize,
    pause: Duration,
    state: watch::Sender<BreakerState>,
}

#[derive(Default)]
struct BreakerState {
    /// The events that have failed since the last ack. One that fails over and over is no outage.
    failed: HashSet<Position>,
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
        let delivery = deliveries.next().await?.with_hook(breaker.clone());
        let source = delivery.guard().control();
        Some((delivery, (deliveries, breaker, Some(source))))
    }))
    .fuse()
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
}

impl OutcomeHook for Breaker {
    fn review(&self, position: Position, mut outcome: Outcome) -> Outcome {
        self.state.send_if_modified(|state| {
            let was_open = state.open;
            match &outcome {
                Outcome::Ack => {
                    *state = BreakerState { failed: HashSet::new(), open: false, trials: 0 }
                }
                Outcome::Retry(asked, why) => {
                    if !was_open {
                        state.failed.insert(position);
                        state.open = state.failed.len() >= self.failures;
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
