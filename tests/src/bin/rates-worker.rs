//! A process for tests to kill. It works on the rates at one URL until it has caught up, and prints
//! the id of each before that work is committed.
//!
//! `rates-worker FROM` sums them there; `rates-worker FROM TO` forwards them.

#![allow(clippy::print_stdout, reason = "the test reads it")]

use rheo_core::{Result, prelude::*};
use rheo_tests::totals::{Database, RATES, TOTALS};

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let urls: Vec<String> = std::env::args().skip(1).collect();
    let from = Database::open(&urls[0]).await;
    let log = from.log();
    if let Some(to) = urls.get(1) {
        let sink = Database::open(to).await.log().appender(RATES).await?;
        let copy = |(), record: &Record| {
            println!("{}", record.id());
            Ok([record.event().clone()])
        };
        let consumer = log.consumer(RATES, TOTALS).until_caught_up().await?;
        consumer.in_batches(500).pipe(sink, "forward", copy).await?;
    } else {
        let projector = from.projector(|records: &[Record]| {
            records.iter().for_each(|record| println!("{}", record.id()));
            Ok(())
        });
        log.runner(RATES).with(projector).until_caught_up().await?.finished().await?;
    }
    log.close().await
}
