//! One run, from its seed to its verdict.

use std::{sync::Arc, time::Duration};

use rheo_core::{HeldUp, Log, Start, scale_ledgers, store::seed_ids};
use tokio::{
    runtime,
    time::{Instant, sleep, timeout},
};

use super::{
    dice::one_in,
    operator,
    process::Process,
    processors,
    scenario::{Chore, Scenario},
    weather,
    world::{STREAM, World},
};
use crate::history::{self, Line, Report};

/// How long the calm may last before what is left counts as stuck. It outlasts the longest
/// hold, a log's patience, and the clock's jumps back.
const PATIENCE: Duration = Duration::from_secs(120);

/// Long enough for every consumer to look at the database, and to tidy what it finds.
const A_WHILE: Duration = Duration::from_secs(3);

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
}

/// Plays one seed on this thread. The same seed always gives the same history.
pub fn run(seed: u64) -> Run {
    fastrand::seed(seed);
    seed_ids(fastrand::u64(..));
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let world = World::new(Scenario::draw());
        scale_ledgers(world.scenario.page_events);
        play(&world).await;
        let history = world.recorder.take();
        world.dismantle();
        let (scenario, state) = (format!("{:?}", world.scenario), world.state());
        let (report, calls, faults) = (history::check(&history), state.calls, state.faults);
        Run { scenario, history, report, calls, faults, processed: state.processed }
    })
}

async fn play(world: &Arc<World>) {
    let (scenario, recorder) = (&world.scenario, &world.recorder);
    let log = Log::as_own_process(Arc::new(world.database.store.clone()));
    log.create_stream(STREAM).partitions(scenario.partitions).await.unwrap();
    processors::prepare(world, &log).await.unwrap();
    let (founder, witnessed) = Process::new(world, false);
    for _ in 0..scenario.groups {
        operator::create_group(world, &witnessed, Start::Beginning).await.unwrap();
    }
    founder.kill();
    world.state().stormy = true;
    (0..scenario.processes).for_each(|index| Process::start(world, index == 0));
    weather::rage(world).await;

    let drained = async || {
        let still = world.state().errands == 0;
        let lags = log.lags(STREAM).await.unwrap_or_default();
        for paused in lags.iter().filter(|lag| lag.held_up() == Some(&HeldUp::Paused)) {
            log.resume_group(STREAM, &paused.group).await.unwrap();
        }
        let gone = !world.state().stream_deleted || world.consumers() == 0;
        let caught_up = lags.iter().all(|lag| lag.lag() == 0);
        still && gone && caught_up && processors::timers_are_spent(&log).await
    };
    // A retention policy is work that never ends, and a rebuild shows in no lag until it has begun.
    let may_rest = !scenario.chores.contains(&Chore::Retain) && !scenario.rebuilds;
    if eventually(world, "the work to drain", drained).await && may_rest && one_in(8) {
        lie_idle(world).await;
    }
    world.processes().iter().for_each(|process| process.close(Duration::ZERO, Process::kill));
    eventually(world, "the logs to close", async || world.processes().is_empty()).await;
    if !scenario.processors.is_empty() {
        judge_processors(world, &log).await;
    }
    if !world.state().stream_deleted {
        recorder.read_back(&log).await.unwrap_or_else(|error| recorder.broke(error));
    }
}

async fn judge_processors(world: &Arc<World>, log: &Log) {
    let judge = async {
        if world.scenario.rebuilds {
            processors::finish_rebuild(world).await?;
        }
        processors::audit(world, log).await
    };
    match timeout(PATIENCE, judge).await {
        Ok(Ok(processed)) => world.state().processed = processed,
        Ok(Err(error)) => world.recorder.broke(error),
        Err(_) => world.recorder.broke(format_args!("waited {PATIENCE:?} for a rebuild")),
    }
}

async fn eventually(world: &World, what: &str, holds: impl AsyncFn() -> bool) -> bool {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(20));
    while !holds().await {
        if started.elapsed() > PATIENCE {
            world.recorder.broke(format_args!("waited {PATIENCE:?} in the calm for {what}"));
            return false;
        }
        sleep(pause).await;
        pause += pause / 2;
    }
    true
}

/// With nothing to do, nobody writes, and each reader makes one call a poll.
async fn lie_idle(world: &World) {
    let tally = || {
        let state = world.state();
        (state.calls, state.writes)
    };
    sleep(A_WHILE + world.scenario.lease * 3).await;
    let before = tally();
    sleep(A_WHILE).await;
    let (calls, writes) = (tally().0 - before.0, tally().1 - before.1);
    // A process may have a tail, and a workflow has a second consumer for its timers.
    let others = 1 + 2 * world.scenario.processors.len();
    let readers = (world.consumers() + world.processes().len() * others) as u64;
    let polls = A_WHILE.div_duration_f64(world.scenario.poll_interval) as u64 + 1;
    if writes > 0 || calls > readers * polls {
        world.recorder.broke(format_args!("{calls} calls and {writes} writes while idle"));
    }
}
