//! Which of the paths that save calls a run has taken. No history shows them, so without this the
//! seeds could stop reaching one and still pass.

use std::ptr;

use rheo_core::{Record, store::Store};

use super::{
    database::at_once,
    world::{STREAM, World},
};

/// Something that has happened at least once in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reached {
    /// A hint did not reach a process.
    LostHint,
    /// A hint was held back.
    LateHint,
    /// A process got a hint that nobody had sent.
    ForgedHint,
    /// A delivery came from the cache of its log's own appends.
    CachedRecord,
    /// A call that idle sessions shared spared one of them a snapshot.
    SharedPoll,
    /// A consumer joined a group that its log was consuming already.
    SharedSession,
}

impl Reached {
    /// Every one of them.
    pub const ALL: [Self; 6] = [
        Self::LostHint,
        Self::LateHint,
        Self::ForgedHint,
        Self::CachedRecord,
        Self::SharedPoll,
        Self::SharedSession,
    ];
}

impl World {
    pub(super) fn reach(&self, reached: Reached) {
        self.state().reached.insert(reached);
    }

    /// Holds a delivered record against the stored one, unless that has been deleted.
    pub(super) fn check_delivered(&self, record: &Record) {
        let (store, position) = (&self.database.store, record.position());
        let Some(row) = at_once(store.load_stream(STREAM)).unwrap() else { return };
        let range = [position.sequence()..=position.sequence()];
        let mut found = at_once(store.scan(&row.stream, position.partition(), &range, 1)).unwrap();
        let Some(stored) = found.pop() else { return };
        if stored != *record {
            self.recorder.broke(format_args!("{record:?} was delivered in place of {stored:?}"));
        } else if !ptr::eq(stored.event(), record.event()) {
            // Whatever is read from the store in memory shares that store's own copy.
            self.reach(Reached::CachedRecord);
        }
    }
}
