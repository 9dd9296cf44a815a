//! What an append answers.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use crate::Position;

/// Where an appended event stands.
#[derive(Clone, Copy)]
pub struct Appended {
    position: Position,
    duplicate: bool,
    /// Not every store tells, so it plays no part in the answer's value.
    recorded_at: Option<i64>,
}

impl Appended {
    /// Makes the answer, as a backend does.
    pub fn new(position: Position, duplicate: bool) -> Self {
        Self { position, duplicate, recorded_at: None }
    }

    /// The answer for an event that has just been stored, with its
    /// [`recorded_at`](crate::Record::recorded_at) in microseconds since 1970. The log's own
    /// consumers can then have it without a read.
    pub fn recorded(position: Position, at: i64) -> Self {
        Self { position, duplicate: false, recorded_at: Some(at) }
    }

    pub(crate) fn recorded_at(self) -> Option<i64> {
        self.recorded_at
    }

    /// The event's position; for a duplicate, that of the first copy.
    pub fn position(self) -> Position {
        self.position
    }

    /// Whether the partition already had this id, so that nothing was stored. The first copy may
    /// be from this very call, if Rheo had to send it again after a lost reply.
    pub fn is_duplicate(self) -> bool {
        self.duplicate
    }
}

impl PartialEq for Appended {
    fn eq(&self, other: &Self) -> bool {
        (self.position, self.duplicate) == (other.position, other.duplicate)
    }
}

impl Eq for Appended {}

impl Hash for Appended {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.position, self.duplicate).hash(state);
    }
}

impl fmt::Debug for Appended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Appended")
            .field("position", &self.position)
            .field("duplicate", &self.duplicate)
            .finish()
    }
}
