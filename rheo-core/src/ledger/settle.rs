//! How events leave a lease.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    AT_ONCE, Ledger, Sequences, Stage, Standing, Token, Turn,
    suspects::{Interruption, SUSPECT, raised},
};
use crate::{Order, model::time::Micros, store::DeathId};

const EXPIRED: &str = "the lease ran out while this event was the only one in flight: \
                       the process died, or the handler hung";
const INTERRUPTED: &str = "the program ended again and again while it was handling this event";
const PANICKED: &str = "the handler panicked";

/// What became of a delivery.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Ack,
    Reject(Arc<str>),
    /// Spends an attempt. Without a delay, the group's backoff decides.
    Retry(Option<Micros>, Arc<str>),
    /// Goes back at no cost, after this delay.
    Release(Micros),
    /// Its lease ran out.
    Expire,
    /// Its guard was dropped in a panic, which need not have been its own.
    Panic,
    /// Its guard was dropped along with its consumer, most likely by a shutdown.
    Interrupt(Interruption),
}

impl Outcome {
    /// The reason that it gives, if it is a failure.
    pub(crate) fn reason(&self) -> Option<&Arc<str>> {
        if let Self::Reject(reason) | Self::Retry(_, reason) = self { Some(reason) } else { None }
    }

    /// Whether the next event of its key may go ahead.
    pub(crate) fn frees_key(&self, block_on_dead: bool) -> bool {
        matches!(self, Self::Ack) || matches!(self, Self::Reject(_)) && !block_on_dead
    }
}

/// A holder's outcomes, each for some events of one lease.
pub(crate) type Intents = BTreeMap<(Token, Outcome), Sequences>;

impl Ledger {
    /// Applies the outcomes of events that are still under the lease named. The rest change
    /// nothing: that is the fence.
    pub(crate) fn settle(&mut self, turn: &Turn<'_>, intents: &Intents) {
        let mut leases: BTreeMap<Token, Vec<(Standing, Sequences)>> = BTreeMap::new();
        for (standing, held) in self.take(|standing| standing.holder() == Some(turn.holder), None) {
            if let Stage::Leased { token, .. } = standing.stage {
                leases.entry(token).or_default().push((standing, held));
            }
        }
        let mut ended = Vec::new();
        for ((token, outcome), sequences) in intents {
            for (standing, held) in leases.get_mut(token).into_iter().flatten() {
                let taken = held.take(sequences);
                ended.extend((!taken.is_empty()).then(|| (standing.clone(), taken, outcome)));
            }
        }
        for (standing, held) in leases.into_values().flatten() {
            self.put(standing, &held);
        }
        self.end(turn, ended);
    }

    /// Ends the leases of other holders whose deadline has passed, and says whether there were any.
    /// A holder judges its own by its own clock, which runs out first.
    pub(crate) fn expire(&mut self, turn: &Turn<'_>) -> bool {
        let live = self.holders.iter().filter(|(_, holder)| {
            holder.deadline >= turn.now.earliest || holder.over >= turn.timed_after
        });
        let live: BTreeSet<_> = live.map(|(&id, _)| id).chain([turn.holder]).collect();
        let expired =
            self.take(|standing| standing.holder().is_some_and(|id| !live.contains(&id)), None);
        self.end_all(turn, expired, &Outcome::Expire) > 0
    }

    /// Whether a lease looks overdue, but only a newer reading of the clock can tell.
    pub(crate) fn awaits_clock(&self, turn: &Turn<'_>) -> bool {
        let others = self.leasing().filter(|&id| id != turn.holder);
        (others.filter_map(|id| self.holders.get(&id)))
            .any(|holder| holder.deadline < turn.now.earliest && holder.over >= turn.timed_after)
    }

    /// Removes events that are now safe in the dead letters. With `block`, their keys stay blocked.
    pub(crate) fn copied(&mut self, copies: &BTreeMap<DeathId, Sequences>, block: bool) {
        let mut dead = Sequences::default();
        self.open.retain(|standing, sequences| {
            if let Stage::Dying { death, .. } = standing.stage
                && let Some(copied) = copies.get(&death)
            {
                dead.add(&sequences.take(copied));
            }
            !sequences.is_empty()
        });
        if block {
            self.block(&dead);
        }
        self.forget_settled();
    }

    /// Forgets spent dead letters that the store no longer has.
    pub(crate) fn swept(&mut self, removed: &[(u64, DeathId)]) {
        let removed: BTreeSet<_> = removed.iter().collect();
        self.spent.retain(|spent| !removed.contains(spent));
    }

    /// Gives one outcome to entries that have been taken out. Returns how many events they hold.
    pub(super) fn end_all(
        &mut self,
        turn: &Turn<'_>,
        taken: Vec<(Standing, Sequences)>,
        outcome: &Outcome,
    ) -> u64 {
        let count = taken.iter().map(|(_, sequences)| sequences.len()).sum();
        self.end(turn, taken.into_iter().map(|(standing, set)| (standing, set, outcome)).collect());
        count
    }

    fn end(&mut self, turn: &Turn<'_>, ended: Vec<(Standing, Sequences, &Outcome)>) {
        if ended.is_empty() {
            return;
        }
        // A crash takes a holder's leases in every partition, and this ledger sees only its own.
        let crowd = |least: u8| {
            let crashed = ended.iter().filter(|(standing, _, outcome)| {
                matches!(outcome, Outcome::Expire | Outcome::Panic | Outcome::Interrupt(_))
                    && standing.expiries >= least
            });
            crashed.map(|(_, set, _)| set.len()).sum::<u64>() * u64::from(turn.partitions)
        };
        let (everybody, suspects) = (crowd(0), crowd(SUSPECT));
        let mut returned = Sequences::default();
        for (standing, mut sequences, outcome) in ended {
            let crowd = if standing.expiries >= SUSPECT { suspects } else { everybody };
            let Some(next) = standing.after(outcome, turn, crowd) else { continue };
            if matches!(next.stage, Stage::Waiting { .. }) || turn.settings.block_on_dead {
                returned.add(&sequences);
            }
            if !self.erased.is_empty() {
                // Its handler saw the payload, and the reason may quote it.
                let erased = sequences.take(&self.erased);
                self.put(Standing { failure: None, ..next.clone() }, &erased);
            }
            self.put(next, &sequences);
        }
        if !returned.is_empty() {
            self.pull_back_behind(&returned);
        }
        self.forget_settled();
    }

    /// An event that goes back to wait takes the later leased events of its key with it, so that
    /// the key resumes in order.
    pub(super) fn pull_back_behind(&mut self, returned: &Sequences) {
        if self.order == Order::Any {
            return;
        }
        let mut firsts = HashMap::new();
        for sequence in returned.iter() {
            firsts.entry(self.key_at(sequence)).or_insert(sequence);
        }
        firsts.remove(&None);
        let leased = self.open.iter().take_while(|(standing, _)| standing.holder().is_some());
        let behind: Sequences = leased
            .flat_map(|(_, sequences)| sequences.iter())
            .filter(|&at| firsts.get(&self.key_at(at)).is_some_and(|&first| first < at))
            .collect();
        for (standing, pulled) in self.take(|standing| standing.holder().is_some(), Some(&behind)) {
            self.put(standing.moved_to(Stage::Waiting { until: AT_ONCE }), &pulled);
        }
    }
}

impl Standing {
    /// Where `outcome` leaves these events, or `None` if it settles them. If it is a crash, they
    /// shared it with `crowd` events that are as suspect.
    fn after(self, outcome: &Outcome, turn: &Turn<'_>, crowd: u64) -> Option<Self> {
        let solo = matches!(self.stage, Stage::Leased { solo: true, .. });
        Some(match outcome {
            Outcome::Ack => return None,
            Outcome::Reject(reason) => self.failed(reason.clone()).dying(turn),
            // It failed in the ordinary way, so it does not kill its process.
            Outcome::Retry(delay, reason) => Self { expiries: 0, interruptions: 0, ..self }
                .failed(reason.clone())
                .retried(*delay, turn),
            Outcome::Release(0) => self.waiting(0, turn),
            // Only a handler that has returned puts an event off.
            Outcome::Release(delay) => {
                Self { expiries: 0, interruptions: 0, ..self }.waiting(*delay, turn)
            }
            // Only an event that was alone can be blamed.
            Outcome::Expire if solo => self.failed(EXPIRED.into()).retried(None, turn),
            Outcome::Panic if solo => self.failed(PANICKED.into()).retried(None, turn),
            Outcome::Interrupt(_) if solo => self.failed(INTERRUPTED.into()).retried(None, turn),
            Outcome::Interrupt(how) => self.interrupted(*how, crowd).waiting(0, turn),
            Outcome::Expire | Outcome::Panic => {
                let expiries = raised(self.expiries, *outcome == Outcome::Panic, crowd);
                Self { expiries, ..self }.waiting(0, turn)
            }
        })
    }

    fn failed(self, reason: Arc<str>) -> Self {
        Self { attempts: self.attempts.saturating_add(1), failure: Some(reason), ..self }
    }

    fn retried(self, delay: Option<Micros>, turn: &Turn<'_>) -> Self {
        if self.attempts >= turn.settings.max_attempts {
            return self.dying(turn);
        }
        let delay =
            delay.unwrap_or_else(|| turn.settings.backoff(self.attempts, turn.draws.jitter));
        // Even with no delay it loses its place in line, so that no claim waits for it to be read.
        let undelayed = Stage::Waiting { until: turn.now.earliest.max(AT_ONCE + 1) };
        if delay > 0 { self.waiting(delay, turn) } else { self.moved_to(undelayed) }
    }

    fn waiting(self, delay: Micros, turn: &Turn<'_>) -> Self {
        // Rounding up, by a thirty-second of the delay and never a second, lets sets merge.
        let step = 1 << (delay / 32).clamp(1, 1 << 19).ilog2();
        let due = turn.now.latest.saturating_add(delay).saturating_add(step - 1) / step * step;
        Self { stage: Stage::Waiting { until: if delay > 0 { due } else { AT_ONCE } }, ..self }
    }

    pub(super) fn dying(self, turn: &Turn<'_>) -> Self {
        let stage = Stage::Dying { death: turn.draws.death, by: turn.holder, at: turn.now.latest };
        Self { stage, ..self }
    }
}
