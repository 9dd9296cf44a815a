//! The peak memory of a process that appends a backlog and then consumes it.

use anyhow::{Result, ensure};
use futures::stream;
use rheo_core::{limits::DEFAULT_PAYLOAD_BYTES, prelude::*};

use crate::{
    databases::{self, Backend, STREAM},
    drive::{self, GROUP},
    lab::Lab,
    process,
    report::{Finding, Series, Sheet, Target, Unit},
    workload,
};

/// The smaller backlog. It is several times what any of Rheo's buffers holds.
const BACKLOG: usize = 50_000;

/// Together they are twice the ceiling, so a process that held on to them would be found out.
const LARGE_EVENTS: usize = 128;

/// What counts as flat. Ten times the backlog, if any share of it were held, would go far past it.
const FLAT: Target = Target::AtMost(1.25);

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>, backend: Backend) -> Result<()> {
    let peak = async |count: usize, options: &[&str]| {
        let label = format!("Itself with {count} events");
        eprintln!("  {count} events");
        lab.with_database(backend, async |database| {
            let (address, count) = (database.address(), count.to_string());
            let arguments = [&["memory-child", &address, &count], options].concat();
            Ok(Series::new(label, [process::ask(&arguments).await?]))
        })
        .await
    };
    let backlog = lab.size.count(BACKLOG);
    let (small, tenfold) = (peak(backlog, &[]).await?, peak(10 * backlog, &[]).await?);
    let count = (LARGE_EVENTS as f64 * lab.size.scale).ceil() as usize;
    let large = peak(count, &["--large"]).await?;

    let finding = |work: &str, series| {
        Finding::new(format!("Memory on {}, {work}", backend.name()), Unit::Mebibytes, series)
    };
    let tenfold = finding(&format!("{} events", 10 * backlog), &tenfold);
    sheet.add(tenfold.clone().beside(small).target(FLAT));
    sheet.add(tenfold.target(Target::Ceiling(64.0)));
    sheet.add(finding(&format!("{count} of 4 MiB"), &large).target(Target::Ceiling(256.0)));
    sheet.note("Peak resident memory, from one run of each.");
    Ok(())
}

/// The process that is measured.
#[derive(Debug, clap::Args)]
pub(crate) struct Child {
    address: String,
    events: usize,
    #[arg(long)]
    large: bool,
}

impl Child {
    /// Returns its peak memory in MiB. It keeps nothing for each event, as a tally would.
    pub(crate) async fn run(self) -> Result<f64> {
        let log = databases::open(&self.address).await?;
        log.create_stream(STREAM).await?;
        log.create_group(STREAM, GROUP).await?;
        let events: Box<dyn Iterator<Item = rheo_core::Result<Event>>> = if self.large {
            Box::new(workload::large(DEFAULT_PAYLOAD_BYTES))
        } else {
            Box::new(workload::endless())
        };
        let mut sent = Checksum::default();
        let events = stream::iter(events.take(self.events));
        let events = events.inspect_ok(|event| sent.add(event.payload()));
        events.forward(log.appender(STREAM).await?).await?;

        let mut consumer = log.consumer(STREAM, GROUP).until_caught_up().await?;
        let mut seen = Checksum::default();
        while let Some(delivery) = consumer.next().await {
            seen.add(delivery.payload());
            delivery.ack();
        }
        consumer.control().closed().await?;
        ensure!(seen == sent, "{seen:?} came of {sent:?}");
        drive::check_settled(&log, GROUP).await?;
        log.close().await?;
        process::peak_memory()
    }
}

/// Tells one set of payloads from another, in whatever order they come.
#[derive(Debug, Default, PartialEq, Eq)]
struct Checksum {
    events: usize,
    bytes: usize,
    hashes: u64,
}

impl Checksum {
    fn add(&mut self, payload: &[u8]) {
        self.events += 1;
        self.bytes += payload.len();
        self.hashes ^= fastrand::Rng::with_seed(workload::number(payload) as u64).u64(..);
    }
}
