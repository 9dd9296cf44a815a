//! Pipelines: combinators, drivers and processors, over any stream of deliveries.
//!
//! A combinator passes guards along. A driver keeps them, and settles each from the result of the
//! user's code, which never holds one: that is how no path acks unfinished work.

mod batch;
mod batches;
mod breaker;
mod deliveries;
mod drive;
mod failure;
mod pipe;
mod processor;
mod routes;
#[cfg(feature = "tower")]
mod service;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub use batches::BatchStreamExt;
pub use deliveries::DeliveryStreamExt;
pub use failure::Failure;
pub use processor::{
    Emit, Pace, Processor, ProcessorStatus, Projector, Reactor, Runner, RunnerBuilder, Workflow,
};
pub use routes::Routes;
