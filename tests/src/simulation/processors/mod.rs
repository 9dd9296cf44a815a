//! A reactor, a projector and a workflow, hosted by the simulated processes.
//!
//! Their deliveries stay inside the runner, out of the history's sight. So they are judged by
//! their effects, in an [`audit`] at the end.

mod audit;
mod handlers;
mod model;
mod orders;

use std::{sync::Arc, time::Duration};

pub(super) use audit::audit;
pub(super) use model::Effects;
pub(super) use orders::trade;
use rheo_core::{Log, Order, Processor, Result, Runner, Start};
use tokio::time::sleep;

use self::{handlers::Handler, model::Model, orders::ORDERS};
use super::{
    process::Process,
    random::{one_in, pick, up_to},
    scenario::Role,
    world::{STREAM, World},
};

/// The stream that the workflow keeps its state in, and the one that it emits to.
const JOURNAL: &str = "s.workflow.state";
const OUTPUT: &str = "out";

/// Where the scheduled events of the two streams wait.
const SCHEDULES: [&str; 2] = ["s.rheo-scheduled", "orders.rheo-scheduled"];

/// Creates their groups, since the default lease would outlast every fault phase.
pub(super) async fn prepare(world: &World, log: &Log) -> Result<()> {
    let scenario = &world.scenario;
    for role in &scenario.processors {
        let settings = scenario.settings();
        let order = match (role, settings.order) {
            (Role::Workflow, Order::Any) => Order::PerKey,
            (_, order) => order,
        };
        world.effects.orders().insert(role.name(), order);
        let group = log.create_group(STREAM, role.name()).order(order);
        let group = group.lease(settings.lease).longest_hold(settings.longest_hold);
        group.max_attempts(settings.max_attempts).retry_delay(settings.retry_delay).await?;
    }
    if scenario.processors.contains(&Role::Workflow) {
        log.create_stream(OUTPUT).partitions(scenario.partitions).await?;
        for (stream, schedule) in [STREAM, ORDERS].into_iter().zip(SCHEDULES) {
            log.create_stream(stream).scheduled_events().await?;
            log.update_group(schedule, "sender").lease(scenario.lease).await?;
        }
    }
    Ok(())
}

fn processor(process: &Arc<Process>, role: Role) -> Processor {
    let (name, handler) = (role.name(), Handler(process.clone()));
    let processor = match role {
        Role::Reactor => Processor::reactor(name, handler).concurrency(pick(&[1, 4])),
        Role::Projector => Processor::projector(name, &Model(process.clone()), handler),
        Role::Workflow => Processor::workflow(name, handler).concurrency(pick(&[1, 4])),
    };
    // The audit expects each event to end applied or dead, with no operator to free a key.
    processor.order(process.world.effects.orders()[name]).block_on_dead(false)
}

/// Starts the runners, which then live as long as the process.
pub(super) async fn host(process: Arc<Process>, log: Log) {
    let (world, _task) = (&process.world, process.world.begin_task());
    while !process.state().closing {
        let rebuilds = world.scenario.rebuilds && world.has_faults() && one_in(2);
        let runner = world.scenario.processors.iter().fold(log.runner(STREAM), |runner, &role| {
            let processor = processor(&process, role).pace(world.scenario.pace);
            let rebuilds = rebuilds && role == Role::Projector;
            runner.with(if rebuilds { processor.rebuild() } else { processor })
        });
        let start = async {
            let mut runners = vec![runner.await?];
            if world.scenario.processors.contains(&Role::Workflow) {
                runners.push(log.runner(ORDERS).with(orders::workflow(world)).await?);
            }
            Ok(runners)
        };
        match start.await {
            Ok(runners) => return *process.runners.lock().await = runners,
            Err(error) => world.check_error("starting processors", &error),
        }
        sleep(world.scenario.lease / 4).await;
    }
}

/// Nothing in the fault phase is a reason for a processor to halt.
pub(super) fn check_halts(world: &World, runner: &Runner) {
    for error in runner.status().into_iter().filter_map(|status| status.halted) {
        world.check_error("processing", &error);
    }
}

/// Gives the processors their events again, in each way that an operator can.
pub(super) async fn operate(process: Arc<Process>, log: Log) {
    let (world, _task) = (&process.world, process.world.begin_task());
    loop {
        sleep(up_to(world.scenario.fault_phase)).await;
        if !world.has_faults() {
            return;
        }
        let group = pick(&world.scenario.processors).name();
        let result = match fastrand::u32(..3) {
            0 => log.seek_group(STREAM, group, Start::Beginning).await.map(drop),
            1 => log.dead_letters(STREAM, group).redrive().await.map(drop),
            _ => log.reclaim(STREAM, group).idle(Duration::ZERO).await.map(drop),
        };
        result.unwrap_or_else(|error| world.check_error("operating on a processor", &error));
    }
}

/// Whether every scheduled event has been sent, and then every order seen to.
pub(super) async fn timers_are_spent(log: &Log) -> bool {
    for stream in SCHEDULES.into_iter().chain([ORDERS]) {
        if log.lags(stream).await.unwrap_or_default().iter().any(|lag| lag.lag() > 0) {
            return false;
        }
    }
    true
}

/// A rebuild can be cut short by the end of the run, which leaves it to the projector's next host.
pub(super) async fn finish_rebuild(world: &Arc<World>) -> Result<()> {
    let (process, log) = Process::new(world, false);
    let projector = processor(&process, Role::Projector);
    let catch_up =
        async { log.runner(STREAM).with(projector).until_caught_up().await?.finished().await };
    let result = catch_up.await.and(log.close().await);
    process.kill();
    result
}
