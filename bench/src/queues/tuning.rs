//! Finding the batch size and concurrency at which a queue is fastest.

use std::fmt;

use anyhow::{Context, Result};

use super::Queue;
use crate::report::Sheet;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub(crate) batch: usize,
    pub(crate) workers: usize,
}

impl Tuning {
    pub(crate) const fn new(batch: usize, workers: usize) -> Self {
        Self { batch, workers }
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x {}", self.batch, self.workers)
    }
}

/// Candidates for work that is limited by throughput alone.
pub(crate) const BULK: [Tuning; 6] = [
    Tuning::new(250, 4),
    Tuning::new(1000, 1),
    Tuning::new(1000, 2),
    Tuning::new(1000, 4),
    Tuning::new(4000, 2),
    Tuning::new(4000, 4),
];

/// Tries each candidate once, notes every rate, and returns the best.
pub(crate) async fn calibrate(
    sheet: &mut Sheet<'_>,
    queue: &dyn Queue,
    candidates: &[Tuning],
    rate: impl AsyncFn(Tuning) -> Result<f64>,
) -> Result<Tuning> {
    let name = queue.name();
    eprintln!("  calibrating {name}");
    let mut trials = Vec::new();
    for &tuning in candidates {
        trials.push((tuning, rate(tuning).await.with_context(|| format!("{name} at {tuning}"))?));
    }
    let (best, _) = *trials.iter().max_by(|a, b| a.1.total_cmp(&b.1)).context("no candidates")?;
    let trials: Vec<_> =
        trials.iter().map(|(tuning, rate)| format!("{tuning}: {:.1}", rate / 1000.0)).collect();
    sheet.note(format!(
        "{name} runs at {best} (batch x workers). Its trials, in k events/s: {}.",
        trials.join("; ")
    ));
    Ok(best)
}
