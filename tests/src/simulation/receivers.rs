//! Clients that consume with receipts, and settle each through any process.

use std::{sync::Arc, time::Duration};

use futures::{channel::oneshot, future::join_all};
use rheo_core::{ErrorKind, Log, Received, Result, Settled, Verdict};
use tokio::time::{Instant, sleep};

use super::{
    behaviour::Behaviour,
    consumers::failure,
    process::Process,
    random::{one_in, percent, pick, up_to},
    scenario::Workload,
    world::STREAM,
};
use crate::history::{Exit, Seen};

/// Added to a process's id, so that no snapshot counts as its receiver's. A receiver hears of a change
/// to its leases only by being done with them.
const RECEIVER: u32 = 1 << 31;

/// Receives for as long as the group and the process last, but stays out of a load phase's budgets.
pub(super) async fn receive(process: Arc<Process>, log: Log, group: String) {
    let world = &process.world;
    while !process.state().closing && !world.state().groups[&group].deleted {
        let wait = match world.has_faults() {
            true => up_to(world.scenario.lease * pick(&[0, 2])),
            false if world.scenario.workload == Workload::Light => Duration::from_secs(2),
            false => return,
        };
        let registered = world.register_consumer(process.id + RECEIVER, &group);
        let received = log.receive(STREAM, &group).max(pick(&[1, 3, 16])).wait(wait);
        let received = tokio::select! {
            biased;
            received = received.into_future() => received,
            () = sleep(up_to(wait)), if percent(world.rates().mishandled) => Ok(Vec::new()),
        };
        let received = received.inspect_err(|error| world.check_error("receiving", error));
        let (failed, received) = (received.is_err(), received.unwrap_or_default());
        join_all(received.iter().map(|event| handle(&process, &group, event))).await;
        drop(registered);
        if failed || received.is_empty() && world.has_faults() {
            sleep(world.scenario.lease / 4).await;
        }
    }
}

async fn handle(process: &Process, group: &str, event: &Received) {
    let world = &process.world;
    let (rates, lease, receipt) = (world.rates(), world.scenario.lease, event.receipt());
    let until = Instant::now() + event.lease_left();
    let mut leased = process.recorder.leased(group, Seen::of(event), event.is_redriven(), until);
    world.state().deliveries += 1;
    for _ in 0..if percent(rates.slow_handler) { fastrand::u32(1..6) } else { 0 } {
        sleep(up_to(lease)).await;
        let (asked, length) = (Instant::now(), up_to(lease));
        let extend = async move |log: Log, group: String| {
            log.extend(STREAM, &group, [receipt], Some(length)).await
        };
        if anywhere(process, group, extend).await == Ok(Settled::Applied) {
            leased.extended(asked + length);
        }
    }
    if percent(rates.mishandled) {
        leased.settling(Exit::Dropped);
        return;
    }
    let verdict = match percent(rates.failure) {
        true => failure(lease),
        false => {
            Behaviour::of(event).verdict(event.id(), event.is_redriven(), world.database.elapsed())
        }
    };
    if let Verdict::Snooze(delay) | Verdict::RetryAfter(delay, _) = &verdict {
        leased.delaying(*delay);
    }
    // A stale receipt that got past the fence would take the event from its next holder.
    let verdict = if leased.settling(Exit::from(&verdict)) { verdict } else { Verdict::Release };
    let settle =
        async move |log: Log, group: String| log.settle(STREAM, &group, [receipt], verdict).await;
    leased.answered(anywhere(process, group, settle).await);
}

/// Has some process make a call about one receipt. That process may die before it answers.
async fn anywhere<F>(
    process: &Process,
    group: &str,
    call: impl FnOnce(Log, String) -> F,
) -> Result<Settled, ErrorKind>
where
    F: Future<Output = Result<Vec<Settled>>> + Send + 'static,
{
    let (world, (answer, answered)) = (&process.world, oneshot::channel());
    let mut hosts = world.processes();
    hosts.retain(|host| host.id == process.id || one_in(2));
    if hosts.is_empty() {
        return Err(ErrorKind::Closed);
    }
    pick(&hosts).spawn(|_, log| {
        let call = call(log, group.to_owned());
        async move { drop(answer.send(call.await)) }
    });
    let answers = answered.await.map_err(|_| ErrorKind::OutcomeUnknown)?;
    answers.map(|answers| answers[0]).map_err(|error| {
        world.check_error("settling by receipt", &error);
        error.kind()
    })
}
