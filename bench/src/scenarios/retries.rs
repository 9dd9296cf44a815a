//! Draining the backlog when some events fail once, and acks come out of order.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use rheo_core::prelude::*;

use crate::{
    databases::STREAM,
    drive::{self, GROUP},
    lab::Lab,
    report::{Finding, Sheet, Target},
    rounds::{Side, interleave, rate},
    tally::Tally,
};

/// One first attempt in this many fails.
const FAILING: u32 = 100;

/// Up to this many deliveries are settled in a random order, as that many handlers would finish.
const SHUFFLED: usize = 256;

const WHY: &str = "the benchmark fails some first attempts";

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    lab.with_backlog(async |database, events| {
        let log = database.log();
        let at_once = |delivery: Delivery| delivery.retry_after(Duration::ZERO, WHY);
        let sides = [
            Side::new("Rheo", async || drain(log, events, |it| it.retry(WHY)).await),
            Side::new("Its clean rate", async || drive::drain(log, Order::Any, events).await),
            Side::new("Rheo, with no delay", async || drain(log, events, at_once).await),
        ];
        let [rheo, clean, undelayed] = interleave(lab.size.rounds, sides).await?;
        let finding = Finding::rate("Consume with 1% retries, acks out of order", &rheo);
        sheet.add(finding.beside(clean.clone()).target(Target::AtLeast(0.6)));
        let finding = Finding::rate("Consume with those retries not delayed", &undelayed);
        sheet.add(finding.beside(clean).target(Target::AtLeast(0.8)));
        sheet.note("The clock includes the last retry's default delay, of a second or more.");
        Ok(())
    })
    .await
}

async fn drain(log: &Log, events: &[Event], fail: impl Fn(Delivery)) -> Result<f64> {
    log.create_group(STREAM, GROUP).await?;
    let (tally, mut random) = (Tally::expecting(events), Rng::with_seed(1));
    let work = async {
        // `until_caught_up` could end while a delivery that is about to fail is in hand.
        let consumer = log.consumer(STREAM, GROUP).await?;
        let control = consumer.control();
        let mut windows = pin!(consumer.ready_chunks(SHUFFLED).take_until(tally.completed()));
        while let Some(mut window) = windows.next().await {
            random.shuffle(&mut window);
            for delivery in window {
                if delivery.attempt() == 1 && random.u32(..FAILING) == 0 {
                    fail(delivery);
                } else {
                    tally.see(delivery.payload());
                    delivery.ack();
                }
            }
        }
        control.begin_close(Duration::ZERO);
        Ok(control.closed().await?)
    };
    let rate = tally.watch(rate(events.len(), work)).await?;
    drive::check_settled(log, GROUP).await?;
    log.delete_group(STREAM, GROUP).await?;
    Ok(rate)
}
