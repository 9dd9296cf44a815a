//! Faults of whole processes, and of the database's clock.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, advance, sleep, sleep_until};

use super::{
    process::Process,
    random::{one_in, pick, up_to},
    scenario::Fault,
    world::World,
};
use crate::history::{Change, Outcome};

/// Longer than a ledger remembers a consumer that has gone quiet.
const LONG_JUMP: Duration = Duration::from_secs(90);

/// How long a process's receivers go on with one reading of the clock, across their calls.
const RECEIVERS_POLL: Duration = Duration::from_secs(1);

/// Injects faults until the fault phase is over.
pub(super) async fn inject(world: &Arc<World>) {
    let scenario = &world.scenario;
    let ends = Instant::now() + scenario.fault_phase;
    while !scenario.faults.is_empty() && Instant::now() < ends {
        sleep(up_to(scenario.fault_phase / 3)).await;
        if let Some(process) = fastrand::choice(world.processes()) {
            world.state().faults += 1;
            apply(world, &process, pick(&scenario.faults)).await;
        }
    }
    sleep_until(ends).await;
    world.state().faults_on = false;
}

async fn apply(world: &Arc<World>, process: &Arc<Process>, fault: Fault) {
    let length = up_to(world.scenario.lease * 3);
    let until = Instant::now() + length;
    match fault {
        Fault::Crash => process.crash(),
        Fault::Close => process.close(length / 3, Process::crash),
        Fault::Freeze => process.state().frozen_until = until,
        Fault::Stall => advance(length).await,
        Fault::Outage if one_in(2) => process.state().unreachable_until = until,
        Fault::Outage => {
            world.processes().iter().for_each(|it| it.state().unreachable_until = until)
        }
        Fault::ClockForward => {
            let cut = world.recorder.changing(None, Change::CutLeases);
            world.database.jump(if one_in(3) { LONG_JUMP } else { length }.as_micros() as i64);
            let kept = if world.scenario.receipts { RECEIVERS_POLL } else { Duration::ZERO };
            let (world, task) = (world.clone(), world.begin_task());
            tokio::spawn(async move {
                sleep(kept).await;
                world.end_once_seen(cut, Outcome::Ok);
                drop(task);
            });
        }
        // This only makes leases longer, so it excuses nothing.
        Fault::ClockBack => {
            world.database.jump(-(length.as_micros() as i64));
            world.state().clock_set_back += length;
        }
    }
}
