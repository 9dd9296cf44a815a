//! Processors that keep state for each key, decide, and emit events.

mod emit;
mod flow;
mod journal;
mod old_timers;
mod overtaken;
mod precedence;

use std::collections::BTreeMap;

use async_trait::async_trait;
pub use emit::Emit;
use flow::Flow;
use journal::Journal;
use serde::{Serialize, de::DeserializeOwned};

use super::{Job, ProcessorContext};
use crate::{Event, Failure, Record, Result, companion, log::DEFAULT_GRACE, store::Ledgers};

/// How many keys are worked on at once, unless the user says. Their appends share commits.
pub(super) const KEYS: usize = 32;

/// Keeps state for each key, decides, and emits events, at once or after a delay.
///
/// **Each input changes the state once, and what it emits is stored once**, through crashes and
/// redeliveries. An input with no key becomes a dead letter.
///
/// A workflow `w` on stream `s` keeps its state in the stream `s.w.state`, which grows with each
/// input, which only a forced trim may touch, and which is deleted along with `s`.
///
/// ```
/// # use {rheo_core::prelude::*, std::time::Duration};
/// struct Expiry;
///
/// impl Workflow for Expiry {
///     type State = bool; // Paid?
///
///     fn decide(&self, paid: &mut bool, input: &Record) -> Result<Vec<Emit>, Failure> {
///         let event = |name| Event::json(name, &());
///         *paid |= input.event_type() == "paid";
///         Ok(match input.event_type() {
///             "placed" => vec![Emit::after(Duration::from_secs(900), event("overdue")?)],
///             "overdue" if !*paid => vec![Emit::if_latest(event("cancelled")?)],
///             _ => vec![],
///         })
///     }
/// }
///
/// let emitted = Expiry.test(["placed", "overdue"].map(|it| Event::bytes(it, "").with_key("7")))?;
/// assert_eq!(emitted[1].event().event_type(), "cancelled");
/// # Ok::<(), Failure>(())
/// ```
pub trait Workflow: Send + Sync + 'static {
    /// What it remembers of one key. It is stored as JSON, and a new key has the default.
    type State: Default + Serialize + DeserializeOwned + Send;

    /// Changes the state, and says what to emit. After a [`Failure`], the change is thrown away.
    /// A panic halts the processor, as a stop does. An [erased](crate::Format::Erased) input that
    /// fails to decode is passed over.
    ///
    /// It may be called again for an input if its decision was not stored, and to try out orders when
    /// one is [overtaken](Emit::if_latest), so it should have no side effects.
    fn decide(&self, state: &mut Self::State, input: &Record) -> Result<Vec<Emit>, Failure>;

    /// Decides on a plain list of events, with no database, and returns all that was emitted.
    /// Nothing is fed back, so put in the list the delayed events that should come due.
    fn test(&self, inputs: impl IntoIterator<Item = Event>) -> Result<Vec<Emit>, Failure> {
        let (mut states, mut emitted) = (BTreeMap::new(), Vec::new());
        for input in Record::test(inputs) {
            let state = states.entry(key_of(&input)?.to_owned()).or_default();
            emitted.extend(self.decide(state, &input)?);
        }
        Ok(emitted)
    }
}

fn key_of(input: &Record) -> Result<&str, Failure> {
    input.key().ok_or_else(|| Failure::reject("a workflow keeps state by key, and this has none"))
}

pub(super) struct Deciding<W> {
    workflow: W,
    /// For a runner that ends once it has caught up, the heads when it started.
    backlog: Vec<u64>,
}

impl<W> Deciding<W> {
    pub(super) fn new(workflow: W) -> Self {
        Self { workflow, backlog: Vec::new() }
    }
}

#[async_trait]
impl<W: Workflow> Job for Deciding<W> {
    async fn run(&mut self, context: &ProcessorContext) -> Result<()> {
        if !context.apply_settings().await? {
            return Ok(());
        }
        let stream = format!("{}.{}{}", context.stream(), context.name, companion::JOURNAL);
        let journal = Journal { log: context.log(), stream };
        journal.create().await?;
        let timers = old_timers::join(context).await?;
        let inputs = context.join().await?;
        if context.runner.until_caught_up && self.backlog.is_empty() {
            let partitions = context.view(context.stream(), Ledgers::None).await?.partitions();
            self.backlog = partitions.map(|partition| inputs.last_sequence(partition)).collect();
        }
        let flow = &Flow { workflow: &self.workflow, context, journal, backlog: &self.backlog };
        let deciding = inputs.control();
        let decide = context.handle(inputs, |input| flow.process(input));
        let Some(timers) = timers else { return decide.await };

        let forwarding = timers.control();
        let decide = async {
            let result = decide.await;
            if result.is_ok() && context.runner.until_caught_up {
                tokio::select! {
                    biased;
                    () = old_timers::none_due(context) => {}
                    () = forwarding.ending() => {}
                }
            }
            forwarding.begin_close(DEFAULT_GRACE);
            result
        };
        let forward = async {
            let result = old_timers::forward(context, timers).await;
            deciding.begin_close(DEFAULT_GRACE);
            result
        };
        let (decided, forwarded) = tokio::join!(decide, forward);
        decided.and(forwarded)
    }
}
