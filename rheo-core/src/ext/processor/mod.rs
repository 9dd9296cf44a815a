//! Processors: code that knows nothing of the consumer that feeds it, and the runner that hosts it.
//!
//! Each has a task, a group and a consumer of its own. Its `ProcessorContext` gives it
//! deliveries at its pace.

mod context;
mod group;
mod pace;
mod projector;
mod reactor;
mod runner;
mod workflow;

use std::{fmt, panic::AssertUnwindSafe, time::Duration};

use async_trait::async_trait;
use context::ProcessorContext;
use futures::FutureExt;
pub use pace::Pace;
pub use projector::Projector;
pub use reactor::Reactor;
pub use runner::{ProcessorStatus, Runner, RunnerBuilder};
pub use workflow::{Emit, Workflow};

use super::Failure;
use crate::{
    Error, Filter, Order, Result, Start,
    admin::{Given, settings_methods},
    store::ReadModel,
};

/// A [`Reactor`], a [`Projector`] or a [`Workflow`] under a name, ready for a [`Runner`].
///
/// The name is that of its group, which holds its progress and its dead letters. So it carries on
/// from any process that hosts it under that name, and several may do so at once. The runner creates
/// the group if need be, and gives it the settings that are chosen here each time that it starts.
/// A processor never runs on a group whose order is weaker than its own.
///
/// To name no [filter](Self::filter) is to have none, unless the group's was set by hand. A reactor
/// or a workflow halts rather than narrow the filter that other code of its
/// [version](Self::version) gave the group, since the events that it skipped would be lost. Any
/// processor halts if such code replaces its filter while it runs.
#[must_use = "nothing runs until this is given to a runner"]
pub struct Processor {
    name: String,
    role: Role,
    pace: Pace,
    concurrency: usize,
    rebuild: bool,
    version: u32,
    accept_gaps: bool,
    given: Given,
    start: Option<Start>,
    job: Box<dyn Job>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Reactor,
    Projector,
    Workflow,
}

/// One kind of processor, with the user's types erased.
#[async_trait]
trait Job: Send + Sync {
    /// Runs until the consumer ends. After an error it may be called again, to resume.
    async fn run(&mut self, context: &ProcessorContext) -> Result<()>;
}

impl Processor {
    /// Runs side effects, at least once for each event. Its order is [`Order::PerKey`].
    pub fn reactor(name: &str, reactor: impl Reactor) -> Self {
        Self::new(name, Role::Reactor, reactor::Reacting(reactor))
    }

    /// Builds a read model in `database`, which is a backend's handle: the log's own, or another.
    /// Each event takes effect exactly once. Its order is [`Order::Strict`].
    pub fn projector<M: ReadModel>(
        name: &str,
        database: &M,
        projector: impl Projector<M::Tx>,
    ) -> Self {
        Self::new(name, Role::Projector, projector::Projecting::new(database.clone(), projector))
    }

    /// Keeps state for each key, and emits events. Its order is [`Order::PerKey`]. The name
    /// cannot have a dot.
    pub fn workflow(name: &str, workflow: impl Workflow) -> Self {
        Self::new(name, Role::Workflow, workflow::Deciding::new(workflow))
            .concurrency(workflow::KEYS)
    }

    fn new(name: &str, role: Role, job: impl Job + 'static) -> Self {
        let (name, pace, job) = (name.to_owned(), Pace::default(), Box::new(job));
        Self {
            name,
            role,
            pace,
            concurrency: 1,
            rebuild: false,
            version: 0,
            accept_gaps: false,
            given: Given::default(),
            start: None,
            job,
        }
    }

    settings_methods!();

    /// Where its group begins, if that is new. The default is the beginning.
    pub fn start(mut self, start: Start) -> Self {
        self.start = Some(start);
        self
    }

    /// When it pulls. The default is [`Pace::Independent`].
    pub fn pace(mut self, pace: Pace) -> Self {
        self.pace = pace;
        self
    }

    /// How many events a reactor or a workflow has in hand at once, within its group's order. The
    /// default is 1 for a reactor and 32 for a workflow.
    pub fn concurrency(mut self, events: usize) -> Self {
        self.concurrency = events;
        self
    }

    /// Makes a projector begin by [resetting](Projector::reset) its read model and going back to
    /// the start of the stream. That is safe while other processes run it, and through a crash.
    ///
    /// It halts instead if the stream has been trimmed, since the model could not be made whole.
    pub fn rebuild(mut self) -> Self {
        self.rebuild = true;
        self
    }

    /// The version of its code, which is 0 unless given. Once a process with a higher version has
    /// started, those with a lower one [stand down](ProcessorStatus::superseded).
    ///
    /// Raise a projector's when its read model must be made afresh: the first process with a higher
    /// version than the model's [rebuilds](Self::rebuild) it, once. Raise a reactor's or a
    /// workflow's to narrow its [filter](Self::filter). A workflow keeps its state.
    ///
    /// With a version above 0, it replaces even a filter that was set by hand.
    pub fn version(mut self, version: u32) -> Self {
        self.version = version;
        self
    }

    /// Lets a projector go on without the events that its group has passed and its read model lacks,
    /// and rebuild from a stream that has been trimmed. Otherwise it replays them, or halts.
    pub fn accept_gaps(mut self) -> Self {
        self.accept_gaps = true;
        self
    }

    fn check(&self) -> Result<()> {
        let fault = match (self.role, self.pace) {
            _ if self.concurrency == 0 => "its concurrency is 0; the least is 1",
            (_, Pace::Lockstep { window: 0 }) => "its lockstep window is 0; the least is 1",
            (Role::Projector | Role::Workflow, Pace::Latest) => {
                "it needs every event, and Pace::Latest skips some; use a reactor"
            }
            (Role::Projector, _) if self.concurrency > 1 => {
                "a projector has one transaction at a time; leave its concurrency at 1"
            }
            // `b.c` on stream `a` would share its journal with `c` on stream `a.b`.
            (Role::Workflow, _) if self.name.contains('.') => {
                "a workflow's name is part of its streams' names, and cannot have a dot; use - or _"
            }
            (Role::Reactor | Role::Workflow, _) if self.rebuild || self.accept_gaps => {
                "only a projector can be rebuilt or accept gaps"
            }
            (Role::Workflow, _) if self.given.order == Some(Order::Any) => {
                "a workflow needs each key's events in order; use Order::PerKey or Order::Strict"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("processor {:?}: {fault}", self.name)))
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Processor")
            .field("name", &self.name)
            .field("role", &self.role)
            .field("pace", &self.pace)
            .finish_non_exhaustive()
    }
}

/// A processor may keep state of its own, which a panic leaves in doubt. So it halts, where a plain
/// handler would be retried.
async fn halting_on_panic<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let caught = AssertUnwindSafe(work).catch_unwind().await;
    caught.unwrap_or_else(|payload| Err(Failure::stop(Failure::panicked(&*payload))))
}
