//! Clients that consume, with handlers that do all that handlers do.

use std::{
    future::pending,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use rheo_core::{Consumer, ErrorKind, Log, Result, Start, Verdict};
use tokio::time::sleep;

use super::{
    behaviour::Behaviour,
    load::SLOW_EVENTS,
    process::Process,
    random::{millis, one_in, percent, pick, up_to, wait},
    scenario::Workload,
    world::STREAM,
};
use crate::history::{Fact, Held};

/// Runs one consumer after another, for as long as the group and the process last.
pub(super) async fn consume(process: Arc<Process>, log: Log, group: String) {
    let world = &process.world;
    while !process.state().closing && !world.state().groups[&group].deleted {
        let registered = world.register_consumer(process.id, &group);
        // Such a consumer would sit out a long wait, and take no later event meanwhile.
        let may_catch_up = world.has_faults() && world.scenario.mix.long_wait == 0;
        let result = match may_catch_up && one_in(5) {
            true => catch_up(&process, &log, &group).await,
            false => follow(&process, &log, &group).await,
        };
        drop(registered);
        result.unwrap_or_else(|error| world.check_error("consuming", &error));
        sleep(world.scenario.lease / 4).await;
    }
}

async fn join(process: &Process, log: &Log, group: &str, to_the_end: bool) -> Result<Consumer> {
    let builder = log.consumer(STREAM, group).name("worker");
    let builder = builder.poll_interval(process.world.scenario.poll_interval);
    let consumer = if to_the_end { builder.until_caught_up() } else { builder }.await?;
    process.state().controls.push(consumer.control());
    Ok(consumer)
}

/// Consumes until this consumer is stopped, gently or not. That happens only in the fault phase.
async fn follow(process: &Process, log: &Log, group: &str) -> Result<()> {
    let world = &process.world;
    let consumer = join(process, log, group, false).await?;
    let control = consumer.control();
    let work = async {
        match world.scenario.workload {
            Workload::Crashes => work(process, group, consumer, 2 * SLOW_EVENTS).await,
            _ if one_in(4) => work_in_batches(process, group, consumer).await,
            _ => work(process, group, consumer, pick(&[1, 1, 3, 16])).await,
        }
    };
    let signal = async {
        sleep(up_to(world.scenario.fault_phase * 3)).await;
        if !world.has_faults() {
            pending().await
        }
    };
    if one_in(2) {
        return control.run_until(work, signal, up_to(world.scenario.lease)).await.map(drop);
    }
    tokio::select! {
        biased;
        () = signal => {}
        () = work => {}
    }
    control.closed().await
}

/// A consumer that ends by itself vouches for all that was there when it began.
async fn catch_up(process: &Process, log: &Log, group: &str) -> Result<()> {
    let (world, _task) = (&process.world, process.world.begin_task());
    let began = process.recorder.now();
    let heads = log.stream(STREAM).await?.partitions.into_iter().map(|it| it.head).collect();
    let consumer = join(process, log, group, true).await?;
    let (control, leaks) = (consumer.control(), world.state().leaked.len());
    work(process, group, consumer, 1).await;
    control.closed().await?;
    if !process.state().closing && world.state().leaked.len() == leaks {
        let (group, frontiers) = (group.to_owned(), heads);
        process.recorder.record(Fact::Lag { group, began, frontiers, lag: 0, missed: 0 });
    }
    Ok(())
}

async fn work(process: &Process, group: &str, consumer: Consumer, at_once: usize) {
    let pace = millis(&[0, 0, 2, 20]);
    let held = consumer.map(|delivery| process.recorder.delivered(group, delivery));
    held.for_each_concurrent(at_once, |held| handle(process, held, pace)).await;
}

/// Settles each batch in order, or all at once and so in any order.
async fn work_in_batches(process: &Process, group: &str, consumer: Consumer) {
    let (pace, at_once) = (millis(&[0, 0, 2]), pick(&[1, 1, 8]));
    let batches = consumer.in_batches(pick(&[2, 8]));
    let batches =
        batches.map(|it| process.recorder.delivered_together(group, it.into_iter().collect()));
    let settle = |batch| {
        stream::iter(batch).for_each_concurrent(at_once, move |held| handle(process, held, pace))
    };
    batches.for_each_concurrent(pick(&[1, 2]), settle).await;
}

async fn handle(process: &Process, held: Held, pace: Duration) {
    let world = &process.world;
    let (rates, lease) = (world.rates(), world.scenario.lease);
    world.state().deliveries += 1;
    world.check_delivered(&held);
    world.state().awaited.remove(held.id());
    wait(up_to(pace)).await;
    let behaviour = Behaviour::of(&held);
    match behaviour {
        Behaviour::Slow => sleep(lease / 2).await,
        Behaviour::Kill => return process.crash(),
        _ => {}
    }
    if percent(rates.slow_handler) {
        for _ in 0..fastrand::u32(1..12) {
            sleep(lease / 6).await;
            if !held.is_live() && one_in(2) {
                break;
            }
        }
    }
    if percent(rates.mishandled) {
        return match fastrand::u32(..7) {
            0..=2 => drop(held),
            3 | 4 => drop(catch_unwind(AssertUnwindSafe(move || {
                let _unwound = held;
                resume_unwind(Box::new("the handler panics"));
            }))),
            5 => world.state().leaked.push(held),
            _ => process.crash(),
        };
    }
    let verdict = match percent(world.rates().failure) {
        true => failure(lease),
        false => behaviour.verdict(held.id(), held.is_redriven(), world.database.elapsed()),
    };
    if !one_in(3) {
        return held.settle(verdict);
    }
    if let Err(error) = held.settle_confirmed(verdict).await
        && error.kind() != ErrorKind::LeaseLost
    {
        world.check_error("confirming", &error);
    }
}

pub(super) fn failure(lease: Duration) -> Verdict {
    let delay = up_to(lease);
    match fastrand::u32(..6) {
        0 | 1 => Verdict::Retry("failed".into()),
        2 => Verdict::RetryAfter(delay, "busy".into()),
        3 => Verdict::Reject("rejected".into()),
        4 => Verdict::Release,
        _ => Verdict::Snooze(delay),
    }
}

/// Follows the stream with no group.
pub(super) async fn tail(process: Arc<Process>, log: Log) {
    let (recorder, reader) = (&process.recorder, process.recorder.now());
    let follow = async {
        let mut records = log.tail(STREAM).start(Start::Beginning).await?;
        while let Some(record) = records.try_next().await? {
            recorder.read(Some(reader), &[record]);
        }
        Ok(())
    };
    follow.await.unwrap_or_else(|error| process.world.check_error("tailing", &error));
}
