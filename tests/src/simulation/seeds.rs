//! Many runs, and a watch on each.

use std::{
    fmt,
    ops::Range,
    panic,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use super::run;

/// A run takes milliseconds. One that takes this long is spinning with its clock at a standstill.
const LIVELOCK: Duration = Duration::from_secs(60);

/// Failures after which the seeds stop.
const ENOUGH: usize = 20;

/// What a range of seeds led to.
#[derive(Debug, Default)]
pub struct Summary {
    /// How many seeds passed.
    pub passed: u64,
    /// The seeds that did not, each with what went wrong.
    pub failures: Vec<(u64, String)>,
    /// Events stored, in all runs.
    pub events: u64,
    /// Deliveries, in all runs.
    pub deliveries: u64,
    /// Events that took effect in processors, in all runs.
    pub processed: u64,
    /// Calls to the store, in all runs.
    pub calls: u64,
    /// Faults that struck, in all runs.
    pub faults: u64,
}

/// Plays each of `seeds`, on as many threads as there are cores. Even a run that never ends is named.
pub fn run_seeds(seeds: Range<u64>) -> Summary {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    // Each thread takes every nth seed, so the results can be read in order.
    let spawn = |offset| {
        let (sender, results) = mpsc::channel();
        let mut runs = seeds.clone().skip(offset).step_by(threads).map(|seed| {
            let run = panic::catch_unwind(|| run(seed)).ok()?;
            Some((run.report, run.processed, run.calls, run.faults))
        });
        thread::spawn(move || runs.try_for_each(|result| sender.send(result).ok()));
        results
    };
    let results: Vec<_> = (0..threads).map(spawn).collect();

    let mut summary = Summary::default();
    for (seed, results) in seeds.zip(results.iter().cycle()) {
        match results.recv_timeout(LIVELOCK) {
            Ok(Some((report, processed, calls, faults))) if report.is_clean() => {
                summary.passed += 1;
                summary.events += report.counts.stored;
                summary.deliveries += report.counts.deliveries;
                summary.processed += processed;
                summary.calls += calls;
                summary.faults += faults;
            }
            Ok(Some((report, ..))) => summary.failures.push((seed, report.to_string())),
            Ok(None) => summary.failures.push((seed, "it panicked".to_owned())),
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                summary.failures.push((seed, "a livelock: virtual time has stopped".to_owned()));
                break;
            }
        }
        if summary.failures.len() == ENOUGH {
            break;
        }
    }
    summary
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { passed, failures, events, deliveries, processed, calls, faults } = self;
        for (seed, why) in failures {
            writeln!(f, "seed {seed} failed:\n{why}")?;
            writeln!(
                f,
                "rerun: RHEO_SEEDS={seed} cargo test -p rheo-tests --test simulation every_seed\n"
            )?;
        }
        write!(
            f,
            "{passed} seeds passed and {} failed; {events} events, {deliveries} deliveries, \
             {processed} processed, {calls} store calls, {faults} faults",
            failures.len()
        )
    }
}
