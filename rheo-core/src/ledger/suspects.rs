//! Finding the event that kills its process, without holding up the events that do not.
//!
//! Each lease that runs out under an event raises its level. At level 1 it is on probation: the
//! crash may have been anybody's. From level 2 it is a suspect, and a consumer has only so many of
//! each level in flight, beside its other work. At the last level it goes out alone, and only then
//! does a crash spend an attempt. A killer climbs a level with each crash, and fewer go with it.

use super::{AT_ONCE, Ledger, Stage, Standing};
use crate::model::ids::HolderId;

/// A claim ends after this many events on probation, so that a second crash makes suspects of few.
pub(crate) const ON_PROBATION: usize = 64;

/// How many suspects of each level a consumer has in flight, from level 2.
const IN_FLIGHT: [usize; 3] = [512, 64, 8];

pub(super) const SUSPECT: u8 = 2;
pub(super) const ALONE: u8 = SUSPECT + IN_FLIGHT.len() as u8;

/// The weight of interruptions from which each one counts as a crash.
const INTERRUPTIONS: u8 = 12;

/// How a guard came to be dropped along with its consumer. A shutdown does that, but so does an
/// error that ends the program, so an event that it keeps happening to becomes a suspect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Interruption {
    /// It alone went before the consumer, as when its handler returns an error with `?`.
    First,
    WithOthers,
}

/// How many more suspects of each level a consumer may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Allowance([usize; IN_FLIGHT.len()]);

impl Allowance {
    pub(crate) const FULL: Self = Self(IN_FLIGHT);

    /// What is left beside the leases that `holder` has in `ledger`.
    pub(crate) fn less_leases(mut self, ledger: &Ledger, holder: HolderId) -> Self {
        let leases = ledger.open.iter().take_while(|(standing, _)| standing.holder().is_some());
        for (standing, sequences) in leases.filter(|(it, _)| it.holder() == Some(holder)) {
            if let Some(left) = self.left(standing) {
                *left = left.saturating_sub(sequences.len() as usize);
            }
        }
        self
    }

    /// What is left for events like this, if they are limited.
    pub(super) fn left(&mut self, standing: &Standing) -> Option<&mut usize> {
        self.0.get_mut(usize::from(standing.expiries.checked_sub(SUSPECT)?))
    }
}

/// The level of an event after a crash that it shared with `crowd` events that are as likely to have
/// caused it. Levels that would let that whole crowd out again are skipped.
pub(super) fn raised(level: u8, panicked: bool, crowd: u64) -> u8 {
    if level == 0 && !panicked {
        return 1;
    }
    let useless = IN_FLIGHT.iter().filter(|&&most| most as u64 >= crowd).count() as u8;
    level.saturating_add(1).clamp(SUSPECT + useless, ALONE)
}

impl Standing {
    pub(super) fn interrupted(self, how: Interruption, crowd: u64) -> Self {
        let weight = if how == Interruption::First { 4 } else { 1 };
        match self.interruptions.saturating_add(weight) {
            interruptions @ ..INTERRUPTIONS => Self { interruptions, ..self },
            _ => Self {
                interruptions: INTERRUPTIONS,
                expiries: raised(self.expiries, false, crowd),
                ..self
            },
        }
    }

    pub(super) fn goes_alone(&self) -> bool {
        self.expiries >= ALONE
    }
}

impl Ledger {
    /// Whether events that one more crash would make suspects are waiting to go out.
    pub(crate) fn has_probation(&self) -> bool {
        self.open.keys().any(|it| it.stage == Stage::Waiting { until: AT_ONCE } && it.expiries == 1)
    }

    /// Whether any event outside the pages is a suspect.
    pub(crate) fn has_suspects(&self) -> bool {
        self.open.keys().any(|standing| standing.expiries >= SUSPECT)
    }

    pub(crate) fn has_solo(&self, holder: HolderId) -> bool {
        self.open.keys().any(|standing| {
            matches!(standing.stage, Stage::Leased { holder: own, solo: true, .. } if own == holder)
        })
    }
}
