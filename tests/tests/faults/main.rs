//! Fault runs: real processes on real servers, judged by the history checker.
//!
//! The binary plays five parts, told apart by its environment: the test harness, one run on a disk
//! of its own, each of that run's [clients](client), an [HTTP replica](http::replica), and a reader
//! of the [WAL](wal). See docs/guarantees.md.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails, and it names the line")]
#![allow(clippy::print_stderr, reason = "a run reports its seed, its faults and its figures")]

mod client;
mod cluster;
mod database;
mod disk;
mod http;
mod orders;
mod pages;
mod restore;
mod sentinel;
mod storm;
mod wal;
mod worker;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use rheo_core::{scale_ledgers, unscale_searches};
use tokio::runtime::{Builder, Runtime};

use crate::{client::Orders, database::Backend, disk::Disk};

const STREAM: &str = "payments";

fn main() -> ExitCode {
    if let Some(orders) = Orders::given() {
        client::main(orders);
    }
    if let Some(orders) = http::replica::Orders::given() {
        http::replica::main(orders);
    }
    if let Some(orders) = wal::Orders::given() {
        orders.read();
    }
    let mut trials = Vec::new();
    for backend in Backend::ALL {
        let name = format!("{}::faults::a_storm_breaks_no_promise", backend.name());
        trials.push(Trial::test(name.clone(), move || {
            Disk::around(&name, |disk| runtime(None).block_on(storm::run(backend, disk)))
        }));
        let name = format!("{}::faults::a_restored_backup_is_reported", backend.name());
        trials.push(Trial::test(name, move || {
            runtime(None).block_on(restore::run(backend));
            Ok(())
        }));
        let name = format!("{}::faults::no_order_is_both_paid_and_cancelled", backend.name());
        trials.push(Trial::test(name, move || {
            runtime(None).block_on(orders::run(backend));
            Ok(())
        }));
    }
    let behind_http = [Backend::Sqlite, Backend::Postgres].into_iter();
    for backend in behind_http.chain(storm::is_long().then_some(Backend::Redis)) {
        let name = format!("{}::faults::killed_http_replicas_break_no_promise", backend.name());
        trials.push(Trial::test(name, move || {
            runtime(None).block_on(http::run(backend));
            Ok(())
        }));
    }
    for backend in [Backend::Sqlite, Backend::Postgres] {
        let name = format!("{}::faults::a_wal_capture_replays_to_its_table", backend.name());
        trials.push(Trial::test(name, move || {
            runtime(None).block_on(wal::run(backend));
            Ok(())
        }));
    }
    trials.push(Trial::test("redis::faults::a_failover_loses_nothing_or_is_reported", || {
        runtime(None).block_on(sentinel::run());
        Ok(())
    }));
    // One run keeps a small machine busy.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// `page_events` is for [`scale_ledgers`], on this thread and on the runtime's.
fn runtime(page_events: Option<usize>) -> Runtime {
    let scale = move || {
        scale_ledgers(page_events);
        // Short runs search for nearly every parked event, so that faults meet searches. Behind a
        // backlog of a million that is slower by far than the scans that real sizes would choose.
        if storm::is_long() {
            unscale_searches();
        }
    };
    scale();
    let mut builder = Builder::new_multi_thread();
    builder.on_thread_start(scale);
    builder.worker_threads(2).enable_all().build().unwrap()
}
