//! What an append answers.

use crate::Position;

/// Where an appended event stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Appended {
    position: Position,
    duplicate: bool,
}

impl Appended {
    /// Makes the answer, as a backend does.
    pub fn new(position: Position, duplicate: bool) -> Self {
        Self { position, duplicate }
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
