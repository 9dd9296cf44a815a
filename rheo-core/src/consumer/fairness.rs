//! Keeps events that are snoozed again and again from starving all the others.
//!
//! A claim takes the lowest events that are due, so a few that come back faster than they are handled
//! would fill every claim. While that goes on, some claims begin by an earlier clock, under which those
//! few are not due. That is safe, since a turn's `earliest` is only a lower bound. And it delays
//! nothing, since the rest of such a claim goes by the true clock.

use crate::{
    ledger::{AT_ONCE, Ledger, Now, Turn},
    model::time::Micros,
};

/// Swaps that snooze events, with no claim getting to a new one, after which others are taken to be
/// starving. It is well past what a passing burst takes, so that events usually go out lowest first.
const SNOOZES: u32 = 32;

/// Owned by a claimer, which tells it of its snoozes and claims.
#[derive(Debug, Default)]
pub(super) struct Fairness {
    /// Swaps that have snoozed events, since an ordinary claim last got to a new event.
    snoozes: u32,
    /// Claims that have been granted events. It chooses how the next one begins.
    claims: u64,
}

impl Fairness {
    pub(super) fn snoozed(&mut self) {
        self.snoozes = self.snoozes.saturating_add(1);
    }

    pub(super) fn granted(&mut self) {
        self.claims += 1;
    }

    /// Takes note that an ordinary claim has got past all that was due.
    pub(super) fn reached_new_events(&mut self) {
        self.snoozes = 0;
    }

    /// If events are starving, `turn` as it was halfway through the longest time that one has been due.
    /// What has gone out since then is not due in it.
    pub(super) fn overdue<'a>(&self, ledger: &Ledger, turn: Turn<'a>) -> Option<Turn<'a>> {
        let oldest = self.oldest_due(ledger, &turn)?;
        Some(set_back(turn, oldest.midpoint(turn.now.earliest)))
    }

    /// The turn that the next claim begins with, if that is not `turn`. Of four claims, one is for the
    /// events that have been due longest, and one for those that have never been out.
    pub(super) fn opening<'a>(&self, ledger: &Ledger, turn: Turn<'a>) -> Option<Turn<'a>> {
        match self.claims % 4 {
            0 => self.overdue(ledger, turn),
            2 => Some(set_back(turn, self.oldest_due(ledger, &turn)? - 1)),
            _ => None,
        }
    }

    fn oldest_due(&self, ledger: &Ledger, turn: &Turn<'_>) -> Option<Micros> {
        if self.snoozes < SNOOZES {
            return None;
        }
        ledger.next_change(AT_ONCE).filter(|&due| due <= turn.now.earliest)
    }
}

fn set_back(turn: Turn<'_>, earliest: Micros) -> Turn<'_> {
    Turn { now: Now { earliest, ..turn.now }, ..turn }
}
