//! Clients that append, in each of the ways that there are.

use std::{sync::Arc, time::Duration};

use futures::SinkExt;
use rheo_core::{ErrorKind, Event, Log, Result};

use super::{
    database::DAWN,
    dice::{one_in, percent, pick, up_to, wait},
    process::Process,
    scenario::TYPES,
    world::{STREAM, World},
};
use crate::history::Via;

/// The payload of an event that no handler ever succeeds with.
pub(super) const POISON: &[u8] = b"poison";

pub(super) async fn produce(process: Arc<Process>, log: Log) {
    let (world, _errand) = (&process.world, process.world.errand());
    while world.is_stormy() {
        let events = invent(world, pick(&[1, 2, 4, 12]));
        if events.is_empty() {
            return;
        }
        let rest = up_to(world.scenario.storm * events.len() as u32 / world.scenario.events);
        let result = match fastrand::u32(..8) {
            0..=2 => batch(&process, &log, events).await,
            3..=5 => sink(&process, &log, events).await,
            6 => one_by_one(&process, &log, events).await,
            _ => conditional(&process, &log, events).await,
        };
        result.unwrap_or_else(|error| world.judge("appending", &error));
        wait(rest).await;
    }
}

/// Up to `count` new events, while the run has any left.
fn invent(world: &World, count: u32) -> Vec<Event> {
    let (scenario, mut state) = (&world.scenario, world.state());
    let numbers = state.events_made..scenario.events.min(state.events_made + count);
    state.events_made = numbers.end;
    let event = |number: u32| {
        let payload = if percent(scenario.rates.failure / 3) { POISON } else { b"fine" };
        let event = Event::bytes(pick(&TYPES), payload).with_id(format!("e{number}"));
        let event = event.with_time(DAWN + Duration::from_secs(number.into()));
        if one_in(8) {
            event
        } else {
            event.with_key(format!("k{}", fastrand::u32(..scenario.keys)))
        }
    };
    numbers.map(event).collect()
}

async fn batch(process: &Process, log: &Log, events: Vec<Event>) -> Result<()> {
    loop {
        let result = process.recorder.append(log, events.clone()).await;
        if !one_in(if result.is_ok() { 8 } else { 2 }) {
            return result.map(drop);
        }
    }
}

/// Goes on feeding while earlier events are being written, or failing.
async fn sink(process: &Process, log: &Log, events: Vec<Event>) -> Result<()> {
    let mut appender = log.appender(STREAM).await?;
    let (via, mut sendings) = (Via::Sink(process.recorder.now()), Vec::new());
    for event in events {
        sendings.push(process.recorder.sending(via, std::slice::from_ref(&event)));
        appender.feed(event).await?;
        if one_in(2) {
            wait(up_to(process.world.scenario.latency * 2)).await;
        }
    }
    let result = appender.flush().await;
    sendings.into_iter().for_each(|sending| sending.flushed(&result));
    result
}

async fn one_by_one(process: &Process, log: &Log, events: Vec<Event>) -> Result<()> {
    let appender = log.appender(STREAM).await?;
    let appends = events.into_iter().map(|event| async {
        let sending = process.recorder.sending(Via::Atomic, std::slice::from_ref(&event));
        let result = appender.append(event).await.map(|answer| vec![answer]);
        sending.answered(&result);
        result.map(drop)
    });
    futures::future::join_all(appends).await.into_iter().collect()
}

/// Most of these are refused, and must leave nothing behind.
async fn conditional(process: &Process, log: &Log, events: Vec<Event>) -> Result<()> {
    let key = events[0].key().unwrap_or("k0").to_owned();
    let events: Vec<_> = events.into_iter().map(|event| event.with_key(&key)).collect();
    let sending = process.recorder.sending(Via::Atomic, &events);
    let result = log.append(STREAM, events).if_new(key).await;
    sending.answered(&result);
    result.map(drop).or_else(|it| if it.kind() == ErrorKind::Conflict { Ok(()) } else { Err(it) })
}
