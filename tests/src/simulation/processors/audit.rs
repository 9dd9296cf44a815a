//! Holds the processors' effects against the events that the stream has had.
//!
//! A dead letter excuses an effect that is missing. Nothing excuses one too many.

use std::collections::{BTreeMap, BTreeSet};

use rheo_core::{ErrorKind, Format, Log, Position, Record, Result};
use serde::Deserialize;

use super::{
    JOURNAL, OUTPUT,
    handlers::{AT_ONCE, DELAYED, Decision},
};
use crate::simulation::{
    scenario::{Fault, Role},
    world::{STREAM, World},
};

/// One processor's audit.
struct Audit<'a> {
    world: &'a World,
    role: Role,
    /// Every event that was ever stored, with whether it is among this group's dead letters.
    events: Vec<(&'a Record, bool)>,
}

/// Records what is wrong, and returns how many events took effect. It deletes the processors'
/// groups, of which the history knows nothing.
pub(in crate::simulation) async fn audit(world: &World, log: &Log) -> Result<u64> {
    let mut effects = 0;
    for &role in &world.scenario.processors {
        let events = world.database.ever_stored(log.query(STREAM).await?);
        let dead = log.dead_letters(STREAM, role.name()).await?;
        let dead: BTreeSet<_> = dead.iter().map(|letter| letter.position()).collect();
        let events = events.iter().map(|it| (it, dead.contains(&it.position()))).collect();
        let audit = Audit { world, role, events };
        effects += match role {
            Role::Reactor => audit.each_once(&Vec::from_iter(world.effects.reacted().clone())),
            Role::Projector => audit.each_once(&world.effects.projected.get().await),
            Role::Workflow => audit.workflow(log).await?,
        };
        log.delete_group(STREAM, role.name()).await?;
    }
    Ok(effects as u64)
}

impl Audit<'_> {
    fn flag(&self, fault: std::fmt::Arguments<'_>) {
        self.world.recorder.broke(format_args!("the {}: {fault}", self.role.name()));
    }

    fn once(&self, what: std::fmt::Arguments<'_>, times: usize, excused: bool) {
        if times > 1 || times == 0 && !excused {
            self.flag(format_args!("{what} {times} times"));
        }
    }

    fn each_once(&self, effects: &[Position]) -> usize {
        for &(event, dead) in &self.events {
            let times = effects.iter().filter(|&&at| at == event.position()).count();
            self.once(format_args!("{} took effect", event.position()), times, dead);
        }
        effects.len()
    }

    async fn workflow(&self, log: &Log) -> Result<usize> {
        super::orders::audit(self.world, log).await?;
        let (decided, output) = (self.decisions(log).await?, log.query(OUTPUT).await?);
        // An event that is sent again after a trim has two positions, and is still one input.
        let mut inputs = BTreeMap::new();
        for &(event, dead) in &self.events {
            *inputs.entry(event.id()).or_default() |= dead;
        }
        for (&id, &dead) in &inputs {
            let times = decided.iter().filter(|(decision, _)| decision.input == id).count();
            self.once(format_args!("{id:?} was decided"), times, dead);
            for kind in [AT_ONCE, DELAYED] {
                let is_this = |it: &&Record| it.event_type() == kind && it.causation() == Some(id);
                let times = output.iter().filter(is_this).count();
                self.once(format_args!("the {kind} event of {id:?} is stored"), times, dead);
            }
        }
        let steady = !self.world.scenario.faults.contains(&Fault::ClockForward);
        // The two times are read from the clock, which may have been set back between them.
        let set_back = self.world.state().clock_set_back;
        for event in &output {
            let sent: Decision = event.decode()?;
            let Some((_, entry)) = decided.iter().find(|(decision, _)| *decision == sent) else {
                self.flag(format_args!("{sent:?} was emitted, and is not in the journal"));
                continue;
            };
            let early = event.recorded_at() + set_back < entry.recorded_at() + sent.delay;
            if event.event_type() == DELAYED && early && steady {
                self.flag(format_args!("{sent:?} did not wait for its delay"));
            }
        }
        Ok(decided.len())
    }

    /// What each entry of the journal added to its key's state, which must be all that it changed.
    async fn decisions(&self, log: &Log) -> Result<Vec<(Decision, Record)>> {
        #[derive(Deserialize)]
        struct Entry {
            state: Vec<Decision>,
        }

        let (mut states, mut decided) = (BTreeMap::new(), Vec::new());
        let entries = match log.query(JOURNAL).by_position().await {
            // A run without inputs can end before its workflow has made a journal.
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new().into_iter(),
            entries => entries?.into_iter(),
        };
        // An erasure leaves an entry under its key, which no event has. A `sent` row is no entry.
        for entry in entries.filter(|it| it.format() != Format::Erased && it.event_type() != "sent")
        {
            let Entry { mut state } = entry.decode()?;
            let before = states.insert(entry.key().map(str::to_owned), state.clone());
            let (added, position) = (state.pop(), entry.position());
            if state != before.unwrap_or_default() {
                self.flag(format_args!("the state at {position} does not follow from the last"));
            }
            decided.extend(added.map(|decision| (decision, entry)));
        }
        Ok(decided)
    }
}
