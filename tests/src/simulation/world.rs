//! All that the simulated processes share, and what only the simulation knows.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use rheo_core::{Error, ErrorKind, store::GroupId};

use super::{
    coverage::Reached,
    database::Database,
    pages::PagedLedgers,
    process::Process,
    processors::Effects,
    scenario::{GroupSettings, Rates, Scenario},
};
use crate::history::{Changing, Held, Outcome, Recorder, Resource};

pub(super) const STREAM: &str = "s";

#[derive(Debug)]
pub(super) struct World {
    pub(super) scenario: Scenario,
    pub(super) database: Database,
    pub(super) recorder: Recorder,
    pub(super) effects: Effects,
    state: Mutex<WorldState>,
}

#[derive(Debug, Default)]
pub(super) struct WorldState {
    pub(super) faults_on: bool,
    pub(super) processes: Vec<Arc<Process>>,
    pub(super) processes_started: u32,
    pub(super) events_made: u32,
    /// Every group that anybody has tried to create. No name is used twice.
    pub(super) groups: BTreeMap<String, Group>,
    pub(super) stream_deleted: bool,
    /// Work that must end before the log can be said to have drained.
    pub(super) open_tasks: usize,
    pub(super) calls: u64,
    pub(super) writes: u64,
    pub(super) faults: u64,
    pub(super) deliveries: u64,
    /// Shared commits in which a condition failed.
    pub(super) shared_refusals: u64,
    pub(super) reached: BTreeSet<Reached>,
    pub(super) usage: Usage,
    pub(super) pages: PagedLedgers,
    /// The sum of the jumps back that the database's clock has made.
    pub(super) clock_set_back: Duration,
    /// The ids of the events that the load phase is waiting to see delivered.
    pub(super) awaited: BTreeSet<String>,
    /// Events that took effect in a processor, by the audit's count.
    pub(super) processed: u64,
    /// Guards that handlers have lost track of.
    pub(super) leaked: Vec<Held>,
    /// The running consumers, by process, group and number, with when each last asked for the
    /// database's state and got an answer.
    consumers: BTreeMap<(u32, String, u32), u64>,
    consumers_started: u32,
    /// Changes that some consumer may not have heard of, with when they were made.
    unseen_changes: Vec<(u64, Changing, Outcome)>,
}

/// What has been sent to the store and read from it, since the load phase began its last step.
#[derive(Debug, Default)]
pub(super) struct Usage {
    pub(super) bytes_written: usize,
    pub(super) largest_ledger: usize,
    pub(super) rows_read: usize,
    pub(super) pages_read: usize,
}

#[derive(Debug)]
pub(super) struct Group {
    pub(super) settings: GroupSettings,
    /// Its id, once it has been created.
    pub(super) id: Option<GroupId>,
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

    pub(super) fn state(&self) -> MutexGuard<'_, WorldState> {
        self.state.lock().unwrap()
    }

    pub(super) fn has_faults(&self) -> bool {
        self.state().faults_on
    }

    pub(super) fn rates(&self) -> Rates {
        if self.has_faults() { self.scenario.rates } else { Rates::default() }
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

    /// Draws the name and the settings of a group that is yet to be created.
    pub(super) fn plan_group(&self) -> (String, GroupSettings) {
        let (mut state, settings) = (self.state(), self.scenario.settings());
        let name = format!("g{}", state.groups.len());
        let group = Group { settings: settings.clone(), id: None, stored: None, deleted: false };
        state.groups.insert(name.clone(), group);
        (name, settings)
    }

    /// Holds up the end of the run until the result is dropped.
    pub(super) fn begin_task(self: &Arc<Self>) -> OnDrop<impl FnMut() + use<>> {
        self.state().open_tasks += 1;
        let world = self.clone();
        OnDrop(move || world.state().open_tasks -= 1)
    }

    /// Counts a consumer as running until the result is dropped.
    pub(super) fn register_consumer(&self, process: u32, group: &str) -> OnDrop<impl FnMut()> {
        if self.state().consumers.keys().any(|it| it.0 == process && it.1 == group) {
            self.reach(Reached::SharedSession);
        }
        self.state().consumers_started += 1;
        let key = (process, group.to_owned(), self.state().consumers_started);
        self.state().consumers.insert(key.clone(), self.recorder.now());
        OnDrop(move || {
            let mut state = self.state();
            state.consumers.remove(&key);
            state.end_seen_changes();
        })
    }

    pub(super) fn consumers(&self) -> usize {
        self.state().consumers.len()
    }

    /// Keeps a change open until every consumer has read the database's state again.
    pub(super) fn end_once_seen(&self, change: Changing, outcome: Outcome) {
        let mut state = self.state();
        state.unseen_changes.push((self.recorder.now(), change, outcome));
        state.end_seen_changes();
    }

    /// Notes that a consumer got a snapshot that it had `asked` for then.
    pub(super) fn saw_snapshot(&self, process: u32, id: GroupId, asked: u64) {
        let state = &mut *self.state();
        for ((owner, group, _), saw_snapshot) in &mut state.consumers {
            if *owner == process && state.groups[group].stored.is_some_and(|it| it.0 == id) {
                *saw_snapshot = asked.max(*saw_snapshot);
            }
        }
        state.end_seen_changes();
    }

    /// Reports an error that the faults so far do not explain.
    pub(super) fn check_error(&self, doing: &str, error: &Error) {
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
    pub(super) fn shut_down(&self) {
        self.processes().iter().for_each(|process| process.kill());
        let leaked = std::mem::take(&mut self.state().leaked);
        drop(leaked);
    }
}

impl Usage {
    pub(super) fn add_ledger(&mut self, bytes: usize) {
        self.bytes_written += bytes;
        self.largest_ledger = self.largest_ledger.max(bytes);
    }

    pub(super) fn of(&self, resource: Resource) -> u64 {
        (match resource {
            Resource::BytesWritten => self.bytes_written,
            Resource::LargestLedger => self.largest_ledger,
            Resource::RowsRead => self.rows_read,
            Resource::PagesRead => self.pages_read,
        }) as u64
    }
}

impl WorldState {
    fn end_seen_changes(&mut self) {
        let heard = self.consumers.values().copied().min().unwrap_or(u64::MAX);
        for (_, change, outcome) in self.unseen_changes.extract_if(.., |(made, ..)| *made < heard) {
            change.ended(outcome);
        }
    }
}

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
