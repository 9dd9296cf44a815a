//! Rates, worked out from the totals of successive refreshes.

use std::{
    cmp::Ordering,
    collections::{HashMap, VecDeque},
};

use tokio::time::Instant;

use super::fetch::Overview;

/// Refreshes that are remembered. Each is a column of a chart, and few are wider than this.
const SAMPLES: usize = 240;
/// Refreshes that a figure is averaged over, so that it can be read while batches come and go.
const SMOOTHING: usize = 5;

/// The recent past of every stream and group.
#[derive(Debug, Default)]
pub(super) struct Trends(HashMap<(String, Option<String>), Trend>);

/// The recent past of a stream's appends, or of a group's settling and lag.
#[derive(Debug, Default)]
pub(super) struct Trend(VecDeque<Sample>);

#[derive(Clone, Copy, Debug)]
struct Sample {
    at: Instant,
    total: u64,
    lag: u64,
}

impl Trends {
    /// Adds a refresh, and forgets whatever is not in it.
    pub(super) fn record(&mut self, overview: &Overview) {
        let mut before = std::mem::take(&mut self.0);
        let mut add = |stream: &str, group: Option<&str>, sample| {
            let name = (stream.to_owned(), group.map(str::to_owned));
            let mut trend = before.remove(&name).unwrap_or_default();
            trend.push(sample);
            self.0.insert(name, trend);
        };
        for stream in &overview.streams {
            let total = stream.info.partitions.iter().map(|partition| partition.head).sum();
            add(&stream.info.name, None, Sample { at: overview.read_at, total, lag: 0 });
            for group in &stream.groups {
                let total = group.partitions.iter().map(|it| it.head.saturating_sub(it.lag)).sum();
                let sample = Sample { at: stream.read_at, total, lag: group.lag() };
                add(&stream.info.name, Some(&group.group), sample);
            }
        }
    }

    pub(super) fn of(&self, stream: &str, group: Option<&str>) -> &Trend {
        static NONE: Trend = Trend(VecDeque::new());
        self.0.get(&(stream.to_owned(), group.map(str::to_owned))).unwrap_or(&NONE)
    }
}

impl Trend {
    fn push(&mut self, sample: Sample) {
        if self.0.len() == SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back(sample);
    }

    /// Events a second between each refresh and the next, oldest first.
    pub(super) fn rates(&self) -> Vec<f64> {
        self.steps().map(|(events, seconds)| events / seconds).collect()
    }

    /// Events a second of late. It takes two refreshes to know.
    pub(super) fn rate(&self) -> Option<f64> {
        let recent = self.steps().rev().take(SMOOTHING);
        let (events, seconds) = recent.reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
        Some(events / seconds)
    }

    /// The lag at each refresh, oldest first.
    pub(super) fn lags(&self) -> Vec<f64> {
        self.0.iter().map(|sample| sample.lag as f64).collect()
    }

    /// How the lag compares with what it was a few refreshes ago.
    pub(super) fn drift(&self) -> Ordering {
        let mut recent = self.0.iter().rev().take(2 * SMOOTHING).map(|sample| sample.lag);
        recent.clone().next().cmp(&recent.next_back())
    }

    /// Events and seconds. A total falls after a seek or a redrive, which counts as no events.
    fn steps(&self) -> impl DoubleEndedIterator<Item = (f64, f64)> {
        self.0.iter().zip(self.0.iter().skip(1)).map(|(earlier, later)| {
            let seconds = (later.at - earlier.at).as_secs_f64().max(f64::EPSILON);
            (later.total.saturating_sub(earlier.total) as f64, seconds)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn rates_follow_the_clock_and_a_seek_back_is_no_negative_rate() {
        let (mut trend, start) = (Trend::default(), Instant::now());
        assert_eq!(trend.rate(), None);
        for (seconds, total) in [(0, 1000), (1, 1100), (3, 1200), (4, 0), (5, 50)] {
            trend.push(Sample { at: start + Duration::from_secs(seconds), total, lag: 0 });
        }
        assert_eq!((trend.rates(), trend.rate()), (vec![100.0, 50.0, 0.0, 50.0], Some(50.0)));
        for _ in 0..2 * SAMPLES {
            trend.push(Sample { at: start, total: 0, lag: 0 });
        }
        assert_eq!((trend.0.len(), trend.rate()), (SAMPLES, Some(0.0)));
    }
}
