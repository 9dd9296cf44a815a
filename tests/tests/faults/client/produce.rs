//! Appends in each of the three ways at once: through a sink, in batches and through the outbox.

use std::time::Duration;

use fastrand::Rng;
use rheo_core::Event;
use rheo_tests::history::Via;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{Client, insist, passing};
use crate::STREAM;

/// Few enough that keys meet in flight all the time.
const KEYS: u32 = 200;
/// The longest pause between two appends of one sort.
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

pub(super) async fn run(client: &Client, mut random: Rng, rate: u32) {
    let mut source = |percent: u32| Source {
        client,
        random: random.fork(),
        rate: f64::from(rate * percent / 100),
        due: Instant::now(),
    };
    tokio::join!(sink(source(85)), batches(source(12)), outbox(source(3)));
}

async fn sink(mut source: Source<'_>) {
    let Client { database, recorder, .. } = source.client;
    // A sink that has failed refuses all later events, so it is replaced.
    'sinks: loop {
        let mut appender = insist(recorder, async || database.appender(STREAM).await).await;
        let sink = recorder.now();
        while let Some(events) = source.next().await {
            if passing(recorder, recorder.send(&mut appender, sink, events).await).is_none() {
                continue 'sinks;
            }
        }
        return;
    }
}

async fn batches(mut source: Source<'_>) {
    let Client { database, recorder, .. } = source.client;
    while let Some(events) = source.next().await {
        loop {
            let sending = recorder.sending(Via::Atomic, &events);
            let result = database.append(STREAM, events.clone()).await;
            sending.answered(&result);
            // Some failures are left as they are, so that the checker sees what became of them.
            let again = if passing(recorder, result).is_some() { 0.05 } else { 0.5 };
            if source.random.f64() >= again {
                break;
            }
        }
    }
}

async fn outbox(mut source: Source<'_>) {
    let Client { backend, database, recorder, .. } = source.client;
    while backend.has_outbox()
        && let Some(events) = source.next().await
    {
        let sending = recorder.sending(Via::Atomic, &events);
        let commit = source.random.f64() < 0.8;
        sending.ended(database.through_outbox(events, commit).await, Vec::new());
    }
}

/// Batches of new events, of random sizes and at a steady rate.
struct Source<'a> {
    client: &'a Client,
    random: Rng,
    /// Events a second.
    rate: f64,
    due: Instant,
}

impl Source<'_> {
    /// The next batch, unless it is time to stop.
    async fn next(&mut self) -> Option<Vec<Event>> {
        tokio::select! {
            biased;
            () = self.client.stopped() => return None,
            () = sleep_until(self.due) => {}
        }
        let pause = LONGEST_PAUSE.mul_f64(self.random.f64());
        self.due = Instant::now() + pause;
        let count = (pause.as_secs_f64() * self.rate).ceil() as usize;
        Some((0..count).map(|_| self.event()).collect())
    }

    fn event(&mut self) -> Event {
        let payload = json!({ "cents": self.random.u32(..), "reference": self.random.u64(..) });
        let event = Event::json("payment", &payload).unwrap();
        match self.random.u8(..10) {
            0 => event,
            _ => event.with_key(format!("account-{}", self.random.u32(..KEYS))),
        }
    }
}
