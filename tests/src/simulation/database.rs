//! The database, and a record of what really happens in it.
//!
//! Clients cannot always know what became of their calls. This module records the very moment at
//! which a group is made, moved or deleted, and sees every event and dead letter before it goes, so
//! that the checker has to excuse as little as possible.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use rheo_core::{
    Log, Position, Record, Result,
    store::{CatalogRow, DeadRow, GroupId, Ledgers, MemoryStore, Store, StreamRef, Swap, Tag},
};
use tokio::time::Instant;

use super::{
    scenario::Operation,
    world::{STREAM, World},
};
use crate::history::{Change, Fact, Outcome, Seen};

/// When every run begins, by the database's clock.
pub(super) const START_TIME: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[derive(Debug)]
pub(super) struct Database {
    pub(super) store: MemoryStore,
    started: Instant,
    /// The sum of the clock's jumps, in microseconds.
    jumped: AtomicI64,
    floors: Mutex<Vec<u64>>,
    /// The events that have been at or below a floor.
    trimmed: Mutex<BTreeMap<Position, Record>>,
}

/// An event that a key has had.
#[derive(Debug, PartialEq)]
pub(super) struct KeyEvent {
    pub(super) position: Position,
    pub(super) is_retained: bool,
}

/// The answer of a call to the memory store, which never waits.
pub(super) fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().unwrap()
}

impl Database {
    pub(super) fn new() -> Self {
        let (store, started) = (MemoryStore::starting_at(START_TIME), Instant::now());
        let (jumped, floors, trimmed) = Default::default();
        Self { store, started, jumped, floors, trimmed }
    }

    /// A log that reaches the store directly, with no fault, and is not counted.
    pub(super) fn log(&self) -> Log {
        Log::as_own_process(Arc::new(self.store.clone()))
    }

    /// The time since the run began, whatever the database's clock says.
    pub(super) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn now(&self) -> i64 {
        let steady = START_TIME.as_microsecond() + self.elapsed().as_micros() as i64;
        steady + self.jumped.load(Ordering::Relaxed)
    }

    pub(super) fn jump(&self, micros: i64) {
        self.jumped.fetch_add(micros, Ordering::Relaxed);
    }

    /// The events that are `retained`, and all that have been trimmed.
    pub(super) fn ever_stored(&self, retained: Vec<Record>) -> Vec<Record> {
        let mut all = self.trimmed.lock().unwrap().clone();
        all.extend(retained.into_iter().map(|record| (record.position(), record)));
        all.into_values().collect()
    }

    /// Every event that `key` has had in [`STREAM`], in order. A stream that is deleted has had none.
    pub(super) fn history(&self, key: &str) -> Vec<KeyEvent> {
        let Some(row) = at_once(self.store.load_stream(STREAM)).unwrap() else { return Vec::new() };
        let rows = (0..row.stream.partitions).flat_map(|partition| {
            self.records(&row.stream, Position::new(partition, u64::MAX)).unwrap()
        });
        let all = self.ever_stored(rows.filter(|record| record.key() == Some(key)).collect());
        let trimmed = self.trimmed.lock().unwrap();
        let positions = all.iter().filter(|record| record.key() == Some(key)).map(Record::position);
        let event = |position| KeyEvent { position, is_retained: !trimmed.contains_key(&position) };
        positions.map(event).collect()
    }

    fn records(&self, stream: &StreamRef, through: Position) -> Result<Vec<Record>> {
        let range = [0..=through.sequence()];
        at_once(self.store.scan(stream, through.partition(), &range, usize::MAX))
    }

    fn rows(&self, stream: &StreamRef, through: Position) -> Result<Vec<Seen>> {
        Ok(self.records(stream, through)?.iter().map(Seen::of).collect())
    }
}

impl World {
    pub(super) fn swap_catalog(
        &self,
        stream: &StreamRef,
        expected: Tag,
        next: &CatalogRow,
    ) -> Result<Swap> {
        let swap = at_once(self.database.store.swap_catalog(stream, expected, next))?;
        if swap == Swap::Applied {
            self.state().pages.epochs.extend(next.groups.iter().map(|row| (row.id, row.epoch)));
        }
        if swap == Swap::Applied && &*stream.name == STREAM {
            self.database.floors.lock().unwrap().clone_from(&next.floors);
            for (partition, &floor) in (0..).zip(&next.floors) {
                let records = self.database.records(stream, Position::new(partition, floor))?;
                let records = records.into_iter().map(|record| (record.position(), record));
                self.database.trimmed.lock().unwrap().extend(records);
            }
            self.record_groups(next);
        }
        Ok(swap)
    }

    fn record_groups(&self, catalog: &CatalogRow) {
        let (mut created, mut seeks) = (Vec::new(), Vec::new());
        for (name, group) in &mut self.state().groups {
            let row = catalog.groups.iter().find(|row| row.name == *name);
            let before = std::mem::replace(&mut group.stored, row.map(|row| (row.id, row.epoch)));
            match (before, row) {
                (None, Some(row)) => {
                    group.id = Some(row.id);
                    let config = group.settings.config(row.start.clone());
                    self.recorder.record(Fact::Group { group: name.clone(), config });
                    created.push(name.clone());
                }
                (Some((_, epoch)), Some(row)) if epoch != row.epoch => {
                    let to = (0..).zip(&row.start).map(|(at, last)| Position::new(at, last + 1));
                    seeks.push(self.recorder.changing(Some(name), Change::Seek(to.collect())));
                }
                (Some(_), None) => {
                    group.deleted = true;
                    drop(self.recorder.changing(Some(name), Change::Delete));
                }
                _ => {}
            }
        }
        // The row does not say which partitions a seek has left alone.
        let whole = !self.scenario.operations.contains(&Operation::SeekOne);
        for seek in seeks {
            self.end_once_seen(seek, if whole { Outcome::Ok } else { Outcome::Unknown });
        }
        for group in created {
            self.processes().iter().for_each(|process| process.start_consumer(&group));
        }
    }

    pub(super) fn put_dead(
        &self,
        stream: &StreamRef,
        id: GroupId,
        dead: &[DeadRow],
    ) -> Result<bool> {
        let (stored, state) =
            (at_once(self.database.store.put_dead(stream, id, dead))?, self.state());
        if let Some((group, _)) = state.groups.iter().find(|(_, it)| stored && it.id == Some(id)) {
            let events = dead.iter().map(|dead| Seen::of(&dead.record)).collect();
            self.recorder.record(Fact::Dead { group: group.clone(), events, last: false });
        }
        Ok(stored)
    }

    pub(super) fn delete_events(
        &self,
        stream: &StreamRef,
        through: Position,
        limit: usize,
    ) -> Result<u64> {
        let events = self.database.rows(stream, through)?;
        self.recorder.record(Fact::Read { reader: None, events });
        at_once(self.database.store.delete_events(stream, through, limit))
    }

    /// Ends the history, since there will be nothing to read back.
    pub(super) fn delete_stream(&self, stream: &StreamRef) -> Result<()> {
        let Database { store, floors, .. } = &self.database;
        if let Ok(last) = at_once(store.snapshot(stream, Ledgers::None, &[])) {
            drop(self.recorder.changing(None, Change::Delete));
            for (partition, &head) in (0..).zip(&last.heads) {
                let events = self.database.rows(stream, Position::new(partition, head))?;
                self.recorder.record(Fact::Kept { events });
            }
            let floors = floors.lock().unwrap().clone();
            self.recorder.record(Fact::End { floors, heads: last.heads });
            let mut state = self.state();
            state.stream_deleted = true;
            state.groups.values_mut().for_each(|it| (it.stored, it.deleted) = (None, true));
        }
        at_once(store.delete_stream(stream))
    }
}
