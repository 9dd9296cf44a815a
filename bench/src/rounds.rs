//! Taking measurements in turns, so that every side of a comparison meets the same noise.

use std::time::Instant;

use anyhow::{Context, Result};
use futures::future::{LocalBoxFuture, try_join_all};
use tokio_util::task::AbortOnDropHandle;

use crate::report::Series;

/// One of the things compared. Each call takes one figure.
pub(crate) struct Side<'a> {
    label: String,
    measure: Box<dyn Measure + 'a>,
}

/// An async closure in a form that can be boxed.
trait Measure {
    fn take(&self) -> LocalBoxFuture<'_, Result<f64>>;
}

impl<F: AsyncFn() -> Result<f64>> Measure for F {
    fn take(&self) -> LocalBoxFuture<'_, Result<f64>> {
        Box::pin(self())
    }
}

impl<'a> Side<'a> {
    pub(crate) fn new(
        label: impl Into<String>,
        measure: impl AsyncFn() -> Result<f64> + 'a,
    ) -> Self {
        Self { label: label.into(), measure: Box::new(measure) }
    }
}

/// A figure of each side from each round. Within a round the sides run back to back, and each round
/// reverses their order.
pub(crate) async fn interleave<const N: usize>(
    rounds: usize,
    sides: [Side<'_>; N],
) -> Result<[Series; N]> {
    let mut series = sides.each_ref().map(|side| Series::new(&side.label, []));
    for round in 0..rounds {
        for turn in 0..N {
            let at = if round % 2 == 0 { turn } else { N - 1 - turn };
            let Side { label, measure } = &sides[at];
            let figure = measure.take().await.with_context(|| label.clone())?;
            eprintln!("  round {} of {rounds}: {label}: {figure:.2}", round + 1);
            series[at].figures.push(figure);
        }
    }
    Ok(series)
}

/// Events a second, if `work` deals with `count` of them.
pub(crate) async fn rate(count: usize, work: impl Future<Output = Result<()>>) -> Result<f64> {
    let began = Instant::now();
    work.await?;
    Ok(count as f64 / began.elapsed().as_secs_f64())
}

/// Runs each job as a task of its own, so that every core can be used, until all end or one fails.
pub(crate) async fn in_parallel(
    jobs: impl IntoIterator<Item = impl Future<Output = Result<()>> + Send + 'static>,
) -> Result<()> {
    let tasks = jobs.into_iter().map(|job| AbortOnDropHandle::new(tokio::spawn(job)));
    try_join_all(tasks.map(async |task| task.await?)).await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn sides_take_turns_to_go_first() {
        let calls = Cell::new(0.0);
        let side = |label| Side::new(label, async || Ok(calls.replace(calls.get() + 1.0)));
        let [first, second] = interleave(3, [side("first"), side("second")]).await.unwrap();
        assert_eq!(first.figures, [0.0, 3.0, 4.0]);
        assert_eq!(second.figures, [1.0, 2.0, 5.0]);
    }
}
