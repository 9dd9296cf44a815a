//! The `retention` command: the space that a stream takes as it ages under a policy.

use std::{
    env,
    fmt::Write,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rheo_core::prelude::*;

use crate::{
    databases::{Backend, Database, STREAM},
    lab::{Lab, Places},
    report::Size,
    workload,
};

const GROUP: &str = "reader";
const PARTITIONS: u32 = 4;

/// Readings of the size on disk in one run.
const READINGS: usize = 10;

#[derive(Debug, clap::Args)]
pub(crate) struct Retention {
    /// The backend. The run makes a schema or database on the server of RHEO_TEST_POSTGRES_URL or
    /// RHEO_TEST_MONGO_URL, and drops it. With no such variable, it starts a throwaway server.
    backend: Backend,
    /// Events that the policy keeps.
    #[arg(long, default_value_t = 100_000)]
    keep: usize,
    /// Events that pass through at full speed.
    #[arg(long, default_value_t = 2_000_000)]
    through: usize,
}

impl Retention {
    pub(crate) async fn run(self, size: Size, places: Places) -> Result<()> {
        let url = |variable| env::var(variable).ok().filter(|url| !url.is_empty());
        let (postgres, mongo) = (url("RHEO_TEST_POSTGRES_URL"), url("RHEO_TEST_MONGO_URL"));
        let lab = Lab::new(size, Places { postgres, mongo, ..places });
        let scaled =
            Self { keep: size.count(self.keep), through: size.count(self.through), ..self };
        let report = lab.with_database(self.backend, async |it| scaled.measure(it).await).await?;
        println!("{report}");
        Ok(())
    }

    async fn measure(&self, database: &dyn Database) -> Result<String> {
        let log = database.log();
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
                (log.stream(STREAM).await?.events(), database.bytes().await? / 1_000_000);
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
