//! Takes one input from its delivery to its ack.
//!
//! Appending its entry to the journal is the commit. What the entry holds is sent afterwards, under
//! derived ids, and sent again if the input comes again before the journal has a note of that. The
//! ids alone would not do, since a stream forgets those of the events that it has trimmed.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::value::to_raw_value;
use tokio::time::Instant;

use super::{
    Emit, Workflow,
    emit::StoredEmit,
    journal::{self, Condition, Decision, Journal},
    key_of,
};
use crate::{
    Event, Failure, Position, Record,
    ext::{
        pipe::check_emitted,
        processor::{ProcessorContext, context::blame, halting_on_panic},
    },
    limits,
    link::Link,
    model::time::{self, Micros},
    schedule,
    store::Ledgers,
};

pub(super) struct Flow<'a, W> {
    pub(super) workflow: &'a W,
    pub(super) context: &'a ProcessorContext,
    pub(super) journal: Journal<'a>,
    /// For a runner that ends once it has caught up, the heads when it started.
    pub(super) backlog: &'a [u64],
}

/// An input's place in the journal.
pub(super) struct Decided {
    entry: Position,
    emitted: Vec<StoredEmit>,
    /// When it was decided, unless that was just now.
    at: Option<Micros>,
    /// Whether what it emits has all been stored already.
    is_sent: bool,
}

/// What a conditional decision may rest on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Basis {
    /// That the input is the key's last event.
    Latest,
    /// That the key's last event and its last entry in the journal are still these.
    Whole { last: Option<Position>, entry: Option<Position> },
    /// Nothing, since it has not been tried out against all of the key's other events.
    Partial,
}

/// What came of asking the workflow about an input.
pub(super) enum Attempt {
    Decided(Decided),
    /// Its decision was conditional, and the basis does not hold.
    Void,
    Failed(Failure),
}

impl<W: Workflow> Flow<'_, W> {
    pub(super) async fn process(&self, input: Record) -> Result<(), Failure> {
        let key = key_of(&input)?;
        let is_followed = self.context.runner.follows(&input, self.backlog);
        let result = match self.decide(key, &input, Basis::Latest, is_followed).await? {
            Attempt::Decided(decided) => self.send(key, decided, is_followed).await,
            Attempt::Void => self.decide_overtaken(key, &input, is_followed).await,
            Attempt::Failed(failure) => Err(failure),
        };
        result.or_else(|failure| if failure.is_for_erased(&input) { Ok(()) } else { Err(failure) })
    }

    /// What the journal says that `input` emits, if it has been decided.
    pub(super) async fn recall(
        &self,
        key: &str,
        input: &Record,
    ) -> Result<Option<Decided>, Failure> {
        let Some(entry) = self.journal.decided(key, input).await? else { return Ok(None) };
        let emitted = journal::read(&entry)?.map(|it| it.emitted).unwrap_or_default();
        let (at, entry) = (Some(time::floor(entry.recorded_at())), entry.position());
        let is_sent = emitted.is_empty() || self.journal.is_sent(entry).await?;
        Ok(Some(Decided { entry, emitted, at, is_sent }))
    }

    /// Puts the decision on `input` in the journal, unless it is there.
    pub(super) async fn decide(
        &self,
        key: &str,
        input: &Record,
        basis: Basis,
        is_followed: bool,
    ) -> Result<Attempt, Failure> {
        loop {
            let before = self.journal.last(key).await?;
            if let Some(before) = &before {
                if before.event_type() == journal::PROPOSED
                    && let Some(proposal) = journal::read(before)?
                {
                    self.resolve(key, proposal, before, before.position(), is_followed).await?;
                    continue;
                }
                // Looked for before deciding, since the state has moved on if it is there.
                if let Some(earlier) = self.recall(key, input).await? {
                    return Ok(Attempt::Decided(earlier));
                }
            }
            let state = journal::state(before.as_ref())?;
            let before = before.as_ref().map(Record::position);
            let (last, may_propose) = match basis {
                Basis::Latest => (Some(input.position()), true),
                Basis::Whole { last, entry } => (last, entry == before),
                Basis::Partial => (None, false),
            };
            let consult = async { self.consult(state, key, input, last) };
            let decision = match halting_on_panic(consult).await {
                Ok(decision) if decision.condition.is_none() || may_propose => decision,
                Ok(_) => return Ok(Attempt::Void),
                Err(failure) => return Ok(Attempt::Failed(failure)),
            };
            self.check_sendable(&decision).await?;

            let like =
                Event::bytes("", "").with_key(key).derived_from(input, &self.context.name, 0);
            let is_proposal = decision.condition.is_some();
            let entry_type = if is_proposal { journal::PROPOSED } else { journal::DECIDED };
            let entry = journal::entry(entry_type, &decision, &like)?;
            match self.journal.commit(key, entry, before).await? {
                Some(entry) if !is_proposal => {
                    let (is_sent, emitted) = (decision.emitted.is_empty(), decision.emitted);
                    return Ok(Attempt::Decided(Decided { entry, emitted, at: None, is_sent }));
                }
                Some(at) if !self.resolve(key, decision, &like, at, is_followed).await? => {
                    return Ok(Attempt::Void);
                }
                _ => {}
            }
        }
    }

    /// Asks the workflow.
    fn consult(
        &self,
        mut state: W::State,
        key: &str,
        input: &Record,
        last: Option<Position>,
    ) -> Result<Decision, Failure> {
        let otherwise = to_raw_value(&state).map_err(Failure::reject)?;
        let emits = self.workflow.decide(&mut state, input)?;
        let is_proposal = emits.iter().any(Emit::is_conditional);
        let (mut emitted, mut events) = (Vec::new(), Vec::new());
        for (index, Emit { mut event, stream, delay, conditional }) in emits.into_iter().enumerate()
        {
            event.key.get_or_insert_with(|| key.into());
            let event = event.derived_from(input, &self.context.name, index);
            check_emitted(&event)?;
            let to = stream.filter(|stream| stream != self.context.stream());
            // The key's other new events go with the conditional ones, and so keep their order.
            let joins_the_key = to.is_none() && delay.is_zero() && event.key() == Some(key);
            if conditional && !joins_the_key {
                return Err(Failure::reject(
                    "Emit::if_latest appends to the input's own key and stream; emit the other event \
                     beside it, and it too is sent only if the condition holds",
                ));
            }
            let list = if is_proposal && joins_the_key { &mut events } else { &mut emitted };
            list.push(StoredEmit::new(event, to, delay));
        }
        // A state that cannot be read back, such as one with a NaN in it, would halt every later input.
        let unfit = |why| Failure::reject(format_args!("the new state does not decode: {why}"));
        let state = to_raw_value(&state).map_err(Failure::reject)?;
        serde_json::from_str::<W::State>(state.get()).map_err(unfit)?;
        let condition = is_proposal.then_some(Condition { last, events, otherwise });
        Ok(Decision { state, emitted, condition })
    }

    /// A decision cannot be taken back once it is in the journal, so its streams must exist and
    /// accept its events before then.
    async fn check_sendable(&self, decision: &Decision) -> Result<(), Failure> {
        let conditional = decision.condition.iter().flat_map(|condition| &condition.events);
        for emit in decision.emitted.iter().chain(conditional) {
            let to = emit.to.clone().unwrap_or_else(|| self.context.stream().into());
            let find = |link: Arc<Link>| async move { link.known_stream(&to).await };
            let stream = self.context.log().link.run(find).await.map_err(blame)?;
            let event = emit.clone().into_event()?;
            limits::check_event(&event, stream.max_payload).map_err(Failure::reject)?;
        }
        Ok(())
    }

    /// Tries the condition of the proposal at `position`, notes how that went, and says whether it held.
    /// Anybody may, at any time: the events are duplicates if it has held, and a key never moves back.
    async fn resolve(
        &self,
        key: &str,
        proposal: Decision,
        like: &Event,
        position: Position,
        is_followed: bool,
    ) -> Result<bool, Failure> {
        let Some(Condition { last, events, otherwise }) = proposal.condition else {
            return Err(Failure::stop(format_args!("the proposal at {position} has no condition")));
        };
        let ids = Vec::from_iter(events.iter().map(|emit| emit.id.clone()));
        let events = events.into_iter().map(StoredEmit::into_event).collect::<Result<_, _>>()?;
        let (log, stream) = (self.context.log(), self.context.stream());
        let held = journal::append_after(log, stream, key, events, last).await?.is_some();
        let (entry_type, state, emitted) = match held {
            true => (journal::DECIDED, proposal.state, proposal.emitted),
            false => (journal::OVERTAKEN, otherwise, Vec::new()),
        };
        let entry =
            journal::entry(entry_type, &Decision { state, emitted, condition: None }, like)?;
        self.journal.commit(key, entry, Some(position)).await?;
        if held && is_followed {
            self.context.runner.follow(ids);
        }
        Ok(held)
    }

    /// Stores what was emitted, unless that has been done.
    pub(super) async fn send(
        &self,
        key: &str,
        decided: Decided,
        is_followed: bool,
    ) -> Result<(), Failure> {
        let Decided { entry, emitted, at, is_sent } = decided;
        let own = self.context.stream();
        let followed = emitted
            .iter()
            .filter(|emit| emit.to.as_deref().is_none_or(|to| to == own) || emit.delay_micros > 0);
        let ids = Vec::from_iter(followed.map(|emit| emit.id.clone()));
        if !is_sent {
            self.append(key, emitted, at).await?;
        }
        if is_followed {
            self.context.runner.follow(ids);
        }
        if is_sent { Ok(()) } else { self.journal.note_sent(entry).await }
    }

    /// Appends or schedules each emit. A delay counts from `at`, or else from now.
    async fn append(
        &self,
        key: &str,
        emitted: Vec<StoredEmit>,
        mut at: Option<Micros>,
    ) -> Result<(), Failure> {
        let (log, own) = (self.context.log(), self.context.stream());
        let (mut sends, mut timers) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for emit in emitted {
            let to = emit.to.clone().unwrap_or_else(|| own.into());
            if emit.delay_micros == 0 {
                sends.entry(to).or_default().push(emit.into_event()?);
                continue;
            }
            let from = match at {
                Some(at) => at,
                None => {
                    let view = self.context.view(own, Ledgers::None).await.map_err(blame)?;
                    *at.insert(view.clock.at(Instant::now()).latest)
                }
            };
            timers.push(timer(own, key, emit, from)?);
        }
        for (stream, events) in sends {
            log.append(&stream, events).await.map_err(blame)?;
        }
        if !timers.is_empty() {
            log.append_waiting(own, timers).await.map_err(blame)?;
        }
        Ok(())
    }
}

/// The row in which `emit` waits among the scheduled events of the workflow's `own` stream, with its
/// delay counted `from` then. One for another stream is kept under the input's `key`.
pub(super) fn timer(own: &str, key: &str, emit: StoredEmit, from: Micros) -> crate::Result<Event> {
    let (to, due) =
        (emit.to.clone().filter(|to| to != own), from.saturating_add(emit.delay_micros));
    let is_own = to.is_none();
    let row = schedule::waiting(emit.into_event()?, to, due, false);
    Ok(if is_own { row } else { row.with_key(key) })
}
