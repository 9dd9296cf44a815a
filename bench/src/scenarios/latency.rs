//! The time from appending an event to its handler, at a steady rate.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{
    channel::mpsc::{UnboundedReceiver, unbounded},
    future::try_join,
};
use hdrhistogram::Histogram;
use rheo_core::prelude::*;
use sqlx::{
    Connection, Executor, PgConnection,
    postgres::{PgBindIterExt, PgListener},
};
use tokio::time::interval;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    databases::{self, Backend, Database, STREAM},
    drive::GROUP,
    lab::Lab,
    report::{Finding, Sheet, Target, Unit},
    rounds::{Side, interleave},
    tally::Tally,
    workload,
};

/// 1,000 events a second.
const PERIOD: Duration = Duration::from_millis(1);
const EVENTS: usize = 3300;

/// The first of this many parts of a round opens connections and prepares statements, and is not
/// counted.
const WARM_UP: usize = 11;

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let finding = measure(lab, sheet).await?;
    sheet.add(finding);
    Ok(())
}

pub(super) async fn measure(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<Finding> {
    let (events, url) = (workload::events(lab.size.count(EVENTS))?, lab.postgres_url().await);
    let sides = [
        Side::new("Rheo", async || {
            lab.with_database(Backend::Postgres, async |it| through_rheo(it, &events).await).await
        }),
        Side::new("Bare INSERT, NOTIFY, SELECT", async || bare(&url, &events).await),
    ];
    let [rheo, bare] = interleave(lab.size.rounds, sides).await?;
    let finding = Finding::new("Append to handler at 1,000/s, p99", Unit::Milliseconds, &rheo);
    sheet.note(format!("{} events. The producer and the consumer share no log.", events.len()));
    Ok(finding.beside(bare).target(Target::AtMost(3.0)))
}

/// The consumer has a log of its own, so that it hears of events through the database alone.
async fn through_rheo(database: &dyn Database, events: &Arc<[Event]>) -> Result<f64> {
    database.log().create_stream(STREAM).await?;
    database.log().create_group(STREAM, GROUP).await?;
    let appender = database.log().appender(STREAM).await?;
    let other = databases::open(&database.address()).await?;
    let mut consumer = other.consumer(STREAM, GROUP).await?;
    let write = async |due: UnboundedReceiver<Event>| Ok(due.map(Ok).forward(appender).await?);
    let read = async move |arrivals: &mut Arrivals| {
        while !arrivals.tally.is_complete()
            && let Some(delivery) = consumer.next().await
        {
            arrivals.see(delivery.payload());
            delivery.ack();
        }
        Ok(())
    };
    let p99 = p99(events, write, read).await?;
    other.close().await?;
    Ok(p99)
}

/// The least that could carry an event: no claim, no ack, and one index. Whatever falls due during
/// one commit shares the next, so a slow disk builds up no queue.
async fn bare(url: &str, events: &Arc<[Event]>) -> Result<f64> {
    let mut writer = PgConnection::connect(url).await?;
    let mut reader = PgConnection::connect(url).await?;
    let table = "DROP TABLE IF EXISTS bare;
                 CREATE TABLE bare (id bigserial PRIMARY KEY, payload bytea NOT NULL)";
    writer.execute(table).await?;
    // A plan made while the table is empty would go on scanning all of it.
    reader.execute("SET enable_seqscan = off").await?;
    let mut listener = PgListener::connect(url).await?;
    listener.listen("bare").await?;

    let write = async |due: UnboundedReceiver<Event>| {
        let sql = "WITH new AS (INSERT INTO bare (payload) SELECT unnest($1))
                   SELECT pg_notify('bare', '')";
        let mut batches = due.ready_chunks(events.len());
        while let Some(batch) = batches.next().await {
            let payloads = batch.iter().map(Event::payload).bind_iter();
            sqlx::query(sql).bind(payloads).execute(&mut writer).await?;
        }
        Ok(())
    };
    let read = async |arrivals: &mut Arrivals| {
        let (sql, mut last) = ("SELECT id, payload FROM bare WHERE id > $1 ORDER BY id", 0);
        while !arrivals.tally.is_complete() {
            listener.recv().await?;
            while listener.next_buffered().is_some() {}
            let select = sqlx::query_as::<_, (i64, Vec<u8>)>(sql).bind(last);
            for (id, payload) in select.fetch_all(&mut reader).await? {
                arrivals.see(&payload);
                last = id;
            }
        }
        Ok(())
    };
    p99(events, write, read).await
}

/// When each event reached its handler.
struct Arrivals {
    tally: Arc<Tally>,
    times: Vec<(usize, Instant)>,
}

impl Arrivals {
    fn see(&mut self, payload: &[u8]) {
        self.times.push((workload::number(payload), Instant::now()));
        self.tally.see(payload);
    }
}

/// Milliseconds from handing an event to `write` until `read` sees it. Events fall due whether or
/// not earlier ones are through, so a stall counts against every event that it delays.
async fn p99(
    events: &Arc<[Event]>,
    write: impl AsyncFnOnce(UnboundedReceiver<Event>) -> Result<()>,
    read: impl AsyncFnOnce(&mut Arrivals) -> Result<()>,
) -> Result<f64> {
    let tally = Tally::expecting(events);
    let mut arrivals = Arrivals { tally: tally.clone(), times: Vec::with_capacity(events.len()) };
    let ((sender, due), paced) = (unbounded(), events.clone());
    let pacer = AbortOnDropHandle::new(tokio::spawn(async move {
        let (mut ticks, mut sent) = (interval(PERIOD), Vec::with_capacity(paced.len()));
        for event in paced.iter() {
            ticks.tick().await;
            sent.push(Instant::now());
            sender.unbounded_send(event.clone())?;
        }
        anyhow::Ok(sent)
    }));
    tally.watch(try_join(write(due), read(&mut arrivals))).await?;

    let (sent, mut micros) = (pacer.await??, Histogram::<u64>::new(3)?);
    for (number, arrived) in arrivals.times {
        if number >= events.len() / WARM_UP {
            micros.record((arrived - sent[number]).as_micros().try_into()?)?;
        }
    }
    Ok(micros.value_at_quantile(0.99) as f64 / 1000.0)
}
