//! One simulated process: a log of its own, and tasks that can be frozen or killed.

use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard},
    task::ready,
    time::Duration,
};

use rheo_core::{Log, Runner, store::Signals};
use tokio::{
    task::AbortHandle,
    time::{Instant, sleep, sleep_until},
};

use super::{
    consumers,
    network::Network,
    operator, processors, producers,
    random::{millis, one_in, up_to},
    receivers,
    scenario::{Role, Workload},
    world::World,
};
use crate::history::Recorder;

pub(super) struct Process {
    pub(super) id: u32,
    pub(super) world: Arc<World>,
    pub(super) recorder: Recorder,
    pub(super) signals: Signals,
    /// One process serves every group, and runs the operator. Its successors do the same.
    primary: bool,
    state: Mutex<ProcessState>,
    /// Locked for as long as it takes to close.
    pub(super) runners: tokio::sync::Mutex<Vec<Runner>>,
}

pub(super) struct ProcessState {
    /// Gone once the process is.
    log: Option<Log>,
    tasks: Vec<AbortHandle>,
    pub(super) closing: bool,
    pub(super) frozen_until: Instant,
    pub(super) unreachable_until: Instant,
    /// The start of the current second, and the calls made in it.
    pub(super) recent_calls: (Instant, u32),
    pub(super) controls: Vec<rheo_core::Control>,
}

impl Process {
    /// A process with no tasks yet, and its log.
    pub(super) fn new(world: &Arc<World>, primary: bool) -> (Arc<Self>, Log) {
        let mut state = world.state();
        state.processes_started += 1;
        let (id, now) = (state.processes_started, Instant::now());
        let state = ProcessState {
            log: None,
            tasks: Vec::new(),
            closing: false,
            frozen_until: now,
            unreachable_until: now,
            recent_calls: (now, 0),
            controls: Vec::new(),
        };
        let (recorder, state) = (world.recorder.as_client(id), Mutex::new(state));
        let (runners, signals) = Default::default();
        let process =
            Arc::new(Self { id, world: world.clone(), recorder, signals, primary, state, runners });
        let log = Log::as_own_process(Arc::new(Network(process.clone())));
        process.state().log = Some(log.clone());
        (process, log)
    }

    pub(super) fn start(world: &Arc<World>, primary: bool) {
        let (process, log) = Self::new(world, primary);
        log.set_patience(millis(&[0, 50, 1000, 30_000]));
        world.state().processes.push(process.clone());
        world.groups().iter().for_each(|group| process.start_consumer(group));
        if primary || one_in(2) {
            process.spawn(producers::produce);
        }
        // A tail's reads would count towards the group's cost.
        if world.scenario.workload == Workload::Light && one_in(8) {
            process.spawn(consumers::tail);
        }
        if primary {
            process.spawn(operator::operate);
        }
        if !world.scenario.processors.is_empty() {
            process.spawn(processors::host);
            if world.scenario.processors.contains(&Role::Workflow) {
                process.spawn(processors::trade);
            }
            if primary {
                process.spawn(processors::operate);
            }
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, ProcessState> {
        self.state.lock().unwrap()
    }

    pub(super) fn is_alive(&self) -> bool {
        self.state().log.is_some()
    }

    /// Starts consuming a group, or leaves it to others.
    pub(super) fn start_consumer(self: &Arc<Self>, group: &str) {
        let scenario = &self.world.scenario;
        if scenario.receipts && !one_in(4) {
            self.spawn(|process, log| receivers::receive(process, log, group.to_owned()));
            if scenario.workload == Workload::Light && one_in(2) {
                return;
            }
        }
        if self.primary || !one_in(5) {
            for _ in 0..fastrand::u32(1..=self.world.scenario.siblings) {
                self.spawn(|process, log| consumers::consume(process, log, group.to_owned()));
            }
        }
    }

    /// Runs a task that stands still while the process is frozen, and dies with it.
    pub(super) fn spawn<F>(self: &Arc<Self>, task: impl FnOnce(Arc<Self>, Log) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Some(log) = self.state().log.clone() else { return };
        let (process, task) = (self.clone(), Box::pin(task(self.clone(), log)));
        let handle = tokio::spawn(async move {
            let (mut task, mut unfreeze) = (task, pin!(sleep(Duration::ZERO)));
            poll_fn(|cx| {
                let until = process.state().frozen_until;
                if Instant::now() < until {
                    unfreeze.as_mut().reset(until);
                    ready!(unfreeze.as_mut().poll(cx));
                }
                task.as_mut().poll(cx)
            })
            .await;
        });
        self.state().tasks.push(handle.abort_handle());
    }

    /// Waits until the process runs again.
    pub(super) async fn unfrozen(&self) {
        loop {
            let until = self.state().frozen_until;
            if Instant::now() >= until {
                return;
            }
            sleep_until(until).await;
        }
    }

    /// Ends it at once. Calls that it has sent may still land, but it makes no more.
    pub(super) fn kill(&self) {
        let mut state = self.state();
        let remains = (state.log.take(), std::mem::take(&mut state.controls));
        state.tasks.drain(..).for_each(|task| task.abort());
        drop((state, remains));
        if let Ok(mut runners) = self.runners.try_lock() {
            runners.drain(..).for_each(|runner| processors::check_halts(&self.world, &runner));
        }
        self.world.state().processes.retain(|process| process.id != self.id);
    }

    /// Kills it, and starts another in a while.
    pub(super) fn crash(&self) {
        if self.is_alive() {
            self.kill();
            let (world, primary, task) =
                (self.world.clone(), self.primary, self.world.begin_task());
            tokio::spawn(async move {
                sleep(up_to(world.scenario.lease)).await;
                Self::start(&world, primary);
                drop(task);
            });
        }
    }

    /// Closes its log, and then does `next`.
    pub(super) fn close(self: &Arc<Self>, grace: Duration, next: fn(&Self)) {
        let task = self.world.begin_task();
        self.spawn(|process, log| async move {
            // The log would wake several consumers in an order that no seed decides.
            process.close_runners(grace).await;
            let controls = process.state().controls.clone();
            process.state().closing = true;
            if controls.len() > 1 {
                controls.iter().for_each(|control| control.begin_close(grace));
            }
            if let Err(error) = log.close_within(grace).await {
                process.world.check_error("closing the log", &error);
            }
            next(&process);
            drop(task);
        });
    }

    async fn close_runners(&self, grace: Duration) {
        let mut runners = self.runners.lock().await;
        for runner in std::mem::take(&mut *runners) {
            if let Err(error) = runner.close_within(grace).await {
                self.world.check_error("closing processors", &error);
            }
        }
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {}", self.id)
    }
}
