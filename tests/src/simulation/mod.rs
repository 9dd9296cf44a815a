//! Deterministic simulation: real logs, consumers, processors and operators, on virtual time, over a
//! store that misbehaves in every way that its contract allows.
//!
//! One seed decides everything: the stream and its groups, what each handler does, and every fault.
//! A run has a fault phase, in some seeds a load phase, and then a drain, in which all work must end.
//! The [history checker](crate::history) judges the result.

mod behaviour;
mod consumers;
mod coverage;
mod database;
mod faults;
mod load;
mod network;
mod operator;
mod pages;
mod process;
mod processors;
mod producers;
mod random;
mod receivers;
mod run;
mod scenario;
mod seeds;
mod store;
mod world;

pub use coverage::Reached;
pub use run::{Run, run};
pub use seeds::{Summary, run_seeds};
