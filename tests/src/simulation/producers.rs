//! Clients that append, in each of the ways that there are.

use std::{sync::Arc, time::Duration};

use futures::SinkExt;
use rheo_core::{ErrorKind, Event, Log, Result};

use super::{
    behaviour::Behaviour,
    database::{KeyEvent, START_TIME},
    process::Process,
    random::{one_in, percent, pick, up_to, wait},
    scenario::{Mix, TYPES},
    world::{STREAM, World},
};
use crate::history::Via;

/// How far into a run the long waits end, and over how long a time they do.
pub(super) const LONG_WAIT: Duration = Duration::from_hours(1);
pub(super) const WAIT_SPREAD: Duration = Duration::from_secs(8);

pub(super) async fn produce(process: Arc<Process>, log: Log) {
    let (world, _task) = (&process.world, process.world.begin_task());
    while world.has_faults() {
        let events = new_events(world, pick(world.scenario.batch_sizes));
        if events.is_empty() {
            return;
        }
        let rest = up_to(world.scenario.fault_phase * events.len() as u32 / world.scenario.events);
        let result = match fastrand::u32(..10) {
            0..=2 => batch(&process, &log, events).await,
            3..=5 => sink(&process, &log, events).await,
            6 => one_by_one(&process, &log, events).await,
            7 => conditional(&process, &log, events).await,
            _ => side_by_side(&process, &log, events).await,
        };
        result.unwrap_or_else(|error| world.check_error("appending", &error));
        wait(rest).await;
    }
}

/// Up to `count` new events, while the fault phase has any left. Some such batches have one key.
fn new_events(world: &World, count: u32) -> Vec<Event> {
    let scenario = &world.scenario;
    let count = count.min(scenario.events.saturating_sub(world.state().events_made));
    let any_key = || format!("k{}", fastrand::u32(..scenario.keys));
    let shared = one_in(4).then(any_key);
    let event = |_| {
        let key = shared.clone().or_else(|| (!one_in(8)).then(any_key));
        new_event(world, pick(&TYPES), key.as_deref(), behaviour(world))
    };
    (0..count).map(event).collect()
}

fn behaviour(world: &World) -> Behaviour {
    let (scenario, now) = (&world.scenario, world.database.elapsed());
    let Mix { short_wait, long_wait: long, rejected } = scenario.mix;
    if percent(scenario.rates.failure / 3) {
        Behaviour::Fail
    } else if percent(rejected) {
        Behaviour::Reject
    } else if percent(long) {
        long_wait()
    } else if percent(short_wait) {
        Behaviour::WaitUntil(now + up_to(scenario.lease * pick(&[1, 4])))
    } else {
        Behaviour::Succeed
    }
}

pub(super) fn long_wait() -> Behaviour {
    Behaviour::WaitUntil(LONG_WAIT + up_to(WAIT_SPREAD))
}

pub(super) fn new_event(world: &World, kind: &str, key: Option<&str>, does: Behaviour) -> Event {
    let number = world.state().events_made;
    world.state().events_made += 1;
    let event = Event::json(kind, &does).unwrap().with_id(format!("e{number}"));
    let event = event.with_time(START_TIME + Duration::from_secs(number.into()));
    key.into_iter().fold(event, Event::with_key)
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

/// Makes calls of one or two events at once, most with conditions, so that they share commits.
async fn side_by_side(process: &Process, log: &Log, events: Vec<Event>) -> Result<()> {
    let calls = events.chunks(fastrand::usize(1..=2)).map(|events| async move {
        match one_in(4) {
            true => batch(process, log, events.to_vec()).await,
            false => conditional(process, log, events.to_vec()).await,
        }
    });
    futures::future::join_all(calls).await.into_iter().collect()
}

/// Expects the key's last event as it is now, or a stale one. What is refused must leave nothing behind.
async fn conditional(process: &Process, log: &Log, events: Vec<Event>) -> Result<()> {
    let key = events[0].key().unwrap_or("k0").to_owned();
    let events: Vec<_> = events.into_iter().map(|event| event.with_key(&key)).collect();
    let history = || process.world.database.history(&key);
    let last = history().into_iter().rev().nth(usize::from(one_in(3))).map(|it| it.position);
    let sending = process.recorder.sending(Via::Atomic, &events);
    let append = log.append(STREAM, events);
    let result = match last {
        Some(last) => append.if_last(&key, last).await,
        None => append.if_new(&key).await,
    };
    sending.answered(&result);

    let history = history();
    let is_true = match &result {
        // No event that is still retained came between.
        Ok(answers) => !history.iter().any(|it| {
            let is_earlier = answers.iter().all(|answer| it.position < answer.position());
            it.is_retained && Some(it.position) > last && is_earlier
        }),
        // The key has moved on, or lost its last event to a trim.
        Err(error) if error.kind() == ErrorKind::Conflict => {
            let expected = last.map(|position| KeyEvent { position, is_retained: true });
            history.last() != expected.as_ref() || process.world.state().stream_deleted
        }
        Err(error) => return Err(error.clone()),
    };
    if !is_true {
        let answer = format_args!("a condition on {key:?} at {last:?} was answered {result:?}");
        process.recorder.broke(format_args!("{answer}, but the key has {history:?}"));
    }
    Ok(())
}
