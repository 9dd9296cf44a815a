//! A process for tests to kill. It works on the rates at one URL until it has caught up, and prints
//! the id of each before that work is committed.
//!
//! `rates-worker FROM` sums them there; `rates-worker FROM TO` forwards them.
//! `rates-worker --orders LOG MODEL` hosts the processors of orders instead, and does not end.

#![allow(clippy::print_stdout, reason = "the test reads it")]

use std::time::Duration;

use rheo_core::{Result, prelude::*};
use rheo_tests::{
    orders::Expiry,
    totals::{Database, RATES, TOTALS, open_log},
};

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let urls: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, log, model] = &urls[..]
        && flag == "--orders"
    {
        return host_orders(&open_log(log).await, &Database::open(model).await).await;
    }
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

async fn host_orders(log: &Log, model: &Database) -> Result<()> {
    let expiry = Processor::workflow("expiry", Expiry(Duration::from_millis(200)));
    let [expiry, totals] = [expiry, model.projector(|_: &[Record]| Ok(()))]
        .map(|processor| processor.lease(Duration::from_secs(3)));
    Err(log.runner(RATES).with(expiry).with(totals).await?.halted().await)
}
