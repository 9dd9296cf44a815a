//! Chance. All of it comes from the thread's generator, which core's jitter shares.

use std::time::Duration;

/// True one time in `n`.
pub(super) fn one_in(n: u32) -> bool {
    fastrand::u32(..n) == 0
}

/// True `percent` times in a hundred.
pub(super) fn percent(percent: u32) -> bool {
    fastrand::u32(..100) < percent
}

pub(super) fn pick<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}

/// One of these numbers of milliseconds.
pub(super) fn millis(choices: &[u64]) -> Duration {
    Duration::from_millis(pick(choices))
}

/// Any whole number of milliseconds up to `most`. Tokio's timers are no finer.
pub(super) fn up_to(most: Duration) -> Duration {
    Duration::from_millis(fastrand::u64(..=most.as_millis() as u64))
}

/// Sleeps, unless `time` is zero: much happens only when two steps share an instant.
pub(super) async fn wait(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}
