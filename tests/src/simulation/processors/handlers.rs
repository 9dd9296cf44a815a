//! The application's code in each kind of processor. It is slow and fails, as handlers do.

use std::{sync::Arc, time::Duration};

use rheo_core::{Emit, Event, Failure, Position, Projector, Reactor, Record, Workflow};
use serde::{Deserialize, Serialize};

use super::OUTPUT;
use crate::simulation::{
    process::Process,
    random::{one_in, percent, up_to, wait},
};

/// The types of the two events that the workflow emits for each input.
pub(super) const AT_ONCE: &str = "at_once";
pub(super) const DELAYED: &str = "delayed";

pub(super) struct Handler(pub(super) Arc<Process>);

/// One call of [`Workflow::decide`]. It goes into the state, and into both events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Decision {
    pub(super) input: String,
    /// Tells this call from any other for the same input.
    pub(super) nonce: u32,
    pub(super) delay: Duration,
}

impl Handler {
    /// The runner's tasks are Rheo's, so a freeze has to be waited out here.
    async fn delay(&self) {
        let world = &self.0.world;
        let slow = percent(world.rates().slow_handler);
        wait(up_to(if slow { world.scenario.lease * 2 } else { world.scenario.latency })).await;
        self.0.unfrozen().await;
    }

    fn maybe_fail(&self) -> Result<(), Failure> {
        let (world, rates) = (&self.0.world, self.0.world.rates());
        if percent(rates.mishandled) && one_in(4) {
            self.0.crash();
        }
        if !self.0.is_alive() {
            return Err(Failure::stop("the process is dead"));
        }
        if !percent(rates.failure) {
            return Ok(());
        }
        Err(match fastrand::u32(..4) {
            0 => Failure::reject("rejected"),
            1 => Failure::snooze(up_to(world.scenario.lease)),
            _ => Failure::retry("failed"),
        })
    }
}

impl Reactor for Handler {
    async fn react(&self, record: Record) -> Result<(), Failure> {
        self.delay().await;
        self.maybe_fail()?;
        self.0.world.effects.reacted().insert(record.position());
        Ok(())
    }
}

impl Projector<Vec<Position>> for Handler {
    async fn apply(&mut self, tx: &mut Vec<Position>, records: &[Record]) -> Result<(), Failure> {
        // Written first, so that a failure has something to roll back.
        tx.extend(records.iter().map(Record::position));
        self.delay().await;
        self.maybe_fail()
    }

    async fn reset(&mut self, tx: &mut Vec<Position>) -> Result<(), Failure> {
        tx.clear();
        Ok(())
    }
}

impl Workflow for Handler {
    type State = Vec<Decision>;

    fn decide(&self, state: &mut Vec<Decision>, input: &Record) -> Result<Vec<Emit>, Failure> {
        let delay = up_to(self.0.world.scenario.lease * 2) + Duration::from_millis(1);
        let decision = Decision { input: input.id().to_owned(), nonce: fastrand::u32(..), delay };
        let [at_once, delayed] = [AT_ONCE, DELAYED].map(|kind| Event::json(kind, &decision));
        state.push(decision);
        self.maybe_fail()?;
        Ok(vec![Emit::now(at_once?).to(OUTPUT), Emit::after(delay, delayed?).to(OUTPUT)])
    }
}
