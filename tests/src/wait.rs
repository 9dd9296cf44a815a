//! Waiting for a condition, so that no test depends on how fast the machine is.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long anything may take. Only a failing test waits this long, so it is sized for a machine
/// with many times more work than cores.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Awaits `future`, and panics with `what` if that outlasts [`PATIENCE`].
pub async fn within<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Calls `probe` until it has an answer.
pub async fn until_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        // The pause grows, so that a long wait takes little from whatever it is waiting for.
        let mut pause = Duration::from_millis(2);
        loop {
            if let Some(answer) = probe().await {
                return answer;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    })
    .await
}

/// Calls `holds` until it says yes.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    until_some(what, async || holds().await.then_some(())).await;
}
