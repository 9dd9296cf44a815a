//! What a stream costs as it ages: space under a retention policy, and the time to read its lag.

use std::{
    fmt::Write,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rheo_core::prelude::*;

use crate::{
    backend::STREAM,
    scratch::{Place, Scratch},
    workload,
};

const GROUP: &str = "reader";
const PARTITIONS: u32 = 4;

/// Readings of the size on disk in one run.
const READINGS: usize = 10;

#[derive(Debug, clap::Args)]
pub(crate) struct Retention {
    #[command(flatten)]
    place: Place,
    /// Events that the policy keeps.
    #[arg(long, default_value_t = 100_000)]
    keep: usize,
    /// Events that pass through at full speed.
    #[arg(long, default_value_t = 2_000_000)]
    through: usize,
}

impl Retention {
    pub(crate) async fn run(self) -> Result<String> {
        let scratch = self.place.create().await?;
        let report = self.measure(&scratch).await;
        scratch.remove().await?;
        report
    }

    async fn measure(&self, scratch: &Scratch) -> Result<String> {
        let log = scratch.log();
        log.create_stream(STREAM).partitions(PARTITIONS).await?;
        log.create_group(STREAM, GROUP).await?;
        log.retain(STREAM).max_events(self.keep as u64).await?;
        let (models, share) = (workload::events(10_000)?, self.through / READINGS);
        let mut events = (0..).zip(models.iter().cycle()).map(|(number, model)| {
            let event = Event::raw_json(model.event_type(), model.payload().to_vec())?;
            Ok(event.with_key(model.key().unwrap_or("-")).with_id(format!("{number:036}")))
        });

        let lagging = 3 * self.keep;
        let reader = tokio::spawn(read(log.clone(), share * READINGS + lagging));
        let mut appender = log.appender(STREAM).await?;
        let mut report =
            String::from("| Appended | Retained | MB on disk | Events/s |\n|---|---|---|---|\n");
        for reading in 1..=READINGS {
            let began = Instant::now();
            appender.send_all(&mut futures::stream::iter(events.by_ref().take(share))).await?;
            let rate = share as f64 / began.elapsed().as_secs_f64();
            let (retained, size) =
                (log.stream(STREAM).await?.events(), scratch.bytes().await? / 1_000_000);
            writeln!(report, "| {} | {retained} | {size} | {rate:.0} |", reading * share)?;
        }

        log.pause_group(STREAM, GROUP).await?;
        appender.send_all(&mut futures::stream::iter(events.take(lagging))).await?;
        let held = log.trim(STREAM).await?.retained;
        log.resume_group(STREAM, GROUP).await?;
        let seen = reader.await??;
        let missing = seen.iter().filter(|&&seen| !seen).count();
        ensure!(missing == 0, "{missing} events did not arrive");
        write!(
            report,
            "\nWith the group paused for {lagging} more, the stream kept {held}. It got all {}.",
            seen.len()
        )?;
        Ok(report)
    }
}

/// Acks until it has had `count` different events. Says which came.
async fn read(log: Log, count: usize) -> Result<Vec<bool>> {
    let (mut consumer, mut seen, mut left) =
        (log.consumer(STREAM, GROUP).await?, vec![false; count], count);
    // Only a lost event makes it wait this long.
    while left > 0
        && let Ok(Some(delivery)) =
            tokio::time::timeout(Duration::from_mins(5), consumer.next()).await
    {
        left -= usize::from(!std::mem::replace(&mut seen[delivery.id().parse::<usize>()?], true));
        delivery.ack();
    }
    Ok(seen)
}

#[derive(Debug, clap::Args)]
pub(crate) struct Lag {
    #[command(flatten)]
    place: Place,
    /// Events in the small database.
    #[arg(long, default_value_t = 50_000)]
    small: u64,
    /// Events in the large one.
    #[arg(long, default_value_t = 5_000_000)]
    large: u64,
}

/// Timings of each database. They take turns, so that both meet the same conditions.
const TIMINGS: usize = 301;

impl Lag {
    pub(crate) async fn run(self) -> Result<String> {
        let (small, large) = (self.place.create().await?, self.place.create().await?);
        let report = self.measure([small.log(), large.log()]).await;
        small.remove().await?;
        large.remove().await?;
        report
    }

    async fn measure(&self, logs: [&Log; 2]) -> Result<String> {
        fill(logs[0], self.small).await?;
        fill(logs[1], self.large).await?;
        let (small, large) = (self.small, self.large);
        let mut report =
            format!("| Call | ms at {small} | ms at {large} | Ratio |\n|---|---|---|---|");
        let lag = medians(logs, async |log| Ok(log.lag(STREAM, GROUP).await.map(drop)?)).await?;
        let overview = medians(logs, async |log| {
            for stream in log.streams().await? {
                log.lags(&stream.name).await?;
            }
            Ok(())
        });
        for (call, [small, large]) in
            [("one group's lag", lag), ("every stream and lag", overview.await?)]
        {
            write!(report, "\n| {call} | {small:.2} | {large:.2} | {:.2} |", large / small)?;
        }
        Ok(report)
    }
}

/// Makes a stream with one group at its start, one halfway and one at its end.
async fn fill(log: &Log, count: u64) -> Result<()> {
    log.create_stream(STREAM).partitions(PARTITIONS).await?;
    log.create_group(STREAM, "behind").await?;
    for (group, numbers) in [(GROUP, 0..count / 2), ("ahead", count / 2..count)] {
        let events = futures::stream::iter(numbers).map(|number| Event::json("tick", &number));
        events.forward(log.appender(STREAM).await?).await?;
        log.create_group(STREAM, group).start(Start::End).await?;
    }
    let some = log.consumer(STREAM, GROUP).await?.take(1000);
    some.for_each(async |delivery| delivery.retry_after(Duration::from_hours(1), "later")).await;
    Ok(())
}

/// The median milliseconds that `call` takes on each log.
async fn medians(logs: [&Log; 2], call: impl AsyncFn(&Log) -> Result<()>) -> Result<[f64; 2]> {
    let mut timings = [const { Vec::new() }; 2];
    for _ in 0..TIMINGS {
        for (log, timings) in logs.iter().zip(&mut timings) {
            let began = Instant::now();
            call(log).await?;
            timings.push(began.elapsed());
        }
    }
    Ok(timings.map(|mut all| all.select_nth_unstable(TIMINGS / 2).1.as_secs_f64() * 1000.0))
}
