//! One run, from its seed to its verdict.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rheo_core::{HeldUp, Log, Start, scale_ledgers, store::seed_ids};
use tokio::{
    runtime,
    time::{Instant, sleep, timeout},
};

use super::{
    coverage::Reached,
    faults, load, operator,
    process::Process,
    processors,
    random::one_in,
    scenario::{Operation, Role, Scenario, Workload},
    world::{STREAM, World},
};
use crate::history::{self, Line, Report};

/// How long the drain may last before what is left counts as stuck. It outlasts the longest
/// hold, a log's patience, and the clock's jumps back.
const PATIENCE: Duration = Duration::from_secs(120);

/// Long enough for every consumer to look at the database, and to tidy what it finds.
const SETTLE_TIME: Duration = Duration::from_secs(3);

/// What a seed led to.
#[derive(Debug)]
pub struct Run {
    /// What the seed decided at the start, for a person to read.
    pub scenario: String,
    /// All that happened.
    pub history: Vec<Line>,
    /// The checker's verdict on that.
    pub report: Report,
    /// How many calls reached for the store.
    pub calls: u64,
    /// How many faults struck.
    pub faults: u64,
    /// How many events took effect in processors.
    pub processed: u64,
    /// How many shared commits had a condition that failed.
    pub shared_refusals: u64,
    /// Which of the paths that save calls it took.
    pub reached: BTreeSet<Reached>,
}

/// Plays one seed on this thread. The same seed always gives the same history.
pub fn run(seed: u64) -> Run {
    fastrand::seed(seed);
    seed_ids(fastrand::u64(..));
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let world = World::new(Scenario { receipts: seed % 4 == 3, ..Scenario::draw() });
        scale_ledgers(world.scenario.page_events);
        play(&world).await;
        let history = world.recorder.take();
        world.shut_down();
        let (scenario, state) = (format!("{:?}", world.scenario), world.state());
        let (report, calls, faults) = (history::check(&history), state.calls, state.faults);
        let (processed, shared_refusals) = (state.processed, state.shared_refusals);
        let reached = state.reached.clone();
        Run { scenario, history, report, calls, faults, processed, shared_refusals, reached }
    })
}

async fn play(world: &Arc<World>) {
    let (scenario, recorder) = (&world.scenario, &world.recorder);
    let log = world.database.log();
    log.create_stream(STREAM).partitions(scenario.partitions).await.unwrap();
    processors::prepare(world, &log).await.unwrap();
    let (setup, setup_log) = Process::new(world, false);
    for _ in 0..scenario.groups {
        operator::create_group(world, &setup_log, Start::Beginning).await.unwrap();
    }
    setup.kill();
    world.state().faults_on = true;
    (0..scenario.processes).for_each(|index| Process::start(world, index == 0));
    faults::inject(world).await;

    let recovered = async || {
        let idle = world.state().open_tasks == 0;
        let lags = log.lags(STREAM).await.unwrap_or_default();
        for paused in lags.iter().filter(|lag| lag.held_up() == Some(&HeldUp::Paused)) {
            log.resume_group(STREAM, &paused.group).await.unwrap();
        }
        idle.then_some(lags)
    };
    if scenario.workload != Workload::Light
        && eventually(world, "the faults to end", async || recovered().await.is_some()).await
    {
        load::apply(world).await.unwrap_or_else(|error| recorder.broke(error));
    }
    let drained = async || {
        let caught_up = recovered().await.is_some_and(|lags| lags.iter().all(|it| it.lag() == 0));
        let gone = !world.state().stream_deleted || world.consumers() == 0;
        gone && caught_up && processors::timers_are_spent(&log).await
    };
    // A retention policy is work that never ends, and a rebuild shows in no lag until it has begun.
    let may_rest = !scenario.operations.contains(&Operation::Retain) && !scenario.rebuilds;
    // Lag leaves out what a forced trim has overtaken. Until a consumer hears of that trim, it can
    // still lease such an event or move it to a page.
    if scenario.operations.contains(&Operation::ForceTrim)
        && eventually(world, "the faults to end", async || recovered().await.is_some()).await
    {
        sleep(scenario.poll_interval).await;
    }
    if eventually(world, "the work to drain", drained).await
        && eventually(world, "unused pages to go", async || world.unused_pages_are_gone()).await
        && may_rest
        && one_in(8)
    {
        check_idle(world).await;
    }
    world.processes().iter().for_each(|process| process.close(Duration::ZERO, Process::kill));
    eventually(world, "the logs to close", async || world.processes().is_empty()).await;
    if !scenario.processors.is_empty() {
        audit_processors(world, &log).await;
    }
    if !world.state().stream_deleted {
        recorder.read_back(&log).await.unwrap_or_else(|error| recorder.broke(error));
    }
}

async fn audit_processors(world: &Arc<World>, log: &Log) {
    let audit = async {
        if world.scenario.rebuilds {
            processors::finish_rebuild(world).await?;
        }
        processors::audit(world, log).await
    };
    match timeout(PATIENCE, audit).await {
        Ok(Ok(processed)) => world.state().processed = processed,
        Ok(Err(error)) => world.recorder.broke(error),
        Err(_) => world.recorder.broke(format_args!("waited {PATIENCE:?} for a rebuild")),
    }
}

async fn eventually(world: &World, what: &str, holds: impl AsyncFn() -> bool) -> bool {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(20));
    while !holds().await {
        if started.elapsed() > PATIENCE {
            world.recorder.broke(format_args!("waited {PATIENCE:?} for {what}"));
            return false;
        }
        sleep(pause).await;
        pause += pause / 2;
    }
    true
}

/// With nothing to do, nobody writes, and each reader makes one call a poll.
async fn check_idle(world: &World) {
    let recent_calls = || {
        let state = world.state();
        (state.calls, state.writes)
    };
    // Upkeep that an operator has left is taken over at a time on the database's clock.
    let set_back = world.state().clock_set_back;
    sleep(SETTLE_TIME + world.scenario.lease * 3 + set_back).await;
    let before = recent_calls();
    sleep(SETTLE_TIME).await;
    let (calls, writes) = (recent_calls().0 - before.0, recent_calls().1 - before.1);
    // A process may have a tail, and a projector audits its model. Beside a workflow there are the
    // orders' own, and for each of the two streams a sender, whose rows are trimmed.
    let others = 1 + world
        .scenario
        .processors
        .iter()
        .map(|role| match role {
            Role::Reactor => 1,
            Role::Projector => 2,
            Role::Workflow => 6,
        })
        .sum::<usize>();
    let readers = (world.consumers() + world.processes().len() * others) as u64;
    let polls = SETTLE_TIME.div_duration_f64(world.scenario.poll_interval) as u64 + 1;
    if writes > 0 || calls > readers * polls {
        world.recorder.broke(format_args!("{calls} calls and {writes} writes while idle"));
    }
}
