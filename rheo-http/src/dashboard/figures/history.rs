//! The recent past of each stream and group, for rates and charts. The database keeps none, so it is
//! gathered here from the reads that pages make.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rheo_core::{Lag, StreamInfo};
use tokio::time::Instant;

/// How far back a series goes.
const WINDOW: Duration = Duration::from_mins(10);

/// The least time between two samples, and the gap after which a series starts again.
const STEP: Duration = Duration::from_millis(1500);
const GAP: Duration = Duration::from_secs(90);

/// A rate is the mean over this long, since consumers settle in batches.
const SMOOTHING: Duration = Duration::from_secs(8);

/// The name of a stream, and of a group unless the series is the stream's own.
type Names = (String, Option<String>);

#[derive(Default)]
pub(crate) struct History(Mutex<HashMap<Names, VecDeque<Sample>>>);

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    /// The events that have ever been appended, or settled.
    total: u64,
    lag: u64,
}

/// Values, each with its time in seconds since the first sample.
pub(crate) type Series = Vec<(f64, f64)>;

#[derive(Default)]
pub(crate) struct Trend {
    /// Events a second.
    pub(crate) rates: Series,
    pub(crate) lags: Series,
}

impl History {
    pub(super) fn record<'a>(
        &self,
        streams: impl IntoIterator<Item = &'a StreamInfo>,
        groups: impl IntoIterator<Item = &'a Lag>,
    ) {
        let (at, mut all) = (Instant::now(), self.series());
        all.retain(|_, series| series.back().is_some_and(|last| at - last.at < GAP));
        let streams = streams.into_iter().map(|stream| {
            let total = stream.partitions.iter().map(|it| it.head).sum();
            ((stream.name.clone(), None), Sample { at, total, lag: 0 })
        });
        let groups = groups.into_iter().map(|lag| {
            let total = lag.partitions.iter().map(|it| it.head.saturating_sub(it.lag)).sum();
            ((lag.stream.clone(), Some(lag.group.clone())), Sample { at, total, lag: lag.lag() })
        });
        for (names, sample) in streams.chain(groups) {
            let series = all.entry(names).or_default();
            if series.back().is_none_or(|last| at - last.at >= STEP) {
                series.push_back(sample);
                series.drain(..series.partition_point(|old| at - old.at > WINDOW));
            }
        }
    }

    pub(crate) fn trend(&self, stream: &str, group: Option<&str>) -> Trend {
        let mut all = self.series();
        let series = all.get_mut(&(stream.to_owned(), group.map(str::to_owned)));
        let samples = &*series.map(VecDeque::make_contiguous).unwrap_or_default();
        let time = |sample: &Sample| (sample.at - samples[0].at).as_secs_f64();
        let rates = samples.iter().enumerate().skip(1).map(|(index, sample)| {
            let first = samples[..index].partition_point(|old| sample.at - old.at > SMOOTHING);
            let earlier = samples[first.min(index - 1)];
            let events = sample.total.saturating_sub(earlier.total) as f64;
            (time(sample), events / (sample.at - earlier.at).as_secs_f64())
        });
        // The first sample has no rate, and both charts are to span the same time.
        let lags = samples.iter().skip(1).map(|sample| (time(sample), sample.lag as f64));
        Trend { rates: rates.collect(), lags: lags.collect() }
    }

    fn series(&self) -> MutexGuard<'_, HashMap<Names, VecDeque<Sample>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Trend {
    /// The latest rate, once there are two samples.
    pub(crate) fn rate(&self) -> Option<f64> {
        self.rates.last().map(|&(_, rate)| rate)
    }
}

#[cfg(test)]
mod tests {
    use rheo_core::{Event, Log};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_series_gives_the_rate_and_keeps_only_its_window() {
        let (log, history) = (Log::memory(), History::default());
        log.create_stream("s").await.unwrap();
        for _ in 0..200 {
            log.append("s", (0..15).map(|_| Event::bytes("t", ""))).await.unwrap();
            history.record([&log.stream("s").await.unwrap()], []);
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
        let trend = history.trend("s", None);
        assert_eq!(trend.rate().map(f64::round), Some(3.0));
        assert!((119..=121).contains(&trend.lags.len()), "{}", trend.lags.len());
        assert_eq!(trend.lags[0].0, trend.rates[0].0);
    }
}
