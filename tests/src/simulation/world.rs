//! All that the simulated processes share, and what only the simulation knows.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use rheo_core::{Error, ErrorKind, store::GroupId};

use super::{
    database::Database,
    process::Process,
    processors::Effects,
    scenario::{Design, Rates, Scenario},
};
use crate::history::{Changing, Held, Outcome, Recorder};

pub(super) const STREAM: &str = "s";

#[derive(Debug)]
pub(super) struct World {
    pub(super) scenario: Scenario,
    pub(super) database: Database,
    pub(super) recorder: Recorder,
    pub(super) effects: Effects,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) stormy: bool,
    pub(super) processes: Vec<Arc<Process>>,
    pub(super) processes_started: u32,
    pub(super) events_made: u32,
    /// Every group that anybody has tried to create. No name is used twice.
    pub(super) groups: BTreeMap<String, Group>,
    pub(super) stream_deleted: bool,
    /// Work that must end before the log can be said to have drained.
    pub(super) errands: usize,
    pub(super) calls: u64,
    pub(super) writes: u64,
    pub(super) faults: u64,
    /// Events that took effect in a processor, by the audit's count.
    pub(super) processed: u64,
    /// Guards that handlers have lost track of.
    pub(super) leaked: Vec<Held>,
    /// The running consumers, by process and group, with when each last asked for the database's
    /// state and got an answer.
    consumers: BTreeMap<(u32, String), u64>,
    /// Changes that some consumer may not have heard of, with when they were made.
    news: Vec<(u64, Changing, Outcome)>,
}

#[derive(Debug)]
pub(super) struct Group {
    pub(super) design: Design,
    /// Its id and its epoch, while it exists.
    pub(super) stored: Option<(GroupId, u64)>,
    pub(super) deleted: bool,
}

/// Runs a closure when it is dropped, as by a crash.
pub(super) struct OnDrop<F: FnMut()>(F);

impl World {
    pub(super) fn new(scenario: Scenario) -> Arc<Self> {
        let (database, recorder) = (Database::new(), Recorder::in_memory(STREAM));
        let (effects, state) = Default::default();
        Arc::new(Self { scenario, database, recorder, effects, state })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn is_stormy(&self) -> bool {
        self.state().stormy
    }

    pub(super) fn rates(&self) -> Rates {
        if self.is_stormy() { self.scenario.rates } else { Rates::default() }
    }

    pub(super) fn processes(&self) -> Vec<Arc<Process>> {
        self.state().processes.clone()
    }

    /// The groups that exist.
    pub(super) fn groups(&self) -> Vec<String> {
        let state = self.state();
        let stored = state.groups.iter().filter(|(_, group)| group.stored.is_some());
        stored.map(|(name, _)| name.clone()).collect()
    }

    /// Names and designs a group that is yet to be created.
    pub(super) fn plan_group(&self) -> (String, Design) {
        let (mut state, design) = (self.state(), self.scenario.design());
        let name = format!("g{}", state.groups.len());
        let group = Group { design: design.clone(), stored: None, deleted: false };
        state.groups.insert(name.clone(), group);
        (name, design)
    }

    /// Holds up the end of the run until the result is dropped.
    pub(super) fn errand(self: &Arc<Self>) -> OnDrop<impl FnMut() + use<>> {
        self.state().errands += 1;
        let world = self.clone();
        OnDrop(move || world.state().errands -= 1)
    }

    /// Counts a consumer as running until the result is dropped.
    pub(super) fn enrol(&self, process: u32, group: &str) -> OnDrop<impl FnMut()> {
        let key = (process, group.to_owned());
        self.state().consumers.insert(key.clone(), self.recorder.now());
        OnDrop(move || {
            let mut state = self.state();
            state.consumers.remove(&key);
            state.end_old_news();
        })
    }

    pub(super) fn consumers(&self) -> usize {
        self.state().consumers.len()
    }

    /// Keeps a change open until every consumer has read the database's state again.
    pub(super) fn spread(&self, change: Changing, outcome: Outcome) {
        let mut state = self.state();
        state.news.push((self.recorder.now(), change, outcome));
        state.end_old_news();
    }

    /// Notes that a consumer got a snapshot that it had `asked` for then.
    pub(super) fn informed(&self, process: u32, id: GroupId, asked: u64) {
        let state = &mut *self.state();
        for ((owner, group), informed) in &mut state.consumers {
            if *owner == process && state.groups[group].stored.is_some_and(|it| it.0 == id) {
                *informed = asked.max(*informed);
            }
        }
        state.end_old_news();
    }

    /// Reports an error that the faults so far do not explain.
    pub(super) fn judge(&self, doing: &str, error: &Error) {
        let state = self.state();
        let explained = match error.kind() {
            // This is what becomes of a task that panics.
            _ if error.to_string().contains("runtime shut down") => false,
            ErrorKind::Unavailable | ErrorKind::OutcomeUnknown | ErrorKind::Closed => true,
            ErrorKind::NotFound => state.groups.values().any(|group| group.deleted),
            _ => false,
        };
        if !explained {
            self.recorder.broke(format_args!("{doing}: {error:?}"));
        }
    }

    /// Breaks the cycles between the world and what lives in it.
    pub(super) fn dismantle(&self) {
        self.processes().iter().for_each(|process| process.kill());
        let leaked = std::mem::take(&mut self.state().leaked);
        drop(leaked);
    }
}

impl State {
    fn end_old_news(&mut self) {
        let heard = self.consumers.values().copied().min().unwrap_or(u64::MAX);
        for (_, change, outcome) in self.news.extract_if(.., |(made, ..)| *made < heard) {
            change.ended(outcome);
        }
    }
}

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
