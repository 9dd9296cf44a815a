//! How much is measured.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The rounds that the targets are stated for.
const ROUNDS: usize = 5;

/// However small the scale, each of 64 consumers has something to do.
const FEWEST_EVENTS: usize = 128;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Size {
    pub(crate) rounds: usize,
    pub(crate) scale: f64,
    /// Whether the build has no optimisation.
    pub(crate) debug: bool,
}

impl Size {
    /// How many events to use where a scenario states this many.
    pub(crate) fn count(self, stated: usize) -> usize {
        ((stated as f64 * self.scale).round() as usize).max(FEWEST_EVENTS.min(stated))
    }

    pub(crate) fn duration(self, stated: Duration) -> Duration {
        stated.mul_f64(self.scale)
    }

    /// Why figures taken at this size say nothing of the targets, if they do not.
    pub(crate) fn caveat(self) -> Option<String> {
        let caveats = [
            (self.scale != 1.0).then(|| format!("{} times the stated size", self.scale)),
            (self.rounds < ROUNDS).then(|| format!("{} of {ROUNDS} rounds", self.rounds)),
            self.debug.then(|| "a debug build".to_owned()),
        ];
        let caveats: Vec<_> = caveats.into_iter().flatten().collect();
        (!caveats.is_empty()).then(|| caveats.join(", "))
    }
}
