//! The calls that one event costs at an everyday rate, counted on the wire.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join;
use rheo_core::Event;
use tokio::time::{interval, sleep};

use crate::{
    databases::{self, Backend, Database, STREAM},
    drive::{self, GROUP},
    lab::Lab,
    proxy::Proxy,
    report::{Finding, Sheet, Target, Unit},
    rounds::{Side, interleave},
    tally::Tally,
    workload,
};

/// 100 events a second.
const PERIOD: Duration = Duration::from_millis(10);
const EVENTS: usize = 200;

/// Events before the count begins, which open connections and prepare statements.
const WARM_UP: usize = 50;

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let events = workload::events(WARM_UP + lab.size.count(EVENTS))?;
    let side = |processes| {
        let events = &events;
        Side::new("Rheo", async move || {
            lab.with_database(Backend::Postgres, async |it| count(it, processes, events).await)
                .await
        })
    };
    let [two, one] = interleave(lab.size.rounds, [side(2), side(1)]).await?;
    for (whose, series, most) in [("two processes", two, 3.5), ("one process", one, 2.5)] {
        let work = format!("Append to stored ack at 100/s, in {whose}");
        sheet.add(Finding::new(work, Unit::CallsPerEvent, &series).target(Target::Ceiling(most)));
    }
    Ok(())
}

async fn count(database: &dyn Database, processes: usize, events: &[Event]) -> Result<f64> {
    database.log().create_stream(STREAM).await?;
    database.log().create_group(STREAM, GROUP).await?;
    let (proxy, address) = Proxy::for_url(&database.address()).await;
    let producer = databases::open(&address).await?;
    let consumer =
        if processes == 1 { producer.clone() } else { databases::open(&address).await? };

    let tally = Tally::expecting(events);
    let produce = async {
        // The consumer starts listening meanwhile.
        sleep(PERIOD * 10).await;
        let (mut ticks, mut before) = (interval(PERIOD), 0);
        for (index, event) in events.iter().enumerate() {
            ticks.tick().await;
            before = if index == WARM_UP { proxy.requests() } else { before };
            producer.append(STREAM, [event.clone()]).await?;
        }
        Ok(before)
    };
    let consume = drive::consume(consumer.clone(), GROUP.into(), tally.clone(), Duration::ZERO);
    let (before, ()) = tally.watch(try_join(produce, consume)).await?;
    let calls = proxy.requests() - before;
    drive::check_settled(database.log(), GROUP).await?;
    try_join(producer.close(), consumer.close()).await?;
    Ok(calls as f64 / (events.len() - WARM_UP) as f64)
}
