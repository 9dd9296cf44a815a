//! The check of health that `/healthz` and the dashboard share.

use std::time::Duration;

use futures::FutureExt;
use rheo_core::{ErrorKind, Problem};
use tokio::time::{Instant, timeout};

use crate::{
    CaptureStatus,
    state::{Settings, State},
};

/// How long a check stands. Anybody may ask, and a check is a write.
const FRESH: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(4);

/// What needs an operator, each as a sentence.
pub(crate) async fn problems(state: &State) -> Vec<String> {
    let mut problems = log_problems(state).await;
    problems.extend((state.settings.captures)().iter().filter_map(CaptureStatus::problem));
    problems
}

/// The same without the WAL captures, whose status is always at hand.
pub(crate) async fn log_problems(state: &State) -> Vec<String> {
    let mut last = state.health.lock().await;
    if let Some((_, problems)) = last.as_ref().filter(|(checked, _)| checked.elapsed() < FRESH) {
        return problems.clone();
    }
    let silent = |_| vec![format!("the database did not answer within {CHECK_TIMEOUT:?}")];
    let problems = timeout(CHECK_TIMEOUT, check(&state.settings)).await.unwrap_or_else(silent);
    last.insert((Instant::now(), problems)).1.clone()
}

async fn check(Settings { log, access, .. }: &Settings) -> Vec<String> {
    let problems = match access.read_only {
        // One small read, which shows that the database answers whether or not it finds anything.
        true => match log.stream("healthz").await {
            Err(error) if error.kind() != ErrorKind::NotFound => vec![Problem::Database(error)],
            _ => log.broken_captures().await.unwrap_or_else(|it| vec![Problem::Database(it)]),
        },
        false => log.health().await.problems().to_vec(),
    };
    let mut problems: Vec<_> = problems.iter().map(ToString::to_string).collect();
    let diverged = log.failed().now_or_never().filter(|it| it.kind() == ErrorKind::Diverged);
    problems.extend(diverged.map(|error| error.to_string()));
    problems
}
